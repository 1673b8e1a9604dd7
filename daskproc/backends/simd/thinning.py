"""Selection in whole frames: drop, in one pass, the nine tenths that no wanted rank is near.

A large sample puts a narrow bracket round each of three ranks. The pass counts the keys in the
gaps between the brackets, and keeps the rest together, which takes a single compress. Ranks among
the kept keys follow from the counts. A key found there is right if it lies in its bracket.

One kernel does all three phases. A pass over a frame pushes Python out of the processor's cache,
and the hundred small calls of NumPy that the other phases need would take as long as the pass.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.keys import key_dtype, key_map
from daskproc.backends.masks import SharedMask
from daskproc.backends.simd import sampling
from daskproc.backends.simd import vector as v
from daskproc.backends.simd.bracket import sample_span, select_row, workspace_for
from daskproc.backends.simd.compiler import compiled, inlined
from daskproc.backends.simd.keying import NO_FLAGS, Lanes, Pointer, keyed, leave_out, top_key
from daskproc.backends.threads import Threads

# `compiled` replaces these constants in each variant of the kernel, so that unused steps drop out.
IS_FLOAT = IS_MASKED = False

# The outcome for a row. It is MISSED if a bracket missed its rank, or ties made it too full.
UNTRIED, FOUND, MISSED = range(3)
_BRACKET, _THIN, _FINISH, _STOP_AT_TIES = 1, 2, 4, 8  # what a call of the kernel is to do
# The state of a row between phases: the low and high end of three brackets, the counts of the gaps
# before them, how many keys are kept (-1 if too many), the least key and the greatest.
_ENDS, _GAPS, _KEPT, _LEAST, _GREATEST, _STATE_SIZE = 0, 6, 9, 10, 11, 12
_REACH = 3.1  # standard deviations round a rank; one bracket in 500 misses
_STRETCH = 8192  # elements, so that 16-bit lanes can count them
_SLACK = _STRETCH + 128
_PREFETCH_BYTES, _PREFETCH_DRAWS = 8192, 24
_LEAST_SHARED = 1 << 20  # elements for each thread


def select(
    rows: NDArray[Any],
    ranks: NDArray[np.int64],
    mask: SharedMask | None,
    threads: Threads | None,
    stops_at_ties: bool,
) -> tuple[NDArray[Any], NDArray[np.int8]]:
    """The elements at the ascending (rows, k) `ranks`, and the outcome for each row.

    Keys have 16 to 64 bits. With `threads`, there is one row and no mask. If it `stops_at_ties`,
    the first row whose sample has few distinct keys stays untried, and so do the rows after it.
    """
    size = rows.shape[1] if mask is None else mask.size
    key, places = key_dtype(rows.dtype), sampling.places_in(rows.shape[1], mask)
    out, outcomes = np.empty(ranks.shape, key), np.full(len(rows), FOUND, np.int8)
    bracketing = _BRACKET | _STOP_AT_TIES * stops_at_ties
    for brackets in _passes(ranks, size):
        job = _Job(rows, mask, size, places, ranks, brackets, out, outcomes)
        if threads:
            _in_threads(job, bracketing, threads)
        else:
            job.run(bracketing | _THIN | _FINISH, _room_for(rows.shape[1] // 3, key), _new_state())
        bracketing = _BRACKET
    return out.view(rows.dtype), outcomes


def _passes(ranks: NDArray[np.int64], size: int) -> list[NDArray[np.int64]]:
    """For each pass, the bracket (0 to 2) of each column of `ranks`, or -1 if it is for another.

    Neighbouring ranks share a bracket. The least and the greatest key need no bracket.
    """
    numbers, count, previous = [], 0, -2
    for rank in (ranks[0] if len(ranks) == 1 else ranks.max(axis=0)).tolist():
        if 0 < rank < size - 1:
            count += rank > previous + 1
            previous = rank
        numbers.append(max(0, count - 1))
    return [
        np.array([number - first if 0 <= number - first < 3 else -1 for number in numbers])
        for first in range(0, numbers[-1] + 1, 3)
    ]


def _room_for(count: int, key: np.dtype[Any]) -> NDArray[Any]:
    return np.empty(count + _SLACK, key)


def _new_state() -> NDArray[np.int64]:
    return np.empty(_STATE_SIZE, np.int64)


class _Job(NamedTuple):
    """One pass. It takes the rows whose outcome is FOUND so far, and may change that."""

    rows: NDArray[Any]
    mask: SharedMask | None
    size: int  # the valid elements of a row
    places: NDArray[np.int64]  # of the sample
    ranks: NDArray[np.int64]
    brackets: NDArray[np.int64]
    out: NDArray[Any]
    outcomes: NDArray[np.int8]

    def run(self, phases: int, kept: NDArray[Any], state: NDArray[np.int64]) -> None:
        rows, key = self.rows, kept.dtype
        wide_kept = kept if key.itemsize >= 4 else np.empty(len(kept), np.int32)
        wide = wide_kept.dtype
        _kernel(key, wide, rows.dtype.kind == "f", self.mask is not None)(
            rows.view(key), *key_map(rows.dtype),
            NO_FLAGS if self.mask is None else self.mask.flags, self.size, self.places,
            self.ranks, self.brackets, phases, state, kept, wide_kept,
            np.empty(len(self.places) + len(self.brackets) + 3, wide),
            np.empty(len(self.brackets) + 3, np.int64),
            *workspace_for(len(kept) // 2, wide), self.out, self.outcomes,
        )  # fmt: skip


@cache
def _kernel(key: np.dtype[Any], wide: np.dtype[Any], is_float: bool, is_masked: bool) -> Any:
    return compiled(
        _select_in_frames,
        *(f"const {key}[:, :]", "int64", "int64", "const uint8[::1]", "int64", "const int64[::1]"),
        *("const int64[:, :]", "const int64[::1]", "int64", "int64[::1]", f"{key}[::1]"),
        *(f"{wide}[::1]", f"{wide}[::1]", "int64[::1]", f"{wide}[::1]", "int64"),
        *(f"{key}[:, ::1]", "int8[::1]"),
        IS_FLOAT=is_float,
        IS_MASKED=is_masked,
    )


def _in_threads(job: _Job, bracketing: int, threads: Threads) -> None:
    """Each thread thins a stretch of the one row, and what they keep is joined."""
    row, key, state = job.rows, job.out.dtype, _new_state()
    job.run(bracketing, _room_for(0, key), state)
    if job.outcomes[0] != FOUND:
        return

    def thin(stretch: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int64]]:
        # In sorted data, one stretch may hold all that is to be kept.
        kept, stretch_state = _room_for(min(row.size // 3, stretch.size), key), state.copy()
        job._replace(rows=stretch).run(_THIN, kept, stretch_state)
        return kept[: stretch_state[_KEPT]], stretch_state

    count = max(1, min(threads.number, row.size // _LEAST_SHARED))
    kept, thinned = zip(*threads.map(thin, np.array_split(row, count, axis=1)), strict=True)
    states = np.array(thinned)
    if states[:, _KEPT].min() < 0:
        job.outcomes[0] = MISSED
        return
    state[_GAPS:_LEAST] = states[:, _GAPS:_LEAST].sum(axis=0)
    state[_LEAST], state[_GREATEST] = states[:, _LEAST].min(), states[:, _GREATEST].max()
    job.run(_FINISH, np.concatenate([*kept, _room_for(0, key)]), state)


@inlined
def _draw(row: Pointer, flip: int, bias: int, places: NDArray[np.int64], sample: Pointer) -> None:
    """Copy the keys at `places` to `sample`, which may be wider."""
    unused_bits, last = 64 - v.bit_width(row), len(places) - 1
    for draw in range(len(places)):
        v.prefetch(row, places[min(draw + _PREFETCH_DRAWS, last)])
        bits = np.int64(row[places[draw]])
        sample[draw] = ((bits ^ (bits >> 63 & flip)) - bias) << unused_bits >> unused_bits


@inlined
def _bracket(
    sample: Pointer, drawn: int, size: int, ranks: Any, brackets: Any, top: int, state: Pointer,
    scratch: Any,
) -> bool:  # fmt: skip
    """Put the ends of the brackets in `state`, and tell whether all are made of ties."""
    asked, answers, workspace, capacity, as_is = scratch
    low, high, is_tied = ~top, ~top, True
    for bracket in range(3):
        first, last = size, -1
        for column in range(len(ranks)):
            if brackets[column] == bracket and 0 < ranks[column] < size - 1:
                first, last = min(first, ranks[column]), ranks[column]
        if first <= last:  # an unused bracket repeats the one before it
            below = sample_span(first, size, drawn, _REACH)[0] - 1
            above = sample_span(last, size, drawn, _REACH)[1] + 1
            asked[0], asked[2] = max(below, 0), min(above, drawn - 1)
            asked[1] = (asked[0] + asked[2]) // 2
            select_row(sample, drawn, as_is, as_is, asked, as_is + 3, answers, workspace, capacity)
            low = max(low, answers[0] if below >= 0 else ~top)
            high = max(high, answers[2] if above < drawn else top)
            is_tied &= answers[0] == answers[1] or answers[1] == answers[2]
        state[_ENDS + 2 * bracket], state[_ENDS + 2 * bracket + 1] = low, high
    return is_tied


@inlined
def _thin(
    row: Pointer, length: int, flips: Lanes, biases: Lanes, flags: Pointer, is_masked: bool,
    kept: NDArray[Any], state: Pointer,
) -> None:  # fmt: skip
    """Copy to `kept` the keys that are in the brackets, and fill in the rest of `state`."""
    out, width, ahead = v.pointer_to(kept), v.lanes(row), _PREFETCH_BYTES // kept.itemsize
    low_a, high_a = v.splat(row, state[_ENDS]), v.splat(row, state[_ENDS + 1])
    low_b, high_b = v.splat(row, state[_ENDS + 2]), v.splat(row, state[_ENDS + 3])
    low_c, high_c = v.splat(row, state[_ENDS + 4]), v.splat(row, state[_ENDS + 5])
    least, greatest = v.splat(row, top_key(row)), v.splat(row, ~top_key(row))
    # The tail is kept whatever its keys are.
    index, whole = 0, length & -width
    valid = v.lanes_in(row, flags, whole) if is_masked else v.first_lanes(row, length - whole)
    keys = keyed(v.load_masked(row, whole, valid), flips, biases)
    keys, least, greatest = leave_out(row, keys, valid, least, greatest)
    end = v.compress(out, 0, keys, valid)
    gap_a = gap_b = gap_c = 0
    while index < whole and end < len(kept) - _SLACK:
        stop = min(index + _STRETCH, whole)
        count_a = count_b = count_c = v.splat(row, 0)
        while index < stop:
            v.prefetch(row, index + ahead)
            keys = keyed(v.load(row, index), flips, biases)
            if is_masked:
                valid = v.lanes_in(row, flags, index)
                keys, least, greatest = leave_out(row, keys, valid, least, greatest)
            else:
                least, greatest = v.minimum(least, keys), v.maximum(greatest, keys)
            before_a = keys < low_a
            before_b = (high_a < keys) & (keys < low_b)
            before_c = (high_b < keys) & (keys < low_c)
            count_a, count_b = v.tally(count_a, before_a), v.tally(count_b, before_b)
            count_c = v.tally(count_c, before_c)
            drop = before_a | before_b | before_c | (high_c < keys)
            end = v.compress(out, end, keys, ~drop & valid if is_masked else ~drop)
            index += width
        gap_a, gap_b = gap_a + v.lane_sum(count_a), gap_b + v.lane_sum(count_b)
        gap_c += v.lane_sum(count_c)
    state[_GAPS], state[_GAPS + 1], state[_GAPS + 2] = gap_a, gap_b, gap_c
    state[_KEPT] = end if index == whole else -1
    state[_LEAST], state[_GREATEST] = v.lane_min(least), v.lane_max(greatest)


@inlined
def _finish(
    kept: Pointer, size: int, ranks: Any, brackets: Any, state: Pointer, scratch: Any, out: Pointer
) -> bool:
    """Write the keys at the ranks of this pass to `out`, unless a bracket has missed."""
    asked, answers, workspace, capacity, as_is = scratch
    wanted = 0
    for column in range(len(ranks)):
        if brackets[column] >= 0 and 0 < ranks[column] < size - 1:
            rank = ranks[column]
            for gap in range(brackets[column] + 1):
                rank -= state[_GAPS + gap]
            if not (asked[wanted - 1] if wanted else 0) <= rank < state[_KEPT]:
                return False
            asked[wanted], wanted = rank, wanted + 1
    if wanted:
        select_row(kept, state[_KEPT], as_is, as_is, asked, wanted, answers, workspace, capacity)
    taken = 0
    for column in range(len(ranks)):
        if brackets[column] < 0:
            continue
        key = state[_GREATEST] if ranks[column] else state[_LEAST]
        if 0 < ranks[column] < size - 1:
            ends = v.advance(state, _ENDS + 2 * brackets[column])
            key, taken = answers[taken], taken + 1
            if not ends[0] <= key <= ends[1]:
                return False
        out[column] = key
    return True


def _select_in_frames(
    rows: NDArray[Any],
    given_flip: int,
    bias: int,
    flags: NDArray[np.uint8],
    size: int,
    places: NDArray[np.int64],
    ranks: NDArray[np.int64],
    brackets: NDArray[np.int64],
    phases: int,
    states: NDArray[np.int64],
    kept: NDArray[Any],
    wide_kept: NDArray[Any],
    drawn: NDArray[Any],
    asked: NDArray[np.int64],
    workspace: NDArray[Any],
    capacity: int,
    out: NDArray[Any],
    outcomes: NDArray[np.int8],
) -> None:
    """Kernel: `out[i]` gets the elements at `ranks[i]` of `rows[i]`. See `_Job`.

    `select_row` takes at least 32 bits, so narrower keys are copied to `wide_kept`. Otherwise that
    is `kept` itself. `drawn` has room for the sample, and then for the answers of `select_row`.
    """
    flip, state, sample = given_flip if IS_FLOAT else 0, v.pointer_to(states), v.pointer_to(drawn)
    as_is: Any = np.int64(0)  # the flip and the bias for values that are keys already
    answers, wide = v.advance(sample, len(places)), v.pointer_to(wide_kept)
    scratch = v.pointer_to(asked), answers, v.pointer_to(workspace), capacity, as_is
    for i in range(len(rows)):
        if outcomes[i] != FOUND:
            continue
        row, found = v.pointer_to(rows[i]), v.pointer_to(out[i])
        if phases & _BRACKET:
            _draw(row, flip, bias, places, sample)
            top = top_key(row)
            is_tied = _bracket(sample, len(places), size, ranks[i], brackets, top, state, scratch)
            if is_tied and phases & _STOP_AT_TIES:
                for later in range(i, len(rows)):
                    outcomes[later] = UNTRIED
                break
        if phases & _THIN:
            flips, biases = v.splat(row, flip), v.splat(row, bias)
            _thin(row, rows.shape[1], flips, biases, v.pointer_to(flags), IS_MASKED, kept, state)
        if not phases & _FINISH:
            continue
        for index in range(state[_KEPT] if kept.itemsize < 4 else 0):
            wide[index] = v.pointer_to(kept)[index]
        if state[_KEPT] < 0 or not _finish(wide, size, ranks[i], brackets, state, scratch, found):
            outcomes[i] = MISSED
            continue
        for column in range(len(brackets)):
            if brackets[column] >= 0:
                found[column] += bias
                found[column] ^= found[column] >> 63 & flip
