"""Sources for the arrays that callers bring."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import dask.array as da
import numpy as np

from daskproc.chunking import Chunks, Layout
from daskproc.errors import ArgumentError
from daskproc.fingerprints import Borrowed, Files, NoFingerprintError, encode
from daskproc.settings import Resources
from daskproc.sources.base import Block, Source
from daskproc.sources.origins import contents_of_graph, files_behind
from daskproc.sources.picks import Box, take


class Memory(Source):
    """A NumPy array, which is never copied whole."""

    title = "an array in memory"

    def __init__(self, values: Block, is_callers: bool = False) -> None:
        """The caller may change an array of theirs at any time. Nobody changes any other."""
        self.values, self.is_callers = values, is_callers
        super().__init__(values.shape, values.dtype)

    def apply(self, box: Box, *blocks: Block) -> Block:
        return take(self.values, box)

    def facts(self) -> Any:
        return "array", Borrowed(self.values, "inputs") if self.is_callers else self.values

    def _estimate(self) -> Layout:
        return Layout(self.shape, self.itemsize, (1,) * self.ndim, 0)


class DaskInput(Source):
    """A Dask array of the caller's. Only Dask can make it, and only in its own chunks."""

    title = "a Dask array"

    def __init__(self, array: da.Array) -> None:
        if math.isnan(sum(array.shape)):
            raise ArgumentError("the array's chunk sizes are unknown; call compute_chunk_sizes()")
        # Assigning to a Dask array changes it in place, but not its copy.
        self.array: Any = array.copy()
        super().__init__(array.shape, array.dtype)

    def facts(self) -> Any:
        """Dask's name for it covers neither the files that it reads nor the code that it runs."""
        functions, arrays = contents_of_graph(self.array)
        inputs = self.array.name, self.array.chunks, arrays, Files(sorted(self.files()))
        return Borrowed(inputs, "inputs"), Borrowed(functions, "code")

    def files(self) -> Iterable[str]:
        return files_behind(self.array)

    def _identify(self) -> None:
        """An array that was persisted has the same name, and another graph."""
        self.key, self.is_borrowed = f"{self.array.name}-{id(self.array.dask)}", True
        self.encoded = encode(Borrowed(self.key, "inputs"))

    def fixed_chunks(self, resources: Resources) -> Chunks:
        return tuple(tuple(map(int, sizes)) for sizes in self.array.chunks)

    def _estimate(self) -> Layout:
        storage_chunk = tuple(max(1, int(size)) for size in self.array.chunksize)
        return Layout(self.shape, self.itemsize, storage_chunk, 2 * self.itemsize)


class OpenStore:
    """An array of h5py, Zarr or xarray that the caller has opened. It may not fit in memory."""

    def __init__(self, array: Any) -> None:
        self.array, self.shape, self.dtype = array, tuple(array.shape), np.dtype(array.dtype)
        self.storage_chunk = array.chunks or (1,) * array.ndim

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(sorted(files_behind(self.array)))

    def read(self, box: tuple[slice, ...]) -> Block:
        return np.asarray(self.array[box])

    def __fingerprint__(self) -> Any:
        file = getattr(self.array, "file", None)
        # HDF5 may hold changes back, and xarray does not tell how it decodes an array.
        is_known = hasattr(self.array, "name") and getattr(file, "mode", "r") == "r"
        if not (self.files and is_known):
            raise NoFingerprintError("an input is an open array, which may change unnoticed")
        return Borrowed((self.array.name, self.shape, Files(self.files)), "inputs")
