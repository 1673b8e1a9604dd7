"""Finding the files that an array or a Dask graph reads, so that no sink replaces them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import dask.array as da
import h5py
import numpy as np
from dask.blockwise import Blockwise
from dask.task_spec import DataNode

from daskproc.sources.base import Source


def files_behind(array: Any) -> set[str]:
    """The files of a source, a graph, or a memory-mapped, h5py or Zarr array, or a view of one."""
    if isinstance(array, da.Array):
        found = (item for layer in array.dask.layers.values() for item in _arguments(layer))
        return set().union(*map(files_behind, found))
    if isinstance(array, DataNode):
        return files_behind(array.value)
    if isinstance(array, np.memmap) and array.filename:
        return {str(array.filename)}
    if isinstance(array, np.ndarray):
        return files_behind(array.base)
    if isinstance(array, h5py.Dataset):
        return {array.file.filename} if array else set()
    if isinstance(source := getattr(array, "source", None), Source):
        return source.files()
    store = getattr(array, "store", None)  # Zarr's own for a folder, or the one through fsspec
    root = getattr(store, "root", None) or getattr(store, "path", None)
    return {str(root)} if root else set()


def _arguments(layer: Mapping[Any, Any]) -> Iterator[Any]:
    """Where `from_array` and our own reads keep what they read from."""
    if isinstance(layer, Blockwise):
        yield from (item for item, index in layer.indices if index is None)
        yield from layer.io_deps.values()
    elif getattr(layer, "is_materialized", bool)():
        yield from layer.values()
