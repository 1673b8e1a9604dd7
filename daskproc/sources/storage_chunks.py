"""How a selection falls on storage chunks: the boxes that can only be read or decoded whole."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskproc.chunking import Layout
from daskproc.sources.picks import Box, Pick, Positions, as_array, lengths, shifted, simplest

# Reading and dropping this much takes less time than another read does.
_GAP_BYTES = 16 << 10
# A read that serves several picked positions is no longer than this, or than one storage chunk.
_RUN_BYTES = 1 << 20


@dataclass(frozen=True, eq=False)
class Axis:
    """Positions along one axis, whose storage chunks have length `storage_chunk`."""

    pick: Positions
    storage_chunk: int

    @property
    def per_storage_chunk(self) -> int:
        """How many positions in a row lie in one storage chunk, at most."""
        if isinstance(self.pick, range):
            return max(1, min(len(self.pick), math.ceil(self.storage_chunk / abs(self.pick.step))))
        return 1 if self.storage_chunk == 1 else int(np.diff(self._changes()).max())

    @property
    def phase(self) -> int:
        """How many positions the first storage chunk lacks."""
        if self.storage_chunk == 1 or not len(self.pick):
            return 0
        if isinstance(self.pick, range):
            inside, step = self.pick.start % self.storage_chunk, self.pick.step
            first = math.ceil((self.storage_chunk - inside if step > 0 else inside + 1) / abs(step))
        else:
            first = int(self._changes()[1])
        return max(0, self.per_storage_chunk - first)

    def chunks_of(self, most: int) -> tuple[int, ...]:
        """Divide the axis between storage chunks, into chunks of at most `most` if possible."""
        length = len(self.pick)
        if length <= most:
            return (length,)
        if isinstance(self.pick, range):
            first, step = self.pick.start, self.pick.step
            stride = max(1, most * step // self.storage_chunk) * self.storage_chunk
            bounds = np.arange(
                first // self.storage_chunk * self.storage_chunk + stride, self.pick[-1] + 1, stride
            )
            edges = np.unique([0, *-((first - bounds) // step), length]).tolist()
        else:
            changes, edges = self._changes(), [0]
            while edges[-1] < length:
                after, reach = np.searchsorted(changes, [edges[-1], edges[-1] + most], "right")
                edges.append(int(changes[max(after, reach - 1)]))
        return tuple(stop - start for start, stop in itertools.pairwise(edges))

    def _changes(self) -> NDArray[np.intp]:
        """The two ends of the pick, and each place where it enters another storage chunk."""
        inner = np.flatnonzero(np.diff(as_array(self.pick) // self.storage_chunk)) + 1
        return np.concatenate([[0], inner, [len(self.pick)]])


def axes_of(layout: Layout, picks: Sequence[Pick]) -> list[Axis]:
    """The axes that some picks keep."""
    return [
        Axis(shifted(pick, layout.phase_of(axis)), layout.storage_chunk[axis])
        for axis, pick in enumerate(picks)
        if not isinstance(pick, int)
    ]


def restricted(layout: Layout, picks: Sequence[Pick]) -> Layout:
    """The layout of a selection from an array."""
    axes = axes_of(layout, picks)
    return replace(
        layout,
        shape=tuple(len(axis.pick) for axis in axes),
        storage_chunk=tuple(axis.per_storage_chunk for axis in axes),
        phase=tuple(axis.phase for axis in axes),
    )


def touched(positions: Positions, storage_chunk: int) -> int:
    """How many storage chunks some ascending positions lie in."""
    if storage_chunk == 1 or len(positions) < 2:
        return len(positions)
    if isinstance(positions, range):
        return min(
            len(positions), positions[-1] // storage_chunk - positions[0] // storage_chunk + 1
        )
    return 1 + int(np.count_nonzero(np.diff(positions // storage_chunk)))


def run_of(shape: Sequence[int], size: int) -> tuple[int, ...]:
    """The smallest box that holds `size` neighbours in C order."""
    sides = []
    for length in reversed(shape):
        sides.append(max(1, min(length, size)))
        size = math.ceil(size / max(1, length))
    return tuple(reversed(sides))


class Run(NamedTuple):
    """The positions along one axis that one read serves."""

    span: slice  # in the file
    wanted: Positions  # in what the read gives
    places: slice  # in the result


def span(positions: Positions) -> slice:
    step = positions.step if isinstance(positions, range) else 1
    return slice(int(positions[0]), int(positions[-1]) + 1, step)


def reads(box: Box, storage_chunk: Sequence[int], itemsize: int) -> Iterator[tuple[Run, ...]]:
    """The reads that serve a box. No two share a storage chunk, and none is much too large."""
    extents = [_extent(positions) for positions in box]
    runs = [
        _runs(positions, size, itemsize * size * math.prod(extents) // extent)
        for positions, size, extent in zip(box, storage_chunk, extents, strict=True)
    ]
    largest = math.prod(max(_extent(run.wanted) for run in along) for along in runs)
    if largest > max(math.prod(lengths(box)), _RUN_BYTES // itemsize):
        runs = [
            _runs(as_array(p), size, _RUN_BYTES) for p, size in zip(box, storage_chunk, strict=True)
        ]
    return itertools.product(*runs)


def _extent(positions: Positions) -> int:
    """How many positions a single read of these gives."""
    return len(positions) if isinstance(positions, range) else int(positions[-1] - positions[0]) + 1


def _runs(positions: Positions, storage_chunk: int, storage_chunk_bytes: int) -> list[Run]:
    if isinstance(positions, range):
        return [Run(span(positions), range(len(positions)), slice(None))]
    numbers = positions // storage_chunk
    is_apart = np.diff(numbers) > 1 + _GAP_BYTES // storage_chunk_bytes
    if storage_chunk > 1 or storage_chunk_bytes < _GAP_BYTES:
        is_apart |= np.diff(numbers // max(1, _RUN_BYTES // storage_chunk_bytes)) > 0
    edges = [0, *(np.flatnonzero(is_apart) + 1).tolist(), len(positions)]
    return [
        Run(span(positions[a:b]), simplest(positions[a:b] - positions[a]), slice(a, b))
        for a, b in itertools.pairwise(edges)
    ]
