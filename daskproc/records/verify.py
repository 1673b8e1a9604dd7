"""Checking a dataset's every byte, and mending its indexes."""

from __future__ import annotations

from pathlib import Path

from daskproc.errors import OutputExistsError, ReadError
from daskproc.places import Url
from daskproc.records import commit, index, names
from daskproc.records.codec import Decoder
from daskproc.records.header import DAMAGE, LENGTH
from daskproc.records.shard import Shard
from daskproc.storage import system


def require_sound(shard: Shard) -> None:
    """Raise unless the data file matches its checksums or, if it has none, can be decoded."""
    header, form = shard.header, shard.settings.form
    if not header.has_checksums:
        decode = Decoder(form, {field.name for field in form.schema.fields})
        for row in range(shard.rows):
            shard.read(row, decode)
        return
    for _ in shard.entries():
        pass
    shard.roll()
    at = LENGTH.size + len(shard.header_text())
    for page, used in enumerate(header.used):
        _require_zeros(shard, at, shard.settings.page_start(page))
        at = shard.settings.page_start(page) + used
    if shard.table:
        _require_zeros(shard, at, header.pages_end)
        at = shard.table.end
    _require_zeros(shard, at, shard.status.st_size)


def problem(shard: Shard) -> str | None:
    try:
        require_sound(shard)
        found = _index_problem(shard)
    except ReadError as error:
        return str(error)
    return found and f"{found}; `daskproc records --rebuild-index` mends that"


def rebuild_index(shard: Shard) -> Path | None:
    """Write the index again if it is not right, and return its path if so."""
    if not _index_problem(shard):
        return None
    if isinstance(shard.path, Url):
        raise ReadError(f"an index is rebuilt in a local folder; download {shard.path} for that")
    require_sound(shard)
    listed, path = shard.settings.names, names.index_path(shard.path)
    base = names.base_of(listed) if len(listed) > 1 else None
    if index.is_another_database(path):
        raise OutputExistsError(f"{path} is a database, but not an index; move it away")
    target = shard.path.with_name(base or shard.path.name)
    with commit.Lock(target), system.writing(path):
        if not shard.is_in_place():
            raise ReadError(f"{shard.path} has changed since it was opened; open it again")
        partial = commit.work_folder(target) / commit.INDEX
        try:
            index.write_index(shard, shard.path.name, partial, index.read_origin(shard))
            system.flush(partial)
            commit.remove_index(shard.path)
            system.rename(partial, path)
        finally:
            partial.unlink(missing_ok=True)
    return path


def _index_problem(shard: Shard) -> str | None:
    try:
        return index.index_problem(shard)
    except DAMAGE as error:
        raise shard.damaged(error) from error


def _require_zeros(shard: Shard, start: int, stop: int) -> None:
    if any(block != bytes(len(block)) for block in shard.byte_blocks(start, stop)):
        raise shard.damaged(f"the unused bytes from {start} to {stop} are not all zero")
