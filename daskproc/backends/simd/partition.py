"""Selection of many ranks, by a quicksort that skips the partitions in which no rank lies.

A partition with few ranks goes to the bracket kernel. Partitions are taken from right to left, so a
store of a whole vector may run past the end of one: what lies there is finished.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.keys import from_keys, key_dtype, key_map
from daskproc.backends.simd import vector as v
from daskproc.backends.simd.bracket import jitter, select_row, workspace_for
from daskproc.backends.simd.compiler import aligned, compiled, helper, inlined
from daskproc.backends.simd.keying import Pointer, keyed, keys_or_padding
from daskproc.backends.simd.smallsort import LARGE

_FEW_RANKS = 4
# Past this depth the pivot is a partition's exact median, so that no data takes over O(n log n).
_GUESSED_DEPTH = 24
# Partitions that wait at once. Exact medians halve a row at most 31 times.
_MOST_WAITING = _GUESSED_DEPTH + 33


def select(rows: NDArray[Any], ranks: NDArray[np.int64]) -> NDArray[Any]:
    """Select as `bracket.select` does, in a time that grows with the logarithm of the number of
    ranks.
    """
    key = key_dtype(rows.dtype)
    kernel = compiled(
        _select_many,
        *(f"const {key}[:, :]", "int64", "int64", "const int64[:, :]", "int64", f"{key}[:, ::1]"),
        *(f"{key}[::1]", "int64[::1]", "int64[:, ::1]", f"{key}[::1]", "int64"),
    )
    out, keys = np.empty(ranks.shape, key), aligned((rows.shape[1] + LARGE,), key)
    local, waiting = np.empty(ranks.shape[1], np.int64), np.empty((_MOST_WAITING, 5), np.int64)
    kernel(
        rows.view(key), *key_map(rows.dtype), ranks, _GUESSED_DEPTH, out,
        keys, local, waiting, *workspace_for(rows.shape[1], key),
    )  # fmt: skip
    return from_keys(out, rows.dtype)


@inlined
def _median_of_three(partition: Pointer, size: int) -> int:
    third = size // 3
    a, b, c = (
        partition[jitter(1, third)],
        partition[size // 2],
        partition[size - 1 - jitter(2, third)],
    )
    median: int = max(min(a, b), min(max(a, b), c))
    return median


@helper
def _divide(partition: Pointer, size: int, pivot: int, spare: Pointer) -> tuple[int, int]:
    """Move the keys below `pivot` to the front and those above it to the back, and count both."""
    width, pivots = v.lanes(partition), v.splat(partition, pivot)
    below = above = 0
    for index in range(0, size, width):
        keys, present = v.load(partition, index), v.first_lanes(partition, size - index)
        below = v.compress(partition, below, keys, present & (keys < pivots))
        above = v.compress(spare, above, keys, present & (pivots < keys))
    for index in range(0, above, width):
        v.store(partition, size - above + index, v.load(spare, index))
    return below, above


@inlined
def _put(entry: Pointer, start: int, stop: int, first: int, last: int, depth: int) -> None:
    entry[0], entry[1], entry[2], entry[3], entry[4] = start, stop, first, last, depth


def _select_many(
    rows: NDArray[Any],
    flip: int,
    bias: int,
    ranks: NDArray[np.int64],
    guessed_depth: int,
    out: NDArray[Any],
    copy: NDArray[Any],
    local: NDArray[np.int64],
    waiting: NDArray[np.int64],
    workspace: NDArray[Any],
    capacity: int,
) -> None:
    """Kernel: `out[i]` gets the keys at the ascending `ranks[i]` of `rows[i]`.

    A `waiting` partition is `copy[start:stop]`, and holds the ranks `ranks[i, first:last]`.
    """
    keys, room, asked = v.pointer_to(copy), v.pointer_to(workspace), v.pointer_to(local)
    width, length = v.lanes(keys), rows.shape[1]
    flips, biases = v.splat(keys, flip), v.splat(keys, bias)
    as_is: Any = np.int64(0)  # the flip and the bias for values that are keys already
    for i in range(len(rows)):
        row, whole = v.pointer_to(rows[i]), length & -width
        for index in range(0, whole, width):
            v.store(keys, index, keyed(v.load(row, index), flips, biases))
        v.store(keys, whole, keys_or_padding(row, whole, length, flips, biases))
        _put(v.pointer_to(waiting), 0, length, 0, ranks.shape[1], 0)
        count = 1
        while count:
            count -= 1
            entry = v.pointer_to(waiting[count])
            start, stop, first, last, depth = entry[0], entry[1], entry[2], entry[3], entry[4]
            partition, size = v.advance(keys, start), stop - start
            found = v.advance(v.pointer_to(out[i]), first)
            is_last = size <= LARGE or last - first <= _FEW_RANKS
            if is_last or depth >= guessed_depth:
                wanted, asked[0] = last - first if is_last else 1, size // 2
                for at in range(wanted if is_last else 0):
                    asked[at] = ranks[i, first + at] - start
                select_row(partition, size, as_is, as_is, asked, wanted, found, room, capacity)
                if is_last:
                    continue
            pivot = found[0] if depth >= guessed_depth else _median_of_three(partition, size)
            below, above = _divide(partition, size, pivot, room)
            tied = first
            while tied < last and ranks[i, tied] < start + below:
                tied += 1
            right = tied
            while right < last and ranks[i, right] < stop - above:
                out[i, right] = pivot
                right += 1
            if first < tied:
                _put(v.pointer_to(waiting[count]), start, start + below, first, tied, depth + 1)
                count += 1
            if right < last:
                _put(v.pointer_to(waiting[count]), stop - above, stop, right, last, depth + 1)
                count += 1
