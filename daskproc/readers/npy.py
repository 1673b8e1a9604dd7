"""NumPy's .npy files, memory-mapped."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.data import Data, default_dims
from daskproc.errors import ReadError
from daskproc.readers.contents import check_numeric
from daskproc.readers.files import Stamp
from daskproc.sources import StoredSource

# Mapped pages count as the process's memory, so a strided read maps only this much at a time.
_MAPPED_BYTES = 16 << 20


@dataclass(frozen=True)
class NpyStore:
    file: Stamp
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_fortran: bool

    @property
    def grain(self) -> tuple[int, ...]:
        return (1,) * len(self.shape)

    @property
    def files(self) -> tuple[str, ...]:
        return (self.file.path,)

    def read(self, box: tuple[slice, ...]) -> NDArray[Any]:
        out = np.empty(
            [len(range(n)[part]) for n, part in zip(self.shape, box, strict=True)], self.dtype
        )
        shape, target = self.shape or (1,), np.atleast_1d(out)
        if self.is_fortran:
            shape, box, target = shape[::-1], box[::-1], target.T
        rows, row_bytes = (
            range(shape[0])[box[0] if box else slice(None)],
            math.prod(shape[1:]) * out.itemsize,
        )
        most = max(1, _MAPPED_BYTES // (row_bytes * rows.step))
        with self.file.unchanged():
            for at in range(0, len(rows), most):
                part = rows[at : at + most]
                mapped = np.memmap(self.file.path, self.dtype, "r", self.offset, shape)
                target[at : at + most] = mapped[(slice(part.start, part.stop, part.step), *box[1:])]
        return out


def open_data(path: str) -> Data:
    file = Stamp.of(path)
    try:
        mapped = np.lib.format.open_memmap(path, "r")
    except (ValueError, TokenError) as error:
        cause = "the file is truncated" if "mmap length" in str(error) else error
        raise ReadError(f"cannot open {path}: {cause}") from error
    check_numeric(mapped.dtype, path)
    store = NpyStore(file, mapped.offset, mapped.shape, mapped.dtype, not mapped.flags.c_contiguous)
    return Data(StoredSource.whole(store), default_dims(mapped.ndim), name=os.path.basename(path))
