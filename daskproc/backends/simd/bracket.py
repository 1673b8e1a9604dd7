"""Selection by bracketing, for rows of any length and any values.

A sorted sample puts a bracket round each wanted rank. One pass counts the keys below each bracket
and collects those inside. `_narrow` shrinks each collection the same way, guessing by
interpolation, until a sorting network can finish. Guesses only ever affect the time taken: counts
decide every step. When a guess fails to halve the candidates, the next step halves the range of
keys, so no data costs more than a few passes for each bit of the key.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.keys import from_keys, key_dtype, key_map
from daskproc.backends.simd import vector as v
from daskproc.backends.simd.compiler import aligned, compiled, helper, inlined
from daskproc.backends.simd.keying import Pointer, key_at, keyed, position_of, top_key
from daskproc.backends.simd.passes import (
    SLACK,
    collect,
    collect_three,
    count_numbers,
    is_constant,
    split,
)
from daskproc.backends.simd.smallsort import LARGE, SMALL, sort_keys, sorted_key

# How far a bracket reaches on either side of its rank, in standard deviations. If it misses the
# rank, that costs another pass.
_SAMPLE_REACH, _GUESS_REACH = 2.0, 2.2
LONGEST = (1 << 31) - 128  # a row is counted in 32-bit lanes
_BUFFERS = 4  # one for each bracket of a pass, and a spare


def select(rows: NDArray[Any], ranks: NDArray[np.int64]) -> NDArray[Any]:
    """The elements at the ascending (rows, k) `ranks` of rows of 32 or 64 bits."""
    key = key_dtype(rows.dtype)
    kernel = compiled(
        _select_rows,
        *(f"const {key}[:, :]", "int64", "int64", "const int64[:, :]"),
        *(f"{key}[:, ::1]", f"{key}[::1]", "int64"),
    )
    out = np.empty(ranks.shape, key)
    ranks = ranks if ranks.strides[1] == ranks.itemsize else np.ascontiguousarray(ranks)
    kernel(rows.view(key), *key_map(rows.dtype), ranks, out, *workspace_for(rows.shape[1], key))
    return from_keys(out, rows.dtype)


def select_numbers(
    rows: NDArray[Any], ranks: NDArray[np.int64]
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Select among the floats that are not NaN: at `ranks[n]` in a row with `n`.

    Also return each `n`.
    """
    key = key_dtype(rows.dtype)
    kernel = compiled(
        _select_numbers,
        *(f"const {key}[:, :]", "int64", "int64", "const int64[:, ::1]", "int64[::1]"),
        *(f"{key}[:, ::1]", f"{key}[::1]", "int64"),
    )
    out, counts = np.empty((len(rows), ranks.shape[1]), key), np.empty(len(rows), np.int64)
    kernel(
        rows.view(key), *key_map(rows.dtype), ranks, counts, out, *workspace_for(rows.shape[1], key)
    )
    return from_keys(out, rows.dtype), counts


def workspace_for(length: int, key: np.dtype[Any]) -> tuple[NDArray[Any], int]:
    """Allocate room for the sample, the network's keys and the buffers.

    Also return a buffer's size.
    """
    capacity = max(4096, length // 4)
    return aligned((2 * LARGE + _BUFFERS * (capacity + SLACK),), key), capacity


@inlined
def _guess(
    like: Pointer, flip: int, bias: int, low: int, high: int, rank: int, count: int, missed: bool
) -> tuple[int, int]:
    """Guess a bracket for `rank`, as if the `count` keys were spread evenly from
    `low` to `high`."""
    share = (rank + 1) / (count + 1)
    reach = (_GUESS_REACH * math.sqrt(count * share * (1 - share)) + 2) / count
    if missed:
        # The rank is just past the old bracket, and the far end says little about the density.
        reach += min(share, 1 - share)
    start = position_of(like, low, flip, bias)
    span = position_of(like, high, flip, bias) - start
    lower = key_at(like, start + span * (share - reach), flip, bias)
    upper = key_at(like, start + span * (share + reach), flip, bias)
    lower = min(max(lower, low), high)
    return lower, min(max(upper, lower), high)


@helper
def _narrow(
    row: Pointer,
    size: int,
    flip: int,
    bias: int,
    first: int,
    last: int,
    extremes: tuple[int, int],
    bracket: tuple[int, int, int, int],
    is_tied: bool,
    filled: Pointer,
    spare: Pointer,
    capacity: int,
    network: Pointer,
) -> tuple[int, int]:
    """The keys at ranks `first` and `last` (equal or adjacent), after a first pass over `row`.

    That pass tried `bracket` (its ends, and the counts below and inside) and wrote to `filled`;
    `is_tied` says that the sample had few values there. Throughout, the candidates are the keys
    of `source` from `low` to `high`: ranks `start` up to `stop`.
    """
    source, source_flip, source_bias = row, flip, bias
    low, high = extremes
    start, stop = 0, size
    lower, upper, below, inside = bracket
    while True:
        before = stop - start
        if below <= first:
            low, start = max(low, lower), below
        elif last < below:
            high, stop = lower - 1, below
        if below + inside <= first:
            low, start = upper + 1, below + inside
        elif below <= last < below + inside:
            high, stop = min(high, upper), below + inside
        if low == high:
            return low, low

        missed = first < below or last >= below + inside
        if not missed and inside <= capacity:
            source, size, source_flip, source_bias = filled, inside, 0, 0
            filled, spare = spare, filled
            first, last, start, stop = first - below, last - below, 0, inside
            if size <= LARGE:
                padded = sort_keys(source, size, source_flip, source_bias, network)
                return sorted_key(network, padded, first), sorted_key(network, padded, last)

        if stop - start > max(LARGE, 0 if is_tied else before - before // 4):
            # Ties or outliers spoil the guesses. This cut also moves an end onto a real key.
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            count, last_left, first_right = split(source, size, source_flip, source_bias, middle)
            if last < count:
                high, stop = last_left, count
            elif count <= first:
                low, start = first_right, count
            else:
                return last_left, first_right
            if low == high:
                return low, low

        lower, upper, is_tied = low, high, False
        if stop - start > LARGE:
            lower, upper = _guess(row, flip, bias, low, high, first - start, stop - start, missed)
        below, inside = collect(
            source, size, source_flip, source_bias, lower, upper, filled, capacity
        )


@inlined
def jitter(draw: int, gap: int) -> int:
    """Return a pseudo-random offset below `gap`, so that no period in the data
    matches the draws."""
    noise = (draw * draw * 0x9E3779B1 + draw * 0x85EBCA6B) >> 16 & 0xFFFF
    return noise * gap >> 16


@inlined
def sample_span(rank: int, size: int, drawn: int, reach: float) -> tuple[int, int]:
    """The ranks in a sample of `drawn` that enclose `rank` of `size`; they may lie outside it."""
    share = (rank + 0.5) / size
    margin = reach * math.sqrt(drawn * share * (1 - share)) + 0.5
    return math.floor(share * drawn - margin), math.floor(share * drawn + margin)


@inlined
def _sampled_bracket(sample: Pointer, drawn: int, rank: int, size: int) -> tuple[int, int]:
    below, above = sample_span(rank, size, drawn, _SAMPLE_REACH)
    lower = sorted_key(sample, drawn, below) if below >= 0 else ~top_key(sample)
    upper = sorted_key(sample, drawn, above) if above < drawn else top_key(sample)
    return lower, upper


@inlined
def _next_group(ranks: Pointer, at: int, stop: int) -> int:
    """Where the next group starts. A group is a rank, its successor and their repeats."""
    after = at
    while after < stop and ranks[after] <= ranks[at] + 1:
        after += 1
    return after


@helper
def select_row(
    row: Pointer,
    size: int,
    flip: int,
    bias: int,
    ranks: Pointer,
    wanted: int,
    out: Pointer,
    workspace: Pointer,
    capacity: int,
) -> None:
    """Write the keys at `wanted` ascending `ranks` of `row` to `out`. `capacity` >= 2 * LARGE."""
    sample, network = workspace, v.advance(workspace, LARGE)
    buffers, pitch = v.advance(workspace, 2 * LARGE), capacity + SLACK
    if size <= LARGE:
        padded = sort_keys(row, size, flip, bias, network)
        for at in range(wanted):
            out[at] = sorted_key(network, padded, ranks[at])
        return

    if row[0] == row[1] and is_constant(row, size):
        v.store(sample, 0, keyed(v.load(row, 0), v.splat(row, flip), v.splat(row, bias)))
        for at in range(wanted):
            out[at] = sample[0]
        return

    drawn = SMALL if size < 16 * LARGE else LARGE
    gap = size // drawn
    for draw in range(drawn):
        network[draw] = row[draw * gap + jitter(draw, gap)]
    sort_keys(network, drawn, flip, bias, sample)

    # Every pass finds the least and the greatest key, so those ranks need no bracket.
    inner_start, inner_stop = 0, wanted
    while inner_start < inner_stop and ranks[inner_start] == 0:
        inner_start += 1
    while inner_start < inner_stop and ranks[inner_stop - 1] == size - 1:
        inner_stop -= 1

    at_a = inner_start
    while True:
        at_b = _next_group(ranks, at_a, inner_stop)
        at_c = _next_group(ranks, at_b, inner_stop)
        edges = at_a, at_b, at_c, _next_group(ranks, at_c, inner_stop)
        low_a, high_a = _sampled_bracket(sample, drawn, ranks[min(at_a, wanted - 1)], size)
        low_b, high_b = _sampled_bracket(sample, drawn, ranks[min(at_b, wanted - 1)], size)
        low_c, high_c = _sampled_bracket(sample, drawn, ranks[min(at_c, wanted - 1)], size)
        lows, highs = (low_a, low_b, low_c), (high_a, high_b, high_c)
        below, inside, least, greatest = collect_three(
            row, size, flip, bias, lows, highs, buffers, capacity
        )
        for group in range(3):
            if edges[group] == inner_stop:
                break
            first, last = ranks[edges[group]], ranks[edges[group + 1] - 1]
            tried = lows[group], highs[group], below[group], inside[group]
            likely = sorted_key(sample, drawn, first * drawn // size)
            is_tied = likely == lows[group] or likely == highs[group]
            filled, spare = v.advance(buffers, group * pitch), v.advance(buffers, 3 * pitch)
            at_first, at_last = _narrow(
                row, size, flip, bias, first, last, (least, greatest), tried, is_tied,
                filled, spare, capacity, network,
            )  # fmt: skip
            for at in range(edges[group], edges[group + 1]):
                out[at] = at_first if ranks[at] == first else at_last
        at_a = edges[3]
        if at_a == inner_stop:
            break
    for at in range(inner_start):
        out[at] = least
    for at in range(inner_stop, wanted):
        out[at] = greatest


def _select_rows(
    rows: NDArray[Any],
    flip: int,
    bias: int,
    ranks: NDArray[np.int64],
    out: NDArray[Any],
    workspace: NDArray[Any],
    capacity: int,
) -> None:
    """Kernel: `out[i]` gets the keys at `ranks[i]` of `rows[i]`. The last axes are contiguous."""
    for i in range(rows.shape[0]):
        select_row(
            v.pointer_to(rows[i]), rows.shape[1], flip, bias,
            v.pointer_to(ranks[i]), ranks.shape[1], v.pointer_to(out[i]),
            v.pointer_to(workspace), capacity,
        )  # fmt: skip


def _select_numbers(
    rows: NDArray[Any],
    flip: int,
    bias: int,
    ranks: NDArray[np.int64],
    counts: NDArray[np.int64],
    out: NDArray[Any],
    workspace: NDArray[Any],
    capacity: int,
) -> None:
    """Kernel for `select_numbers`.

    Each row is prefetched during the selection in the one before.
    """
    for i in range(rows.shape[0]):
        row = v.pointer_to(rows[i])
        count, greatest = count_numbers(row, rows.shape[1], flip, bias)
        counts[i], wanted = count, ranks.shape[1]
        while wanted and ranks[count, wanted - 1] == count - 1:
            wanted -= 1
            out[i, wanted] = greatest
        if wanted:
            select_row(
                row, rows.shape[1], flip, bias, v.pointer_to(ranks[count]), wanted,
                v.pointer_to(out[i]), v.pointer_to(workspace), capacity,
            )  # fmt: skip
