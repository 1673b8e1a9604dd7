"""The pass that statistics make: each chunk is measured in tiles, and the results are merged."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.binning import bin_edges, bin_rows
from daskproc.backends.tally import Tally, tally_rows
from daskproc.chunking import Chunks
from daskproc.ops.masks import Masked
from daskproc.ops.percentiles.request import ranked_dtype
from daskproc.ops.percentiles.tiles import boxes
from daskproc.settings import Resources
from daskproc.sources import Block, Reduction, Source
from daskproc.sources.reduced import slices_per_chunk

# A tile that must be copied is small enough for the processor's cache. Any other can be large, and
# is limited only so that the kernel returns to Python now and then.
_COPIED_TILE, _UNTOUCHED_TILE = 1 << 18, 1 << 26
# These limit the memory of a tile, in which each row has its own exact sums and histogram.
_MOST_ROWS, _MOST_BINS = 1 << 12, 1 << 20
# Frames are measured in the chunks that the data comes in, and the results are merged, which avoids
# a change of pattern. That is quicker as long as a chunk holds this many elements of a frame.
_LEAST_FRAME_ELEMENTS_PER_CHUNK = 2048
_ROW_BYTES = 2048  # the size of the exact sums of a frame that spans several chunks


def measured_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type of the values that are measured: amplitudes if complex, and never float16."""
    real = ranked_dtype(dtype)
    return np.dtype(np.float32) if real == np.float16 else real


@dataclass(frozen=True)
class Measures:
    """The counts, sums and histogram of each of some rows.

    Adding two of them joins rows end to end.
    """

    tally: Tally
    bins: NDArray[np.int64]  # (rows, bins), with no columns unless a histogram was asked for
    shape: tuple[int, ...] = ()  # the shape in which the rows are arranged

    def __add__(self, other: Measures) -> Measures:
        return Measures(self.tally + other.tally, self.bins + other.bins, self.shape)


class SummaryStats(Reduction):
    """A reduction to one record of statistics for each frame.

    Its blocks are the values, their mask if they have one, and the two ends of the histogram,
    unless those are given as `span`.
    """

    title = "statistics"
    nbytes = 0

    def __init__(
        self, given: Masked, axes: tuple[int, ...], bins: int = 0, span: Any = None
    ) -> None:
        self.measured, self.job_size = measured_dtype(given.values.dtype), given.values.size
        self.axes, self.bins, self.span, self.is_masked = axes, bins, span, given.mask is not None
        self.dtype = np.dtype(
            [
                ("count", np.int64),
                ("counts", np.int64, 5),
                ("extremes", self.measured, 2),
                ("moments", np.float64, 2),
                ("bins", np.int64, (bins,)),
            ]
        )

    def at_once(self, *blocks: Block) -> Block:
        records = [self._records(group) for group in self._groups(*blocks)]
        return np.concatenate(records).reshape(1, *self._kept(blocks[0]))

    def most_slices(self, chunk_size: int, resources: Resources) -> float:
        return max(
            1,
            min(
                chunk_size // _LEAST_FRAME_ELEMENTS_PER_CHUNK,
                resources.task_memory // 32 // self._row_bytes,
            ),
        )

    def rounds(self, chunks: Chunks, resources: Resources) -> list[SummaryStats]:
        changed = copy.copy(self)
        changed.nbytes = 16 * slices_per_chunk(chunks, self.axes) * self._row_bytes
        return [changed]

    def chunk(self, index: tuple[int, ...], state: None, *blocks: Block) -> Any:
        groups = list(self._groups(*blocks))
        tally = Tally.stacked([group.tally for group in groups])
        return Measures(tally, np.concatenate([g.bins for g in groups]), self._kept(blocks[0]))

    def combine(self, *partials: Any) -> Any:
        return reduce(add, partials)

    def finalize(self, state: None, total: Any) -> Block:
        return self._records(total).reshape(1, *total.shape)

    @property
    def _row_bytes(self) -> int:
        return _ROW_BYTES + 8 * self.bins

    def _kept(self, block: Block) -> tuple[int, ...]:
        return tuple(size for axis, size in enumerate(block.shape) if axis not in self.axes)

    def _records(self, measures: Measures) -> NDArray[np.void]:
        tally = measures.tally
        records = np.empty(len(tally.sizes), self.dtype)
        records["count"], records["counts"] = tally.sizes, tally.counts
        records["extremes"], records["moments"] = tally.extremes, tally.moments()
        records["bins"] = measures.bins
        return records

    def _groups(self, block: Block, *others: Block) -> Iterator[Measures]:
        """Measure the frames of a block, and yield the results for a few at a time, in C order."""
        where = np.broadcast_to(~others[0], block.shape) if self.is_masked else None
        edges, core = None, self.axes
        if self.bins:
            low, high = others[-1].ravel()[0] if self.span is None else self.span
            edges = bin_edges(self.bins, low, high, self.measured)
        outer = [axis for axis in range(block.ndim) if axis not in core]
        # The order within a frame does not matter, so go through its axes as they lie in memory.
        order = outer + sorted(core, key=lambda axis: -abs(block.strides[axis]))
        block, where = block.transpose(order), None if where is None else where.transpose(order)

        is_ready = block.dtype == self.measured and block.flags.c_contiguous and block.flags.aligned
        tile = _UNTOUCHED_TILE if is_ready and where is None else _COPIED_TILE
        places, frame = block.shape[: len(outer)], block.shape[len(outer) :]
        rows = min(tile // max(1, math.prod(frame)), _MOST_ROWS, _MOST_BINS // max(1, self.bins))
        for group in _boxes(places, max(1, rows)):
            tiles: list[Any] = [
                (*group, *within_frame, ...) for within_frame in _boxes(frame, tile)
            ]
            yield reduce(
                add,
                (
                    self._of_tile(
                        block[box], None if where is None else where[box], len(outer), edges
                    )
                    for box in tiles
                ),
            )

    def _of_tile(self, tile: NDArray[Any], valid: Any, outer_axes: int, edges: Any) -> Measures:
        rows, length = math.prod(tile.shape[:outer_axes]), math.prod(tile.shape[outer_axes:])
        if valid is None:
            values, sizes = tile.ravel(), np.full(rows, length)
        else:
            valid = valid.reshape(rows, length)
            values = tile.ravel()[valid.ravel()]
            sizes = np.count_nonzero(valid, axis=1) if rows > 1 else np.array([len(values)])
        if values.dtype.kind == "c":
            with np.errstate(over="ignore"):
                values = np.abs(values)
        values = np.require(values, self.measured, ["ALIGNED", "C_CONTIGUOUS"])
        tally = tally_rows(values, sizes, self.job_size)
        if edges is None:
            return Measures(tally, np.zeros((rows, 0), np.int64))
        return Measures(tally, bin_rows(values, sizes, edges, self.job_size))


def _boxes(shape: tuple[int, ...], size: int) -> Iterator[tuple[slice, ...]]:
    """Divide a shape into boxes. An empty shape gets one box too, which gives empty counts."""
    return boxes([max(1, extent) for extent in shape], size)


class Surveys(SummaryStats):
    """Several arrays of one shape in one pass. A record has a field for each, named by number."""

    def __init__(self, given: Sequence[Masked], axes: tuple[int, ...]) -> None:
        super().__init__(given[0], axes)
        self.surveys = [SummaryStats(array, axes) for array in given]
        self.dtype = np.dtype([(str(n), survey.dtype) for n, survey in enumerate(self.surveys)])

    def at_once(self, *blocks: Block) -> Block:
        return self.finalize(None, self.chunk((), None, *blocks))

    def chunk(self, index: tuple[int, ...], state: None, *blocks: Block) -> Any:
        waiting = iter(blocks)
        return [
            survey.chunk(index, None, *itertools.islice(waiting, 1 + survey.is_masked))
            for survey in self.surveys
        ]

    def combine(self, *partials: Any) -> Any:
        return [reduce(add, of_one_array) for of_one_array in zip(*partials, strict=True)]

    def finalize(self, state: None, total: Any) -> Block:
        records = np.empty((1, *total[0].shape), self.dtype)
        for number, (survey, its_total) in enumerate(zip(self.surveys, total, strict=True)):
            records[str(number)] = survey.finalize(None, its_total)
        return records


class Span(Reduction):
    """A reduction of records of statistics to the least and the greatest finite value in them."""

    title = "the histogram's range"

    def __init__(self, records: Source) -> None:
        self.axes, measured = tuple(range(records.ndim)), records.dtype["extremes"].base
        self.dtype = np.dtype([("low", measured), ("high", measured)])

    def at_once(self, *blocks: Block) -> Block:
        extremes = blocks[0]["extremes"][~np.isnan(blocks[0]["moments"][..., 0])]
        ends = (extremes[:, 0].min(), extremes[:, 1].max()) if extremes.size else (0, 1)
        return np.array([ends], self.dtype)
