"""Pieces: the boxes in which an output is stored. A task writes whole ones, so it needs no lock."""

from __future__ import annotations

import math
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.chunking import Layout, choose_chunks
from daskproc.engine import Grid
from daskproc.patterns import FrameAxes
from daskproc.readers.checked import cells, grid
from daskproc.settings import Resources, resources
from daskproc.sources import Source

Index = tuple[int, ...]

# Small frames share a piece of about the first size. A frame past the second is cut up.
_BEST_BYTES, _MOST_BYTES = 1 << 20, 32 << 20
# A tight budget shrinks them until there are this many. If those do not fit, the plan says so.
_MOST_FOR_BUDGET = 1 << 18
# The writer's copy of a piece, and its encoded form.
_WRITING_COPIES = 2


@dataclass(frozen=True)
class Pieces:
    """A regular grid over an array."""

    array_shape: tuple[int, ...]
    shape: tuple[int, ...]
    order: tuple[int, ...]  # the axes, slowest first. In this order a piece is one unbroken run

    @classmethod
    def for_reading(cls, layout: Layout, axes: FrameAxes) -> Pieces:
        """Pieces of a good size, from which a frame can be read with little else."""
        shape, itemsize = layout.shape, layout.itemsize
        frame_bytes = itemsize * math.prod(shape[axis] for axis in axes.core)
        best = min(max(_BEST_BYTES, frame_bytes), _MOST_BYTES) // itemsize
        # Smaller pieces are better than a refusal. Half of the budget is a safe share for one.
        spare = resources().with_room_for(2 * layout.fixed_bytes).task_memory - layout.fixed_bytes
        fitting = spare // 2 // (layout.working_bytes + 2 * _WRITING_COPIES * itemsize)
        room = max(1, min(best, max(fitting, math.prod(shape) // _MOST_FOR_BUDGET)))
        order, sides = axes.slices + axes.core, list(shape)
        for axis in reversed(order):
            sides[axis] = math.ceil(shape[axis] / math.ceil(shape[axis] / room))
            room = max(1, room // shape[axis])
        return cls(shape, tuple(sides), order)

    @classmethod
    def of_frames(cls, shape: tuple[int, ...], axes: FrameAxes) -> Pieces:
        sides = tuple(size if axis in axes.core else 1 for axis, size in enumerate(shape))
        return cls(shape, sides, axes.slices + axes.core)

    @property
    def grid(self) -> tuple[int, ...]:
        return grid(self.array_shape, self.shape)

    def divide(self, source: Source, done: Set[int], available: Resources) -> Grid:
        """Chunks of whole pieces, which are chosen as if those were frames.

        Those whose pieces are all `done`, by their numbers, are skipped.
        """
        layout, size = source.layout, math.prod(self.shape)
        writing = _WRITING_COPIES * layout.itemsize * size
        in_pieces = Layout(
            (*self.grid, size),
            layout.itemsize,
            (*grid(layout.storage_chunk, self.shape), 1),
            layout.working_bytes,
            layout.fixed_bytes + writing,
            is_computed=layout.is_computed,
        )
        *counts, _ = choose_chunks(in_pieces, (len(self.shape),), available, self.order).chunks
        starts = [np.cumsum((0, *along[:-1])) for along in counts]
        skipped: set[Index] = set()
        if done:
            is_done = np.zeros(self.grid, bool)
            is_done.reshape(-1)[list(done)] = True
            # The earlier job may have had other chunks. None of these is to be done in part.
            starts = [np.union1d(at, _changes(is_done, axis)) for axis, at in enumerate(starts)]
            skipped = set(map(tuple, np.argwhere(is_done[np.ix_(*starts)]).tolist()))
        chunks = tuple(
            tuple(np.diff(at * side, append=length).tolist())
            for at, side, length in zip(starts, self.shape, self.array_shape, strict=True)
        )
        return replace(Grid.of(source, chunks, writing), skipped=skipped, unit=self.shape)

    def least_memory(self, source: Source) -> int:
        """About what a task needs to write one piece."""
        each = source.layout.working_bytes + 2 * _WRITING_COPIES * source.itemsize
        return source.layout.fixed_bytes + math.prod(self.shape) * each

    def within(self, corner: Index, block: NDArray[Any]) -> Iterator[tuple[Index, NDArray[Any]]]:
        """The place in the grid and the values of each piece of a chunk that starts at `corner`."""
        for index, box in cells(corner, block.shape, self.shape):
            yield index, block[box]

    def padded(self, values: NDArray[Any]) -> NDArray[Any]:
        """A piece at its full size: Zarr and HDF5 store those at the array's edges so too."""
        if values.shape == self.shape:
            return values
        full = np.zeros(self.shape, values.dtype)
        full[tuple(map(slice, values.shape))] = values
        return full


def _changes(flags: NDArray[np.bool_], axis: int) -> NDArray[np.intp]:
    """The positions along an axis at which any of the flags differs from the one before."""
    others = tuple(other for other in range(flags.ndim) if other != axis)
    return 1 + np.flatnonzero(np.diff(flags, axis=axis).any(others))
