"""Percentiles of an array that is in memory, a cache-sized tile at a time."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends import Backend, BackendChoice
from daskproc.percentiles.request import Request, ranked_dtype
from daskproc.percentiles.tiles import Mask, boxes, rankable, unmasked

_TASKS_PER_THREAD = 4


def reduce_block(
    array: NDArray[Any],
    where: Mask,
    axes: tuple[int, ...],
    request: Request,
    choice: BackendChoice,
    threads: int = 1,
) -> NDArray[Any]:
    """Reduce `axes` of `array`. The result has shape (quantiles, *the other axes)."""
    array, where = unmasked(array, where)
    kept = [axis for axis in range(array.ndim) if axis not in axes]
    result = np.empty((len(request.quantiles), *(array.shape[a] for a in kept)), request.dtype)
    if not result.size:
        return result
    backend = choice.resolve(ranked_dtype(array.dtype))

    # Order within a slice means nothing, so walk both groups of axes as they lie in memory.
    def outermost_first(axis: int) -> float:
        return -abs(array.strides[axis]) if array.shape[axis] > 1 else -math.inf

    outer, inner = sorted(kept, key=outermost_first), sorted(axes, key=outermost_first)
    is_stack = bool(outer and inner) and outermost_first(outer[-1]) > outermost_first(inner[-1])
    order = inner + outer if is_stack else outer + inner
    length = math.prod(array.shape[axis] for axis in axes)

    def as_slices(source: NDArray[Any], tile: dict[int, slice]) -> NDArray[Any]:
        box: list[Any] = [tile.get(axis, slice(None)) for axis in range(array.ndim)]
        part = source[*box, ...].transpose(order)
        return part.reshape(length, -1).T if is_stack else part.reshape(-1, length)

    per_tile = max(1, backend.tile_bytes // (length * array.itemsize))
    if where is None and not request.skip_nan and _is_ready(array, order):
        # Nothing is copied or read twice, so only the results need to stay in cache.
        per_tile = max(per_tile, backend.tile_bytes // (64 * len(request.quantiles)))
    ordered_result = result.transpose(0, *(1 + kept.index(axis) for axis in outer))

    def fill(tiles: list[tuple[slice, ...]]) -> None:
        for tile in tiles:
            by_axis = dict(zip(outer, tile, strict=True))
            valid = None if where is None else as_slices(where, by_axis)
            target = ordered_result[:, *tile]
            found = _reduce_slices(rankable(as_slices(array, by_axis)), valid, request, backend)
            target[...] = found.reshape(target.shape)

    tasks = 1 if threads == 1 else _TASKS_PER_THREAD * threads
    per_tile = min(per_tile, math.ceil(result[0].size / tasks))
    tiles = list(boxes(ordered_result.shape[1:], per_tile))
    if min(tasks, len(tiles)) == 1:
        fill(tiles)
    else:
        from dask.threaded import get

        graph = {f"tiles-{n}": (partial(fill, tiles[n::tasks]),) for n in range(tasks)}
        get(graph, list(graph), num_workers=threads)
    return result


def _is_ready(array: NDArray[Any], order: list[int]) -> bool:
    """Whether tiles of `array`, with its axes in `order`, can go to a backend as they are."""
    is_native = array.dtype == ranked_dtype(array.dtype) and array.flags.aligned
    return is_native and array.transpose(order).flags.c_contiguous


def _reduce_slices(
    slices: NDArray[Any], valid: Mask, request: Request, backend: Backend
) -> NDArray[Any]:
    """The (quantiles, slices) results for a 2-D tile."""
    length, is_float = slices.shape[1], slices.dtype.kind == "f"
    counts = np.array([length])
    if valid is not None:
        # Elements that are left out sort after all others but NaN, so the ranks skip them.
        top = np.inf if is_float else np.iinfo(slices.dtype).max
        slices = rankable(np.where(valid, slices, slices.dtype.type(top)))
        counts = np.count_nonzero(valid, axis=1)
    if request.skip_nan and is_float:
        counts = counts - backend.count_nan(slices)
    shared = (counts == counts[0]).all()
    at = request.positions(counts[:1] if shared else counts)

    wanted = [at.lower] if at.upper is at.lower else [at.lower, at.upper]
    spreads_nan = is_float and not request.skip_nan
    if spreads_nan:  # NaN sorts last, so the last element tells
        wanted.append(np.full((1, at.lower.shape[1]), length - 1))
    ranks = np.concatenate(wanted)
    if shared:
        distinct, place = np.unique(ranks[:, 0], return_inverse=True)
        chosen = backend.select(slices, distinct).T[place]
    else:
        chosen = backend.select(slices, np.ascontiguousarray(ranks.T)).T

    size = len(request.quantiles)
    upper = chosen[:size] if at.upper is at.lower else chosen[size : 2 * size]
    result = request.combine(chosen[:size], upper, at)
    if spreads_nan:
        np.copyto(result, np.nan, where=np.isnan(chosen[-1]))
    request.mark_empty(result, np.broadcast_to(counts == 0, len(slices)))
    return result
