"""Filters with small windows, by a network that is compiled for each.

These run near the speed of memory, so one kernel does everything. It stages a stretch of the rows
under a tile, with their edges, and fetches the next tile's while it filters. A hole sorts above all
values. The network then gives every rank up to that of a full window, and a count picks among them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from daskproc.backends.keys import key_dtype
from daskproc.backends.simd import vector as v
from daskproc.backends.simd import written
from daskproc.backends.simd.compiler import aligned, compiled, inlined
from daskproc.backends.simd.keying import Lanes, Pointer, magnitude
from daskproc.backends.windows.geometry import Extent, Places, Shape, Tiling, reach, tiling_for
from daskproc.backends.windows.programs import tile_for

# `compiled` replaces these constants in each variant of the kernel.
NETWORK, IS_FLOAT, HAS_HOLES, PITCH = "", False, False, 0
_STAGED_BYTES = 32 << 10  # to stay in the first-level cache
_SHORTEST_STRETCH, _MARGIN = 256, 192  # columns; the margin has room for a halo and a vector
_DONE, _HAS_EMPTY, _MET_NAN = range(3)
_MOST_ROWS = 8  # in a tile
_MOST_VALUES = 330  # in all the windows of a tile, which bounds the time to compile


def fill(
    out: NDArray[Any],
    block: NDArray[Any],
    mask: NDArray[np.bool_] | None,
    extents: Sequence[Extent],
    window: Shape,
    ranks: Shape,
    constant: Any,
) -> bool:
    """Give each window with `n` numbers its value at `ranks[n]`, and tell whether any had none.

    Floats then get NaN. The arrays have contiguous rows, and those of `out` at least 64 elements.
    """
    if mask is None:
        # First assume that the data has no NaN. The kernel stops if it meets one.
        if _run(out, block, None, extents, window, ranks[-1:], constant) == _DONE:
            return False
        mask = np.broadcast_to(np.zeros(block.shape[-1], bool), block.shape)
    return _run(out, block, mask, extents, window, ranks, constant) == _HAS_EMPTY


class _Plan(NamedTuple):
    """What all calls with one window and one shape share. A small filter is soon over."""

    kernel: Callable[..., int]
    tiling: Tiling
    needs: NDArray[Any]  # for each rank of the network, the count of values that must be exceeded
    specials: NDArray[Any]  # room for the constant, then a hole and infinity
    staged_size: int


@lru_cache(16)
def _plan(dtype: np.dtype[Any], window: Shape, rows: Shape, ranks: Shape, has_holes: bool) -> _Plan:
    """`rows` is the shape of the result without its last axis."""
    key, across, band = key_dtype(dtype), window[:-1], range(ranks[0], ranks[-1] + 1)
    tile = tile_for(across, rows, min(_MOST_ROWS, _MOST_VALUES // math.prod(window)))
    tiling = tiling_for(reach(across, rows), across, tile)
    count = len(tiling.reads) * (1 + has_holes)
    pitch = _MARGIN + max(_SHORTEST_STRETCH, _STAGED_BYTES // count // key.itemsize & -64)
    kernel = compiled(
        _filter_rows,
        *("const int64[::1]",) * 9,
        *(f"const {key}[::1]", f"const {key}[::1]", "int64[::1]", f"{key}[::1]"),
        NETWORK=written.describe(window, (*tile, 1), band, dtype.kind, pitch, has_holes),
        IS_FLOAT=dtype.kind == "f",
        HAS_HOLES=has_holes,
        PITCH=pitch,
    )
    specials = (0, np.nan, np.inf) if dtype.kind == "f" else (0, np.iinfo(dtype).max, 0)
    needs = (np.searchsorted(ranks, band) - 1).astype(key)
    return _Plan(kernel, tiling, needs, np.array(specials, dtype), count * pitch)


def _run(
    out: NDArray[Any],
    block: NDArray[Any],
    mask: NDArray[np.bool_] | None,
    extents: Sequence[Extent],
    window: Shape,
    ranks: Shape,
    constant: Any,
) -> int:
    plan = _plan(block.dtype, window, out.shape[:-1], ranks, mask is not None)
    key, (*others, columns) = plan.needs.dtype, extents
    specials, constant_row = plan.specials.copy(), np.empty(block.shape[-1], block.dtype)
    specials[0] = constant_row[...] = constant
    rows = mask_rows = _addresses(block, others, constant_row)
    if mask is not None:
        unmasked_row = np.zeros(block.shape[-1], bool)
        mask_rows = _addresses(mask, others, unmasked_row)
    out_rows = _addresses(out, [Extent.plain(size) for size in out.shape[:-1]], constant_row)
    middle = columns.middle
    layout = len(columns.before), len(middle), middle.start, out.shape[-1], window[-1] - 1
    return plan.kernel(
        rows, mask_rows, out_rows, *plan.tiling, np.concatenate([columns.before, columns.after]),
        np.array(layout), specials.view(key), plan.needs,
        np.empty(2 * len(plan.tiling.writes), np.int64), aligned((plan.staged_size,), key),
    )  # fmt: skip


def _addresses(array: NDArray[Any], extents: Sequence[Extent], outside: NDArray[Any]) -> Places:
    """The addresses of the rows that the extents name. Those beyond the ends are `outside`."""
    addresses, places = np.array(array.ctypes.data), [extent.places() for extent in extents]
    for along, stride in zip(places, array.strides, strict=False):
        addresses = addresses[..., None] + along * stride
    for axis, extent in enumerate(extents):
        if -1 in extent.before.tolist() or -1 in extent.after.tolist():
            addresses.swapaxes(0, axis)[places[axis] < 0] = outside.ctypes.data
    return addresses.ravel()


@v.instruction(lambda like, address: like)
def _pointer(builder: Any, like: Any, address: Any) -> Any:
    return builder.inttoptr(address, like.type)


@v.instruction(lambda like, address: v.Vector(like.dtype))
def _load_flags(builder: Any, like: Any, address: Any) -> Any:
    """A byte for each lane."""
    lanes = v.vector_of(like)
    flags = builder.inttoptr(address, ir.VectorType(v.I8, lanes.count).as_pointer())
    return builder.zext(builder.load(flags, align=1), lanes)


@v.instruction(lambda like, address: v.Vector(like.dtype))
def _splat_flag(builder: Any, like: Any, address: Any) -> Any:
    flag = builder.load(builder.inttoptr(address, v.I8.as_pointer()))
    return v.emit_splat(builder, v.vector_of(like), builder.zext(flag, v.I64))


@inlined
def _put(row: Pointer, bits: Lanes, flags: Lanes, marks: Any, is_float: bool, twin: int) -> Lanes:
    """Stage a vector, and return its magnitudes. `marks` are those of a hole and of infinity."""
    staged, sizes = written.in_order(bits) if is_float else bits, magnitude(bits)
    if twin:
        counts = flags == v.splat(row, 0)
        if is_float:
            counts = counts & ~(marks[1] < sizes)
        staged = v.where(counts, staged, marks[0])
        v.store(row, twin, v.where(counts, v.splat(row, 1), v.splat(row, 0)))
    v.store(row, 0, staged)
    return sizes


@inlined
def _stage(
    row: Pointer,
    source: Pointer,
    flags: int,
    start: int,
    stop: int,
    edges: Places,
    layout: Places,
    specials: NDArray[Any],
    is_float: bool,
    twin: int,
) -> Lanes:
    """Stage the padded columns from `start` to `stop`, and return their greatest magnitudes.

    If there may be holes, which values count is staged `twin` further on.
    """
    lanes, zero = v.lanes(row), v.splat(row, 0)
    first, last, shift = layout[0], layout[0] + layout[1], layout[2] - layout[0]
    marks, most = (v.splat(row, specials[1]), v.splat(row, specials[2])), zero
    at, end = start, min(stop, last)
    while at < stop:
        if first <= at <= end - lanes:
            while at <= end - lanes:
                hidden = _load_flags(row, flags + at + shift) if twin else zero
                target, bits = v.advance(row, at - start), v.load(source, at + shift)
                most = v.maximum(most, _put(target, bits, hidden, marks, is_float, twin))
                at += lanes
            if at < end:  # the last vector overlaps the one before it
                at = end - lanes
        else:  # put one column into every lane; the columns after it are overwritten later
            column = edges[at] if at < first else at + shift if at < last else edges[at - layout[1]]
            hidden = _splat_flag(row, flags + column) if twin and column >= 0 else zero
            target = v.advance(row, at - start)
            bits = v.splat(row, source[column] if column >= 0 else specials[0])
            most = v.maximum(most, _put(target, bits, hidden, marks, is_float, twin))
            at += 1
    return most


def _filter_rows(
    rows: Places,
    mask_rows: Places,
    out_rows: Places,
    starts: Places,
    reads: Places,
    corners: Places,
    writes: Places,
    edges: Places,
    layout: Places,
    specials: NDArray[Any],
    needs: NDArray[Any],
    table: Places,
    room: NDArray[Any],
) -> int:
    """Kernel. It gives up on meeting a NaN that it was not compiled for.

    Rows are given by their addresses, and tiled. A padded row has `layout[0]` columns of `edges`,
    then `layout[1]` from `layout[2]` on, then the other `edges`. It gives `layout[3]` results, and
    is `layout[4]` longer. `specials` are the constant, a hole, and infinity.
    """
    like, count, width, halo = v.pointer_to(room), len(reads), layout[3], layout[4]
    lanes, most, stretch = v.lanes(like), v.splat(like, 0), PITCH - _MARGIN
    fewest = v.splat(like, 1)
    for tile in range(len(starts)):
        coming = starts[min(tile + 1, len(starts) - 1)]
        for number in range(len(writes)):
            table[2 * number] = out_rows[corners[tile] + writes[number]]
            table[2 * number + 1] = rows[coming + reads[count - 1 - number]]
            table[2 * number + 1] += layout[2] * room.itemsize
        for first in range(0, width, stretch):
            start, stop = min(first, width - lanes), min(first + stretch, width)
            for number in range(count):
                row = starts[tile] + reads[number]
                sizes = _stage(
                    v.advance(like, number * PITCH), _pointer(like, rows[row]), mask_rows[row],
                    start, stop + halo, edges, layout, specials, IS_FLOAT,
                    HAS_HOLES * count * PITCH,
                )  # fmt: skip
                most = v.maximum(most, sizes)
            for step in range(start, stop, lanes):
                at = min(step, stop - lanes)
                staged = v.advance(like, at - start)
                left = written.select(NETWORK, staged, v.pointer_to(table), at, v.pointer_to(needs))
                fewest = v.minimum(fewest, left)
        if IS_FLOAT and not HAS_HOLES and v.lane_max(most) > specials[2]:
            return _MET_NAN
    return _DONE if v.lane_min(fewest) else _HAS_EMPTY
