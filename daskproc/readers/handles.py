"""Open files, local or remote, from which threads read by offset."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable
from contextlib import suppress
from threading import Condition
from typing import Any

from cachetools import LRUCache, cached

from daskproc.places import Url, each
from daskproc.readers.files import Stamp
from daskproc.storage.reading import Reader

Run = tuple[int, int, int]  # its offset in the file, and its start and end in a buffer

MAX_OPEN_FILES = 64
# Bytes that pass through a buffer go in batches that stay in the processor's cache.
BATCH_BYTES = 1 << 20
# A request takes as long as the first of these does to arrive. One asks for up to the second.
_GAP_BYTES, _REQUEST_BYTES = 64 << 10, 4 << 20
_BLOCK_BYTES = 64 << 10
_KEPT_FILE_BYTES = 64 << 20  # of files from servers that send no parts


class LocalHandle:
    """An open file, which closes once neither the cache nor any read holds it."""

    batch_bytes = BATCH_BYTES

    def __init__(self, path: str) -> None:
        self._file = Reader(path)
        self.descriptor = self._file.descriptor

    def is_deleted(self) -> bool:
        try:
            return self.descriptor is not None and os.fstat(self.descriptor).st_nlink == 0
        except OSError:  # NFS says so with a stale handle
            return True

    def read_into(self, buffer: memoryview, offset: int) -> None:
        if self._file.read_into(offset, buffer) < len(buffer):
            raise OSError(f"the file is truncated before byte {offset + len(buffer)}")

    read_metadata = read_into

    def read_runs(self, runs: Iterable[Run], out: memoryview) -> None:
        runs = list(runs)
        done = self._file.read_runs((offset, out[begin:end]) for offset, begin, end in runs)
        if done < sum(end - begin for _, begin, end in runs):
            raise OSError(f"the file is truncated before byte {max(map(_end, runs))}")

    def read_cached(self, runs: Iterable[Run], out: memoryview) -> list[Run]:
        """Read the runs that need no wait for the disk, and return the others.

        Only Linux tells them apart, and not on every file system. Elsewhere all are read.
        """
        runs, descriptor = list(runs), self.descriptor
        if descriptor is not None and hasattr(os, "RWF_NOWAIT"):
            with suppress(OSError):
                return [run for run in runs if not _read_if_cached(descriptor, run, out)]
        self.read_runs(runs, out)
        return []

    def fetch_soon(self, offset: int, size: int) -> None:
        assert self.descriptor is not None
        os.posix_fadvise(self.descriptor, offset, size, os.POSIX_FADV_WILLNEED)


def _read_if_cached(descriptor: int, run: Run, out: memoryview) -> bool:
    offset, begin, end = run
    try:
        return os.preadv(descriptor, (out[begin:end],), offset, os.RWF_NOWAIT) == end - begin
    except BlockingIOError:
        return False


class RemoteHandle:
    batch_bytes = 32 << 20  # all of which is asked for at once
    descriptor = None

    def __init__(self, file: Stamp) -> None:
        assert isinstance(file.path, Url)
        self._file, self._url, self._whole = file, file.path, None
        if file.size > 1 and not self._serves_ranges():
            self._whole = self._whole_file()

    @cached(LRUCache(64), key=lambda self: self._file.server, condition=Condition())
    def _serves_ranges(self) -> bool:
        return self._url.serves_ranges()

    @cached(
        LRUCache(_KEPT_FILE_BYTES, lambda whole: min(len(whole), _KEPT_FILE_BYTES)),
        key=lambda self: self._file,
        condition=Condition(),
    )
    def _whole_file(self) -> bytes:
        return self._url.read_whole(self._file.size)

    def read_into(self, buffer: memoryview, offset: int) -> None:
        self.read_runs([(offset, 0, len(buffer))], buffer)

    def read_metadata(self, buffer: memoryview, offset: int) -> None:
        """Libraries read metadata in crumbs, and again each time that they open a file."""
        if len(buffer) > 2 * _BLOCK_BYTES:
            return self.read_into(buffer, offset)
        first, skip = divmod(offset, _BLOCK_BYTES)
        numbers = range(first, (offset + len(buffer) - 1) // _BLOCK_BYTES + 1)
        buffer[:] = b"".join(map(self._block, numbers))[skip : skip + len(buffer)]

    def read_runs(self, runs: Iterable[Run], out: memoryview) -> None:
        """Neighbours share a request, long runs take several, and all go at once."""
        requests: list[list[Run]] = []
        for offset, begin, end in sorted(runs):
            for at in range(begin, end, _REQUEST_BYTES):
                start, stop = offset + at - begin, min(end, at + _REQUEST_BYTES)
                last = requests[-1] if requests else None
                if not (
                    last
                    and 0 <= start - _end(last[-1]) <= min(_GAP_BYTES, 2 * (stop - at))
                    and start + stop - at - last[0][0] <= _REQUEST_BYTES
                ):
                    requests.append([])
                requests[-1].append((start, at, stop))

        def fetch(request: list[Run]) -> None:
            first = request[0][0]
            reply = memoryview(self._read(first, _end(request[-1])))
            for offset, begin, end in request:
                out[begin:end] = reply[offset - first : offset - first + end - begin]

        each(fetch, requests)

    @cached(
        LRUCache(16 << 20, len),
        key=lambda self, number: (self._file, number),
        condition=Condition(),
    )
    def _block(self, number: int) -> bytes:
        start = number * _BLOCK_BYTES
        return self._read(start, min(start + _BLOCK_BYTES, self._file.size))

    def _read(self, start: int, stop: int) -> bytes:
        if stop > self._file.size:
            raise OSError(f"the file is truncated before byte {stop}")
        return self._url.read(start, stop) if self._whole is None else self._whole[start:stop]


def _end(run: Run) -> int:
    return run[0] + run[2] - run[1]


Handle = LocalHandle | RemoteHandle

_handles: LRUCache[Stamp, LocalHandle] = LRUCache(MAX_OPEN_FILES)
_handles_in_use = Condition()


@cached(_handles, key=lambda file: file, condition=_handles_in_use)
def _kept_handle(file: Stamp) -> LocalHandle:
    with _handles_in_use:
        for known in [known for known, opened in _handles.items() if opened.is_deleted()]:
            del _handles[known]  # or its disk space would stay in use
    return LocalHandle(file.path)


def handle(file: Stamp, is_kept: bool = True) -> Handle:
    """The files of a long stack are not kept open: they would push out every other one."""
    if isinstance(file.path, Url):
        return RemoteHandle(file)
    return _kept_handle(file) if is_kept else LocalHandle(file.path)


class Stream(io.RawIOBase):
    """A file as libraries want it, for their metadata. It closes when nothing holds it."""

    def __init__(self, file: Stamp) -> None:
        self.name, self._size, self._position = file.path, file.size, 0
        self._handle = handle(file, is_kept=False)

    def readable(self) -> bool:
        return True

    seekable = readable

    def fileno(self) -> int:
        """tifffile looks for the other files of a set only if this succeeds. So a local file has
        an answer on Windows too, where it is not kept open."""
        if isinstance(self._handle, RemoteHandle):
            return super().fileno()
        return -1 if self._handle.descriptor is None else self._handle.descriptor

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")[: max(0, self._size - self._position)]
        if view:
            self._handle.read_metadata(view, self._position)
        self._position += len(view)
        return len(view)


def start_of(path: str, size: int) -> bytes:
    return Stream(Stamp.of(path)).read(size) or b""
