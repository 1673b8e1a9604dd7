"""A temporary folder that goes with its owner, even if the owner's process is killed."""

from __future__ import annotations

import errno
import json
import os
import shutil
import subprocess
import sys
import threading
import uuid
import weakref
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dask.utils import format_bytes

from daskproc.errors import WriteError
from daskproc.storage.system import APART, cause_of, remove_folder


class _Janitor:
    """One helper process for all folders of this one. It lives only while there are any."""

    def __init__(self) -> None:
        self.folders: list[str] = []
        self.process: subprocess.Popen[bytes] | None = None
        self.lock = threading.RLock()  # the garbage collector may remove a folder at any moment

    def watch(self, path: Path) -> None:
        with self.lock:
            self.folders.append(str(path))
            self.process = self.process or subprocess.Popen(
                [sys.executable, "-I", "-S", Path(__file__).with_name("janitor.py")],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                **APART,
            )
            self._tell()

    def forget(self, path: Path) -> None:
        with self.lock:
            self.folders.remove(str(path))
            if self.folders:
                self._tell()
            elif process := self.process:
                self.process = None
                process.kill()
                process.communicate()

    def _tell(self) -> None:
        if self.process and self.process.stdin:
            with suppress(OSError):  # somebody has killed it
                self.process.stdin.write(json.dumps(self.folders).encode() + b"\n")


# By process number, since a forked child must not use its parent's.
_janitors: dict[int, _Janitor] = {}


class Folder:
    """A folder's path. If this copy is the `owner`, the folder goes when the copy does."""

    def __init__(self, path: Path, owner: bool = False, hand_over: bool = False) -> None:
        self.path = path
        self._hand_over = hand_over
        self._removal = None
        if owner:
            _janitors.setdefault(os.getpid(), _Janitor()).watch(path)
            self._removal = weakref.finalize(self, _remove, path, os.getpid())

    def remove(self) -> None:
        if self._removal is not None:
            self._removal()

    def __reduce__(self) -> tuple[Any, ...]:
        # The process scheduler runs a task in a child, and keeps its result in the parent.
        if self._hand_over and self._removal is not None and self._removal.detach():
            _janitors[os.getpid()].forget(self.path)
            return Folder, (self.path, True)
        return Folder, (self.path,)


def _remove(path: Path, process: int) -> None:
    if os.getpid() == process:  # not in a forked child
        remove_folder(path)
        # On Windows it stays while a task has a file open there. The janitor then tries at the end.
        if not os.path.exists(path):
            _janitors[process].forget(path)


@dataclass(frozen=True)
class FolderRequest:
    """Where a folder is wanted, with how much room, and what a user can do if there is none."""

    parent: Path
    prefix: str
    nbytes: int
    remedy: str

    def granted(self, hand_over: bool = False) -> Folder:
        """Make the folder. The result owns it; with `hand_over`, only until it is first pickled."""
        folder = Folder(self.new_path(), owner=True, hand_over=hand_over)
        try:
            self.create(folder.path)
        except WriteError:
            folder.remove()
            raise
        return folder

    def new_path(self) -> Path:
        return self.parent / f"{self.prefix}{uuid.uuid4().hex[:16]}"

    def create(self, path: Path) -> None:
        self.check_space()
        try:
            self.parent.mkdir(parents=True, exist_ok=True)
            path.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise self._refusal(cause_of(error), error.errno) from None

    def check_space(self) -> None:
        try:
            existing = next(path for path in (self.parent, *self.parent.parents) if path.exists())
            free = shutil.disk_usage(existing).free
        except OSError as error:
            raise self._refusal(cause_of(error), error.errno) from None
        if self.nbytes > free:
            needed = f"{format_bytes(self.nbytes)} is needed, and {format_bytes(free)} is free"
            raise self._refusal(needed, errno.ENOSPC)

    def _refusal(self, problem: str, number: int | None) -> WriteError:
        error = WriteError(f"cannot write in {self.parent}: {problem}; {self.remedy}")
        error.errno = number
        return error
