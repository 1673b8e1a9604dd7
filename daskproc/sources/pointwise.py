"""The source for a step that treats each element on its own."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from daskproc.plan import Chunks, Layout
from daskproc.reslice import Route, reread, when_done
from daskproc.sources.arrays import MemorySource
from daskproc.sources.base import Source
from daskproc.sources.picks import Pick, Picks


@dataclass(frozen=True, eq=False)
class PointwiseSource(Source):
    """`function(block, *operands)`, where each result depends on one element of `base`.

    Operands have the rank of `base`, and length 1 along the axes over which they broadcast. They
    are computed first and stay in memory, so they are small: an image, or a number.
    """

    function: Callable[..., NDArray[Any]]
    base: Source
    operands: tuple[Source, ...]
    result_dtype: np.dtype[Any]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.result_dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.base.shape

    @property
    def layout(self) -> Layout:
        base, itemsize = self.base.layout, self.dtype.itemsize
        return replace(base, itemsize=itemsize, working_bytes=base.working_bytes + itemsize)

    def select(self, picks: Picks) -> Source:
        def part(operand: Source) -> Source:
            own = zip(picks, operand.shape, strict=True)
            return operand.select(tuple(p if size != 1 else _broadcast(p) for p, size in own))

        return replace(self, base=self.base.select(picks), operands=tuple(map(part, self.operands)))

    def to_dask(self, chunks: Chunks) -> da.Array:
        base = self.base.to_dask(chunks)
        operands = [operand.to_dask(_own_chunks(operand, chunks)) for operand in self.operands]
        pairs = zip(self.operands, operands, strict=True)
        if slow := [array for source, array in pairs if not isinstance(source, MemorySource)]:
            base = reread(base, when_done(*slow))
        meta = np.empty_like(base._meta, self.dtype)
        return da.map_blocks(self.function, base, *operands, chunks=chunks, meta=meta)

    def route(self, chunks: Chunks) -> Route:
        route = self.base.route(chunks)
        held = sum(math.prod(operand.shape) * operand.dtype.itemsize for operand in self.operands)
        scratch = sum(o.route(_own_chunks(o, chunks)).scratch_bytes for o in self.operands)
        return route.after(Route(scratch_bytes=scratch, held_bytes=held))

    def recipe(self) -> tuple[Any, ...]:
        return self.function, self.base, self.operands, str(self.dtype)


def _own_chunks(operand: Source, chunks: Chunks) -> Chunks:
    pairs = zip(chunks, operand.shape, strict=True)
    return tuple(sizes if size != 1 else (1,) for sizes, size in pairs)


def _broadcast(pick: Pick) -> Pick:
    return 0 if isinstance(pick, int) else range(1)
