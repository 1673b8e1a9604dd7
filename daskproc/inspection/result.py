"""`Stats`: the numbers that describe an array, or each of its frames."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskproc.display import Bars, Displayed, Panel, Sheet, Summary

# The label under which each field is displayed.
_LABELS = {
    "count": "count",
    "min": "min",
    "max": "max",
    "mean": "mean",
    "std": "std",
    "nan_count": "NaN",
    "pos_inf_count": "+inf",
    "neg_inf_count": "-inf",
    "zero_count": "zero",
    "negative_count": "negative",
    "positive_count": "positive",
}
_FRAMES_AT_EACH_END = 5


class Histogram(NamedTuple):
    """Counts in bins of equal width, as `numpy.histogram` gives them.

    Attributes
    ----------
    counts : numpy.ndarray of int64
        The number of values in each bin. For frames, it has a row for each.
    edges : numpy.ndarray
        The edges of the bins, of which there is one more than there are bins.
    """

    counts: NDArray[np.int64]
    edges: NDArray[Any]


@dataclass(frozen=True, eq=False, repr=False)
class Stats(Displayed):
    """The statistics of an array, as `stats` gives them.

    Each is a Python number, or for `Frames` an array with an entry for each frame. Only the first
    four count NaN and infinity. If there is no finite value, `min`, `max`, `mean` and `std` are
    NaN, or masked in an array of integers.

    Attributes
    ----------
    count : int
        The number of elements that are neither masked nor left out by `where`.
    nan_count : int
        How many of them are NaN.
    pos_inf_count : int
        How many are positive infinity.
    neg_inf_count : int
        How many are negative infinity.
    min : number
        The least value.
    max : number
        The greatest value.
    mean : float
        The mean.
    std : float
        The standard deviation. As in NumPy, it divides by the number of values.
    zero_count : int
        How many values are zero, with either sign.
    negative_count : int
        How many are below zero.
    positive_count : int
        How many are above zero.
    histogram : Histogram or None
        The `counts` and `edges` of the histogram, if `bins` was given.
    percentiles : dict
        The value of each percentile that was asked for.
    """

    count: Any
    min: Any
    max: Any
    mean: Any
    std: Any
    nan_count: Any
    pos_inf_count: Any
    neg_inf_count: Any
    zero_count: Any
    negative_count: Any
    positive_count: Any
    histogram: Histogram | None = None
    percentiles: Mapping[float, Any] = field(default_factory=dict)
    _title: str = "Statistics"

    def to_dict(self) -> dict[str, Any]:
        """Convert the statistics to plain values for JSON.

        Returns
        -------
        dict
            The attributes under their names, with None in place of NaN.
        """
        plain = {name: _plain(getattr(self, name)) for name in _LABELS}
        if self.percentiles:
            plain["percentiles"] = {_percent(q): _plain(v) for q, v in self.percentiles.items()}
        if self.histogram:
            plain["histogram"] = {k: v.tolist() for k, v in self.histogram._asdict().items()}
        return plain

    def __str__(self) -> str:
        """Display the statistics as text, with a row for every frame."""
        if not np.ndim(self.count):
            return repr(self)
        return f"{self._summary().text()}\n{self._table_of_frames(self.count.size).text()}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stats) and self.to_dict() == other.to_dict()

    def _labelled(self) -> dict[str, Any]:
        values = {label: getattr(self, name) for name, label in _LABELS.items()}
        return values | {f"{_percent(q)}%": value for q, value in self.percentiles.items()}

    def _summary(self) -> Summary:
        if np.ndim(self.count):
            return Summary(self._title, {})
        return Summary(self._title, {k: number_text(v) for k, v in self._labelled().items()})

    def _panels(self) -> Sequence[Panel]:
        if np.ndim(self.count):
            return [self._table_of_frames(_FRAMES_AT_EACH_END)]
        if self.histogram is None:
            return []
        counts, edges = self.histogram
        return [Bars(counts.tolist(), number_text(edges[0]), number_text(edges[-1]))]

    def _table_of_frames(self, at_each_end: int) -> Sheet:
        columns, shape = self._labelled(), self.count.shape
        cells = [["frame", *columns]]
        for number in ends(range(self.count.size), at_each_end):
            if number is None:
                cells.append(["..."] + [""] * len(columns))
                continue
            place = np.unravel_index(number, shape)
            values = (number_text(column[place]) for column in columns.values())
            cells.append([", ".join(map(str, place)), *values])
        return Sheet(cells)


def ends(places: range, most: int) -> list[int | None]:
    """List the `places`, or if there are many, `most` from each end with None for the gap."""
    return list(places) if len(places) <= 2 * most + 1 else [*places[:most], None, *places[-most:]]


def number_text(value: Any) -> str:
    """Format a number for display: an integer in full, and anything else with seven digits."""
    if value is np.ma.masked:
        return "--"
    if isinstance(value, bool | np.bool_):
        return str(value)
    return f"{value:,}" if isinstance(value, int | np.integer) else f"{value:.7g}"


def _percent(q: float) -> str:
    return repr(q).removesuffix(".0")


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return np.ma.masked_invalid(value).tolist()
    return value if math.isfinite(value) else None
