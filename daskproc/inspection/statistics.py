"""`stats`: checking the arguments, and choosing the passes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from dask.utils import format_bytes
from numpy.typing import ArrayLike, NDArray

from daskproc import engine
from daskproc.backends import BackendChoice
from daskproc.backends.binning import bin_edges
from daskproc.backends.tally import COUNTED
from daskproc.data import Data, Frames
from daskproc.docstrings import documented
from daskproc.errors import ArgumentError, ArgumentTypeError, BudgetError
from daskproc.inspection.measuring import Span, SummaryStats, Surveys
from daskproc.inspection.operands import description, numbers
from daskproc.inspection.result import Histogram, Stats
from daskproc.ops.percentiles.reduction import of_finite
from daskproc.patterns import axes_of
from daskproc.settings import resources
from daskproc.sources import Reduced, Source
from daskproc.sources.reduced import in_place_of

if TYPE_CHECKING:
    from daskproc.inspection.differences import Diff

_MOST_BINS = 1 << 20


@documented
def stats(
    a: ArrayLike | Data | Frames[Data] | Diff,
    *,
    where: ArrayLike | Data | None = None,
    bins: int | None = None,
    range: tuple[float, float] | None = None,
    percentiles: ArrayLike | None = None,
    method: str = "linear",
    backend: str = "auto",
) -> Stats:
    """Compute the count, extremes, mean and standard deviation of an array of any size.

    The data is read once, now. Sums are exact, so the result does not depend on the chunks. Masked
    elements are left out, and NaN and infinity are only counted.

    Parameters
    ----------
    a : array_like, Data or Frames
        The numbers. `Frames` are described frame by frame. Complex numbers count by their
        amplitude.
    where : array_like of bool or Data, optional
        Only the elements at which this is True are used. It is broadcast against the array.
    bins : int, optional
        Also make a histogram, with this many bins of equal width, up to 2**20.
    range : (float, float), optional
        The two ends of the histogram. By default, the least and the greatest finite value, for
        which the data is read a second time.
    percentiles : float or sequence of float, optional
        Also compute these exact percentiles, from 0 to 100, for which the data is read again.
    method
    backend

    Returns
    -------
    Stats
        The statistics, which show themselves as a table.

    Examples
    --------
    >>> found = dp.stats(np.array([1.0, 2.0, 6.0, np.nan]), percentiles=[50])
    >>> found.mean, found.nan_count, found.percentiles
    (3.0, 1, {50.0: 2.0})
    """
    data = numbers(a)
    frames = a if isinstance(a, Frames) else None
    _check_histogram(bins, range, 1 if frames is None else len(frames))
    BackendChoice(backend, data.size)
    axes = axes_of(data, None) if frames is None else frames._axes.core
    given = (data if where is None else data.where(where))._masked
    q = np.ravel([] if percentiles is None else percentiles)
    ranked = of_finite(given, q, axes, method, backend).joined()

    spans: list[Source] = []
    if bins and range is None:
        first = Reduced(SummaryStats(given, axes), given.inputs)
        spans.append(in_place_of(Reduced(Span(first), [first]), axes_of(data, None)))
    survey = SummaryStats(given, axes, bins or 0, range)
    sources = [Reduced(survey, given.inputs + spans), ranked, *spans]
    records, found, *span = engine.compute(sources, "statistics")

    low, high = span[0].ravel()[0] if span else (0, 1) if range is None else range
    edges = bin_edges(bins, low, high, survey.measured) if bins else None
    title = _title(data) if frames is None else f"{_title(data)}, frame by frame"
    result = _as_stats(records[0, ...], edges, title)
    empty = np.isnan(records[0, ...]["moments"][..., 0])
    values = [_blanked(np.ma.getdata(found)[at, ...], empty) for at, _ in enumerate(q)]
    levels = [row if row.ndim else row.item() for row in values]
    return replace(result, percentiles=dict(zip(q.astype(float).tolist(), levels, strict=True)))


def stats_together(arrays: Sequence[Data]) -> list[Stats]:
    """Compute the statistics of several arrays of one shape in one pass,
    so that they share reads."""
    given = [data._masked for data in arrays]
    survey = Surveys(given, axes_of(arrays[0], None))
    reduced = Reduced(survey, [source for array in given for source in array.inputs])
    (records,) = engine.compute([reduced], "statistics")
    return [_as_stats(records[str(n)][0, ...], None, _title(data)) for n, data in enumerate(arrays)]


def _title(data: Data) -> str:
    quantity = "Amplitudes" if data.dtype.kind == "c" else "Statistics"
    return f"{quantity} of {description(data)}"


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
    """Put NaN in the results of the `empty` frames, or mask them if the dtype has no NaN."""
    if not empty.any():
        return values
    if values.dtype.kind == "f" or not values.ndim:
        return np.where(empty, np.nan, values)
    return np.ma.masked_array(values, empty)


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
