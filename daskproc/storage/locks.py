"""Locks on files. The system releases one if its process dies.

On a file system without locks, everybody gets the lock. Outputs still appear whole there.
"""

from __future__ import annotations

import math
import os
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, Self

from daskproc.errors import WriteError
from daskproc.storage import system, windows

_POLL_SECONDS = 0.02


class BusyError(WriteError):
    """Another writer has the output."""


class Lock:
    """Held from when it is made until it is released. Its file at `path` then goes."""

    def __init__(
        self,
        path: Path,
        seconds: float = math.inf,
        output: object = None,
        makes_folders: bool = False,
    ) -> None:
        """Wait for so many `seconds`, and then refuse the `output`.

        If it `makes_folders` for its file, it also removes them again if they are empty.
        """
        self._path = path
        self._file: BinaryIO | None = None  # closed when dropped, should Ctrl-C skip `release`
        missing = (folder for folder in path.parents if not os.path.lexists(folder))
        self._made = list(missing) if makes_folders else []
        deadline = time.monotonic() + seconds
        try:
            while not self._try(makes_folders):
                if time.monotonic() >= deadline:
                    raise BusyError(f"another writer has {output}; wait until it has finished")
                time.sleep(_POLL_SECONDS)
        except BaseException:
            self.release()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            _unlock_and_remove(file, self._path)
        for folder in self._made:
            with suppress(OSError):
                folder.rmdir()

    def _try(self, makes_folders: bool) -> bool:
        # The last holder may remove the file, and the folders that it made, at any moment.
        has_gone = suppress(FileNotFoundError)
        with has_gone if makes_folders else ExitStack(), ExitStack() as unless_won:
            if makes_folders:
                self._path.parent.mkdir(parents=True, exist_ok=True)
            file = unless_won.enter_context(windows.once_closed(self._open))
            with has_gone:
                if _is_granted(file) and os.path.samestat(
                    os.fstat(file.fileno()), self._path.stat()
                ):
                    unless_won.pop_all()
                    self._file = file
        return self._file is not None

    def _open(self) -> BinaryIO:
        return open(self._path, "ab", opener=_through_no_link)


if sys.platform == "win32":
    import msvcrt

    def _is_granted(file: BinaryIO) -> bool:
        try:
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        except OSError as error:
            return not isinstance(error, PermissionError)
        return True

    def _unlock_and_remove(file: BinaryIO, path: Path) -> None:
        """Windows refuses to remove the file if the next holder has opened it already."""
        with file, suppress(OSError):
            msvcrt.locking(file.fileno(), msvcrt.LK_UNLCK, 1)
        with suppress(OSError):
            path.unlink()

else:
    import fcntl

    def _is_granted(file: BinaryIO) -> bool:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True

    def _unlock_and_remove(file: BinaryIO, path: Path) -> None:
        with file:
            with suppress(OSError):
                path.unlink()
            with suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_UN)  # a forked child may share the file


def _through_no_link(path: str, flags: int) -> int:
    return system.open_descriptor(path, flags | system.NO_LINK)
