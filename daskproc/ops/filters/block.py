"""Filters of an array that is in memory, a cache-sized box at a time.

Masked values and NaN are holes. A backend never sees them: some become the least value and the
others the greatest, in such shares that each window's wanted rank stays near that of a full one.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends import BackendChoice, windows
from daskproc.backends.windows.geometry import Extent, Ranks, Shape, reach, result_shape
from daskproc.errors import ArgumentError
from daskproc.ops.filters.edges import Line, padded
from daskproc.ops.filters.rules import Counts, Interpolated, Rank
from daskproc.ops.percentiles.request import ranked_dtype
from daskproc.ops.percentiles.tiles import Mask
from daskproc.ops.threads import for_each

_ROW = 32  # boxes are chosen as if rows had a halo this long, so that their rows stay long
_UNROLLED_ROWS = 1 << 14  # at a time; each has its address in a table


@dataclass(frozen=True)
class Filter:
    lines: tuple[Line, ...]
    constant: Any  # beyond the ends, in the mode "constant". None is a hole.
    rule: Rank | Interpolated
    choice: BackendChoice
    # The caller marks the windows that have nothing left, so integers need no NaN.
    is_quiet: bool

    @property
    def window(self) -> Shape:
        return tuple(line.length for line in self.lines)

    def whole(
        self, values: NDArray[Any], mask: Mask, threads: int, empty: Mask = None
    ) -> NDArray[Any]:
        if not values.size:
            return np.empty(values.shape, self.rule.dtype)
        return self.of(values, mask, [line.whole_extent() for line in self.lines], threads, empty)

    def of(
        self,
        block: NDArray[Any],
        mask: Mask,
        extents: list[Extent],
        threads: int = 1,
        empty: Mask = None,
    ) -> NDArray[Any]:
        """The results for all windows that fit into the `extents` of `block`.

        Those that have too little left are set in `empty`.
        """
        if block.dtype.kind == "c":
            with np.errstate(over="ignore", invalid="ignore"):
                block = np.abs(block)
        dtype, window = ranked_dtype(block.dtype), self.window
        shape = result_shape(tuple(extent.size for extent in extents), window)
        out = np.empty(shape, self.rule.dtype)
        mask = None if mask is None else np.broadcast_to(mask, block.shape)
        if (
            isinstance(self.rule, Rank)
            and dtype.itemsize <= 8
            and windows.is_unrolled(self.choice, window, shape[-1])
            and block.strides[-1] == dtype.itemsize
        ):
            block = _with_plain_rows(block, dtype)
            mask = None if mask is None else _with_plain_rows(mask, mask.dtype)
            size = min(_UNROLLED_ROWS * shape[-1], max(windows.BLOCK_SIZE, 2 * out.size // threads))
            fill_box: Callable[..., Any] = self._unrolled
        else:
            key = dtype if dtype.itemsize <= 8 else np.dtype(np.int32)
            select, size = windows.method_for(self.choice, key, window)
            fill_box = partial(self._selected, select)

        def fill(box: tuple[slice, ...]) -> None:
            under_box = [
                extent.between(along.start, along.stop + length - 1)
                for extent, along, length in zip(extents, box, window, strict=True)
            ]
            is_empty = fill_box(out[box], block, mask, under_box)
            if is_empty is not False and np.any(is_empty):
                self._mark(out[box], is_empty)
                if empty is not None:
                    empty[box] = is_empty

        for_each(fill, _boxes(shape, window, size), threads)
        return out

    def _unrolled(
        self, out: NDArray[Any], block: NDArray[Any], mask: Mask, extents: list[Extent]
    ) -> Any:
        """This and `_selected` fill `out`, and return which windows have too little left."""
        from daskproc.backends.simd import unrolled

        ranks = _rank_for_each_count(self.rule, math.prod(self.window))
        out = out.view(block.dtype)
        if not unrolled.fill(out, block, mask, extents, self.window, ranks, self.constant):
            return False
        if mask is None or out.dtype.kind == "f":
            return np.isnan(out)
        return nothing_left(mask, extents, self.window)

    def _selected(
        self,
        select: windows.Select,
        out: NDArray[Any],
        block: NDArray[Any],
        mask: Mask,
        extents: list[Extent],
    ) -> Any:
        rule, window, area = self.rule, self.window, math.prod(self.window)
        values = padded(
            block, extents, 0 if self.constant is None else self.constant, ranked_dtype(block.dtype)
        )
        holes, counts = self._holes(values, mask, extents), np.array([area])
        full = rule.ranks(counts)
        ranks = Ranks(full, range(full.min(), full.max() + 1))
        if holes is not None:
            left = area - window_sums(holes, window)
            if rule.least < area:
                counts = left.ravel()
                ranks = self._ranks_with(_plug(values, holes, window, rule.percent), counts, ranks)
        if values.itemsize > 8:  # a long double has no key, so its rank stands in
            order = np.lexsort((~np.signbit(values.ravel()), values.ravel()))
            stand_ins = np.argsort(order).astype(np.int32).reshape(values.shape)
            chosen = values.take(order[select(stand_ins, window, ranks)])
        else:
            chosen = select(values, window, ranks)
        with np.errstate(invalid="ignore"):  # a signalling NaN that is about to be replaced
            out[...] = rule.result(chosen, counts).reshape(out.shape)
        return (area if holes is None else left) < rule.least

    def _holes(self, values: NDArray[Any], mask: Mask, extents: list[Extent]) -> Mask:
        holes = None
        if mask is not None or self.constant is None:
            given = (
                np.broadcast_to(False, [line.size for line in self.lines]) if mask is None else mask
            )
            holes = padded(given, extents, self.constant is None, bool)
        if values.dtype.kind == "f":
            others = ~np.isfinite(values) if self.rule.skips_infinity else np.isnan(values)
            holes = others if holes is None else holes | others
        return holes if holes is not None and holes.any() else None

    def _ranks_with(self, lows: NDArray[np.bool_], counts: Counts, full: Ranks) -> Ranks:
        """The ranks for windows with `counts` values, and with `lows` below those."""
        area, least = math.prod(self.window), int(counts.min())
        table = self.rule.ranks(np.arange(least, int(counts.max()) + 1))
        wanted = table.take(counts - least, axis=1)
        wanted += window_sums(lows, self.window).ravel()
        if not least:
            np.minimum(wanted, area - 1, out=wanted)
        # Each band needs a network of its own, so there are few.
        stray = max(1, full.band[0] - int(wanted.min()), int(wanted.max()) - full.band[-1])
        stray = 1 << (stray - 1).bit_length()
        return Ranks(wanted, range(max(0, full.band[0] - stray), min(area, full.band.stop + stray)))

    def _mark(self, out: NDArray[Any], is_empty: Any) -> None:
        if out.dtype.kind != "f" and not self.is_quiet:
            raise ArgumentError(
                f"where leaves nothing in a window, and {out.dtype} has no NaN to say so; use a "
                "masked array, or convert the data to floats"
            )
        np.copyto(out, np.array(np.nan if out.dtype.kind == "f" else 0, out.dtype), where=is_empty)


@lru_cache(16)
def _rank_for_each_count(rule: Rank, area: int) -> tuple[int, ...]:
    return tuple(rule.ranks(np.arange(area + 1))[0].tolist())


def nothing_left(mask: NDArray[np.bool_], extents: list[Extent], window: Shape) -> NDArray[Any]:
    """Which windows are wholly masked."""
    return _folded(np.logical_and, padded(mask, extents, False, bool), window)


def window_sums(flags: NDArray[np.bool_], window: Shape) -> Counts:
    dtype = np.min_scalar_type(math.prod(window))
    counts = flags.view(np.uint8).astype(np.int32 if dtype.itemsize > 2 else dtype, copy=False)
    return _folded(np.add, counts, window)


def _folded(join: np.ufunc, values: NDArray[Any], window: Shape) -> NDArray[Any]:
    """Each window's values joined, from runs whose lengths are powers of two."""
    for axis, length in enumerate(window):
        runs, count = values.swapaxes(0, axis), values.shape[axis] - length + 1
        total, done = None, 0
        for level in range(length.bit_length()):
            if level:
                runs = join(runs[: -(1 << level - 1)], runs[1 << level - 1 :])
            if length >> level & 1:
                part, done = runs[done : done + count], done + (1 << level)
                total = part if total is None else join(total, part)
        assert total is not None
        values = total.swapaxes(0, axis)
    return values


def _plug(values: NDArray[Any], holes: NDArray[Any], window: Shape, percent: float) -> NDArray[Any]:
    """Make `percent` of the holes the least value and the rest the greatest. Return the former.

    The two kinds alternate along the window's longest axis, so that in each line of a window
    their numbers are within one of those shares.
    """
    axis, lows = window.index(max(window)), np.zeros(holes.shape, bool)
    lines = holes.swapaxes(axis, -1)
    places = np.flatnonzero(lines)
    if axis < len(window) - 1:
        index = list(np.unravel_index(places, lines.shape))
        index[axis], index[-1] = index[-1], index[axis]
        places = np.ravel_multi_index(tuple(index), holes.shape)
    low = places[np.diff((np.arange(len(places) + 1) * (percent / 100)).astype(np.int32)) > 0]
    bounds = np.iinfo(values.dtype) if values.dtype.kind != "f" else None
    values.ravel()[places] = bounds.max if bounds else np.inf
    values.ravel()[low] = bounds.min if bounds else -np.inf
    lows.ravel()[low] = True
    return lows


def _with_plain_rows(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if array.strides[-1] == dtype.itemsize and array.flags.aligned and array.dtype.isnative:
        return array.view(dtype)
    return array.astype(dtype, order="C")


@lru_cache(16)
def _boxes(shape: Shape, window: Shape, size: int) -> list[tuple[slice, ...]]:
    """Boxes of windows with at most `size` values under them, and as little halo as may be."""
    sides, halos = list(shape), [length - 0.999 for length in window]
    halos[-1] = max(halos[-1], _ROW)
    while math.prod(reach(window, tuple(sides))) > size:
        axis = max(range(len(shape)), key=lambda axis: (sides[axis] - 1) / halos[axis])
        sides[axis] = 1 << (sides[axis] - 1).bit_length() - 1
    # The last box along an axis overlaps the one before it, so that it still fills a tile.
    spans = [
        [slice(min(at, n - min(side, 2 * _ROW)), min(at + side, n)) for at in range(0, n, side)]
        for n, side in zip(shape, sides, strict=True)
    ]
    return list(itertools.product(*spans))
