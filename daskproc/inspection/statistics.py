"""`stats`: checking the arguments, and choosing the passes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
from dask.utils import format_bytes
from numpy.typing import ArrayLike, NDArray

from daskproc import progress
from daskproc.backends import BackendChoice
from daskproc.backends.binning import bin_edges
from daskproc.backends.tally import COUNTED, SMALL_JOB
from daskproc.data import Data
from daskproc.errors import ArgumentError, ArgumentTypeError, BudgetError
from daskproc.frames import Frames
from daskproc.inspection.measuring import Survey, measured_dtype
from daskproc.inspection.operands import as_data, description
from daskproc.inspection.result import Histogram, Stats
from daskproc.percentiles.api import nanpercentile
from daskproc.percentiles.chunked import chunked_like
from daskproc.percentiles.labels import is_xarray, mask_for
from daskproc.percentiles.request import make_request
from daskproc.settings import resources
from daskproc.sources import MemorySource, PointwiseSource

_MOST_BINS = 1 << 20
# Frames are measured in the chunks that the data comes in, and merged, which spares a change of
# pattern. That pays while a chunk holds this many elements of a frame.
_LEAST_PART = 2048


def stats(
    a: Any,
    *,
    where: Any = None,
    bins: int | None = None,
    range: tuple[float, float] | None = None,
    percentiles: ArrayLike | None = None,
    method: str = "linear",
    backend: str = "auto",
) -> Stats:
    """The count, extremes, mean and standard deviation of `a`, and its counts by kind of value.

    `a` is a NumPy, Dask or xarray array, or `Data`; `Frames` give the numbers of each frame.
    Complex numbers count by amplitude. Elements are left out where `where` is False, or where a
    masked array hides them. The data is read once, now, and the sums are exact.

    `bins` adds a histogram over `range`; without a range it spans the finite values, and takes
    a second pass. `percentiles` (0 to 100) adds exact percentiles of the finite values, by
    `method` and on `backend`, in passes of their own.
    """
    data = as_data(a)
    size = math.prod(data.shape)
    _check_histogram(bins, range, len(a) if isinstance(a, Frames) else 1)
    BackendChoice(backend, size)
    survey = Survey(measured_dtype(data.dtype), size)
    make_request(survey.dtype, 50 if percentiles is None else percentiles, 100, method, True)
    where = mask_for(where, a if is_xarray(a) else data, data.shape)
    subject = _Subject(data, a if isinstance(a, Frames) else None, where)

    if bins is None or range is None:
        result = subject.measure(survey)
    if bins is not None:
        low, high = _finite_range(result, survey.dtype) if range is None else range
        result = subject.measure(replace(survey, edges=bin_edges(bins, low, high, survey.dtype)))
    if percentiles is None or not np.size(percentiles):
        return result
    found = subject.percentiles(result, percentiles, method, backend)
    levels = np.ravel(percentiles).astype(float).tolist()
    return replace(result, percentiles=dict(zip(levels, found, strict=True)))


def stats_at_once(block: NDArray[Any]) -> Stats:
    """The statistics of one frame in memory, for which a graph would cost more than the work."""
    survey = Survey(measured_dtype(block.dtype), block.size)
    return _as_stats(survey.run(block, None, tuple(range(block.ndim))), None, "")


def stats_together(arrays: Sequence[da.Array], local: bool) -> list[Stats]:
    """The statistics of each of `arrays`, in one computation, so that they share their reads."""
    if not all(array.size for array in arrays):
        return [stats(array) for array in arrays]
    jobs = [(Survey(measured_dtype(a.dtype), a.size), a, tuple(range(a.ndim))) for a in arrays]
    lazy = tuple(survey.start(array, None, core) for survey, array, core in jobs)
    results = zip(jobs, progress.compute(lazy, "statistics", local=local), strict=True)
    return [
        _as_stats(survey.finish(found, array.chunks, core), None, _title(as_data(array)))
        for (survey, array, core), found in results
    ]


@dataclass(frozen=True)
class _Subject:
    """The elements to describe: all together, or by `frames`."""

    data: Data
    frames: Frames | None
    where: Any

    def measure(self, survey: Survey) -> Stats:
        array, where = self._arrays(survey.job_size)
        records = survey.run(array, where, self._core, local=self._is_in_memory)
        each = "" if self.frames is None else ", frame by frame"
        return _as_stats(records, survey.edges, _title(self.data) + each)

    def percentiles(self, known: Stats, q: ArrayLike, method: str, backend: str) -> list[Any]:
        """The percentiles of the finite values, one entry for each of `q`."""
        q, empty = np.ravel(q), np.isnan(known.mean)
        if empty.all():
            return [known.mean] * len(q)
        data, where = self.data, self.where
        if np.any(known.pos_inf_count + known.neg_inf_count) or empty.any() or data.dtype == bool:
            stand_in = np.expand_dims(empty, self._core)
            operands, dtype = (MemorySource(stand_in),), measured_dtype(data.dtype)
            data = replace(data, _source=PointwiseSource(_rankable, data._source, operands, dtype))
            if where is not None and self.frames is not None:
                array = self.frames.array
                where = chunked_like(where, array) | chunked_like(stand_in, array)
        lazy = nanpercentile(data, q, self._core, method=method, where=where, backend=backend)
        found = progress.compute(lazy, "percentiles", local=self._is_in_memory)
        return [_blanked(row, empty) for row in found] if empty.ndim else found.tolist()

    @property
    def _core(self) -> tuple[int, ...]:
        return tuple(range(self.data.ndim)) if self.frames is None else self.frames._axes.core

    @property
    def _is_in_memory(self) -> bool:
        """Whether the data is here already, so that sending it to a cluster would be a waste."""
        is_mask_here = self.where is None or isinstance(self.where, np.ndarray)
        return isinstance(self.data._source, MemorySource) and is_mask_here

    def _arrays(self, size: int) -> tuple[Any, Any]:
        """The data and the mask: Dask arrays in step, unless Dask would only slow them down."""
        source = self.data._source
        if not size:
            return np.empty(source.shape, source.dtype), None
        if isinstance(source, MemorySource) and self._is_in_memory and size <= SMALL_JOB:
            return source.read(), self.where
        array = self.data.array
        part = math.prod(array.chunksize[axis] for axis in self._core)
        if self.frames is not None and part < _LEAST_PART:
            array = self.frames.array
        return array, None if self.where is None else chunked_like(self.where, array)


def _title(data: Data) -> str:
    quantity = "Amplitudes" if data.dtype.kind == "c" else "Statistics"
    return f"{quantity} of {description(data)}"


def _rankable(block: NDArray[Any], empty: NDArray[np.bool_]) -> NDArray[Any]:
    """`block` with NaN for infinity, and with zeros in the frames that would have no percentile."""
    with np.errstate(over="ignore"):
        values = np.abs(block) if block.dtype.kind == "c" else block
    values = values.astype(measured_dtype(block.dtype))
    if values.dtype.kind == "f":
        np.copyto(np.ma.getdata(values), np.nan, where=np.isinf(np.ma.getdata(values)))
    values[np.broadcast_to(empty, values.shape)] = 0
    return values


def _as_stats(records: NDArray[np.void], edges: NDArray[Any] | None, title: str) -> Stats:
    fields = {f"{name}_count": records["counts"][..., at] for at, name in enumerate(COUNTED)}
    fields["zero_count"] = records["count"] - records["counts"].sum(axis=-1)
    fields |= {"count": records["count"]}
    fields |= {"mean": records["moments"][..., 0], "std": records["moments"][..., 1]}
    empty = np.isnan(fields["mean"])
    for at, name in enumerate(("min", "max")):
        fields[name] = _blanked(records["extremes"][..., at], empty)
    values: dict[str, Any] = {
        name: v.copy() if records.ndim else v.item() for name, v in fields.items()
    }
    histogram = None if edges is None else Histogram(records["bins"].copy(), edges)
    return Stats(**values, histogram=histogram, _title=title)


def _blanked(values: NDArray[Any], empty: NDArray[np.bool_]) -> NDArray[Any]:
    """`values`, with NaN for the `empty` frames, or a mask where the type has no NaN."""
    if not empty.any():
        return values
    if values.dtype.kind == "f" or not values.ndim:
        return np.where(empty, np.nan, values)
    return np.ma.masked_array(values, empty)


def _finite_range(known: Stats, dtype: np.dtype[Any]) -> tuple[Any, Any]:
    filled = ~np.isnan(np.ravel(known.mean))
    if not filled.any():
        return 0.0, 1.0
    least, greatest = np.ravel(known.min)[filled].min(), np.ravel(known.max)[filled].max()
    return dtype.type(least), dtype.type(greatest)


def _check_histogram(bins: Any, span: Any, frames: int) -> None:
    if bins is None:
        if span is not None:
            raise ArgumentError("range is that of the histogram; give bins too")
        return
    if isinstance(bins, bool) or not isinstance(bins, int | np.integer):
        raise ArgumentTypeError(f"bins is a number of bins of equal width, not {bins!r}")
    if not 1 <= bins <= _MOST_BINS:
        raise ArgumentError(f"bins must be from 1 to {_MOST_BINS:,}, not {bins}")
    # The counts are held twice while the chunks' results are joined.
    if (needed := 16 * frames * int(bins)) > (budget := resources().memory):
        raise BudgetError(
            f"{bins:,} bins for each of {frames:,} frames need {format_bytes(needed)}, but the "
            f"budget is {format_bytes(budget)}; use fewer bins, or raise daskproc.memory"
        )
    if span is None:
        return
    ends = np.asarray(span)
    is_pair = ends.shape == (2,) and ends.dtype.kind in "iuf"
    if not (is_pair and np.isfinite(ends).all() and ends[0] <= ends[1]):
        raise ArgumentError(f"range must be two finite numbers, the lower first, not {span!r}")
