"""`view`: a slice of an array, with its statistics."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from daskproc import engine
from daskproc.data import Data, Frames, from_array
from daskproc.display import Displayed, Panel, Summary
from daskproc.inspection import mindinsight
from daskproc.inspection.operands import numbers
from daskproc.inspection.result import Stats, number_text
from daskproc.inspection.slices import Index, IndexLike, checked_index, index_text
from daskproc.inspection.statistics import stats
from daskproc.inspection.table import shaded_table
from daskproc.patterns import whole_number

if TYPE_CHECKING:
    from daskproc.inspection.differences import Diff

MOST_SHOWN = 100_000


def view(
    a: ArrayLike | Data | Frames[Data] | Diff,
    index: IndexLike | None = None,
    *,
    name: str | None = None,
    step: int = 0,
) -> View:
    """Show the numbers in a slice of an array, reading only the chunks that it needs.

    Parameters
    ----------
    a : array_like or Data
        The array to look into.
    index : str or tuple of int and slice, optional
        The slice, such as ``"[0, :, 1:5]"`` or ``np.s_[0, :, 1:5]``. It has one item for each axis,
        of which at most two are ranges. By default, the last two axes at the start of the others.
    name : str, optional
        What the view is called in its title and in `View.to_dict`. By default, the data's name.
    step : int, default 0
        The number of a training step, which only labels the view in `View.to_dict`.

    Returns
    -------
    View
        The slice's values and statistics, which show themselves as a shaded table.

    Examples
    --------
    >>> dp.view(np.arange(24).reshape(2, 3, 4), "[1, 0, ::2]").values
    array([12, 14])
    """
    data = from_array(a) if isinstance(a, str) else numbers(a)
    name = (data.name or "") if name is None else str(name)
    return View(data, checked_index(index, data.shape), name, whole_number(step, "step"))


class View(Displayed):
    """A slice of an array, as `view` gives it.

    It shows itself as a table. Of a slice with over 100,000 elements only the statistics are shown,
    and the values are kept in memory only once they are asked for.

    Attributes
    ----------
    stats : Stats
        The statistics of the slice.
    """

    def __init__(self, data: Data, index: Index, name: str, step: int) -> None:
        self._data, self._index, self._name, self._step = data, index, name, step
        self._slice = data[index]
        self._size = math.prod(self._slice.shape)
        if data.dtype.kind == "U":  # a constant that is text has no numbers to describe
            self.stats = stats([])
        else:
            self.stats = stats(self._slice if self._size > MOST_SHOWN else self.values)

    @cached_property
    def values(self) -> NDArray[Any]:
        """All values of the slice, however many, as a NumPy array."""
        return engine.compute([self._slice._masked.joined()])[0]

    def to_dict(self, overall: bool = False) -> dict[str, Any]:
        """Convert the view to the format of MindInsight.

        Parameters
        ----------
        overall : bool, default False
            Also read the whole array, and add its statistics under names that begin with
            "overall_".

        Returns
        -------
        dict
            The "name", "step", "dtype", "shape", "value" and "statistics", as plain values for
            JSON.
        """
        is_withheld = self._size > MOST_SHOWN
        statistics = mindinsight.slice_statistics(self.stats)
        if overall:
            statistics |= mindinsight.overall_statistics(self._overall, self._data.dtype)
        return {
            "name": self._name,
            "step": self._step,
            "dtype": self._data.dtype.name,
            "shape": list(self._data.shape),
            "value": mindinsight.TOO_LARGE
            if is_withheld
            else mindinsight.plain_values(self.values),
            "statistics": statistics,
        }

    @cached_property
    def _overall(self) -> Stats:
        return stats(self._data) if self._index else self.stats

    def _summary(self) -> Summary:
        whole = f"{self._name} {self._data.shape} {self._data.dtype}".lstrip()
        title = f"{index_text(self._index)} of {whole}"
        if not self._slice.ndim:
            value = self.values[()]
            return Summary(title, {"value": value if value is not np.ma.masked else "masked"})
        rows = dict(self.stats._summary().rows)
        known = self.stats
        is_all_finite = not (known.nan_count or known.pos_inf_count or known.neg_inf_count)
        if self._size > MOST_SHOWN:
            rows["values"] = f"withheld: there are more than {MOST_SHOWN:,}; see .values"
            if is_all_finite and known.min == known.max and self._data.dtype.kind != "c":
                rows["values"] = f"all {number_text(known.min)}"
        return Summary(title, rows)

    def _panels(self) -> Sequence[Panel]:
        if not self._slice.ndim or not 0 < self._size <= MOST_SHOWN:
            return []
        axes = zip(self._data.dims, self._data.shape, self._index, strict=True)
        kept = [(dim, range(size)[item]) for dim, size, item in axes if isinstance(item, slice)]
        return [shaded_table(self.values, kept, self.stats)]
