"""Filters of sources. A box needs the halo that its windows cover."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from daskproc.backends import windows
from daskproc.backends.windows.geometry import Extent, Places
from daskproc.chunking import Layout
from daskproc.ops.filters.block import Filter, nothing_left
from daskproc.ops.filters.edges import Line
from daskproc.ops.filters.rules import Rank
from daskproc.ops.masks import Masked, either
from daskproc.sources import AxisDependency, Block, Source, compact, elementwise, same, stretch
from daskproc.sources.picks import (
    Box,
    Positions,
    as_array,
    distinct,
    is_run,
    places,
    simplest,
    take,
    union,
)

# For each value of a block: its copies, holes, counts and ranks, and the sliding method's tables.
_BLOCK_BYTES = 48


def filtered(given: Masked, how: Filter) -> Masked:
    """The result is masked where nothing is left, if `how.is_quiet`."""
    if given.mask and how.is_quiet and isinstance(how.rule, Rank):
        pairs = zip(how.lines, compact(given.mask).shape, strict=True)
        if all(line.length == 1 or (size == 1 and line.mode != "constant") for line, size in pairs):
            # Each window is masked wholly or not at all, and the mask can stay as small as it is.
            values = _Filtered(Masked(given.values), how)
            is_nan = elementwise(np.isnan, [values], bool) if values.dtype.kind == "f" else None
            return Masked(values, either(values.shape, given.mask, is_nan))
    values = _Filtered(given, how)
    if not how.is_quiet or given.mask is None:
        return Masked(values)
    if values.dtype.kind == "f":
        return Masked(values, elementwise(np.isnan, [values], bool))
    mask = compact(given.mask)
    # A window sees more than one value of a stretched axis only if there is a constant to see.
    pairs = zip(how.lines, mask.shape, strict=True)
    shape = [line.size if line.mode == "constant" and line.length > 1 else n for line, n in pairs]
    lines = [
        line if n == line.size else Line(1, 0, 0, "wrap")
        for line, n in zip(how.lines, shape, strict=True)
    ]
    return Masked(values, stretch(_NothingLeft([stretch(mask, shape)], lines, bool), values.shape))


class _Windowed(Source):
    def __init__(
        self, sources: list[Source], lines: list[Line], dtype: np.typing.DTypeLike
    ) -> None:
        self.lines, self.window = lines, tuple(line.length for line in lines)
        follows = [
            AxisDependency((axis,), partial(_needed, line)) if line.length > 1 else same(axis)
            for axis, line in enumerate(lines)
        ]
        super().__init__(sources[0].shape, dtype, [(source, follows) for source in sources])

    def apply(self, box: Box, *blocks: Block) -> Block:
        extents, picks = zip(*map(_located, self.lines, box), strict=True)
        return take(self.within(list(extents), *blocks), picks)

    def within(self, extents: list[Extent], *blocks: Block) -> Block:
        raise NotImplementedError

    def _estimate(self) -> Layout:
        """Chunks of several windows' length keep the halo a small part of them."""
        estimate, given = super()._estimate(), self.inputs[0].layout
        storage_chunk = tuple(
            max(1, min(line.size, step * math.ceil(2 * (line.length - 1) / step or 1)))
            for line, step in zip(self.lines, given.storage_chunk, strict=True)
        )
        return replace(
            estimate,
            storage_chunk=storage_chunk,
            phase=given.phase if storage_chunk == given.storage_chunk else (),
        )


class _Filtered(_Windowed):
    title = "a filter"
    is_costly = True

    def __init__(self, given: Masked, how: Filter) -> None:
        self.how, values = how, given.values
        block_size = min(
            windows.largest_block(how.window), math.prod(n.size + n.length for n in how.lines)
        )
        self.fixed_bytes = block_size * (_BLOCK_BYTES + 4 * values.itemsize)
        # Copies in the form that kernels take, and lists of positions along the longest axis.
        self.spare_bytes = values.itemsize + 4 * bool(given.mask)
        if how.lines[0].mode == "wrap" and values.size:
            self.spare_bytes += 32 * max(values.shape) / values.size
        super().__init__([source for source in given if source], list(how.lines), how.rule.dtype)

    def within(self, extents: list[Extent], *blocks: Block) -> Block:
        return self.how.of(blocks[0], blocks[1] if blocks[1:] else None, extents)


class _NothingLeft(_Windowed):
    title = "the mask of a filter"
    spare_bytes = 4

    def within(self, extents: list[Extent], *blocks: Block) -> Block:
        return nothing_left(blocks[0], extents, self.window)


def _runs(line: Line, wanted: Positions) -> Iterator[tuple[int, int]]:
    """The starts and stops of stretches that hold the positions, and whose windows do not meet."""
    if is_run(wanted) or line.length == 1:
        yield int(wanted[0]), int(wanted[-1]) + 1
        return
    gaps = np.flatnonzero(np.diff(as_array(wanted)) > line.length) + 1
    for first, stop in itertools.pairwise([0, *gaps.tolist(), len(wanted)]):
        yield int(wanted[first]), int(wanted[stop - 1]) + 1


def _needed(line: Line, wanted: Positions) -> Positions:
    if not len(wanted):
        return wanted
    extents = [line.extent(*run) for run in _runs(line, wanted)]
    ends = np.concatenate([end for extent in extents for end in (extent.before, extent.after)])
    return union([*(extent.middle for extent in extents), distinct(ends[ends >= 0])])


def _located(line: Line, wanted: Positions) -> tuple[Extent, Positions]:
    """Where the values under the windows are in their block, and which windows are `wanted`."""
    if line.length == 1:
        return Extent.plain(len(wanted)), range(len(wanted))
    held, runs = _needed(line, wanted), list(_runs(line, wanted))

    def in_block(positions: Places) -> Places:
        return np.where(positions < 0, -1, as_array(places(positions, held)))

    extents = [line.extent(*run) for run in runs]
    if len(runs) == 1:
        (before, middle, after), first = extents[0], runs[0][0]
        start = int(in_block(np.array([middle.start]))[0])
        extent = Extent(in_block(before), range(start, start + len(middle)), in_block(after))
        return extent, places(wanted, range(first, runs[0][1]))
    listed = in_block(np.concatenate([extent.places() for extent in extents]))
    starts = np.concatenate([np.arange(start, stop + line.length - 1) for start, stop in runs])
    return Extent(listed, range(0), listed[:0]), simplest(np.searchsorted(starts, wanted))
