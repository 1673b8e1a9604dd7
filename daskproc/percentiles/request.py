"""What a caller asked for, and NumPy's rules for turning it into ranks and then into results."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from daskproc.errors import ArgumentError, ArgumentTypeError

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


class Positions(NamedTuple):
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

    def positions(self, counts: NDArray[np.int64]) -> Positions:
        """Where the quantiles lie in slices of `counts` elements. An empty one gets rank 0."""
        last = np.maximum(counts, 1)[None, :] - 1
        if self.method == "median":
            lower = last // 2
            return Positions(lower, (last + 1) // 2 if (last % 2).any() else lower, None)
        index, weight = _fractional_rank(self.method, self.quantiles[:, None], last)
        floor = np.floor(index).astype(np.int64)
        lower = np.clip(floor, 0, last)
        if weight is None:
            return Positions(lower, lower, None)
        return Positions(lower, np.clip(floor + 1, 0, last), weight)

    def combine(self, lower: NDArray[Any], upper: NDArray[Any], at: Positions) -> NDArray[Any]:
        """The results, given the elements at the ranks of `at`, yet to be cast to `dtype`."""
        with np.errstate(over="ignore", invalid="ignore"):
            if self.method == "median":
                return _mean(lower, upper, at)
            if at.weight is None:
                return lower
            return _interpolate(lower, upper, at.weight.astype(self.dtype), self.dtype)

    def mark_empty(self, result: NDArray[Any], empty: NDArray[np.bool_]) -> None:
        """Set to NaN the results of slices that had no elements left."""
        if not empty.any():
            return
        if result.dtype.kind != "f":
            raise ArgumentError(
                f"a slice has no unmasked elements, and {result.dtype} has no NaN to say so; "
                "use an interpolating method, or convert the data to floats"
            )
        warnings.warn("All-NaN slice encountered", RuntimeWarning, stacklevel=2)
        result[:, empty] = np.nan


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
    sample = np.zeros(2, dtype if dtype.kind in "biuf" else ranked_dtype(dtype))
    if q is None:
        return Request(np.array([0.5]), (), "median", skip_nan, np.median(sample).dtype)
    if method not in METHODS:
        raise ArgumentError(f"unknown method {method!r}; use one of {', '.join(METHODS)}")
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
    return Request(quantiles.ravel(), given.shape, method, skip_nan, result.dtype)


def _fractional_rank(
    method: str, q: NDArray[Any], last: NDArray[np.int64]
) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """The rank of `q` among ranks 0 to `last`, and the weight of the next element, if any.

    The arithmetic follows NumPy's to the operation: one rounding can change the element chosen.
    """
    if q.dtype.kind != "f" and method == "linear":
        return last * q.astype(np.int64), None
    # NumPy works in q's precision. Where that cannot even hold the count, it picks wrong elements.
    if q.dtype.kind != "f" or last.max() >= 2 << np.finfo(q.dtype).nmant:
        q = q.astype(np.promote_types(q.dtype, np.float64))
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
    lower: NDArray[Any], upper: NDArray[Any], weight: NDArray[Any], dtype: np.dtype[Any]
) -> NDArray[Any]:
    gap = upper - lower
    if gap.dtype.kind == "i":  # the gap can wrap, but always fits the unsigned type
        gap = gap.view(f"u{gap.itemsize}")
    # Starting from the nearer end keeps the result between the two.
    result = np.where(weight < 0.5, lower + gap * weight, upper - gap * (1 - weight))
    if gap.dtype.kind == "f" and not np.isfinite(gap).all():
        overflowed = np.isinf(gap) & np.isfinite(lower) & np.isfinite(upper)
        result = np.where(overflowed, lower * (1 - weight) + upper * weight, result)
    return result.astype(dtype, copy=False)


def _mean(lower: NDArray[Any], upper: NDArray[Any], at: Positions) -> NDArray[Any]:
    if at.upper is at.lower:
        return lower
    wide = np.promote_types(lower.dtype, np.float32)  # exact for integers of up to 16 bits
    result: NDArray[Any] = np.add(lower, upper, dtype=wide)
    result *= 0.5
    if lower.dtype.kind == "f" and not np.isfinite(result).all():
        result = np.where(np.isinf(result), lower / 2 + upper / 2, result)
    return result
