"""Percentiles of chunked data, as lazy Dask arrays."""

from __future__ import annotations

from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from daskproc.backends import BackendChoice
from daskproc.percentiles.block import reduce_block
from daskproc.percentiles.request import Request
from daskproc.plan import plan_chunks
from daskproc.settings import resources
from daskproc.sources import ArraySource, Source


def reduce_chunked(
    source: Source, where: Any, axes: tuple[int, ...], request: Request, choice: BackendChoice
) -> da.Array:
    """Reduce `axes` of `source`. The result has shape (quantiles, *the other axes)."""
    if isinstance(source, ArraySource) and all(source.array.numblocks[a] == 1 for a in axes):
        array = source.array
    else:
        array = source.to_dask(plan_chunks(source.layout, axes, resources()).chunks)
    index = tuple(range(array.ndim))
    mask = (None, None) if where is None else (_chunked_like(where, array), index)
    return da.blockwise(
        partial(_reduce_chunk, axes=axes, request=request, choice=choice),
        (array.ndim, *(axis for axis in index if axis not in axes)),
        *(array, index, *mask),
        new_axes={array.ndim: len(request.quantiles)},
        concatenate=True,
        meta=np.empty((0,) * (1 + array.ndim - len(axes)), request.dtype),
        token="percentile",
    )


def _reduce_chunk(block: NDArray[Any], where: Any, **arguments: Any) -> NDArray[Any]:
    return reduce_block(block, where, **arguments)


def _chunked_like(where: Any, array: da.Array) -> da.Array:
    mask = da.asarray(where)[(None,) * (array.ndim - where.ndim)]
    chunks = [c if n > 1 else (1,) for c, n in zip(array.chunks, mask.shape, strict=True)]
    return da.broadcast_to(mask.rechunk(tuple(chunks)), array.shape, array.chunks)
