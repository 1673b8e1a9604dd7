"""Records as a folder of Parquet files, which pyarrow reads and writes.

Each file's footer has a note of ours: the types, a checksum of each field in each group of rows,
and the export that wrote it. See docs/records.md.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import math
import os
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskproc.errors import DaskprocError, MissingFileError, ReadError
from daskproc.places import Url
from daskproc.records import arrow
from daskproc.records.files import Stream
from daskproc.records.metadata import NewerFormatError, check_version, parse
from daskproc.records.reader import Fields, Records, Row
from daskproc.records.schema import Field, Schema

VERSION = 2
MOST_SHARDS = 99_999  # of a folder, as names have five digits
SHARD_NAME = re.compile(r"part-(\d{5})-of-(\d{5})\.parquet")
_DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError)
_NOTE = b"daskproc"
# a note may pass the usual limit by this much, for the checksums of a huge shard
_NOTE_BYTES = 256 << 20
_GROUP_BYTES = 256 << 10  # reading one record decodes its group
# pyarrow's memory for each number of a group that it writes: its two nesting levels, and copies of
# it as it is widened, encoded and compressed. Parquet stores no number in under 4 bytes.
_LEVEL_BYTES, _WRITER_COPIES, _LEAST_ITEMSIZE = 16, 4, 4
_WRITER_FIXED_BYTES = 2 << 20


class Export(NamedTuple):
    """One call's shards. Each names the export before it, so a folder's shards form a chain."""

    id: str
    first: int  # the number of its first shard
    stop: int  # the number of shards in the folder when it ended
    previous: str  # the id of the export that it appended to, or nothing

    @classmethod
    def in_note(cls, note: Mapping[str, Any]) -> Export:
        if "export" in note:
            return cls(**note["export"])
        ids = note["exports"]  # version 1 lists the id for each shard of the folder
        first = ids.index(ids[-1])
        return cls(ids[-1], first, len(ids), ids[first - 1] if first else "")


def shard_name(number: int, count: int) -> str:
    return f"part-{number:05}-of-{count:05}.parquet"


def writing_bytes(largest: Mapping[Field, int], rows: int) -> int:
    """The memory in which `write_shard` writes a window of so many rows, beside the window.

    `largest` has the most bytes that a value of each field takes.
    """
    row_bytes = arrow_bytes = 0.0
    for field, size in largest.items():
        arrow_bytes += size / 8 if field.dtype == "bool" else size * field.is_fixed
        if field.is_number:
            itemsize = np.empty(0, field.dtype).real.itemsize
            each = _LEVEL_BYTES + _WRITER_COPIES * max(_LEAST_ITEMSIZE, itemsize)
            row_bytes += size / itemsize * each
        else:
            row_bytes += size * _WRITER_COPIES
    in_group = min(rows, max(1, _GROUP_BYTES // max(1, arrow_bytes)))
    return math.ceil(in_group * row_bytes) + _WRITER_FIXED_BYTES


def write_shard(
    path: Path, schema: Schema, windows: Iterable[Sequence[Any]], note: Mapping[str, Any]
) -> str:
    """Each of the `windows` has some rows' values for each field. Give the file's `stamp`."""
    fields, counts, checksums = schema.fields, [], []

    def table(columns: Sequence[Any]) -> Any:
        arrays = map(arrow.to_arrow, fields, columns)
        return pa.table(dict(zip((field.name for field in fields), arrays, strict=True)))

    empty = table([np.empty((0, *f.shape), f.dtype) if f.is_fixed else [] for f in fields])
    scalars = [field.name for field in fields if not field.is_blob]
    options = {"use_dictionary": scalars, "write_statistics": scalars, "write_batch_size": 1 << 16}
    # Arrow's usual allocator would keep over 10 MiB for each thread.
    options["memory_pool"] = pa.system_memory_pool()
    with pq.ParquetWriter(
        os.fsdecode(path), empty.schema, compression="zstd", write_page_checksum=True, **options
    ) as writer:
        for columns in windows:
            whole, rows = table(columns), len(columns[0])
            step = max(1, rows * _GROUP_BYTES // max(1, whole.nbytes))
            for start in range(0, rows, step):
                writer.write_table(whole.slice(start, step), step)
                counts.append(min(step, rows - start))
                group = (column[start : start + step] for column in columns)
                checksums.append(list(map(arrow.checksum, group)))
        described = {"version": VERSION, **note, "schema": schema.to_dict()}
        text = json.dumps({**described, "rows": counts, "checksums": checksums})
        writer.add_key_value_metadata({_NOTE: f'{{"seal": "{_seal(text)}", "note": {text}}}'})
    return _seal(text)


def _seal(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class ParquetShard:
    """One file. It keeps no handle, so threads and forked processes can share it."""

    def __init__(self, path: Any) -> None:
        self.path, self.nbytes = path, path.state()[0] if isinstance(path, Url) else 0
        with self._file(None) as file:
            self._footer = file.metadata
            stored = (self._footer.metadata or {}).get(_NOTE)
            if stored is None:
                raise ReadError(f"{path} was not written by daskproc, or is damaged; try pyarrow")
            sealed = parse(stored.decode(), _NOTE_BYTES)
            self.note, self.stamp = sealed["note"], sealed["seal"]
            if self.stamp != _seal(json.dumps(self.note)):
                raise ValueError("its note does not match its checksum")
            check_version(self.note["version"], VERSION)
            self.export = Export.in_note(self.note)
            self.nbytes = self.nbytes or path.stat().st_size
        self.schema = Schema.declared(self.note["schema"])
        self._starts = [0, *itertools.accumulate(self.note["rows"])]
        self.rows = self._starts[-1]
        self._last: tuple[Any, Row] = (None, {})

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_last": (None, {})}

    def read(self, row: int, names: tuple[str, ...]) -> Row:
        number, (key, group) = bisect_right(self._starts, row) - 1, self._last
        if key != (number, names):
            self._last = (number, names), (group := self.group(number, names))
        values = {name: column[row - self._starts[number]] for name, column in group.items()}
        return {
            name: value.copy() if isinstance(value, np.ndarray) else value
            for name, value in values.items()
        }

    def group(self, number: int, names: Sequence[str]) -> Row:
        found = {}
        with self._file(self._footer) as file:
            table = file.read_row_group(number, list(names), use_threads=False)
            for field, checksum in zip(
                self.schema.fields, self.note["checksums"][number], strict=True
            ):
                if field.name in names:
                    found[field.name] = values = arrow.from_arrow(field, table[field.name])
                    if arrow.checksum(values) != checksum:
                        raise ValueError(f"the field {field.name!r} does not match its checksum")
        return found

    def problem(self) -> str | None:
        try:
            for number in range(len(self._starts) - 1):
                self.group(number, list(self.note["schema"]))
        except ReadError as error:
            return str(error)
        return None

    @contextmanager
    def _file(self, footer: Any) -> Iterator[Any]:
        try:
            if isinstance(self.path, Url):
                source = Stream(self.path, self.nbytes)
            else:
                source = pa.OSFile(os.fsdecode(self.path))
            with source:
                yield pq.ParquetFile(source, metadata=footer, pre_buffer=False)
        except DaskprocError:
            raise
        except FileNotFoundError:
            raise MissingFileError(f"the shard {self.path} does not exist") from None
        except NewerFormatError as error:
            raise ReadError(f"{self.path} {error}") from None
        except (pa.ArrowException, *_DAMAGE) as error:
            reason = self.path.explained(error) if isinstance(self.path, Url) else error
            raise ReadError(f"{self.path} is damaged, or has changed: {reason}") from None


def shard_names(folder: Any) -> list[str]:
    names = folder.names() if isinstance(folder, Url) else os.listdir(folder)
    return sorted(filter(SHARD_NAME.fullmatch, names))


def last_shard(folder: Any) -> ParquetShard:
    """The last shard of a folder that lacks none. No other is opened."""
    if not (names := shard_names(folder)):
        raise MissingFileError(f"there are no records in {folder}; check the path")
    count = int(names[-1].split("-of-")[1][:5])
    if odd := set(names) ^ {shard_name(number, count) for number in range(count)}:
        fault = "is from another export" if min(odd) in names else "is lost"
        raise ReadError(f"the shard {folder / min(odd)} {fault}")
    last = ParquetShard(folder / names[-1])
    if not last.note["number"] + 1 == last.export.stop == count:
        raise _out_of_place(last)
    return last


def open_folder(folder: Any) -> list[ParquetShard]:
    """All shards of a folder, which must be of one chain of exports."""
    shards = [last_shard(folder)]
    count = shards[0].export.stop
    for number in reversed(range(count - 1)):
        shard, later = ParquetShard(folder / shard_name(number, count)), shards[-1].export
        wanted = later.id if number >= later.first else later.previous
        if (shard.note["number"], shard.export.id) != (number, wanted):
            raise _out_of_place(shard)
        shards.append(shard)
    return shards[::-1]


def _out_of_place(shard: ParquetShard) -> ReadError:
    return ReadError(f"{shard.path} was renamed, or is from another export than the last")


class ParquetRecords(Records):
    """Records in Parquet files. They have no index files, so there are none to rebuild."""

    _shards: Sequence[Any]
    index_fields = ()
    _has_checksums = True

    @property
    def history(self) -> list[dict[str, Any]]:
        return list(self._shards[-1].note["history"])

    def verify(self) -> list[str]:
        return list(filter(None, (shard.problem() for shard in self._shards)))

    def rebuild_index(self) -> list[Path]:
        return []

    def _decoder(self, fields: Fields) -> Any:
        return tuple(dict.fromkeys(field.name for field in self._fields(fields)))


class AppendedRecords(ParquetRecords):
    """A folder as an append left it. Its shards are opened on first use, so that a series of
    appends does not open all earlier shards each time."""

    def __init__(self, folder: Path) -> None:
        last = last_shard(folder)
        self._folder, self._export, self._schema = folder, last.export, last.schema
        self._decode = self._decoder(None)
        self._columns = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ParquetRecords, (self._shards,)

    @cached_property
    def _shards(self) -> Sequence[ParquetShard]:  # type: ignore[override]
        shards = open_folder(self._folder)[: self._export.stop]
        if shards[-1].export != self._export:
            raise ReadError(f"{self._folder} has been replaced; open it again with read_records")
        return shards

    @cached_property
    def _starts(self) -> list[int]:  # type: ignore[override]
        return [0, *itertools.accumulate(shard.rows for shard in self._shards)]
