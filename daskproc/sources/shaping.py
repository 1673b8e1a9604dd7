"""Selecting, arranging, stretching and joining sources, and steps over sources that broadcast."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from daskproc.chunking import Layout
from daskproc.sources.arrays import DaskInput
from daskproc.sources.base import AxisDependency, Block, Source, always, same
from daskproc.sources.broadcasting import Elementwise, Unpacked, broadcast
from daskproc.sources.picks import (
    Box,
    Pick,
    Positions,
    between,
    distinct,
    lengths,
    picked,
    places,
    shifted,
    take,
)
from daskproc.sources.storage_chunks import restricted

# More sources than this are joined in a tree, so that a box is compared with only a few of them.
_MOST_JOINED = 8


def select(source: Source, picks: Sequence[Pick]) -> Source:
    """The part that one in-range pick for each axis selects."""
    pairs = zip(picks, source.shape, strict=True)
    if all(isinstance(pick, range) and pick == range(size) for pick, size in pairs):
        return source
    if isinstance(source, _Selected):
        inner = iter(picks)
        return select(source.inputs[0], [_pick_again(pick, inner) for pick in source.picks])
    if isinstance(source, _Stretched):
        pairs = zip(picks, source.inputs[0].shape, strict=True)
        unstretched = [
            pick if size != 1 else (0 if isinstance(pick, int) else range(1))
            for pick, size in pairs
        ]
        kept = [pick for pick in picks if not isinstance(pick, int)]
        return stretch(select(source.inputs[0], unstretched), lengths(kept))
    if isinstance(source, Unpacked):
        return Unpacked(source.function, [select(source.inputs[0], picks)], source.dtype)
    if isinstance(source, DaskInput) and not any(isinstance(pick, np.ndarray) for pick in picks):
        return DaskInput(take(source.array, picks))  # Dask folds slices into its own reads
    return _Selected(source, tuple(picks))


def select_along(source: Source, axis: int, pick: Pick) -> Source:
    return select(source, [pick if at == axis else range(n) for at, n in enumerate(source.shape)])


def arrange(source: Source, axes: Sequence[int | None]) -> Source:
    """`source` with its axes in this order, and a new one of length 1 for each None."""
    if list(axes) == list(range(source.ndim)):
        return source
    if isinstance(source, Unpacked):
        return Unpacked(source.function, [arrange(source.inputs[0], axes)], source.dtype)
    shape = [1 if axis is None else source.shape[axis] for axis in axes]
    return stretch(_Arranged(compact(source), tuple(axes)), shape)


def stretch(source: Source, shape: Sequence[int]) -> Source:
    """`source`, repeated along its axes of length 1, which takes no memory."""
    return source if source.shape == tuple(shape) else _Stretched(compact(source), shape)


def compact(source: Source) -> Source:
    """`source` as it was before `stretch`. So a mask for each pixel stays the size of an image."""
    return source.inputs[0] if isinstance(source, _Stretched) else source


def elementwise(
    function: Callable[..., Any], inputs: Sequence[Source], dtype: DTypeLike, spare_bytes: float = 0
) -> Source:
    """`function(*blocks)`, of inputs of one rank that broadcast. What they repeat is done once."""
    shape = np.broadcast_shapes(*(source.shape for source in inputs))
    return stretch(Elementwise(function, list(map(compact, inputs)), dtype, spare_bytes), shape)


def _pick_again(outer: Pick, inner: Iterator[Pick]) -> Pick:
    if isinstance(outer, int):
        return outer
    pick = next(inner)
    return int(outer[pick]) if isinstance(pick, int) else picked(outer, pick)


class _Selected(Source):
    def __init__(self, source: Source, picks: tuple[Pick, ...]) -> None:
        self.picks, self.title = picks, source.title
        self.is_view = not any(isinstance(pick, np.ndarray) for pick in picks)
        kept, axes = [pick for pick in picks if not isinstance(pick, int)], itertools.count()
        follows = [
            always(range(pick, pick + 1))
            if isinstance(pick, int)
            else same(next(axes))
            if isinstance(pick, range) and pick == range(size)
            else AxisDependency((next(axes),), partial(_needed, pick))
            for pick, size in zip(picks, source.shape, strict=True)
        ]
        super().__init__(lengths(kept), source.dtype, [(source, follows)])

    def apply(self, box: Box, *blocks: Block) -> Block:
        along_axes = iter(box)
        return take(
            blocks[0],
            [0 if isinstance(p, int) else _order(picked(p, next(along_axes))) for p in self.picks],
        )

    def _estimate(self) -> Layout:
        selected = restricted(self.inputs[0].layout, self.picks)
        return replace(
            super()._estimate(), storage_chunk=selected.storage_chunk, phase=selected.phase
        )


def _needed(pick: Positions, wanted: Positions) -> Positions:
    return distinct(picked(pick, wanted))


def _order(wanted: Positions) -> Positions:
    """Where each of the positions `wanted` is, among those that were read for them."""
    return places(wanted, distinct(wanted))


class _Arranged(Source):
    is_view = True

    def __init__(self, source: Source, axes: tuple[int | None, ...]) -> None:
        self.axes, self.title = axes, source.title
        shape = [1 if axis is None else source.shape[axis] for axis in axes]
        follows = [same(axes.index(axis)) for axis in range(source.ndim)]
        super().__init__(shape, source.dtype, [(source, follows)])

    def apply(self, box: Box, *blocks: Block) -> Block:
        ordered = blocks[0].transpose([axis for axis in self.axes if axis is not None])
        return ordered[(*(None if axis is None else slice(None) for axis in self.axes), ...)]


class _Stretched(Source):
    is_view = True

    def __init__(self, source: Source, shape: Sequence[int]) -> None:
        super().__init__(shape, source.dtype, [(source, broadcast(source, shape))])

    def apply(self, box: Box, *blocks: Block) -> Block:
        return np.broadcast_to(blocks[0], lengths(box))


class Concatenated(Source):
    """Sources end to end along `axis`. A box reads only those that it meets."""

    def __init__(
        self, sources: Sequence[Source], axis: int, dtype: DTypeLike | None = None
    ) -> None:
        self.axis = axis
        if dtype is None:
            dtype = np.result_type(*dict.fromkeys(source.dtype for source in sources))
        if len(sources) > _MOST_JOINED:
            size = math.ceil(len(sources) / _MOST_JOINED)
            groups = (sources[start : start + size] for start in range(0, len(sources), size))
            sources = [Concatenated(group, axis, dtype) for group in groups]
        edges = [0, *itertools.accumulate(source.shape[axis] for source in sources)]
        inputs = []
        for source, (start, stop) in zip(sources, itertools.pairwise(edges), strict=True):
            follows = list(map(same, range(source.ndim)))
            share = (stop - start) / max(1, edges[-1])
            follows[axis] = AxisDependency((axis,), partial(_within, start, stop), share)
            inputs.append((source, follows))
        shape = [edges[-1] if at == axis else size for at, size in enumerate(sources[0].shape)]
        super().__init__(shape, dtype, inputs)

    def apply(self, box: Box, *blocks: Block) -> Block:
        met = [block for block in blocks if block.size]
        if len(met) == 1 and met[0].dtype == self.dtype:
            return met[0]
        return np.concatenate(met, self.axis, dtype=self.dtype)


def _within(start: int, stop: int, positions: Positions) -> Positions:
    return shifted(positions[between(positions, start, stop)], -start)
