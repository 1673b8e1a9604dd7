"""How a selection falls on a file's grains: the boxes that can only be read or decoded whole."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskproc.plan import Chunks
from daskproc.reslice.route import COPIES_IN_FLIGHT
from daskproc.settings import resources
from daskproc.sources.picks import Pick, as_index, is_list, simplest

# A shorter run of an uncompressed file takes as long to read as this one.
_LEAST_READ_BYTES = 1 << 10
# Reads on the way to scratch have this size, or the size that keeps to this number of files.
_READ_BYTES, _READS = 32 << 20, 128


class Run(NamedTuple):
    """A part of a pick that one read serves."""

    span: slice  # in the file
    wanted: Pick  # in what the read gives
    places: Pick  # in the result


@dataclass(frozen=True, eq=False)
class Axis:
    """A pick along one axis, whose grains have length `grain`."""

    pick: range | NDArray[np.intp]
    grain: int

    @property
    def per_grain(self) -> int:
        """How many positions in a row lie in one grain, at most."""
        if isinstance(self.pick, range):
            return max(1, min(len(self.pick), math.ceil(self.grain / self.pick.step)))
        return int(np.diff(self._changes()).max())

    @property
    def phase(self) -> int:
        """How many positions the first grain lacks."""
        if isinstance(self.pick, range) and self.pick:
            first = math.ceil((self.grain - self.pick.start % self.grain) / self.pick.step)
        else:
            first = int(self._changes()[1]) if len(self.pick) else 1
        return max(0, self.per_grain - first)

    def touched(self, sizes: tuple[int, ...]) -> int:
        """How many grains the chunks of these sizes read, all told."""
        if isinstance(self.pick, range):
            edges = self.pick.start + self.pick.step * np.cumsum((0, *sizes))
            spanned = (edges[1:] - self.pick.step) // self.grain - edges[:-1] // self.grain + 1
            return int(np.minimum(spanned, sizes).sum())
        chunk, grain = np.repeat(np.arange(len(sizes)), sizes), self.pick // self.grain
        # np.unique hashes, which is far slower on positions that are nearly in order.
        return 1 + int(np.count_nonzero(np.diff(np.sort(chunk * (grain.max() + 1) + grain))))

    def cut(self, most: int) -> tuple[int, ...]:
        """Chunks of whole grains, each of `most` positions or fewer if one grain allows it."""
        length = len(self.pick)
        if length <= most:
            return (length,)
        if isinstance(self.pick, range):
            first, step = self.pick.start, self.pick.step
            stride = max(1, most * step // self.grain) * self.grain
            bounds = np.arange(first // self.grain * self.grain + stride, self.pick[-1] + 1, stride)
            edges = np.unique([0, *-((first - bounds) // step), length]).tolist()
        else:
            changes, edges = self._changes(), [0]
            while edges[-1] < length:
                after, reach = np.searchsorted(changes, [edges[-1], edges[-1] + most], "right")
                edges.append(int(changes[max(after, reach - 1)]))
        return tuple(stop - start for start, stop in itertools.pairwise(edges))

    def runs(self, by_grain: bool = False) -> list[Run]:
        """The reads that serve the pick. No two touch the same grain."""
        pick = self.pick
        if isinstance(pick, range):
            sizes = self.cut(1) if by_grain else (len(pick),)
            return [
                Run(slice(pick[a], pick[b - 1] + 1, pick.step), range(b - a), range(a, b))
                for a, b in itertools.pairwise([0, *itertools.accumulate(sizes)])
            ]
        order = np.argsort(pick, kind="stable")
        ordered = pick[order]
        is_apart = np.diff(ordered) > 1 if self.grain == 1 else np.diff(ordered // self.grain) > 0
        edges = [0, *(np.flatnonzero(is_apart) + 1).tolist(), len(pick)]
        return [
            Run(
                slice(int(ordered[a]), int(ordered[b - 1]) + 1, 1),
                simplest(ordered[a:b] - ordered[a]),
                simplest(order[a:b]),
            )
            for a, b in itertools.pairwise(edges)
        ]

    def _changes(self) -> NDArray[np.intp]:
        """The two ends of the pick, and each place where it enters another grain."""
        inner = np.flatnonzero(np.diff(np.asarray(self.pick) // self.grain)) + 1
        return np.concatenate([[0], inner, [len(self.pick)]])


def worth_reading(grain: tuple[int, ...], shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    """A store's grain, or for one that can read any element, the shortest run worth a read."""
    if math.prod(grain) > 1 or math.prod(shape) * itemsize <= _READ_BYTES:
        return grain
    wanted, sizes = math.ceil(_LEAST_READ_BYTES / itemsize), []
    for length in reversed(shape):
        sizes.append(min(length, wanted))
        wanted = math.ceil(wanted / length) if length < wanted else 1
    return tuple(reversed(sizes))


def touched(axes: Sequence[Axis], chunks: Chunks) -> int:
    return math.prod(axis.touched(sizes) for axis, sizes in zip(axes, chunks, strict=True))


def aligned_chunks(axes: Sequence[Axis], wanted: Chunks, itemsize: int) -> Chunks:
    """Chunks of whole grains, grown towards the `wanted` ones as far as the budget allows."""
    available = resources()
    nbytes = math.prod(len(axis.pick) for axis in axes) * itemsize
    limit = min(
        available.task_memory // (COPIES_IN_FLIGHT + 1),
        max(_READ_BYTES, nbytes // max(_READS, 4 * available.slots)),
        nbytes // available.slots,
    )
    extents = [axis.per_grain for axis in axes]
    for at in reversed(range(len(axes))):
        room = limit * extents[at] // (math.prod(extents) * itemsize)
        extents[at] = max(extents[at], min(room, max(wanted[at])))
    return tuple(axis.cut(extent) for axis, extent in zip(axes, extents, strict=True))


def boxes(axes: Sequence[Axis]) -> Iterator[tuple[Run, ...]]:
    """The reads that serve some picks. None is larger than both the result and one grain."""
    runs = [axis.runs() for axis in axes]
    largest = math.prod(
        max(len(range(run.span.start, run.span.stop, run.span.step)) for run in own) for own in runs
    )
    if largest > math.prod(len(axis.pick) for axis in axes):
        runs = [axis.runs(by_grain=True) for axis in axes]
    return itertools.product(*runs)


def put(block: NDArray[Any], places: Sequence[Pick], values: NDArray[Any]) -> None:
    """Assign to the part of `block` that `take` would give."""
    if sum(map(is_list, places)) > 1:
        block[np.ix_(*map(np.asarray, places))] = values
    else:
        block[tuple(map(as_index, places))] = values
