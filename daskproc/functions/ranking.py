"""Percentiles of `Data`, and the labels of the result."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from daskproc.data import Coords, Data, as_data, default_dims
from daskproc.data.aligning import align, only_where, operand
from daskproc.data.labelled import Labelled
from daskproc.data.reducing import labelled_result, unused_names
from daskproc.errors import ArgumentError
from daskproc.ops.percentiles.reduction import percentiles
from daskproc.ops.percentiles.request import Request
from daskproc.ops.percentiles.weighted import weighted


def ranked(
    data: Data,
    request: Request,
    axes: tuple[int, ...],
    levels: tuple[str, Any],
    *,
    keepdims: bool,
    where: Any,
    weights: Any,
    backend: str,
) -> Data:
    """`levels` has the name of the axis for several `q`, and `q`, which is None for the median."""
    values, marks_empty = only_where(data, where), data._mask_source is not None
    if weights is None:
        made = percentiles(values, axes, request, backend, marks_empty)
    else:
        placed = align([data, _beside(weights, data, axes)]).operands[1]
        made = weighted(values, placed, axes, request, backend, marks_empty)
    name, q = levels
    dims = unused_names(name, data, max(1, len(request.shape)))
    result = labelled_result(
        data, made, axes, keepdims, dict(zip(dims, request.shape, strict=False))
    )
    if q is None:
        return result
    coords = result._coords.adding(dims[0], dims[: np.ndim(q)], q)
    return replace(result, _coords=coords)._noting(q=np.asarray(q).tolist())


def _beside(weights: Any, data: Data, axes: tuple[int, ...]) -> Labelled:
    """Line weights up with the data, by axis names, or else by the shape of the
    data or of `axes`."""
    given: Labelled = as_data(weights, copy=True)
    if given.dims != default_dims(given.ndim) and set(given.dims) <= set(data.dims):
        given = operand(weights, data, "weights")
        if align([data, given]).shape == data.shape:
            return given
    for dims in (data.dims, tuple(data.dims[axis] for axis in axes)):
        if given.shape == tuple(data._sizes[dim] for dim in dims):
            return replace(given, dims=dims, _coords=Coords(), _patterns={})
    raise ArgumentError(
        f"weights has shape {given.shape}, which is neither the array's {data.shape} nor that of "
        "the axes that are reduced"
    )
