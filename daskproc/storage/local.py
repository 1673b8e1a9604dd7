"""An output that is one file or one folder on a disk, and the moment at which it appears."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from daskproc.errors import OutputExistsError
from daskproc.storage import system, windows
from daskproc.storage.destination import Kind, names_in, refuse_unless_replaceable
from daskproc.storage.locks import Lock
from daskproc.storage.protection import Protected
from daskproc.storage.staging import Staged, work_folders


@dataclass(frozen=True, kw_only=True)
class OnDisk(Staged):
    kind: Kind
    overwrite: bool
    # Raises if the output is no longer what the job has built on, as that of an append may be.
    check_unchanged: Callable[[], None] | None = None
    superseded: tuple[Path, ...] = ()  # further folders that go once the output is there

    @classmethod
    def at(cls, place: str | Path, kind: Kind, overwrite: bool, inputs: Protected) -> Self:
        """Tidy up after writers that were killed, and refuse a path that is an input."""
        windows.refuse_reserved(place)
        path = Path(os.path.realpath(os.path.expanduser(place)))
        destination = cls(path=path, is_folder=kind.is_folder, kind=kind, overwrite=overwrite)
        with system.writing(path):
            inputs.check(path, [system.set_aside(path)])
            destination.tidy()
            if destination._lock.exists() or system.set_aside(path).exists():
                with Lock(destination._lock):
                    destination._restore()
        return destination

    @property
    def place(self) -> Any:
        return self.path

    def exists(self) -> bool:
        return bool(names_in(self.path)) if self.path.is_dir() else self.path.exists()

    def check_free(self) -> bool:
        path = self.path
        with system.writing(path):
            if self.check_unchanged:
                self.check_unchanged()
            if not path.exists():
                return False
            if not (path.is_dir() if self.is_folder else path.is_file()):
                kind = "folder" if self.is_folder else "plain file"
                raise OutputExistsError(f"{path} exists and is not a {kind}; choose another name")
            if self.is_folder and not names_in(path):
                return bool(os.listdir(path))
            foreign = self.kind.foreign(path) if self.is_folder or path.stat().st_size else None
        refuse_unless_replaceable(path, foreign, self.overwrite)
        return True

    def _receive(self, output: Path, work: Path) -> None:
        with Lock(self._lock):
            if not output.exists():
                raise self.overtaken()
            self._restore()
            is_taken = self.check_free()
            rivals = [system.take_away(f) for f in work_folders(self.path) if f != work]
            if self.path.exists():
                self._copy_permissions(output)
            if not is_taken:
                try:
                    system.move_if_free(output, self.path)
                except FileExistsError:
                    raise self.overtaken() from None
            elif not self.is_folder:
                system.rename(output, self.path)
            elif not system.exchange(output, self.path):
                self._replace_in_two_steps(output, work)
        for folder in (*rivals, *self.superseded):
            system.remove_folder(folder)
        system.flush(self.path.parent)

    @property
    def _lock(self) -> Path:
        return system.beside(self.path, "lock")

    def _copy_permissions(self, output: Path) -> None:
        """Inside a folder, each new file gets those of the old one of its name, or of any other."""
        old = self.path.rglob("*") if self.is_folder else ()
        if (model := next(filter(Path.is_file, old), None)) is not None:
            for new in output.rglob("*"):
                same = self.path / new.relative_to(output)
                if (same.exists() or new.is_file()) and not _is_linked(new):
                    system.copy_permissions(same if same.exists() else model, new)
        system.copy_permissions(self.path, output)

    def _replace_in_two_steps(self, output: Path, work: Path) -> None:
        """Between them, `open` and the next save find the old output where it was set aside."""
        old = system.set_aside(self.path)
        try:
            system.rename(self.path, old)
            system.rename(output, self.path)
        finally:
            if not self.path.exists():
                self._restore()
        system.flush(self.path.parent)
        system.rename(old, work / "replaced")

    def _restore(self) -> None:
        """Undo or complete a replacement that was stopped."""
        if (old := system.set_aside(self.path)).exists():
            if self.path.exists():
                system.remove_folder(
                    system.rename(old, self.path.with_name(self._prefix + system.GONE))
                )
            else:
                system.rename(old, self.path)


def _is_linked(path: Path) -> bool:
    """Whether a file of the new output is one of the old, as after an append."""
    return path.is_file() and path.stat().st_nlink > 1
