"""Frames that a shard's task reads and corrects itself, one at a time, in the order of its records.

They pass through no file but the shard, and stay in the processor's cache on their way there.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from daskproc.patterns import FrameAxes
from daskproc.sources import MemorySource, PointwiseSource, Source, StoredSource

# For smaller frames, the calls for each would cost more than a trip through pieces.
_LEAST_FRAME_BYTES = 256 << 10


@dataclass(frozen=True, eq=False)
class FrameReader:
    """`base`, and then each step: a pointwise function, and how many operands it takes."""

    base: StoredSource | MemorySource
    axes: FrameAxes
    steps: Sequence[tuple[Callable[..., NDArray[Any]], int]]

    def read(self, number: int, operands: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """The frame, with the shape (1, *core)."""
        shape, slices = self.base.shape, self.axes.slices
        picks = list(map(range, shape))
        for axis in reversed(slices):
            number, at = divmod(number, shape[axis])
            picks[axis] = range(at, at + 1)
        block, waiting = self.base.select(tuple(picks)).read(), _parts(operands, picks)
        for function, count in self.steps:
            block = function(block, *(next(waiting) for _ in range(count)))
        return block.squeeze(slices)[None]


def frame_reader(
    source: Source, axes: FrameAxes, travels: bool
) -> tuple[FrameReader, list[da.Array]] | None:
    """A reader and its operands, each in one chunk, if frames can be read singly without waste."""
    if math.prod(source.shape[a] for a in axes.core) * source.dtype.itemsize < _LEAST_FRAME_BYTES:
        return None
    steps: list[PointwiseSource] = []
    while isinstance(source, PointwiseSource):
        steps.insert(0, source)
        source = source.base
    if not isinstance(source, StoredSource | MemorySource):
        return None
    is_chunked = isinstance(source, StoredSource) and math.prod(source.store.grain) > 1
    is_strided = not is_chunked and max(axes.slices, default=-1) >= len(axes.slices)
    is_whole = all(source.layout.grain[axis] == 1 for axis in axes.slices)
    if is_strided or not is_whole or (travels and isinstance(source, MemorySource)):
        return None
    reader = FrameReader(source, axes, [(step.function, len(step.operands)) for step in steps])
    operands = [operand for step in steps for operand in step.operands]
    return reader, [operand.to_dask(tuple((n,) for n in operand.shape)) for operand in operands]


def _parts(operands: Sequence[NDArray[Any]], picks: Sequence[range]) -> Iterator[NDArray[Any]]:
    for operand in operands:
        pairs = zip(picks, operand.shape, strict=True)
        yield operand[tuple(np.s_[:] if n == 1 else np.s_[p.start : p.stop] for p, n in pairs)]
