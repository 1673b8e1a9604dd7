"""`write_records`: the graph that takes sampled rows from their chunks to their shards.

One task for each needed chunk puts its sampled rows aside. One task for each shard then writes
them in the sampler's order. A chunk is thus read once, however the order jumps about.
"""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
from numpy.typing import NDArray

from daskproc import progress
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.frames import Frames
from daskproc.records import dataset
from daskproc.records.codec import encode
from daskproc.records.reader import Records, read_records
from daskproc.records.schema import Field, Schema
from daskproc.records.shard import LENGTH, Settings, write_shard
from daskproc.samplers import Sampler, Sequential

_SHARD_BYTES = 1 << 30


def write_records(
    path: str | os.PathLike[str],
    fields: Mapping[str, Any],
    *,
    sampler: Sampler | None = None,
    shards: int | None = None,
    compute: bool = True,
) -> Any:
    """Write one record for each row that `sampler` picks, in its order, shard after shard.

    A field is `Frames`, or any array with one row for each frame. By default there is a shard for
    each GiB. Return the `Records`, or with `compute=False` a `Delayed` that gives them.
    """
    target = Path(path).expanduser().absolute()
    columns = _columns(fields)
    leader = next(iter(columns.values()))
    ids = (sampler or Sequential()).ids(len(leader))
    row_dtype = np.dtype([(name, c.dtype, c.shape[1:]) for name, c in columns.items()])
    schema = Schema(tuple(Field(n, c.dtype.name, c.shape[1:]) for n, c in sorted(columns.items())))
    if shards is None:
        shards = min(
            max(1, math.ceil(len(ids) * row_dtype.itemsize / _SHARD_BYTES)), dataset.MOST_SHARDS
        )
    names = dataset.shard_names(target.name, shards)
    dataset.check_free(target, names)
    blob, raw = encode(schema, np.zeros((), row_dtype))  # type: ignore[arg-type]
    # A number can take up to 8 more bytes than the zero measured here.
    largest = max(sum(map(len, blob)), len(raw) + 8 * len(schema.raw_fields)) + LENGTH.size
    settings = Settings.fitted(schema, names, largest, math.ceil(len(ids) / shards))
    staging = dataset.staging_folder(target)

    edges = np.cumsum([0, *leader.chunks[0]])
    needed, slots = np.unique(ids, return_inverse=True)
    first_slots = np.searchsorted(needed, edges)
    blocks = {name: c.to_delayed(optimize_graph=False).ravel() for name, c in columns.items()}
    pieces = {
        chunk: dask.delayed(_put_aside)(
            staging / "rows" / str(chunk),
            row_dtype,
            needed[start:stop] - edges[chunk],
            {name: parts[chunk] for name, parts in blocks.items()},
        )
        for chunk, (start, stop) in enumerate(itertools.pairwise(first_slots))
        if start < stop
    }
    chunks = np.searchsorted(edges, ids, side="right") - 1
    places = np.stack([chunks, slots - first_slots[chunks]], axis=1)
    written = [
        dask.delayed(_write_shard)(
            staging,
            settings,
            shard_id,
            row_dtype,
            own,
            {c: pieces[c] for c in set(own[:, 0].tolist())},
        )
        for shard_id, own in enumerate(np.array_split(places, shards))
    ]
    job = dask.delayed(_publish)(staging, target, names, written)
    if not compute:
        return job
    with dataset.removed_on_failure(staging):
        return progress.compute(job, "writing records")


def _columns(fields: Mapping[str, Any]) -> dict[str, da.Array]:
    """The fields as Dask arrays of rows, all in the chunks of the largest, which comes first."""
    if not fields:
        raise ArgumentError("records need at least one field")
    columns = {n: f._rows() if isinstance(f, Frames) else da.asarray(f) for n, f in fields.items()}
    lengths = {name: column.shape[:1] for name, column in columns.items()}
    if len(set(lengths.values())) > 1 or () in lengths.values():
        shapes = ", ".join(f"{name} is {column.shape}" for name, column in columns.items())
        raise ArgumentError(f"every field needs one row for each frame, but {shapes}")
    for name, column in columns.items():
        if column.dtype.kind not in "biufc":
            raise ArgumentTypeError(f"field {name!r} holds {column.dtype}, not numbers")
    by_size = sorted(columns.items(), key=lambda item: -item[1].nbytes)
    rows = by_size[0][1].chunks[0]
    return {name: column.rechunk((rows, *column.shape[1:])) for name, column in by_size}


def _put_aside(
    path: Path, row_dtype: np.dtype[Any], rows: NDArray[np.int64], blocks: dict[str, NDArray[Any]]
) -> Path:
    table = np.empty(len(rows), row_dtype)
    for name, block in blocks.items():
        table[name] = block[rows]
    path.parent.mkdir(parents=True, exist_ok=True)
    table.tofile(path)
    return path


def _write_shard(
    staging: Path,
    settings: Settings,
    shard_id: int,
    row_dtype: np.dtype[Any],
    places: NDArray[np.int64],
    pieces: dict[int, Path],
) -> None:
    def rows() -> Iterator[Any]:
        for chunk, slot in places.tolist():
            yield np.fromfile(pieces[chunk], row_dtype, 1, offset=slot * row_dtype.itemsize)[0]

    staging.mkdir(parents=True, exist_ok=True)
    write_shard(staging, settings, shard_id, rows())


def _publish(staging: Path, target: Path, names: tuple[str, ...], _written: list[None]) -> Records:
    dataset.publish(staging, target, names)
    return read_records(target)
