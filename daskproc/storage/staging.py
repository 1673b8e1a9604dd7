"""Making an output in a hidden local folder, from which one step then publishes it.

    .daskproc-saving-DIGEST-NAME/
        job.json            what the job writes, if it can be resumed
        receipts/           one for each task that has finished, likewise
        attempt-ID/         files on their way in
        begun/output        the output, which moves to closed/ when no task may write it any more
        finished            there once the output is complete

The first writer to publish takes away the folders of all others, living or dead. That refuses the
living, and tidies up after the dead.
"""

from __future__ import annotations

import os
import uuid
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from daskproc.errors import DaskprocError, WriteError
from daskproc.storage import system
from daskproc.storage.destination import NOTE, Destination, Stopped, sealed, unsealed
from daskproc.storage.locks import Lock
from daskproc.storage.temporary import FolderRequest
from daskproc.storage.trees import LocalTree, Tree

# The name of a file or folder while it is being made.
OUTPUT = "output"
_OPEN, _CLOSED, _FINISHED, _RECEIPTS, _KEPT = "begun", "closed", "finished", "receipts", "kept-"
_WRITER_SECONDS = 1


def claim(path: Path, output: object, seconds: float = _WRITER_SECONDS) -> Lock:
    """The lock of the one writer whose work for `path` may outlast it."""
    with system.writing(output):
        return Lock(system.beside(path, "writer"), seconds, output, makes_folders=True)


def work_folders(path: Path) -> list[Path]:
    """Those of all writers to `path`, living or dead."""
    return list(path.parent.glob(f"{system.beside(path, 'saving').name}-*"))


def finished_outputs(path: Path) -> list[Path]:
    """Where each of those has its output, from when it is complete until it is published."""
    return [folder / _CLOSED / OUTPUT for folder in work_folders(path)]


@dataclass(frozen=True, kw_only=True)
class Staged(Destination):
    path: Path  # absolute. The hidden folders lie beside it, and are named after it
    is_folder: bool

    @abstractmethod
    def _receive(self, output: Path, work: Path) -> None:
        """Publish the finished `output`. What it replaces may be moved into `work`."""

    def stopped(self) -> Stopped | None:
        found = []
        for folder in work_folders(self.path):
            name = folder.name.removeprefix(self._prefix)
            is_kept = name.startswith(_KEPT) and not name.endswith(system.GONE)
            if is_kept and (note := _note_in(folder)):
                with suppress(OSError):
                    stopped = Stopped(name.removeprefix(_KEPT), note)
                    found.append(((folder / NOTE).stat().st_mtime_ns, stopped))
        return max(found, key=lambda pair: pair[0])[1] if found else None

    def kept(self) -> tuple[Tree, list[bytes]]:
        work = self._work(None)
        tree = self._tree(work, _CLOSED if (work / _CLOSED).exists() else _OPEN)
        receipts = [] if self._has_left(work) else sorted((work / _RECEIPTS).glob("*"))
        return tree, [receipt.read_bytes() for receipt in receipts]

    def claimed(self) -> AbstractContextManager[object]:
        return claim(self.path, self.place) if self.work_name else nullcontext()

    def abandon(self, is_worth_keeping: bool) -> None:
        if self.work_name and is_worth_keeping:
            system.remove_folder(self._aside(self._work(None)))
        elif self.work_name:
            self.discard()

    def discard(self) -> None:
        system.remove_folder(self._work(None))
        if not self.stopped():
            system.remove_folder(self.checkpoints)

    def tidy(self, is_finished: bool = False) -> None:
        for folder in work_folders(self.path):
            is_dead = system.is_alive(folder.name.removeprefix(self._prefix)) is False
            if is_dead or folder.name.endswith(system.GONE):
                system.remove_folder(folder)
        kept = [f for f in work_folders(self.path) if f.name.startswith(self._prefix + _KEPT)]
        if is_finished or kept or system.beside(self.path, "writer").exists():
            # It may be another's who is at work, or in a folder that we may only read.
            with suppress(WriteError), claim(self.path, self.place, 0):
                if is_finished or any(map(self._has_left, kept)):
                    self._remove_kept_work()
                for folder in kept:
                    if not _note_in(folder):
                        system.remove_folder(folder)

    def folder_request(self, nbytes: int) -> FolderRequest | None:
        """On the same file system, so that one rename brings the output into place."""
        return None if self.work_name else self._request(nbytes)

    def check_space(self, nbytes: int) -> None:
        self._request(nbytes).check_space()

    @property
    def checkpoints(self) -> Path:
        return system.beside(self.path, "stages")

    def has_work(self, folder: Path | None) -> bool:
        return self._work(folder).exists()

    def begin(
        self, folder: Path | None, note: Mapping[str, Any], make: Callable[[Tree], None]
    ) -> None:
        work = self._work(folder)
        if self.work_name:
            self._request(0).create(work)
        with self._step(work):
            if self._aside(work).exists():  # this attempt has begun already
                return
            self.check_free()
            if self.work_name:
                self._take_over(work, note)
            if not (work / _OPEN).exists():
                name = uuid.uuid4().hex
                (work / name / OUTPUT if self.is_folder else work / name).mkdir(parents=True)
                make(LocalTree(self._tree(work, name).root, work / name))
                for path in (work / name, *(work / name).rglob("*")):
                    system.flush(path)
                system.rename(work / name, work / _OPEN)
            self._aside(work).mkdir()

    def tree(self, folder: Path | None) -> LocalTree:
        return self._tree(self._work(folder), _OPEN)

    def add_receipt(self, receipt: bytes) -> None:
        """It needs no flush: one that is lost, cut short or premature fails its checks."""
        (self._work(None) / _RECEIPTS / uuid.uuid4().hex).write_bytes(receipt)

    def finish(
        self, folder: Path | None, written: bytes, complete: Callable[[Tree, bytes], None]
    ) -> None:
        work = self._work(folder)
        with self._step(work):
            if not self._aside(work).exists():
                raise self.overtaken()
            if not (work / _CLOSED).exists():
                system.write_whole(work / "written", written)
                system.rename(work / _OPEN, work / _CLOSED)
            if not (work / _FINISHED).exists():
                self.check_free()
                complete(self._tree(work, _CLOSED), (work / "written").read_bytes())
                output = work / _CLOSED / OUTPUT
                inside = filter(Path.is_dir, output.iterdir()) if self.is_folder else ()
                for path in (output, *inside):
                    system.flush(path)
                system.write_whole(work / _FINISHED, str(output.stat().st_ino).encode())

    def publish(self, folder: Path | None) -> None:
        work = self._work(folder)
        with self._step(work):
            if not (work / _FINISHED).exists():
                raise self.overtaken()
            if not self._has_left(work):
                self._receive(work / _CLOSED / OUTPUT, work)
        self._remove_kept_work()

    @property
    def _prefix(self) -> str:
        return f"{system.beside(self.path, 'saving').name}-"

    def _request(self, nbytes: int) -> FolderRequest:
        prefix = f"{self._prefix}{system.this_process()}-"
        return FolderRequest(self.path.parent, prefix, nbytes, "save somewhere else")

    def _work(self, folder: Path | None) -> Path:
        return folder or self.path.with_name(f"{self._prefix}{_KEPT}{self.work_name}")

    def _aside(self, work: Path) -> Path:
        return work / f"attempt-{self.attempt}"

    def _tree(self, work: Path, state: str) -> LocalTree:
        root = work / state / OUTPUT if self.is_folder else work / state
        return LocalTree(root, self._aside(work))

    def _take_over(self, work: Path, note: Mapping[str, Any]) -> None:
        """Stop earlier attempts, reopen what they had closed, and drop the work of other jobs."""
        self._remove_kept_work(but=work)
        for path in [*work.glob("attempt-*"), *([work / _CLOSED] if self._has_left(work) else [])]:
            system.remove_folder(path)
        (work / _FINISHED).unlink(missing_ok=True)
        if (work / _CLOSED).exists():
            system.rename(work / _CLOSED, work / _OPEN)
        (work / _RECEIPTS).mkdir(exist_ok=True)
        system.write_whole(work / NOTE, sealed(note))

    def _remove_kept_work(self, but: Path | None = None) -> None:
        for folder in work_folders(self.path):
            if folder != but and folder.name.startswith(self._prefix + _KEPT):
                system.remove_folder(folder)
        if but is None:
            system.remove_folder(self.checkpoints)

    def _has_left(self, work: Path) -> bool:
        """Whether the finished output was published. After an exchange the old one has its place
        here, and after a hard link both names lead to it."""
        try:
            inode = int((work / _FINISHED).read_bytes())
        except OSError:
            return False
        try:
            status = (work / _CLOSED / OUTPUT).stat()
        except FileNotFoundError:
            return work.exists()
        is_linked = not self.is_folder and status.st_nlink > 1
        return is_linked or status.st_ino != inode

    @contextmanager
    def _step(self, work: Path) -> Iterator[None]:
        try:
            with system.writing(self.place), Lock(work / "lock"):
                yield
        except DaskprocError as error:
            if not os.path.exists(work) and self.path.parent.exists():
                raise self.overtaken() from error
            raise


def _note_in(work: Path) -> Any:
    """Without one, nothing can go on with this work."""
    try:
        return unsealed((work / NOTE).read_bytes())
    except OSError:
        return None
