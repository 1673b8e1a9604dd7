"""Subtracting one array from another, in a type that can hold the result."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.ops import folds, masks
from daskproc.ops.masks import Masked
from daskproc.sources import Cached, elementwise
from daskproc.sources.reduced import in_place_of


def difference(current: Masked, previous: Masked, tolerance: float) -> Masked:
    """Subtract arrays of one shape and type.

    Differences up to `tolerance` of the largest become 0.
    """
    dtype = _wide_enough(current.values.dtype)
    raw = elementwise(_subtract, [current.values, previous.values], dtype, 2 * dtype.itemsize)
    mask, axes = masks.either(raw.shape, current.mask, previous.mask), tuple(range(raw.ndim))
    if not tolerance or not raw.size:
        return Masked(raw, mask)
    sizes = elementwise(_finite_sizes, [raw], np.float64)
    largest = folds.extreme(Masked(sizes, mask), axes, is_least=False).values
    bound = in_place_of(Cached(largest, "the largest difference"), axes)
    return Masked(elementwise(partial(_zeroed, tolerance), [raw, bound], dtype, 9), mask)


def _wide_enough(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind in "iu":
        return np.dtype(np.float64 if dtype.itemsize == 8 else f"i{2 * dtype.itemsize}")
    return np.result_type(dtype, np.int8 if dtype.kind == "b" else np.float32)


def _subtract(one: NDArray[Any], other: NDArray[Any]) -> Any:
    with np.errstate(over="ignore", invalid="ignore"):
        if one.dtype.kind in "iu" and one.itemsize == 8:
            # No integer type holds every result, but the distance fits a uint64. Subtracting
            # before rounding keeps a small difference of two huge numbers exact.
            distance = np.subtract(np.maximum(one, other), np.minimum(one, other)).astype(np.uint64)
            return np.where(one < other, -1.0, 1.0) * distance
        return np.subtract(one, other, dtype=_wide_enough(one.dtype))


def _finite_sizes(block: NDArray[Any]) -> Any:
    with np.errstate(over="ignore"):
        sizes = np.abs(block).astype(np.float64)
    return np.where(np.isfinite(sizes), sizes, 0)


def _zeroed(tolerance: float, block: NDArray[Any], largest: NDArray[np.float64]) -> Any:
    with np.errstate(over="ignore"):
        return np.where(np.abs(block) <= tolerance * largest, block.dtype.type(0), block)
