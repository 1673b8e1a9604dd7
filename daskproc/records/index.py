"""A shard's SQLite index. It is derived from the data file, for MindSpore's sake.

One more table, which MindSpore ignores, says what job wrote the shard. It is kept here so that
the data file depends on nothing but its records.
"""

from __future__ import annotations

import itertools
import json
import math
import operator
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgpack
import numpy as np

from daskproc.errors import WriteError
from daskproc.records import metadata, names
from daskproc.records.header import DAMAGE, LENGTH
from daskproc.records.metadata import VERSION
from daskproc.records.remote import index_here
from daskproc.records.shard import Shard
from daskproc.records.table import Offsets

_PLACE_COLUMNS = (
    *("ROW_ID", "PAGE_ID_RAW", "PAGE_OFFSET_RAW", "PAGE_OFFSET_RAW_END"),
    *("ROW_GROUP_ID", "PAGE_ID_BLOB", "PAGE_OFFSET_BLOB", "PAGE_OFFSET_BLOB_END"),
)
_MOST_PARAMETERS = 999  # in one statement, for any version of SQLite
_SQLITE_START = b"SQLite format 3\0"
_SQL_TYPES = {"int": "INTEGER", "flo": "REAL", "str": "TEXT"}


def write_index(shard: Shard, name: str, path: Path, origin: Mapping[str, Any] | None) -> None:
    """Write to the new file `path` the index of `shard`, which will be called `name`."""
    columns = _columns(shard)
    declared = ", ".join(f'"{column}" {kind}' for column, kind in columns.items())
    key = ", ".join(["ROW_ID", *(c for c in columns if c.startswith("INC_") and c[4:].isdigit())])
    try:
        with closing(sqlite3.connect(path)) as database:
            # A half-written index is never published, so it needs no journal.
            database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN")
            database.execute("CREATE TABLE SHARD_NAME(NAME TEXT NOT NULL)")
            database.execute("INSERT INTO SHARD_NAME VALUES (?)", [name])
            database.execute(f"CREATE TABLE INDEXES({declared}, PRIMARY KEY({key})) WITHOUT ROWID")
            _insert(database, _rows(shard), len(columns))
            if origin is not None:
                database.execute("CREATE TABLE DASKPROC(VERSION INT, HEADER INT, ORIGIN TEXT)")
                row = [VERSION, shard.stamp[-1], json.dumps(origin)]
                database.execute("INSERT INTO DASKPROC VALUES (?, ?, ?)", row)
            database.commit()
    except sqlite3.Error as error:
        raise WriteError(f"cannot write the index of {name}: {error}") from error


def read_origin(shard: Shard, index: Any = None) -> dict[str, Any] | None:
    """What `write_index` was told, unless that is lost or the data file has since changed.

    `index` is the path or the URL of the index, if it does not lie beside the shard.
    """
    index = index or names.index_path(shard.path)
    try:
        with index_here(index) as path, _opened(path, "DASKPROC") as database:
            database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, metadata.MOST_BYTES)
            query = "SELECT ORIGIN FROM DASKPROC WHERE VERSION = ? AND HEADER = ?"
            (text,) = database.execute(query, [VERSION, shard.stamp[-1]]).fetchone()
        return dict(metadata.parse(text))
    except (sqlite3.Error, *DAMAGE):
        return None


def is_index(path: Path) -> bool:
    """Whether `path` is a shard's index, or what a crash or damage has left of a database."""
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return _SQLITE_START.startswith(file.read(16)) and not is_another_database(path)


def is_another_database(path: Path) -> bool:
    try:
        with _opened(path) as database:
            found = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
    except (sqlite3.Error, UnicodeDecodeError):
        return False
    return bool(found) and not found & {"SHARD_NAME", "INDEXES"}


def index_problem(shard: Shard, index: Any = None, name: str | None = None) -> str | None:
    """Why MindSpore could not rely on the index of `shard`, whose data file is sound.

    For a shard that is not in place yet, give the path or URL of its `index`, and its `name`.
    """
    with index_here(index or names.index_path(shard.path)) as path:
        return _problem_of(path, shard, name or shard.path.name)


def _problem_of(path: Path, shard: Shard, name: str) -> str | None:
    if not path.is_file():
        return f"{path} is missing"
    if any(map(Path.exists, names.sqlite_leftovers(path.with_name(name)))):
        return f"{path} was left half written"
    query = ", ".join(f"INDEXES.{column}" for column in _columns(shard))
    try:
        with _opened(path, "SHARD_NAME", "INDEXES") as database:
            if database.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
                return f"{path} is damaged"
            if database.execute("SELECT NAME FROM SHARD_NAME").fetchmany(2) != [(name,)]:
                return f"{path} belongs to a file of another name"
            found = database.execute(f"SELECT {query} FROM INDEXES ORDER BY ROW_ID")
            for row, (ours, theirs) in enumerate(itertools.zip_longest(_rows(shard), found)):
                if ours != theirs and not (ours and theirs and all(map(_agree, ours, theirs))):
                    return f"{path} is stale or damaged, from record {row} on"
    except (sqlite3.Error, UnicodeDecodeError) as error:
        return f"{path} is damaged: {error}"
    return None


def _insert(database: sqlite3.Connection, rows: Iterator[tuple[Any, ...]], width: int) -> None:
    """Insert many rows with each statement, which takes half the time of one statement for each."""
    marks, values = f"({','.join('?' * width)})", itertools.chain.from_iterable(rows)
    while batch := list(itertools.islice(values, _MOST_PARAMETERS // width * width)):
        all_marks = ",".join([marks] * (len(batch) // width))
        database.execute(f"INSERT INTO INDEXES VALUES {all_marks}", batch)


@contextmanager
def _opened(path: Path, *tables: str) -> Iterator[sqlite3.Connection]:
    if not path.is_file():
        raise sqlite3.DatabaseError("there is no such file")
    # `as_uri` would name the server of a Windows share as the URI's host, which SQLite refuses.
    uri = f"file:{quote(os.fsencode(path), safe='')}?immutable=1"
    with closing(sqlite3.connect(uri, uri=True)) as database:
        # Only real tables are accepted, since a query of a view with a table's name could run for
        # ever.
        found = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        if not {(table,) for table in tables} <= set(found):
            raise sqlite3.DatabaseError("a table is missing")
        yield database


def _agree(ours: Any, theirs: Any) -> bool:
    """Compare two values of an index. Floats may differ slightly, since MindSpore rounds them."""
    if isinstance(ours, float) and isinstance(theirs, float | int):
        return math.isclose(ours, theirs, rel_tol=1e-14)
    return bool(ours == theirs)


def _columns(shard: Shard) -> dict[str, str]:
    form = shard.settings.form
    columns = dict.fromkeys(_PLACE_COLUMNS, "INT NOT NULL")
    for number, name in enumerate(form.index_fields):
        columns[f"INC_{number}"] = "INT"
        columns[f"{name}_0"] = _SQL_TYPES[form.schema.field(name).stored[:3]]
    return columns


def _rows(shard: Shard) -> Iterator[tuple[Any, ...]]:
    return itertools.chain.from_iterable(
        zip(*columns, strict=False) for columns in _run_columns(shard)
    )


def _run_columns(shard: Shard) -> Iterator[list[Iterable[Any]]]:
    """Yield the columns of the index for each run of records."""

    def place(page: int, offsets: Offsets) -> list[Iterable[int]]:
        within = (np.asarray(offsets) - shard.settings.page_start(page)).tolist()
        return [itertools.repeat(page), within, within[1:]]

    row, fields = 0, shard.settings.form.index_fields
    for number, group in enumerate(shard.header.groups):
        for blobs, raws, _ in shard.runs(number):
            columns = [
                itertools.count(row),
                *place(group.raw_page, raws),
                itertools.repeat(number),
                *place(group.blob_page, blobs),
            ]
            copies = itertools.tee(_scalars(shard, raws) if fields else (), len(fields))
            for name, scalars in zip(fields, copies, strict=True):
                columns += [itertools.repeat(0), map(operator.itemgetter(name), scalars)]
            yield columns
            row += len(raws) - 1


def _scalars(shard: Shard, raws: Offsets) -> Iterable[dict[str, Any]]:
    """Unpack the scalars of consecutive records.

    The lengths between their raw entries are removed first, since one stream unpacks much faster.
    """
    data = np.frombuffer(shard.read_bytes(raws[0], raws[-1]), np.uint8)
    lengths = np.asarray(raws[:-1])[:, None] - raws[0] + np.arange(LENGTH.size)
    stream = msgpack.Unpacker(max_buffer_size=len(data))
    stream.feed(np.delete(data, lengths).data)
    return stream
