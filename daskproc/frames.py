"""`Frames`: data seen through one pattern."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
from numpy.typing import ArrayLike, NDArray

from daskproc.errors import OutOfRangeError
from daskproc.patterns import FrameAxes
from daskproc.percentiles.api import percentile
from daskproc.plan import Plan

if TYPE_CHECKING:
    from daskproc.data import Data


@dataclass(frozen=True, eq=False, repr=False)
class Frames:
    """The frames of `data`, in the chunks that `plan` describes. Make it with `Data.frames`."""

    data: Data
    _axes: FrameAxes
    plan: Plan

    @cached_property
    def array(self) -> da.Array:
        """The data in its own axis order, in chunks of whole frames."""
        return self.data._source.to_dask(self.plan.chunks)

    def __len__(self) -> int:
        return self.plan.frames

    def __getitem__(self, number: int) -> NDArray[Any]:
        """Read one frame."""
        if not -len(self) <= operator.index(number) < len(self):
            raise OutOfRangeError(f"frame {number} is outside the {len(self)} frames")
        place = np.unravel_index(number % len(self), self._slice_lengths)
        index = dict(zip(self._axes.slices, place, strict=True))
        return self.data[tuple(index.get(a, slice(None)) for a in range(self.data.ndim))].compute()

    def percentile(self, q: ArrayLike, *, method: str = "linear", backend: str = "auto") -> Any:
        """The percentiles of each frame: a lazy array of shape (len(q), *slice lengths)."""
        return percentile(self.array, q, self._axes.core, method=method, backend=backend)

    def __repr__(self) -> str:
        core = ", ".join(f"{self.data.dims[a]}: {self.data.shape[a]}" for a in self._axes.core)
        return f"<Frames: {len(self)} of ({core}) {self.data.dtype}>"

    @property
    def _slice_lengths(self) -> tuple[int, ...]:
        return tuple(self.data.shape[axis] for axis in self._axes.slices)

    def _rows(self) -> da.Array:
        """The frames in order along a first axis: shape (frames, *core)."""
        ordered = self.array.transpose(self._axes.slices + self._axes.core)
        return ordered.reshape(len(self), *ordered.shape[len(self._axes.slices) :])

    def _row_coords(self) -> dict[str, NDArray[Any]]:
        """The value at each frame of every coordinate that runs along a slice axis."""
        places = np.indices(self._slice_lengths, sparse=True)
        by_dim = {self.data.dims[a]: at for a, at in zip(self._axes.slices, places, strict=True)}
        return {
            name: np.broadcast_to(coord.values[by_dim[coord.dim]], self._slice_lengths).ravel()
            for name, coord in self.data._coords.items()
            if coord.dim in by_dim
        }
