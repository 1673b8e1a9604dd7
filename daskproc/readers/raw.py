"""An array that lies in a file as it does in memory, and is read by offset, also at a URL."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.errors import ReadError
from daskproc.readers.files import Stamp, reading
from daskproc.readers.handles import handle
from daskproc.readers.runs import read_boxes


@dataclass(frozen=True)
class RawArray:
    """Values in C order from `offset` on. They are given in this machine's byte order.

    With `frame_bytes`, each position along the first axis begins that far after the one before.
    """

    file: Stamp
    offset: int
    shape: tuple[int, ...]
    stored_dtype: np.dtype[Any]
    frame_bytes: int | None = None

    def __post_init__(self) -> None:
        if min(self.shape, default=0) < 0:
            raise ReadError(f"{self.file.path} is damaged: no array has the shape {self.shape}")
        size = math.prod(self.shape) * self.dtype.itemsize
        if size and self.frame_bytes:
            size = (self.shape[0] - 1) * self.frame_bytes + size // self.shape[0]
        if size and self.offset + size > self.file.size:
            raise ReadError(
                f"{self.file.path} is truncated: it should have {self.offset + size:,} bytes"
            )

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.stored_dtype.newbyteorder("=")

    @property
    def storage_chunk(self) -> tuple[int, ...]:
        return (1,) * len(self.shape)

    @property
    def files(self) -> tuple[str, ...]:
        return (self.file.path,)

    def read(self, box: tuple[slice, ...]) -> NDArray[Any]:
        """One slice, with a positive step, along each axis."""
        shape = self.shape
        ranges = tuple(range(size)[part] for size, part in zip(shape, box, strict=True))
        out, starts = np.empty(tuple(map(len, ranges)), self.dtype), np.array([self.offset])
        if not out.size:
            return out
        if self.frame_bytes:
            starts = self.offset + self.frame_bytes * np.array(ranges[0])
            shape, ranges = shape[1:], ranges[1:]
        shape, ranges = shape or (1,), ranges or (range(1),)
        blocks = out.reshape(len(starts), *map(len, ranges))
        with self.file.unchanged(), reading(self.file.path):
            read_boxes(handle(self.file, is_kept=False), starts, shape, ranges, blocks)
        if self.dtype != self.stored_dtype:  # a cast in place is vectorised, unlike `byteswap`
            flat = out.reshape(-1)
            flat[...] = flat.view(self.stored_dtype)
        return out

    __getitem__ = read

    def load(self) -> NDArray[Any]:
        return self.read((slice(None),) * len(self.shape))


class WithMask:
    """An array in a file whose slices are masked by `find_mask(box, values)`."""

    def __init__(self, array: Any, find_mask: Callable[[Any, NDArray[Any]], NDArray[Any]]) -> None:
        self._array, self._find_mask = array, find_mask
        self.shape, self.dtype = array.shape, array.dtype
        self.chunks = getattr(array, "chunks", None)

    def __getitem__(self, box: tuple[slice, ...]) -> NDArray[Any]:
        values = self._array[box]
        return np.ma.masked_array(values, self._find_mask(box, values))
