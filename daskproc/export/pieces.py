"""Rows on their way from chunks to shards.

Each chunk's task puts the sampled rows aside in a file, a piece, in the order of their records.
Whatever the sampler, any run of records is then one stretch of each piece.
"""

from __future__ import annotations

import itertools
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.errors import ArgumentError, WriteError
from daskproc.export.columns import Chunked, Derived, masked
from daskproc.records import disk
from daskproc.samplers.keyed import Ids

_BATCH_BYTES = 256 << 10  # stays in the processor's cache
_LARGE_ROW_BYTES = 32 << 10  # written from where it lies


@dataclass(frozen=True)
class Table:
    """Lazy fields that have the same chunks, and so share their pieces. `row` has them in order."""

    number: int
    row: np.dtype[Any]
    derived: Mapping[str, Derived]

    @classmethod
    def of(cls, number: int, columns: Sequence[Chunked]) -> Table:
        derived = {name: d for column in columns for name, d in column.derived.items()}
        fields = [(c.name, np.dtype((c.array.dtype, c.array.shape[1:]))) for c in columns]
        return cls(number, np.dtype(fields + [(n, d.row) for n, d in derived.items()]), derived)

    @property
    def names(self) -> tuple[str, ...]:
        return self.row.names or ()

    def path(self, folder: Path, chunk: int) -> str:
        return f"{folder}/piece-{self.number}-{chunk}"

    def put(self, folder: Path, chunk: int, length: int, rows: Ids, blocks: Sequence[Any]) -> None:
        """Write `rows` of a chunk that has `length` of them, from a block for each given field."""
        pairs = zip(self.names, blocks, strict=False)
        arrays = {name: self._checked(name, block, length, rows) for name, block in pairs}
        arrays |= {name: d.function(arrays[d.base]) for name, d in self.derived.items()}
        # The task may be running twice, so the piece appears whole.
        partial = folder / uuid.uuid4().hex
        with partial.open("xb", buffering=0) as file:
            at = 0
            for parts in self._as_bytes(list(arrays.values()), rows):
                at += disk.write_at(file.fileno(), at, *parts)
        partial.replace(self.path(folder, chunk))

    def _as_bytes(self, arrays: Sequence[NDArray[Any]], rows: Ids) -> Iterator[list[Any]]:
        if self.row.itemsize >= _LARGE_ROW_BYTES * len(arrays):
            for row in rows.tolist():
                yield [array[row : row + 1].ravel().view(np.uint8) for array in arrays]
            return
        step = max(1, _BATCH_BYTES // self.row.itemsize)
        for first in range(0, len(rows), step):
            own = rows[first : first + step]
            batch = np.empty(len(own), self.row)
            for name, array in zip(self.names, arrays, strict=True):
                batch[name] = array[own]
            yield [batch.view(np.uint8)]

    def _checked(self, name: str, block: Any, length: int, rows: Ids) -> NDArray[Any]:
        """Dask trusts the dtype and chunks that it is given; NumPy would cast or broadcast."""
        if np.ma.is_masked(block) and np.ma.is_masked(block[np.unique(rows)]):
            raise masked(name)
        array, dtype, shape = np.asarray(block), self.row[name].base, self.row[name].shape
        if array.shape != (length, *shape) or not np.can_cast(array.dtype, dtype):
            raise ArgumentError(
                f"field {name!r} is declared as {dtype} {(length, *shape)}, but its chunk came out "
                f"as {array.dtype} {array.shape}; correct the dtype or chunks given to Dask"
            )
        return array.astype(dtype, copy=False)


@dataclass(frozen=True, eq=False)
class Places:
    """Where a shard's records are: for each one its piece, and its slot in that piece."""

    table: Table
    chunks: NDArray[np.int32]
    slots: Ids
    own: Sequence[int]  # the pieces that no other shard needs

    def read(self, folder: Path, window: slice) -> dict[str, NDArray[Any]]:
        chunks, slots, size = self.chunks[window], self.slots[window], self.table.row.itemsize
        order = np.argsort(chunks, kind="stable")
        edges = [0, *(np.flatnonzero(np.diff(chunks[order])) + 1).tolist(), len(order)]
        raw = np.empty((len(order), size), np.uint8)
        for start, stop in itertools.pairwise(edges):
            path, stretch = self.table.path(folder, chunks[order[start]]), raw[start:stop]
            with open(path, "rb", buffering=0) as file:
                if (
                    os.preadv(file.fileno(), [stretch.data], slots[order[start]] * size)
                    < stretch.size
                ):
                    raise WriteError(f"the temporary file {path} is cut short")
        rows = (raw if len(edges) == 2 else raw[np.argsort(order)]).view(self.table.row)[:, 0]
        return {name: rows[name] for name in self.table.names}

    def remove_own(self, folder: Path) -> None:
        for chunk in self.own:
            with suppress(FileNotFoundError):
                os.unlink(self.table.path(folder, chunk))
