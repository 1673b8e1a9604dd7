"""Outputs on an object store.

One that has many files is written in place, by the tasks. It does not open until its last file is
there. One that is a single file is made in scratch, and then uploaded.
"""

from __future__ import annotations

import hashlib
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import dask.config

from daskproc.errors import DaskprocError, MissingFileError, OutputExistsError
from daskproc.places import Url, each, locate
from daskproc.storage import system
from daskproc.storage.destination import (
    NOTE,
    Destination,
    Kind,
    Stopped,
    refuse_unless_replaceable,
    sealed,
    unsealed,
)
from daskproc.storage.locks import BusyError
from daskproc.storage.protection import Protected
from daskproc.storage.staging import Staged, claim
from daskproc.storage.trees import RemoteTree, Tree

_HIDDEN = ".daskproc-"


def _configured_directory() -> str | None:
    chosen = dask.config.get("temporary-directory", None)
    return str(Path(chosen).expanduser().absolute()) if chosen else None


def _stand_in(url: Url) -> Path:
    """A path in scratch that stands for a URL, the same in every run of one user."""
    address = repr((str(url), url.endpoint, str(Path.home())))
    folder = _configured_directory() or tempfile.gettempdir()
    return Path(folder, hashlib.sha256(address.encode()).hexdigest()[:32])


@dataclass(frozen=True, kw_only=True)
class Uploaded(Staged):
    url: Url
    kind: Kind
    overwrite: bool

    @classmethod
    def at(cls, url: Url, kind: Kind, overwrite: bool, inputs: Protected) -> Self:
        url.require_writable()
        inputs.check(url)
        found = cls(path=_stand_in(url), is_folder=False, url=url, kind=kind, overwrite=overwrite)
        found.tidy()
        return found

    @property
    def place(self) -> Any:
        return self.url

    def exists(self) -> bool:
        return self._afresh.is_file()

    def check_free(self) -> bool:
        if (url := self._afresh).is_file():
            refuse_unless_replaceable(url, self.kind.foreign(url), self.overwrite)
            return True
        if any(url.names()):
            raise OutputExistsError(f"{url} exists and is a folder; choose another name")
        return False

    def _receive(self, output: Path, work: Path) -> None:
        self.url.upload(output, may_replace=self.check_free())
        system.rename(output, work / "uploaded")

    @property
    def _afresh(self) -> Any:
        """The URL, without what is remembered of it."""
        return locate(self.url)


@dataclass(frozen=True, kw_only=True)
class InStore(Destination):
    """The files that `is_own` accepts, below `root`. The job's own lie in a hidden folder there."""

    url: Url
    root: Url  # the URL itself for a folder, and the one above it for shards that lie side by side
    last_file: str
    is_own: Callable[[str], bool]
    # Of shards, just the files that this job writes. Another dataset may have like names.
    listed: tuple[str, ...] | None = None
    # Where stages are kept, and the lock that keeps two jobs of this machine apart.
    stand_in: Path
    temporary_directory: str | None = field(default_factory=_configured_directory)

    @classmethod
    def at(
        cls, url: Url, root: Url, last_file: str, is_own: Callable[[str], bool], inputs: Protected
    ) -> Self:
        url.require_writable()
        inputs.check(url)
        return cls(url=url, root=root, last_file=last_file, is_own=is_own, stand_in=_stand_in(url))

    @property
    def place(self) -> Any:
        return self.url

    def exists(self) -> bool:
        """Files that lie there beside a job's note are unfinished, unless it has published them."""
        if self.root == self.url and locate(self.url).is_file():  # type: ignore[attr-defined]
            return True
        if not (names := self._names()):
            return False
        note = self._note()
        return not note or note["last_file"] in names or self._unfinished(note) != names

    def check_free(self) -> bool:
        if self.exists():
            raise OutputExistsError(
                f"{self.url} exists, and on an object store an output of many files is never "
                "replaced or added to; choose another name, or remove it"
            )
        return False

    def stopped(self) -> Stopped | None:
        note = self._note()
        return Stopped(note["name"], note["note"]) if note and note["name"] else None

    def kept(self) -> tuple[Tree, list[bytes]]:
        receipts = self._work / "receipts"
        return self.tree(None), each(lambda name: (receipts / name).get(), receipts.files())

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """A store has no locks. A writer on another machine takes the work over instead."""
        try:
            lock = claim(self.stand_in, self.url, 0)
        except BusyError as error:
            raise OutputExistsError(str(error)) from None
        with lock:
            yield

    def abandon(self, is_worth_keeping: bool) -> None:
        with suppress(DaskprocError):  # the store may be what failed; the next job tidies up then
            if self.tree(None).is_open():
                (self._work / "attempt").remove()
                if not (is_worth_keeping or self.exists()):
                    # A task that still runs may add a file, which the next job then clears.
                    self._clear()

    def discard(self) -> None:
        receipts = self._work / "receipts"
        each(Url.remove, [receipts / name for name in receipts.files()])

    def tidy(self, is_finished: bool = False) -> None:
        if is_finished:
            self._remove_work()

    @property
    def checkpoints(self) -> Path:
        return system.beside(self.stand_in, "stages")

    def has_work(self, folder: Path | None) -> bool:
        return self.tree(None).is_open()

    def begin(
        self, folder: Path | None, note: Mapping[str, Any], make: Callable[[Tree], None]
    ) -> None:
        if self.has_work(None):
            return
        self.check_free()
        earlier = self._note()
        if earlier:
            (self._work / "attempt").remove()
        if earlier and not (self.work_name and earlier["name"] == self.work_name):
            self._clear()
        stored = {
            "name": self.work_name,
            "last_file": self.last_file,
            "listed": self.listed,
            "note": note,
        }
        (self._work / NOTE).put(sealed(stored))
        make(self.tree(None))
        (self._work / "attempt").put(self.attempt.encode())

    def tree(self, folder: Path | None) -> Tree:
        place = self.root, self.last_file, self._work
        return RemoteTree(*place, self.attempt, self.temporary_directory)

    def add_receipt(self, receipt: bytes) -> None:
        (self._work / "receipts" / uuid.uuid4().hex).put(receipt)

    def finish(
        self, folder: Path | None, written: bytes, complete: Callable[[Tree, bytes], None]
    ) -> None:
        if not self.has_work(None):
            raise self.overtaken()
        complete(self.tree(None), written)

    def publish(self, folder: Path | None) -> None:
        if not self.has_work(None):
            raise self.overtaken()
        self.tree(None).place(self.last_file).copy_to(self.root / self.last_file)
        self._remove_work()

    @property
    def _work(self) -> Url:
        return self.root / system.beside(self.url, "saving").name

    def _note(self) -> Any:
        try:
            return unsealed((self._work / NOTE).get())
        except MissingFileError:
            return None

    def _names(self) -> list[str]:
        """The files of the output. Beside shards, any other files may lie."""
        if self.root == self.url:
            return [name for name in self.root.files() if not name.startswith(_HIDDEN)]
        return [name for name in self.root.names() if self.is_own(name)]

    def _unfinished(self, note: Mapping[str, Any]) -> list[str]:
        """The files that the job of this note has written."""
        own_files = filter(self.is_own, self._names())
        return [name for name in own_files if note["listed"] is None or name in note["listed"]]

    def _clear(self) -> None:
        """Remove the unfinished files. The note stays, since only it marks them as such."""
        doomed = [self._work / name for name in self._work.files() if name != NOTE]
        each(Url.remove, doomed + [self.root / name for name in self._unfinished(self._note())])

    def _remove_work(self) -> None:
        (self._work / "attempt").remove()
        each(Url.remove, [self._work / name for name in self._work.files()])
        system.remove_folder(self.checkpoints)
