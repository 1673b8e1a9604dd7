"""Sigma clipping of long slices, in one reading of the data however many rounds it takes.

Each chunk is counted into a histogram or, if its values are too wide for one, sorted into scratch.
The rounds then only look up ranks in those, and read the values that they drop.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.robust import MAD_TO_STD, Clipping
from daskproc.chunking import Chunks
from daskproc.ops.robust.block import Statistic
from daskproc.ops.robust.ordered import TILE, Histogram, Run, Runs
from daskproc.settings import Resources
from daskproc.sources import Block, Reduction
from daskproc.sources.reduced import slices_per_chunk

_FEW_SLICES = 8
# A tree of partial results holds about 16 histograms, and the last one is summed as Python's ints.
_HISTOGRAM_BYTES = 20 << 20
_TILE_BYTES = 12 * TILE
# Beside its samples and two stretches of their number, a run has its sums and its path.
_RUN_BYTES = 2 << 10


class LongClipping(Reduction):
    """The mean, median and standard deviation of what clipping leaves of each slice."""

    title = "sigma clipping"
    is_quick_in_rounds = False

    def __init__(self, how: Statistic) -> None:
        self.how, self.axes, self.width, self.dtype = how, how.axes, how.width, how.dtype

    def at_once(self, *blocks: Block) -> Block:
        step = _OneReading(self.how)
        results = [step.results(step.ordered(arrays)) for _, arrays in step.slices(blocks)]
        return step.arranged(results, step.kept_shape(blocks[0]))

    def slice_bytes(self, length: int) -> int:
        """The memory in which so many values of one slice are put in order."""
        if self.how.given.itemsize <= 2:
            return _HISTOGRAM_BYTES + _TILE_BYTES
        # Half a copy is for an earlier step's freed block, which is too small to be used again.
        copies = 2.5 if self.how.given.kind == "c" else 1.5
        return math.ceil(copies * length * self.how.working.itemsize) + _TILE_BYTES

    def most_slices(self, chunk_size: int, resources: Resources) -> float:
        return _FEW_SLICES

    def rounds(self, chunks: Chunks, resources: Resources) -> list[_OneReading]:
        slices, itemsize = slices_per_chunk(chunks, self.axes), self.how.working.itemsize
        run_length = math.prod(max(chunks[axis]) for axis in self.axes)
        nbytes = self.slice_bytes(run_length)
        if self.how.given.itemsize <= 2:
            return [_OneReading(self.how, slices * nbytes)]
        runs = slices * math.prod(len(chunks[axis]) for axis in self.axes)
        nbytes += runs * (3 * math.isqrt(run_length) * itemsize + _RUN_BYTES)
        sorted_bytes = math.prod(map(sum, chunks)) * itemsize
        if sorted_bytes <= resources.task_memory // 4:
            return [_OneReading(self.how, nbytes + sorted_bytes)]
        return [_OneReading(self.how, nbytes, sorted_bytes)]


@dataclass(frozen=True)
class _OneReading:
    """The only round. Between tasks travel arrays with a `Histogram` or `Runs` for each slice."""

    how: Statistic
    nbytes: int = 0
    scratch_bytes: int = 0
    folder: Path | None = None

    def in_folder(self, folder: Path) -> _OneReading:
        return replace(self, folder=folder)

    def chunk(self, index: tuple[int, ...], state: None, *blocks: Block) -> NDArray[Any]:
        partial = np.empty(self.kept_shape(blocks[0]), object)
        for place, arrays in self.slices(blocks):
            path = self.folder and self.folder / f"{index} {place}"
            partial[place] = self.ordered(arrays, path)
        return partial

    def combine(self, *partials: NDArray[Any]) -> NDArray[Any]:
        total = np.empty_like(partials[0])
        for place in np.ndindex(total.shape):
            total[place] = functools.reduce(operator.add, (each[place] for each in partials))
        return total

    def finalize(self, state: None, total: NDArray[Any]) -> Block:
        return self.arranged(list(map(self.results, total.flat)), total.shape)

    def kept_shape(self, block: Block) -> tuple[int, ...]:
        return tuple(size for axis, size in enumerate(block.shape) if axis not in self.how.axes)

    def slices(self, blocks: tuple[Block, ...]) -> list[tuple[tuple[int, ...], list[Block]]]:
        """The place of each slice among the results, with its values and any mask."""
        axes, full = self.how.axes, blocks[0].shape
        last = range(-len(axes), 0)
        arrays = [np.moveaxis(np.broadcast_to(block, full), axes, last) for block in blocks]
        places = np.ndindex(self.kept_shape(blocks[0]))
        return [(place, [array[place] for array in arrays]) for place in places]

    def ordered(self, arrays: list[Block], path: Path | None = None) -> Histogram | Runs:
        values, mask = arrays[0], arrays[1] if arrays[1:] else None
        if values.itemsize <= 2:
            return Histogram.of(values, mask)
        run = Run.of(values, mask, self.how.working)
        return Runs([run.moved_to(path) if path else run])

    def results(self, ordered: Histogram | Runs) -> tuple[float, float, float]:
        assert self.how.clipping
        return _clipped(ordered, self.how.clipping, self.how.working)

    def arranged(self, results: list[tuple[float, float, float]], shape: tuple[int, ...]) -> Block:
        return np.array(results).T.reshape(3, *shape).astype(self.how.dtype)


class _Between:
    """The values from `low` to `high`, both included. They are floats of `dtype`."""

    def __init__(
        self, ordered: Histogram | Runs, dtype: np.dtype[Any], low: float, high: float
    ) -> None:
        self.ordered, self.dtype, self.low, self.high = ordered, dtype, low, high
        self.first, self.stop = ordered.rank(low, "left"), ordered.rank(high, "right")
        self.count = max(0, self.stop - self.first)

    def median(self) -> float:
        return self._middle(
            lambda value: self.ordered.rank(value, "right") - self.first, self.dtype
        )

    def mad(self, centre: float) -> float:
        def count_within(distance: float) -> int:
            first = max(self.first, self.ordered.rank(-distance, "left", centre))
            return min(self.stop, self.ordered.rank(distance, "right", centre)) - first

        return self._middle(count_within, np.dtype(np.float64))

    def mean_and_std(self) -> tuple[float, float]:
        total, squares = self.ordered.sums_between(self.low, self.high)
        above, below = (squares / self.count - (total / self.count) ** 2).as_integer_ratio()
        # The variance itself may be too large or too small for a float.
        std = Fraction(math.isqrt(above * below << 256), below << 128)
        return float(total / self.count), float(std)

    def _middle(self, count_up_to: Callable[[float], int], dtype: np.dtype[Any]) -> float:
        """The median of `count` numbers, given how many of them are at most any value."""
        lower = upper = _least_float(lambda x: count_up_to(x) > (self.count - 1) // 2, dtype)
        if count_up_to(lower) <= self.count // 2:
            upper = _least_float(lambda x: count_up_to(x) > self.count // 2, dtype)
        middle = (lower + upper) / 2
        return lower / 2 + upper / 2 if math.isinf(middle) else middle


def _clipped(
    ordered: Histogram | Runs, how: Clipping, dtype: np.dtype[Any]
) -> tuple[float, float, float]:
    kept = within = _Between(ordered, dtype, -math.inf, math.inf)
    for _ in range(how.rounds):
        if not kept.count:
            break
        centre = kept.median()
        spread = kept.mad(centre) * MAD_TO_STD if how.by_mad else kept.mean_and_std()[1]
        below, above = (
            sigma if math.isinf(sigma) else sigma * spread
            for sigma in (how.sigma_lower, how.sigma_upper)
        )
        within = _Between(ordered, dtype, centre - below, centre + above)
        if within.first <= kept.first and kept.stop <= within.stop:
            break
        kept = _Between(ordered, dtype, max(kept.low, within.low), min(kept.high, within.high))
    left = within if how.readmits and kept.count else kept
    if not left.count:
        return math.nan, math.nan, math.nan
    mean, std = left.mean_and_std()
    return mean, left.median(), std


def _least_float(holds: Callable[[float], bool], dtype: np.dtype[Any]) -> float:
    """The least float of `dtype` for which something holds that holds for all greater ones."""
    bits = np.dtype(f"u{dtype.itemsize}")

    def as_float(number: int) -> float:
        """Floats of one sign are in the order of their bits."""
        size = float(np.array(abs(number), bits).view(dtype))
        return -size if number < 0 else size

    high = int(np.array(np.inf, dtype).view(bits))
    low = -high
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(as_float(middle)) else (middle + 1, high)
    return as_float(low)
