"""Selection in moving windows by a network that is read from a table, with a tile in each lane.

One kernel thus serves every window and every rank. See `backends/windows/programs.py`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.keys import key_dtype, key_map
from daskproc.backends.simd import vector as v
from daskproc.backends.simd.compiler import aligned, compiled, inlined
from daskproc.backends.simd.keying import Pointer, keyed, unkeyed
from daskproc.backends.windows.geometry import Ranks, Shape, result_shape, tiling_for
from daskproc.backends.windows.programs import program_for, tile_for

# A slot holds several vectors, so that reading a step from the table costs little beside it.
_SLOT_BITS = 1024
_MOST_WINDOWS = 256  # in a tile; larger tiles save few comparisons, and outgrow the cache


def select(values: NDArray[Any], window: Shape, ranks: Ranks) -> NDArray[Any]:
    """See `backends.windows.Select`."""
    key, shape = key_dtype(values.dtype), result_shape(values.shape, window)
    lanes = _SLOT_BITS // 8 // key.itemsize
    most = _MOST_WINDOWS if max(window) == math.prod(window) else _MOST_WINDOWS // 2
    tile = tile_for(window, shape, min(most, math.prod(shape) // lanes))
    program = program_for(window, tile, ranks.band)
    kernel = compiled(
        _select_tiled,
        *(f"const {key}[::1]", "int64", "int64", "const int32[:, ::1]", "int64"),
        *("const int64[::1]",) * 4,
        *("const uint32[::1]", "const uint32[:, ::1]", "const uint32[:, ::1]"),
        *(f"{key}[::1]", f"{key}[:, ::1]"),
    )
    out = np.empty((len(ranks.wanted), math.prod(shape)), key)
    kernel(
        values.view(key).ravel(), *key_map(values.dtype), ranks.wanted, ranks.band.start,
        *tiling_for(values.shape, window, tile), program.inputs, program.steps, program.outputs,
        aligned((program.slots * lanes,), key), out,
    )  # fmt: skip
    return out.view(values.dtype)


@inlined
def _compare(slots: Pointer, steps: NDArray[np.uint32]) -> None:
    lanes, step = _SLOT_BITS // v.bit_width(slots), v.pointer_to(steps)
    for _ in range(len(steps)):
        one, other = v.advance(slots, step[0] * lanes), v.advance(slots, step[1] * lanes)
        lesser, greater = v.advance(slots, step[2] * lanes), v.advance(slots, step[3] * lanes)
        for lane in range(0, lanes, v.lanes(slots)):
            left, right = v.load(one, lane), v.load(other, lane)
            v.store(lesser, lane, v.minimum(left, right))
            v.store(greater, lane, v.maximum(left, right))
        step = v.advance(step, 4)


def _select_tiled(
    values: NDArray[Any],
    flip: int,
    bias: int,
    ranks: NDArray[np.int32],
    least_rank: int,
    starts: NDArray[np.int64],
    reads: NDArray[np.int64],
    corners: NDArray[np.int64],
    writes: NDArray[np.int64],
    inputs: NDArray[np.uint32],
    steps: NDArray[np.uint32],
    outputs: NDArray[np.uint32],
    room: NDArray[Any],
    out: NDArray[Any],
) -> None:
    """Kernel. The arguments are those of a `Tiling` and its `Program`."""
    slots = v.pointer_to(room)
    lanes, flips, biases = (
        _SLOT_BITS // v.bit_width(slots),
        v.splat(slots, flip),
        v.splat(slots, bias),
    )
    for first in range(0, len(starts), lanes):
        tiles = min(lanes, len(starts) - first)
        for lane in range(tiles):
            source = v.advance(v.pointer_to(values), starts[first + lane])
            for number in range(len(inputs)):
                slots[inputs[number] * lanes + lane] = source[reads[number]]
        for number in range(len(inputs)):
            slot = v.advance(slots, inputs[number] * lanes)
            for lane in range(0, lanes, v.lanes(slots)):
                v.store(slot, lane, keyed(v.load(slot, lane), flips, biases))
        _compare(slots, steps)
        for number in range(outputs.size):
            slot = v.advance(slots, v.pointer_to(outputs)[number] * lanes)
            for lane in range(0, lanes, v.lanes(slots)):
                v.store(slot, lane, unkeyed(v.load(slot, lane), flips, biases))
        for k in range(len(out)):
            for lane in range(tiles):
                target = v.advance(v.pointer_to(out), k * out.shape[1] + corners[first + lane])
                wanted = v.advance(v.pointer_to(ranks), k * ranks.shape[1] + corners[first + lane])
                for number in range(len(writes)):
                    at = writes[number]
                    rank = wanted[at] if ranks.shape[1] > 1 else ranks[k, 0]
                    target[at] = slots[outputs[number, rank - least_rank] * lanes + lane]
