"""NumPy's .npy files. They are read by offset: a mapped file that shrinks kills the process."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from daskproc.data import Data, default_dims
from daskproc.places import is_url, name_of
from daskproc.readers.contents import Opening, check_numeric, refuse_dataset
from daskproc.readers.files import Stamp, reading
from daskproc.readers.handles import Stream
from daskproc.readers.limits import MAX_AXES
from daskproc.readers.raw import RawArray
from daskproc.readers.reordered import ReorderedStore
from daskproc.sources import Store, Stored

_MAX_HEADER_BYTES = 10_000  # NumPy's own limit, which it applies only after reading the header


class NpyStore(RawArray):
    """Its values keep the byte order of the file, as those of `numpy.load` do."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.stored_dtype


def open_data(path: str, opening: Opening) -> Data:
    refuse_dataset(path, opening)
    stamp = Stamp.of(path)
    with reading(path), Stream(stamp) as file:
        shape, is_fortran, dtype = _header(file)
        check_numeric(dtype, path)
        if len(shape) > MAX_AXES:
            raise ValueError(f"no array has the shape {shape}")
        offset = file.tell()
    store: Store = NpyStore(stamp, offset, shape[::-1] if is_fortran else shape, dtype)
    if is_fortran:
        store = ReorderedStore(store, tuple(reversed(range(len(shape)))))
    return Data(Stored(store, is_url(path)), default_dims(len(shape)), name=name_of(path))


def _header(file: Any) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    major, _ = np.lib.format.read_magic(file)
    if major not in (1, 2, 3):
        raise ValueError(f"version {major} of the format is unknown")
    width = 2 if major == 1 else 4
    if (size := int.from_bytes(file.read(width), "little")) > _MAX_HEADER_BYTES:
        raise ValueError(f"its header has {size:,} bytes, and may have {_MAX_HEADER_BYTES:,}")
    file.seek(-width, os.SEEK_CUR)
    if major == 1:
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)  # 3 differs only in the names of fields
