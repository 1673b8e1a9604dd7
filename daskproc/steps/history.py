"""How some data came about: its inputs and steps, as JSON values.

A history is a summary for people, and for making a pipeline. It never decides what is reused.
"""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from daskproc.display import Summary
from daskproc.steps import literals
from daskproc.version import __version__

_serial_numbers = itertools.count()


class Finding(NamedTuple):
    """A value that a step needs and only a job can find, such as a centre of rotation."""

    source_key: str
    # An output with fewer elements may not need all of the value, and so does not record it.
    least_size: int


@dataclass(frozen=True, eq=False, repr=False)
class HistoryEntry:
    """One step that was taken, with the entries of its inputs."""

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)  # as `literals` writes them
    inputs: Sequence[HistoryEntry] = ()
    version: str = __version__
    # What else is stored: the names of the arguments that are "abridged" or at their "defaults",
    # the "plugin" that has the step, and which "result" this is of a step that has several.
    details: Mapping[str, Any] = field(default_factory=dict)
    findings: Mapping[str, Finding] = field(default_factory=dict)
    found: dict[str, Any] = field(default_factory=dict)  # by the last job that wrote an output
    serial_number: int = field(default_factory=_serial_numbers.__next__)

    def in_order(self) -> list[HistoryEntry]:
        """All entries up to this one, each after its inputs."""
        order: dict[HistoryEntry, None] = {}
        stack = [self]
        while stack:
            waiting = [entry for entry in stack[-1].inputs if entry not in order]
            if waiting and stack[-1] not in order:
                stack += reversed(waiting)
            else:
                order[stack.pop()] = None
        return list(order)

    def listed(self) -> list[dict[str, Any]]:
        """Those entries as JSON values. Each names its inputs by their places in the list."""
        places = {entry: place for place, entry in enumerate(self.in_order())}
        return [
            {
                "step": entry.name,
                "arguments": copy.deepcopy(dict(entry.arguments)),
                "inputs": [places[given] for given in entry.inputs],
                "daskproc": entry.version,
                **copy.deepcopy(
                    {**entry.details, **({"found": entry.found} if entry.found else {})}
                ),
            }
            for entry in places
        ]

    def since(self, serial_number: int) -> Iterator[HistoryEntry]:
        """This entry and those before it that were made after the one with this number."""
        queue, seen = [self], set()
        for entry in queue:
            if entry.serial_number > serial_number and entry not in seen:
                seen.add(entry)
                queue += entry.inputs
                yield entry

    def __reduce__(self) -> tuple[Any, ...]:
        # As a list, so that no pickle nests deeply.
        return restored, (self.listed(), [entry.findings for entry in self.in_order()])


def next_serial_number() -> int:
    return next(_serial_numbers)


def recorded(
    name: str, inputs: Sequence[HistoryEntry | None] = (), /, **arguments: Any
) -> HistoryEntry:
    """The entry of something that is no step, such as opening a file."""
    values, abridged = written(arguments, {})
    return HistoryEntry(name, values, list(filter(None, inputs)), details={"abridged": abridged})


def written(
    arguments: Mapping[str, Any], references: Mapping[int, str]
) -> tuple[dict[str, Any], list[str]]:
    """Some arguments as JSON values, and the names of those that cannot be read back."""
    values, abridged = {}, []
    for name, value in arguments.items():
        writer = literals.Writer(references)
        values[name] = writer.write(value, name)
        if not writer.is_exact:
            abridged.append(name)
    return values, abridged


def restored(
    listed: Sequence[Mapping[str, Any]], findings: Sequence[Mapping[str, Finding]] = ()
) -> HistoryEntry | None:
    """The last of the entries that `HistoryEntry.listed` gave."""
    entries: list[HistoryEntry] = []
    for stored, sought in itertools.zip_longest(listed, findings):
        details = dict(stored)
        name, arguments = str(details.pop("step")), dict(details.pop("arguments"))
        inputs = [entries[place] for place in details.pop("inputs")]
        version, found = details.pop("daskproc"), dict(details.pop("found", {}))
        entries.append(HistoryEntry(name, arguments, inputs, version, details, sought or {}, found))
    return entries[-1] if entries else None


def found_as_json(values: Any) -> Any:
    """A number or an array that a job has found. JSON has no NaN, so that becomes None."""
    plain = np.asarray(values).tolist()

    def finite(item: Any) -> Any:
        if isinstance(item, list):
            return list(map(finite, item))
        return item if math.isfinite(item) else None

    return finite(plain)


class History(list[dict[str, Any]]):
    """What `HistoryEntry.listed` gives, as a notebook shows it."""

    def _repr_html_(self) -> str:
        lines = (line.partition(" ") for line in as_text(self).splitlines())
        return Summary("History", {number: step for number, _, step in lines}).html()


def as_text(listed: Sequence[Mapping[str, Any]]) -> str:
    """Write a line for each step.

    It names the step's inputs, unless that is just the line before.
    """
    lines = []
    for number, entry in enumerate(listed, 1):
        given = (
            f"{key}={value!r}"
            for key, value in entry["arguments"].items()
            if value is not None and key not in entry.get("defaults", ())
        )
        inputs = [str(place + 1) for place in entry["inputs"]]
        origin = f" of {', '.join(inputs)}" if inputs not in ([], [str(number - 1)]) else ""
        found = "".join(
            f", found {key}={value!r:.200}" for key, value in entry.get("found", {}).items()
        )
        lines.append(f"{number}. {entry['step']}({', '.join(given)}){origin}{found}")
    return "\n".join(lines)
