"""The best that NumPy alone can do, a cache-sized block at a time: the peers of the kernels.

Each takes (slices, length) values and returns the elements at `ranks`, as (ranks, slices).
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Ranks = Callable[[Any], Array]  # from counts of elements to ranks, along a new last axis


def _blocks(slices: Array) -> Iterator[Array]:
    """Fresh C-ordered copies, free to be sorted in place."""
    step = max(1, (1 << 16) // slices.shape[1])
    for start in range(0, len(slices), step):
        block = slices[start : start + step]
        yield np.abs(block) if block.dtype.kind == "c" else block.copy()


def by_sort(slices: Array, ranks: Ranks, skip_nan: bool, widen: bool = False) -> Array:
    found, shared = [], ranks(slices.shape[1])
    for block in _blocks(slices):
        block = block.astype(np.int32) if widen else block
        block.sort(axis=1)
        if skip_nan:
            counts = block.shape[1] - np.count_nonzero(np.isnan(block), axis=1)
            found.append(np.take_along_axis(block, ranks(counts), axis=1))
        else:
            found.append(block[:, shared])
    return np.concatenate(found).T


def by_partition(slices: Array, ranks: Ranks, widen: bool = False) -> Array:
    """Partition at the middle rank, then in each half: NumPy vectorises only single ranks."""

    def descend(block: Array, wanted: list[int], offset: int) -> list[Array]:
        if not wanted:
            return []
        if wanted == [offset]:
            return [block.min(axis=1)]
        if wanted == [offset + block.shape[1] - 1]:
            return [block.max(axis=1)]
        middle = len(wanted) // 2
        pivot = wanted[middle] - offset
        block.partition(pivot, axis=1)
        left = descend(block[:, :pivot], wanted[:middle], offset)
        right = descend(block[:, pivot + 1 :], wanted[middle + 1 :], offset + pivot + 1)
        return [*left, block[:, pivot], *right]

    distinct, place = np.unique(ranks(slices.shape[1]), return_inverse=True)
    blocks = (block.astype(np.int32) if widen else block for block in _blocks(slices))
    return np.hstack([np.array(descend(block, distinct.tolist(), 0)) for block in blocks])[place]


def by_bincount(slices: Array, ranks: Ranks) -> Array:
    found, wanted = [], ranks(slices.shape[1])
    for row in slices:
        blocks = (row[start : start + (1 << 18)] for start in range(0, len(row), 1 << 18))
        counts = sum(np.bincount(block, minlength=1 << 8 * row.itemsize) for block in blocks)
        found.append(np.searchsorted(np.cumsum(counts), wanted, side="right"))
    return np.array(found).T


def by_polars(values: Array, q: tuple[float, ...]) -> Array:
    """The "lower" percentiles of one array. Each has a new series, as one remembers its answers."""
    os.environ.setdefault("POLARS_MAX_THREADS", "1")
    import polars

    return np.array([[polars.Series(values).quantile(level / 100, "lower")] for level in q])


def recipes_for(slices: Array, ranks: Ranks, skip_nan: bool) -> dict[str, Callable[[], Array]]:
    recipes = {"sort": lambda: by_sort(slices, ranks, skip_nan)}
    if not skip_nan:
        recipes["partition"] = lambda: by_partition(slices, ranks)
    if slices.itemsize < 4:
        # Without AVX-512, NumPy sorts 32-bit integers far faster than narrower ones.
        recipes["sort as int32"] = lambda: by_sort(slices, ranks, False, widen=True)
        recipes["partition as int32"] = lambda: by_partition(slices, ranks, widen=True)
    if slices.dtype in (np.uint8, np.uint16) and slices.shape[1] > 1 << 14:
        recipes["bincount"] = lambda: by_bincount(slices, ranks)
    return recipes
