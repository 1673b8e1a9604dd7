"""How the tasks of a pass divide an array. Pure arithmetic: nothing is read.

A pass goes through a grid of chunks as nested loops would, with one loop for each axis of the grid.
Each axis of an array that it reads follows some of those loops, which decide the positions that a
chunk needs along that axis. If no axis of an array follows a loop, every iteration of that loop
reads the same values again.
"""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.sources import AxisDependency
from daskproc.sources.picks import Positions, union
from daskproc.sources.storage_chunks import touched

Index = tuple[int, ...]


class AxisChunks:
    """The positions that each chunk of a pass needs along one axis of an array.

    `shape` has the length of each loop that the axis follows, and 1 for the others. The chunks are
    numbered in C order over it. `positions` is keyed by those numbers, and leaves out the chunks
    that need nothing, because each of many joined scans is needed by only a few.
    """

    def __init__(self, shape: Index, chunk_positions: Iterable[tuple[int, Positions]]) -> None:
        self.shape = shape
        self.positions = {
            number: positions for number, positions in chunk_positions if len(positions)
        }
        self.count = math.prod(shape)
        self.token = digest(
            shape if self.count > 1 else (),
            list(self.positions),
            *map(_spelling, self.positions.values()),
        )

    @classmethod
    def along(cls, loop: int, chunk_positions: Sequence[Positions], loops: int) -> AxisChunks:
        """An axis that one loop divides into the `chunk_positions`."""
        return cls(
            tuple(len(chunk_positions) if at == loop else 1 for at in range(loops)),
            enumerate(chunk_positions),
        )

    @classmethod
    def constant(cls, positions: Positions, loops: int) -> AxisChunks:
        """An axis of which every chunk needs the same `positions`."""
        return cls((1,) * loops, [(0, positions)])

    @classmethod
    def following(
        cls, dependency: AxisDependency, axes: Sequence[AxisChunks], loops: int
    ) -> AxisChunks:
        """An axis of an input, given the `axes` of the result."""
        given, convert = [axes[axis] for axis in dependency.axes], dependency.convert
        if convert is None:
            return given[0]
        if len(given) == 1:
            return cls(
                given[0].shape,
                ((n, convert(positions)) for n, positions in given[0].positions.items()),
            )
        shape = np.broadcast_shapes((1,) * loops, *(along.shape for along in given))
        indices = enumerate(itertools.product(*map(range, shape)))
        return cls(
            shape, ((n, convert(*(along.at(index) for along in given))) for n, index in indices)
        )

    def number(self, index: Index) -> int:
        """The key in `positions` of the chunk at this index of the grid."""
        number = 0
        for at, count in zip(index, self.shape, strict=True):
            number = number * count + at % count
        return number

    def at(self, index: Index) -> Positions:
        """The positions that the chunk at this index of the grid needs."""
        return self.positions.get(self.number(index), range(0))

    def indices_along(self, loop: int) -> frozenset[int] | None:
        """The indices of one loop that need anything, or None if that loop does not decide it."""
        if len(self.positions) == self.count or self.shape[loop] == 1:
            return None
        stride = math.prod(self.shape[loop + 1 :])
        return frozenset(number // stride % self.shape[loop] for number in self.positions)

    @cached_property
    def region(self) -> Positions:
        """All that is read."""
        return union(list(self.positions.values()))

    @cached_property
    def longest(self) -> int:
        return max(map(len, self.positions.values()), default=0)

    @cached_property
    def is_listed(self) -> bool:
        """Whether any chunk needs a list of positions, and not a range."""
        return any(not isinstance(positions, range) for positions in self.positions.values())

    @cached_property
    def is_scattered(self) -> bool:
        """Whether each chunk picks from all over the axis, as those of a shuffle do."""
        spans = sum(
            int(positions[-1] - positions[0]) + 1
            for positions in self.positions.values()
            if len(positions) > 1
        )
        return self.is_listed and spans > 2 * (int(self.region[-1] - self.region[0]) + 1)

    def storage_chunks(self, storage_chunk: int) -> NDArray[np.float64]:
        """How many storage chunks each chunk intersects, as an array of `shape`."""
        counts = np.zeros(self.count)
        counts[list(self.positions)] = [
            touched(positions, storage_chunk) for positions in self.positions.values()
        ]
        return counts.reshape(self.shape)


def digest(*items: Any) -> str:
    """A name for some plain values."""
    return hashlib.blake2b(repr(items).encode(), digest_size=16).hexdigest()


def storage_chunks_read(
    axes: Sequence[AxisChunks], storage_chunk: Sequence[int], counts: Index
) -> float:
    """How many storage chunks a grid with these `counts` reads in all, repeats included."""
    each = math.prod(
        (along.storage_chunks(size) for along, size in zip(axes, storage_chunk, strict=True)),
        start=1.0,
    )
    return float(np.sum(each)) * math.prod(counts) / np.size(each)


def is_repeated(axes: Sequence[AxisChunks], counts: Index) -> bool:
    """Whether some loop reads the same values again in each iteration."""
    return any(
        count > 1 and all(along.shape[loop] == 1 for along in axes)
        for loop, count in enumerate(counts)
    )


def token_of(chunk_positions: Sequence[Positions]) -> str:
    """A name for these positions, divided in this way."""
    return AxisChunks.along(0, chunk_positions, 1).token


def _spelling(positions: Positions) -> Any:
    if isinstance(positions, range):
        return (positions.start, len(positions), positions.step if len(positions) > 1 else 1)
    return hashlib.blake2b(np.ascontiguousarray(positions, np.intp).data, digest_size=16).digest()
