"""The table that follows a shard's pages, where MindSpore never looks. With it, a reader finds and
checks one field of one record, and reads no other.

    blocks       for each row group, one for every `block_rows` of its records
    directory    each block's CRC-32. The header holds the digest of this
    roll         the digest of each shard of the dataset, as committed, and then a CRC-32 of them

A block begins with where its first blob entry and first raw entry start, within their row group.
For each record follow the ends of both, the CRC-32 of the raw entry, and that of each blob field.
All numbers are 32-bit and little-endian. The roll comes last because only the commit knows it.
"""

from __future__ import annotations

import itertools
import shutil
import struct
from array import array
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np

from daskproc.checksums import crc32
from daskproc.records.header import DIGEST_BYTES, LENGTH, Form, Header, Seal, digest_of

Offsets = Sequence[int]  # Where each entry starts in the file, followed by where the last one ends.
Read = Callable[[int, int], bytes]

_BLOCK_BYTES = 8 << 10
_HELD_BYTES = 1 << 20  # a writer moves a table that is larger than this from memory to the disk
_WORD = struct.Struct("<I")
_STARTS = _ENDS = 2


def _shape(form: Form) -> tuple[int, int]:
    """Return how many numbers a row of the table has, and how many rows a block has."""
    width = _ENDS + 1 + max(1, form.schema.blob_count)
    return width, max(1, _BLOCK_BYTES // (width * _WORD.size))


class TableWriter:
    """Builds the table.

    The caller adds a row to `words` for each record, and ends each `full` block.
    """

    def __init__(self, form: Form, folder: Path) -> None:
        self._width, rows = _shape(form)
        self.words, self.full = [0] * _STARTS, _STARTS + self._width * rows
        self._blocks = SpooledTemporaryFile(_HELD_BYTES, dir=str(folder))  # noqa: SIM115
        self._directory = bytearray()

    def end_block(self, ends_group: bool = False) -> None:
        if len(self.words) > _STARTS:
            block = struct.pack(f"<{len(self.words)}I", *self.words)
            self._blocks.write(block)
            self._directory += _WORD.pack(crc32(block))
        self.words[:] = [0] * _STARTS if ends_group else self.words[-self._width :][:_ENDS]

    def copy_to(self, file: IO[bytes], shards: int) -> Seal:
        """Write the table, with room for the roll. A dataset of one shard needs none."""
        seal = Seal(digest_of(bytes(self._directory)), shards if shards > 1 else 0)
        self._blocks.seek(0)
        shutil.copyfileobj(self._blocks, file)
        file.write(self._directory + roll_bytes([bytes(DIGEST_BYTES)] * seal.roll_length))
        return seal

    def close(self) -> None:
        self._blocks.close()


class Table:
    """Where a shard's table lies, and its directory. Damage raises a ValueError."""

    def __init__(self, header: Header, seal: Seal, read: Read, file_size: int) -> None:
        self._header = header
        self._width, self.block_rows = _shape(header.settings.form)
        counts = [-(-group.rows // self.block_rows) for group in header.groups]
        self._first_blocks = [0, *itertools.accumulate(counts)]
        start = self._position(self._first_blocks[-1], header.rows)
        self.roll_start = start + _WORD.size * self._first_blocks[-1]
        self.end = self.roll_start + DIGEST_BYTES * seal.roll_length + _WORD.size
        if self.end > file_size:
            raise ValueError("it is cut short, in its table of checksums")
        self._directory = read(start, self.roll_start)
        if digest_of(self._directory) != seal.digest:
            raise ValueError("its table of checksums does not match its header")

    def block(self, read: Read, number: int, block: int) -> tuple[Offsets, Offsets, Sequence[int]]:
        """Read a block of the row group `number`: the offsets of blobs and raw entries, and
        checksums.
        """
        header, group = self._header, self._header.groups[number]
        skipped, at = block * self.block_rows, self._first_blocks[number] + block
        first, rows = group.first_row + skipped, min(self.block_rows, group.rows - skipped)
        data = read(self._position(at, first), self._position(at + 1, first + rows))
        if crc32(data) != _WORD.unpack_from(self._directory, at * _WORD.size)[0]:
            raise ValueError(f"the checksums of records {first} to {first + rows - 1} are damaged")
        words = np.frombuffer(data, "<u4")
        table = words[_STARTS:].reshape(rows, self._width)
        edges = np.concatenate([words[None, :_STARTS], table[:, :_ENDS]], dtype=np.int64)
        sizes = header.used[group.blob_page], group.raw_stop - group.raw_start
        if (edges[1:] - edges[:-1]).min() < LENGTH.size or (edges[-1] > sizes).any():
            raise ValueError(f"its table puts the records from {first} on outside their pages")
        page_start = header.settings.page_start
        edges += page_start(group.blob_page), page_start(group.raw_page) + group.raw_start
        blobs, raws = (array("q", column.tobytes()) for column in edges.T)
        return blobs, raws, array("I", table[:, _ENDS:].astype(np.uint32).tobytes())

    def roll(self, read: Read) -> list[bytes]:
        data = read(self.roll_start, self.end)
        starts = range(0, len(data) - _WORD.size, DIGEST_BYTES)
        digests = [data[at : at + DIGEST_BYTES] for at in starts]
        if data != roll_bytes(digests):
            raise ValueError("its list of the dataset's shards fails its checksum")
        return digests

    def _position(self, blocks: int, rows: int) -> int:
        return self._header.pages_end + _WORD.size * (_STARTS * blocks + self._width * rows)


def roll_bytes(digests: Sequence[bytes]) -> bytes:
    data = b"".join(digests)
    return data + _WORD.pack(crc32(data))
