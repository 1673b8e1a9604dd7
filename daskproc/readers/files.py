"""Input files: naming them in errors, and noticing that one has changed."""

from __future__ import annotations

import hashlib
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from daskproc.errors import DaskprocError, MissingFileError, ReadError
from daskproc.fingerprints import Input, NoFingerprintError
from daskproc.places import Url
from daskproc.stamps import changed_at

ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Name the file in any error. Each library, codec and file system has kinds of its own."""
    try:
        yield
    except (DaskprocError, MemoryError, Warning):
        raise
    except Exception as error:
        cause = error if isinstance(error, OSError | ValueError) else repr(error)
        raise ReadError(f"cannot read {what}: {cause}") from error


@dataclass(frozen=True)
class Stamp:
    """A file as it was when it was opened."""

    path: str
    size: int
    version: int | str  # its time, or what a server gives for that
    inode: int
    server: str  # some network file systems number their inodes differently on each machine
    may_grow: bool = False
    # When its contents or its status last changed. Unlike `version`, no program can set this.
    changed: int = field(default=0, compare=False)

    @classmethod
    def of(cls, path: str, may_grow: bool = False) -> Stamp:
        if isinstance(path, Url):
            # Two URLs with one text may differ in their query or in their store's address.
            query, site = path.full.partition("?")[2], path.split("/")[:3]
            server = hashlib.sha256(repr((site, query, path.options)).encode()).hexdigest()
            return cls(path, *path.state(), 0, server)
        try:
            status = os.stat(path)
        except FileNotFoundError:
            raise MissingFileError(f"{path} does not exist any more") from None
        size, modified, changed = status.st_size, status.st_mtime_ns, changed_at(path, status)
        return cls(path, size, modified, status.st_ino, platform.node(), may_grow, changed)

    def __fingerprint__(self) -> object:
        if not isinstance(self.path, Url):
            return Input((self.path, self.size, self.version, self.changed, self.may_grow))
        if not self.path.has_versions():
            raise NoFingerprintError(f"the server of {self.path} gives no ETag")
        return Input((str(self.path), self.size, self.version, self.server))

    def __dask_tokenize__(self) -> object:
        return str(self.path), self.size, self.version  # the same on every machine

    def check(self) -> None:
        if isinstance(self.path, Url):
            self.path.state(is_fresh=True)
        now = Stamp.of(self.path)
        is_other_file = now.server == self.server and now.inode != self.inode
        if now.size < self.size and not is_other_file:
            raise ReadError(f"{self.path} has been truncated since it was opened; open it again")
        is_same = self.may_grow or (now.size, now.version) == (self.size, self.version)
        if is_other_file or not is_same:
            raise ReadError(
                f"{self.path} has changed since it was opened; open it again, with partial=True "
                "if a scan is still writing it"
            )

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Refuse what is read inside if the file changes before or during the read."""
        if not isinstance(self.path, Url):  # there, a look takes as long as the read
            self.check()
        try:
            yield
        finally:
            self.check()
