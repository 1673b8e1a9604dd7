"""A shard's header: its values, and their JSON. Nothing in a file is trusted until checked here.

daskproc adds two keys, which MindSpore ignores, and drops when it appends. `checksum` comes first,
and is the CRC-32 of the text after it. `daskproc` holds a version and, in format 1, each page's
CRC-32; in format 2, the `Seal` of the table that follows the pages.
"""

from __future__ import annotations

import hashlib
import json
import struct
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import msgpack

from daskproc.records import metadata
from daskproc.records.schema import Schema

FORMAT = 2
DIGEST_BYTES = 8
LENGTH = struct.Struct("<Q")
HEADER_SIZES = range(16 << 10, (128 << 20) + 1, 4)
PAGE_SIZES = range(32 << 10, (256 << 20) + 1, 4)
# What parsing raises when bytes are not what they should be.
DAMAGE = (
    *(ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError),
    *(struct.error, msgpack.UnpackException),
)

_MOST_SHARDS_READ = 4096
_CHECKSUM = b'{"checksum":"%08x",'


@dataclass(frozen=True)
class Form:
    """The settings that decide how a record is encoded, and what its row in the index holds."""

    schema: Schema
    index_fields: tuple[str, ...]
    is_packed: bool = True  # integer arrays: packed in version 3.0, plain in 2.0


@dataclass(frozen=True)
class Settings:
    """The settings that all shards of a dataset share, so that each can be written separately."""

    form: Form
    names: tuple[str, ...]
    header_size: int
    page_size: int

    def page_start(self, page_id: int) -> int:
        return self.header_size + page_id * self.page_size


class Group(NamedTuple):
    """A group of consecutive records.

    Their blobs fill one page, and their raw entries lie together.
    """

    first_row: int
    rows: int
    blob_page: int
    raw_page: int
    raw_start: int
    raw_stop: int


class Seal(NamedTuple):
    """The entry of a header by which the shard's table of checksums is itself checked."""

    digest: bytes  # of the table's directory, and therefore of every record
    roll_length: int


@dataclass(frozen=True)
class Header:
    settings: Settings
    shard_id: int
    groups: Sequence[Group]
    used: Sequence[int]  # bytes in each page
    seal: Seal | None = None
    page_checksums: Sequence[int] | None = None  # format 1 has these in place of a table

    @property
    def has_checksums(self) -> bool:
        return self.seal is not None or self.page_checksums is not None

    @property
    def digest(self) -> bytes:
        """A digest that tells this shard's records from others, as far as its format allows."""
        facts = [self.rows, self.used, self.page_checksums]
        return self.seal.digest if self.seal else digest_of(json.dumps(facts).encode())

    @property
    def pages_end(self) -> int:
        return self.settings.page_start(max(0, len(self.used) - 1)) + sum(self.used[-1:])

    @property
    def rows(self) -> int:
        return self.groups[-1].first_row + self.groups[-1].rows if self.groups else 0

    def to_bytes(self) -> bytes:
        assert self.seal is not None
        settings, form = self.settings, self.settings.form
        index_fields = [{"index_field": name, "schema_id": 0} for name in form.index_fields]
        return _sealed(
            {
                "header_size": settings.header_size,
                "index_fields": index_fields or None,
                "page": self._pages() or None,
                "page_size": settings.page_size,
                "compression_size": 0,
                "schema": [form.schema.entry],
                "shard_addresses": settings.names,
                "shard_id": self.shard_id,
                "statistics": None,
                "version": "3.0" if form.is_packed else "2.0",
                "daskproc": {
                    "version": FORMAT,
                    "digest": self.seal.digest.hex(),
                    "roll_length": self.seal.roll_length,
                },
            }
        )

    def _pages(self) -> list[dict[str, Any]]:
        pages: list[dict[str, Any]] = [
            {
                "end_row_id": 0,
                "page_id": page_id,
                "page_size": used,
                "page_type": "RAW_DATA",
                "page_type_id": 0,
                "row_group_ids": [],
                "shard_id": self.shard_id,
                "start_row_id": 0,
            }
            for page_id, used in enumerate(self.used)
        ]
        previous_raw = -1
        for number, group in enumerate(self.groups):
            pages[group.blob_page].update(
                end_row_id=group.first_row + group.rows,
                page_type="BLOB_DATA",
                page_type_id=number,
                row_group_ids=[{"id": 0, "offset": 0}],
                start_row_id=group.first_row,
            )
            raw = pages[group.raw_page]
            if group.raw_page != previous_raw:
                raw["page_type_id"], previous_raw = previous_raw + 1, group.raw_page
            raw["row_group_ids"].append({"id": number, "offset": group.raw_start})
        return pages


def digest_of(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:DIGEST_BYTES]


def most_page_text(file_size: int) -> int:
    """Return the most bytes that a header may use to list the pages of a file of this size.

    That allows 512 bytes for each page of the smallest size.
    """
    return min(file_size // 64, HEADER_SIZES[-1] - metadata.MOST_BYTES)


def parse_header(text: bytes, file_size: int) -> Header:
    """Parse the JSON of a header. What is wrong with it raises one of `DAMAGE`."""
    top = metadata.parse(text.decode(), most_page_text(file_size))
    # Either key marks a header as ours, so one flipped byte cannot turn the check off.
    is_sealed = "checksum" in top or "daskproc" in top
    if is_sealed:
        start = len(_CHECKSUM % 0)
        if text[:start] != _CHECKSUM % zlib.crc32(text[start:]):
            raise ValueError("its header does not match its checksum")
        metadata.check_version(top["daskproc"]["version"], FORMAT)
    if top["version"] not in ("2.0", "3.0"):
        raise ValueError(f"its version is {top['version']!r:.20}, not 2.0 or 3.0")
    (entry,) = top["schema"]
    schema = Schema.from_entry(entry)
    index_fields = schema.index_fields([item["index_field"] for item in top["index_fields"] or ()])
    settings = Settings(
        Form(schema, index_fields, top["version"] == "3.0"),
        _checked_names(tuple(_list(top, "shard_addresses", _MOST_SHARDS_READ))),
        _whole(top, "header_size", LENGTH.size + len(text), 1 << 40),
        _whole(top, "page_size", 1, 1 << 40),
    )
    shard_id = _whole(top, "shard_id", 0, len(settings.names) - 1)
    pages = top["page"] or []
    used = [_whole(p, "page_size", 0, min(settings.page_size, PAGE_SIZES[-1])) for p in pages]
    for page_id, page in enumerate(pages):
        _whole(page, "page_id", page_id, page_id)
        _whole(page, "shard_id", shard_id, shard_id)
        if used[page_id] and settings.page_start(page_id) + used[page_id] > file_size:
            raise ValueError(f"it is cut short, in page {page_id}")
    seal = checksums = None
    if is_sealed and top["daskproc"]["version"] == 1:
        checksums = _list(top["daskproc"], "page_crc32", len(pages))
        if len(checksums) != len(pages):
            raise ValueError("some pages have no checksum")
    elif is_sealed:
        roll_length = _whole(top["daskproc"], "roll_length", 0, len(settings.names))
        seal = Seal(bytes.fromhex(top["daskproc"]["digest"]), roll_length)
    return Header(settings, shard_id, _groups(pages, used), used, seal, checksums)


def renamed(text: bytes, names: Sequence[str]) -> bytes:
    """Return the header `text` with another list of shards, as the bytes that start the file."""
    top = {**json.loads(text), "shard_addresses": names}
    return _sealed(top) if top.pop("checksum", None) else _prefixed(_compact(top))


def _compact(top: Mapping[str, Any]) -> bytes:
    return json.dumps(top, separators=(",", ":")).encode()


def _prefixed(text: bytes) -> bytes:
    return LENGTH.pack(len(text)) + text


def _sealed(top: Mapping[str, Any]) -> bytes:
    rest = _compact(top)[1:]
    return _prefixed(_CHECKSUM % zlib.crc32(rest) + rest)


def _groups(pages: Sequence[Mapping[str, Any]], used: Sequence[int]) -> list[Group]:
    blob_pages, stretches = {}, {}
    for page_id, page in enumerate(pages):
        if page["page_type"] == "BLOB_DATA":
            blob_pages[_whole(page, "page_type_id", 0, len(pages))] = page_id
        elif page["page_type"] == "RAW_DATA":
            stop = used[page_id]
            for item in reversed(page["row_group_ids"]):
                start = _whole(item, "offset", 0, stop)
                stretches[_whole(item, "id", 0, len(pages))], stop = (page_id, start, stop), start
        else:
            raise ValueError(f"page {page_id} is of no known type")
    count = sum(page["page_type"] == "BLOB_DATA" for page in pages)
    if not set(blob_pages) == set(stretches) == set(range(count)):
        raise ValueError("its blob pages and raw pages do not pair up")
    groups, row = [], 0
    for number in range(count):
        page_id, (_, start, stop) = blob_pages[number], stretches[number]
        most = min(used[page_id], stop - start) // LENGTH.size
        _whole(pages[page_id], "start_row_id", row, row)
        end = _whole(pages[page_id], "end_row_id", row + (most > 0), row + most)
        groups.append(Group(row, end - row, page_id, *stretches[number]))
        row = end
    return groups


def _whole(entry: Mapping[str, Any], key: str, least: int, greatest: int) -> int:
    value = entry[key]
    if type(value) is not int or not least <= value <= greatest:
        raise ValueError(f"{key} is {value!r:.40}, outside {least} to {greatest}")
    return value


def _list(entry: Mapping[str, Any], key: str, longest: int) -> list[Any]:
    value = entry[key]
    if type(value) is not list or len(value) > longest:
        raise ValueError(f"{key} is not a list of at most {longest} items")
    return value


@lru_cache(maxsize=4)  # every shard repeats the list
def _checked_names(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        is_plain = type(name) is str and name.isprintable() and len(name.encode()) <= 255
        if not is_plain or name in ("", ".", "..") or "/" in name or "\\" in name:
            raise ValueError(f"it names the shard {name!r:.80}, which is not a file in its folder")
    if len(set(names)) != len(names):
        raise ValueError("it names a shard twice")
    return names
