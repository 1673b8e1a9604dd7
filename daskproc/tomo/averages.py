"""One image from a stack of flats or darks."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from daskproc.data import Data, default_dims
from daskproc.percentiles.api import median
from daskproc.plan import Chunks, Layout, plan_chunks
from daskproc.reslice import Route, regroup
from daskproc.settings import resources
from daskproc.sources import Picks, Source

METHODS = ("median", "mean")


@dataclass(frozen=True, eq=False)
class AverageSource(Source):
    """The median or mean of `stack` along its first axis, as float64.

    A selection reaches down to the stack, so one sinogram needs just one row of each flat.
    """

    stack: Source
    method: str
    backend: str
    keeps_axis: bool = True  # with length 1

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float64)

    @property
    def layout(self) -> Layout:
        shape = (1,) * self.keeps_axis + self.stack.shape[1:]
        return Layout(shape, self.dtype.itemsize, (1,) * len(shape), self.dtype.itemsize)

    def select(self, picks: Picks) -> Source:
        stack = self.stack.select((range(self.stack.shape[0]), *picks[self.keeps_axis :]))
        keeps_axis = self.keeps_axis and not isinstance(picks[0], int)
        return replace(self, stack=stack, keeps_axis=keeps_axis)

    def to_dask(self, chunks: Chunks) -> da.Array:
        if not all(self.shape):
            return da.empty(self.shape, dtype=self.dtype, chunks=chunks)
        if self.method == "median":
            stack = Data(self.stack, default_dims(len(self.stack.shape)))
            image = median(stack, axis=0, backend=self.backend).astype(self.dtype)
        else:
            meta = np.empty((0,) * (len(self.stack.shape) - 1), self.dtype)
            image = self.stack.to_dask(self._columns).map_blocks(_mean, drop_axis=0, meta=meta)
        return regroup(image[None] if self.keeps_axis else image, chunks)

    def route(self, chunks: Chunks) -> Route:
        return self.stack.route(self._columns)

    def recipe(self) -> tuple[Any, ...]:
        return self.stack, self.method, self.keeps_axis

    @property
    def _columns(self) -> Chunks:
        """Chunks that hold all values of their pixels."""
        return plan_chunks(self.stack.layout, (0,), resources()).chunks


def _mean(stack: NDArray[Any]) -> NDArray[np.float64]:
    # NumPy's own order of summing depends on the shape of the chunk.
    total = np.zeros(stack.shape[1:])
    for image in stack:
        total += image
    return total / len(stack)
