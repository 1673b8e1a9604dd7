"""The checksums of a saved array: a CRC-32 of the values in each cell of a regular grid.

They are of the values, not of the stored bytes, and their table is in the description. So one check
finds a flipped bit, a wrong offset or byte order, and a chunk or file of another save.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from threading import Condition
from typing import Any

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from daskproc.checksums import crc32
from daskproc.errors import ReadError
from daskproc.readers.handles import BATCH_BYTES

Index = tuple[int, ...]
Box = tuple[slice, ...]

_KEPT_BYTES = 64 << 20  # of tables, in each process


def checksum(values: NDArray[Any]) -> int:
    """The CRC-32 of the little-endian values, in C order."""
    plain = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
    return crc32(plain.reshape(-1).view(np.uint8))


def grid(shape: Index, cell: Index) -> Index:
    return tuple(-(-length // side) for length, side in zip(shape, cell, strict=True))


def cells(corner: Index, shape: Index, cell: Index) -> Iterator[tuple[Index, Box]]:
    """Each cell's place in the grid, and in a block of whole cells that starts at `corner`."""
    along_axes = [
        [((first + at) // side, slice(at, at + side)) for at in range(0, length, side)]
        for first, length, side in zip(corner, shape, cell, strict=True)
    ]
    for found in itertools.product(*along_axes):
        index, box = zip(*found, strict=True)
        yield index, box


@dataclass(frozen=True)
class Checks:
    dtype: str
    cell: Index
    table: bytes  # little-endian, in the C order of the grid


@dataclass(frozen=True)
class CheckedStore:
    """A store that gives only what was saved. Its table is too long to send with each task."""

    stored: Any
    storage_chunk: Index
    path: str
    find: Any  # a function and its arguments, which give the `Checks` in any process
    table_checksum: int

    @classmethod
    def of(cls, stored: Any, checks: Checks, path: str, *find: Any) -> CheckedStore:
        cell = ((1,) * len(stored.shape) + checks.cell)[-len(stored.shape) :]
        fits = len(checks.table) == 4 * math.prod(grid(stored.shape, cell))
        if not fits or stored.dtype.newbyteorder("<").str != checks.dtype:
            raise ReadError(f"{path} is damaged: its shape or type is not what was saved")
        store = cls(stored, cell, path, find, crc32(checks.table))
        _table_of(store, checks.table)
        return store

    @property
    def shape(self) -> Index:
        return self.stored.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.stored.dtype

    @property
    def files(self) -> tuple[str, ...]:
        return self.stored.files

    def read(self, box: Box) -> NDArray[Any]:
        wanted = [range(size)[part] for size, part in zip(self.shape, box, strict=True)]
        axes = list(zip(wanted, self.storage_chunk, self.shape, strict=True))
        if all(_is_whole_cells(*axis) for axis in axes):
            return self._read_cells(tuple(slice(part[0], part[-1] + 1, 1) for part in wanted))
        out = np.empty(tuple(map(len, wanted)), self.dtype)
        room, cuts = BATCH_BYTES // (math.prod(self.storage_chunk) * out.itemsize), []
        for part, side, size in reversed(axes):  # small cells that are neighbours share a read
            needed = part[-1] // side - part[0] // side + 1
            most = max(1, min(room, needed)) if part.step <= side else 1
            cuts.append(by_cells(part, side, size, most))
            room //= most
        for parts in itertools.product(*reversed(cuts)):
            whole, there, here = zip(*parts, strict=True)
            out[here] = self._read_cells(whole)[there]
        return out

    def _read_cells(self, box: Box) -> NDArray[Any]:
        values = self.stored.read(box)
        table = np.frombuffer(_table_of(self), "<u4")
        table = table.reshape(grid(self.shape, self.storage_chunk))
        for index, part in cells(
            tuple(axis.start for axis in box), values.shape, self.storage_chunk
        ):
            if checksum(values[part]) != table[index]:
                corner = tuple(
                    at * side for at, side in zip(index, self.storage_chunk, strict=True)
                )
                raise ReadError(
                    f"{self.path} is corrupt, or was changed after it was saved: the values from "
                    f"{corner} on do not match their checksum; restore it, or save it again"
                )
        return values

    def _look_again(self) -> bytes:
        function, *arguments = self.find
        checks = function(*arguments)
        if checks is None or crc32(checks.table) != self.table_checksum:
            raise ReadError(f"{self.path} has changed since it was opened; open it again")
        return checks.table


@cached(
    LRUCache(_KEPT_BYTES, lambda table: min(2048 + len(table), _KEPT_BYTES)),
    key=lambda store, known=None: store,
    condition=Condition(),
)
def _table_of(store: CheckedStore, known: bytes | None = None) -> bytes:
    return store._look_again() if known is None else known


def _is_whole_cells(wanted: range, side: int, size: int) -> bool:
    end = wanted[-1] + 1
    is_run = end - wanted[0] == len(wanted)
    return is_run and wanted[0] % side == 0 and (end % side == 0 or end == size)


def by_cells(wanted: range, side: int, size: int, most: int) -> Iterator[Box]:
    """Along one axis: up to `most` cells that are needed, the part of them, and where it goes."""
    done = 0
    while rest := wanted[done:]:
        start = rest[0] - rest[0] % side
        part = rest[: len(range(rest[0], start + most * side, rest.step))]
        stop = min((part[-1] // side + 1) * side, size)
        there = slice(part[0] - start, part[-1] - start + 1, part.step)
        yield slice(start, stop, 1), there, slice(done, done + len(part))
        done += len(part)
