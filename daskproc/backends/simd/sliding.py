"""Selection in large moving windows, at the cost of one face of the window for each step.

All values are sorted once. A window is then a set of ranks, with a bit for each. A cursor counts
the bits before it, and seldom has far to go from one window's answer to the next.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.keys import to_keys
from daskproc.backends.simd import vector as v
from daskproc.backends.simd.compiler import compiled, inlined
from daskproc.backends.simd.keying import Pointer
from daskproc.backends.windows.geometry import Ranks, Shape, offsets, result_shape

# Each group of this many words has a count, so that a cursor can cross a wide gap quickly.
_GROUP = 64


def select(values: NDArray[Any], window: Shape, ranks: Ranks) -> NDArray[Any]:
    """See `backends.windows.Select`."""
    shape = result_shape(values.shape, window)
    axis = min(range(len(shape)), key=lambda axis: 1 / window[axis] + 1 / shape[axis])
    face, lines = ((*sides[:axis], 1, *sides[axis + 1 :]) for sides in (window, shape))
    order, groups = _order(to_keys(values).ravel()), values.size // (64 * _GROUP) + 1
    found = np.empty((len(ranks.wanted), math.prod(shape)), np.int32)
    kernel = compiled(
        _slide,
        *("const int64[::1]", "const int32[:, ::1]", *("const int64[::1]",) * 3, *("int64",) * 4),
        *("int32[::1]", "int64[::1]", "int64[::1]", "int32[:, ::1]"),
    )
    kernel(
        order, ranks.wanted, offsets(face, values.shape), offsets(lines, values.shape),
        offsets(lines, shape), window[axis], shape[axis], math.prod(values.shape[axis + 1 :]),
        math.prod(shape[axis + 1 :]), np.empty(values.size, np.int32),
        np.zeros(groups * _GROUP, np.int64), np.zeros(groups, np.int64), found,
    )  # fmt: skip
    return values.take(found)


def _order(keys: NDArray[Any]) -> NDArray[np.int64]:
    if keys.itemsize == 8:
        return np.argsort(keys)
    packed = keys.astype(np.int64) << 32 | np.arange(len(keys))
    packed.sort()  # this is quicker than `argsort`
    return packed & 0xFFFFFFFF


@inlined
def _toggle(
    rank_of: Pointer, face: NDArray[np.int64], words: Pointer, groups: Pointer, by: int, cursor: int
) -> int:
    """Add a face to the set, or with `by` = -1 remove it. Return the change before the cursor."""
    change = 0
    for number in range(len(face)):
        rank = rank_of[face[number]]
        words[rank >> 6] ^= 1 << (rank & 63)
        groups[rank >> 12] += by
        change += (rank >> 6) < cursor
    return by * change


@inlined
def _seek(words: Pointer, groups: Pointer, cursor: int, below: int, rank: int) -> tuple[int, int]:
    """Move to the word that holds the set's member of this rank."""
    while below > rank:
        is_far = cursor % _GROUP == 0 and below - groups[cursor // _GROUP - 1] > rank
        cursor -= _GROUP if is_far else 1
        below -= groups[cursor // _GROUP] if is_far else v.ones(words[cursor])
    while below + v.ones(words[cursor]) <= rank:
        is_far = cursor % _GROUP == 0 and below + groups[cursor // _GROUP] <= rank
        below += groups[cursor // _GROUP] if is_far else v.ones(words[cursor])
        cursor += _GROUP if is_far else 1
    return cursor, below


def _slide(
    order: NDArray[np.int64],
    ranks: NDArray[np.int32],
    face: NDArray[np.int64],
    starts: NDArray[np.int64],
    corners: NDArray[np.int64],
    length: int,
    count: int,
    step: int,
    out_step: int,
    rank_of: NDArray[np.int32],
    bits: NDArray[np.int64],
    counts: NDArray[np.int64],
    out: NDArray[np.int32],
) -> None:
    """Kernel: the places of the wanted values, for lines of `count` windows of `length` faces."""
    for rank in range(len(order)):
        rank_of[order[rank]] = rank
    words, groups, cursor, below = v.pointer_to(bits), v.pointer_to(counts), 0, 0
    for line in range(len(starts)):
        first = v.advance(v.pointer_to(rank_of), starts[line])
        for at in range(1 - length, count + length - 1):
            if at < count:
                entering = v.advance(first, (at + length - 1) * step)
                below += _toggle(entering, face, words, groups, 1, cursor)
            for k in range(len(out) if 0 <= at < count else 0):
                place = corners[line] + at * out_step
                wanted = ranks[k, place if ranks.shape[1] > 1 else 0]
                cursor, below = _seek(words, groups, cursor, below, wanted)
                out[k, place] = order[64 * cursor + v.nth_one(words[cursor], wanted - below)]
            if at >= 0:
                below += _toggle(v.advance(first, at * step), face, words, groups, -1, cursor)
