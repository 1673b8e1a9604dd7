"""Exports to MindRecord."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from daskproc.engine import Boxes
from daskproc.errors import ArgumentError, OutputExistsError
from daskproc.export.contents import SHARD_BYTES, Dataset, Planned, Shards, receipt_for, stop_check
from daskproc.export.fields import Fields
from daskproc.places import Url
from daskproc.records import codec, commit, dataset, index, names, notes, roll, staging, verify
from daskproc.records.codec import Encoded, Encoder
from daskproc.records.header import Form
from daskproc.records.layout import Extent, ShardPlan, plan_layout
from daskproc.records.shard import Shard
from daskproc.records.site import Site, WriterOptions
from daskproc.records.values import InvalidValueError
from daskproc.samplers.keyed import Ids
from daskproc.saving.sink import Checks, Receipt
from daskproc.sources import Block
from daskproc.storage import InStore, LocalTree, Protected, Stopped, Tree


@dataclass(kw_only=True, eq=False)
class _MindRecordShards(Shards):
    site: Site
    layout: ShardPlan
    ids: Ids

    def write(self, tree: Tree, places: None, task: int, boxes: Boxes) -> Receipt:
        to_write = self.layout.to_write[self.numbers.index(self.wanted[task])]
        entries = self._entries(tree, boxes)
        checksum = staging.write_planned_shard(
            tree, self.layout.settings, to_write, entries, self.origin
        )
        return receipt_for(to_write.shard_id, checksum)

    def finish(self, tree: Tree, places: None, checks: Checks) -> None:
        self._require_all(checks)
        if isinstance(tree, LocalTree):
            staging.complete_on_disk(tree, self.site, self.layout, self.origin)
        else:
            staging.complete_in_store(tree, self.layout)

    def _entries(self, tree: Tree, boxes: Boxes) -> Iterator[Encoded]:
        encode, check_not_stopped = Encoder(self.layout.settings.form), stop_check(tree)
        for (numbers,), blocks in boxes:
            check_not_stopped()
            for number, row in zip(numbers, _rows_of(self.columns, blocks), strict=True):
                try:
                    yield encode(row)
                except InvalidValueError as error:
                    raise ArgumentError(error.at(int(self.ids[number]))) from None
            # Freed before the next are made, their memory is used again while it is in the cache.
            blocks, row = [], {}

    def _holds(self, tree: Tree, number: int, checksum: int) -> bool:
        name = self.layout.settings.names[number]
        shard = staging.shard_in(tree, name)
        verify.require_sound(shard)
        return shard.stamp[-1] == checksum and staging.is_index_sound(tree, shard, name)

    def _origin_at(self, place: Any) -> Mapping[str, Any]:
        name = self.layout.settings.names[self.numbers[-1]]
        if not isinstance(place, Url):
            dataset.finish_pending(place)
        return index.read_origin(Shard(place.with_name(name))) or {}


class MindRecordOnDisk(Dataset):
    def __init__(self, path: Any, mode: str, inputs: Protected) -> None:
        self._destination, self._inputs = staging.ShardsOnDisk.at(path, mode), inputs
        self._site = self._destination.site
        self.place = self._site.target

    def stopped(self) -> Stopped | None:
        stopped = self._destination.stopped()
        for folder in () if stopped else commit.earlier_jobs(self.place):
            if note := notes.read_note(folder / "job.json", mode=str, state=str):
                stopped = Stopped("", note)
        return stopped if stopped and stopped.note["state"] == self._site.state else None

    def last_origin(self) -> Mapping[str, Any] | None:
        if not self._site.old_names:
            return None
        # After an append, only the last shards hold the origin of the latest job.
        return next(filter(None, map(index.read_origin, reversed(self._present()))), {})

    def planned(self, mode: str, given: Fields, ids: Ids, options: WriterOptions) -> Planned:
        site = self._site if mode == self._site.mode else Site.survey(self.place, mode)
        site.refuse_inputs(self._inputs)
        layout, extent = _layout(site, given, ids, options)
        destination = replace(self._destination, site=site, shard_names=layout.settings.names)
        if mode == "resume":
            lost = self._mend()
            lost_shards = [
                shard for shard in layout.to_write if layout.settings.names[shard.shard_id] in lost
            ]
            layout = replace(layout, to_write=tuple(lost_shards))
            destination = replace(destination, shard_names=site.old_names)
        return _planned(site, layout, extent, given, ids, destination)

    def _present(self) -> list[Shard]:
        paths = (self.place.with_name(name) for name in self._site.old_names)
        return [Shard(path) for path in paths if path.exists()]

    def _mend(self) -> set[str]:
        """Make lost indexes again, and give the names of the shards that are lost."""
        shards = self._present()
        lost = set(self._site.old_names) - {shard.path.name for shard in shards}
        if lost and (self.last_origin() or {}).get("mode") == "append":
            raise OutputExistsError(
                f"cannot resume {self.place}: it was appended to, and {min(lost)} is lost"
            )
        self._site.check_unchanged(self._site.old_names)
        roll.require_one_export(shards)
        for shard in shards:
            if index.read_origin(shard) is None:
                verify.rebuild_index(shard)
        return lost


class MindRecordInStore(Dataset):
    def __init__(self, url: Url, inputs: Protected) -> None:
        names.check_base(url.name)
        self.place = url
        self._destination = InStore.at(url, url.parent, "", partial(_is_of, url.name), inputs)

    def stopped(self) -> Stopped | None:
        return None if self._destination.exists() else self._destination.stopped()

    def last_origin(self) -> Mapping[str, Any] | None:
        if not self._destination.exists():
            return None
        return index.read_origin(dataset.open_dataset(self.place)[-1]) or {}

    def planned(self, mode: str, given: Fields, ids: Ids, options: WriterOptions) -> Planned:
        site = Site(self.place, "create", (), "")
        layout, extent = _layout(site, given, ids, options)
        shard_names = layout.settings.names
        listed = (*shard_names, *(name + names.INDEX_ENDING for name in shard_names))
        destination = replace(self._destination, last_file=shard_names[-1], listed=listed)
        layout = replace(layout, to_write=()) if mode == "resume" else layout
        return _planned(site, layout, extent, given, ids, destination)


def _is_of(base: str, name: str) -> bool:
    return names.is_shard_name(base, name.removesuffix(names.INDEX_ENDING))


def _planned(
    site: Site, layout: ShardPlan, extent: Extent, given: Fields, ids: Ids, destination: Any
) -> Planned:
    rows = {shard.shard_id: shard.rows for shard in layout.to_write}
    nbytes = sum(map(len, rows.values())) * extent.blob_bytes // max(1, extent.rows)
    shards = _MindRecordShards(
        columns=list(given.columns),
        numbers=list(rows),
        nbytes=nbytes,
        site=site,
        layout=layout,
        ids=ids,
    )
    return Planned(shards, destination, rows, site.state)


def _layout(
    site: Site, given: Fields, ids: Ids, options: WriterOptions
) -> tuple[ShardPlan, Extent]:
    form = site.form(given.types(), options)
    extent = _extent(form, given, ids)
    usual_shards = min(max(1, math.ceil(extent.size / SHARD_BYTES)), names.MOST_SHARDS)
    return plan_layout(site, form, options, extent, usual_shards), extent


def _extent(form: Form, given: Fields, ids: Ids) -> Extent:
    """Bound the size of the records, from their types and from the values that are in memory."""
    sizes = {f.name: given.sizes(f, ids) for f in form.schema.fields if not f.is_fixed}
    largest = {name: int(each.max(initial=0)) for name, each in sizes.items()}
    mean = {name: math.ceil(each.sum() / max(1, len(each))) for name, each in sizes.items()}
    blob, most_blob = (codec.blob_entry_size(form, lengths) or 0 for lengths in (mean, largest))
    raw, most_raw = (codec.raw_entry_bound(form, lengths) for lengths in (mean, largest))
    return Extent(len(ids), len(ids) * blob, len(ids) * raw, most_blob, most_raw)


def _rows_of(fields: Sequence[str], blocks: Sequence[Block]) -> Iterator[dict[str, Any]]:
    rows = zip(*map(_quick_to_walk, blocks), strict=True)
    return (dict(zip(fields, row)) for row in rows)  # noqa: B905  (checking takes time)


def _quick_to_walk(values: Block) -> Iterable[Any]:
    return values.tolist() if values.ndim == 1 and values.dtype.kind in "bif" else values
