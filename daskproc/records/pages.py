"""Writing one data file: records go into pages as they come, and the header goes in last."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from zlib import crc32  # for a few bytes, quicker than deflate's

from daskproc.errors import ArgumentError
from daskproc.records.codec import BORROWED_BYTES, Buffer, Encoded
from daskproc.records.header import LENGTH, Group, Header, Settings
from daskproc.records.table import TableWriter
from daskproc.storage.system import start_flush, write_at

_BUFFER_BYTES = 256 << 10
_length, _PREFIX = LENGTH.pack, LENGTH.size


class PageWriter:
    """Writes records into the pages of one shard.

    Each entry must fit into a page. The same entries and settings always give the same bytes.
    """

    def __init__(self, path: Path, settings: Settings, shard_id: int, is_kept: bool = True) -> None:
        self.path, self.settings, self._shard_id = path, settings, shard_id
        self._is_kept, self._room = is_kept, settings.page_size - _PREFIX
        self._file = path.open("xb")
        self._groups: list[Group] = []
        self._used: list[int] = []
        self._table = TableWriter(settings.form, path.parent)
        # The state of the group that is being filled. Its blobs go straight to the next free page,
        # and its raw entries are held until it is closed.
        self._rows = self._blob_used = self._blob_written = 0
        self._buffer: list[Buffer] = []
        self._raw = bytearray()
        # The raw page is placed when it is full, so the last and least full one ends the file.
        self._raw_page = bytearray()
        self._waiting: list[Group] = []
        self._first_row = 0

    @property
    def pages(self) -> int:
        return len(self._used)

    def add(self, entry: Encoded) -> None:
        """An entry can be added only once."""
        buffers, size, raw, checksums = entry
        raws, table = self._raw, self._table
        if self._blob_used + size > self._room or len(raws) + len(raw) > self._room:
            self._close_group()
        self._buffer.append(_length(size))
        self._buffer += buffers
        self._blob_used = used = self._blob_used + _PREFIX + size
        raws += (raw := _length(len(raw)) + raw)
        self._rows += 1
        words = table.words
        words += used, len(raws), crc32(raw)
        words += checksums
        if len(words) == table.full:
            table.end_block()
        if size >= BORROWED_BYTES:
            self._write_blobs(uncopied=len(buffers))
            buffers.clear()  # so that the entry no longer holds the caller's arrays
        elif used - self._blob_written >= _BUFFER_BYTES:
            self._write_blobs()

    def finish(self) -> None:
        """Complete the file, and close it."""
        self._close_group()
        self._place_raw_page()
        header = Header(self.settings, self._shard_id, self._groups, self._used)
        self._file.seek(header.pages_end)
        seal = self._table.copy_to(self._file, len(self.settings.names))
        # MindSpore takes a file that ends in "ENCRYPT" for an encrypted one.
        self._file.write(b"\0")
        start = replace(header, seal=seal).to_bytes()
        if len(start) > self.settings.header_size:
            raise header_too_small(len(start), self.settings.header_size)
        write_at(self._file.fileno(), 0, start)
        self._file.close()
        self.close()

    def close(self) -> None:
        """Close the files, and drop whatever `finish` has not written."""
        for file in (self._file, self._table):
            with suppress(OSError):
                file.close()

    def _write_blobs(self, uncopied: int = 0) -> None:
        """Write the waiting buffers.

        They are joined first, except for the last `uncopied` of them.
        """
        joined = len(self._buffer) - uncopied
        buffers = [b"".join(self._buffer[:joined]), *self._buffer[joined:]]
        start = self.settings.page_start(self.pages) + self._blob_written
        self._blob_written += write_at(self._file.fileno(), start, *buffers)
        self._buffer.clear()

    def _close_group(self) -> None:
        if not self._rows:
            return
        self._write_blobs()
        self._table.end_block(ends_group=True)
        blob_page = self._add_page(self._blob_used)
        if len(self._raw_page) + len(self._raw) > self.settings.page_size:
            self._place_raw_page()
        start, stop = len(self._raw_page), len(self._raw_page) + len(self._raw)
        self._waiting.append(Group(self._first_row, self._rows, blob_page, -1, start, stop))
        self._raw_page += self._raw
        self._raw.clear()
        self._first_row += self._rows
        self._rows = self._blob_used = self._blob_written = 0

    def _place_raw_page(self) -> None:
        if not self._waiting:
            return
        write_at(self._file.fileno(), self.settings.page_start(self.pages), self._raw_page)
        page = self._add_page(len(self._raw_page))
        self._groups += [group._replace(raw_page=page) for group in self._waiting]
        self._raw_page.clear()
        self._waiting.clear()

    def _add_page(self, used: int) -> int:
        if self._is_kept:
            start_flush(self._file.fileno(), self.settings.page_start(self.pages), used)
        self._used.append(used)
        return self.pages - 1


def header_too_small(needed: int, size: int) -> ArgumentError:
    return ArgumentError(
        f"a shard's header needs at least {needed} bytes, but header_size is {size}; "
        "raise header_size or page_size, or use more shards"
    )
