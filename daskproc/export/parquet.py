"""Exports to a folder of Parquet files."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from daskproc.engine import Boxes
from daskproc.errors import ArgumentError, OutputExistsError, ReadError
from daskproc.export.contents import SHARD_BYTES, Dataset, Planned, Shards, receipt_for, stop_check
from daskproc.export.fields import Fields
from daskproc.places import Url
from daskproc.records import arrow, names, notes, parquet
from daskproc.records.parquet import SHARD_NAME, Export, ParquetShard, shard_name
from daskproc.records.schema import Schema
from daskproc.records.site import WriterOptions
from daskproc.records.values import InvalidValueError
from daskproc.samplers.keyed import Ids
from daskproc.saving.sink import Checks, Receipt
from daskproc.storage import Destination, InStore, OnDisk, Protected, Stopped, Tree, system
from daskproc.storage.destination import names_in


@dataclass(kw_only=True, eq=False)
class _ParquetShards(Shards):
    schema: Schema
    folder_name: str
    export: Export  # without an id, it takes the job's
    staying: Mapping[int, Path]  # the old shards that the new folder has too, by their numbers

    def write(self, tree: Tree, places: None, task: int, boxes: Boxes) -> Receipt:
        number = self.wanted[task]
        export = self.export._replace(id=self.export.id or self._origin["job"])
        note = {**self._origin, "name": self.folder_name, "export": export._asdict()}
        with tree.workshop() as folder:
            windows, path = self._windows(tree, boxes), folder / "shard"
            seal = parquet.write_shard(path, self.schema, windows, {**note, "number": number})
            tree.add(self._name(number), path)
        return receipt_for(number, _as_number(seal))

    def finish(self, tree: Tree, places: None, checks: Checks) -> None:
        self._require_all(checks)
        for number, path in self.staying.items():
            tree.place(self._name(number)).unlink(missing_ok=True)
            system.link_or_copy(path, tree.place(self._name(number)))

    def result(self, place: Any) -> Any:
        return parquet.AppendedRecords(place) if self.export.first else super().result(place)

    def _name(self, number: int) -> str:
        return shard_name(number, self.export.stop)

    def _windows(self, tree: Tree, boxes: Boxes) -> Iterator[list[Any]]:
        check_not_stopped = stop_check(tree)
        for (numbers,), blocks in boxes:
            check_not_stopped()
            by_name = dict(zip(self.columns, blocks, strict=True))
            try:
                if len(numbers):
                    yield [arrow.checked(f, by_name[f.name]) for f in self.schema.fields]
            except InvalidValueError as error:
                rows = f"records {numbers[0]} to {numbers[-1]}"
                raise ArgumentError(f"{rows}: {error.reason}") from None

    def _holds(self, tree: Tree, number: int, checksum: int) -> bool:
        shard = ParquetShard(tree.place(self._name(number)))
        return _as_number(shard.stamp) == checksum and shard.problem() is None

    def _origin_at(self, place: Any) -> Mapping[str, Any]:
        return ParquetShard(place / self._name(self.numbers[-1])).note


class _Folder:
    """What a destination asks of a format."""

    is_folder = True

    def foreign(self, path: Path) -> str | None:
        if others := [name for name in names_in(path) if not SHARD_NAME.fullmatch(name)]:
            return f"it holds {others[0]}"
        if (last := _last_that_opens(path)) is None:
            return "no shard is its own"
        written_as = last.note.get("name", path.name)
        return None if written_as == path.name else f"it was written as {written_as}"


class ParquetFolder(Dataset):
    def __init__(self, place: Any, inputs: Protected) -> None:
        self._destination: Destination
        if isinstance(place, Url):
            self._destination = InStore.at(place, place, "", _is_shard_name, inputs)
        elif place.is_symlink():
            raise OutputExistsError(
                f"{place} already exists; it is a link, so give the path that it leads to, or "
                "remove it"
            )
        else:
            self._destination = OnDisk.at(place, _Folder(), True, inputs)
            self._destination.check_free()
        self.place = self._destination.place
        self._state = "" if isinstance(place, Url) else _state(self.place)

    def stopped(self) -> Stopped | None:
        stopped = self._destination.stopped()
        if isinstance(self.place, Url):
            return None if self._destination.exists() else stopped
        if stopped:
            return stopped if stopped.note["state"] == self._state else None
        for path in _earlier_jobs(self.place).glob("*/job.json"):
            ids, last = (notes.read_note(path, exports=list) or {})["exports"], self.last_origin()
            if not last or Export.in_note(last).id != ids[-1]:
                return Stopped("", {"mode": "append" if ids.index(ids[-1]) else "overwrite"})
        return None

    def last_origin(self) -> Mapping[str, Any] | None:
        if not self._destination.exists():
            return None
        last = _last_that_opens(self.place)
        return last.note if last else {}

    def planned(self, mode: str, given: Fields, ids: Ids, options: WriterOptions) -> Planned:
        if options != WriterOptions(options.shards):
            raise ArgumentError("of the options for MindRecord, Parquet takes only shards")
        if mode == "create" and self._state:
            raise OutputExistsError(
                f'{self.place} exists; choose another name, or the mode "overwrite" or "append"'
            )
        schema = Schema.declared(given.types())
        shares = _shares(schema, given, ids, options)
        if mode == "resume":
            export, staying = self._without_the_lost()
        else:
            export, staying = self._following(mode, schema, len(shares))
        numbered = enumerate(shares, export.first)
        rows = {number: share for number, share in numbered if number not in staying}
        shards = _ParquetShards(
            columns=list(given.columns),
            numbers=list(rows),
            nbytes=0,  # there is no telling how well they compress
            schema=schema,
            folder_name=self.place.name,
            export=export,
            staying=staying,
        )
        destination = self._destination
        if isinstance(destination, OnDisk):
            unchanged = partial(_require_state, destination, self._state)
            superseded = (_earlier_jobs(self.place),)
            destination = replace(destination, check_unchanged=unchanged, superseded=superseded)
        elif isinstance(destination, InStore):
            destination = replace(destination, last_file=shard_name(export.stop - 1, export.stop))
        largest = {field: given.largest_bytes(field, ids) for field in schema.fields}
        return Planned(
            shards, destination, rows, self._state, partial(parquet.writing_bytes, largest)
        )

    def _following(self, mode: str, schema: Schema, count: int) -> tuple[Export, dict[int, Path]]:
        """An export of `count` shards, and the old shards before them."""
        old = parquet.last_shard(self.place) if mode == "append" and self._state else None
        if old and old.note["schema"] != schema.to_dict():
            raise ArgumentError(f"{self.place} has the fields {old.schema}, not {schema}")
        first, previous = (old.export.stop, old.export.id) if old else (0, "")
        if first + count > parquet.MOST_SHARDS:
            raise ArgumentError(
                f"{self.place} can have {parquet.MOST_SHARDS} shards; start another folder"
            )
        staying = {number: self.place / shard_name(number, first) for number in range(first)}
        return Export("", first, first + count, previous), staying

    def _without_the_lost(self) -> tuple[Export, dict[int, Path]]:
        """The export that has finished, and the shards that are still sound."""
        export = Export.in_note(self.last_origin() or {})
        paths = {n: self.place / shard_name(n, export.stop) for n in range(export.stop)}
        if isinstance(self.place, Url):  # nothing is changed there
            parquet.open_folder(self.place)
            return export, paths
        shards = {number: _opened(path) for number, path in paths.items()}
        if lost := [number for number in range(export.first) if shards[number] is None]:
            raise OutputExistsError(
                f"cannot resume {self.place}: it was appended to, and {paths[lost[0]].name} is lost"
            )
        return export, {
            number: shard.path
            for number, shard in shards.items()
            if shard and (number < export.first or shard.export == export)
        }


def _shares(schema: Schema, given: Fields, ids: Ids, options: WriterOptions) -> list[range]:
    """The records of each shard."""
    each = sum(given.sizes(field, ids).mean() for field in schema.fields) if len(ids) else 0
    usual = min(max(1, math.ceil(each * len(ids) / SHARD_BYTES)), names.MOST_SHARDS)
    count = options.shards or usual
    edges = [len(ids) * number // count for number in range(count + 1)]
    return list(map(range, edges, edges[1:]))


def _earlier_jobs(folder: Path) -> Path:
    """Where releases before 0.3 left their unfinished exports."""
    return system.beside(folder, "parquet")


def _is_shard_name(name: str) -> bool:
    return SHARD_NAME.fullmatch(name) is not None


def _as_number(seal: str) -> int:
    return int(seal[:15], 16)


def _state(folder: Path) -> str:
    """What every commit changes: the names of the shards, or the last one's inode."""
    shards = parquet.shard_names(folder) if folder.is_dir() else []
    return f"{len(shards)} {shards[-1]} {(folder / shards[-1]).stat().st_ino}" if shards else ""


def _require_state(destination: Destination, state: str) -> None:
    if _state(destination.place) != state:
        raise destination.overtaken()


def _opened(path: Any) -> ParquetShard | None:
    with suppress(ReadError):
        return ParquetShard(path)
    return None


def _last_that_opens(folder: Any) -> ParquetShard | None:
    shards = (_opened(folder / name) for name in reversed(parquet.shard_names(folder)))
    return next(filter(None, shards), None)
