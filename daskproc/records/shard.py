"""Reading one shard. The data file alone is enough; its SQLite index is for MindSpore."""

from __future__ import annotations

import bisect
import os
import zlib
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from deflate import crc32

from daskproc.errors import ReadError
from daskproc.records import codec
from daskproc.records.codec import Decoder, Encoded
from daskproc.records.files import File, OpenFiles, Stretch, open_file
from daskproc.records.header import DAMAGE, LENGTH, parse_header
from daskproc.records.metadata import NewerFormatError
from daskproc.records.schema import Schema
from daskproc.records.table import Offsets, Table

_WALK_WINDOW = 16 << 10
_CHECKED_AT_ONCE = 1 << 20
# Larger blobs are read a field at a time, straight into the arrays that are returned.
_LARGE_BLOB = 64 << 10
# About this many bytes can be read in the time that a system call for one more field takes.
_BYTES_PER_CALL = 4 << 10
# Scalars of up to this many bytes a record stay in memory, which spares each record one read.
_KEPT_RAW = 48
_PREFIX, _length_at = LENGTH.size, LENGTH.unpack_from


class RecordRun(NamedTuple):
    """Consecutive records: a block of the table, or without one, a row group."""

    blobs: Offsets
    raws: Offsets
    # For each record, the checksum of its raw entry, and then those of its blob fields.
    checksums: Sequence[int] | None


# the last item holds the raw entries, if they are small
_Visit = tuple[Offsets, Offsets, Sequence[int] | None, bytes | None]


class Shard:
    """A data file as it was when opened. Threads can share it, and it pickles.

    Whatever it gives has passed the checksums that the file has: each field's, or in format 1 its
    page's, which is checked once.

    `header_path` gives a header that an unfinished commit has yet to copy into the file.
    """

    def __init__(
        self, path: Path, files: OpenFiles | None = None, header_path: Path | None = None
    ) -> None:
        self.path, self._header_path = path, header_path
        self._name = str(path)  # quicker to hash
        self._files = OpenFiles() if files is None else files
        file = open_file(path)
        self.status, self.stamp = file.status, self._stamp(file)
        self._files.keep(file)
        try:
            self.header = header = parse_header(self.header_text(), self.status.st_size)
            self.table = header.seal and Table(header, header.seal, file.read, self.status.st_size)
        except NewerFormatError as error:
            raise ReadError(f"{path} {error}") from None
        except DAMAGE as error:
            raise self.damaged(error) from error
        self.settings, self.rows = self.header.settings, self.header.rows
        self._first_rows = [group.first_row for group in self.header.groups]
        least = codec.least_blob_size(self.settings.form)
        if any(least * group.rows > header.used[group.blob_page] for group in header.groups):
            raise self.damaged(f"its fields need {least} bytes a record, and its pages hold less")
        self._run_rows = self.table.block_rows if self.table else max(1, self.rows)
        self._checksum_count = 1 + max(1, self.settings.form.schema.blob_count)
        self._large = _LARGE_BLOB + _BYTES_PER_CALL * self.settings.form.schema.blob_count
        self._visited: dict[int, _Visit] = {}  # by first row
        self._sound_pages: set[int] = set()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_visited": {}, "_sound_pages": set(self._sound_pages)}

    @property
    def has_original_name(self) -> bool:
        """Whether the file is called what its header says, unlike a renamed copy."""
        return self.settings.names[self.header.shard_id] == self.path.name

    def header_text(self) -> bytes:
        file = File(self._header_path) if self._header_path else self._file()
        return file.header_text(self.status.st_size)

    def roll(self) -> list[bytes]:
        """Read the digests that the dataset's shards had when this one was committed, if it has
        them.
        """
        try:
            digests = self.table.roll(self.read_bytes) if self.table else []
        except DAMAGE as error:
            raise self.damaged(error) from error
        return digests if any(map(any, digests)) else []

    def is_in_place(self) -> bool:
        """Whether the path still leads to the file that was opened, unchanged."""
        try:
            now = self.path.stat()
        except FileNotFoundError:
            return False
        return os.path.samestat(now, self.status) and now.st_mtime_ns == self.status.st_mtime_ns

    def byte_blocks(self, start: int, stop: int) -> Iterator[bytes]:
        starts = range(start, stop, _CHECKED_AT_ONCE)
        return (self.read_bytes(at, min(stop, at + _CHECKED_AT_ONCE)) for at in starts)

    def read_bytes(self, start: int, stop: int) -> bytes:
        return self._file().read(start, stop)

    @property
    def schema(self) -> Schema:
        return self.settings.form.schema

    @property
    def nbytes(self) -> int:
        return self.status.st_size

    def read(self, row: int, decode: Decoder) -> dict[str, Any]:
        number = bisect.bisect_right(self._first_rows, row) - 1
        block, at = divmod(row - self._first_rows[number], self._run_rows)
        blobs, raws, checksums, kept = self._visited.get(row - at) or self._visit(number, block)
        file = self._files.get(self._name) or self._file()
        try:
            start, stop, first = raws[at], raws[at + 1], raws[0]
            raw = kept[start - first : stop - first] if kept else file.read(start, stop)
            row_at = at * self._checksum_count
            # for a few bytes, zlib's function is the quicker one
            if checksums and zlib.crc32(raw) != checksums[row_at]:
                raise ValueError("the scalars fail their checksum")
            blob: bytes | Stretch | None = None
            if decode.needs_blob:
                start, stop = blobs[at], blobs[at + 1]
                if stop - start > self._large:
                    entry = file.read(start, start + _PREFIX)
                    blob = Stretch(file, start + _PREFIX, stop)
                else:
                    entry = file.read(start, stop)
                    blob = entry[_PREFIX:]
                if _length_at(entry)[0] != stop - start - _PREFIX:
                    raise ValueError("the blob does not have the length that it claims")
            return decode(blob, raw[_PREFIX:], checksums, row_at + 1)
        except DAMAGE as error:
            raise self.damaged(error, f"in record {row}, ") from error

    def entries(self) -> Iterator[Encoded]:
        """Yield every record, still encoded. At most one page at a time is in memory."""
        form, count, row = self.settings.form, self._checksum_count, 0
        for number in range(len(self.header.groups)):
            for run in self.runs(number):
                pairs = zip(self._stored(run.blobs), self._stored(run.raws), strict=True)
                for at, (entry, raw) in enumerate(pairs):
                    blob = entry[_PREFIX:]
                    try:
                        found = codec.blob_checksums(blob, form)
                        if _length_at(entry)[0] != len(blob):
                            raise ValueError("the blob does not have the length that it claims")
                        if run.checksums and [crc32(raw), *found] != list(
                            run.checksums[at * count : (at + 1) * count]
                        ):
                            raise ValueError("a field fails its checksum")
                    except DAMAGE as error:
                        raise self.damaged(error, f"in record {row}, ") from error
                    yield [blob], len(blob), bytes(raw[_PREFIX:]), found
                    row += 1

    def runs(self, number: int) -> Iterator[RecordRun]:
        """Yield the records of the row group `number`, in runs."""
        count = -(-self.header.groups[number].rows // self._run_rows)
        return (self._run(number, block) for block in range(count))

    def damaged(self, cause: Exception | str, where: str = "") -> ReadError:
        if isinstance(cause, RecursionError):
            cause = "its JSON is nested too deeply"
        elif isinstance(cause, KeyError):
            cause = f"{cause} is missing"
        return ReadError(f"{self.path} is damaged: {where}{cause!s:.200}")

    def _stored(self, offsets: Offsets) -> Iterator[memoryview]:
        first = start = offsets[0]
        data = memoryview(self.read_bytes(first, offsets[-1]))
        for stop in offsets[1:]:
            yield data[start - first : stop - first]
            start = stop

    def _visit(self, number: int, block: int) -> _Visit:
        blobs, raws, checksums = self._run(number, block)
        is_small = raws[-1] - raws[0] <= _KEPT_RAW * (len(raws) - 1)
        visit = blobs, raws, checksums, self.read_bytes(raws[0], raws[-1]) if is_small else None
        return self._visited.setdefault(self._first_rows[number] + block * self._run_rows, visit)

    def _run(self, number: int, block: int) -> RecordRun:
        if self.table:
            try:
                return RecordRun(*self.table.block(self.read_bytes, number, block))
            except DAMAGE as error:
                raise self.damaged(error) from error
        group, settings = self.header.groups[number], self.settings
        self._check_page(group.blob_page)
        self._check_page(group.raw_page)
        page = settings.page_start(group.raw_page)
        raws = self._follow(page + group.raw_start, page + group.raw_stop, group.rows, 1)
        start, used = settings.page_start(group.blob_page), self.header.used[group.blob_page]
        size = codec.blob_entry_size(settings.form)
        if size and used == size * group.rows:  # no entry can be larger
            return RecordRun(range(start, start + used + 1, size), raws, None)
        return RecordRun(self._follow(start, start + used, group.rows, 0), raws, None)

    def _check_page(self, page: int) -> None:
        if self.header.page_checksums is None or page in self._sound_pages:
            return
        start, checksum = self.settings.page_start(page), 0
        for block in self.byte_blocks(start, start + self.header.used[page]):
            checksum = crc32(block, checksum)
        if checksum != self.header.page_checksums[page]:
            groups = [g for g in self.header.groups if page in (g.blob_page, g.raw_page)]
            first, last = groups[0].first_row, groups[-1].first_row + groups[-1].rows - 1
            raise self.damaged(
                f"page {page}, with its records {first} to {last}, fails its checksum"
            )
        self._sound_pages.add(page)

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

    def _file(self) -> File:
        file = self._files.get(self._name)
        if file is None:
            file = open_file(self.path)
            if self._stamp(file) != self.stamp:
                raise ReadError(f"{self.path} has changed since it was opened; open it again")
            self._files.keep(file)
        return file

    @staticmethod
    def _stamp(file: File) -> tuple[int, int, int]:
        """Return values that change when the file does, and that are the same on every machine."""
        start = file.read(0, min(4096, file.status.st_size))  # holds the checksum, if there is one
        return file.status.st_size, file.status.st_mtime_ns, crc32(start)
