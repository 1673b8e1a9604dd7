"""Where windows, and tiles of them, lie in an array. Places are counted in C order."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]
Places = NDArray[np.int64]
_NO_PLACES = np.empty(0, np.int64)


class Ranks(NamedTuple):
    wanted: NDArray[np.int32]  # (k, windows), or (k, 1) if all windows want the same
    band: range  # a range that holds all those ranks; a narrow one leaves a network less to sort


class Tiling(NamedTuple):
    starts: Places  # the place of each tile among the values
    reads: Places  # the offset from there of each value under a tile's windows
    corners: Places  # the place of each tile in the result
    writes: Places  # the offset from there of each of a tile's windows


class Extent(NamedTuple):
    """Where the values under the windows are, along one axis of a block: in three parts.

    The place -1 stands for the constant beyond the ends.
    """

    before: Places
    middle: range
    after: Places

    @classmethod
    def plain(cls, size: int) -> Extent:
        return cls(_NO_PLACES, range(size), _NO_PLACES)

    @property
    def size(self) -> int:
        return len(self.before) + len(self.middle) + len(self.after)

    def places(self) -> Places:
        middle = np.arange(self.middle.start, self.middle.stop)
        return np.concatenate([self.before, middle, self.after])

    def between(self, start: int, stop: int) -> Extent:
        if start == 0 and stop >= self.size:
            return self

        def after(skipped: int) -> slice:
            return slice(max(0, start - skipped), max(0, stop - skipped))

        first, second = len(self.before), len(self.before) + len(self.middle)
        return Extent(self.before[after(0)], self.middle[after(first)], self.after[after(second)])


def reach(window: Shape, shape: Shape) -> Shape:
    """The shape of the values under a box of windows."""
    return tuple(length + count - 1 for length, count in zip(window, shape, strict=True))


def result_shape(full: Shape, window: Shape) -> Shape:
    """The shape of the box of windows that fit into `full`."""
    return tuple(size - length + 1 for size, length in zip(full, window, strict=True))


def offsets(shape: Shape, within: Shape) -> Places:
    """The places of a box of `shape`, at the start of an array."""
    return _raveled([np.arange(size) for size in shape], within)


@lru_cache(4)
def tiling_for(full: Shape, window: Shape, tile: Shape) -> Tiling:
    """Tile the windows in an array of the shape `full`. The last tiles overlap their neighbours."""
    shape = result_shape(full, window)
    pairs = zip(shape, tile, strict=True)
    corners = [np.minimum(np.arange(0, size, count), size - count) for size, count in pairs]
    reads = offsets(reach(window, tile), full)
    return Tiling(_raveled(corners, full), reads, _raveled(corners, shape), offsets(tile, shape))


def _raveled(positions: list[Places], shape: Shape) -> Places:
    places = np.zeros(1, np.int64)
    for along, size in zip(positions, shape, strict=True):
        places = np.add.outer(places * size, along).ravel()
    return places
