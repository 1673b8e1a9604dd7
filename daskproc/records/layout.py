"""Which records go to which shard, and how large pages and headers are. Nothing is written here.

A layout depends on the records' sizes and the caller's options alone, never on chunks, memory or
workers.
"""

from __future__ import annotations

import itertools
import json
import math
import os
from dataclasses import dataclass

from daskproc.errors import ArgumentError
from daskproc.records import header, names
from daskproc.records.header import HEADER_SIZES, PAGE_SIZES, Form, Settings
from daskproc.records.pages import header_too_small
from daskproc.records.shard import Shard
from daskproc.records.site import Site, WriterOptions

PAGE_BYTES = 16 << 20
# An append extends the last shard, by copying it, while that stays under this size.
_EXTENDED_BYTES = 128 << 20
# The bytes of header text that list one page, with its checksum and its place in a raw page.
_LEAST_BYTES_PER_PAGE, _MOST_BYTES_PER_PAGE = 150, 280


@dataclass(frozen=True)
class Extent:
    """The sizes of the blob entries and raw entries of some records, or upper bounds on them."""

    rows: int = 0
    blob_bytes: int = 0
    raw_bytes: int = 0
    largest_blob: int = 0
    largest_raw: int = 0

    @classmethod
    def of_shard(cls, shard: Shard) -> Extent:
        """Measure a shard from its header.

        The fullest page bounds the size of the largest entry.
        """
        blobs = [shard.header.used[group.blob_page] for group in shard.header.groups]
        raws = [group.raw_stop - group.raw_start for group in shard.header.groups]
        return cls(shard.rows, sum(blobs), sum(raws), max(blobs, default=0), max(raws, default=0))

    @property
    def size(self) -> int:
        return self.blob_bytes + self.raw_bytes

    @property
    def largest(self) -> int:
        return max(self.largest_blob, self.largest_raw)

    def bounds_for(self, rows: int) -> Extent:
        """Return upper bounds for any `rows` of these records."""
        blob_bytes = min(self.blob_bytes, rows * self.largest_blob)
        raw_bytes = min(self.raw_bytes, rows * self.largest_raw)
        return Extent(rows, blob_bytes, raw_bytes, self.largest_blob, self.largest_raw)

    def most_pages(self, page_size: int) -> int:
        """Return an upper bound on the pages needed.

        Two consecutive pages are more than half full.
        """
        groups = min(self.rows, 2 * self.size // page_size + 1)
        return groups + min(groups, 2 * self.raw_bytes // page_size + 1)

    def __add__(self, other: Extent) -> Extent:
        return Extent(
            self.rows + other.rows,
            self.blob_bytes + other.blob_bytes,
            self.raw_bytes + other.raw_bytes,
            max(self.largest_blob, other.largest_blob),
            max(self.largest_raw, other.largest_raw),
        )


@dataclass(frozen=True)
class ShardToWrite:
    """A shard to write: the records of `old`, if any, and then the new records `rows`."""

    shard_id: int
    rows: range
    old: Shard | None = None

    def extent(self, new: Extent) -> Extent:
        return new.bounds_for(len(self.rows)) + (
            Extent.of_shard(self.old) if self.old else Extent()
        )


@dataclass(frozen=True)
class ShardPlan:
    settings: Settings
    to_write: tuple[ShardToWrite, ...]
    # old shards that are kept, and whose headers must list the new ones
    renamed: tuple[Shard, ...] = ()


def plan_layout(
    destination: Site, form: Form, options: WriterOptions, new: Extent, usual_shards: int
) -> ShardPlan:
    _check_record(new.largest, options)
    if destination.old_shards:
        return _appended(destination, form, options, new, usual_shards)
    shard_names = names.shard_names(destination.target.name, options.shards or usual_shards)
    to_write = _split(new.rows, range(len(shard_names)))
    settings = _fitted(form, shard_names, options, [planned.extent(new) for planned in to_write])
    return ShardPlan(settings, to_write)


def too_large(size: int, options: WriterOptions) -> str:
    limit = f"page_size is {options.page_size}" if options.page_size else "the limit is 256 MiB"
    return f"a record needs a page of {size} bytes, but {limit}"


def check_header(shard_bytes: int, page_size: int, header_size: int) -> None:
    """Refuse a header size that is certainly too small. The exact need is known only at the end."""
    needed = shard_bytes // page_size * _LEAST_BYTES_PER_PAGE
    if needed > header_size:
        raise header_too_small(needed, header_size)


def page_size_for(largest: int, size: int) -> int:
    """Choose a page size that is a multiple of the largest entry, and that `size` bytes fill
    evenly.
    """
    pages = max(1, math.ceil(size / PAGE_BYTES))
    entries = max(1, math.ceil(size / pages / max(1, largest)))
    return min(max(PAGE_SIZES[0], math.ceil(entries * largest / 4) * 4), PAGE_SIZES[-1])


def _check_record(size: int, options: WriterOptions) -> None:
    if size > (options.page_size or PAGE_SIZES[-1]):
        raise ArgumentError(too_large(size, options))


def _split(rows: int, shard_ids: range) -> tuple[ShardToWrite, ...]:
    each, spare = divmod(rows, len(shard_ids))
    edges = [each * n + min(n, spare) for n in range(len(shard_ids) + 1)]
    spans = itertools.starmap(range, itertools.pairwise(edges))
    return tuple(map(ShardToWrite, shard_ids, spans))


def _fitted(
    form: Form,
    shard_names: tuple[str, ...],
    options: WriterOptions,
    shards: list[Extent],
    room: int = 1,
) -> Settings:
    fullest = max(max(extent.blob_bytes, extent.raw_bytes) for extent in shards)
    largest = max(extent.largest for extent in shards)
    page_size = options.page_size or page_size_for(largest, fullest)
    pages = max(extent.most_pages(page_size) for extent in shards)
    # Leave room for the names of later shards, and for pages that MindSpore appends.
    names_room = names.MOST_SHARDS * (len(json.dumps(shard_names[0])) + 5)
    wanted = HEADER_SIZES[0] + names_room + room * header_bytes(form, (), pages)
    header_size = options.header_size or min(math.ceil(wanted / 4096) * 4096, HEADER_SIZES[-1])
    check_header(min(extent.blob_bytes for extent in shards), page_size, header_size)
    return Settings(form, shard_names, header_size, page_size)


def header_bytes(form: Form, shard_names: tuple[str, ...], pages: int) -> int:
    text = json.dumps([form.schema.entry, shard_names, form.index_fields])
    return 512 + len(text) + 32 * len(form.index_fields) + pages * _MOST_BYTES_PER_PAGE


def _appended(
    destination: Site, form: Form, options: WriterOptions, new: Extent, usual_shards: int
) -> ShardPlan:
    old, before = destination.old_shards, destination.old_shards[0].settings
    is_small = Extent.of_shard(old[-1]).size + new.size <= _EXTENDED_BYTES
    spare = names.MOST_SHARDS - len(old)
    if options.shards is None and (is_small or spare <= 0):
        count, kept = len(old), old[:-1]
        to_write: tuple[ShardToWrite, ...] = (ShardToWrite(count - 1, range(new.rows), old[-1]),)
    elif (options.shards or 0) > spare:
        raise ArgumentError(
            f"{destination.target} has {len(old)} shards, and {options.shards} more would pass "
            f"the limit of {names.MOST_SHARDS}; leave out the number of shards"
        )
    else:
        count, kept = len(old) + (options.shards or min(usual_shards, spare)), old
        to_write = _split(new.rows, range(len(old), count))
    shard_names = names.shard_names(destination.target.name, count, destination.old_names)
    settings = Settings(form, shard_names, before.header_size, before.page_size)

    pages = max(planned.extent(new).most_pages(before.page_size) for planned in to_write)
    renamed = kept if count > len(old) else ()
    if (
        options.header_size in (None, before.header_size)
        and options.page_size in (None, before.page_size)
        and new.largest <= before.page_size <= PAGE_SIZES[-1]
        and header_bytes(form, shard_names, pages) <= before.header_size
        and all(_can_rename(shard, shard_names) for shard in renamed)
    ):
        return ShardPlan(settings, to_write, renamed)
    # All shards must agree on both sizes, so the old ones are written again.
    to_write = (
        *(ShardToWrite(shard_id, range(0), shard) for shard_id, shard in enumerate(kept)),
        *to_write,
    )
    extents = [planned.extent(new) for planned in to_write]
    _check_record(max(extent.largest for extent in extents), options)
    return ShardPlan(_fitted(form, shard_names, options, extents, room=4), to_write)


def _can_rename(shard: Shard, shard_names: tuple[str, ...]) -> bool:
    """Whether the header can be changed in place.

    With a hard link, that would change a copy too.
    """
    has_one_link = shard.status.st_nlink == 1
    fits = len(header.renamed(shard.header_text(), shard_names)) <= shard.settings.header_size
    return has_one_link and fits and os.access(shard.path, os.W_OK)
