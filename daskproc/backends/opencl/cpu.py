"""Launching the kernels for processors, with one work-item for each row or vector of short rows."""

from __future__ import annotations

from typing import Any

from daskproc.backends.opencl.launch import FRAME_LENGTH, Array, Launch, Shape, Sieved, is_stack
from daskproc.backends.opencl.queues import Queue

_BATCH = 16  # the slices of one work-item, which fill a whole number of the widest vectors
_NETWORK_LENGTH = 512
_SEARCHED_RANKS = 32  # past this, sorting is quicker


def _size_class(length: int, wanted: int) -> str:
    if length <= _NETWORK_LENGTH:
        return "short"
    if wanted > _SEARCHED_RANKS:
        return "many"
    return "rows" if length < FRAME_LENGTH else "frames"


def _batches(slices: Array) -> int:
    return -(-len(slices) // _BATCH)


def _as_rows(launch: Launch, slices: Array) -> Any:
    values = launch.upload(slices)
    if not is_stack(slices):
        return values
    rows = launch.queue.buffer("rows", slices.nbytes)
    launch.items("transpose", _batches(slices), values, *slices.shape, rows)
    return rows


def _select_by_network(launch: Launch, slices: Array, ranks: Array) -> Array:
    launch.items("select_by_network", _batches(slices), *launch.network(slices, ranks))
    return launch.selected(slices, ranks)


def _select_by_search(launch: Launch, slices: Array, ranks: Array) -> Array:
    selection = launch.selection(_as_rows(launch, slices), slices, ranks)
    launch.items("select_by_search", len(slices), *selection)
    return launch.selected(slices, ranks)


def _select_by_sorting(launch: Launch, slices: Array, ranks: Array) -> Array:
    workers = min(len(slices), launch.compute_units * launch.group_size)
    scratch = launch.queue.buffer("scratch", 2 * workers * slices[0].nbytes)
    selection = launch.selection(_as_rows(launch, slices), slices, ranks)
    launch.items("select_by_sorting", workers, *selection, scratch, workers)
    return launch.selected(slices, ranks)


def _count_nan(launch: Launch, slices: Array) -> Array:
    launch.items("count_above", _batches(slices), *launch.nan_counting(slices))
    return launch.counts(len(slices))


def _count_digits(launch: Launch, values: Array, prefixes: Array | None) -> Array:
    return launch.count_digits(1, values, prefixes)


def _sieve(launch: Launch, values: Array, bounds: Array) -> Sieved:
    return launch.sieve(1, values, bounds)


CPU = Shape(
    name="cpu",
    sources=("vectors", "network", "search", "sort", "transpose", "counting"),
    defines={"BATCH": _BATCH, "NETWORK_LENGTH": _NETWORK_LENGTH, "SEARCHED_RANKS": _SEARCHED_RANKS},
    operations={
        "short": _select_by_network,
        "rows": _select_by_search,
        "frames": _select_by_search,
        "many": _select_by_sorting,
        "nan": _count_nan,
        "digits": _count_digits,
        "sieve": _sieve,
    },
    size_class=_size_class,
    group_sizes=(1, 4, 16),
    upload=Queue.shared,
    local_bytes=lambda operation, key_size, group_size: 0,
    tile_bytes=4 << 20,
)
