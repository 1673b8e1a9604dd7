"""The three ways in which a field's values reach a shard. Record i holds row `ids[i]`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from daskproc.errors import ArgumentError
from daskproc.export.direct import FrameReader
from daskproc.samplers.keyed import Ids


@dataclass(frozen=True)
class Derived:
    """A field that `function` makes from rows of the lazy field `base`, wherever those are read."""

    base: str
    function: Callable[[NDArray[Any]], NDArray[Any]]
    row: np.dtype[Any]  # with the shape of one value
    recipe: str


@dataclass(frozen=True, eq=False)
class Carried:
    """Values in memory, which the shards' tasks carry."""

    name: str
    values: NDArray[Any]
    ids: Ids

    def read(self, window: slice) -> dict[str, NDArray[Any]]:
        ids = self.ids[window]
        # A window of one record may be large, and is not copied.
        return {self.name: self.values[slice(ids[0], ids[0] + 1) if len(ids) == 1 else ids]}

    def __reduce__(self) -> tuple[Any, ...]:
        """Only the rows that are used travel to another process."""
        return Carried, (self.name, self.values[self.ids], np.arange(len(self.ids)))


@dataclass(frozen=True, eq=False)
class Direct:
    """Frames that the shards' tasks read. `operands` are Dask arrays until such a task runs."""

    name: str
    reader: FrameReader
    operands: Sequence[Any]
    ids: Ids
    derived: Mapping[str, Derived]

    def read(self, window: slice) -> dict[str, NDArray[Any]]:
        frames = [self.reader.read(number, self.operands) for number in self.ids[window].tolist()]
        if any(map(np.ma.is_masked, frames)):
            raise masked(self.name)
        rows = np.asarray(frames[0] if len(frames) == 1 else np.concatenate(frames))
        return {self.name: rows, **{name: d.function(rows) for name, d in self.derived.items()}}


@dataclass(frozen=True, eq=False)
class Chunked:
    """A Dask array in chunks of whole rows, which go through pieces."""

    name: str
    array: da.Array
    ids: Ids
    derived: Mapping[str, Derived]


Column = Carried | Direct | Chunked


def masked(name: str) -> ArgumentError:
    return ArgumentError(f"field {name!r} has masked values, and records have no masks; fill them")
