"""A local file from which any number of threads read by offset."""

from __future__ import annotations

import errno
import os
import weakref
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from daskproc.storage import system, windows


class Reader:
    """The file that was at `path` when this was made.

    It stays open for as long as anything holds this object. On Windows that would keep everybody
    from replacing it, so there each call opens it again, and `descriptor` is None.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = path
        descriptor = system.open_descriptor(path, os.O_RDONLY)
        close = weakref.finalize(self, os.close, descriptor)
        self.status = os.fstat(descriptor)
        self.descriptor = None if windows.RULES_APPLY else descriptor
        if self.descriptor is None:
            close()

    def read(self, offset: int, size: int) -> bytes:
        """Fewer bytes than `size` mean that the file ends there."""
        if self.descriptor is not None and hasattr(os, "pread"):
            return os.pread(self.descriptor, size, offset)
        buffer = bytearray(size)
        return bytes(buffer[: self.read_into(offset, buffer)])

    def read_into(self, offset: int, buffer: Any) -> int:
        """Fill a buffer of bytes as far as the file reaches, and return how many it got."""
        if self.descriptor is not None:
            return system.read_into(self.descriptor, offset, buffer)
        return self.read_runs([(offset, buffer)])

    def read_runs(self, runs: Iterable[tuple[int, Any]]) -> int:
        """Do `read_into` for each offset and buffer, and return how many bytes they got in all."""
        descriptor = self._reopened() if self.descriptor is None else self.descriptor
        try:
            return sum(system.read_into(descriptor, offset, buffer) for offset, buffer in runs)
        finally:
            if self.descriptor is None:
                os.close(descriptor)

    def _reopened(self) -> int:
        with suppress(FileNotFoundError):
            descriptor = system.open_descriptor(self._path, os.O_RDONLY)
            if os.path.samestat(os.fstat(descriptor), self.status):
                return descriptor
            os.close(descriptor)
        raise OSError(errno.ESTALE, "it has changed since it was opened; open it again")
