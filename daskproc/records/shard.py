"""Reading one shard. The data file alone is enough; its SQLite index is for MindSpore."""

from __future__ import annotations

import bisect
import os
import stat
import zlib
from array import array
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from daskproc.errors import MissingFileError, ReadError
from daskproc.records.codec import Decoder, Entry, blob_entry_size
from daskproc.records.header import DAMAGE, HEADER_SIZES, LENGTH, parse_header
from daskproc.records.schema import NewerFormatError

Offsets = Sequence[int]  # where each entry starts in the file, and then where the last one ends

_MOST_OPEN_FILES = 64
_WALK_WINDOW = 16 << 10
# Larger blobs are read a field at a time, straight into the arrays that are returned.
_LARGE_BLOB = 64 << 10
# Scalars of up to this many bytes a record stay in memory, which spares each record one read.
_KEPT_RAW = 48
_PREFIX = LENGTH.size


class _File:
    """A descriptor that stays open for as long as any thread uses it."""

    descriptor = -1

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a FIFO would block
        except FileNotFoundError:
            raise MissingFileError(f"the shard {path} is missing") from None
        except OSError as error:
            raise ReadError(f"cannot open {path}: {error.strerror}") from error
        self.status = os.fstat(self.descriptor)
        if not stat.S_ISREG(self.status.st_mode):
            raise ReadError(f"{path} is not a regular file")

    def __del__(self, close: Any = os.close) -> None:
        if self.descriptor >= 0:
            close(self.descriptor)

    def read(self, start: int, stop: int) -> bytes:
        data = os.pread(self.descriptor, stop - start, start)
        if len(data) != stop - start:
            raise ReadError(f"{self.path} is cut short")
        return data

    def header_text(self) -> bytes:
        size = self.status.st_size
        start = os.pread(self.descriptor, LENGTH.size + 1, 0)
        if start[LENGTH.size :] == b"{":
            stop = LENGTH.size + LENGTH.unpack_from(start)[0]
            if stop <= min(size, HEADER_SIZES[-1]):
                return self.read(LENGTH.size, stop)
        if self.read(max(0, size - 7), size) == b"ENCRYPT":
            raise ReadError(f"{self.path} is encrypted; decrypt it with MindSpore")
        raise ReadError(f"{self.path} is not a MindRecord file, or its header is damaged")


class _Stretch:
    """A part of a file, which is read when it is sliced."""

    def __init__(self, file: _File, start: int, stop: int) -> None:
        self._file, self._range = file, range(start, stop)

    def __len__(self) -> int:
        return len(self._range)

    def __getitem__(self, part: slice) -> memoryview:
        span = self._range[part]
        buffer = np.empty(len(span), np.uint8).data
        if os.preadv(self._file.descriptor, [buffer], span.start) != len(span):
            raise ReadError(f"{self._file.path} is cut short")
        return buffer


class OpenFiles(OrderedDict[str, _File]):
    """The files that a dataset's shards keep open. None of them travels to another process."""

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenFiles, ()

    def keep(self, file: _File) -> None:
        self[str(file.path)] = file
        if len(self) > _MOST_OPEN_FILES:
            self.popitem(last=False)


class Shard:
    """A data file as it was when opened. Threads can share it, and it pickles.

    `header_path` gives a header that an unfinished commit has yet to copy into the file.
    """

    def __init__(
        self, path: Path, files: OpenFiles | None = None, header_path: Path | None = None
    ) -> None:
        self.path, self._header_path = path, header_path
        self._name = str(path)  # quicker to hash
        self._files = OpenFiles() if files is None else files
        file = _File(path)
        self.status, self.stamp = file.status, self._stamp(file)
        self._files.keep(file)
        try:
            self.header = parse_header(self.header_text(), self.status.st_size)
        except NewerFormatError as error:
            raise ReadError(f"{path} {error}") from None
        except DAMAGE as error:
            raise self.damaged(error) from error
        self.settings, self.rows = self.header.settings, self.header.rows
        self._first_rows = [group.first_row for group in self.header.groups]
        self._visited: dict[int, tuple[Offsets, Offsets, bytes | None]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_visited": {}}

    def header_text(self) -> bytes:
        return (_File(self._header_path) if self._header_path else self._file()).header_text()

    def is_in_place(self) -> bool:
        """Whether the path still leads to the file that was opened, unchanged."""
        try:
            now = self.path.stat()
        except FileNotFoundError:
            return False
        return os.path.samestat(now, self.status) and now.st_mtime_ns == self.status.st_mtime_ns

    def read_bytes(self, start: int, stop: int) -> bytes:
        return self._file().read(start, stop)

    def read(self, row: int, decode: Decoder) -> dict[str, Any]:
        number = bisect.bisect_right(self._first_rows, row) - 1
        blobs, raws, kept = self._visited.get(number) or self._visit(number)
        at, file = row - self._first_rows[number], self._file()
        try:
            blob: bytes | _Stretch | None = None
            if decode.needs_blob:
                start, stop = blobs[at] + _PREFIX, blobs[at + 1]
                is_large = stop - start > _LARGE_BLOB
                blob = _Stretch(file, start, stop) if is_large else file.read(start, stop)
            start, stop, first = raws[at] + _PREFIX, raws[at + 1], raws[0]
            return decode(
                blob, kept[start - first : stop - first] if kept else file.read(start, stop)
            )
        except DAMAGE as error:
            raise self.damaged(error, f"in record {row}, ") from error

    def entries(self) -> Iterator[Entry]:
        """Every record, still encoded. Only a page at a time is in memory."""
        for number in range(len(self.header.groups)):
            offsets = self.walk(number)
            blobs, raws = (self.payloads(own) for own in offsets)
            for blob, raw in zip(blobs, raws, strict=True):
                yield [blob], len(blob), bytes(raw)

    def payloads(self, offsets: Offsets) -> Iterator[memoryview]:
        first = start = offsets[0]
        data = memoryview(self.read_bytes(first, offsets[-1]))
        for stop in offsets[1:]:
            yield data[start - first + LENGTH.size : stop - first]
            start = stop

    def walk(self, number: int, is_thorough: bool = False) -> tuple[Offsets, Offsets]:
        """Find the blob entries and the raw entries of a row group."""
        group, settings = self.header.groups[number], self.settings
        page = settings.page_start(group.raw_page)
        raws = self._follow(page + group.raw_start, page + group.raw_stop, group.rows, 1)
        start, used = settings.page_start(group.blob_page), self.header.used[group.blob_page]
        size = blob_entry_size(settings.form)
        if size and used == size * group.rows and not is_thorough:  # no entry can be larger
            return range(start, start + used + 1, size), raws
        return self._follow(start, start + used, group.rows, 0), raws

    def damaged(self, cause: Exception | str, where: str = "") -> ReadError:
        if isinstance(cause, RecursionError):
            cause = "its JSON is nested too deeply"
        elif isinstance(cause, KeyError):
            cause = f"{cause} is missing"
        return ReadError(f"{self.path} is damaged: {where}{cause!s:.200}")

    def _visit(self, number: int) -> tuple[Offsets, Offsets, bytes | None]:
        blobs, raws = self.walk(number)
        is_small = raws[-1] - raws[0] <= _KEPT_RAW * (len(raws) - 1)
        kept = self.read_bytes(raws[0], raws[-1]) if is_small else None
        return self._visited.setdefault(number, (blobs, raws, kept))

    def _follow(self, start: int, stop: int, count: int, least: int) -> Offsets:
        """Follow `count` length prefixes, which must lead from `start` exactly to `stop`."""
        file, offsets, unpack = self._file(), array("q", [start]), LENGTH.unpack_from
        at = base = limit = start
        window = b""
        for _ in range(count):
            if at + LENGTH.size > limit:
                if at + LENGTH.size > stop:
                    break
                base, limit = at, min(stop, at + _WALK_WINDOW)
                window = file.read(base, limit)
            (size,) = unpack(window, at - base)
            at += LENGTH.size + size
            if at > stop or size < least:
                break
            offsets.append(at)
        if len(offsets) != count + 1 or at != stop:
            raise self.damaged(f"the records from byte {start} do not have the lengths they claim")
        return offsets

    def _file(self) -> _File:
        file = self._files.get(self._name)
        if file is None:
            file = _File(self.path)
            if self._stamp(file) != self.stamp:
                raise ReadError(f"{self.path} has changed since it was opened; open it again")
            self._files.keep(file)
        return file

    @staticmethod
    def _stamp(file: _File) -> tuple[int, int, int]:
        """What tells versions of a file apart, on any machine that sees it."""
        start = os.pread(file.descriptor, 4096, 0)  # holds the checksum, if there is one
        return file.status.st_size, file.status.st_mtime_ns, zlib.crc32(start)
