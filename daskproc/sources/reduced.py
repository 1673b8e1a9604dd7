"""The source for a reduction, and the interface that each reduction implements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from daskproc.chunking import Chunks, Layout, choose_chunks, regular_chunks
from daskproc.errors import BudgetError
from daskproc.settings import Resources
from daskproc.sources.base import Block, Source, always, same
from daskproc.sources.picks import Box
from daskproc.sources.shaping import arrange, select_along

# Larger slices than this would leave most threads idle, were each held whole.
_LARGE_SLICE_BYTES = 32 << 20


class Round(Protocol):
    """One pass over slices that span several chunks.

    Chunks that intersect the same slices make a group. `chunk` gives a partial result for each of
    them, `combine` merges those, and `finalize` turns the total into the group's state, which the
    next round gets. The first round gets None as its state, and the last one gives the results.

    A round that keeps files between `chunk` and `finalize` also has `scratch_bytes`, and a method
    `in_folder(path)` that gives the round to run.
    """

    @property
    def nbytes(self) -> int:
        """The memory of a task beside its chunk."""

    def chunk(self, index: tuple[int, ...], state: Any, *blocks: Block) -> Any: ...

    def combine(self, *partials: Any) -> Any: ...

    def finalize(self, state: Any, total: Any) -> Any: ...


class Reduction:
    """Makes `width` results of `dtype` from each slice along `axes`."""

    title: str
    axes: tuple[int, ...]
    dtype: np.dtype[Any]
    width = 1
    # Memory of `at_once` for each element of its first block, beside the blocks and the result.
    spare_bytes: float = 0
    # More memory of `at_once`, for each slice.
    slice_spare_bytes = 0
    # If it has one round, the size of its partial result for each slice. With it, a shared pass can
    # carry running totals of more than `most_slices`.
    partial_bytes = 0
    # Whether `rounds` take less time than regrouping the data into whole slices would.
    is_quick_in_rounds = True

    def at_once(self, *blocks: Block) -> Block:
        """The results for blocks of whole slices, with the shape (width, *the other axes)."""
        raise NotImplementedError

    def most_slices(self, chunk_size: int, resources: Resources) -> float:
        """The most slices that a chunk of this size may intersect, or 0 if slices must be whole."""
        return 0

    def divided(self, layout: Layout, natural: Chunks, resources: Resources) -> Chunks | None:
        """The chunks for `rounds`, or None if each task is to hold whole slices.

        `natural` are the chunks in which the input is cheapest to read.
        """
        kept = [axis for axis in range(len(natural)) if axis not in self.axes]
        most = self.most_slices(math.prod(map(max, natural)), resources)
        if not most or all(len(natural[axis]) == 1 for axis in self.axes):
            return None
        is_few = slices_per_chunk(natural, self.axes) <= most
        length = math.prod(layout.shape[axis] for axis in self.axes)
        if is_few and length * layout.itemsize > _LARGE_SLICE_BYTES:
            return natural
        extra = (
            self.spare_bytes
            + (3 * self.width * self.dtype.itemsize + self.slice_spare_bytes) / length
        )
        layout = replace(layout, working_bytes=layout.working_bytes + math.ceil(extra))
        with suppress(BudgetError):
            plan = choose_chunks(layout, self.axes, resources)
            if plan.workers == resources.slots:  # whole slices would leave no thread idle
                is_regrouped = any(max(plan.chunks[a]) < layout.storage_chunk[a] for a in kept)
                return natural if is_few and is_regrouped and self.is_quick_in_rounds else None
        if is_few:
            return natural
        # Each slice is too large, and there are many: take a few at a time.
        few, room = list(layout.shape), int(most)
        for axis in reversed(kept):
            few[axis] = min(few[axis], max(1, room))
            room //= layout.shape[axis]
        storage_chunk = tuple(map(min, layout.storage_chunk, few))
        few_slices = replace(layout, shape=tuple(few), storage_chunk=storage_chunk, phase=())
        chunks = choose_chunks(few_slices, tuple(kept), resources).chunks
        return tuple(
            regular_chunks(layout.shape[axis], few[axis]) if axis in kept else sizes
            for axis, sizes in enumerate(chunks)
        )

    def rounds(self, chunks: Chunks, resources: Resources) -> Sequence[Round]:
        raise NotImplementedError


def slices_per_chunk(chunks: Chunks, axes: Sequence[int]) -> int:
    return math.prod(max(sizes) for axis, sizes in enumerate(chunks) if axis not in axes)


class Reduced(Source):
    """A reduction of its first input. The others, such as a mask, broadcast to that."""

    is_costly = True
    core = (0,)

    def __init__(
        self, reduction: Reduction, inputs: Sequence[Source], fixed_bytes: int = 0
    ) -> None:
        """`fixed_bytes` is the memory of `at_once` that does not grow with the number of slices."""
        self.fixed_bytes = fixed_bytes
        self.reduction, self.title, full = reduction, reduction.title, inputs[0].shape
        self.kept = [axis for axis in range(len(full)) if axis not in reduction.axes]
        length = math.prod(full[axis] for axis in reduction.axes)
        self.spare_bytes = (reduction.spare_bytes * length + reduction.slice_spare_bytes) / max(
            1, reduction.width
        )
        follows = [
            [
                same(1 + self.kept.index(axis))
                if axis in self.kept and size == full[axis]
                else always(range(size))
                for axis, size in enumerate(source.shape)
            ]
            for source in inputs
        ]
        shape = reduction.width, *(full[axis] for axis in self.kept)
        super().__init__(shape, reduction.dtype, zip(inputs, follows, strict=True))

    def apply(self, box: Box, *blocks: Block) -> Block:
        results = self.reduction.at_once(*blocks)
        return results if len(box[0]) == len(results) else results[np.asarray(box[0])]


def in_place_of(results: Source, axes: Sequence[int], number: int = 0) -> Source:
    """One of a reduction's results, with length 1 along `axes`, to broadcast to the input."""
    one, kept = select_along(results, 0, number), itertools.count()
    return arrange(one, [None if at in axes else next(kept) for at in range(one.ndim + len(axes))])
