"""The files of an unfinished output, as its tasks write them: on a disk, or in an object store."""

from __future__ import annotations

import os
import tempfile
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from daskproc.checksums import crc32
from daskproc.errors import MissingFileError
from daskproc.places import Url, each
from daskproc.storage import system
from daskproc.storage.temporary import FolderRequest

# So many bytes are checked at a time, and are on their way to a store at once.
_BATCH_BYTES = 8 << 20


class Extent(NamedTuple):
    """Some bytes that a task has written, by which a later job checks that they are still there."""

    name: str
    offset: int | None  # None for all of the file
    size: int
    crc: int


class Tree(ABC):
    """Files by their names within the output. Each appears whole, however often it is written."""

    # If this is a list, what is written is noted in it.
    extents: list[Extent] | None

    @abstractmethod
    def is_open(self) -> bool:
        """False once the job was stopped, finished or taken over. A long task should then end."""

    @abstractmethod
    def place(self, name: str) -> Any:
        """The `Path` or the `Url` at which a file is for now."""

    @abstractmethod
    def make_folder(self, name: str) -> None: ...

    @abstractmethod
    def put(self, files: Iterable[tuple[str, Any]]) -> None:
        """Store some buffers of bytes, each as the file with its name."""

    @abstractmethod
    def add(self, name: str, file: Path) -> None:
        """Take in a file that was written in `workshop`."""

    @abstractmethod
    def workshop(self) -> AbstractContextManager[Path]:
        """An empty local folder, for a library that writes to a path."""

    @abstractmethod
    def read(self, name: str, offset: int = 0, size: int | None = None) -> bytes: ...

    @abstractmethod
    def _size(self, name: str) -> int: ...

    def holds(self, extent: Extent) -> bool:
        name, start, crc = extent.name, extent.offset or 0, 0
        try:
            if extent.offset is None and self._size(name) != extent.size:
                return False
            for done in range(0, extent.size, _BATCH_BYTES):
                crc = crc32(
                    self.read(name, start + done, min(_BATCH_BYTES, extent.size - done)), crc
                )
        except (FileNotFoundError, MissingFileError):
            return False
        return crc == extent.crc

    def _note(self, name: str, offset: int | None, buffer: Any) -> None:
        if self.extents is not None:
            self.extents.append(Extent(name, offset, len(buffer), crc32(buffer)))

    def _note_file(self, name: str, file: Path) -> None:
        if self.extents is not None:
            crc = 0
            with file.open("rb") as stream:
                while batch := stream.read(1 << 20):
                    crc = crc32(batch, crc)
            self.extents.append(Extent(name, None, file.stat().st_size, crc))


@dataclass
class LocalTree(Tree):
    """Files are made in the folder `aside`, and then renamed. No task makes either folder, so once
    one has gone, nothing that a late task writes can arrive anywhere."""

    root: Path
    aside: Path
    extents: list[Extent] | None = None

    def is_open(self) -> bool:
        return self.aside.exists() and self.root.exists()

    def place(self, name: str) -> Path:
        return self.root / name

    def make_folder(self, name: str) -> None:
        self.place(name).mkdir()

    def put(self, files: Iterable[tuple[str, Any]]) -> None:
        for name, buffer in files:
            file = self.aside / uuid.uuid4().hex
            with file.open("xb", buffering=0) as stream:
                system.write_at(stream.fileno(), 0, buffer)
                os.fsync(stream.fileno())
            system.rename(file, self.place(name))
            self._note(name, None, buffer)

    def add(self, name: str, file: Path) -> None:
        self._note_file(name, file)
        system.flush(file)
        system.rename(file, self.place(name))

    @contextmanager
    def workshop(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.aside, ignore_cleanup_errors=True) as folder:
            yield Path(folder)

    def reserve(self, name: str, size: int) -> None:
        """Give a file, which tasks fill by `write_runs`, this size. What it has so far stays."""
        self.place(name).touch()
        os.truncate(self.place(name), size)

    def write_runs(self, name: str, runs: Iterable[tuple[int, Any]]) -> None:
        """Write arrays or bytes at their offsets in one file."""

        def noted() -> Iterator[tuple[int, Any]]:
            for offset, values in runs:
                if isinstance(values, np.ndarray):
                    values = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
                self._note(name, offset, values)
                yield offset, values

        system.write_in_place(self.place(name), noted())

    def read(self, name: str, offset: int = 0, size: int | None = None) -> bytes:
        with self.place(name).open("rb") as file:
            file.seek(offset)
            return file.read(size)

    def _size(self, name: str) -> int:
        return self.place(name).stat().st_size


@dataclass
class RemoteTree(Tree):
    """Files go straight to their final keys, but for the one without which nothing opens. That one
    waits in the job's hidden folder."""

    root: Url
    last_file: str
    work: Url
    attempt: str
    temporary_directory: str | None
    extents: list[Extent] | None = None

    def is_open(self) -> bool:
        try:
            return bytes((self.work / "attempt").ask("cat_file")).decode() == self.attempt
        except MissingFileError:
            return False

    def place(self, name: str) -> Url:
        return self.work / "last" if name == self.last_file else self.root / name

    def make_folder(self, name: str) -> None:
        """An object store has none."""

    def put(self, files: Iterable[tuple[str, Any]]) -> None:
        batch: list[tuple[Url, bytes]] = []
        for name, buffer in files:
            batch.append((self.place(name), bytes(buffer)))
            self._note(name, None, buffer)
            if sum(len(contents) for _, contents in batch) >= _BATCH_BYTES:
                each(lambda pair: Url.put(*pair), batch)
                batch = []
        each(lambda pair: Url.put(*pair), batch)

    def add(self, name: str, file: Path) -> None:
        self._note_file(name, file)
        self.place(name).upload(file, may_replace=True)

    @contextmanager
    def workshop(self) -> Iterator[Path]:
        """On the worker's own disk, which need not be shared."""
        parent = Path(self.temporary_directory or tempfile.gettempdir())
        folder = FolderRequest(parent, "daskproc-scratch-", 0, "free some room there").granted()
        try:
            yield folder.path
        finally:
            folder.remove()

    def read(self, name: str, offset: int = 0, size: int | None = None) -> bytes:
        return self.place(name).read(offset, self._size(name) if size is None else offset + size)

    def _size(self, name: str) -> int:
        return self.place(name).state()[0]
