"""The public percentile functions, of NumPy arrays at once, and of all others lazily."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from daskproc.arrays import is_lazy
from daskproc.backends import BackendChoice
from daskproc.errors import ArgumentError, ArgumentTypeError, OutOfRangeError
from daskproc.functions.in_memory import InMemory
from daskproc.ops.percentiles.block import nothing_left, reduce_block, suits_block
from daskproc.ops.percentiles.request import Request, make_request
from daskproc.ops.threads import is_on_main_thread, threads_for
from daskproc.patterns import Axes, axes_of
from daskproc.steps import ArrayT, step

if TYPE_CHECKING:
    from daskproc.data import Data


class _How(NamedTuple):
    q: Any  # None for the median
    scale: int
    method: str
    backend: str
    skip_nan: bool


@step(reduces=True, takes_numpy=True)
def percentile(
    a: ArrayT,
    q: ArrayLike,
    axis: Axes = None,
    out: NDArray[Any] | None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | Data | None = None,
    where: ArrayLike | Data | None = None,
    backend: str = "auto",
) -> ArrayT:
    """Compute exact percentiles of an array of any size.

    The values are those of `numpy.percentile`, whatever the chunks. Masked elements are left out.
    NaN makes the result NaN; `nanpercentile` leaves it out instead.

    Parameters
    ----------
    a
    q : float or array_like of float
        The percentiles to compute, from 0 to 100.
    axis
    out
    overwrite_input
    method
    keepdims
    weights
    where
    backend

    Returns
    -------
    array
        The results, in the dtype that NumPy gives, and in the kind of array that `a` is: a NumPy
        array or number at once, and any other lazily. The axes of `q` come first, and then those of
        `a` that remain. Where no value is left the result is masked, or NaN if `a` has no mask.

    Other Parameters
    ----------------
    dim
    sweep

    Examples
    --------
    >>> dp.percentile(np.arange(101), [1, 50, 99])
    array([ 1., 50., 99.])
    >>> data = dp.from_array(np.arange(6.0).reshape(2, 3), dims=["y", "x"])
    >>> dp.percentile(data, 75, axis="x").compute()
    array([1.5, 4.5])
    """
    how = _How(q, 100, method, backend, skip_nan=False)
    return _into(out, _reduce(a, how, axis, keepdims, where, weights))


@step(reduces=True, takes_numpy=True)
def quantile(
    a: ArrayT,
    q: ArrayLike,
    axis: Axes = None,
    out: NDArray[Any] | None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | Data | None = None,
    where: ArrayLike | Data | None = None,
    backend: str = "auto",
) -> ArrayT:
    """Compute exact quantiles of an array of any size.

    This is `percentile` with `q` as a fraction, and gives the values of `numpy.quantile`. Masked
    elements are left out, and NaN makes the result NaN.

    Parameters
    ----------
    a
    q : float or array_like of float
        The quantiles to compute, from 0 to 1.
    axis
    out
    overwrite_input
    method
    keepdims
    weights
    where
    backend

    Returns
    -------
    array
        The results, in the dtype that NumPy gives, and in the kind of array that `a` is: a NumPy
        array or number at once, and any other lazily. The axes of `q` come first, and then those of
        `a` that remain. Where no value is left the result is masked, or NaN if `a` has no mask.

    Other Parameters
    ----------------
    dim
    sweep

    Examples
    --------
    >>> dp.quantile(np.arange(101), [0.25, 0.75])
    array([25., 75.])
    """
    how = _How(q, 1, method, backend, skip_nan=False)
    return _into(out, _reduce(a, how, axis, keepdims, where, weights))


@step(reduces=True, takes_numpy=True)
def median(
    a: ArrayT,
    axis: Axes = None,
    out: NDArray[Any] | None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
    *,
    where: ArrayLike | Data | None = None,
    backend: str = "auto",
) -> ArrayT:
    """Compute the exact median of an array of any size.

    The values are those of `numpy.median`, whatever the chunks. Masked elements are left out. NaN
    makes the result NaN; `nanmedian` leaves it out instead.

    Parameters
    ----------
    a
    axis
    out
    overwrite_input
    keepdims
    where
    backend

    Returns
    -------
    array
        The medians, in the dtype that NumPy gives, and in the kind of array that `a` is: a NumPy
        array or number at once, and any other lazily. Where no value is left the result is masked,
        or NaN if `a` has no mask.

    Other Parameters
    ----------------
    dim
    sweep

    Examples
    --------
    >>> dp.median(np.array([[1, 5, 2], [8, 6, 100]]), axis=1)
    array([2., 8.])
    """
    how = _How(None, 1, "median", backend, skip_nan=False)
    return _into(out, _reduce(a, how, axis, keepdims, where))


@step(reduces=True, takes_numpy=True)
def nanpercentile(
    a: ArrayT,
    q: ArrayLike,
    axis: Axes = None,
    out: NDArray[Any] | None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | Data | None = None,
    where: ArrayLike | Data | None = None,
    backend: str = "auto",
) -> ArrayT:
    """Compute exact percentiles, leaving out NaN.

    The values are those of `numpy.nanpercentile`, for an array of any size and whatever its chunks.
    Masked elements are left out too.

    Parameters
    ----------
    a
    q : float or array_like of float
        The percentiles to compute, from 0 to 100.
    axis
    out
    overwrite_input
    method
    keepdims
    weights
    where
    backend

    Returns
    -------
    array
        The results, in the dtype that NumPy gives, and in the kind of array that `a` is: a NumPy
        array or number at once, and any other lazily. The axes of `q` come first, and then those of
        `a` that remain. Where no value is left the result is masked, or NaN if `a` has no mask.

    Other Parameters
    ----------------
    dim
    sweep

    Examples
    --------
    >>> dp.nanpercentile(np.array([1, np.nan, 3]), [50, 100])
    array([2., 3.])
    """
    how = _How(q, 100, method, backend, skip_nan=True)
    return _into(out, _reduce(a, how, axis, keepdims, where, weights))


@step(reduces=True, takes_numpy=True)
def nanquantile(
    a: ArrayT,
    q: ArrayLike,
    axis: Axes = None,
    out: NDArray[Any] | None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | Data | None = None,
    where: ArrayLike | Data | None = None,
    backend: str = "auto",
) -> ArrayT:
    """Compute exact quantiles, leaving out NaN.

    This is `nanpercentile` with `q` as a fraction, and gives the values of `numpy.nanquantile`.
    Masked elements are left out too.

    Parameters
    ----------
    a
    q : float or array_like of float
        The quantiles to compute, from 0 to 1.
    axis
    out
    overwrite_input
    method
    keepdims
    weights
    where
    backend

    Returns
    -------
    array
        The results, in the dtype that NumPy gives, and in the kind of array that `a` is: a NumPy
        array or number at once, and any other lazily. The axes of `q` come first, and then those of
        `a` that remain. Where no value is left the result is masked, or NaN if `a` has no mask.

    Other Parameters
    ----------------
    dim
    sweep

    Examples
    --------
    >>> dp.nanquantile(np.array([1, np.nan, 3]), [0.5, 1])
    array([2., 3.])
    """
    how = _How(q, 1, method, backend, skip_nan=True)
    return _into(out, _reduce(a, how, axis, keepdims, where, weights))


@step(reduces=True, takes_numpy=True)
def nanmedian(
    a: ArrayT,
    axis: Axes = None,
    out: NDArray[Any] | None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
    *,
    where: ArrayLike | Data | None = None,
    backend: str = "auto",
) -> ArrayT:
    """Compute the exact median, leaving out NaN.

    The values are those of `numpy.nanmedian`, for an array of any size and whatever its chunks.
    Masked elements are left out too.

    Parameters
    ----------
    a
    axis
    out
    overwrite_input
    keepdims
    where
    backend

    Returns
    -------
    array
        The medians, in the dtype that NumPy gives, and in the kind of array that `a` is: a NumPy
        array or number at once, and any other lazily. Where no value is left the result is masked,
        or NaN if `a` has no mask.

    Other Parameters
    ----------------
    dim
    sweep

    Examples
    --------
    >>> dp.nanmedian(np.array([[1, np.nan, 3], [4, 5, 9]]), axis=1)
    array([2., 5.])
    """
    how = _How(None, 1, "median", backend, skip_nan=True)
    return _into(out, _reduce(a, how, axis, keepdims, where))


@step(takes_numpy=True)
def percentile5(
    a: ArrayT, column_range: tuple[int, int] | None = None, *, backend: str = "auto"
) -> ArrayT:
    """Compute the minimum, maximum, quartiles and median of each row of a 2-D array.

    This is the `Percentile5` of katsdpsigproc. Each result is an element of the row, as with
    ``method="lower"``.

    Parameters
    ----------
    a
    column_range : (int, int), optional
        The first column to use, and the one after the last. By default, all columns.
    backend

    Returns
    -------
    array
        An array of the kind that `a` is, with the shape (5, rows). Its rows are the minimum, the
        maximum, the lower quartile, the upper quartile and the median, in that order.

    Examples
    --------
    >>> dp.percentile5(np.array([[40, 10, 30, 0, 20]]))[:, 0]
    array([ 0, 40, 10, 30, 20])
    """
    if len(a.shape) != 2:
        raise ArgumentError(f"percentile5 needs a 2-D array, not one of shape {a.shape}")
    start, stop = (0, a.shape[1]) if column_range is None else map(operator.index, column_range)
    if stop <= start:
        raise ArgumentError(f"the column range ({start}, {stop}) is empty")
    if start < 0 or stop > a.shape[1]:
        raise OutOfRangeError(f"the column range ({start}, {stop}) is outside 0 to {a.shape[1]}")
    rows: Any = a  # `step` has made it `Data`, unless it is NumPy's
    return percentile(rows[:, start:stop], [0, 100, 25, 75, 50], 1, method="lower", backend=backend)


def _into(out: Any, result: Any) -> Any:
    if out is None:
        return result
    if not isinstance(out, np.ndarray):
        raise ArgumentTypeError(f"out must be a NumPy array, not a {type(out).__name__}")
    if out.shape != result.shape:
        raise ArgumentError(f"out has shape {out.shape}, but the result has {result.shape}")
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise ArgumentTypeError(f"out is {out.dtype}, which cannot hold {result.dtype} results")
    values = result.compute() if is_lazy(result) else result
    if np.ma.is_masked(values) and not np.ma.isMaskedArray(out):
        if out.dtype.kind not in "fc":
            raise ArgumentError(
                f"some results are masked, which a plain {out.dtype} out cannot show"
            )
        values = np.ma.filled(values.astype(out.dtype), np.nan)
    out[...] = values
    return out


def _reduce(a: Any, how: _How, axis: Axes, keepdims: Any, where: Any, weights: Any = None) -> Any:
    axes, request = (
        axes_of(a, axis),
        make_request(a.dtype, how.q, how.scale, how.method, how.skip_nan),
    )
    keepdims = keepdims is not getattr(np, "_NoValue", None) and bool(keepdims)
    if isinstance(a, np.ndarray) and weights is None:
        given, choice = InMemory(a, where), BackendChoice(how.backend, a.size)
        # A task must not start a job of its own, so it takes the slower way for long slices too.
        if suits_block(given.values, given.valid, axes, request, choice) or not is_on_main_thread():
            return _in_memory(given, axes, request, choice, keepdims)
    from daskproc.data import as_data
    from daskproc.functions.ranking import ranked

    levels = "percentile" if how.scale == 100 else "quantile", how.q
    options = {"keepdims": keepdims, "where": where, "weights": weights, "backend": how.backend}
    return ranked(as_data(a), request, axes, levels, **options)


def _in_memory(
    given: InMemory, axes: tuple[int, ...], request: Request, choice: BackendChoice, keepdims: bool
) -> Any:
    """The result, with no graph and no Dask to import."""
    values, valid = given.values, given.valid
    request, threads = replace(request, is_quiet=given.is_masked), threads_for(values.size)
    if values.size and request.quantiles.size:
        result = reduce_block(values, valid, axes, request, choice, threads)
    else:
        kept = [size for axis, size in enumerate(values.shape) if axis not in axes]
        result = request.of_nothing(values.shape, axes).reshape(len(request.quantiles), *kept)
    if request.is_quiet:
        is_empty = nothing_left(result, valid, axes, request) | (not values.size)
        result = np.ma.masked_array(result, np.broadcast_to(is_empty, result.shape).copy())
    shape = [
        1 if at in axes else n for at, n in enumerate(values.shape) if keepdims or at not in axes
    ]
    return result.reshape((*request.shape, *shape))[()]
