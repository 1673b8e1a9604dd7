"""An axis as people read it: in its coordinate's values and units."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tick = tuple[float, str]  # a position, which may lie between two elements, and its label

_NEIGHBOURS = 64  # a value is written precisely enough to tell it from this many on each side


@dataclass(frozen=True)
class Ruler:
    """A coordinate along one axis. Without `values`, positions stand for themselves."""

    name: str
    values: NDArray[Any] | None = None
    units: str | None = None
    others: tuple[Ruler, ...] = ()  # further coordinates along the same axis

    @property
    def title(self) -> str:
        return f"{self.name} ({self.units})" if self.units else self.name

    def text(self, position: int) -> str:
        """The value at a position, with enough digits to tell it from its neighbours."""
        if self.values is None:
            return str(position)
        value = self.values[position]
        nearby = self.values[max(0, position - _NEIGHBOURS) : position + _NEIGHBOURS + 1]
        if self.values.dtype.kind in "mM":
            return _time_text(value, nearby)
        if hasattr(value, "calendar"):  # a date of cftime
            are_days = all(str(date).endswith(" 00:00:00") for date in nearby)
            return str(value).split()[0] if are_days else str(value)
        if self.values.dtype.kind != "f" or not np.isfinite(value):
            return str(value)
        gaps = np.abs(nearby / 2 - value / 2)
        return _digits(value, 2 * float(gaps[gaps > 0].min(initial=np.inf)) / 100, least=7)

    def reading(self, position: int) -> str:
        """The value at a position, with its unit."""
        return f"{self.text(position)} {self.units or ''}".rstrip()

    def steps(self, start: int = 0, stop: int | None = None) -> NDArray[np.float64] | None:
        """The differences between neighbours, if the values are numbers that only rise or fall."""
        if self.values is None or self.values.dtype.kind not in "iuf":
            return None
        steps = np.diff(self.values[start:stop].astype(float))
        is_monotonic = (steps > 0).all() or (steps < 0).all()
        return steps if steps.size and is_monotonic and np.isfinite(steps).all() else None

    def ticks(self, start: int, stop: int, most: int) -> list[Tick]:
        """Choose ticks: round values if the coordinate only rises or falls, or else some of its
        values.
        """
        from matplotlib.ticker import MaxNLocator

        places = np.arange(start, stop)
        if len(places) < 2 or (self.values is not None and self.steps(start, stop) is None):
            return [(at, self.text(at)) for at in places[:: math.ceil(len(places) / most)].tolist()]
        values = places if self.values is None else self.values[start:stop]
        order = np.s_[:: 1 if values[1] > values[0] else -1]
        low, high = map(float, values[order][[0, -1]])
        locator = MaxNLocator(most, steps=[1, 2, 5, 10], integer=values.dtype.kind != "f")
        found = np.asarray(locator.tick_values(low, high), float)
        step = found[1] - found[0]
        found = found[(found >= low - step / 1e6) & (found <= high + step / 1e6)]
        at = np.interp(found, values[order], places[order]).tolist()
        labels = [_digits(tick * (abs(tick) > step / 1e6), step / 10, least=1) for tick in found]
        return sorted(zip(at, labels, strict=True))


def _time_text(value: Any, nearby: NDArray[Any]) -> str:
    """A date or a time span, in the coarsest unit that holds it and its neighbours exactly."""
    kind, known = nearby.dtype.kind, nearby[~np.isnat(nearby)]
    units = ("D", "m", "s", "ms", "us") if kind == "M" else ("D", "h", "m", "s", "ms", "us")
    for unit in units:
        if (known.astype(f"{kind}8[{unit}]").astype(known.dtype) == known).all():
            value = value.astype(f"{kind}8[{unit}]")
            break
    return re.sub(r"(?<=\d)T", " ", str(value))


def _digits(value: Any, resolution: float, least: int) -> str:
    size = math.floor(math.log10(abs(value))) if value else 0
    needed = size + 1 - math.floor(math.log10(resolution)) if 0 < resolution < math.inf else 0
    if -5 < size < 12:
        digits = max(least, needed, size + 1)
        return np.format_float_positional(value + 0, digits, fractional=False, trim="-")
    return np.format_float_scientific(value, max(least, needed) - 1, trim="-")
