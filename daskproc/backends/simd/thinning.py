"""Selection in whole frames: drop, in one pass, the nine tenths that no wanted rank is near.

A large sample puts a narrow bracket round each of three ranks. The pass counts the keys in the
gaps between the brackets, and keeps the rest together, which takes a single compress. Ranks among
the kept keys follow from the counts. A key found there is right if it lies in its own bracket.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.keys import from_keys, key_dtype, key_map, to_keys
from daskproc.backends.simd import vector as v
from daskproc.backends.simd.bracket import jitter
from daskproc.backends.simd.compiler import compiled
from daskproc.backends.simd.keying import keyed

Select = Callable[[NDArray[Any], NDArray[np.int64]], NDArray[Any]]

FLIP = BIAS = 0  # of the keys; each kernel is compiled with its own, so unused steps drop out
_REACH = 3.1  # standard deviations either side of a rank; one bracket in 500 misses
_STRETCH = 8192  # elements, so that 16-bit lanes can count them
_SLACK = _STRETCH + 128
_PREFETCH_BYTES = 8192
_DRAWS_AHEAD = 32
_BATCH = 1 << 24  # elements


def select(
    rows: NDArray[Any], ranks: NDArray[np.int64], inner: Select, fallback: Select
) -> NDArray[Any]:
    """The elements at the ascending (rows, k) `ranks` of rows of 16 to 64 bits.

    `inner` selects in samples and in what is kept; `fallback` takes a row that a bracket missed,
    or that ties make too full.
    """
    key, (count, length) = key_dtype(rows.dtype), rows.shape
    draw = compiled(_draw, f"const {key}[:, :]", f"{key}[:, ::1]")
    step = max(1, _BATCH // length)
    drawn = min(1 << 14, round(length ** (2 / 3) / 3))
    out = np.empty(ranks.shape, rows.dtype)
    for part in (slice(start, start + step) for start in range(0, count, step)):
        sample = np.empty((len(rows[part]), drawn), rows.dtype)
        draw(rows[part].view(key), sample.view(key))
        for columns, groups in _by_threes(ranks[part], length):
            wanted = ranks[part, columns]
            bounds = _brackets(to_keys(sample), wanted, groups, length, inner)
            keys, right = _select_kept(rows[part], wanted, groups, bounds, inner)
            out[part, columns] = from_keys(keys, rows.dtype)
            for row in np.flatnonzero(~right) + part.start:
                out[row, columns] = fallback(rows[row : row + 1], ranks[row : row + 1, columns])
    return out


def _draw(rows: NDArray[Any], sample: NDArray[Any]) -> None:
    """Kernel: take one element from each of equal stretches of each row."""
    size, drawn = rows.shape[1], sample.shape[1]
    gap, scale = size // drawn, (size << 16) // drawn
    for i in range(len(rows)):
        row = v.pointer_to(rows[i])
        for draw in range(drawn):
            ahead = draw + _DRAWS_AHEAD
            v.prefetch(row, (ahead * scale >> 16) + jitter(ahead, gap))
            sample[i, draw] = row[(draw * scale >> 16) + jitter(draw, gap)]


def _by_threes(ranks: NDArray[np.int64], length: int) -> list[tuple[slice, NDArray[np.int64]]]:
    """The columns of `ranks` for each pass, and the bracket (0 to 2) of each.

    Neighbouring ranks share a bracket. The least and the greatest key need none.
    """
    is_inner = ((ranks > 0) & (ranks < length - 1)).any(axis=0)
    is_apart = np.append(True, (np.diff(ranks) > 1).any(axis=0) | ~np.delete(is_inner, -1))
    groups = np.maximum(np.cumsum(is_inner & is_apart) - 1, 0)
    cuts = np.searchsorted(groups, np.arange(0, groups[-1] + 4, 3))
    return [(part, groups[part] % 3) for part in map(slice, cuts[:-1], cuts[1:])]


def _brackets(
    sample: NDArray[Any], ranks: NDArray[np.int64], groups: Any, length: int, inner: Select
) -> NDArray[np.int64]:
    """The (rows, 3, 2) ends of the brackets, ascending. Unused ones repeat the last."""
    drawn, limits = sample.shape[1], np.iinfo(sample.dtype)
    is_inner = ((ranks > 0) & (ranks < length - 1)).any(axis=0)
    leaders = [np.argmax(is_inner & (groups == min(group, groups[-1]))) for group in range(3)]
    share = (ranks[:, leaders, None] + 0.5) / length
    margin = _REACH * np.sqrt(drawn * share * (1 - share)) + 3
    places = np.maximum.accumulate(share * drawn + margin * (-1, 1), axis=1).astype(np.int64)
    found = inner(sample, places.clip(0, drawn - 1).reshape(-1, 6)).reshape(places.shape)
    ends = np.where(places < 0, limits.min, np.where(places >= drawn, limits.max, found))
    return ends.astype(np.int64)


def _select_kept(
    rows: NDArray[Any], ranks: NDArray[np.int64], groups: Any, bounds: Any, inner: Select
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The keys at `ranks`, and for each row whether they are right."""
    key, (count, length) = key_dtype(rows.dtype), rows.shape
    flip, bias = key_map(rows.dtype)
    kernel = compiled(
        _thin,
        *(f"const {key}[:, :]", "const int64[:, :, :]", f"{key}[:, ::1]", "int64[:, ::1]"),
        FLIP=flip,
        BIAS=bias,
    )
    kept, found = np.empty((count, length // 3 + _SLACK), key), np.empty((count, 6), np.int64)
    kernel(rows.view(key), bounds, kept, found)
    gaps, sizes, least, greatest = np.split(found, [3, 4, 5], axis=1)
    longest = max(1, sizes.max())
    for row, size in zip(kept, sizes[:, 0], strict=True):
        row[size:longest] = np.iinfo(key).max

    among = ranks - gaps.cumsum(axis=1)[:, groups]
    is_least, is_greatest = ranks == 0, ranks == length - 1
    asked = np.where(is_greatest, longest, among).clip(0, longest - 1)
    keys = inner(kept[:, :longest], asked).astype(np.int64)
    right = (among >= 0) & (among < sizes)
    right &= (bounds[:, groups, 0] <= keys) & (keys <= bounds[:, groups, 1])
    keys = np.where(is_least, least, np.where(is_greatest, greatest, keys))
    return keys, (right | is_least | is_greatest).all(axis=1) & (sizes[:, 0] > 0)


def _thin(
    rows: NDArray[Any],
    bounds: NDArray[np.int64],
    kept: NDArray[Any],
    found: NDArray[np.int64],
) -> None:
    """Kernel: copy to `kept` the keys of each row that are in its brackets.

    `found` gets the counts of the gap before each bracket, the number kept, and the least and the
    greatest key. A row that would overflow `kept` is given up, with none kept.
    """
    for i in range(len(rows)):
        row, out, size = v.pointer_to(rows[i]), v.pointer_to(kept[i]), rows.shape[1]
        width = v.lanes(row)
        flips, biases = v.splat(row, FLIP), v.splat(row, BIAS)
        low_a, high_a = v.splat(row, bounds[i, 0, 0]), v.splat(row, bounds[i, 0, 1])
        low_b, high_b = v.splat(row, bounds[i, 1, 0]), v.splat(row, bounds[i, 1, 1])
        low_c, high_c = v.splat(row, bounds[i, 2, 0]), v.splat(row, bounds[i, 2, 1])
        # The tail is read as the end of a whole vector, and is kept whatever its keys are.
        least = greatest = keyed(v.load(row, size - width), flips, biases)
        index, whole = 0, size & -width
        end = v.compress(out, 0, least, ~v.first_lanes(row, width - (size - whole)))
        gap_a = gap_b = gap_c = 0
        while index < whole and end < kept.shape[1] - _SLACK:
            stop = min(index + _STRETCH, whole)
            count_a = count_b = count_c = v.splat(row, 0)
            while index < stop:
                v.prefetch(row, index + _PREFETCH_BYTES // rows.itemsize)
                keys = keyed(v.load(row, index), flips, biases)
                least, greatest = v.minimum(least, keys), v.maximum(greatest, keys)
                before_a = keys < low_a
                before_b = (high_a < keys) & (keys < low_b)
                before_c = (high_b < keys) & (keys < low_c)
                count_a, count_b = v.tally(count_a, before_a), v.tally(count_b, before_b)
                count_c = v.tally(count_c, before_c)
                drop = before_a | before_b | before_c | (high_c < keys)
                end = v.compress(out, end, keys, ~drop)
                index += width
            gap_a, gap_b = gap_a + v.lane_sum(count_a), gap_b + v.lane_sum(count_b)
            gap_c += v.lane_sum(count_c)
        found[i, 0], found[i, 1], found[i, 2] = gap_a, gap_b, gap_c
        found[i, 3] = end if index == whole else 0
        found[i, 4], found[i, 5] = v.lane_min(least), v.lane_max(greatest)
