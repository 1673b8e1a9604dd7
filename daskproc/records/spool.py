"""Records of unknown number and size, kept in order until their shards can be planned.

They are kept as a shard with generous pages and header. In the usual case that file becomes the
dataset, and nothing is copied.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from daskproc.records import layout, staging
from daskproc.records.codec import Encoded
from daskproc.records.header import LENGTH, Form, Settings
from daskproc.records.layout import Extent, ShardPlan
from daskproc.records.pages import PageWriter
from daskproc.records.shard import Shard
from daskproc.records.site import Site, WriterOptions
from daskproc.storage import LocalTree

_HEADER_BYTES = 4 << 20  # enough for 200 GB of usual pages, and a hole on the disk until used
_PREFIX = LENGTH.size


class Spool:
    def __init__(self, tree: LocalTree, site: Site, form: Form, options: WriterOptions) -> None:
        self._tree, self._site = tree, site
        self._form, self._options = form, options
        self._may_keep = options.shards in (None, 1) and not site.old_shards
        self._files: list[PageWriter] = []
        self._page_size = 0
        self._rows = self._blob_bytes = self._raw_bytes = 0
        self._largest_blob = self._largest_raw = 0
        self._checked_at = 0

    @property
    def extent(self) -> Extent:
        sizes = (self._blob_bytes, self._raw_bytes, self._largest_blob, self._largest_raw)
        return Extent(self._rows, *sizes)

    def add(self, entry: Encoded) -> None:
        blob, raw = _PREFIX + entry[1], _PREFIX + len(entry[2])
        self._rows += 1
        self._blob_bytes += blob
        self._raw_bytes += raw
        if blob > self._largest_blob or raw > self._largest_raw:
            self._largest_blob = max(self._largest_blob, blob)
            self._largest_raw = max(self._largest_raw, raw)
            self._make_room()
        elif self._blob_bytes + self._raw_bytes > self._checked_at + self._page_size:
            self._make_room()
        self._files[-1].add(entry)

    def stage(self) -> ShardPlan:
        """Turn the records into finished shards."""
        for file in self._files[-1:]:
            file.finish()
        extent, options = self.extent, self._options
        # A small dataset is quick to copy, and the copy gets pages and a header that fit its size.
        is_kept = self._may_keep and len(self._files) == 1 and extent.size > layout.PAGE_BYTES
        if is_kept:
            spooled = self._files[0].settings
            is_kept = options.header_size in (None, spooled.header_size)
            if is_kept:
                options = replace(
                    options, header_size=spooled.header_size, page_size=spooled.page_size
                )
        planned = layout.plan_layout(self._site, self._form, options, extent, 1)
        if is_kept:
            staging.deliver(self._tree, self._files[0].path, None)
            return planned
        entries = self._drain()
        for to_write in planned.to_write:
            share = itertools.islice(entries, len(to_write.rows))
            staging.write_planned_shard(self._tree, planned.settings, to_write, share, None)
        return planned

    def close(self) -> None:
        for file in self._files[-1:]:
            file.close()

    def _make_room(self) -> None:
        """Begin another file if the largest record needs larger pages, or the header is full."""
        extent, options = self.extent, self._options
        self._checked_at = extent.size
        if self._files:
            last = self._files[-1]
            if options.header_size and not self._site.old_shards:
                share = extent.blob_bytes // (options.shards or 1)
                layout.check_header(share, self._page_size, options.header_size)
            # Leave space for the schema, and for the pages that are begun before the next check.
            pages = last.pages + 8
            has_space = layout.header_bytes(self._form, (), pages) < last.settings.header_size
            if extent.largest <= self._page_size and has_space:
                return
            last.finish()
        self._page_size = options.page_size or max(
            self._page_size, layout.page_size_for(extent.largest, layout.PAGE_BYTES)
        )
        header_size = options.header_size or 0
        if self._files or header_size < layout.header_bytes(self._form, (), 16):
            header_size = _HEADER_BYTES + layout.header_bytes(self._form, (), 0) // 4096 * 4096
        settings = Settings(self._form, (self._site.target.name,), header_size, self._page_size)
        path = self._tree.aside / f"spool-{len(self._files)}"
        self._files.append(PageWriter(path, settings, 0, self._may_keep and not self._files))

    def _drain(self) -> Iterator[Encoded]:
        for file in self._files:
            yield from Shard(file.path).entries()
            file.path.unlink()
