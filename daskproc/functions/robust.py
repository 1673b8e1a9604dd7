"""The median absolute deviation, and statistics after sigma clipping."""

from __future__ import annotations

import math
import sys
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from daskproc.backends import BackendChoice
from daskproc.backends.robust import Clipping
from daskproc.errors import ArgumentError
from daskproc.functions.in_memory import InMemory
from daskproc.ops.percentiles.request import ranked_dtype
from daskproc.ops.robust.block import Statistic
from daskproc.ops.threads import threads_for
from daskproc.patterns import Axes, axes_of, whole_number
from daskproc.steps import ArrayT, step

if TYPE_CHECKING:
    from daskproc.data import Data

_NORMAL_QUARTILE = 0.6744897501960817


@step(reduces=True, takes_numpy=True)
def mad(
    a: ArrayT,
    axis: Axes = None,
    *,
    scale: float | str = 1.0,
    where: ArrayLike | Data | None = None,
    keepdims: bool = False,
    backend: str = "auto",
) -> ArrayT:
    """Compute the median absolute deviation, a measure of spread that outliers do not spoil.

    It is the median distance from the median, as `scipy.stats.median_abs_deviation` gives it.
    Masked elements and NaN are left out.

    Parameters
    ----------
    a
    axis
    scale : float or "normal", default 1.0
        The result is divided by this. With "normal", it estimates the standard deviation of
        normally distributed noise.
    where
    keepdims
    backend

    Returns
    -------
    array
        The deviations, as floats, in the kind of array that `a` is. Where no value is left the
        result is masked, or NaN if `a` has no mask.

    Other Parameters
    ----------------
    dim
    sweep

    Examples
    --------
    >>> float(dp.mad(np.array([1, 2, 3, 4, 1000])))
    1.0
    """
    is_normal = isinstance(scale, str) and scale.lower() == "normal"
    divisor = _NORMAL_QUARTILE if is_normal else _positive(scale, 'scale is "normal" or')
    how = Statistic(a.dtype, axes_of(a, axis), _choice(a, backend), scale=divisor)
    return _results(a, where, how, keepdims)[0]


@step(reduces=True, takes_numpy=True)
def sigma_clipped_stats(
    a: ArrayT,
    axis: Axes = None,
    *,
    sigma: float = 3.0,
    sigma_lower: float | None = None,
    sigma_upper: float | None = None,
    maxiters: int | None = 5,
    stdfunc: str = "std",
    where: ArrayLike | Data | None = None,
    backend: str = "auto",
) -> tuple[ArrayT, ArrayT, ArrayT]:
    """Compute the mean, median and standard deviation after rejecting outliers.

    The method is that of `astropy.stats.sigma_clipped_stats`. Masked elements, NaN and infinity are
    left out.

    Parameters
    ----------
    a
    axis
    sigma : float, default 3.0
        Each round rejects the values that lie more than this many deviations from the median.
    sigma_lower, sigma_upper : float, optional
        These take the place of `sigma` below and above the median. With infinity, nothing is
        rejected on that side.
    maxiters : int or None, default 5
        The most rounds. With None, they go on until nothing more is rejected.
    stdfunc : {"std", "mad_std"}, default "std"
        The deviation by which to reject: the standard deviation, or the median absolute deviation
        scaled to normally distributed noise.
    where
    backend

    Returns
    -------
    mean : array
        The mean of the values that remain. All three results are of the kind that `a` is. Where no
        value is left they are masked, or NaN if `a` has no mask.
    median : array
        Their median.
    std : array
        Their standard deviation.

    Other Parameters
    ----------------
    dim

    Examples
    --------
    >>> counts = np.array([9.0, 11.0] * 10 + [1000.0])
    >>> [float(value) for value in dp.sigma_clipped_stats(counts)]
    [10.0, 10.0, 1.0]
    """
    if not isinstance(stdfunc, str) or stdfunc not in ("std", "mad_std"):
        raise ArgumentError(f'unknown stdfunc {stdfunc!r}; use "std" or "mad_std"')
    is_endless = maxiters is None or maxiters == math.inf
    rounds = sys.maxsize if is_endless else min(whole_number(maxiters, "maxiters", 1), sys.maxsize)
    sigma = _positive(sigma, "sigma is")
    lower = _one_side(sigma_lower, "sigma_lower", sigma)
    upper = _one_side(sigma_upper, "sigma_upper", sigma)
    clipping = Clipping(lower, upper, rounds, stdfunc == "mad_std", axis is not None)
    how = Statistic(a.dtype, axes_of(a, axis), _choice(a, backend), clipping)
    mean, median, std = _results(a, where, how, keepdims=False)
    return mean, median, std


def _positive(number: Any, subject: str) -> float:
    if not isinstance(number, Real) or not 0 < float(number) < math.inf:
        raise ArgumentError(f"{subject} a finite number above 0, not {number!r}")
    return float(number)


def _one_side(given: Any, name: str, default: float) -> float:
    if given is None:
        return default
    is_infinite = isinstance(given, Real) and float(given) == math.inf
    return math.inf if is_infinite else _positive(given, f"{name} is infinity or")


def _choice(a: Any, backend: str) -> BackendChoice:
    ranked_dtype(a.dtype)
    return BackendChoice(backend, a.size)


def _results(a: Any, where: Any, how: Statistic, keepdims: bool) -> list[Any]:
    if isinstance(a, np.ndarray):
        given = InMemory(a, where)
        found = how.of(given.values, given.mask, threads_for(a.size))
        found = np.expand_dims(found, [1 + axis for axis in how.axes]) if keepdims else found
        return list(given.masked_at_nan(found))
    from daskproc.data.aligning import only_where
    from daskproc.data.reducing import labelled_result, unused_names
    from daskproc.ops.masks import masked_at_nan
    from daskproc.ops.robust.reduction import statistic

    made = masked_at_nan(statistic(only_where(a, where), how), a._mask_source is not None)
    (first,) = unused_names("statistic", a, 1)
    together = labelled_result(a, made, how.axes, keepdims, {first: how.width})
    return [together[number] for number in range(how.width)]
