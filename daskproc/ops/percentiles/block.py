"""Percentiles of an array that is in memory, a cache-sized tile at a time."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from daskproc.backends import (
    GPU_JOB,
    Backend,
    BackendChoice,
    SharesRow,
    SkipsMasked,
    SkipsNan,
)
from daskproc.backends.masks import SharedMask
from daskproc.backends.threads import Threads
from daskproc.ops.percentiles.request import MOST_REMEMBERED, Ranks, Request, ranked_dtype
from daskproc.ops.percentiles.tiles import Mask, boxes, rankable, unmasked, unrepeated
from daskproc.ops.threads import for_each

# Several tasks for each thread even out cores of unequal speed, but short tasks wait for the GIL.
_TASKS_PER_THREAD, _TASK_SIZE = 4, 1 << 26  # elements
_SMALL = 1 << 12  # elements
_SHORTEST_FRAME = 1 << 16
_LONGEST_COPIED = 1 << 25  # elements in a slice that may have to be copied, on one thread
_FEW_QUANTILES = 6  # for which kernels select in a long slice with no copy of it
_TILE_RESULTS = 1 << 17  # results at a time; each needs several temporary values
_ROWS_PER_RANK = 32  # with this many, tabulating the ranks for every count of NaNs saves time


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
    shape = (len(request.quantiles), *[array.shape[axis] for axis in kept])
    if 0 in shape:
        return np.empty(shape, request.dtype)
    length = math.prod([array.shape[axis] for axis in axes])
    backend = choice.resolve(ranked_dtype(array.dtype))
    is_one_slice = length == array.size
    if threads > 1 and is_one_slice and isinstance(backend, SharesRow):
        backend = backend.with_threads(Threads(partial(for_each, threads=threads), threads))
    if where is None and (array.size <= _SMALL or (is_one_slice and array.flags.c_contiguous)):
        # There is one tile. Planning tiles would take longer than a small array's selection.
        rows = array if is_one_slice else array.transpose(*kept, *axes)
        found = _reduce_slices(rankable(rows.reshape(-1, length)), None, request, choice, backend)
        return found.astype(request.dtype, order="C", copy=False).reshape(shape)
    result = np.empty(shape, request.dtype)

    # Order within a slice means nothing, so walk both groups of axes as they lie in memory.
    def outermost_first(axis: int) -> float:
        return -abs(array.strides[axis]) if array.shape[axis] > 1 else -math.inf

    outer, inner = sorted(kept, key=outermost_first), sorted(axes, key=outermost_first)
    is_stack = bool(outer and inner) and outermost_first(outer[-1]) > outermost_first(inner[-1])
    order = inner + outer if is_stack else outer + inner

    def as_slices(source: NDArray[Any], tile: dict[int, slice]) -> NDArray[Any]:
        box: list[Any] = [tile.get(axis, slice(None)) for axis in range(array.ndim)]
        part = source[*box, ...].transpose(order)
        return part.reshape(length, -1).T if is_stack else part.reshape(-1, length)

    shared = None
    is_frames = not is_stack and length >= _SHORTEST_FRAME and _is_ready(array, order)
    if (
        is_frames
        and where is not None
        and not any(where.strides[a] for a in kept if array.shape[a] > 1)
    ):
        shared = _shared_mask(as_slices(where, dict.fromkeys(kept, slice(1)))[0], backend)
    per_tile = max(1, backend.tile_bytes // (length * array.itemsize))
    is_ready = where is None and _is_ready(array, order)
    skip_nan = request.skip_nan and array.dtype.kind in "fc"
    at_most = 2 * len(request.quantiles)  # ranks in a slice
    is_fused = (
        skip_nan
        and is_ready
        and not is_stack
        and result[0].size >= _ROWS_PER_RANK * at_most
        and isinstance(backend, SkipsNan)
        and backend.skips_nan(length, array.dtype, at_most)
    )
    if is_fused or ((is_ready or shared) and not skip_nan):
        # Nothing is copied or read twice, so only the results need to stay in cache.
        per_tile = max(per_tile, backend.tile_bytes // (32 * len(request.quantiles)))
    per_tile = max(1, min(per_tile, _TILE_RESULTS // len(request.quantiles)))
    ordered_result = result.transpose(0, *(1 + kept.index(axis) for axis in outer))
    by_count = _wanted(request, np.arange(length + 1), length, True) if is_fused else None

    def fill(tile: tuple[slice, ...]) -> None:
        by_axis, target = dict(zip(outer, tile, strict=True)), ordered_result[:, *tile]
        slices = rankable(as_slices(array, by_axis))
        found = None
        if shared:
            select = partial(cast(SkipsMasked, backend).select_valid, slices, mask=shared)
            found = _without_nan(select, shared.size, slices.dtype, request)
        if by_count:
            found = _reduce_numbers(slices, request, cast(SkipsNan, backend), by_count)
        elif found is None:
            valid = None if where is None else as_slices(where, by_axis)
            found = _reduce_slices(slices, valid, request, choice, backend)
        target[...] = found.reshape(target.shape)

    per_thread = min(_TASKS_PER_THREAD, math.ceil(array.size / threads / _TASK_SIZE))
    tasks = 1 if threads == 1 else per_thread * threads
    per_tile = min(per_tile, math.ceil(result[0].size / tasks))
    for_each(fill, list(boxes(ordered_result.shape[1:], per_tile)), threads)
    return result


def suits_block(
    array: NDArray[Any], where: Mask, axes: tuple[int, ...], request: Request, choice: BackendChoice
) -> bool:
    """Whether `reduce_block` is the quicker way. Otherwise the engine counts through the slices."""
    length = math.prod(array.shape[axis] for axis in axes)
    if length <= _LONGEST_COPIED or ranked_dtype(array.dtype).itemsize > 8:
        return True
    return (
        length == array.size < GPU_JOB
        and where is None
        and _is_ready(array if array.flags.c_contiguous else array.T, list(range(array.ndim)))
        and len(request.quantiles) <= _FEW_QUANTILES
        and isinstance(choice.resolve(array.dtype), SharesRow)
    )


def reduce_groups(
    frames: NDArray[Any], members: NDArray[np.intp], request: Request, choice: BackendChoice
) -> NDArray[Any] | None:
    """The (quantiles, groups * pixels) results for groups of (frames, pixels), with no copy.

    None if there is NaN to leave out.
    """
    select = partial(choice.select_in_groups, frames.T, members=members)
    return _without_nan(select, members.shape[1], frames.dtype, request)


def nothing_left(
    results: NDArray[Any], where: Mask, axes: tuple[int, ...], request: Request
) -> Any:
    """Which of the `results` of a block are of slices with nothing to rank."""
    is_empty = False if where is None else ~unrepeated(where).any(axes)
    return is_empty | np.isnan(results) if request.skip_nan else is_empty


def _is_ready(array: NDArray[Any], order: list[int]) -> bool:
    """Whether tiles of `array`, with its axes in `order`, can go to a backend as they are."""
    is_native = array.dtype == ranked_dtype(array.dtype) and array.flags.aligned
    return is_native and array.transpose(order).flags.c_contiguous


class _Wanted(NamedTuple):
    """What to ask a backend for, and where in its answer each element then is."""

    at: Ranks
    ranks: NDArray[np.int64]
    lower: Any  # rows of the transposed answer
    upper: Any
    last: int | None  # the row of the greatest element, which is NaN if any is


def _wanted(request: Request, counts: NDArray[np.int64], length: int, is_float: bool) -> _Wanted:
    """For slices of `length` with `counts` elements to rank: one for each slice, or for all."""
    at, size = request.positions(counts), len(request.quantiles)
    # With each upper rank after its lower, ascending quantiles give ascending ranks.
    step = 1 if at.upper is at.lower else 2
    ranks = np.full((len(counts), step * size + (is_float and not request.skip_nan)), length - 1)
    lower, upper = slice(0, step * size, step), slice(step - 1, step * size, step)
    ranks[:, lower], ranks[:, upper] = at.lower.T, at.upper.T
    last = -1 if ranks.shape[1] > step * size else None
    if len(counts) > 1:
        return _Wanted(at, ranks, lower, upper, last)
    listed = ranks[0].tolist()
    distinct = sorted(set(listed))
    row_of = {rank: row for row, rank in enumerate(distinct)}
    rows = [row_of[rank] for rank in listed]
    return _Wanted(at, np.array(distinct), _as_index(rows[lower]), _as_index(rows[upper]), last)


def _wanted_in_full(request: Request, length: int, is_float: bool) -> _Wanted:
    """For slices from which nothing is left out."""
    if len(request.quantiles) > MOST_REMEMBERED:
        return _wanted(request, np.array([length]), length, is_float)
    quantiles = request.quantiles.dtype, request.quantiles.tobytes()
    return _remembered_wanted(*quantiles, request.method, request.skip_nan, length, is_float)


@lru_cache(512)
def _remembered_wanted(
    dtype: np.dtype[Any], quantiles: bytes, method: str, skip_nan: bool, length: int, is_float: bool
) -> _Wanted:
    """A loop, or a job over frames, asks for the same ranks again and again."""
    request = Request(np.frombuffer(quantiles, dtype), (), method, skip_nan, dtype)
    return _wanted(request, np.array([length]), length, is_float)


def _for_each(at: Ranks, columns: NDArray[np.int64]) -> Ranks:
    """The given columns of `at`, in those of its fields that `Request.combine` reads."""
    if at.weight is None:
        return at
    return at._replace(lower=at.lower.take(columns, 1), weight=at.weight.take(columns, 1))


def _as_index(rows: list[int]) -> Any:
    """A slice for consecutive rows, which spares a copy."""
    is_run = rows == list(range(rows[0], rows[0] + len(rows)))
    return slice(rows[0], rows[-1] + 1) if is_run else np.array(rows)


def _reduce_slices(
    slices: NDArray[Any],
    valid: Mask,
    request: Request,
    choice: BackendChoice,
    backend: Backend,
) -> NDArray[Any]:
    """The (quantiles, slices) results for a 2-D tile."""
    length, is_float = slices.shape[1], slices.dtype.kind == "f"
    counts = None
    if valid is not None:
        # Elements that are left out sort after all others but NaN, so the ranks skip them.
        top = np.inf if is_float else np.iinfo(slices.dtype).max
        slices, counts = choice.plugged(slices, valid, top, request.skip_nan and is_float)
        slices = rankable(slices)
    elif request.skip_nan and is_float:
        counts = length - backend.count_nan(slices)
    least = length if counts is None else counts.min()
    if counts is None or least == length:
        wanted = _wanted_in_full(request, length, is_float)
    else:
        most = counts.max()
        # Looking ranks up is quicker than working them out.
        is_table = most - least < len(counts)
        wanted = _wanted(
            request, np.arange(least, most + 1) if is_table else counts, length, is_float
        )
        if is_table and least < most:
            at = _for_each(wanted.at, counts - least)
            wanted = wanted._replace(at=at, ranks=wanted.ranks.take(counts - least, axis=0))

    chosen = backend.select(slices, wanted.ranks).T
    result = request.combine(chosen[wanted.lower], chosen[wanted.upper], wanted.at)
    if wanted.last is not None and np.count_nonzero(has_nan := np.isnan(chosen[wanted.last])):
        result = np.where(has_nan, np.nan, result)
    if not least:
        result = result.astype(request.dtype, copy=False)
        request.mark_empty(result, np.broadcast_to(counts == 0, len(slices)))
    return result


def _shared_mask(valid: NDArray[np.bool_], backend: Backend) -> SharedMask | None:
    mask = SharedMask.of(valid) if isinstance(backend, SkipsMasked) else None
    return mask if mask and cast(SkipsMasked, backend).skips_masked(mask) else None


def _without_nan(
    select: Callable[..., NDArray[Any]], length: int, dtype: np.dtype[Any], request: Request
) -> NDArray[Any] | None:
    """The results for slices of `length` from `select(ranks)`, or None if any has NaN."""
    wanted = _wanted_in_full(replace(request, skip_nan=False), length, dtype.kind == "f")
    chosen = select(wanted.ranks).T
    if dtype.kind == "f" and np.isnan(chosen[-1]).any():
        return None
    return request.combine(chosen[wanted.lower], chosen[wanted.upper], wanted.at)


def _reduce_numbers(
    rows: NDArray[Any], request: Request, backend: SkipsNan, by_count: _Wanted
) -> NDArray[Any]:
    """`_reduce_slices` without NaN, given what is wanted for each count of numbers."""
    chosen, counts = backend.select_numbers(rows, by_count.ranks)
    lower, upper = chosen.T[by_count.lower], chosen.T[by_count.upper]
    result = request.combine(lower, upper, _for_each(by_count.at, counts))
    request.mark_empty(result, counts == 0)
    return result
