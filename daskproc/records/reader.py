"""Reading records. The data files alone are enough; the SQLite indexes are for MindSpore."""

from __future__ import annotations

import bisect
import itertools
import json
import operator
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

from daskproc.errors import MissingFileError, OutOfRangeError, ReadError
from daskproc.records.codec import decode
from daskproc.records.dataset import first_shard
from daskproc.records.schema import Schema
from daskproc.records.shard import LENGTH

Span = tuple[int, int]  # a payload's offset in the file, and its size


class _Shard:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                (size,) = LENGTH.unpack(file.read(LENGTH.size).ljust(LENGTH.size))
                self.header = json.loads(file.read(min(size, 128 << 20)))
        except FileNotFoundError:
            raise MissingFileError(f"the shard {path} is missing") from None
        except ValueError as error:
            raise ReadError(f"{path} is not a MindRecord file") from error
        self.schema = Schema.from_header(self.header["schema"][0])
        self.pages = self.header["page"] or []
        self.rows = sum(page["end_row_id"] - page["start_row_id"] for page in self.pages)

    @cached_property
    def spans(self) -> list[tuple[Span, Span]]:
        """Each record's blob and raw payloads, found by walking the length prefixes."""
        starts = [
            self.header["header_size"] + self.header["page_size"] * p["page_id"] for p in self.pages
        ]
        raw_starts = {
            group["id"]: start + group["offset"]
            for page, start in zip(self.pages, starts, strict=True)
            if page["page_type"] == "RAW_DATA"
            for group in page["row_group_ids"]
        }
        spans: list[tuple[Span, Span]] = []
        with self.path.open("rb") as file:
            for page, start in zip(self.pages, starts, strict=True):
                if page["page_type"] == "BLOB_DATA":
                    rows = page["end_row_id"] - page["start_row_id"]
                    raw = _walk(file, raw_starts[page["page_type_id"]], rows)
                    spans += zip(_walk(file, start, rows), raw, strict=True)
        return spans

    def read(self, row: int) -> dict[str, Any]:
        with self.path.open("rb") as file:
            blob, raw = (_read(file, *span) for span in self.spans[row])
        return decode(self.schema, blob, raw, packed=self.header["version"] == "3.0")


def _read(file: BinaryIO, offset: int, size: int) -> bytes:
    if offset + size > os.fstat(file.fileno()).st_size:
        raise ReadError(f"{file.name} is truncated or damaged")
    file.seek(offset)
    return file.read(size)


def _walk(file: BinaryIO, offset: int, entries: int) -> Iterator[Span]:
    for _ in range(entries):
        (size,) = LENGTH.unpack(_read(file, offset, LENGTH.size))
        yield offset + LENGTH.size, size
        offset += LENGTH.size + size


class Records:
    """The records of a dataset, shard after shard, each as a dict. Make it with `read_records`."""

    def __init__(self, first: Path) -> None:
        names = _Shard(first).header["shard_addresses"]
        self._shards = [_Shard(first.with_name(name)) for name in names]
        self._starts = [0, *itertools.accumulate(shard.rows for shard in self._shards)]

    @property
    def files(self) -> list[Path]:
        """The shards' data files."""
        return [shard.path for shard in self._shards]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, number: int) -> dict[str, Any]:
        if not -len(self) <= operator.index(number) < len(self):
            raise OutOfRangeError(f"record {number} is outside the {len(self)} records")
        number %= len(self)
        shard = bisect.bisect_right(self._starts, number) - 1
        return self._shards[shard].read(number - self._starts[shard])

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))


def read_records(path: str | os.PathLike[str]) -> Records:
    """Open a MindRecord dataset, by the path that it was written to or by any of its shards."""
    first = first_shard(Path(path).expanduser().absolute())
    if first is None:
        raise MissingFileError(f"there are no records at {path}; check the path")
    return Records(first)
