"""Replacing all of a dataset's files in one step, which a crash at any moment cannot break.

The shards of a dataset NAME lie side by side, so no one rename can replace them. They are made in a
hidden folder like any other output (see `storage.staging`), which then becomes a journal:

    .NAME.daskproc/
        lock                 held by whoever moves the dataset's files
        commit/              the finished output's folder, renamed
            SHARD/           a `data` file and its `index`, or a new `header` for a file that stays
            commit.json      the dataset's new list of shards, and the old ones to remove

That rename is the commit. Before it the dataset is untouched. After it, whoever next takes the lock
moves the files into place, by steps that can all be repeated.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from daskproc.errors import ReadError, WriteError
from daskproc.records import names, notes
from daskproc.storage import locks, system
from daskproc.storage.staging import finished_outputs

DATA, INDEX, HEADER = "data", "index", "header"
_MANIFEST = "commit.json"


def work_folder(target: Path) -> Path:
    return target.with_name(f".{target.name}.daskproc")


def earlier_jobs(target: Path) -> list[Path]:
    """The folders of exports that releases before 0.3 left unfinished."""
    with suppress(FileNotFoundError):  # a writer may remove the work folder at any moment
        return list(work_folder(target).glob("job-*"))
    return []


def is_pending(target: Path) -> bool:
    """Whether a commit has been made, and its files are not all in place yet."""
    return os.path.isfile(_committed(target) / _MANIFEST)


def pending_files(target: Path) -> list[tuple[Path, Path | None]]:
    """List where each shard of a pending commit is now,
    and its new header if that is still apart."""
    files = []
    for name in _manifest(target)[0]:
        data, header = _committed(target) / name / DATA, _committed(target) / name / HEADER
        files.append(
            (data if data.exists() else target.with_name(name), header if header.exists() else None)
        )
    return files


class Lock(locks.Lock):
    """The right to move a dataset's files. Taking it finishes a pending commit."""

    def __init__(self, target: Path, seconds: float = 1.0) -> None:
        self.target, folder = target, work_folder(target)
        if folder.is_symlink():
            raise WriteError(f"{folder} is a link; remove it")
        with system.writing(target):
            super().__init__(folder / "lock", seconds, target, makes_folders=True)
            try:
                _finish(target)
                _sweep(target)
            except BaseException:
                self.release()
                raise

    def commit(
        self,
        job: Path,
        shards: tuple[str, ...],
        removed: tuple[str, ...],
        check: Callable[[], object],
    ) -> None:
        """Commit the files in the folder `job`, which are already flushed, as the dataset.

        `check` may raise to refuse the commit. It is called at a moment after which no other
        dataset can take the names of the shards.
        """
        with system.writing(self.target):
            notes.write_note(job / _MANIFEST, {"shards": shards, "removed": removed})
            system.flush(job)
            _await_rivals(self.target, {*shards, *removed})
            check()
            system.rename(job, _committed(self.target))
            for folder in earlier_jobs(self.target):
                shutil.rmtree(folder, ignore_errors=True)
            try:
                _finish(self.target)
            except OSError as error:
                raise WriteError(
                    f"the new records of {self.target} are safe, but could not be moved into "
                    f"place ({error}); opening them with daskproc finishes that"
                ) from error

    def release(self) -> None:
        super().release()
        with suppress(OSError):  # a writer that was killed may have made it
            work_folder(self.target).rmdir()


def _committed(target: Path) -> Path:
    return work_folder(target) / "commit"


def _manifest(target: Path) -> tuple[list[str], list[str]]:
    """Read the names of the new shards and of the removed ones from a pending commit.

    A name that is not that of a shard of this dataset is refused.
    """
    folder = _committed(target)
    note = notes.read_note(folder / _MANIFEST, shards=list, removed=list)
    if note is None:
        return [], []
    for name in (*note["shards"], *note["removed"]):
        if not isinstance(name, str) or not names.is_shard_name(target.name, name):
            raise ReadError(f"{folder / _MANIFEST} names {name!r:.80}, which is not a shard")
        if folder.is_symlink() or (folder / name).is_symlink():
            raise ReadError(f"{folder} holds a link, so daskproc did not write it")
    return note["shards"], note["removed"]


def _await_rivals(target: Path, claimed: set[str]) -> None:
    """Wait for other datasets that claim any of these names, as both `run1` and `run10` may
    `run10`.

    Each writes its manifest before it looks for the other's, so at least one of them waits.
    """
    bases = {base for name in claimed for base in names.possible_bases(target.with_name(name))}
    for rival in bases - {target}:
        if not os.path.isdir(work_folder(rival)):
            continue
        for folder in (*finished_outputs(rival), _committed(rival)):
            note = notes.read_note(folder / _MANIFEST, shards=list, removed=list)
            if note and claimed.intersection(map(str, note["shards"] + note["removed"])):
                Lock(rival).release()


def _sweep(target: Path) -> None:
    """Remove what dead writers left and nobody can resume."""
    work = work_folder(target)
    dead = [job for job in earlier_jobs(target) if not (job / "job.json").exists()]
    for folder in (*dead, *work.glob("gone-*")):
        shutil.rmtree(folder, ignore_errors=True)
    (work / INDEX).unlink(missing_ok=True)


def _finish(target: Path) -> None:
    folder = _committed(target)
    shards, removed = _manifest(target)
    if shards:
        for made in (folder.parent, target.parent):
            system.flush(made)
        indexed = [name for name in shards if (folder / name / INDEX).exists()]
        # MindSpore refuses a shard without an index. Removing the indexes first therefore keeps it
        # from reading a mix of old and new shards.
        for name in (*indexed, *removed):
            remove_index(target.with_name(name))
        for name in shards:
            if (folder / name / DATA).exists():
                system.rename(folder / name / DATA, target.with_name(name))
            elif (folder / name / HEADER).is_file():
                header = (folder / name / HEADER).read_bytes()
                system.write_in_place(target.with_name(name), [(0, header)])
        for name in removed:
            system.remove_file(target.with_name(name))
        for name in indexed:
            system.rename(folder / name / INDEX, names.index_path(target.with_name(name)))
        system.flush(target.parent)
        (folder / _MANIFEST).unlink()
        system.flush(folder)
    shutil.rmtree(folder, ignore_errors=True)


def remove_index(shard: Path) -> None:
    for path in (names.index_path(shard), *names.sqlite_leftovers(shard)):
        system.remove_file(path)
