"""What an export needs of a format of records."""

from __future__ import annotations

import copy
import hashlib
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from daskproc.data.findings import Place, with_found
from daskproc.errors import ArgumentError, ReadError, WriteError
from daskproc.export.fields import Fields
from daskproc.records.opening import read_records
from daskproc.records.site import WriterOptions
from daskproc.samplers.keyed import Ids
from daskproc.saving.sink import Checks, Contents, Receipt
from daskproc.sources import Block
from daskproc.storage import Destination, Stopped, Tree

_SECONDS_BETWEEN_LOOKS = 0.2
SHARD_BYTES = 256 << 20


@dataclass(kw_only=True, eq=False)
class Shards(Contents):
    """The shards that one export writes, a task for each."""

    columns: Sequence[str]
    numbers: Sequence[int]  # of all these shards
    nbytes: int  # that they are sure to take on a disk
    # These are filled in once it is known what an earlier run has left.
    wanted: Sequence[int] = ()  # the numbers of the shards that this run writes
    origin: Mapping[str, Any] | None = None  # what each shard says of the job
    found_at: Sequence[Place] = ()  # where the values that the job finds go in the history

    name = "shards"
    is_folder = True
    has_checksums_inside = True

    @property
    def least_bytes(self) -> int:
        return self.nbytes

    @property
    def _origin(self) -> Mapping[str, Any]:
        assert self.origin is not None
        return self.origin

    def settled(self, *known: Block) -> Self:
        shards = copy.copy(self)
        history = with_found(self._origin["history"], self.found_at, known)
        shards.origin = {**self._origin, "history": history}
        return shards

    def digest(self, places: None) -> str:
        found = [self._origin["history"][number].get("found") for number, _ in self.found_at]
        return hashlib.sha256(json.dumps(found).encode()).hexdigest()

    def is_sound(self, tree: Tree, receipt: Receipt) -> bool:
        try:
            return all(self._holds(tree, *map(int, row)) for row in receipt.checks)
        except ReadError:
            return False

    def is_at(self, place: Any) -> bool:
        try:
            return bool(self._origin_at(place).get("job") == self._origin["job"])
        except (ReadError, OSError):
            return False

    def result(self, place: Any) -> Any:
        return read_records(place)

    def is_worth_resuming(self, cause: BaseException, has_receipts: bool) -> bool:
        if isinstance(cause, ArgumentError):
            return False
        if has_receipts or not isinstance(cause, Exception):
            return True
        # With no shard to keep, the note still tells "resume" what to do with the old records.
        # An overwrite that the disk refused is simply run again.
        mode = self._origin["mode"]
        return bool(mode == "append" or (mode == "overwrite" and not isinstance(cause, WriteError)))

    def _require_all(self, checks: Checks) -> None:
        if missing := set(self.numbers) - set(checks[:, 0].tolist()):
            raise WriteError(f"{len(missing)} of {len(self.numbers)} shards were not written")

    @abstractmethod
    def _holds(self, tree: Tree, number: int, checksum: int) -> bool:
        """Whether the shard with this number is the one that was written, and is undamaged."""

    @abstractmethod
    def _origin_at(self, place: Any) -> Mapping[str, Any]:
        """What the last of these shards says of its job, in the finished dataset."""


def receipt_for(number: int, checksum: int) -> Receipt:
    return Receipt([number], np.array([[number, checksum]], np.int64))


def stop_check(tree: Tree) -> Callable[[], None]:
    """A function that raises once the job has been stopped. Nothing else ends a thread's task."""
    due = time.monotonic() + _SECONDS_BETWEEN_LOOKS

    def check() -> None:
        nonlocal due
        if time.monotonic() >= due:
            if not tree.is_open():
                raise WriteError("the job was stopped")
            due = time.monotonic() + _SECONDS_BETWEEN_LOOKS

    return check


class Planned(NamedTuple):
    shards: Shards
    destination: Destination
    rows: Mapping[int, range]  # the records of each shard, by its number
    state: str  # of the dataset that is there now
    # The memory that writing takes beside a window of so many records.
    writing_bytes: Callable[[int], int] = lambda window: 0


class Dataset(ABC):
    """A path or a URL, and what it holds in one format."""

    place: Any

    @abstractmethod
    def stopped(self) -> Stopped | None:
        """The export that was left unfinished, unless the dataset has changed since."""

    @abstractmethod
    def last_origin(self) -> Mapping[str, Any] | None:
        """What the records say of the job that last wrote them. None if there are none."""

    @abstractmethod
    def planned(self, mode: str, given: Fields, ids: Ids, options: WriterOptions) -> Planned:
        """An export to here. In the mode "resume" it is of the shards that have been lost."""
