"""What `daskproc info` prints, as text and as JSON."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from dask.utils import format_bytes

from daskproc import readers
from daskproc.chunking import Plan
from daskproc.data import Data, units_of
from daskproc.data.labels import place_of
from daskproc.display import Summary
from daskproc.errors import BudgetError
from daskproc.patterns import Pattern
from daskproc.readers.contents import Entry

_MOST_DATASETS = 40  # the text lists at most this many; JSON lists all


def main_pattern(data: Data) -> str | None:
    """The pattern that shows the data best, if it has any."""
    names = ("waterfall", "projection", "spectrum")
    return next((name for name in names if name in data.patterns), None)


if TYPE_CHECKING:
    from xarray import Variable


@dataclass(frozen=True)
class Overview:
    path: str
    format: str
    entries: list[Entry]
    data: Data | None
    pattern: str | None
    plan: Plan | BudgetError | None

    @classmethod
    def of(cls, path: str, data: Data | None = None, pattern: str | None = None) -> Overview:
        plan: Plan | BudgetError | None
        try:
            plan = data.frames(pattern).plan if data is not None and pattern else None
        except BudgetError as error:  # the rest is still worth seeing
            plan = error
        return cls(path, readers.identify(path)[1].name, readers.entries(path), data, pattern, plan)

    def text(self) -> str:
        rows = {e.name: f"{e.shape} {e.dtype}" for e in self.entries[:_MOST_DATASETS]}
        if hidden := len(self.entries) - len(rows):
            rows[f"and {hidden} more"] = "--json lists them all"
        sections = [Summary(f"{self.path}: {self.format}", rows).text()]
        if self.data is not None:
            sections.append(_summary(self.data).text())
        if self.plan is not None:
            sections.append(f"By {self.pattern}: {self.plan}")
        return "\n\n".join(sections)

    def to_dict(self) -> dict[str, Any]:
        datasets = [{**asdict(entry), "dtype": str(entry.dtype)} for entry in self.entries]
        return {
            "file": self.path,
            "format": self.format,
            "datasets": datasets,
            "signal": None if self.data is None else _facts(self.data),
            "plan": self._plan_facts(),
        }

    def _plan_facts(self) -> dict[str, Any] | None:
        if isinstance(self.plan, Plan):
            return {"pattern": self.pattern, "tasks": self.plan.tasks, **asdict(self.plan)}
        return None if self.plan is None else {"pattern": self.pattern, "error": str(self.plan)}


def _facts(data: Data) -> dict[str, Any]:
    return {
        "name": data.name,
        "shape": data.shape,
        "dtype": str(data.dtype),
        "dims": data.dims,
        "coords": {name: _coordinate_facts(coord) for name, coord in data._coords.items()},
        "patterns": {name: asdict(pattern) for name, pattern in data.patterns.items()},
    }


def _summary(data: Data) -> Summary:
    coords = [f"{name}: {_span(coord)}" for name, coord in data._coords.items()]
    rows = {
        "axes": ", ".join(map("{}: {}".format, data.dims, data.shape)) or "none",
        "dtype": data.dtype,
        "size": format_bytes(math.prod(data.shape) * data.dtype.itemsize),
        "coordinates": "\n".join(coords) or "none",
        "patterns": "\n".join(map(_core, data.patterns, data.patterns.values())) or "none",
    }
    return Summary(f"Data {data.name}", rows)


def _core(name: str, pattern: Pattern) -> str:
    return f"{name} ({', '.join(map(str, pattern.core))})"


def _coordinate_facts(coord: Variable) -> dict[str, Any]:
    axes = {"dim": coord.dims[0]} if coord.ndim == 1 else {"dims": coord.dims}
    return {**axes, "units": units_of(coord)}


def _span(coord: Variable) -> str:
    values = coord.values.ravel()
    ends = values[[0, -1]] if len(values) > 1 else values
    words = [f"{value:.12g}" if isinstance(value, float) else str(value) for value in ends]
    return (
        f"{' to '.join(words) or 'empty'} {units_of(coord) or ''}".rstrip() + f", {place_of(coord)}"
    )
