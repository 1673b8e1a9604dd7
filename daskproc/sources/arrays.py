"""Sources for the arrays that callers bring."""

from __future__ import annotations

import math
import uuid
from dataclasses import dataclass, field, replace
from typing import Any

import dask.array as da
import h5py
import numpy as np
from dask.array.utils import meta_from_array
from dask.base import tokenize
from numpy.typing import NDArray

from daskproc.errors import ArgumentError
from daskproc.plan import Chunks, Layout
from daskproc.reslice import Route, choose_route, regroup
from daskproc.sources.base import Source, read_in_parts
from daskproc.sources.origins import files_behind
from daskproc.sources.picks import Pick, Picks, compose, is_list, take
from daskproc.sources.stored import StoredSource


def as_source(array: Any) -> Source:
    """The source behind `Data`, or one for a Dask, NumPy, h5py or Zarr array."""
    if isinstance(getattr(array, "_source", None), Source):
        return array._source
    if isinstance(array, h5py.Dataset) or hasattr(array, "store_path"):  # or a Zarr array
        return StoredSource.whole(_OpenStore(array))
    if not isinstance(array, da.Array):
        return MemorySource(array if np.ma.isMaskedArray(array) else np.asarray(array))
    if math.isnan(sum(array.shape)):
        raise ArgumentError("the array's chunk sizes are unknown; call compute_chunk_sizes()")
    # A filter can leave empty chunks, which Dask's own reshape and broadcasting mishandle.
    for axis, sizes in enumerate(array.chunks):
        if 0 in sizes and any(sizes):
            array = array.blocks[(slice(None),) * axis + (np.flatnonzero(sizes).tolist(),)]
    return ArraySource(array)


class _OpenStore:
    """An array in a file that the caller has opened. It may be far larger than memory."""

    def __init__(self, array: Any) -> None:
        self.array, self.name, self.files = array, uuid.uuid4().hex, files_behind(array)
        self.shape, self.dtype = array.shape, array.dtype
        self.grain = array.chunks or (1,) * array.ndim

    def read(self, box: tuple[slice, ...]) -> NDArray[Any]:
        return np.asarray(self.array[box])

    def __dask_tokenize__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class MemorySource(Source):
    """A NumPy array, which is never copied whole: chunks are views, unless a list picks them."""

    view: NDArray[Any]
    lists: Picks | None = None  # what is still to be taken from `view`
    # Hashing the contents for a name would cost more than most jobs.
    name: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.view.dtype

    @property
    def layout(self) -> Layout:
        shape, itemsize = tuple(map(len, self._picks)), self.view.itemsize
        return Layout(shape, itemsize, (1,) * len(shape), itemsize if self.lists else 0)

    def select(self, picks: Picks) -> MemorySource:
        box: list[Pick] = []
        rest: list[Pick] = []
        for pick in compose(self._picks, picks):
            if isinstance(pick, np.ndarray):
                box.append(range(pick.min(), pick.max() + 1))
                rest.append(pick - pick.min())
            else:
                box.append(pick)
                rest.extend([range(len(pick))] if isinstance(pick, range) else [])
        lists = tuple(rest) if any(map(is_list, rest)) else None
        return MemorySource(take(self.view, tuple(box)), lists, tokenize(self.name, picks))

    def to_dask(self, chunks: Chunks) -> da.Array:
        name = f"array-{tokenize(self.name, chunks)}"
        return read_in_parts(self, chunks, name, meta_from_array(self.view))

    def read(self) -> NDArray[Any]:
        return take(self.view, self.lists) if self.lists else self.view

    def recipe(self) -> tuple[Any, ...]:
        return self.view, self.lists

    def files(self) -> set[str]:
        return files_behind(self.view)

    @property
    def _picks(self) -> Any:
        return self.lists or tuple(map(range, self.view.shape))


@dataclass(frozen=True, eq=False)
class ArraySource(Source):
    """A Dask array, whose chunks can only be changed by moving data between them."""

    array: da.Array
    made_from: tuple[Any, ...] | None = None  # its recipe, if more is known than its name
    scratch_bytes: int = 0  # what making the array needs

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.array.dtype)

    @property
    def layout(self) -> Layout:
        grain = tuple(max(1, int(size)) for size in self.array.chunksize)
        return Layout(self.array.shape, self.array.itemsize, grain, 2 * self.array.itemsize)

    def select(self, picks: Picks) -> Source:
        return replace(self, array=take(self.array, picks), made_from=(self.recipe(), picks))

    def to_dask(self, chunks: Chunks) -> da.Array:
        return regroup(self.array, chunks)

    def route(self, chunks: Chunks) -> Route:
        route = choose_route(self.array.chunks, chunks, self.array.itemsize)
        return route.after(Route(scratch_bytes=self.scratch_bytes))

    def recipe(self) -> tuple[Any, ...]:
        return self.made_from or (self.array.name,)

    def files(self) -> set[str]:
        return super().files() | files_behind(self.array)
