"""Checking a dataset's every byte, and mending its indexes."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import deflate

from daskproc.errors import ReadError
from daskproc.records import commit, disk, index, names
from daskproc.records.codec import Decoder
from daskproc.records.header import DAMAGE, LENGTH
from daskproc.records.shard import Shard

_BLOCK = 1 << 20


def require_sound(shard: Shard) -> None:
    """Raise unless the data file matches its checksums, or without them, at least decodes."""
    if shard.header.checksums is None:
        _decode_all(shard)
        return
    at = LENGTH.size + len(shard.header_text())
    for page, (used, expected) in enumerate(
        zip(shard.header.used, shard.header.checksums, strict=True)
    ):
        start, checksum = shard.settings.page_start(page), 0
        _require_zeros(shard, at, start)
        at = start + used
        for block in _blocks(shard, start, at):
            checksum = deflate.crc32(block, checksum)
        if checksum != expected:
            groups = [g for g in shard.header.groups if page in (g.blob_page, g.raw_page)]
            rows = [row for g in groups for row in (g.first_row, g.first_row + g.rows - 1)] or [0]
            raise shard.damaged(
                f"page {page}, with its records {rows[0]} to {rows[-1]}, fails its checksum"
            )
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
    require_sound(shard)
    listed, path = shard.settings.names, names.index_path(shard.path)
    base = names.base_of(listed) if len(listed) > 1 else None
    target = shard.path.with_name(base or shard.path.name)
    with commit.Lock(target), disk.writing(path):
        if not shard.is_in_place():
            raise ReadError(f"{shard.path} has changed since it was opened; open it again")
        partial = commit.work_folder(target) / commit.INDEX
        try:
            partial.unlink(missing_ok=True)
            index.write_index(shard, shard.path.name, partial, index.read_origin(shard))
            disk.flush(partial)
            commit.remove_index(shard.path)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    return path


def _index_problem(shard: Shard) -> str | None:
    try:
        return index.index_problem(shard)
    except DAMAGE as error:
        raise shard.damaged(error) from error


def _decode_all(shard: Shard) -> None:
    form = shard.settings.form
    decode = Decoder(form, {field.name for field in form.schema.fields})
    for number in range(len(shard.header.groups)):
        shard.walk(number, is_thorough=True)
    for row in range(shard.rows):
        shard.read(row, decode)


def _blocks(shard: Shard, start: int, stop: int) -> Iterator[bytes]:
    return (shard.read_bytes(at, min(stop, at + _BLOCK)) for at in range(start, stop, _BLOCK))


def _require_zeros(shard: Shard, start: int, stop: int) -> None:
    if any(block != bytes(len(block)) for block in _blocks(shard, start, stop)):
        raise shard.damaged(f"the unused bytes from {start} to {stop} are not all zero")
