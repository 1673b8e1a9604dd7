"""`read_records`, for either format."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from daskproc.docstrings import documented
from daskproc.errors import ArgumentError, MissingFileError, ReadError, require_extra
from daskproc.places import Url, locate
from daskproc.records import dataset, names
from daskproc.records.reader import Records


@documented
def read_records(
    path: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    storage_options: Mapping[str, Any] | None = None,
) -> Records:
    """Open a dataset of training records, in MindRecord or in Parquet that daskproc wrote.

    Parameters
    ----------
    path : str, PathLike or a sequence of them
        The name or URL of the dataset, or of any one of its shards. A list opens just those shards,
        in that order.
    storage_options

    Returns
    -------
    Records
        The records. Their values are read, and checked, when they are asked for.

    Examples
    --------
    >>> with dp.records.Writer("labels.mindrecord") as writer:
    ...     writer.write([{"label": 3}, {"label": 5}])
    >>> dp.read_records("labels.mindrecord")[1]
    {'label': np.int64(5)}
    """
    is_one = isinstance(path, str | bytes | os.PathLike) or not isinstance(path, Iterable)
    paths: list[Any] = [path] if is_one else list(path)  # type: ignore[arg-type]
    if not paths:
        raise ArgumentError("the list of shards is empty")
    if names.is_parquet(paths[0]):
        return _parquet([parquet_place(given, storage_options) for given in paths], is_one)
    places = [names.place(given, storage_options) for given in paths]
    return Records(dataset.open_dataset(places[0]) if is_one else dataset.open_listed(places))


def parquet_place(path: Any, storage_options: Any = None) -> Any:
    require_extra("Parquet", "parquet", "pyarrow")
    place = locate(path, storage_options)
    return place if isinstance(place, Url) else Path(place)


def _parquet(places: list[Any], is_whole: bool) -> Records:
    from daskproc.records.parquet import SHARD_NAME, ParquetRecords, ParquetShard, open_folder

    if is_whole:
        folder = places[0].parent if SHARD_NAME.fullmatch(places[0].name) else places[0]
        if isinstance(folder, Path) and not folder.is_dir():
            if folder.exists():
                raise ReadError(f"{folder} is not a folder that daskproc wrote; try pyarrow")
            raise MissingFileError(f"there are no records at {folder}; check the path")
        return ParquetRecords(open_folder(folder))
    shards = list(map(ParquetShard, places))
    if odd := [shard for shard in shards if shard.note["schema"] != shards[0].note["schema"]]:
        raise ReadError(f"{odd[0].path} has other fields than {shards[0].path}")
    return ParquetRecords(shards)
