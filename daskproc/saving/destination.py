"""Where an output goes, what it may replace, and the moment at which it appears."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from daskproc.errors import OutputExistsError
from daskproc.readers.files import ZARR_MARKERS
from daskproc.records.disk import flush
from daskproc.scratch.folder import Request

# What a saved folder of frames holds, with the files that desktops leave in any folder.
_IN_SAVED_STACK = re.compile(r"(\._)?frame_\d+\.tif|\.DS_Store|Thumbs\.db")


@dataclass(frozen=True)
class Destination:
    path: Path  # absolute, and through no link
    is_folder: bool
    overwrite: bool

    @classmethod
    def checked(
        cls, path: str | os.PathLike[str], is_folder: bool, overwrite: bool, inputs: Iterable[str]
    ) -> Destination:
        destination = cls(Path(os.path.realpath(os.path.expanduser(path))), is_folder, overwrite)
        destination._check_apart_from(inputs)
        destination.check_free()
        return destination

    def staging_request(self, nbytes: int) -> Request:
        """A folder on the same file system, so that one rename brings the output into place."""
        return Request(self.path.parent, ".daskproc-saving-", nbytes, "save somewhere else")

    def check_free(self) -> None:
        """Raise if something is in the way. Only an earlier output of the same kind gives way."""
        path = self.path
        if not path.exists():
            return
        if not (path.is_dir() if self.is_folder else path.is_file()):
            kind = "folder" if self.is_folder else "plain file"
            raise OutputExistsError(f"{path} exists and is not a {kind}; choose another name")
        names = os.listdir(path) if self.is_folder else []
        if self.is_folder and not names:
            return
        foreign = sorted(name for name in names if not _IN_SAVED_STACK.fullmatch(name))
        if foreign and not (path.suffix.lower() == ".zarr" and set(names) & set(ZARR_MARKERS)):
            raise OutputExistsError(
                f"{path} holds other files, such as {foreign[0]}, so it will not be replaced; "
                "choose another name"
            )
        if not self.overwrite:
            raise OutputExistsError(
                f"{path} exists; choose another name, or give overwrite=True or --overwrite"
            )

    def receive(self, output: Path, discarded: Path) -> None:
        """Move a finished `output` into place. A folder that it replaces moves into `discarded`."""
        self.check_free()
        # No rename replaces a full folder. If we are killed between the two, the old one is here.
        old = self.path.with_name(f"{self.path.name}.replaced-{discarded.name[-8:]}")
        try:
            if self.path.is_dir():
                self.path.rename(old)
            output.replace(self.path)
        finally:
            if old.exists() and not self.path.exists():
                old.rename(self.path)
        flush(self.path.parent)
        if old.exists():
            old.rename(discarded / "replaced")

    def _check_apart_from(self, inputs: Iterable[str]) -> None:
        around = {_identity(path) for path in self.path.parents}
        own = _identity(self.path)
        folders: dict[Path, bool] = {}  # whether each lies in the output
        for name in inputs:
            path = Path(os.path.realpath(name))
            if path.parent not in folders:
                folders[path.parent] = own is not None and own in map(_identity, path.parents)
            identity = _identity(path)
            if identity is not None and (identity in (own, *around) or folders[path.parent]):
                raise OutputExistsError(
                    f"saving to {self.path} would change the input {name}; choose another name"
                )


def _identity(path: Path) -> tuple[int, int] | None:
    """What is the same for every name of a file, in any letter case and through any mount."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
