"""Median and percentile filters, and rolling percentiles."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from daskproc.backends import BackendChoice
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.functions.in_memory import InMemory, has_mask
from daskproc.ops.filters.block import Filter
from daskproc.ops.filters.edges import Line, checked_mode
from daskproc.ops.filters.rules import Interpolated, Rank
from daskproc.ops.percentiles.request import make_request, ranked_dtype
from daskproc.ops.threads import threads_for
from daskproc.patterns import axes_of, whole_number
from daskproc.steps import ArrayT, step

if TYPE_CHECKING:
    from daskproc.data import Data

Size = int | Sequence[int] | Mapping[Any, int]

_LARGEST_WINDOW = 1 << 26


@step(takes_numpy=True)
def median_filter(
    a: ArrayT,
    size: Size,
    *,
    mode: str = "reflect",
    cval: float = 0,
    where: ArrayLike | Data | None = None,
    backend: str = "auto",
) -> ArrayT:
    """Replace each element with the median of the window around it.

    The values are those of `scipy.ndimage.median_filter`. Masked elements and NaN are left out of
    each window. Of an even number of values, the median is the greater of the middle two.

    Parameters
    ----------
    a
    size
    mode
    cval
    where
    backend

    Returns
    -------
    array
        An array with the kind, shape and dtype of `a`, but real if `a` is complex. Where a window
        has no value left the result is masked, or NaN if `a` has no mask.

    Other Parameters
    ----------------
    sweep

    Examples
    --------
    >>> dp.median_filter(np.array([1, 2, 99, 4, 5]), 3)
    array([1, 2, 4, 5, 5])
    """
    return _filter(a, where, 50, size, mode, cval, backend)


@step(takes_numpy=True)
def percentile_filter(
    a: ArrayT,
    q: float,
    size: Size,
    *,
    mode: str = "reflect",
    cval: float = 0,
    where: ArrayLike | Data | None = None,
    backend: str = "auto",
) -> ArrayT:
    """Replace each element with a percentile of the window around it.

    The values are those of `scipy.ndimage.percentile_filter`: of the `n` values in a window, the
    one at rank ``int(n * q / 100)``. Masked elements and NaN are left out of each window.

    Parameters
    ----------
    a
    q : float
        The percentile, from 0 to 100. As in SciPy, a negative one counts down from 100.
    size
    mode
    cval
    where
    backend

    Returns
    -------
    array
        An array with the kind, shape and dtype of `a`, but real if `a` is complex. Where a window
        has no value left the result is masked, or NaN if `a` has no mask.

    Other Parameters
    ----------------
    sweep

    Examples
    --------
    >>> dp.percentile_filter(np.array([5, 2, 9, 7, 8]), 10, size=3)
    array([2, 2, 2, 7, 7])
    """
    q = _one_number(q)
    if not -100 <= q <= 100:
        raise ArgumentError(f"q must be in the range [-100, 100], not {q}")
    percent = q + 100 if q < 0 else q
    return _filter(a, where, percent, size, mode, cval, backend)


@step(takes_numpy=True)
def rolling_percentile(
    a: ArrayT,
    q: float,
    window: int,
    axis: int | str,
    *,
    center: bool = False,
    min_count: int | None = None,
    method: str = "linear",
    backend: str = "auto",
) -> ArrayT:
    """Compute a percentile of a window that moves along one axis.

    The values are those of ``rolling(window).quantile(q / 100)`` in pandas. Unlike
    `percentile_filter`, this interpolates, and does not continue the array beyond its ends. Masked
    elements, NaN and infinity are left out.

    Parameters
    ----------
    a
    q : float
        The percentile, from 0 to 100.
    window : int
        The window's length, in elements.
    axis : int or str
        The axis along which the window moves.
    center : bool, default False
        Centre the window on each position. By default it ends there.
    min_count : int, optional
        The fewest values that a window needs for a result. By default it must be full.
    method
    backend

    Returns
    -------
    array
        A float64 array with the kind and shape of `a`. Where a window has too few values the result
        is masked, or NaN if `a` has no mask.

    Other Parameters
    ----------------
    dim
    sweep

    Examples
    --------
    >>> dp.rolling_percentile(np.array([1, 3, 2, 10]), 50, window=2, axis=0)
    array([nan, 2. , 2.5, 6. ])
    """
    q, window = _one_number(q), whole_number(window, "window", 1)
    ranked_dtype(a.dtype)
    if axis is None or len(axes := axes_of(a, axis)) != 1:
        raise ArgumentError(f"a window rolls along one axis, not {axis!r}")
    least = window if min_count is None else whole_number(min_count, "min_count", 0)
    if least > window:
        raise ArgumentError(f"min_count is {least}, but the window has only {window} values")
    lines = [Line(size, 0, 0, "constant") for size in a.shape]
    before, size = window // 2 if center else window - 1, a.shape[axes[0]]
    reaches = (min(reach, max(0, size - 1)) for reach in (before, window - 1 - before))
    lines[axes[0]] = Line(size, next(reaches), next(reaches), "constant")
    request = make_request(np.dtype(float), q, 100, method, skip_nan=True)
    rule = Interpolated(request, max(1, min(least, size + 1)))
    return _run(a, None, lines, None, rule, backend)


def _filter(
    a: Any, where: Any, percent: float, size: Size, mode: str, cval: Any, backend: str
) -> Any:
    dtype = a.dtype if a.dtype.kind == "b" else ranked_dtype(a.dtype)
    window, mode = _window(size, a), checked_mode(mode)
    pairs = zip(a.shape, window, strict=True)
    lines = [Line(n, length // 2, (length - 1) // 2, mode) for n, length in pairs]
    constant = _constant(cval, a.dtype, dtype) if mode == "constant" else 0
    return _run(a, where, lines, constant, Rank(percent, dtype), backend)


def _run(
    a: Any, where: Any, lines: list[Line], constant: Any, rule: Rank | Interpolated, backend: str
) -> Any:
    if not lines:
        raise ArgumentError("a filter needs an array with at least one axis")
    choice = BackendChoice(backend, a.size)
    how = Filter(tuple(lines), constant, rule, choice, has_mask(a))
    if (area := math.prod(how.window)) > _LARGEST_WINDOW:
        raise ArgumentError(
            f"the window {how.window} has {area} values; the limit is {_LARGEST_WINDOW}"
        )
    if not isinstance(a, np.ndarray):
        from daskproc.data.aligning import only_where
        from daskproc.ops.filters.source import filtered

        return a._with(filtered(only_where(a, where), how))
    given, threads = InMemory(a, where), threads_for(a.size * max(how.window) // 4)
    empty = np.zeros(a.shape, bool) if given.is_masked else None
    result = how.whole(given.values, given.mask, threads, empty)
    return result if empty is None else np.ma.masked_array(result, empty, copy=False)


def _one_number(q: Any) -> float:
    if not isinstance(q[()] if isinstance(q, np.ndarray) else q, Real):
        raise ArgumentTypeError(f"q must be one real number, not {q!r}")
    return float(q)


def _window(size: Any, a: Any) -> tuple[int, ...]:
    ndim = a.ndim
    if isinstance(size, Mapping):
        by_axis = dict(zip(axes_of(a, tuple(size)), size.values(), strict=True))
        size = [by_axis.get(axis, 1) for axis in range(ndim)]
    elif isinstance(size, str) or not np.iterable(size):
        size = [size] * ndim
    if len(size := list(size)) != ndim:
        raise ArgumentError(
            f"size has {len(size)} lengths, but the array has {ndim} axes; give one for each, or a "
            "dict of some"
        )
    return tuple(whole_number(length, "size", 1) for length in size)


def _constant(cval: Any, given: np.dtype[Any], dtype: np.dtype[Any]) -> Any:
    """Convert `cval` to `dtype`, which is the type in which values of the type
    `given` are ranked."""
    number = np.asarray(cval)
    if number.ndim or number.dtype.kind not in ("biufc" if given.kind == "c" else "biuf"):
        raise ArgumentTypeError(f"cval must be one number like those of the array, not {cval!r}")
    with np.errstate(over="ignore", invalid="ignore"):
        constant = (np.abs(number) if given.kind == "c" else number).astype(dtype)[()]
    if dtype.kind != "f" and constant.item() != number.item():
        raise ArgumentError(f"{dtype} cannot hold the cval {cval!r}; convert the data to floats")
    return constant
