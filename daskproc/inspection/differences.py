"""`diff`: how an array differs from an earlier step or version."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from daskproc.data import Data
from daskproc.display import Displayed, Grid, Panel, Summary
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.inspection import mindinsight
from daskproc.inspection.operands import as_data
from daskproc.inspection.result import Stats, number_text
from daskproc.inspection.slices import checked_index
from daskproc.inspection.statistics import stats, stats_together
from daskproc.inspection.subtraction import Subtraction, subtracted
from daskproc.inspection.views import MOST_SHOWN
from daskproc.sources import ArraySource, MemorySource, PointwiseSource, Source


def diff(current: Any, previous: Any, tolerance: float = 0.0) -> Diff:
    """`current - previous`, for two arrays of one shape and type. Nothing is read yet.

    A difference becomes zero if its size is at most `tolerance` (0 to 1) times that of the largest
    finite one. Integers are widened, so that nothing wraps around.
    """
    if not (isinstance(tolerance, Real) and 0 <= float(tolerance) <= 1):
        raise ArgumentError(
            f"tolerance is a share of the largest difference, from 0 to 1, not {tolerance!r}"
        )
    one, other = as_data(current), as_data(previous)
    if one.shape != other.shape:
        raise ArgumentError(f"the shapes differ: {one.shape} now, and {other.shape} before")
    if one.dtype.name != other.dtype.name:
        raise ArgumentTypeError(
            f"the types differ: {one.dtype} now, and {other.dtype} before; convert one with astype"
        )
    if one.dims != other.dims and set(one.dims) == set(other.dims):
        raise ArgumentError(f"the axes are in another order: {one.dims} now, {other.dims} before")
    return Diff(one, other, float(tolerance))


class Diff(Displayed):
    """A lazy difference. `view`, `stats` and `explore` take it as they would an array.

    The first use of any of its statistics computes all three, in the same pass.
    """

    def __init__(self, current: Data, previous: Data, tolerance: float) -> None:
        self._current, self._previous, self.tolerance = current, previous, tolerance
        source = Subtraction(current._source, previous._source)
        self._raw = replace(current, _source=source, name="difference")

    @cached_property
    def array(self) -> da.Array:
        """The difference as a Dask array. With a tolerance, it reads the inputs twice."""
        raw = self._raw.array
        if not self.tolerance or not raw.size:
            return raw
        chunks, meta = (1,) * raw.ndim, np.empty((0,) * raw.ndim)
        largest = raw.map_blocks(_largest_finite, chunks=chunks, meta=meta).max(keepdims=True)
        return self._beyond(ArraySource(self.tolerance * largest)).array

    @property
    def stats(self) -> Stats:
        """The statistics of the difference, after the tolerance."""
        return self._statistics["difference"]

    @property
    def current_stats(self) -> Stats:
        return self._statistics["current"]

    @property
    def previous_stats(self) -> Stats:
        return self._statistics["previous"]

    def to_dict(self, index: Any = None) -> dict[str, Any]:
        """MindInsight's keys: a slice, as `view` takes it, of (previous, current, difference),
        and the statistics of the three whole arrays."""
        index, dtype = checked_index(index, self._raw.shape), self._current.dtype
        parts = [data[index] for data in (self._previous, self._current, self._as_data())]
        triples: Any = mindinsight.TOO_LARGE
        if math.prod(parts[0].shape) <= MOST_SHOWN:
            columns = [np.ma.masked_array(part.compute(), dtype=object) for part in parts]
            triples = mindinsight.plain_values(np.ma.stack(columns, axis=-1))
        return {
            "dtype": dtype.name,
            "shape": list(self._raw.shape),
            "diff": triples,
            "curr_step_statistics": mindinsight.overall_statistics(self.current_stats, dtype),
            "prev_step_statistics": mindinsight.overall_statistics(self.previous_stats, dtype),
            "statistics": mindinsight.overall_statistics(self.stats, self._raw.dtype),
        }

    @cached_property
    def _before_tolerance(self) -> dict[str, Stats]:
        chunks = self._raw.array.chunks
        sources = (self._previous._source, self._current._source)
        previous, current = (source.to_dask(chunks) for source in sources)
        local = all(isinstance(source, MemorySource) for source in sources)
        found = stats_together([previous, current, subtracted(current, previous)], local)
        return dict(zip(("previous", "current", "difference"), found, strict=True))

    @cached_property
    def _statistics(self) -> dict[str, Stats]:
        if not self.tolerance:
            return self._before_tolerance
        return self._before_tolerance | {"difference": stats(self._as_data())}

    def _as_data(self) -> Data:
        """The difference, with its bound worked out now, so that any part is cheap to read."""
        if not self.tolerance:
            return self._raw
        raw = self._before_tolerance["difference"]
        largest = 0 if math.isnan(raw.mean) else max(-raw.min, raw.max)
        return self._beyond(MemorySource(np.full((1,) * self._raw.ndim, self.tolerance * largest)))

    def _beyond(self, bound: Source) -> Data:
        raw = self._raw
        return replace(raw, _source=PointwiseSource(_zeroed, raw._source, (bound,), raw.dtype))

    def _summary(self) -> Summary:
        rows: dict[str, object] = {
            "inputs": f"{self._raw.shape} {self._current.dtype}",
            "difference": self._raw.dtype,
            "tolerance": f"{100 * self.tolerance:g}% of the largest" if self.tolerance else "none",
        }
        if "_statistics" not in vars(self):
            return Summary("Difference", rows | {"statistics": "not computed yet; see .stats"})
        known = self.stats
        changed = known.count - known.zero_count - known.nan_count
        unknown = f", and {known.nan_count:,} NaN" if known.nan_count else ""
        return Summary("Difference", rows | {"changed": f"{changed:,} of {known.count:,}{unknown}"})

    def _panels(self) -> Sequence[Panel]:
        if "_statistics" not in vars(self):
            return []
        columns = [known._labelled() for known in self._statistics.values()]
        rows = [
            [label, *(number_text(column[label]) for column in columns)] for label in columns[0]
        ]
        return [Grid([["", *self._statistics], *rows])]


def _sizes(block: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        return np.abs(np.asarray(block))


def _largest_finite(block: NDArray[Any]) -> NDArray[np.float64]:
    sizes = _sizes(block)
    largest = sizes.max(initial=0, where=np.isfinite(sizes) & ~np.ma.getmask(block))
    return np.full((1,) * block.ndim, largest, np.float64)


def _zeroed(block: NDArray[Any], bound: NDArray[np.float64]) -> NDArray[Any]:
    result = np.array(block, subok=True)
    np.copyto(np.asarray(result), 0, where=_sizes(block) <= bound)
    return result
