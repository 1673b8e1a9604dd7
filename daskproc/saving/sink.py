"""The one sink, for arrays and for records: some `Contents` on their way to a `Destination`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from daskproc import engine
from daskproc.errors import DaskprocError, OutputExistsError, WriteError
from daskproc.sources import Block
from daskproc.storage import Destination, Extent, Tree, system
from daskproc.storage.destination import sealed
from daskproc.storage.temporary import FolderRequest

# A row for each box of values or each shard that was written: its number, and its checksum.
Checks = NDArray[np.int64]


class Receipt(NamedTuple):
    """What one task has written."""

    parts: Sequence[int]  # the numbers of its storage chunks or shards
    checks: Checks
    extents: Sequence[Extent] = ()  # only if the work is to outlast the job


class Contents(ABC):
    """One output in one format. It travels in the graph, so it keeps no hold on the data."""

    name: str  # of its tasks
    is_folder = False
    last_file = ""  # of a folder: the one without which nothing opens
    has_checksums_inside = False  # by which `is_sound` checks its files, so receipts need none

    @property
    @abstractmethod
    def least_bytes(self) -> int:
        """The room on a disk without which the job is sure to fail."""

    @abstractmethod
    def settled(self, *known: Block) -> Self:
        """With the values that it had to wait for."""

    def places(self) -> Any:
        """What all steps must know of where things go in the files."""
        return None

    @abstractmethod
    def digest(self, places: Any) -> str:
        """Of what must be as it was in an earlier run, if that one's work is to be used."""

    def begin(self, tree: Tree, places: Any) -> None:  # noqa: B027
        """Make what the tasks need to find."""

    @abstractmethod
    def write(self, tree: Tree, places: Any, task: int, boxes: engine.Boxes) -> Receipt:
        """One task's share. Doing it twice, even at the same time, does no harm."""

    @abstractmethod
    def finish(self, tree: Tree, places: Any, checks: Checks) -> None:
        """Complete the output, given the checks of all tasks. It can be done again."""

    def is_sound(self, tree: Tree, receipt: Receipt) -> bool:
        """Whether what an earlier run wrote is still there."""
        return all(map(tree.holds, receipt.extents))

    @abstractmethod
    def is_at(self, place: Any) -> bool:
        """Whether the finished output at `place` is this very one."""

    def result(self, place: Any) -> Any:
        """What the caller gets."""
        return place

    def is_worth_resuming(self, cause: BaseException, has_receipts: bool) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class Writing(engine.Sink):
    contents: Contents
    destination: Destination
    # What a later job needs to know to go on with this one's work.
    note: Mapping[str, Any] = field(default_factory=dict)
    # What an earlier job has written, and the `digest` of its contents.
    kept: Sequence[Receipt] = ()
    kept_digest: str | None = None

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.contents.name

    def folder_request(self) -> FolderRequest | None:
        return self.destination.folder_request(self.contents.least_bytes)

    def settled(self, *known: Block) -> Writing:
        return replace(self, contents=self.contents.settled(*known))

    def check_space(self) -> None:
        """How much room kept work takes already is not known, so only a fresh job is refused."""
        self.destination.check_space(0 if self.kept else self.contents.least_bytes)

    @contextmanager
    def guard(self) -> Iterator[None]:
        with self.destination.claimed():
            if self.destination.work_name:
                self.check_space()
            try:
                yield
            except BaseException as error:
                with suppress(DaskprocError, OSError):  # the cause is what the caller must hear of
                    has_receipts = bool(self.destination.work_name and self.destination.kept()[1])
                    self.destination.abandon(self.contents.is_worth_resuming(error, has_receipts))
                raise

    def begin(self, folder: Path | None) -> Any:
        if self._is_published(folder):
            return None
        with system.writing(self.destination.place):
            places = self.contents.places()
            digest = self.contents.digest(places) if self.destination.work_name else None
            if self.kept and digest != self.kept_digest:
                self.destination.discard()
                raise WriteError(
                    f"the work that was kept for {self.destination.place} does not fit what this "
                    "run has found, as happens if a function draws random numbers; it has been "
                    "removed, so the same call now starts again"
                )
            note = {**self.note, "digest": digest}
            self.destination.begin(folder, note, lambda tree: self.contents.begin(tree, places))
        return places

    def write(
        self, folder: Path | None, begun: Any, index: tuple[int, ...], boxes: engine.Boxes
    ) -> Checks:
        """A task that finds the work closed ends quietly. The job was published, stopped or taken
        over, and only `finish` can tell which."""
        tree, nothing = self.destination.tree(folder), np.empty((0, 2), np.int64)
        is_kept = self.destination.work_name is not None
        tree.extents = [] if is_kept and not self.contents.has_checksums_inside else None
        with system.writing(self.destination.place):
            try:
                if not tree.is_open():
                    return nothing
                receipt = self.contents.write(tree, begun, index[0], boxes)
                if is_kept:
                    stored = list(receipt.parts), receipt.checks.tolist(), tree.extents or []
                    self.destination.add_receipt(sealed(stored))
            except OSError:
                if tree.is_open():
                    raise
                return nothing
        return receipt.checks

    def finish(self, folder: Path | None, begun: Any, written: Sequence[Checks]) -> None:
        def complete(tree: Tree, checks: bytes) -> None:
            self.contents.finish(tree, begun, np.frombuffer(checks, "<i8").reshape(-1, 2))

        if not self._is_published(folder):
            rows = [np.empty((0, 2)), *(receipt.checks for receipt in self.kept), *written]
            checks = np.concatenate(rows, dtype="<i8", casting="unsafe").tobytes()
            with system.writing(self.destination.place):
                self.destination.finish(folder, checks, complete)

    def publish(self, folder: Path | None) -> Any:
        try:
            if not self._is_published(folder):
                self.destination.publish(folder)
        except OutputExistsError:
            if not self._is_published(folder):  # or a second run of this task has just done it
                raise
        return self.contents.result(self.destination.place)

    def _is_published(self, folder: Path | None) -> bool:
        """A step may run again after the work's own folder has gone."""
        if folder or self.destination.has_work(None):
            return False
        return self.contents.is_at(self.destination.place)
