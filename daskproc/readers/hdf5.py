"""Reading the values of an HDF5 dataset."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  (registers its filters in each process that reads)
import numpy as np
from numpy.typing import NDArray

from daskproc.errors import ReadError


@contextmanager
def open_file(path: str | os.PathLike[str]) -> Iterator[h5py.File]:
    try:
        # The chunk cache makes strided reads several times slower, and we never read twice.
        file = h5py.File(path, "r", rdcc_nbytes=0)
    except OSError as error:
        if os.path.isfile(path) and not h5py.is_hdf5(path):
            raise ReadError(f"{path} is not an HDF5 file; give a NeXus or HDF5 file") from error
        raise ReadError(f"cannot open {path}: {error}") from error
    with file:
        yield file


@dataclass(frozen=True)
class Hdf5Store:
    """A dataset, by the file that really holds it."""

    path: str
    dataset: str
    stamp: tuple[int, int]  # the file's size and time when it was opened
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    grain: tuple[int, ...]

    @classmethod
    def describe(cls, dataset: h5py.Dataset) -> Hdf5Store:
        path = os.path.abspath(dataset.file.filename)
        is_filtered = dataset.id.get_create_plist().get_nfilters() > 0
        grain = dataset.chunks if is_filtered else (1,) * dataset.ndim
        return cls(path, dataset.name, _stamp(path), dataset.shape, dataset.dtype, grain)

    def read(self, box: tuple[slice, ...]) -> NDArray[Any]:
        with open_file(self.path) as file:
            if _stamp(self.path) != self.stamp:
                raise ReadError(f"{self.path} has changed since it was opened; open it again")
            try:
                return np.asarray(file[self.dataset][box])
            except OSError as error:
                raise ReadError(f"cannot read {self.dataset} in {self.path}: {error}") from error


def _stamp(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns
