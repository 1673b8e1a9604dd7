"""Which positions a part of the result needs along one axis. Pure arithmetic."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from daskproc.chunking import ceil_div
from daskproc.sources.picks import Positions, as_array, distinct, is_run, union


def _runs(positions: Positions) -> list[tuple[int, int]]:
    """The start and stop, as indices, of each run of neighbours."""
    if is_run(positions):
        return [(0, len(positions))]
    breaks = np.flatnonzero(np.diff(as_array(positions)) != 1) + 1
    return list(itertools.pairwise([0, *breaks.tolist(), len(positions)]))


@dataclass(frozen=True)
class Walk:
    """An axis that the calls move along: a slice axis, a split core axis, or a swept argument."""

    length: int
    unit: int = 1  # calls start at its multiples, and take this many positions together
    halo: int = 0  # of both sides

    @property
    def storage_chunk(self) -> int:
        """The least that a task should compute, so that it reads no more halo than data."""
        return self.unit * max(1, ceil_div(self.halo, self.unit))

    def made(self, wanted: Positions) -> Positions:
        """The ascending positions that are computed in order to give those `wanted`."""
        if is_run(wanted):
            stop = ceil_div(int(wanted[-1]) + 1, self.unit) * self.unit
            return range(int(wanted[0]) // self.unit * self.unit, min(stop, self.length))
        if self.unit == 1:
            return wanted
        starts = as_array(distinct(as_array(wanted) // self.unit)) * self.unit
        positions = (starts[:, None] + np.arange(self.unit)).ravel()
        return distinct(positions[positions < self.length])

    def calls(self, made: Positions, most: int) -> list[slice]:
        """The part of `made` that each call gives. Only neighbours can share a halo."""
        return [
            slice(first, min(first + most, stop))
            for start, stop in (_runs(made) if self.halo else [(0, len(made))])
            for first in range(start, stop, most)
        ]


class Window(NamedTuple):
    """What one call gets of a chunk, along one axis."""

    box: slice
    missing: tuple[int, int]  # how much of each halo lies beyond the ends of the data


@dataclass(frozen=True)
class Track:
    """How one axis of an input follows the calls."""

    length: int
    step: int | None = None  # the number of its `Walk`; None if every call gets all of the axis
    units: tuple[int, int] = (1, 1)  # so many positions of the step go with so many of this axis
    halo: tuple[int, int] = (0, 0)
    # Whether each call makes up what lies beyond the ends, or finds it in its chunk.
    padded_by: Literal["call", "read"] = "call"

    @property
    def is_in_step(self) -> bool:
        """Whether calls take the same positions of this axis as of the step."""
        return not any(self.halo) and self.units[0] == self.units[1]

    def covered(self, made: Positions) -> Positions:
        """The ascending positions that are read for `made`. They may lie beyond the ends."""
        if self.is_in_step:
            return made
        return union([self._window(made[a], made[b - 1])[0] for a, b in _runs(made)])

    def windows(self, made: Positions, calls: Sequence[slice]) -> list[Window]:
        """Where each call finds its input among the positions that cover `made`."""
        covered, windows = self.covered(made), []
        for call in calls:
            window, missing = self._window(made[call.start], made[call.stop - 1])
            start, stop = (bisect.bisect_left(covered, p) for p in (window.start, window.stop))
            windows.append(Window(slice(start, stop), missing))
        return windows

    def _window(self, first: int | np.intp, last: int | np.intp) -> tuple[range, tuple[int, int]]:
        theirs, ours = self.units
        start = int(first) // theirs * ours - self.halo[0]
        stop = min((int(last) // theirs + 1) * ours, self.length) + self.halo[1]
        if self.padded_by == "read":
            return range(start, stop), (0, 0)
        missing = max(0, -start), max(0, stop - self.length)
        return range(start + missing[0], stop - missing[1]), missing
