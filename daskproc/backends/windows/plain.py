"""Selection in moving windows that needs no compiler."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from daskproc.backends.keys import from_keys, to_keys
from daskproc.backends.windows.geometry import Ranks, Shape, result_shape, tiling_for
from daskproc.backends.windows.programs import program_for, tile_for

# A call of NumPy costs as much as comparing some thousands of keys.
_FEWEST_TILES, _MOST_TILES = 512, 4096
_ROOM_BYTES = 2 << 20


def select(values: NDArray[Any], window: Shape, ranks: Ranks) -> NDArray[Any]:
    """See `backends.windows.Select`."""
    keys, shape, area = to_keys(values), result_shape(values.shape, window), math.prod(window)
    tile = tile_for(window, shape, min(64, math.prod(shape) // _FEWEST_TILES))
    # A network pays once a tile has enough windows to share its work.
    if math.prod(shape) >= _FEWEST_TILES and area <= 16 * math.prod(tile):
        return from_keys(_by_network(keys, window, tile, ranks), values.dtype)
    return from_keys(_by_sorting(keys, window, ranks), values.dtype)


def _by_network(keys: NDArray[Any], window: Shape, tile: Shape, ranks: Ranks) -> NDArray[Any]:
    program, tiling = program_for(window, tile, ranks.band), tiling_for(keys.shape, window, tile)
    out = np.empty((len(ranks.wanted), math.prod(result_shape(keys.shape, window))), keys.dtype)
    lanes = min(_MOST_TILES, _ROOM_BYTES // program.slots // keys.itemsize)
    for first in range(0, len(tiling.starts), lanes):
        starts = tiling.starts[first : first + lanes]
        room = np.empty((program.slots + 1, len(starts)), keys.dtype)
        *slots, spare = room
        for slot, read in zip(program.inputs.tolist(), tiling.reads.tolist(), strict=True):
            keys.ravel()[read:].take(starts, out=slots[slot], mode="clip")
        for one, other, lesser, greater in program.steps.tolist():
            np.minimum(slots[one], slots[other], out=spare)
            if greater:
                np.maximum(slots[one], slots[other], out=slots[greater])
            slots[lesser], spare = spare, slots[lesser]
        for outputs, write in zip(program.outputs.tolist(), tiling.writes.tolist(), strict=True):
            places = tiling.corners[first : first + lanes] + write
            band = np.array([slots[slot] for slot in outputs])
            wanted = ranks.wanted[:, places] if ranks.wanted.shape[1] > 1 else ranks.wanted
            out[:, places] = band[wanted - ranks.band.start, np.arange(len(places))]
    return out


def _by_sorting(keys: NDArray[Any], window: Shape, ranks: Ranks) -> NDArray[Any]:
    keys = keys.astype(np.promote_types(keys.dtype, np.int32))  # NumPy's quick sort needs 32 bits
    shape, area = result_shape(keys.shape, window), math.prod(window)
    windows = as_strided(keys, shape + window, 2 * keys.strides)
    out = np.empty((len(ranks.wanted), math.prod(shape)), keys.dtype)
    wanted = np.broadcast_to(ranks.wanted, out.shape)
    step = max(1, _ROOM_BYTES // 4 // area // keys.itemsize)
    for first in range(0, out.shape[1], step):
        batch = slice(first, first + step)
        places = np.arange(first, min(first + step, out.shape[1]))
        rows = windows[np.unravel_index(places, shape)].reshape(-1, area)
        rows.sort()
        out[:, batch] = rows[places - first, wanted[:, batch]]
    return out
