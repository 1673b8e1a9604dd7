"""The sink's tasks. Each may die, run twice, or outlive its job.

A task that finds the job's scratch folder gone has nothing left to do, and ends quietly: the job
was committed, stopped or taken over, and only the commit can tell which.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from daskproc.errors import ArgumentError, WriteError
from daskproc.export.columns import Carried, Direct
from daskproc.export.pieces import Places, Table
from daskproc.records import disk
from daskproc.records.codec import Encoder, Entry
from daskproc.records.header import Settings
from daskproc.records.layout import Part
from daskproc.records.staging import Staging
from daskproc.records.values import InvalidValueError
from daskproc.samplers.keyed import Ids


def put_aside(staging: Staging, piece: tuple[Table, int, int, Ids], *blocks: Any) -> None:
    table, chunk, length, rows = piece
    with disk.writing(staging.target):
        try:
            table.put(staging.scratch, chunk, length, rows, blocks)
        except OSError:
            if staging.scratch.exists():
                raise


@dataclass(frozen=True, eq=False)
class ShardTask:
    """Writes one shard, `window` records at a time. `ids` are their rows' numbers."""

    settings: Settings
    part: Part
    ids: Ids
    carried: Sequence[Carried]
    direct: Sequence[Direct]
    aside: Sequence[Places]
    window: int

    def write(self, staging: Staging, operands: Sequence[Any], *_pieces: None) -> None:
        """`operands` has a list of arrays for each of `direct`."""
        direct = [replace(c, operands=own) for c, own in zip(self.direct, operands, strict=True)]
        entries = self._entries(staging, [*self.carried, *direct])
        name = self.settings.names[self.part.shard_id]
        with disk.writing(staging.target):
            try:
                if not staging.has(name):
                    staging.write_part(self.settings, self.part, entries)
            except OSError:
                if staging.scratch.exists() and not staging.has(name):
                    raise
            for places in self.aside:
                places.remove_own(staging.scratch)

    def _entries(self, staging: Staging, columns: Sequence[Carried | Direct]) -> Iterator[Entry]:
        encode = Encoder(self.settings.form)
        for first in range(0, len(self.ids), self.window):
            if not staging.scratch.exists():  # nothing else stops a thread after Ctrl-C
                raise WriteError("the job was stopped")
            window = slice(first, first + self.window)
            values: dict[str, NDArray[Any]] = {}
            for column in columns:
                values |= column.read(window)
            for places in self.aside:
                values |= places.read(staging.scratch, window)
            rows = zip(*map(_quick_to_walk, values.values()), strict=True)
            for number, row in zip(self.ids[window].tolist(), rows, strict=True):
                try:
                    yield encode(dict(zip(values, row)))  # noqa: B905  (checking takes time)
                except InvalidValueError as error:
                    raise ArgumentError(error.at(number)) from None


def _quick_to_walk(values: NDArray[Any]) -> Iterable[Any]:
    return values.tolist() if values.ndim == 1 and values.dtype.kind in "bif" else values
