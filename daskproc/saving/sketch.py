"""A file in memory, in which a library lays an output out, without its values.

HDF5 may crash after a write to a disk has failed, and tifffile can miss the failure.
"""

from __future__ import annotations

import io
from typing import Any


class Sketch(io.RawIOBase):
    """Keeps what is written, except for the blank chunks that HDF5 writes when it makes room."""

    def __init__(self) -> None:
        self.runs: list[tuple[int, bytes]] = []
        self.size = self._position = 0
        self.blank_size: int | None = None  # of a chunk, while the dataset is being made

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def truncate(self, size: int | None = None) -> int:
        self.size = self._position if size is None else size
        return self.size

    def write(self, data: Any) -> int:
        view = memoryview(data)
        # HDF5's own structures start with a signature or an address.
        if len(view) != self.blank_size or any(view[:8]):
            self.runs.append((self._position, bytes(view)))
        self._position += len(view)
        self.size = max(self.size, self._position)
        return len(view)

    def readinto(self, buffer: Any) -> int:
        view, start = memoryview(buffer).cast("B"), self._position
        view[:] = bytes(len(view))
        for offset, run in self.runs:
            low, high = max(start, offset), min(start + len(view), offset + len(run))
            if low < high:
                view[low - start : high - start] = run[low - offset : high - offset]
        self._position += len(view)
        return len(view)
