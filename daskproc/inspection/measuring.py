"""The pass that statistics make: each chunk is measured in tiles, and the results are merged."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import slices_from_chunks
from numpy.typing import NDArray

from daskproc import progress
from daskproc.backends.binning import bin_rows
from daskproc.backends.tally import Tally, tally_rows
from daskproc.percentiles.request import ranked_dtype
from daskproc.percentiles.tiles import boxes, unmasked
from daskproc.plan import Chunks

# A tile that must be copied stays in cache. Any other is only a reason to return to Python.
_COPIED_TILE, _UNTOUCHED_TILE = 1 << 18, 1 << 26
# Each row of a tile has long integers and bins of its own.
_MOST_ROWS, _MOST_BINS = 1 << 12, 1 << 20
_MERGED_AT_ONCE = 32


def measured_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type of the values that are measured: amplitudes if complex, and never float16."""
    real = ranked_dtype(dtype)
    return np.dtype(np.float32) if real == np.float16 else real


@dataclass(frozen=True)
class Measures:
    """What is known of each of some rows. Adding joins the rows end to end."""

    tally: Tally
    bins: NDArray[np.int64]  # (rows, bins), with no columns unless a histogram was asked for

    def __add__(self, other: Measures) -> Measures:
        return Measures(self.tally + other.tally, self.bins + other.bins)


@dataclass(frozen=True)
class Survey:
    """What to measure, in an array of `job_size` elements and of `dtype`."""

    dtype: np.dtype[Any]
    job_size: int
    edges: NDArray[Any] | None = None

    def run(
        self, array: Any, where: Any, core: tuple[int, ...], local: bool = False
    ) -> NDArray[np.void]:
        """A record for each frame of a NumPy or Dask array, given a mask of its kind or None."""
        if not isinstance(array, da.Array):
            return self._finished(array, where, core).squeeze(core)
        found = progress.compute(self.start(array, where, core), "statistics", local=local)
        return self.finish(found, array.chunks, core)

    def start(self, array: da.Array, where: Any, core: tuple[int, ...]) -> da.Array:
        """What to compute, and hand to `finish`."""
        if all(array.numblocks[axis] == 1 for axis in core):
            return _each_chunk(self._finished, array, where, core, self._record)
        parts = _each_chunk(self._unfinished, array, where, core, object)
        return parts.sum(core, object, keepdims=True, split_every=_MERGED_AT_ONCE)

    def finish(self, found: Any, chunks: Chunks, core: tuple[int, ...]) -> NDArray[np.void]:
        if not found.dtype.hasobject:
            return np.asarray(found).squeeze(core)
        chunks = tuple((1,) if axis in core else sizes for axis, sizes in enumerate(chunks))
        records = np.empty(tuple(map(sum, chunks)), self._record)
        for box, measures in zip(slices_from_chunks(chunks), found.flat, strict=True):
            records[box] = self._records(measures).reshape(records[box].shape)
        return records.squeeze(core)

    @property
    def _bins(self) -> int:
        return 0 if self.edges is None else len(self.edges) - 1

    @property
    def _record(self) -> np.dtype[np.void]:
        return np.dtype(
            [
                ("count", np.int64),
                ("counts", np.int64, 5),
                ("extremes", self.dtype, 2),
                ("moments", np.float64, 2),
                ("bins", np.int64, (self._bins,)),
            ]
        )

    def _records(self, measures: Measures) -> NDArray[np.void]:
        tally = measures.tally
        records = np.empty(len(tally.sizes), self._record)
        records["count"], records["counts"] = tally.sizes, tally.counts
        records["extremes"], records["moments"] = tally.extremes, tally.moments()
        records["bins"] = measures.bins
        return records

    def _finished(self, block: NDArray[Any], where: Any, core: tuple[int, ...]) -> NDArray[Any]:
        """The records of a block of whole frames."""
        records = [self._records(group) for group in self._groups(block, where, core)]
        shape = [1 if axis in core else size for axis, size in enumerate(block.shape)]
        return np.concatenate(records).reshape(shape)

    def _unfinished(self, block: NDArray[Any], where: Any, core: tuple[int, ...]) -> NDArray[Any]:
        """The measures of the parts of frames in a block, as the one element of an array."""
        groups = list(self._groups(block, where, core))
        tally = Tally.stacked([group.tally for group in groups])
        measures = Measures(tally, np.concatenate([group.bins for group in groups]))
        return np.full((1,) * block.ndim, measures, object)

    def _groups(self, block: NDArray[Any], where: Any, core: tuple[int, ...]) -> Iterator[Measures]:
        """The measures of the frames in C order, some frames at a time."""
        block = np.asanyarray(block)
        outer = [axis for axis in range(block.ndim) if axis not in core]
        # Order within a frame means nothing, so walk its axes as they lie in memory.
        order = outer + sorted(core, key=lambda axis: -abs(block.strides[axis]))
        block, where = unmasked(block, None if where is None else np.asanyarray(where))
        block, where = block.transpose(order), None if where is None else where.transpose(order)

        is_ready = block.dtype == self.dtype and block.flags.c_contiguous and block.flags.aligned
        tile = _UNTOUCHED_TILE if is_ready and where is None else _COPIED_TILE
        places, frame = block.shape[: len(outer)], block.shape[len(outer) :]
        rows = min(tile // max(1, math.prod(frame)), _MOST_ROWS, _MOST_BINS // max(1, self._bins))
        for group in _boxes(places, max(1, rows)):
            tiles: list[Any] = [(*group, *part, ...) for part in _boxes(frame, tile)]
            yield reduce(
                add,
                (
                    self._of_tile(block[box], None if where is None else where[box], len(outer))
                    for box in tiles
                ),
            )

    def _of_tile(self, tile: NDArray[Any], valid: Any, outer_axes: int) -> Measures:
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
        values = np.require(values, self.dtype, ["ALIGNED", "C_CONTIGUOUS"])
        tally = tally_rows(values, sizes, self.job_size)
        if self.edges is None:
            return Measures(tally, np.zeros((rows, 0), np.int64))
        return Measures(tally, bin_rows(values, sizes, self.edges, self.job_size))


def _boxes(shape: tuple[int, ...], size: int) -> Iterator[tuple[slice, ...]]:
    """A Dask array may have empty chunks. They get an empty box, and so an empty tally."""
    return boxes([max(1, extent) for extent in shape], size)


def _each_chunk(
    function: Any, array: da.Array, where: Any, core: tuple[int, ...], dtype: Any
) -> da.Array:
    """`function(block, mask, core)`, which gives one object for a chunk, or a record a frame."""
    axes = tuple(range(array.ndim))
    return da.blockwise(
        function,
        axes,
        *(array, axes, where, None if where is None else axes),
        core=core,
        adjust_chunks=dict.fromkeys(axes if dtype is object else core, 1),
        align_arrays=False,
        meta=np.empty((0,) * array.ndim, dtype),
        token="statistics",
    )
