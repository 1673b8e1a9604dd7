"""Frames in order along one axis, and back."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from daskproc.chunking import Chunks, choose_chunks
from daskproc.patterns import FrameAxes
from daskproc.settings import Resources
from daskproc.sources.base import AxisDependency, Block, Source, same
from daskproc.sources.picks import Box, Positions, as_array, distinct, lengths, places, simplest
from daskproc.sources.shaping import arrange, select_along


def as_rows(source: Source, axes: FrameAxes) -> Source:
    """The frames of `source` in the order of their numbers, with the shape (frames, *core)."""
    if len(axes.slices) < 2:
        return arrange(source, [*(axes.slices or [None]), *axes.core])
    return _Merged(arrange(source, axes.slices + axes.core), len(axes.slices))


def from_rows(rows: Source, sizes: Sequence[int]) -> Source:
    """`rows` with its first axis spread over several of these `sizes`, in C order."""
    if len(sizes) < 2:
        return rows if sizes else select_along(rows, 0, 0)
    return _Spread(rows, tuple(sizes))


class _Merged(Source):
    """The first `count` axes as one. It is made in runs of rows that fill a box of the input."""

    def __init__(self, source: Source, count: int) -> None:
        self.sizes, self.title = source.shape[:count], source.title
        follows = [AxisDependency((0,), partial(_along, self.sizes, axis)) for axis in range(count)]
        follows += map(same, range(1, 1 + source.ndim - count))
        shape = math.prod(self.sizes), *source.shape[count:]
        super().__init__(shape, source.dtype, [(source, follows)])

    def apply(self, box: Box, *blocks: Block) -> Block:
        if blocks[0].size == math.prod(lengths(box)):
            return blocks[0].reshape(lengths(box))
        index = np.unravel_index(as_array(box[0]), self.sizes)
        return blocks[0][tuple(as_array(places(along, distinct(along))) for along in index)]

    def fixed_chunks(self, resources: Resources) -> Chunks:
        layout, count = self.inputs[0].layout, len(self.sizes)
        # With no chunk on the slower axes, a chunk grows along one only once the faster are whole.
        layout = replace(
            layout, storage_chunk=(1,) * (count - 1) + layout.storage_chunk[count - 1 :]
        )
        chunks = choose_chunks(layout, tuple(range(count, len(layout.shape))), resources).chunks
        rows = functools.reduce(np.multiply.outer, chunks[:count], np.ones((), int))
        return tuple(np.ravel(rows).tolist()), *chunks[count:]


def _along(sizes: tuple[int, ...], axis: int, rows: Positions) -> Positions:
    return distinct(np.unravel_index(as_array(rows), sizes)[axis])


class _Spread(Source):
    is_view = True

    def __init__(self, rows: Source, sizes: tuple[int, ...]) -> None:
        count = len(sizes)
        follows = [AxisDependency(tuple(range(count)), partial(_numbers, sizes))]
        follows += map(same, range(count, count + rows.ndim - 1))
        super().__init__((*sizes, *rows.shape[1:]), rows.dtype, [(rows, follows)])

    def apply(self, box: Box, *blocks: Block) -> Block:
        return blocks[0].reshape(lengths(box))


def _numbers(sizes: tuple[int, ...], *box: Positions) -> Positions:
    grid: tuple[NDArray[np.intp], ...] = np.ix_(*map(as_array, box))
    return simplest(np.ravel(np.ravel_multi_index(grid, sizes)))


class FrameNumbers(Source):
    """0, 1, 2 and so on, as int64. Only the numbers that are asked for take memory."""

    title = "frame numbers"

    def __init__(self, count: int) -> None:
        super().__init__((count,), np.int64)

    def apply(self, box: Box, *blocks: Block) -> Block:
        return as_array(box[0]).astype(np.int64)
