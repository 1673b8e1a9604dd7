"""Launching the kernels for GPUs, with one work-group for each row, or several for each frame."""

from __future__ import annotations

from typing import Any

import numpy as np

from daskproc.backends.opencl.driver import cl
from daskproc.backends.opencl.launch import FRAME_LENGTH, Array, Launch, Shape, Sieved, is_stack
from daskproc.backends.opencl.queues import Queue

HISTOGRAM_BYTES = 256 * 4  # what a frame needs on the device for each rank
_GROUP_RANKS = 8
_NETWORK_LENGTH = 64
_TILE = 32
_GROUPS_PER_UNIT = 8  # enough to keep a compute unit busy while some wait for memory
_ITEM_SHARE = 16  # the fewest elements that are worth a work-item


def _size_class(length: int, wanted: int) -> str:
    return "short" if length <= _NETWORK_LENGTH else "rows" if length < FRAME_LENGTH else "frames"


def _local_bytes(operation: str, key_size: int, group_size: int) -> int:
    return _NETWORK_LENGTH * (group_size + 1) * key_size if operation == "short" else 0


def _items(launch: Launch, elements: int) -> int:
    """How many work-items should share one pass over `elements`."""
    most = launch.compute_units * _GROUPS_PER_UNIT * launch.group_size
    return min(most, -(-elements // _ITEM_SHARE))


def _layers(ranks: Array) -> int:
    return -(-ranks.shape[-1] // _GROUP_RANKS)


def _as_rows(launch: Launch, slices: Array) -> Any:
    values = launch.upload(slices)
    if not is_stack(slices):
        return values
    rows = launch.queue.buffer("rows", slices.nbytes)
    tiles = -(-slices.shape[0] // _TILE) * -(-slices.shape[1] // _TILE)
    launch.groups("transpose", tiles, values, *slices.shape, rows)
    return rows


def _select_by_network(launch: Launch, slices: Array, ranks: Array) -> Array:
    keys = cl.LocalMemory(slices.shape[1] * (launch.group_size + 1) * launch.key_type.itemsize)
    launch.items("select_by_network", len(slices), *launch.network(slices, ranks), keys)
    return launch.selected(slices, ranks)


def _select_in_rows(launch: Launch, slices: Array, ranks: Array) -> Array:
    selection = launch.selection(_as_rows(launch, slices), slices, ranks)
    launch.groups("select_by_radix", len(slices), *selection, layers=_layers(ranks))
    return launch.selected(slices, ranks)


def _select_in_frames(launch: Launch, slices: Array, ranks: Array) -> Array:
    """A lone frame that is too large for a buffer is sent in blocks, again for each byte."""
    queue, (frames, length), wanted = launch.queue, slices.shape, ranks.shape[-1]
    state = (
        queue.copied(np.zeros((frames, wanted), launch.key_type)),
        queue.copied(np.broadcast_to(ranks, (frames, wanted)).astype(np.uint32)),
        queue.zeros("counts", frames * wanted * HISTOGRAM_BYTES // 4),
    )
    prefixes, _, bins = state
    out = queue.buffer("out", frames * wanted * slices.itemsize)
    step = min(length, launch.max_buffer // slices.itemsize)
    groups_per_frame = -(-_items(launch, frames * step) // (frames * launch.group_size))
    resident = _as_rows(launch, slices) if step == length else None
    for shift in reversed(range(0, 8 * slices.itemsize, 8)):
        for start in range(0, length, step):
            block = slices[:, start : start + step]
            values = launch.upload(block) if resident is None else resident
            counting = (
                values,
                block.shape[1],
                *launch.key_map,
                groups_per_frame,
                shift,
                wanted,
                prefixes,
                bins,
            )
            launch.groups(
                "histogram_frames", frames * groups_per_frame, *counting, layers=_layers(ranks)
            )
        descending = frames, *launch.key_map, wanted, *state, out
        launch.groups("descend_frames", frames, *descending, layers=_layers(ranks))
    return launch.selected(slices, ranks)


def _count_nan(launch: Launch, slices: Array) -> Array:
    items_per_slice = -(-_items(launch, slices.size) // len(slices))
    # A whole warp at least reads each row, so that its memory accesses coalesce.
    if not is_stack(slices):
        items_per_slice = max(items_per_slice, min(32, slices.shape[1]))
    launch.items(
        "count_above", len(slices) * items_per_slice, *launch.nan_counting(slices), items_per_slice
    )
    return launch.counts(len(slices))


def _count_digits(launch: Launch, values: Array, prefixes: Array | None) -> Array:
    return launch.count_digits(_items(launch, len(values)), values, prefixes)


def _sieve(launch: Launch, values: Array, bounds: Array) -> Sieved:
    return launch.sieve(_items(launch, len(values)), values, bounds)


GPU = Shape(
    name="gpu",
    sources=("network", "radix", "transpose", "counting"),
    defines={"GROUP_RANKS": _GROUP_RANKS, "TILE": _TILE},
    operations={
        "short": _select_by_network,
        "rows": _select_in_rows,
        "frames": _select_in_frames,
        "nan": _count_nan,
        "digits": _count_digits,
        "sieve": _sieve,
    },
    size_class=_size_class,
    group_sizes=(256, 128, 64, 512, 32, 1024, 16),
    upload=Queue.staged,
    local_bytes=_local_bytes,
    tile_bytes=16 << 20,
)
