"""Choosing the Numba kernel that suits a block."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.keys import from_keys, to_keys
from daskproc.backends.simd import bracket, counts, lanewise, partition, thinning
from daskproc.backends.simd.target import target
from daskproc.backends.sorting import SortingBackend

# Lengths at which one kernel overtakes another.
_LONGEST_LANEWISE_ROW = {4: 640, 8: 256}  # by the bytes of a key
_LONGEST_LANEWISE_STACK = 8192
_SHORTEST_FRAME = 1 << 16
# Brackets cost a pass for every three ranks. Past these, a histogram or partitions are quicker.
_MOST_NARROW_BRACKETS, _MOST_BRACKETS = 5, 9
_CONVERTED = 1 << 18  # elements at a time


class NumbaBackend:
    tile_bytes = 8 << 20

    count_nan = staticmethod(counts.count_nan)
    count_digits = staticmethod(counts.count_digits)
    sieve = staticmethod(counts.sieve)

    def select(self, slices: NDArray[Any], ranks: NDArray[np.int64]) -> NDArray[Any]:
        length = slices.shape[1]
        if slices.strides[1] != slices.itemsize:
            if _fills_lanes(slices) and length <= _LONGEST_LANEWISE_STACK:
                return lanewise.select(slices, ranks)
            return _converted(self.select, np.ndarray.copy, slices, ranks)
        if length >= _SHORTEST_FRAME:
            return _ascending(_select_in_frames, slices, ranks)
        return _select_in_rows(slices, ranks)

    def skips_nan(self, length: int, dtype: np.dtype[Any], wanted: int) -> bool:
        shortest = _LONGEST_LANEWISE_ROW.get(dtype.itemsize, _SHORTEST_FRAME)
        return shortest < length < _SHORTEST_FRAME and wanted <= 2 * _MOST_BRACKETS

    def select_numbers(
        self, rows: NDArray[Any], ranks: NDArray[np.int64]
    ) -> tuple[NDArray[Any], NDArray[np.int64]]:
        if _is_ascending(ranks):
            return bracket.select_numbers(rows, ranks)
        chosen, counts = bracket.select_numbers(rows, np.sort(ranks, axis=1))
        places = np.argsort(np.argsort(ranks[counts], axis=1), axis=1)
        return np.take_along_axis(chosen, places, axis=1), counts


def _select_in_rows(rows: NDArray[Any], ranks: NDArray[np.int64]) -> NDArray[Any]:
    if rows.dtype == np.float16:  # which NumPy is slow to widen
        return from_keys(_converted(_select_in_rows, to_keys, rows, ranks), rows.dtype)
    if rows.itemsize < 4:
        wide = _converted(_select_in_rows, lambda part: part.astype("i4", "C"), rows, ranks)
        return wide.astype(rows.dtype)
    if _fills_lanes(rows) and rows.shape[1] <= _LONGEST_LANEWISE_ROW[rows.itemsize]:
        return lanewise.select(rows, ranks)
    return _ascending(_by_brackets, rows, ranks)


def _select_in_frames(rows: NDArray[Any], ranks: NDArray[np.int64]) -> NDArray[Any]:
    is_narrow = rows.itemsize < 4
    plain = _by_histogram if is_narrow else _by_brackets
    most = _MOST_NARROW_BRACKETS if is_narrow else _MOST_BRACKETS
    if rows.itemsize == 1 or _brackets_for(ranks) > most:
        return plain(rows, ranks)
    return thinning.select(rows, ranks, _select_in_rows, plain)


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


def _fills_lanes(slices: NDArray[Any]) -> bool:
    return len(slices) * slices.itemsize >= target().vector_bytes


def _brackets_for(ranks: NDArray[np.int64]) -> int:
    """A bracket serves a rank and the one after it."""
    distinct = set(ranks[0].tolist())
    return max(sum(rank - 1 not in distinct for rank in distinct), len(distinct) // 2)


def _is_ascending(ranks: NDArray[np.int64]) -> bool:
    return ranks.ndim == 1 or bool((ranks[:, :-1] <= ranks[:, 1:]).all())


def _ascending(
    select: thinning.Select, rows: NDArray[Any], ranks: NDArray[np.int64]
) -> NDArray[Any]:
    """Call `select` with ascending ranks for each row."""
    if _is_ascending(ranks):
        return select(rows, np.broadcast_to(ranks, (len(rows), ranks.shape[-1])))
    order = np.argsort(ranks, axis=1)
    chosen = select(rows, np.take_along_axis(ranks, order, axis=1))
    return np.take_along_axis(chosen, np.argsort(order, axis=1), axis=1)


def _converted(
    select: thinning.Select, convert: Any, slices: NDArray[Any], ranks: NDArray[np.int64]
) -> NDArray[Any]:
    """Select in a converted copy, of which only a cache-sized part exists at a time."""
    step = max(1, _CONVERTED // slices.shape[1])
    parts = [slice(start, start + step) for start in range(0, len(slices), step)]
    return np.concatenate(
        [select(convert(slices[at]), ranks[at] if ranks.ndim > 1 else ranks) for at in parts]
    )
