"""Running any step for each of some values of its arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from daskproc.arrays import Stacks
from daskproc.errors import ArgumentError


@dataclass(frozen=True, eq=False)
class SweptScans(Stacks):
    """A scan for each value of an argument. The axis comes once a step makes arrays of them."""

    name: str
    values: Sequence[Any]
    scans: Sequence[Stacks]
    _history: Any = None

    def after(self, function: Callable[[Stacks], Any]) -> Any:
        return _joined([function(scan) for scan in self.scans], self.name, self.values)

    def _each(self, function: Callable[[Any], Any]) -> SweptScans:
        return replace(self, scans=[scan._each(function) for scan in self.scans])

    def _recorded(self, history: Any) -> SweptScans:
        return replace(self, _history=history)


def swept(run: Callable[[dict[str, Any]], Any], sweep: Mapping[str, Sequence[Any]]) -> Any:
    """The results of `run` for all combinations, along a last axis `<name>_params` for each."""
    if not sweep:
        return run({})
    *earlier, (name, values) = sweep.items()

    def for_value(value: Any) -> Any:
        return swept(lambda chosen: run(chosen | {name: value}), dict(earlier))

    return _joined([for_value(value) for value in values], name, values)


def _joined(results: Sequence[Any], name: str, values: Sequence[Any]) -> Any:
    from daskproc.data import Data
    from daskproc.data.labelling import with_swept_axis

    if all(isinstance(result, Stacks) for result in results):
        return SweptScans(name, values, results)
    if not all(isinstance(result, Data) for result in results):
        raise ArgumentError("only a step that gives one array can be swept")
    return with_swept_axis(results, name, values)
