"""Choosing the Numba kernel that suits a block."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.keys import from_keys, to_keys
from daskproc.backends.masks import SharedMask
from daskproc.backends.simd import (
    bracket,
    counts,
    lanewise,
    partition,
    radix,
    sampling,
    search,
    thinning,
)
from daskproc.backends.sorting import SortingBackend
from daskproc.backends.threads import Threads

Select = Callable[[NDArray[Any], NDArray[np.int64]], NDArray[Any]]

# Lengths at which one kernel overtakes another.
_LONGEST_LANEWISE_ROW = {1: 384, 2: 640, 4: 640, 8: 256}  # by the bytes of a key
_LONGEST_LANEWISE_STACK = 8192
_DEEP = 192  # frames in a stack, from which `radix` beats a sorting network for one rank
_SHORTEST_FRAME = 1 << 16
# Brackets cost a pass for every three ranks. With more, a histogram or partitions are quicker.
_MOST_BRACKETS = 9
_MOST_THINNED = {False: _MOST_BRACKETS, True: 6}  # by whether keys have under 32 bits
_MOST_SEARCHED = {1: 16, 2: 9}  # by the bytes of a key
_CONVERTED, _BATCH = 1 << 18, 1 << 27  # elements at a time


@dataclass(frozen=True)
class NumbaBackend:
    threads: Threads | None = None  # for one long row
    tile_bytes = 8 << 20

    count_nan = staticmethod(counts.count_nan)
    count_digits = staticmethod(counts.count_digits)
    sieve = staticmethod(counts.sieve)

    def with_threads(self, threads: Threads) -> NumbaBackend:
        return NumbaBackend(threads)

    def select(self, slices: NDArray[Any], ranks: NDArray[np.int64]) -> NDArray[Any]:
        length = slices.shape[1]
        if slices.strides[1] != slices.itemsize:
            if len(slices) >= radix.GROUP and _DEEP <= length <= radix.DEEPEST:
                how = radix.ways(ranks, length)
                if length >= _DEEP * np.count_nonzero(how == radix.SEARCHED) ** 1.5:
                    return radix.select(slices, ranks, how)
            if lanewise.fills(slices) and length <= _LONGEST_LANEWISE_STACK:
                return lanewise.select(slices, ranks)
            return _converted(self.select, np.ndarray.copy, slices, ranks)
        if length >= _SHORTEST_FRAME:
            threads = self.threads if len(slices) == 1 else None
            return _ascending(partial(_select_in_frames, threads=threads), slices, ranks)
        return _select_in_rows(slices, ranks)

    def skips_nan(self, length: int, dtype: np.dtype[Any], wanted: int) -> bool:
        shortest = _LONGEST_LANEWISE_ROW[dtype.itemsize] if dtype.itemsize > 2 else _SHORTEST_FRAME
        return shortest < length < _SHORTEST_FRAME and wanted <= 2 * _MOST_BRACKETS

    def select_numbers(
        self, rows: NDArray[Any], ranks: NDArray[np.int64]
    ) -> tuple[NDArray[Any], NDArray[np.int64]]:
        if _is_ascending(ranks):
            return bracket.select_numbers(rows, ranks)
        chosen, counts = bracket.select_numbers(rows, np.sort(ranks, axis=1))
        places = np.argsort(np.argsort(ranks[counts], axis=1), axis=1)
        return np.take_along_axis(chosen, places, axis=1), counts

    def skips_masked(self, mask: SharedMask) -> bool:
        return len(mask.valid) >= _SHORTEST_FRAME and 8 * mask.size >= len(mask.valid)

    def select_valid(
        self, rows: NDArray[Any], ranks: NDArray[np.int64], mask: SharedMask
    ) -> NDArray[Any]:
        return _ascending(partial(_select_in_frames, mask=mask), rows, ranks)


def _select_in_rows(rows: NDArray[Any], ranks: NDArray[np.int64]) -> NDArray[Any]:
    if rows.shape[1] > _LONGEST_LANEWISE_ROW[rows.itemsize]:
        return _ascending(_select_in_long_rows, rows, ranks)
    if rows.itemsize < 4:
        return _widened(_select_in_rows, rows, ranks)
    if lanewise.fills(rows):
        return lanewise.select(rows, ranks)
    return _ascending(_by_brackets, rows, ranks)


def _select_in_long_rows(rows: NDArray[Any], ranks: NDArray[np.int64]) -> NDArray[Any]:
    is_narrow = rows.itemsize < 4
    persist = is_narrow and _brackets_for(ranks) <= _MOST_SEARCHED[rows.itemsize]
    plain = partial(_widened, _by_brackets) if is_narrow else _by_brackets
    sample = sampling.of_each(rows) if rows.shape[1] >= _SHORTEST_FRAME else sampling.of_all(rows)
    probes, is_tied = search.first_probes(sample, ranks)
    if not (persist or is_tied.any()):
        return plain(rows, ranks)
    chosen, is_found = search.select(rows, ranks, probes, is_tied | persist, persist)
    if not is_found.all():
        chosen[~is_found] = plain(_only(rows, ~is_found), ranks[~is_found])
    return chosen


def _select_in_frames(
    rows: NDArray[Any],
    ranks: NDArray[np.int64],
    mask: SharedMask | None = None,
    threads: Threads | None = None,
) -> NDArray[Any]:
    """Try the methods from the likeliest on. Each gets the frames that are still unanswered."""
    may_thin = rows.itemsize > 1 and _brackets_for(ranks) <= _MOST_THINNED[rows.itemsize < 4]
    if may_thin:
        chosen, outcomes = thinning.select(rows, ranks, mask, threads, stops_at_ties=True)
    else:
        chosen, outcomes = (
            np.empty(ranks.shape, rows.dtype),
            np.full(len(rows), thinning.UNTRIED, np.int8),
        )
    outcome_list = outcomes.tolist()
    if thinning.UNTRIED in outcome_list:
        step = max(1, _BATCH // rows.shape[1])
        for start in range(outcome_list.index(thinning.UNTRIED), len(rows), step):
            batch = slice(start, start + step)
            chosen[batch], is_found = _search_if_tied(rows[batch], ranks[batch], mask)
            outcomes[batch] = np.where(is_found, thinning.FOUND, thinning.UNTRIED)
        outcome_list = outcomes.tolist()
    for number, outcome in enumerate(outcome_list):
        one = slice(number, number + 1)
        if outcome == thinning.UNTRIED and may_thin:
            chosen[one], (outcome,) = thinning.select(rows[one], ranks[one], mask, threads, False)
        if outcome != thinning.FOUND:
            row = rows[number] if mask is None else rows[number][mask.valid]
            plain = _by_histogram if rows.itemsize < 4 else _by_brackets
            chosen[one] = plain(row[None], ranks[one])
    return chosen


def _search_if_tied(
    rows: NDArray[Any], ranks: NDArray[np.int64], mask: SharedMask | None
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """`search.select` for the frames that it suits: those of bytes, or with many ties."""
    persist = rows.itemsize < 4 and _brackets_for(ranks) <= _MOST_SEARCHED[rows.itemsize]
    probes, is_tied = search.first_probes(sampling.of_each(rows, mask), ranks)
    tried = is_tied | (persist and rows.itemsize == 1)
    if not tried.any():
        return np.empty(ranks.shape, rows.dtype), tried
    return search.select(rows, ranks, probes, tried, persist, mask)


def _by_brackets(rows: NDArray[Any], ranks: NDArray[np.int64]) -> NDArray[Any]:
    if rows.shape[1] > bracket.LONGEST:
        return SortingBackend().select(rows, ranks)
    if _brackets_for(ranks) > _MOST_BRACKETS:
        return partition.select(rows, ranks)
    return bracket.select(rows, ranks)


def _by_histogram(rows: NDArray[Any], ranks: NDArray[np.int64]) -> NDArray[Any]:
    keys = [
        np.searchsorted(np.cumsum(counts.count_digits(row, None)), wanted, side="right")
        for row, wanted in zip(rows, ranks, strict=True)
    ]
    return from_keys(np.array(keys) - (1 << (8 * rows.itemsize - 1)), rows.dtype)


def _only(rows: NDArray[Any], chosen: NDArray[np.bool_]) -> NDArray[Any]:
    return rows if chosen.all() else rows[chosen]


def _widened(select: Select, rows: NDArray[Any], ranks: NDArray[np.int64]) -> NDArray[Any]:
    if rows.dtype == np.float16:  # NumPy is slow to widen float16, so its keys are widened instead
        keys = _converted(select, lambda block: to_keys(block).astype("i4"), rows, ranks)
        return from_keys(keys, rows.dtype)
    return _converted(select, lambda block: block.astype("i4", "C"), rows, ranks).astype(rows.dtype)


def _brackets_for(ranks: NDArray[np.int64]) -> int:
    """Count the brackets that some ranks need. One bracket serves a rank and the next."""
    distinct = set(ranks[0].tolist())
    return max(sum(rank - 1 not in distinct for rank in distinct), len(distinct) // 2)


def _is_ascending(ranks: NDArray[np.int64]) -> bool:
    return ranks.ndim == 1 or bool((ranks[:, :-1] <= ranks[:, 1:]).all())


def _ascending(select: Select, rows: NDArray[Any], ranks: NDArray[np.int64]) -> NDArray[Any]:
    """Call `select` with ascending ranks for each row."""
    if _is_ascending(ranks):
        return select(rows, np.broadcast_to(ranks, (len(rows), ranks.shape[-1])))
    order = np.argsort(ranks, axis=1)
    chosen = select(rows, np.take_along_axis(ranks, order, axis=1))
    return np.take_along_axis(chosen, np.argsort(order, axis=1), axis=1)


def _converted(
    select: Select, convert: Any, slices: NDArray[Any], ranks: NDArray[np.int64]
) -> NDArray[Any]:
    """Select in a converted copy, which is made one cache-sized block at a time."""
    step = max(1, _CONVERTED // slices.shape[1])
    blocks = [slice(start, start + step) for start in range(0, len(slices), step)]
    return np.concatenate(
        [select(convert(slices[at]), ranks[at] if ranks.ndim > 1 else ranks) for at in blocks]
    )
