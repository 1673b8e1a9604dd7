"""Where an output goes, and the steps by which it gets there whole or not at all.

1. `begin` makes a hidden place for the work.
2. Tasks write into its `tree`. If the work is to outlast the job, each leaves a receipt.
3. `finish` closes the work to tasks, and has the format complete it.
4. `publish` makes it appear. A job calls this only when all of its outputs have finished.

A cluster may run any step twice, even at the same time. Each gets the job's temporary folder, or
None if `folder_request` asked for none.
"""

from __future__ import annotations

import json
import os
import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from daskproc.checksums import crc32
from daskproc.errors import OutputExistsError
from daskproc.storage.protection import Protected
from daskproc.storage.temporary import FolderRequest
from daskproc.storage.trees import Tree

NOTE = "job.json"
_VERSION = 1  # of notes and receipts
_LEFT_BY_DESKTOPS = re.compile(r"\._.*|\.DS_Store|Thumbs\.db|desktop\.ini")


class Kind(Protocol):
    """What a destination needs to know of a format."""

    @property
    def is_folder(self) -> bool: ...

    def foreign(self, path: Any) -> str | None:
        """What daskproc did not write as this output at `path`, or None if it wrote it all."""


class Stopped(NamedTuple):
    """The work that a job left unfinished."""

    name: str
    note: Mapping[str, Any]  # what `begin` was given


@dataclass(frozen=True, kw_only=True)
class Destination(ABC):
    # The name of work that is kept if the job stops, or None for work that goes with the job.
    work_name: str | None = None
    attempt: str = field(default_factory=lambda: uuid.uuid4().hex[:16])

    @property
    @abstractmethod
    def place(self) -> Any:
        """The output's `Path` or `Url`."""

    @abstractmethod
    def exists(self) -> bool:
        """Whether a finished output, or anything else that counts, is there."""

    @abstractmethod
    def check_free(self) -> bool:
        """Raise if something is in the way. Say whether there is something to be replaced."""

    @abstractmethod
    def stopped(self) -> Stopped | None:
        """The latest unfinished work for this output."""

    @abstractmethod
    def kept(self) -> tuple[Tree, list[bytes]]:
        """The files and the receipts that the work with this name has so far."""

    @abstractmethod
    def claimed(self) -> AbstractContextManager[object]:
        """Surrounds a job in the caller's process, to keep other writers away from its work."""

    @abstractmethod
    def abandon(self, is_worth_keeping: bool) -> None:
        """After a failure: stop the tasks that still run, and keep the work or remove it."""

    @abstractmethod
    def discard(self) -> None:
        """See to it that no later job goes on with the work of this name."""

    @abstractmethod
    def tidy(self, is_finished: bool = False) -> None:
        """Free the room that dead writers hold. If the output `is_finished`, no work is of use."""

    def refuse_inputs(self, inputs: Protected) -> None:
        """Raise if writing here would change any of the `inputs`."""
        inputs.check(self.place)

    def folder_request(self, nbytes: int) -> FolderRequest | None:
        """The temporary folder that the steps need."""
        return None

    def check_space(self, nbytes: int) -> None:  # noqa: B027  (a store has room)
        """Refuse what certainly cannot fit."""

    @property
    @abstractmethod
    def checkpoints(self) -> Path:
        """The folder in which a job that can be resumed keeps its costly stages."""

    @abstractmethod
    def has_work(self, folder: Path | None) -> bool:
        """Whether the work has begun, and has not been published or taken away since."""

    @abstractmethod
    def begin(
        self, folder: Path | None, note: Mapping[str, Any], make: Callable[[Tree], None]
    ) -> None:
        """`make` writes what tasks need to find, unless earlier work has it already."""

    @abstractmethod
    def tree(self, folder: Path | None) -> Tree: ...

    @abstractmethod
    def add_receipt(self, receipt: bytes) -> None: ...

    @abstractmethod
    def finish(
        self, folder: Path | None, written: bytes, complete: Callable[[Tree, bytes], None]
    ) -> None:
        """`complete` gets `written` as it was when this was first called."""

    @abstractmethod
    def publish(self, folder: Path | None) -> None: ...

    def overtaken(self) -> OutputExistsError:
        return OutputExistsError(
            f"another writer has taken {self.place} over, or saved to it at the same time and "
            "finished first; choose another name"
        )


def refuse_unless_replaceable(place: object, foreign: str | None, overwrite: bool) -> None:
    if foreign:
        raise OutputExistsError(
            f"{place} exists, and daskproc did not save it as this output ({foreign}), so it is "
            "never replaced; choose another name, or remove it"
        )
    if not overwrite:
        raise OutputExistsError(
            f"{place} exists; choose another name, or give overwrite=True or --overwrite"
        )


def names_in(folder: Path) -> list[str]:
    """Without the files that a desktop leaves in any folder that it shows."""
    return sorted(name for name in os.listdir(folder) if not _LEFT_BY_DESKTOPS.fullmatch(name))


def sealed(contents: Any) -> bytes:
    """A note or a receipt, as JSON with a version and a checksum."""
    text = json.dumps(contents)
    return json.dumps({"version": _VERSION, "crc32": crc32(text.encode()), "text": text}).encode()


def unsealed(stored: bytes) -> Any:
    """What `sealed` was given. None if it is damaged or of another version: that work is redone."""
    try:
        outer = json.loads(stored)
        is_intact = outer["version"] == _VERSION and outer["crc32"] == crc32(outer["text"].encode())
        return json.loads(outer["text"]) if is_intact else None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
