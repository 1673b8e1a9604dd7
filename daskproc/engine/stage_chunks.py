"""A stage's chunks, and how any box is put together from them."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.engine.axis_chunks import AxisChunks, Index, digest, token_of
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.sources import Block
from daskproc.sources.picks import (
    Box,
    Positions,
    as_array,
    between,
    lengths,
    places,
    shifted,
    union,
)


class StageAxis:
    """One axis of a stage: which positions it has, and in which chunk each is."""

    def __init__(self, chunk_positions: Sequence[Positions]) -> None:
        self.region = union(chunk_positions)
        self.edges = [0, *itertools.accumulate(map(len, chunk_positions))]

    def size(self, chunk: int) -> int:
        return self.edges[chunk + 1] - self.edges[chunk]

    def reach(self, positions: Positions) -> range:
        """The chunks from that of the first position to that of the last."""
        if not len(positions):
            return range(0)
        ends = (bisect.bisect_left(self.region, positions[end]) for end in (0, -1))
        first, last = (bisect.bisect_right(self.edges, place) for place in ends)
        return range(first - 1, last)

    def chunks_with(self, positions: Positions) -> list[int]:
        return [chunk for chunk, _, _ in self.find(positions)] if len(positions) else []

    def find(self, positions: Positions) -> list[tuple[int, slice, Positions]]:
        """For each chunk with some positions: its number, their slice, their places in it."""
        found, chunks = places(positions, self.region), self.reach(positions)
        if isinstance(found, range):
            spans = [between(found, *self.edges[chunk : chunk + 2]) for chunk in chunks]
        else:
            bounds = np.searchsorted(found, self.edges[chunks.start : chunks.stop + 1]).tolist()
            spans = list(itertools.starmap(slice, itertools.pairwise(bounds)))
        return [
            (chunk, span, shifted(found[span], -self.edges[chunk]))
            for chunk, span in zip(chunks, spans, strict=True)
            if span.start < span.stop
        ]


class StageChunks:
    """The chunks of a stage. An overlap is what a reader's box and a chunk have in common."""

    def __init__(
        self, chunk_positions: Sequence[Sequence[Positions]], dtype: np.dtype[Any]
    ) -> None:
        self.axes, self.dtype = list(map(StageAxis, chunk_positions)), dtype
        self.counts = tuple(map(len, chunk_positions))
        self.region = tuple(stage_axis.region for stage_axis in self.axes)
        self.nbytes = math.prod(lengths(self.region)) * dtype.itemsize
        # In scratch: the order of the axes, and the slot of each position of the first.
        self.order = tuple(range(len(chunk_positions)))
        self.slots: NDArray[np.intp] | None = None
        self.token = digest(*map(token_of, chunk_positions))

    @property
    def largest_chunk_bytes(self) -> int:
        sides = (int(np.diff(stage_axis.edges).max(initial=0)) for stage_axis in self.axes)
        return math.prod(sides) * self.dtype.itemsize

    def joined(self) -> StageChunks:
        """The same in one chunk."""
        return StageChunks([[positions] for positions in self.region], self.dtype)

    def shape(self, chunk: Index) -> Index:
        return tuple(map(StageAxis.size, self.axes, chunk))

    def lay_out_for(self, axes: Sequence[AxisChunks]) -> None:
        """Store each chunk so that its overlap with a reader's box is contiguous in its file."""
        *outer, last = self.order
        is_divided = [along.longest < len(along.region) for along in axes]
        if any(is_divided[:-1]) or not outer:  # the rows are then long, and quick to copy
            self.order = (*sorted(outer, key=lambda axis: not is_divided[axis]), last)
        elif is_divided[-1]:
            self.order = (last, *outer)
        stage_axis, along = self.axes[self.order[0]], axes[self.order[0]]
        if along.is_scattered:  # in the order in which they are first read
            read = np.concatenate(
                [
                    as_array(places(positions, stage_axis.region))
                    for positions in along.positions.values()
                ]
            )
            first_read = np.zeros(len(stage_axis.region), np.intp)
            first_read[read[::-1]] = np.arange(len(read))[::-1]
            starts = np.repeat(stage_axis.edges[:-1], np.diff(stage_axis.edges))
            self.slots = np.empty_like(first_read)
            self.slots[np.lexsort((first_read, starts))] = np.arange(len(first_read)) - starts
        self.token = digest(self.token, self.order, along.is_scattered and along.token)

    def read(self, box: Box, fetch: Callable[[Index, Box], Block]) -> Block:
        """A box, from `fetch(chunk, places in it)`. It is a view if one chunk has it all."""
        overlaps = list(itertools.product(*map(StageAxis.find, self.axes, box)))
        result = np.empty(lengths(box), self.dtype) if len(overlaps) > 1 else None
        for overlap in overlaps:
            values = fetch(tuple(at[0] for at in overlap), tuple(at[2] for at in overlap))
            if result is None:
                return values
            if np.ma.isMaskedArray(values):
                result = np.ma.asarray(result)
            result[tuple(at[1] for at in overlap)] = values
        assert result is not None
        return result

    def checked(self, chunk: Index, block: Any) -> Block:
        """Check that a chunk of a Dask array has the declared shape and dtype. Dask does not."""
        block, shape = np.asanyarray(block), self.shape(chunk)
        if block.shape != shape or not np.can_cast(block.dtype, self.dtype):
            raise ArgumentError(
                f"a chunk came out as {block.dtype} {block.shape}, but its Dask array says "
                f"{self.dtype} {shape}; give map_blocks the right dtype and chunks"
            )
        if np.ma.is_masked(block):
            raise ArgumentTypeError(
                "a chunk is masked, but its Dask array does not say so; use da.ma.masked_array"
            )
        return np.asarray(block, self.dtype)
