"""Finding a dataset's shards, and opening them as they all were at one moment."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from daskproc.errors import MissingFileError, ReadError, WriteError
from daskproc.places import Url, each
from daskproc.records import commit, names, remote, roll
from daskproc.records.files import OpenFiles
from daskproc.records.shard import Shard
from daskproc.storage.locks import BusyError
from daskproc.storage.staging import work_folders

MOST_WAITING_SECONDS = 60
_MOST_FAILED_TRIES = 20


def open_dataset(path: Path) -> list[Shard]:
    """Open the shards of the dataset that was written to `path`, or of which `path` is a shard.

    Readers take no lock. If a commit happens while the shards are being opened, this starts again.
    """
    if isinstance(path, Url):
        return _open_by_name(path)
    deadline, failures = time.monotonic() + MOST_WAITING_SECONDS, 0
    while time.monotonic() < deadline:
        if (shards := _settle(path)) is not None:
            return shards
        changed_at = _changed_at(path.parent)
        try:
            shards = _open_by_name(path)
        except ReadError:
            if _pending(path):
                continue
            failures += 1
            if _changed_at(path.parent) == changed_at or failures == _MOST_FAILED_TRIES:
                raise
        else:
            if not _pending(path) and all(shard.is_in_place() for shard in shards):
                return shards
    raise ReadError(f"{path} has been changing for {MOST_WAITING_SECONDS} s; try again later")


def open_listed(paths: Sequence[Path]) -> list[Shard]:
    """Open exactly these shards, in this order, whichever datasets they belong to."""
    files = OpenFiles()
    local = [path for path in paths if not isinstance(path, Url)]
    for path in local:
        if _settle(path) is not None:
            raise ReadError(f"{path} has an unfinished commit; open it by its dataset's name")
    shards = _agreeing([Shard(path, files) for path in paths])
    if any(map(_pending, local)) or not all(s.is_in_place() for s in shards if s.path in local):
        raise ReadError(f"{paths[0]} changed while it was being opened; open it again")
    datasets: dict[object, dict[int, Shard]] = {}
    for shard in shards:
        if shard.has_original_name:
            key = shard.path.parent, names.base_of(shard.settings.names)
            datasets.setdefault(key if key[1] else shard, {})[shard.header.shard_id] = shard
    for members in datasets.values():
        roll.require_one_export(list(members.values()))
    return shards


def find_member(target: Path, files: OpenFiles | None = None) -> Shard | None:
    """Open the file `target`, or else any readable shard of the dataset of that name."""
    if isinstance(target, Url):
        return Shard(remote.find_member(target), files)
    if os.path.lexists(target):
        return Shard(target, files)
    for path in _numbered(target):
        with suppress(ReadError):
            shard = Shard(path, files)
            if shard.has_original_name and names.base_of(shard.settings.names) == target.name:
                return shard
    return None


def finish_pending(path: Path) -> None:
    """Finish the last commit to `path`, and remove what a killed writer has left there."""
    for target in _pending(path):
        commit.Lock(target, MOST_WAITING_SECONDS).release()
    if os.path.isdir(commit.work_folder(path)):
        with suppress(WriteError):  # a later write will meet this error again, and report it
            commit.Lock(path, seconds=0).release()


def _pending(path: Path) -> list[Path]:
    return [target for target in names.possible_bases(path) if commit.is_pending(target)]


def _settle(path: Path) -> list[Shard] | None:
    """Finish a pending commit, and return None.

    If the disk is full or read-only, return the commit's shards, opened where they are now.
    """
    deadline = time.monotonic() + MOST_WAITING_SECONDS
    while (targets := _pending(path)) and time.monotonic() < deadline:
        try:
            commit.Lock(targets[0], seconds=0.05).release()
        except BusyError:
            continue
        except WriteError:
            files, found = OpenFiles(), commit.pending_files(targets[0])
            if found:
                return _agreeing([Shard(data, files, header) for data, header in found])
    return None


def _changed_at(folder: Path) -> int | None:
    return folder.stat().st_mtime_ns if os.path.isdir(folder) else None


def _numbered(target: Path) -> list[Path]:
    try:
        found = os.listdir(target.parent) if os.path.isdir(target.parent) else []
    except OSError as error:
        raise ReadError(f"cannot list {target.parent}: {error.strerror}") from error
    return [target.with_name(n) for n in sorted(found) if names.is_shard_name(target.name, n)]


def _open_by_name(path: Path) -> list[Shard]:
    files = OpenFiles()
    member = find_member(path, files)
    if member is None:
        raise _not_found(path)
    listed = member.settings.names
    if len(listed) == 1:  # a dataset of one shard opens even if its file was renamed
        return [member]
    if not member.has_original_name:
        raise ReadError(
            f"{member.path} was written as {listed[member.header.shard_id]}; rename the shards "
            "back, or give read_records a list of them"
        )

    def shard_named(name: str) -> Shard:
        return member if name == member.path.name else Shard(path.with_name(name), files)

    shards = each(shard_named, listed) if isinstance(path, Url) else list(map(shard_named, listed))
    for shard_id, shard in enumerate(shards):
        if shard.settings.names != listed or shard.header.shard_id != shard_id:
            raise ReadError(f"{shard.path} is not shard {shard_id} of the dataset at {path}")
    roll.require_one_export(_agreeing(shards))
    return shards


def _not_found(path: Path) -> ReadError:
    if not isinstance(path, Url) and (work_folders(path) or commit.earlier_jobs(path)):
        return MissingFileError(
            f"there are no records at {path} yet: writing them is under way, or was interrupted"
        )
    if numbered := _numbered(path):
        Shard(numbered[0])  # this raises if the shard is damaged
        return MissingFileError(
            f"there are no records at {path}; {numbered[0].name} belongs to another dataset, or "
            "was renamed"
        )
    return MissingFileError(f"there are no records at {path}; check the path")


def _agreeing(shards: list[Shard]) -> list[Shard]:
    first = shards[0].settings.form
    for shard in shards[1:]:
        form = shard.settings.form
        if (form.schema.fields, form.is_packed) != (first.schema.fields, first.is_packed):
            raise ReadError(f"{shard.path} and {shards[0].path} differ in their fields or version")
    return shards
