"""Percentiles of a source: by whole slices, or else by counting."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from daskproc.backends import BackendChoice
from daskproc.chunking import Chunks
from daskproc.ops import masks
from daskproc.ops.masks import Masked
from daskproc.ops.percentiles.block import nothing_left, reduce_block
from daskproc.ops.percentiles.counting import Counting
from daskproc.ops.percentiles.passes import most_bytes, plan_passes
from daskproc.ops.percentiles.request import Request, make_request, ranked_dtype
from daskproc.settings import Resources
from daskproc.sources import Block, Memory, Reduced, Reduction, Source, elementwise, stretch
from daskproc.sources.broadcasting import Unpacked
from daskproc.sources.reduced import slices_per_chunk

# Counting keeps a tally of up to a few MiB for each slice, so it suits few and large slices.
_FEW_SLICES = 8
_TILE_BYTES = 16 << 20


def percentiles(
    given: Masked, axes: tuple[int, ...], request: Request, backend: str, marks_empty: bool
) -> Masked:
    """The results, with the shape (quantiles, *the other axes).

    Where nothing is left they are masked if `marks_empty`, and otherwise as NumPy has them.
    """
    if isinstance(given.values, Unpacked):  # integers are ranked faster
        request = replace(request, unpack=given.values.function)
        given = Masked(given.values.inputs[0], given.mask)
    values, request = given.values, replace(request, is_quiet=request.is_quiet or marks_empty)
    shape = len(request.quantiles), *(n for axis, n in enumerate(values.shape) if axis not in axes)
    choice = BackendChoice(backend, values.size)
    if not values.size or not shape[0]:
        nothing = Memory(request.of_nothing(values.shape, axes).reshape(shape))
        everywhere = stretch(Memory(np.ones((1,) * len(shape), bool)), shape)
        return Masked(nothing, everywhere if marks_empty else None)
    inputs, whole_slices = given.inputs, None
    if marks_empty and inputs[1:] and all(inputs[1].shape[axis] == 1 for axis in axes):
        inputs, whole_slices = [values], masks.without_axes(inputs[1], axes)
    reduced = Reduced(_Percentiles(values, axes, request, choice, marks_empty), inputs)
    if not marks_empty:
        return Masked(reduced)
    result, empty = masks.unflagged(reduced)
    if whole_slices is not None and not (request.skip_nan and values.dtype.kind in "fc"):
        empty = None
    return Masked(result, masks.either(shape, empty, whole_slices))


def of_finite(given: Masked, q: Any, axes: tuple[int, ...], method: str, backend: str) -> Masked:
    """Percentiles of the finite values, which are masked where there are none."""
    values, dtype = given.values, ranked_dtype(given.values.dtype)
    if values.dtype.kind in "bfc" and not isinstance(values, Unpacked):
        values = elementwise(_finite, [values], dtype, 1)
    request = make_request(dtype, q, 100, method, skip_nan=True)
    return percentiles(Masked(values, given.mask), axes, request, backend, marks_empty=True)


def _finite(block: Block) -> Block:
    """The real numbers to rank, with NaN in place of each infinity."""
    if block.dtype.kind == "b":
        return block.astype(np.uint8)
    with np.errstate(over="ignore"):
        block = np.asarray(np.abs(block)) if block.dtype.kind == "c" else block
    block = block.astype(ranked_dtype(block.dtype), copy=False)
    return np.where(is_infinite, np.nan, block) if (is_infinite := np.isinf(block)).any() else block


class _Percentiles(Reduction):
    title = "percentiles"
    is_quick_in_rounds = False

    def __init__(
        self,
        values: Source,
        axes: tuple[int, ...],
        request: Request,
        choice: BackendChoice,
        is_flagged: bool,
    ) -> None:
        self.axes, self.request, self.choice, self.is_flagged = axes, request, choice, is_flagged
        self.dtype = masks.with_flag(request.dtype) if is_flagged else request.dtype
        self.width, self.ranked = len(request.quantiles), ranked_dtype(values.dtype)
        self.spare_bytes = values.itemsize  # a block may be one slice, which is sorted in a copy

    def at_once(self, *blocks: Block) -> Block:
        where = ~blocks[1] if blocks[1:] else None
        results = reduce_block(blocks[0], where, self.axes, self.request, self.choice)
        if not self.is_flagged:
            return results
        return masks.flagged(results, nothing_left(results, where, self.axes, self.request))

    def most_slices(self, chunk_size: int, resources: Resources) -> float:
        return _FEW_SLICES if self.ranked.itemsize <= 8 else 0  # long doubles have no keys to count

    def rounds(self, chunks: Chunks, resources: Resources) -> list[Counting]:
        length = math.prod(sum(chunks[axis]) for axis in self.axes)
        slices = slices_per_chunk(chunks, self.axes)
        sizes = self.ranked.itemsize, length, self.width, resources.task_memory // 2 // slices
        steps, tile_bytes = plan_passes(*sizes), min(_TILE_BYTES, resources.task_memory // 8)
        tile_size = max(1 << 12, tile_bytes // self.ranked.itemsize)
        shared = self.axes, self.request, self.choice, self.ranked, tile_size
        return [
            Counting(step, number, *shared, slices * most_bytes(*sizes), finish)
            for number, step in enumerate(steps)
            for finish in [self._finish if number == len(steps) - 1 else None]
        ]

    def _finish(self, results: Block, is_empty: Block) -> Block:
        return masks.flagged(results, is_empty) if self.is_flagged else results
