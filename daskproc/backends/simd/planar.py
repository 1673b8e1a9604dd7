"""Selection in large windows with two axes, at a cost that hardly grows with the window.

The values under a tile of windows are sorted once, into a list of their places. Each column of
windows has a cursor in that list, and knows how many of its window's values come before it. Moving
down a row changes those counts by one comparison for each value that enters or leaves, with a
column in each lane. The cursor then goes to the answer, testing 64 places at a time for whether
they are in the window. See Weiss, "Fast isotropic median filtering" (2025).
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from daskproc.backends.keys import to_keys
from daskproc.backends.simd import vector as v
from daskproc.backends.simd.compiler import compiled, inlined
from daskproc.backends.simd.keying import Pointer
from daskproc.backends.windows.geometry import Places, Ranks, Shape, reach, result_shape, tiling_for

# The side of the values under a tile. Up to this, a row and a column each fit into a byte.
_SIDE = 256
_PITCH = _SIDE + 32
_LEAST_RANK = -(1 << 15)  # ranks are held in 16 bits
_LEAST_TILE = 96  # windows along each side


def select(values: NDArray[Any], window: Shape, ranks: Ranks) -> NDArray[Any]:
    """See `backends.windows.Select`. Two sides of the window are from 2 to 160, and the rest 1."""
    shape = result_shape(values.shape, window)
    tile = tuple(map(_side, window, shape))
    under, tiling = reach(window, tile), tiling_for(values.shape, window, tile)
    (height, rows), (width, columns) = (
        (length, size) for length, size in zip(window, under, strict=True) if length > 1
    )
    kernel = compiled(
        _select_in_tile,
        *("const uint16[::1]", "const int32[:, ::1]", *("int64",) * 2, *("const int64[::1]",) * 2),
        *(*("int64",) * 3, "int16[:, ::1]", "int8[:, ::1]", "int16[::1]", "int32[:, ::1]"),
    )
    found = np.empty((len(ranks.wanted), math.prod(shape)), np.int32)
    rank_of, lists = np.zeros((rows, _PITCH), np.int16), np.zeros((2, rows * columns + 64), np.int8)
    places = np.add.outer(np.arange(rows) * _SIDE, np.arange(columns)).reshape(under)
    orders = _in_order(to_keys(values), places, tiling.starts)
    for order, start, corner in zip(orders, tiling.starts, tiling.corners, strict=True):
        kernel(
            order, ranks.wanted, start, corner, tiling.reads, tiling.writes, height, width, columns,
            rank_of, lists, np.empty(2 * _PITCH, np.int16), found,
        )  # fmt: skip
    return values.take(found)


def _side(length: int, size: int) -> int:
    """Choose a tile's side.

    Small tiles sort shared values again, and in large ones cursors move far.
    """
    most = min(max(_LEAST_TILE, 3 * length), _SIDE + 1 - length) if length > 1 else 1
    return math.ceil(size / math.ceil(size / most))


def _in_order(keys: NDArray[Any], places: Places, starts: Places) -> Iterator[NDArray[np.uint16]]:
    """Yield, for the tile at each start, its `places` sorted by its keys."""
    # If a place fits beside its key, they are sorted together, which is quicker than `argsort`.
    has_room = keys.itemsize < 8
    if has_room:
        keys = np.left_shift(keys, 16, dtype=np.promote_types(np.int32, f"i{2 * keys.itemsize}"))
    tiles, places = sliding_window_view(keys, places.shape), places.astype(keys.dtype)
    for corner in zip(*np.unravel_index(starts, keys.shape), strict=True):
        if has_room:
            (order := (tiles[corner] | places).ravel()).sort()
        else:
            order = places.take(np.argsort(tiles[corner], axis=None))
        yield order.astype(np.uint16)


@v.instruction(lambda coordinates, first, length: "int64")
def _within(builder: Any, coordinates: Any, first: Any, length: Any) -> Any:
    """A bit for each of 64 bytes: whether it is one of the `length` from `first` on."""
    kind = ir.VectorType(v.I8, 64)
    loaded = builder.load(builder.bitcast(coordinates, kind.as_pointer()), align=1)
    distance = builder.sub(loaded, v.emit_splat(builder, kind, first))
    is_within = builder.icmp_unsigned("<", distance, v.emit_splat(builder, kind, length))
    return builder.bitcast(is_within, v.I64)


@inlined
def _members(lists: NDArray[np.int8], at: int, window: tuple[int, int, int, int]) -> int:
    ys, (y, height, x, width) = v.advance(v.pointer_to(lists), at), window
    members: int = _within(ys, y, height) & _within(v.advance(ys, lists.shape[1]), x, width)
    return members


@inlined
def _count(row: Pointer, width: int, count: int, cursors: Pointer, is_leaving: bool) -> None:
    """Add to each column's count the values of one row that come before its cursor."""
    for x in range(0, count, v.lanes(row)):
        cursor, before = v.load(cursors, x), v.splat(row, 0)
        for column in range(x, x + width):
            before = v.tally(before, v.load(row, column) < cursor)
        known = v.load(cursors, _PITCH + x)
        v.store(cursors, _PITCH + x, known - before if is_leaving else known + before)


@inlined
def _seek(
    lists: NDArray[np.int8], window: tuple[int, int, int, int], state: Pointer, wanted: int
) -> int:
    """Move a column's cursor to the 64 places that hold its answer, and return that one's rank."""
    at, below = state[0] - _LEAST_RANK, state[_PITCH] + 0
    if below > wanted:
        while True:
            at -= 64
            members = _members(lists, at, window)
            below -= v.ones(members)
            if below <= wanted:
                break
    else:
        while True:
            members = _members(lists, at, window)
            if below + v.ones(members) > wanted:
                break
            at, below = at + 64, below + v.ones(members)
    state[0], state[_PITCH] = at + _LEAST_RANK, below
    rank: int = at + v.nth_one(members, wanted - below)
    return rank


def _select_in_tile(
    order: NDArray[np.uint16],
    ranks: NDArray[np.int32],
    start: int,
    corner: int,
    reads: Places,
    writes: Places,
    height: int,
    width: int,
    columns: int,
    rank_of: NDArray[np.int16],
    lists: NDArray[np.int8],
    cursors: NDArray[np.int16],
    out: NDArray[np.int32],
) -> None:
    """Kernel: where the wanted values are. `order` has the row and the column of each rank.

    `cursors` has those of all columns, and then their counts. What follows the last place in
    `lists` does not matter, as no wanted rank lies so far.
    """
    table, state, count = v.pointer_to(rank_of), v.pointer_to(cursors), columns - width + 1
    for rank in range(len(order)):
        table[(order[rank] >> 8) * _PITCH + (order[rank] & 255)] = rank + _LEAST_RANK
    for rank in range(len(order)):
        lists[0, rank], lists[1, rank] = order[rank] >> 8, order[rank] & 255
    for x in range(_PITCH):
        state[x], state[_PITCH + x] = (len(order) // 2 & -64) + _LEAST_RANK, 0
    for y in range(1 - height, len(rank_of) - height + 1):
        _count(v.advance(table, (y + height - 1) * _PITCH), width, count, state, False)
        if y < 0:
            continue
        for k in range(len(out)):
            for x in range(count):
                place = corner + v.pointer_to(writes)[y * count + x]
                wanted = ranks[k, np.uint64(place if ranks.shape[1] > 1 else 0)]
                rank = _seek(lists, (y, height, x, width), v.advance(state, x), wanted)
                row, column = divmod(v.pointer_to(order)[rank], _SIDE)
                out[k, np.uint64(place)] = start + v.pointer_to(reads)[row * columns + column]
        _count(v.advance(table, y * _PITCH), width, count, state, True)
