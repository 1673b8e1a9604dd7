"""The source for one array less another, in a type that holds the result."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from daskproc.plan import Chunks, Layout
from daskproc.reslice import Route
from daskproc.sources import Picks, Source


@dataclass(frozen=True, eq=False)
class Subtraction(Source):
    """`current - previous`, which have one shape and one type."""

    current: Source
    previous: Source

    @property
    def dtype(self) -> np.dtype[Any]:
        return _wide_enough(self.current.dtype)

    @property
    def layout(self) -> Layout:
        one, other, itemsize = self.current.layout, self.previous.layout, self.dtype.itemsize
        return replace(
            max(one, other, key=lambda layout: np.prod(layout.grain)),
            itemsize=itemsize,
            working_bytes=one.working_bytes + other.working_bytes + 3 * itemsize,
            fixed_bytes=max(one.fixed_bytes, other.fixed_bytes),
        )

    def select(self, picks: Picks) -> Subtraction:
        return Subtraction(self.current.select(picks), self.previous.select(picks))

    def to_dask(self, chunks: Chunks) -> da.Array:
        return subtracted(self.current.to_dask(chunks), self.previous.to_dask(chunks))

    def route(self, chunks: Chunks) -> Route:
        return self.current.route(chunks).after(self.previous.route(chunks))

    def recipe(self) -> tuple[Any, ...]:
        return self.current, self.previous


def subtracted(current: da.Array, previous: da.Array) -> da.Array:
    """The difference of two arrays with the same chunks."""
    meta = _subtract(np.asanyarray(current._meta), np.asanyarray(previous._meta))
    return da.map_blocks(_subtract, current, previous, meta=meta, token="diff")


def _wide_enough(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind in "iu":
        return np.dtype(np.float64 if dtype.itemsize == 8 else f"i{2 * dtype.itemsize}")
    return np.result_type(dtype, np.int8 if dtype.kind == "b" else np.float32)


def _subtract(current: NDArray[Any], previous: NDArray[Any]) -> NDArray[Any]:
    one, other = np.asarray(current), np.asarray(previous)
    with np.errstate(over="ignore", invalid="ignore"):
        if one.dtype.kind in "iu" and one.itemsize == 8:
            # No integer type holds every result, but the distance fits a uint64. Subtracting
            # before rounding keeps a small difference of two huge numbers exact.
            distance = np.subtract(np.maximum(one, other), np.minimum(one, other)).astype(np.uint64)
            result = np.where(one < other, -1.0, 1.0) * distance
        else:
            result = np.subtract(one, other, dtype=_wide_enough(one.dtype))
    if np.ma.isMaskedArray(current) or np.ma.isMaskedArray(previous):
        return np.ma.masked_array(
            result, np.ma.getmaskarray(current) | np.ma.getmaskarray(previous)
        )
    return np.asarray(result)
