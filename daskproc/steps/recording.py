"""The entry that one call of a step leaves in the history of its result."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from daskproc.arrays import HoldsData
from daskproc.fingerprints.code import is_users, source_digest, source_digests
from daskproc.plugins import is_built_in, is_from_file
from daskproc.steps import literals
from daskproc.steps.history import Finding, HistoryEntry, next_serial_number, written

if TYPE_CHECKING:
    from daskproc.steps.decorator import Step

# The name of an entry by which a step's function tells the decorator something. See `Data._noting`.
NOTE = "note"
# The result does not depend on these.
_NOT_RECORDED = {"backend", "out", "overwrite_input"}
_DEEPEST_INPUT = 4


class Recording:
    """Begins before a step's function runs, and then gives the entry for each of its results."""

    def __init__(
        self, step: Step, call: inspect.BoundArguments, first: HistoryEntry | None
    ) -> None:
        """`first` is the history of the array that the step works on."""
        self.step, self.start = step, next_serial_number()
        self.is_swept = False
        self.defaults = step.defaults.keys() - call.arguments.keys()
        self.arguments: dict[str, Any] = {}
        for name, parameter in step.parameters.items():
            value = call.arguments.get(name, step.defaults.get(name))
            if parameter.kind is parameter.VAR_KEYWORD:
                self.arguments |= value or {}
            elif parameter.kind is parameter.VAR_POSITIONAL:
                self.arguments[name] = value or ()
            elif name not in _NOT_RECORDED:
                self.arguments[name] = value
        self.inputs = [first] if first else []
        self.references: dict[int, str] = {}
        for other in lazy_arguments(self.arguments.values()):
            if id(other) not in self.references and (history := other._as_data()._history):
                if not other._is_frames:  # whose pattern no text can stand for
                    self.references[id(other)] = f"${len(self.inputs)}"
                self.inputs.append(history)

    def sweeps(self, sweep: Mapping[str, Any]) -> None:
        kept = {name: value for name, value in self.arguments.items() if name not in sweep}
        self.arguments = kept | {"sweep": sweep}
        self.is_swept = True

    def entry(self, inner: HistoryEntry | None, result: int | None = None) -> HistoryEntry:
        """`inner` is the history that the function left on its result. The steps that it took
        itself are left out, but not what they are to find."""
        noted, findings = dict[str, Any](), dict[str, Finding]()
        for entry in inner.since(self.start) if inner else ():
            # In a sweep, a note holds for only one of the values.
            if entry.name == NOTE and not self.is_swept:
                noted |= {n: v for n, v in entry.arguments.items() if n in self.arguments}
            for name, finding in entry.findings.items():
                findings[name + "_" * (name in findings)] = finding
        arguments = self.arguments | noted
        sources = _source_of(self.step.function)
        for name in arguments.keys() & self.step.functions:
            if importable := literals.importable_name(arguments[name]):
                sources |= _source_of(arguments[name])
                arguments[name] = importable
        values, abridged = written(arguments, self.references)
        details: dict[str, Any] = {"abridged": abridged}
        if defaults := [
            name for name in values if name in self.defaults and noted.get(name) is None
        ]:
            details["defaults"] = defaults
        if sources:
            details["sources"] = sources
        if result is not None:
            details["result"] = result
        if not is_built_in(self.step.function.__module__):
            details["plugin"] = plugin_of(self.step)
        return HistoryEntry(self.step.name, values, self.inputs, details=details, findings=findings)


def plugin_of(step: Step) -> dict[str, Any]:
    """Where a step is defined, and the digest of that file."""
    file = getattr(inspect.unwrap(step.function), "__globals__", {}).get("__file__")
    home = {"file": file} if is_from_file(step.function) else {"module": step.function.__module__}
    return home | {"source": source_digest(file)}


def _source_of(function: Any) -> dict[str, str]:
    """The files behind a user's function, with their digests. A library's function has none."""
    function = inspect.unwrap(function)
    if not (inspect.isfunction(function) and is_users(function)):
        return {}
    return source_digests(function)


def lazy_arguments(values: Iterable[Any], depth: int = 0) -> Iterator[HoldsData]:
    """The `Data` among some arguments, also inside lists and dicts."""
    for value in values:
        if isinstance(value, HoldsData):
            yield value
        elif isinstance(value, list | tuple | Mapping) and depth < _DEEPEST_INPUT:
            items = value.values() if isinstance(value, Mapping) else value
            if not set(map(type, items)) <= {int, float, str}:
                yield from lazy_arguments(items, depth + 1)
