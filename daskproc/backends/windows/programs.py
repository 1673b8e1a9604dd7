"""Networks that select in all the windows of a tile at once, as tables of comparisons.

The values that all the windows of a tile share are sorted once, and those that can no longer have
a wanted rank are dropped. Each half of the tile then merges in what its own windows share, and so
on down to single windows. A window of side k thus costs about k log k comparisons, and one of
length k about log(k) squared. See Adams, "Fast median filters using separable sorting networks"
(2021), and arXiv 2507.19926 for the halving.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.windows.geometry import Shape, reach

_Box = tuple[tuple[int, int], ...]  # a start and a stop for each axis


class Program(NamedTuple):
    """Comparisons among numbered slots, which are used again once their values are spent."""

    slots: int
    inputs: NDArray[np.uint32]  # the slot for each value under the tile's windows, in C order
    steps: NDArray[np.uint32]  # two slots to read, then those for the lesser and the greater
    outputs: NDArray[np.uint32]  # for each window in C order, the slot of each rank


@lru_cache(8)
def program_for(window: Shape, tile: Shape, ranks: range) -> Program:
    network = _Network(window, tile, ranks)
    return _allocated(network.inputs, network.pairs, network.outputs)


class _Network:
    """Values are numbered: the inputs, and then the lesser and the greater of each pair."""

    def __init__(self, window: Shape, tile: Shape, ranks: range) -> None:
        self.window, self.ranks, self.area = window, ranks, math.prod(window)
        places = itertools.product(*map(range, reach(window, tile)))
        self.known = {tuple((at, at + 1) for at in place): [n] for n, place in enumerate(places)}
        self.inputs = len(self.known)
        self.pairs: list[tuple[int, int]] = []
        found = dict(self._solve(tuple((0, count) for count in tile), None, [], 0))
        self.outputs = [found[place] for place in sorted(found)]

    def _solve(
        self, tile: _Box, seen: _Box | None, run: list[int], below: int
    ) -> Iterator[tuple[_Box, list[int]]]:
        """Select for the windows of `tile`.

        `run` is the sorted box `seen`, less its `below` least values.
        """
        shared = tuple((b - 1, a + n) for (a, b), n in zip(tile, self.window, strict=True))
        if all(start < stop for start, stop in shared):
            run = self._merged(run, self._sorted(_without(shared, seen)))
            unseen = self.area - math.prod(stop - start for start, stop in shared)
            spent = max(0, self.ranks[0] - unseen - below)
            run, below, seen = run[spent : self.ranks.stop - below], below + spent, shared
        if all(stop - start == 1 for start, stop in tile):
            yield tile, run
            return
        # Halving the axis that is longest relative to the window gives the halves the most to
        # share.
        spans = [(b - a > 1) * (b - a) / n for (a, b), n in zip(tile, self.window, strict=True)]
        for half in _halves(tile, spans.index(max(spans))):
            yield from self._solve(half, seen, run, below)

    def _sorted(self, box: _Box) -> list[int]:
        if box not in self.known:
            # Boxes are split at the same places wherever they start, so that neighbours share their
            # halves.
            _, axis = min((b - a, axis) for axis, (a, b) in enumerate(box) if b - a > 1)
            self.known[box] = self._merged(*map(self._sorted, _halves(box, axis)))
        return self.known[box]

    def _merged(self, left: list[int], right: list[int]) -> list[int]:
        """Batcher's odd-even merge, for runs of any lengths."""
        if not left or not right:
            return left or right
        if len(left) == len(right) == 1:
            return self._ordered(left[0], right[0])
        even, odd = self._merged(left[::2], right[::2]), self._merged(left[1::2], right[1::2])
        run = even[:1]
        for pair in zip(odd, even[1:], strict=False):
            run += self._ordered(*pair)
        return run + odd[len(even) - 1 :] + even[len(odd) + 1 :]

    def _ordered(self, one: int, other: int) -> list[int]:
        lesser = self.inputs + 2 * len(self.pairs)
        self.pairs.append((one, other))
        return [lesser, lesser + 1]


def _halves(box: _Box, axis: int) -> list[_Box]:
    """Split a box in two along `axis`, at the position that has the most factors of two."""
    start, stop = box[axis]
    level = (start ^ (stop - 1)).bit_length() - 1
    middle = (stop - 1) >> level << level
    return [(*box[:axis], half, *box[axis + 1 :]) for half in [(start, middle), (middle, stop)]]


def _without(box: _Box, inner: _Box | None) -> _Box:
    """What `box` adds to `inner`, which it extends at one end of one axis."""
    if inner is None:
        return box
    return tuple(
        (a, c) if a < c else (d, b) if d < b else (a, b)
        for (a, b), (c, d) in zip(box, inner, strict=True)
    )


def _allocated(inputs: int, pairs: list[tuple[int, int]], outputs: list[list[int]]) -> Program:
    """Working backwards, drop the comparisons that nothing needs. Slot 0 takes unwanted values."""
    slot_of: dict[int, int] = {}
    free: list[int] = []
    fresh = itertools.count(1)

    def needed(value: int) -> int:
        if value not in slot_of:
            slot_of[value] = free.pop() if free else next(fresh)
        return slot_of[value]

    results, steps = [list(map(needed, run)) for run in outputs], []
    for number in reversed(range(len(pairs))):
        lesser = inputs + 2 * number
        made = slot_of.pop(lesser, 0), slot_of.pop(lesser + 1, 0)
        if any(made):
            free += filter(None, made)
            steps.append((*map(needed, pairs[number]), *made))
    return Program(
        next(fresh),
        np.array([slot_of.get(value, 0) for value in range(inputs)], np.uint32),
        np.array(steps[::-1], np.uint32).reshape(-1, 4),
        np.array(results, np.uint32),
    )


def tile_for(window: Shape, shape: Shape, most: int) -> Shape:
    """A tile of at most `most` windows for a result of `shape`. Its sides are powers of two."""
    tile = [1] * len(window)
    while 2 * math.prod(tile) <= most:
        # Windows that lie further apart than their length share nothing.
        able = [a for a, n in enumerate(tile) if 2 * n <= shape[a] and n < window[a]]
        if not able:
            break
        tile[min(reversed(able), key=lambda axis: tile[axis] / window[axis])] *= 2
    return tuple(tile)


def suits_network(window: Shape) -> bool:
    """Whether its programs have at most some 100,000 steps."""
    area = math.prod(window)
    return area <= 1024 and area <= 49 * max(window)
