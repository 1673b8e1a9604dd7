"""Selection by counting alone, for rows with many ties and for keys of 8 or 16 bits.

A *probe* is a key, and a pass counts the elements below each probe, at two instructions a vector.
A rank is found when only one key lies between the probes on either side of it. Where a sample
shows few distinct keys near each rank, probes round those keys settle all ranks in one pass.
Narrow keys that are spread out take a few more, with probes placed by interpolation.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.keys import from_keys, key_dtype, key_map
from daskproc.backends.masks import SharedMask
from daskproc.backends.simd import vector as v
from daskproc.backends.simd.compiler import aligned, compiled, helper, inlined
from daskproc.backends.simd.keying import NO_FLAGS, Pointer, keyed, leave_out, top_key
from daskproc.backends.simd.sampling import Sample

IS_MASKED = False  # `compiled` replaces this in each variant of the kernel
_DEVIATIONS = np.array([-3, -2, -1.3, -0.6, 0, 0.6, 1.3, 2, 3])  # where to look in the sample
# which of those places to probe, if their keys are not tied
_SPREAD_OUT = [1, 1, 3, 3, 5, 5, 7, 7, 7]
_MOST_TIED = 4  # distinct keys near a rank
_MOST_PROBES = {
    1: 128,
    2: 64,
    4: 32,
    8: 24,
}  # by the bytes of a key; with more, brackets are quicker
_STRETCH = 128  # vectors, which stay in the first-level cache, and which 8-bit lanes can count
_PREFETCH_BYTES = 8192
# What is known of a rank: its key is from LOW to HIGH, as are those of ranks START up to STOP.
_LOW, _HIGH, _START, _STOP, _LAST_SPAN = range(5)


def first_probes(sample: Sample, ranks: NDArray[np.int64]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Ascending probes for each row of the sample, and whether they should find all its ranks."""
    near = sample.at(sample.places(ranks, _DEVIATIONS))
    near[~sample.are_inner(ranks[: len(near)])] = np.iinfo(near.dtype).max
    is_tied = (near[..., 1:] != near[..., :-1]).sum(axis=2, keepdims=True) < _MOST_TIED
    probes = np.where(is_tied, [near, near + 1], near[..., _SPREAD_OUT]).transpose(1, 0, 2, 3)
    probes = np.sort(probes.reshape(len(near), -1))
    distinct = (probes[:, 1:] != probes[:, :-1]).sum(axis=1)
    return probes, is_tied.all(axis=(1, 2)) & (distinct <= _MOST_PROBES[near.itemsize])


def select(
    rows: NDArray[Any],
    ranks: NDArray[np.int64],
    probes: NDArray[Any],
    tried: NDArray[np.bool_],
    persist: bool,
    mask: SharedMask | None = None,
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The elements at the ascending (rows, k) `ranks`, and the rows for which they were found.

    Only the rows in `tried` are read. All of those are found if the search is to `persist`,
    which suits keys of up to 16 bits. Otherwise it ends after the first pass.
    """
    key, wanted = key_dtype(rows.dtype), ranks.shape[1]
    kernel = compiled(
        _search,
        *(f"const {key}[:, :]", "int64", "int64", "const uint8[::1]", "int64"),
        *("const int64[:, :]", f"const {key}[:, ::1]", "boolean", "boolean[::1]", f"{key}[:, ::1]"),
        *(f"{key}[::1]", "int64[:, ::1]", "int64[:, ::1]"),
        IS_MASKED=mask is not None,
    )
    out, is_found = np.zeros(ranks.shape, key), np.broadcast_to(tried, len(rows)).copy()
    flags, size = (NO_FLAGS, rows.shape[1]) if mask is None else (mask.flags, mask.size)
    kernel(
        rows.view(key), *key_map(rows.dtype), flags, size, ranks, probes, persist, is_found, out,
        aligned((_STRETCH * v.TARGET.vector_bytes // key.itemsize,), key),
        np.zeros((2, max(probes.shape[1], 4 * wanted) + 4), np.int64),
        np.empty((wanted, 5), np.int64),
    )  # fmt: skip
    return from_keys(out, rows.dtype), is_found


@inlined
def count_staged(
    staged: Pointer, size: int, probes: Pointer, counts: Pointer, coming: Pointer, pace: int
) -> None:
    """Add the keys below each of four `probes` to its count.

    Prefetch `pace` elements for each vector.
    """
    a, b = v.splat(staged, probes[0]), v.splat(staged, probes[1])
    c, d = v.splat(staged, probes[2]), v.splat(staged, probes[3])
    below_a = below_b = below_c = below_d = v.splat(staged, 0)
    index = fetched = 0
    while index < size:
        v.prefetch(coming, fetched)
        keys = v.load(staged, index)
        below_a, below_b = v.tally(below_a, keys < a), v.tally(below_b, keys < b)
        below_c, below_d = v.tally(below_c, keys < c), v.tally(below_d, keys < d)
        index, fetched = index + v.lanes(staged), fetched + pace
    counts[0] += v.lane_sum(below_a)
    counts[1] += v.lane_sum(below_b)
    counts[2] += v.lane_sum(below_c)
    counts[3] += v.lane_sum(below_d)


@helper
def _count(
    row: Pointer,
    length: int,
    flip: int,
    bias: int,
    flags: Pointer,
    is_masked: bool,
    staged: Pointer,
    probes: Pointer,
    number: int,
    counts: Pointer,
) -> tuple[int, int]:
    """One pass: count the keys below `number` probes, and return the least and the greatest."""
    width, flips, biases = v.lanes(row), v.splat(row, flip), v.splat(row, bias)
    least, greatest = v.splat(row, top_key(row)), v.splat(row, ~top_key(row))
    for at in range(number + 3):
        counts[at] = 0
    # Each loop over a stretch fetches its share of a later one, so that memory is never idle.
    pace = -(-width // (1 + (number + 3) // 4))
    for start in range(0, length, _STRETCH * width):
        stretch, size = v.advance(row, start), min(_STRETCH * width, length - start)
        coming = v.advance(stretch, _PREFETCH_BYTES * 8 // v.bit_width(row))
        index, whole = 0, size & -width
        while index < whole:
            v.prefetch(coming, 0)
            keys = keyed(v.load(stretch, index), flips, biases)
            if is_masked:
                valid = v.lanes_in(row, flags, start + index)
                keys, least, greatest = leave_out(row, keys, valid, least, greatest)
            else:
                least, greatest = v.minimum(least, keys), v.maximum(greatest, keys)
            v.store(staged, index, keys)
            index, coming = index + width, v.advance(coming, pace)
        if whole < size:
            valid = v.first_lanes(row, size - whole)
            if is_masked:
                valid = v.lanes_in(row, flags, start + whole)
            keys = keyed(v.load_masked(stretch, whole, valid), flips, biases)
            keys, least, greatest = leave_out(row, keys, valid, least, greatest)
            v.store(staged, whole, keys)
        for at in range(0, number, 4):
            count_staged(staged, size, v.advance(probes, at), v.advance(counts, at), coming, pace)
            coming = v.advance(coming, pace * (size // width))
    return v.lane_min(least), v.lane_max(greatest)


@inlined
def _append(probes: Pointer, number: int, probe: int) -> int:
    """Keep `probes` ascending and distinct."""
    probes[number] = probe
    return number + (number == 0 or probes[number - 1] < probe)


@inlined
def _propose(known: Pointer, rank: int, probes: Pointer, number: int) -> int:
    """Append four probes round the place where `rank` would be if the keys were spread evenly."""
    low, high, count = known[_LOW], known[_HIGH], known[_STOP] - known[_START]
    span, share = high - low + 1, (rank - known[_START] + 0.5) / count
    step = min(span / 5, 1.3 * span * math.sqrt(share * (1 - share) / count))
    if 2 * span > known[_LAST_SPAN]:  # ties or outliers spoilt the last guess
        step = span / 5
    known[_LAST_SPAN], step = span, max(step, 1.0)
    first = max(step, min(span * share + 0.5 - 1.5 * step, span - 4 * step))
    for probe in range(4):
        number = _append(probes, number, min(high, low + int(first + probe * step)))
    return number


def _search(
    rows: NDArray[Any],
    flip: int,
    bias: int,
    flags: NDArray[np.uint8],
    size: int,
    ranks: NDArray[np.int64],
    first: NDArray[Any],
    persist: bool,
    is_found: NDArray[np.bool_],
    out: NDArray[Any],
    staged: NDArray[Any],
    table: NDArray[np.int64],
    states: NDArray[np.int64],
) -> None:
    """Kernel: `out[i]` gets the keys at `ranks[i]` of the `size` valid elements of `rows[i]`."""
    probes, keys = v.pointer_to(table), v.pointer_to(staged)
    counts, top = v.advance(probes, table.shape[1]), top_key(keys)
    for i in range(len(rows)):
        if not is_found[i]:
            continue
        row = v.advance(v.pointer_to(rows), i * rows.strides[0] // rows.itemsize)
        number, sampled = 0, i if len(first) > 1 else 0
        for at in range(first.shape[1]):
            if ~top < first[sampled, at] < top:
                number = _append(probes, number, first[sampled, at])
        for k in range(len(states)):
            known = v.advance(v.pointer_to(states), 5 * k)
            known[_LOW], known[_HIGH], known[_START], known[_STOP] = ~top, top, 0, size
            known[_LAST_SPAN] = 1 << 32
        while True:
            least, greatest = _count(
                row, rows.shape[1], flip, bias, v.pointer_to(flags), IS_MASKED, keys,
                probes, number, counts,
            )  # fmt: skip
            is_done, at = True, 0
            for k in range(len(states)):
                known, rank = v.advance(v.pointer_to(states), 5 * k), ranks[i, k]
                while at < number and counts[at] <= rank:
                    at += 1
                if at and probes[at - 1] > known[_LOW]:
                    known[_LOW], known[_START] = probes[at - 1], counts[at - 1]
                if at < number and probes[at] <= known[_HIGH]:
                    known[_HIGH], known[_STOP] = probes[at] - 1, counts[at]
                known[_LOW] = greatest if rank == size - 1 else max(known[_LOW], least)
                known[_HIGH] = least if rank == 0 else min(known[_HIGH], greatest)
                out[i, k] = known[_LOW]
                is_done &= known[_LOW] == known[_HIGH]
            if is_done or not persist:
                is_found[i] = is_done
                break
            number = 0
            for k in range(len(states)):
                known = v.advance(v.pointer_to(states), 5 * k)
                # The probes for one rank serve the next as well.
                is_served = number > 0 and ranks[i, k] <= ranks[i, k - 1] + 1
                is_served = is_served and known[_LOW] < probes[number - 1] <= known[_HIGH]
                if known[_LOW] < known[_HIGH] and not is_served:
                    number = _propose(known, ranks[i, k], probes, number)
