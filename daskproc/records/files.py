"""Open data files.

They are never memory-mapped, so a file that shrinks gives an error, not a crash.
"""

from __future__ import annotations

import io
import stat
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from daskproc.errors import MissingFileError, ReadError
from daskproc.places import Url
from daskproc.records import metadata
from daskproc.records.header import LENGTH, most_page_text
from daskproc.storage.reading import Reader

_MOST_OPEN_FILES = 64


class File:
    """A shard's file, which threads share."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._reader = Reader(path)
        except FileNotFoundError:
            raise MissingFileError(f"the shard {path} is missing") from None
        except OSError as error:
            raise ReadError(f"cannot open {path}: {error.strerror}") from error
        self.status = self._reader.status
        if not stat.S_ISREG(self.status.st_mode):
            raise ReadError(f"{path} is not a regular file")

    def read(self, start: int, stop: int) -> bytes:
        try:
            data = self._reader.read(start, stop - start)
        except OSError as error:
            raise self._unreadable(error) from error
        if len(data) != stop - start:
            raise ReadError(f"{self.path} is cut short")
        return data

    def read_into(self, buffer: memoryview, start: int) -> None:
        try:
            size = self._reader.read_into(start, buffer)
        except OSError as error:
            raise self._unreadable(error) from error
        if size != len(buffer):
            raise ReadError(f"{self.path} is cut short")

    def header_text(self, shard_size: int) -> bytes:
        """The JSON that the file starts with. If that is too long, raise a ValueError."""
        size = self.status.st_size
        start = self.read(0, min(size, LENGTH.size + 1))
        if start[LENGTH.size :] == b"{":
            stop = LENGTH.size + LENGTH.unpack_from(start)[0]
            if stop <= size:
                metadata.check_length(stop - LENGTH.size, most_page_text(shard_size))
                if self.read(stop - 1, stop) != b"\0":  # or the length leads into a hole
                    return self.read(LENGTH.size, stop)
        if self.read(max(0, size - 7), size) == b"ENCRYPT":
            raise ReadError(f"{self.path} is encrypted; decrypt it with MindSpore")
        raise ReadError(f"{self.path} is not a MindRecord file, or its header is damaged")

    def _unreadable(self, error: OSError) -> ReadError:
        return ReadError(f"cannot read {self.path}: {error.strerror}")


class RemoteFile(File):
    def __init__(self, url: Url) -> None:
        self.url, self.path = url, url  # type: ignore[assignment]
        size, version = url.state()
        self.status = SimpleNamespace(st_size=size, st_mtime_ns=version)  # type: ignore[assignment]
        self._whole = None if url.serves_ranges() else url.read_whole(size)

    def read(self, start: int, stop: int) -> bytes:
        if stop > self.status.st_size:
            raise ReadError(f"{self.path} is cut short")
        return self.url.read(start, stop) if self._whole is None else self._whole[start:stop]

    def read_into(self, buffer: memoryview, start: int) -> None:
        buffer[:] = self.read(start, start + len(buffer))


def open_file(path: Path | Url) -> File:
    return RemoteFile(path) if isinstance(path, Url) else File(path)


class Stream(io.RawIOBase):
    """A file at a URL as a library wants it. Each read is a request, which is tried again."""

    def __init__(self, url: Url, size: int) -> None:
        self._url, self._size, self._position = url, size, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        self._position = self._size if size < 0 else min(self._size, start + size)
        return self._url.read(start, self._position)


class Stretch:
    """A region of a file, which is read when it is sliced."""

    def __init__(self, file: File, start: int, stop: int) -> None:
        self._file, self._range = file, range(start, stop)

    def __len__(self) -> int:
        return len(self._range)

    def __getitem__(self, index: slice) -> memoryview:
        span = self._range[index]
        buffer = np.empty(len(span), np.uint8).data
        self._file.read_into(buffer, span.start)
        return buffer


class OpenFiles(OrderedDict[str, File]):
    """The files that a dataset's shards keep open. They are not pickled."""

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenFiles, ()

    def keep(self, file: File) -> None:
        self[str(file.path)] = file
        if len(self) > _MOST_OPEN_FILES:
            self.popitem(last=False)
