"""`diff`: how an array differs from an earlier step or version."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import ArrayLike

from daskproc import engine
from daskproc.arrays import HoldsData
from daskproc.data import Data, Frames
from daskproc.display import Displayed, Panel, Sheet, Summary
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.inspection import mindinsight
from daskproc.inspection.operands import numbers
from daskproc.inspection.result import Stats, number_text
from daskproc.inspection.slices import IndexLike, checked_index
from daskproc.inspection.statistics import stats_together
from daskproc.inspection.subtraction import difference
from daskproc.inspection.views import MOST_SHOWN
from daskproc.steps import recorded


def diff(
    current: ArrayLike | Data | Frames[Data],
    previous: ArrayLike | Data | Frames[Data],
    tolerance: float = 0.0,
) -> Diff:
    """Compare two arrays by subtracting one from the other.

    Integers get a wider type, so that no difference wraps around.

    Parameters
    ----------
    current : array_like or Data
        The array to subtract from.
    previous : array_like or Data
        The array to subtract. It must have the same shape and dtype.
    tolerance : float, default 0.0
        A difference becomes zero if its size is at most this fraction, from 0 to 1, of the largest
        finite one. Finding that takes a second pass over the data.

    Returns
    -------
    Diff
        The lazy difference, with the statistics of all three arrays. Nothing is read yet.

    Examples
    --------
    >>> change = dp.diff(np.array([5, 0], "uint8"), np.array([3, 200], "uint8"))
    >>> change.stats.min, change.stats.max
    (-200, 2)
    """
    if not (isinstance(tolerance, Real) and 0 <= float(tolerance) <= 1):
        raise ArgumentError(
            f"tolerance is a share of the largest difference, from 0 to 1, not {tolerance!r}"
        )
    one, other = numbers(current), numbers(previous)
    if one.shape != other.shape:
        raise ArgumentError(f"the shapes differ: {one.shape} now, and {other.shape} before")
    if one.dtype.name != other.dtype.name:
        raise ArgumentTypeError(
            f"the types differ: {one.dtype} now, and {other.dtype} before; convert one with astype"
        )
    if one.dims != other.dims and set(one.dims) == set(other.dims):
        raise ArgumentError(f"the axes are in another order: {one.dims} now, {other.dims} before")
    return Diff(one, other, float(tolerance))


class Diff(HoldsData, Displayed):
    """The lazy difference of two arrays, as `diff` gives it.

    `view`, `stats` and `explore` accept it as they would an array. The first use of any of its
    statistics computes all three, in one pass.

    Attributes
    ----------
    tolerance : float
        The fraction of the largest difference up to which differences count as zero.
    """

    def __init__(self, current: Data, previous: Data, tolerance: float) -> None:
        self._current, self._previous, self.tolerance = current, previous, tolerance
        made = difference(current._masked, previous._masked, tolerance)
        history = recorded("diff", [current._history, previous._history], tolerance=tolerance)
        self._data = current._with(made, _history=history, name="difference")

    @property
    def array(self) -> da.Array:
        """The difference as a Dask array. With a tolerance, it reads the inputs twice."""
        return self._data.array

    @property
    def stats(self) -> Stats:
        """The statistics of the difference, after the tolerance."""
        return self._statistics["difference"]

    @property
    def current_stats(self) -> Stats:
        """The statistics of the array `current`."""
        return self._statistics["current"]

    @property
    def previous_stats(self) -> Stats:
        """The statistics of the array `previous`."""
        return self._statistics["previous"]

    def to_dict(self, index: IndexLike | None = None) -> dict[str, Any]:
        """Convert a slice of the comparison to the format of MindInsight.

        Parameters
        ----------
        index : str or tuple of int and slice, optional
            The slice, as `view` takes it. By default, the last two axes at the start of the others.

        Returns
        -------
        dict
            The "dtype" and the "shape"; under "diff", the previous value, the current value and the
            difference for each element of the slice; and the statistics of the three whole arrays.
        """
        index, dtype = checked_index(index, self._data.shape), self._current.dtype
        slices = [data[index] for data in (self._previous, self._current, self._data)]
        triples: Any = mindinsight.TOO_LARGE
        if math.prod(slices[0].shape) <= MOST_SHOWN:
            blocks = engine.compute([sliced._masked.joined() for sliced in slices])
            columns = [np.ma.masked_array(block, dtype=object) for block in blocks]
            triples = mindinsight.plain_values(np.ma.stack(columns, axis=-1))
        return {
            "dtype": dtype.name,
            "shape": list(self._data.shape),
            "diff": triples,
            "curr_step_statistics": mindinsight.overall_statistics(self.current_stats, dtype),
            "prev_step_statistics": mindinsight.overall_statistics(self.previous_stats, dtype),
            "statistics": mindinsight.overall_statistics(self.stats, self._data.dtype),
        }

    @cached_property
    def _statistics(self) -> dict[str, Stats]:
        found = stats_together([self._previous, self._current, self._data])
        return dict(zip(("previous", "current", "difference"), found, strict=True))

    def _as_data(self) -> Data:
        return self._data

    def _summary(self) -> Summary:
        rows: dict[str, object] = {
            "inputs": f"{self._data.shape} {self._current.dtype}",
            "difference": self._data.dtype,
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
        return [Sheet([["", *self._statistics], *rows])]
