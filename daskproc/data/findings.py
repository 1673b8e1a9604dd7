"""The values that a job finds on its way, such as a centre, for the history of its outputs."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import Any

from daskproc.sources import Block, Source, ancestry
from daskproc.steps.history import HistoryEntry, found_as_json

# More values than this are data, which a history does not hold.
_MOST_VALUES = 1 << 15

Listed = list[dict[str, Any]]
# The number of an entry in a listed history, and the name of a value that it is to get.
Place = tuple[int, str]


class Findings:
    """What the steps behind one output are to find."""

    def __init__(self, history: HistoryEntry | None, made_of: Iterable[Source], size: int) -> None:
        """The output is `made_of` some sources, and has `size` elements."""
        self._entries = history.in_order() if history else []
        self.places: list[Place] = []
        self.sources: list[Source] = []
        sought = [
            (number, name, finding)
            for number, entry in enumerate(self._entries)
            for name, finding in entry.findings.items()
        ]
        needed = {source.key: source for source in ancestry(made_of)} if sought else {}
        self.listed: Listed = history.listed() if history else []
        for number, name, finding in sought:
            source = needed.get(finding.source_key)
            if source and source.size <= _MOST_VALUES and size >= finding.least_size:
                self.places.append((number, name))
                self.sources.append(source)
            if source:  # what an earlier job found may have been of other inputs
                self.listed[number].pop("found", None)

    def remember(self, *values: Block) -> None:
        """Let the history of the lazy data show them too. Further values are of no concern."""
        for (number, name), value in zip(self.places, values, strict=False):
            self._entries[number].found[name] = found_as_json(value)


def with_found(listed: Listed, places: Sequence[Place], values: Sequence[Block]) -> Listed:
    """A listed history with the values that a job has found."""
    listed = copy.deepcopy(listed)
    for (number, name), value in zip(places, values, strict=True):
        listed[number].setdefault("found", {})[name] = found_as_json(value)
    return listed
