"""What a caller asked for, and NumPy's rules for turning it into ranks and then into results."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from daskproc.arrays import refuse_units
from daskproc.errors import ArgumentError, ArgumentTypeError, OutOfRangeError, warn

# Hyndman and Fan's plotting positions (alpha, beta), from "Sample Quantiles in Statistical
# Packages" (1996), under NumPy's names.
_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_ROUNDINGS: dict[str, Any] = {"lower": np.floor, "higher": np.ceil, "nearest": np.around}
_DISCRETE = ("inverted_cdf", "closest_observation", *_ROUNDINGS)
METHODS = ("linear", "midpoint", "averaged_inverted_cdf", *_PLOTTING_POSITIONS, *_DISCRETE)
MOST_REMEMBERED = 128  # quantiles in a request that is kept for the next call
_PLAIN_LEVELS = {int, float, type(None)}
_RANK_ROUNDING = 2.0**-50  # relative: what the few operations that give a rank can be off by


class Ranks(NamedTuple):
    """Each result lies `weight` of the way from the element at rank `lower` to that at `upper`.

    The shapes are (quantiles, 1) if the slices share a count, and else (quantiles, slices).
    """

    lower: NDArray[np.int64]
    upper: NDArray[np.int64]
    weight: NDArray[Any] | None  # None: the element at `lower` is the result


@dataclass(frozen=True, eq=False)
class Request:
    quantiles: NDArray[Any]  # flattened
    shape: tuple[int, ...]  # of `q` as given
    method: str  # one of METHODS, or "median"
    skip_nan: bool
    dtype: np.dtype[Any]  # of the result
    # The caller marks the slices that have nothing left, so they need no warning and no NaN.
    is_quiet: bool = False
    # From the elements that are ranked to the values that they stand for, in the same order.
    unpack: Callable[[NDArray[Any]], NDArray[Any]] | None = None

    def positions(self, counts: NDArray[np.int64]) -> Ranks:
        """Where the quantiles lie in slices of `counts` elements. An empty one gets rank 0."""
        last = np.maximum(counts, 1)[None, :] - 1
        if self.method == "median":
            lower = last // 2
            return Ranks(lower, last - lower if np.count_nonzero(last & 1) else lower, None)
        index, weight = _fractional_rank(self.method, self.quantiles[:, None], last)
        floor = np.floor(index).astype(np.int64)
        lower = np.minimum(np.maximum(floor, 0), last)
        if weight is None:
            return Ranks(lower, lower, None)
        return Ranks(lower, np.minimum(np.maximum(floor + 1, 0), last), weight)

    def combine(self, lower: NDArray[Any], upper: NDArray[Any], at: Ranks) -> NDArray[Any]:
        """The results, given the elements at the ranks of `at`, yet to be cast to `dtype`."""
        if self.unpack:
            lower, upper = self.unpack(lower), self.unpack(upper)
        if at.weight is None:
            return lower if at.upper is at.lower else _mean(lower, upper)
        with np.errstate(over="ignore", invalid="ignore"):
            return _interpolate(lower, upper, at.lower, at.weight, self.dtype)

    def of_nothing(self, shape: tuple[int, ...], axes: tuple[int, ...]) -> NDArray[Any]:
        """The (quantiles, slices) results for an array, or a `q`, without elements."""
        if not (self.skip_nan or self.method == "median") and not all(shape[a] for a in axes):
            raise OutOfRangeError(f"there are no elements along the axes {axes} of shape {shape}")
        slices = math.prod(size for axis, size in enumerate(shape) if axis not in axes)
        result = np.empty((len(self.quantiles), slices), self.dtype)
        if result.size:
            result = result if self.dtype.kind == "f" else result.astype(np.float64)
            self.mark_empty(result, np.ones(slices, bool))
        return result

    def mark_empty(self, result: NDArray[Any], empty: NDArray[np.bool_]) -> None:
        """Set to NaN the results of slices that had no elements left."""
        if not empty.any():
            return
        if self.is_quiet:
            result[:, empty] = np.nan if result.dtype.kind == "f" else 0
            return
        if result.dtype.kind != "f":
            raise ArgumentError(
                f"a slice has no unmasked elements, and {result.dtype} has no NaN to say so; "
                "use an interpolating method, or convert the data to floats"
            )
        warn("All-NaN slice encountered", RuntimeWarning)
        result[:, empty] = np.nan


@cache
def ranked_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The native type in which elements are ranked: complex numbers by their amplitude."""
    if dtype.kind == "c":
        return np.dtype(np.finfo(dtype).dtype).newbyteorder("=")
    if dtype.kind not in "biuf":
        raise ArgumentTypeError(f"percentiles need numbers, not {dtype}")
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("=")


def make_request(
    dtype: np.dtype[Any], q: ArrayLike | None, scale: int, method: str, skip_nan: bool
) -> Request:
    """Check the arguments. `q` runs from 0 to `scale`; None asks for the median."""
    given: Any = q
    given = tuple(given) if type(given) is list else given
    types = tuple(map(type, given)) if type(given) is tuple else (type(given),)
    if type(method) is str and len(types) <= MOST_REMEMBERED and set(types) <= _PLAIN_LEVELS:
        return _remembered(dtype, given, types, scale, method, skip_nan)
    return _checked(dtype, q, scale, method, skip_nan)


@lru_cache(64)
def _remembered(
    dtype: np.dtype[Any], q: Any, types: tuple[type, ...], scale: int, method: str, skip_nan: bool
) -> Request:
    """Checking takes longer than a small selection. `types` tells a `q` of 1 from one of 1.0."""
    return _checked(dtype, list(q) if type(q) is tuple else q, scale, method, skip_nan)


def _checked(
    dtype: np.dtype[Any], q: ArrayLike | None, scale: int, method: str, skip_nan: bool
) -> Request:
    sample = np.zeros(2, dtype if dtype.kind in "biuf" else ranked_dtype(dtype))
    if q is None:
        return Request(np.array([0.5]), (), "median", skip_nan, np.median(sample).dtype)
    if method not in METHODS:
        raise ArgumentError(f"unknown method {method!r}; use one of {', '.join(METHODS)}")
    refuse_units(q, "q")
    given = np.asarray(q)
    if given.dtype.kind not in "biuf":
        raise ArgumentTypeError(f"q must be real numbers, not {q!r}")
    if given.ndim > 2:
        raise ArgumentError(f"q has {given.ndim} dimensions; like NumPy, use at most 2")
    if not ((given >= 0) & (given <= scale)).all():
        name = "Percentiles" if scale == 100 else "Quantiles"
        raise ArgumentError(f"{name} must be in the range [0, {scale}], not {q}")
    quantiles = np.asarray(given / 100 if scale == 100 else given)
    # NumPy's promotion rules depend on q's type and on its own version, so ask it.
    numpy_function: Any = np.percentile if scale == 100 else np.quantile
    try:
        result = numpy_function(sample, q if type(q) in (int, float) else given, method=method)
    except TypeError as error:
        raise ArgumentTypeError(f"method {method!r} cannot interpolate {dtype}") from error
    native = result.dtype.newbyteorder("=")
    return Request(quantiles.ravel(), given.shape, method, skip_nan, native)


def _fractional_rank(
    method: str, q: NDArray[Any], last: NDArray[np.int64]
) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """The rank of `q` among ranks 0 to `last`, and the weight of the next element, if any.

    The arithmetic follows NumPy's to the operation: one rounding can change the element chosen.
    """
    if q.dtype.kind != "f" and method == "linear":
        return last * q.astype(np.int64), None
    if q.dtype.kind != "f":
        q = q.astype(np.float64)
    # NumPy works in q's precision. Where that cannot even hold the count, it picks wrong elements.
    if q.itemsize < 8 and (is_long := last >= 2 << np.finfo(q.dtype).nmant).any():
        index, weight = _fractional_rank(method, q.astype(np.float64), last)
        short, share = _fractional_rank(method, q, np.where(is_long, 0, last))
        if weight is not None and share is not None:
            weight = np.where(is_long, weight, share)
        return np.where(is_long, index, short), weight
    count, span = (last + 1).astype(q.dtype), last.astype(q.dtype)
    if method in _ROUNDINGS:
        return _ROUNDINGS[method](span * q), None
    if method == "inverted_cdf":
        return np.ceil(count * q - 1), None
    if method == "closest_observation":
        index = count * q - 1 - 0.5
        stays = (index % 1 == 0) & (index % 2 == 1)
        return np.floor(index) + ~stays, None
    if method == "midpoint":
        return span * q, np.where(span * q % 1 == 0, 0.0, 0.5)
    if method == "averaged_inverted_cdf":
        index = count * q - 1
        return index, np.where(index % 1 == 0, 0.5, 1.0)
    if method == "linear":
        index = span * q
    else:
        alpha, beta = _PLOTTING_POSITIONS[method]
        index = count * q + (alpha + q * (1 - alpha - beta)) - 1
    return index, index - np.floor(index)


def _interpolate(
    lower: NDArray[Any],
    upper: NDArray[Any],
    rank: NDArray[np.int64],
    weight: NDArray[Any],
    dtype: np.dtype[Any],
) -> NDArray[Any]:
    gap = upper - lower
    if gap.dtype.kind == "i":  # the gap can wrap, but always fits the unsigned type
        gap = gap.view(f"u{gap.itemsize}")
    # Starting from the nearer end keeps the result between the two. As in NumPy, each share is
    # rounded to the result's type only once it is worked out.
    ahead, behind = weight.astype(dtype), (1 - weight).astype(dtype)
    if (is_near := weight < 0.5).all():
        result = lower + gap * ahead
    elif not is_near.any():
        result = upper - gap * behind
    else:
        result = np.where(is_near, lower + gap * ahead, upper - gap * behind)
    if gap.dtype.kind == "f" and not (is_finite := np.isfinite(gap)).all():
        result = np.where(is_finite, result, _across_infinite_gap(lower, upper, rank, weight))
    return result.astype(dtype, copy=False)


def _across_infinite_gap(
    lower: NDArray[Any], upper: NDArray[Any], rank: NDArray[np.int64], weight: NDArray[Any]
) -> NDArray[Any]:
    """Interpolate where an end is infinite, or the gap overflows.

    The 7th percentile of 101 values comes out at rank 7.000000000000001. It is on an element all
    the same, and an infinite neighbour must have no share in it.
    """
    weight, slack = weight.astype(np.promote_types(weight.dtype, "f8")), (rank + 2) * _RANK_ROUNDING
    is_lower, is_upper = (weight <= slack) | (lower == upper), 1 - weight <= slack
    return np.select([is_lower, is_upper], [lower, upper], lower * (1 - weight) + upper * weight)


def _mean(lower: NDArray[Any], upper: NDArray[Any]) -> NDArray[Any]:
    wide = np.promote_types(lower.dtype, np.float32)  # exact for integers of up to 16 bits
    if lower.dtype.kind != "f":
        return np.add(lower, upper, dtype=wide) * 0.5
    with np.errstate(over="ignore", invalid="ignore"):
        result: NDArray[Any] = np.add(lower, upper, dtype=wide) * 0.5
        if np.count_nonzero(is_infinite := np.isinf(result)):
            result = np.where(is_infinite, lower / 2 + upper / 2, result)
    return result
