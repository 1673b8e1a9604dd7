"""Which patch a number stands for. Pure arithmetic, so any number of patches takes no memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskproc.errors import ArgumentError
from daskproc.samplers import keyed
from daskproc.samplers.keyed import Ids

Shape = tuple[int, ...]


class Spots(NamedTuple):
    """The places of some patches. Each array has a row for each patch."""

    scans: Ids
    corners: Ids  # (patches, axes)
    flips: NDArray[np.bool_]  # (patches, axes)

    def at(self, rows: Any) -> Spots:
        return Spots(self.scans[rows], self.corners[rows], self.flips[rows])


@dataclass(frozen=True, eq=False)
class Numbering:
    """Numbers patches whose corners lie on a stride, in C order, scan after scan,
    or draws of them."""

    shapes: Sequence[Shape]
    size: Shape  # 1 along the axes that are dropped
    stride: Shape
    draws: int | None = None
    seed: int = 0
    flipped: Shape = ()  # the axes along which a draw may be flipped
    kept: Ids | range | None = None  # the numbers that a filter or a slice has kept

    @cached_property
    def _counts(self) -> Ids:
        return (np.array(self.shapes, np.int64) - self.size) // self.stride + 1

    @cached_property
    def _starts(self) -> Ids:
        totals = [math.prod(counts) for counts in self._counts.tolist()]
        if sum(totals) >= 1 << 63:
            raise ArgumentError(f"{sum(totals)} patches are more than can be numbered")
        return np.cumsum([0, *totals])

    def __len__(self) -> int:
        if self.kept is not None:
            return len(self.kept)
        return int(self._starts[-1]) if self.draws is None else self.draws

    def only(self, numbers: Ids | range) -> Numbering:
        if self.kept is None:
            return replace(self, kept=numbers)
        return replace(self, kept=self._unfiltered(np.asarray(numbers, np.int64)))

    def scans(self) -> NDArray[np.int32]:
        if len(self.shapes) == 1:
            return np.broadcast_to(np.int32(0), len(self))
        if self.draws is None and self.kept is None:
            return np.repeat(np.arange(len(self.shapes), dtype=np.int32), np.diff(self._starts))
        return self._scan_of(self._on_stride(np.arange(len(self)))).astype(np.int32)

    def locate(self, numbers: Ids) -> Spots:
        places = self._on_stride(numbers)
        scans = self._scan_of(places)
        rest, corners = places - self._starts[scans], np.empty((len(places), len(self.size)), "i8")
        for axis in reversed(range(len(self.size))):
            rest, corners[:, axis] = np.divmod(rest, self._counts[scans, axis])
        flips = np.zeros(corners.shape, bool)
        for axis in self.flipped:
            flips[:, axis] = keyed.draw(self._unfiltered(numbers), 2, ("flip", self.seed, axis))
        return Spots(scans, corners * np.array(self.stride), flips)

    def _unfiltered(self, numbers: Ids) -> Ids:
        if isinstance(self.kept, range):
            return self.kept.start + numbers * self.kept.step
        return numbers if self.kept is None else self.kept[numbers]

    def _on_stride(self, numbers: Ids) -> Ids:
        numbers = self._unfiltered(numbers)
        if self.draws is None:
            return numbers
        return keyed.draw(numbers, int(self._starts[-1]), ("corner", self.seed))

    def _scan_of(self, places: Ids) -> Ids:
        return np.searchsorted(self._starts, places, side="right") - 1
