"""The public percentile functions: checking arguments, and giving back the kind that came in."""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from daskproc.backends import BackendChoice
from daskproc.errors import ArgumentError, ArgumentTypeError, OutOfRangeError
from daskproc.patterns import axis_numbers
from daskproc.percentiles.block import reduce_block
from daskproc.percentiles.request import make_request

Axis = int | str | Sequence[int | str] | None


def percentile(
    a: Any,
    q: ArrayLike,
    axis: Axis = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    where: Any = None,
    backend: str = "auto",
) -> Any:
    """The exact `q`-th percentiles (0 to 100) of `a`, as `numpy.percentile` gives them.

    A NumPy array gives a NumPy result; a Dask array or `Data` gives a lazy Dask array. Complex
    numbers are ranked by amplitude. Elements are left out where `where` is False, or where a
    masked array hides them. `backend` is "auto", or the name of one that must run.
    """
    return _reduce(a, q, 100, axis, method, keepdims, where, backend, skip_nan=False)


def quantile(
    a: Any,
    q: ArrayLike,
    axis: Axis = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    where: Any = None,
    backend: str = "auto",
) -> Any:
    """`percentile` with `q` from 0 to 1."""
    return _reduce(a, q, 1, axis, method, keepdims, where, backend, skip_nan=False)


def median(
    a: Any, axis: Axis = None, *, keepdims: bool = False, where: Any = None, backend: str = "auto"
) -> Any:
    """The exact median, as `numpy.median` gives it. The arguments are those of `percentile`."""
    return _reduce(a, None, 1, axis, "median", keepdims, where, backend, skip_nan=False)


def nanpercentile(
    a: Any,
    q: ArrayLike,
    axis: Axis = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    where: Any = None,
    backend: str = "auto",
) -> Any:
    """`percentile`, leaving out NaN."""
    return _reduce(a, q, 100, axis, method, keepdims, where, backend, skip_nan=True)


def nanquantile(
    a: Any,
    q: ArrayLike,
    axis: Axis = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    where: Any = None,
    backend: str = "auto",
) -> Any:
    """`quantile`, leaving out NaN."""
    return _reduce(a, q, 1, axis, method, keepdims, where, backend, skip_nan=True)


def nanmedian(
    a: Any, axis: Axis = None, *, keepdims: bool = False, where: Any = None, backend: str = "auto"
) -> Any:
    """`median`, leaving out NaN."""
    return _reduce(a, None, 1, axis, "median", keepdims, where, backend, skip_nan=True)


def percentile5(
    a: Any, column_range: tuple[int, int] | None = None, *, backend: str = "auto"
) -> Any:
    """The minimum, maximum, lower quartile, upper quartile and median of each row of 2-D `a`.

    This is katsdpsigproc's Percentile5: the result has shape (5, rows), the method is "lower",
    and complex rows are ranked by amplitude. `column_range` is half-open.
    """
    a = a if hasattr(a, "shape") else np.asarray(a)
    if len(a.shape) != 2:
        raise ArgumentError(f"percentile5 needs a 2-D array, not one of shape {a.shape}")
    start, stop = (0, a.shape[1]) if column_range is None else map(operator.index, column_range)
    if stop <= start:
        raise ArgumentError(f"the column range ({start}, {stop}) is empty")
    if start < 0 or stop > a.shape[1]:
        raise OutOfRangeError(f"the column range ({start}, {stop}) is outside 0 to {a.shape[1]}")
    return percentile(a[:, start:stop], [0, 100, 25, 75, 50], 1, method="lower", backend=backend)


def _reduce(
    a: Any,
    q: ArrayLike | None,
    scale: int,
    axis: Axis,
    method: str,
    keepdims: bool,
    where: Any,
    backend: str,
    *,
    skip_nan: bool,
) -> Any:
    dims: Sequence[Hashable] | None = getattr(a, "dims", None)
    is_lazy = _is_lazy(a) or _is_lazy(where)
    if not _is_lazy(a):
        a = np.asanyarray(a)
    shape = tuple(a.shape)
    axes = tuple(range(len(shape))) if axis is None else axis_numbers(axis, len(shape), dims)
    request = make_request(a.dtype, q, scale, method, skip_nan)
    choice = BackendChoice(backend, math.prod(shape))
    where = _checked_mask(where, shape)
    if any(shape[axis] == 0 for axis in axes):
        raise OutOfRangeError(f"there are no elements along the axes {axes} of shape {shape}")

    if is_lazy:
        from daskproc.percentiles.chunked import reduce_chunked
        from daskproc.sources import as_source

        result: Any = reduce_chunked(as_source(a), where, axes, request, choice)
    else:
        result = reduce_block(a, where, axes, request, choice)
    kept = [1 if i in axes else size for i, size in enumerate(shape) if keepdims or i not in axes]
    result = result.reshape((*request.shape, *kept))
    return result if is_lazy else result[()]


def _is_lazy(a: Any) -> bool:
    return hasattr(a, "__dask_graph__") or hasattr(a, "_source")


def _checked_mask(where: Any, shape: tuple[int, ...]) -> Any:
    if where is None:
        return None
    where = getattr(where, "array", where) if _is_lazy(where) else np.asarray(where)
    if where.dtype != bool:
        raise ArgumentTypeError(f"where must be boolean, not {where.dtype}")
    pairs = zip(reversed(where.shape), reversed(shape), strict=False)
    if where.ndim > len(shape) or any(size not in (1, full) for size, full in pairs):
        raise ArgumentError(f"where has shape {where.shape}, which does not broadcast to {shape}")
    return where
