"""The quartiles of every frame, which make a bad frame stand out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc import engine
from daskproc.data import Data, Frames
from daskproc.engine.progress import Report
from daskproc.errors import BudgetError
from daskproc.functions.percentiles import nanpercentile, percentile
from daskproc.pictures import reduction
from daskproc.sources import Block, Reduced, Reduction

_QUARTILES = (25, 50, 75)
_MOST_FRAMES, _MOST_POINTS = 10_000_000, 800
# A frame is odd if it is this many times as far from its neighbours' median as they are.
_ODD, _NEIGHBOURS = 8, 10


@dataclass(frozen=True)
class Trend:
    """For each frame, the quartiles of its finite values and the number of its other values."""

    quartiles: NDArray[np.float64]  # (frames, 3)
    not_finite: NDArray[np.float64]

    @classmethod
    def measure(cls, frames: Frames[Data], report: Report) -> Trend:
        if len(frames) > _MOST_FRAMES:
            raise BudgetError(
                f"the quartile plot takes at most {_MOST_FRAMES:,} frames, not {len(frames):,}; "
                "explore a part of the data"
            )
        given, axes = frames.data._masked, frames._axes
        (found,) = engine.compute([Reduced(_Quartiles(axes.core), given.inputs)], report=report)
        found = found.transpose(*(1 + sorted(axes.slices).index(a) for a in axes.slices), 0)
        found = found.reshape(-1, 4)
        return cls(found[:, :3], found[:, 3])

    def describe(self) -> dict[str, Any]:
        """What the browser draws: the extremes in each run of frames, so that none is hidden."""
        step = reduction.run_length(len(self.not_finite), _MOST_POINTS)
        lower, median, upper = (reduction.envelope(line, step) for line in self.quartiles.T)
        # A dead pixel is in every frame, and would mark them all.
        marked = np.flatnonzero(self.not_finite > np.quantile(self.not_finite, 0.5, method="lower"))
        return {
            "step": step,
            "band": [reduction.plain(lower[0]), reduction.plain(upper[1])],
            "median": list(map(reduction.plain, median)),
            "marked": np.unique(marked // step).tolist(),
        }

    def frame_near(self, number: int, reach: int) -> int:
        """The frame meant by a click at `number`: the nearest odd one within `reach`, if any."""
        near = np.arange(max(0, number - reach), min(len(self.not_finite), number + reach + 1))
        odd = near[self.not_finite[near] > np.median(self.not_finite)].tolist()
        around = slice(max(0, number - 2 * reach - _NEIGHBOURS), number + 2 * reach + _NEIGHBOURS)
        usual = self.quartiles[around][~np.isnan(self.quartiles[around, 0])] / 2
        if len(usual):
            centre = np.median(usual, axis=0)
            spread = np.median(np.abs(usual - centre).max(axis=1))
            away = np.nan_to_num(np.abs(self.quartiles[near] / 2 - centre).max(axis=1)) / _ODD
            odd[:0] = near[away > max(spread, away.max() / 2)].tolist()
        return int(min(odd, key=lambda candidate: abs(candidate - number), default=number))


class _Quartiles(Reduction):
    """The three of each frame, and the number of its values that are masked or not finite."""

    title, dtype, width, spare_bytes = "quartiles", np.dtype(float), 4, 24

    def __init__(self, axes: tuple[int, ...]) -> None:
        self.axes = axes

    def at_once(self, *blocks: Block) -> Block:
        block = blocks[0]
        if blocks[1:]:
            block = np.ma.masked_array(block, np.broadcast_to(blocks[1], block.shape))
        kept = [axis for axis in range(block.ndim) if axis not in self.axes]
        rows = block.transpose(*kept, *self.axes).reshape(-1, *(block.shape[a] for a in self.axes))
        return _of_frames(rows).T.reshape(4, *(block.shape[axis] for axis in kept))


def _of_frames(block: NDArray[Any]) -> NDArray[np.float64]:
    values = reduction.drawable(block)
    core = tuple(range(1, values.ndim))
    result = np.zeros((len(values), 4))
    if values.dtype.kind != "f" or (finite := np.isfinite(values)).all():
        result[:, :3] = percentile(values, _QUARTILES, core).T
        return result
    result[:, :3], result[:, 3] = np.nan, np.count_nonzero(~finite, axis=core)
    if (filled := finite.any(axis=core)).any():
        values = np.where(finite, values, np.nan)[filled]
        result[filled, :3] = nanpercentile(values, _QUARTILES, core).T
    return result
