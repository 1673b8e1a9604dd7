"""Choosing how to get from one chunking to another, and what that costs. Nothing is read."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from daskproc.plan import Chunks
from daskproc.settings import resources

DIRECT, RECHUNK, SCRATCH = "direct reads", "a rechunk in memory", "scratch"

# The planner leaves this share of the budget to a rechunk.
_HELD_SHARE = 0.25
# An old chunk on its way to scratch: its decoding, itself, and one that waits for its turn.
COPIES_IN_FLIGHT = 3
# Up to this many pairs of an old and a new chunk that overlap, their cost does not matter.
_FEW_TILES = 250_000
# Past that number, a tile this small costs more to find than to move twice.
_SMALL_TILE_BYTES = 8 << 10


@dataclass(frozen=True)
class Route:
    """How an array gets into the chunks that were asked for. Memory is that of one process."""

    method: str = DIRECT
    scratch_bytes: int = 0
    held_bytes: int = 0  # kept by a rechunk, beside the new chunks
    peak_bytes: int = 0  # while the old chunks are made

    def after(self, earlier: Route) -> Route:
        """The cost of both routes, under the name of the dearer."""
        return Route(
            max(self.method, earlier.method, key=(DIRECT, RECHUNK, SCRATCH).index),
            self.scratch_bytes + earlier.scratch_bytes,
            self.held_bytes + earlier.held_bytes,
            max(self.peak_bytes, earlier.peak_bytes),
        )


def choose_route(old: Chunks, new: Chunks, itemsize: int) -> Route:
    """A rechunk in memory if the old chunks that it must hold fit, and else scratch."""
    nbytes = math.prod(map(sum, old)) * itemsize
    if old == new or not nbytes:
        return Route()
    available = resources()
    peak = COPIES_IN_FLIGHT * _largest(old) * itemsize * min(available.threads, _count(old))
    group, groups = _groups(old, new)
    held = (group - _largest(new)) * itemsize * min(available.threads, groups)
    is_sparse = _tiles(old, new) <= max(_FEW_TILES, 4 * (_count(old) + _count(new)))
    if held <= available.memory * _HELD_SHARE and is_sparse:
        return Route(RECHUNK, 0, held, min(peak, 2 * nbytes))
    return Route(SCRATCH, nbytes * len(stages(old, new, itemsize)), 0, peak)


def stages(old: Chunks, new: Chunks, itemsize: int) -> list[Chunks]:
    """The chunks after each trip through scratch.

    Thin projections cross thin sinograms in a number of tiles that grows as the square of the
    data. Chunks halfway between the two keep tiles large, and are no larger than either.
    """
    tiles = _tiles(old, new)
    if tiles <= _FEW_TILES or math.prod(map(sum, old)) * itemsize >= tiles * _SMALL_TILE_BYTES:
        return [new]
    halfway = tuple(
        before if before == after else cut(sum(before), math.isqrt(max(before) * max(after)))
        for before, after in zip(old, new, strict=True)
    )
    return [halfway, new] if _tiles(old, halfway) + _tiles(halfway, new) < tiles / 4 else [new]


def cut(length: int, size: int) -> tuple[int, ...]:
    """`length` in parts of `size`, and what remains."""
    whole, rest = divmod(length, size)
    return (size,) * whole + ((rest,) if rest else ())


def _groups(old: Chunks, new: Chunks) -> tuple[int, int]:
    """The elements in the largest box that can be rechunked on its own, and how many there are."""
    spans = [np.diff(np.intersect1d(_edges(a), _edges(b))) for a, b in zip(old, new, strict=True)]
    extents, counts = [int(span.max()) for span in spans], [len(span) for span in spans]
    changed = [axis for axis in range(len(old)) if old[axis] != new[axis]]
    if len(changed) == 1:
        # Edges that seldom meet along one axis are no harm: the work moves along it.
        (axis,) = changed
        reach = max(old[axis]) + max(new[axis])
        if reach < extents[axis]:
            extents[axis], counts[axis] = reach, len(new[axis])
    return math.prod(extents), math.prod(counts)


def _tiles(old: Chunks, new: Chunks) -> int:
    pairs = zip(old, new, strict=True)
    return math.prod(len(np.union1d(_edges(a), _edges(b))) - 1 for a, b in pairs)


def _edges(sizes: tuple[int, ...]) -> np.ndarray:
    return np.cumsum((0, *sizes))


def _largest(chunks: Chunks) -> int:
    return math.prod(map(max, chunks))


def _count(chunks: Chunks) -> int:
    return math.prod(map(len, chunks))
