"""Percentiles of chunked data, as lazy Dask arrays: by whole slices, or else by counting."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from daskproc.backends import BackendChoice
from daskproc.errors import BudgetError
from daskproc.percentiles.block import reduce_block
from daskproc.percentiles.counting import reduce_by_counting, slices_per_chunk
from daskproc.percentiles.request import Request, ranked_dtype
from daskproc.plan import Chunks, Layout, plan_chunks
from daskproc.settings import Resources, resources
from daskproc.sources import ArraySource, Source, as_source

# Counting keeps a tally of up to a few MiB for each slice, so it suits few and large slices.
# Larger ones than this would also leave most threads idle, were each held whole.
_LARGE_SLICE_BYTES = 32 << 20
_FEW_SLICES = 8


def reduce_chunked(
    source: Source, where: Any, axes: tuple[int, ...], request: Request, choice: BackendChoice
) -> da.Array:
    """Reduce `axes` of `source`. The result has shape (quantiles, *the other axes)."""
    available = resources()
    layout = _with_results(source.layout, axes, request, masked=where is not None)
    chunks = _choose_chunks(source, layout, axes, available)
    array = source.to_dask(chunks)
    mask = None if where is None else chunked_like(where, array)
    if any(array.numblocks[axis] > 1 for axis in axes):
        return reduce_by_counting(array, mask, axes, request, choice, available.task_memory)
    index = tuple(range(array.ndim))
    return da.blockwise(
        partial(_reduce_chunk, axes=axes, request=request, choice=choice),
        (array.ndim, *(axis for axis in index if axis not in axes)),
        *(array, index, mask, None if mask is None else index),
        new_axes={array.ndim: len(request.quantiles)},
        concatenate=True,
        meta=np.empty((0,) * (1 + array.ndim - len(axes)), request.dtype),
        token="percentile",
    )


def _with_results(layout: Layout, axes: tuple[int, ...], request: Request, masked: bool) -> Layout:
    """Count, for each element, its share of the results, and its mask with a filled copy."""
    length = math.prod(layout.shape[axis] for axis in axes)
    extra = len(request.quantiles) * request.dtype.itemsize // length
    extra += 1 + layout.itemsize if masked else 0
    return replace(layout, working_bytes=layout.working_bytes + extra)


def _choose_chunks(
    source: Source, layout: Layout, axes: tuple[int, ...], available: Resources
) -> Chunks:
    given = source.array.chunks if isinstance(source, ArraySource) else None
    if given and all(len(given[axis]) == 1 for axis in axes):
        return given
    if ranked_dtype(source.dtype).itemsize > 8:  # long doubles have no keys to count
        return plan_chunks(layout, axes, available).chunks
    natural = given or plan_chunks(layout, (), available).chunks
    is_few = slices_per_chunk(natural, axes) <= _FEW_SLICES
    if is_few and math.prod(layout.shape[a] for a in axes) * layout.itemsize > _LARGE_SLICE_BYTES:
        return natural
    try:
        return plan_chunks(layout, axes, available).chunks
    except BudgetError:
        if is_few:
            return natural
    one_slice = tuple(size if axis in axes else 1 for axis, size in enumerate(layout.shape))
    grain = tuple(map(min, layout.grain, one_slice))
    parts = plan_chunks(replace(layout, shape=one_slice, grain=grain, phase=()), (), available)
    return tuple(
        sizes if axis in axes else (1,) * layout.shape[axis]
        for axis, sizes in enumerate(parts.chunks)
    )


def _reduce_chunk(block: NDArray[Any], where: Any, **arguments: Any) -> NDArray[Any]:
    return reduce_block(block, where, **arguments)


def chunked_like(where: Any, array: da.Array) -> da.Array:
    """`where`, broadcast to the shape and chunks of `array`."""
    pairs = zip(array.chunks[array.ndim - len(where.shape) :], where.shape, strict=True)
    mask = as_source(where).to_dask(
        tuple(sizes if sum(sizes) == size else (1,) for sizes, size in pairs)
    )
    return da.broadcast_to(mask, array.shape, array.chunks)
