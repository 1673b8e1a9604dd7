"""Getting bytes onto a disk and names into place, so that they are there after a crash.

Each call here that Linux, macOS or Windows lacks has a way round it beside it.
"""

from __future__ import annotations

import ctypes
import errno
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from daskproc.errors import DaskprocError, WriteError
from daskproc.storage import windows

GONE = "-gone"  # the end of the name of a folder that is being removed
# For `open_descriptor`. Windows has no such flag, and lets few users make links.
NO_LINK = getattr(os, "O_NOFOLLOW", 0)
# Options of `Popen` for a helper that neither Ctrl-C nor the closing of the terminal reaches.
APART: dict[str, Any] = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NO_WINDOW", 0),
}

_MOST_BUFFERS = 1024  # the system takes no more in one call
_MOST_BYTES = 1 << 30  # macOS and Windows refuse 2 GiB in one call
# Where a read or a write takes no offset, threads that share a descriptor take turns to seek.
_SEEKING = [threading.Lock() for _ in range(64)]
_WORTH_FLUSHING, _WORTH_CACHING = 256 << 10, 1 << 30
_AT_FDCWD, _EXCHANGE = -100, 2  # Linux's RENAME_EXCHANGE and macOS's RENAME_SWAP are both 2
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EPERM)


@contextmanager
def writing(path: object) -> Iterator[None]:
    """Turn the system's errors into ones that name the output."""
    try:
        yield
    except DaskprocError:
        raise
    except OSError as error:
        failure = WriteError(f"cannot write {path}: {cause_of(error)}")
        failure.errno = error.errno
        raise failure from error


def cause_of(error: OSError) -> str:
    """The system's words for a failure to write, without the names of hidden files."""
    return f"{error.strerror or error}{windows.advice_on_length(error)}"


def open_descriptor(path: str | os.PathLike[str], flags: int) -> int:
    """`os.open` for bytes as they are, which does not wait if the path is a named pipe."""
    return os.open(path, flags | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0), 0o666)


def write_at(descriptor: int, offset: int, *buffers: Any) -> int:
    """Write all of the `buffers`, end to end, and return their size."""
    size, written = sum(map(len, buffers)), 0
    if size <= _MOST_BYTES and hasattr(os, "pwritev"):
        written = os.pwritev(descriptor, buffers[:_MOST_BUFFERS], offset)
    if written < size:
        view = memoryview(buffers[0] if len(buffers) == 1 else b"".join(buffers))
        with _positioned(descriptor, offset + written):
            while written < size:
                written += os.write(descriptor, view[written : written + _MOST_BYTES])
    return size


def read_into(descriptor: int, offset: int, buffer: Any) -> int:
    """Fill a buffer of bytes from a file, as far as that reaches, and return how many it got."""
    view, done = memoryview(buffer), 0
    while done < len(view):
        part = view[done : done + _MOST_BYTES]
        if hasattr(os, "preadv"):
            count = os.preadv(descriptor, [part], offset + done)
        else:
            with (
                _positioned(descriptor, offset + done),
                open(descriptor, "rb", buffering=0, closefd=False) as file,
            ):
                count = file.readinto(part)
        if not count:
            break
        done += count
    return done


@contextmanager
def _positioned(descriptor: int, offset: int) -> Iterator[None]:
    """For a read or a write that takes no offset. The file gets its old position back."""
    with _SEEKING[descriptor % len(_SEEKING)]:
        before = os.lseek(descriptor, 0, os.SEEK_CUR)
        os.lseek(descriptor, offset, os.SEEK_SET)
        try:
            yield
        finally:
            os.lseek(descriptor, before, os.SEEK_SET)


def write_in_place(path: Path, runs: Iterable[tuple[int, Any]]) -> None:
    """Write buffers of bytes at their offsets in a file, which other tasks may be writing too."""
    descriptor = open_descriptor(path, os.O_WRONLY | NO_LINK)
    try:
        for offset, buffer in runs:
            if write_at(descriptor, offset, buffer) >= _WORTH_FLUSHING:
                start_flush(descriptor, offset, len(buffer))
        os.fsync(descriptor)
        # Once flushed, the pages go, and so a large output cannot push its input out of the cache.
        if (size := os.fstat(descriptor).st_size) > _WORTH_CACHING:
            start_flush(descriptor, 0, size)
    finally:
        os.close(descriptor)


def write_whole(path: Path, data: bytes) -> None:
    """Write a small file, which appears whole or not at all."""
    partial = path.with_name(path.name + ".partial")
    with partial.open("wb", buffering=0) as file:
        write_at(file.fileno(), 0, data)
    flush(partial)
    rename(partial, path)


def start_flush(descriptor: int, offset: int, size: int) -> None:
    """Have the disk start on these bytes now, so that a later `flush` has little to wait for."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_DONTNEED)


def flush(path: Path) -> None:
    """Wait until a file's contents, or a folder's names, are on the disk."""
    if sys.platform == "win32" and path.is_dir():
        return  # Windows has no call for that, and NTFS keeps a journal of names
    descriptor = open_descriptor(path, os.O_WRONLY if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin":  # where `fsync` leaves the bytes in the drive's own cache
            import fcntl

            with suppress(OSError):  # not every file system can empty that
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


def rename(source: Path, target: Path) -> Path:
    """Move a file or a folder in one step. A file takes the place of any other at `target`."""
    return windows.once_closed(lambda: source.replace(target))


def remove_file(path: Path) -> None:
    windows.once_closed(lambda: path.unlink(missing_ok=True))


def path_of(descriptor: int) -> str | None:
    """Where an open file is now. Windows is not asked, as nothing can replace such a file there."""
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    link = f"/proc/self/fd/{descriptor}"
    return os.path.realpath(link) if os.path.islink(link) else None


def exchange(one: Path, other: Path) -> bool:
    """Swap two paths in one step. False if the system cannot, as on NFS."""
    if sys.platform == "win32":
        return False
    library = ctypes.CDLL(None, use_errno=True)
    first, second = os.fsencode(one), os.fsencode(other)
    if sys.platform == "darwin":
        failed = library.renamex_np(first, second, _EXCHANGE)
    elif hasattr(library, "renameat2"):
        failed = library.renameat2(_AT_FDCWD, first, _AT_FDCWD, second, _EXCHANGE)
    else:
        return False
    if failed and (number := ctypes.get_errno()) not in _UNSUPPORTED:
        raise OSError(number, os.strerror(number))
    return not failed


def move_if_free(source: Path, target: Path) -> None:
    """Raise `FileExistsError` if something is at `target`, even if it has only just come."""
    if sys.platform == "win32":  # where a rename replaces nothing, not even an empty folder
        if source.is_dir():
            with suppress(OSError):
                target.rmdir()
        windows.once_closed(lambda: source.rename(target))
        return
    try:
        if source.is_dir():
            source.rename(target)  # which takes the place of an empty folder only
        else:
            os.link(source, target)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.ENOTDIR):
            raise FileExistsError from error
        if error.errno not in _UNSUPPORTED:
            raise
        if target.exists():  # on a file system without hard links
            raise FileExistsError from error
        source.rename(target)


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # a file system without hard links, or another user's file
        shutil.copy(source, target)
        flush(target)


def copy_permissions(old: Path, new: Path) -> None:
    """Give what replaces an output that one's group, mode and access lists, as far as we may."""
    status = new.stat()
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(new, -1, old.stat().st_gid)
    with suppress(PermissionError):  # some file systems have no permissions
        shutil.copystat(old, new)
        os.utime(new, ns=(status.st_atime_ns, status.st_mtime_ns))


def take_away(folder: Path) -> Path:
    """Rename a folder that is to go. Tasks that still run can then neither add to it, nor bring a
    half removed output into place."""
    gone = folder.with_name(folder.name.removesuffix(GONE) + GONE)
    with suppress(OSError):  # it has gone already, or is another user's
        rename(folder, gone)
    return gone


def remove_folder(folder: Path) -> None:
    gone = take_away(folder)
    if windows.RULES_APPLY and folder.exists():
        _remove_what_is_not_in_use(folder)
        return
    for _ in range(2):  # a call that had already found the folder may add one last file
        for path in (gone, folder):  # a full disk may refuse even the rename
            shutil.rmtree(path, ignore_errors=True)


def _remove_what_is_not_in_use(folder: Path) -> None:
    """For a folder with an open file in it. Each part goes whole or stays whole, since the writer
    that has the file open might yet publish it."""
    for part in folder.glob("*"):
        with suppress(OSError):
            if part.is_dir():
                shutil.rmtree(part.rename(part.with_name(part.name.removesuffix(GONE) + GONE)))
            else:
                part.unlink()
    with suppress(OSError):
        folder.rmdir()


def beside(path: Any, purpose: str) -> Any:
    """A hidden name beside a path or a URL, which is its own and is never too long."""
    digest = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]
    return path.parent / f".daskproc-{purpose}-{digest}"


def set_aside(path: Path) -> Path:
    """Where a folder is between the two renames that replace it, if the system needs two."""
    return beside(path, "replaced")


def this_process() -> str:
    """A name for it, which shows nothing of its machine."""
    return f"{hashlib.sha256(platform.node().encode()).hexdigest()[:8]}-{os.getpid()}"


def is_alive(process: str) -> bool | None:
    """Whether the process whose name begins this text still runs. None if it is elsewhere."""
    host, _, rest = process.partition("-")
    number = rest.partition("-")[0]
    if host != this_process().partition("-")[0] or not number.isdecimal():
        return None
    try:
        return psutil.Process(int(number)).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return psutil.pid_exists(int(number))


def after_fork(reset: Callable[[], object]) -> None:
    """Have each forked child call `reset` first. Windows does not fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)
