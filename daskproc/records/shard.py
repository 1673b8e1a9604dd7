"""Writing one shard: a data file of pages, and its SQLite index."""

from __future__ import annotations

import json
import math
import os
import sqlite3
import struct
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from daskproc.errors import ArgumentError
from daskproc.records.codec import encode
from daskproc.records.schema import Schema

LENGTH = struct.Struct("<Q")
_LEAST_HEADER, _LEAST_PAGE, _GREATEST_PAGE = 16 << 10, 32 << 10, 256 << 20
_HEADER_BYTES_PER_PAGE = 256
_INDEX_COLUMNS = (
    *("ROW_ID", "PAGE_ID_RAW", "PAGE_OFFSET_RAW", "PAGE_OFFSET_RAW_END"),
    *("ROW_GROUP_ID", "PAGE_ID_BLOB", "PAGE_OFFSET_BLOB", "PAGE_OFFSET_BLOB_END"),
)


@dataclass(frozen=True)
class Settings:
    """What all shards of a dataset agree on, so that each can be written on its own."""

    schema: Schema
    names: tuple[str, ...]
    header_size: int
    page_size: int

    @classmethod
    def fitted(
        cls, schema: Schema, names: tuple[str, ...], record_bytes: int, rows: int
    ) -> Settings:
        """Settings for shards of up to `rows` records, each of up to `record_bytes`."""
        if record_bytes > _GREATEST_PAGE:
            raise ArgumentError(f"a record of {record_bytes} bytes is over the format's 256 MiB")
        groups = max(1, math.ceil(rows * record_bytes / (32 << 20)))
        per_page = max(1, min(math.ceil(rows / groups), _GREATEST_PAGE // record_bytes))
        page_size = max(_LEAST_PAGE, -(-per_page * record_bytes // 4) * 4)
        pages = 2 * (rows // per_page + 1)
        text = len(json.dumps([schema.to_header(), names]))
        header_size = _LEAST_HEADER + pages * _HEADER_BYTES_PER_PAGE + text // 4 * 4
        return cls(schema, names, header_size, page_size)


def write_shard(
    folder: Path, settings: Settings, shard_id: int, rows: Iterable[Mapping[str, Any]]
) -> None:
    path = folder / settings.names[shard_id]
    with path.open("wb") as file:
        pages = _Pages(file, settings, shard_id)
        for row in rows:
            pages.add(row)
        pages.finish()
        file.flush()
        os.fsync(file.fileno())
    _write_index(path, pages.index)


class _Pages:
    """Lays records out in row groups: a blob page each, and a stretch of a raw page."""

    def __init__(self, file: BinaryIO, settings: Settings, shard_id: int) -> None:
        self.file, self.settings, self.shard_id = file, settings, shard_id
        self.index: list[tuple[int, ...]] = []
        self.pages: list[dict[str, Any]] = []
        self.blob_page: dict[str, Any] | None = None
        self.raw_page: dict[str, Any] | None = None
        self.raw = bytearray()
        self.group: list[tuple[int, int, int, int]] = []  # each row's raw and blob offsets
        self.groups = 0

    def add(self, row: Mapping[str, Any]) -> None:
        blob, raw = encode(self.settings.schema, row)
        size = sum(map(len, blob))
        used = self.blob_page["page_size"] if self.blob_page else 0
        if max(used + size, len(self.raw) + len(raw)) + LENGTH.size > self.settings.page_size:
            self._close_group()
        if self.blob_page is None:
            self.blob_page = self._new_page("BLOB_DATA", self.groups)
            self.blob_page["row_group_ids"].append({"id": 0, "offset": 0})
            self._seek(self.blob_page)
        self.file.writelines([LENGTH.pack(size), *blob])
        raw_start, blob_start = len(self.raw), self.blob_page["page_size"]
        self.raw += LENGTH.pack(len(raw)) + raw
        self.blob_page["page_size"] += LENGTH.size + size
        self.group.append((raw_start, len(self.raw), blob_start, self.blob_page["page_size"]))

    def finish(self) -> None:
        self._close_group()
        # MindSpore takes a file that ends in "ENCRYPT" for an encrypted one.
        self.file.seek(0, os.SEEK_END)
        self.file.write(b"\0")
        header = {
            "header_size": self.settings.header_size,
            "index_fields": None,
            "page": self.pages or None,
            "page_size": self.settings.page_size,
            "compression_size": 0,
            "schema": [self.settings.schema.to_header()],
            "shard_addresses": self.settings.names,
            "shard_id": self.shard_id,
            "statistics": None,
            "version": "3.0",
        }
        text = json.dumps(header, separators=(",", ":")).encode()
        self.file.seek(0)
        self.file.write(LENGTH.pack(len(text)) + text)

    def _close_group(self) -> None:
        if self.blob_page is None:
            return
        previous = self.raw_page
        if previous is None or previous["page_size"] + len(self.raw) > self.settings.page_size:
            self.raw_page = self._new_page("RAW_DATA", previous["page_id"] + 1 if previous else 0)
        assert self.raw_page is not None
        base, first = self.raw_page["page_size"], len(self.index)
        self._seek(self.raw_page)
        self.file.write(self.raw)
        self.raw_page["row_group_ids"].append({"id": self.groups, "offset": base})
        self.raw_page["page_size"] += len(self.raw)
        self.blob_page.update(start_row_id=first, end_row_id=first + len(self.group))
        for row, (raw_start, raw_end, *blob) in enumerate(self.group, first):
            raw = (self.raw_page["page_id"], base + raw_start, base + raw_end)
            self.index.append((row, *raw, self.groups, self.blob_page["page_id"], *blob))
        self.blob_page, self.raw, self.group, self.groups = None, bytearray(), [], self.groups + 1

    def _new_page(self, page_type: str, type_id: int) -> dict[str, Any]:
        page = {
            "end_row_id": 0,
            "page_id": len(self.pages),
            "page_size": 0,
            "page_type": page_type,
            "page_type_id": type_id,
            "row_group_ids": [],
            "shard_id": self.shard_id,
            "start_row_id": 0,
        }
        self.pages.append(page)
        return page

    def _seek(self, page: dict[str, Any]) -> None:
        start = self.settings.header_size + page["page_id"] * self.settings.page_size
        self.file.seek(start + page["page_size"])


def _write_index(data_path: Path, rows: list[tuple[int, ...]]) -> None:
    path = data_path.with_name(data_path.name + ".db")
    path.unlink(missing_ok=True)
    columns = ", ".join(f"{name} INT NOT NULL" for name in _INDEX_COLUMNS)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE SHARD_NAME(NAME TEXT NOT NULL)")
        database.execute("INSERT INTO SHARD_NAME VALUES (?)", [data_path.name])
        database.execute(f"CREATE TABLE INDEXES({columns}, PRIMARY KEY(ROW_ID))")
        database.executemany("INSERT INTO INDEXES VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
