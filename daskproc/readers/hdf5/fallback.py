"""Reading through h5py, with a check on each thing that HDF5 would pass off as zeros."""

from __future__ import annotations

import os
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from daskproc.errors import ReadError
from daskproc.readers.files import Stamp
from daskproc.readers.hdf5.tree import open_file

_OPEN_FILES_ON_WINDOWS = 8192  # its C library has no more descriptors


def read(path: str, name: str, box: tuple[slice, ...], has_raw_files: bool) -> NDArray[Any]:
    access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
    if has_raw_files:
        access.set_efile_prefix(os.fsencode(_raw_folder(path)))
    with open_file(path) as file:
        dataset = h5py.Dataset(h5py.h5d.open(file.id, os.fsencode(name), access))
        if file.driver == "fileobj" and (has_raw_files or dataset.is_virtual):
            raise OSError("HDF5 can follow its links only in a closed file on a local disk")
        try:
            return np.asarray(dataset[box])
        except OSError as error:
            raise OSError(_missing_filter(dataset) or f"it is corrupt: {error}") from error


def check_can_open(count: int) -> None:
    """HDF5 keeps each source of a virtual dataset open, and skips any that it cannot open."""
    limit = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else _OPEN_FILES_ON_WINDOWS
    if 0 < limit < 2 * count:
        raise OSError(
            f"HDF5 needs its {count} files open at once, and this process may open {limit} in "
            f"all; raise that with `ulimit -n {2 * count}`"
        )


def raw_files(creation: Any, path: str, name: str, size: int) -> tuple[Stamp, ...]:
    """The raw files that hold the `size` bytes of a dataset with external storage."""
    files = []
    for file, offset, most in map(creation.get_external, range(creation.get_external_count())):
        location, length = os.path.join(_raw_folder(path), os.fsdecode(file)), min(size, most)
        if length:
            if not os.path.isfile(location) or os.path.getsize(location) < offset + length:
                raise ReadError(f"{name} in {path} needs {location}, which is missing or truncated")
            files.append(Stamp.of(location))
        size -= length
    return tuple(files)


def _raw_folder(path: str) -> str:
    """HDF5 would look in the working folder, which changes, and differs between workers."""
    folder = os.path.dirname(path)
    return (os.environ.get("HDF5_EXTFILE_PREFIX") or folder).replace("${ORIGIN}", folder)


def _missing_filter(dataset: h5py.Dataset) -> str | None:
    creation = dataset.id.get_create_plist()
    for number, _, _, name in map(creation.get_filter, range(creation.get_nfilters())):
        if not h5py.h5z.filter_avail(number):
            label = f"{number} {name.decode(errors='replace')}".strip()
            return f"HDF5 filter {label} is missing; install its plugin and set HDF5_PLUGIN_PATH"
    return None
