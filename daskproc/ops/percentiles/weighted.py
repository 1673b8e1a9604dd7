"""Weighted percentiles: the least value at which the weight so far reaches a share of the whole.

Short slices are sorted, and their weights added up as NumPy does it. For long ones each round finds
a digit of the answer's key from a histogram of the weights. Those are added as whole numbers, so
that no order of adding changes a bit.
"""

from __future__ import annotations

import bisect
import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskproc.backends.keys import from_keys, to_keys
from daskproc.chunking import Chunks
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.ops import folds, masks, slices
from daskproc.ops.masks import Masked
from daskproc.ops.percentiles.request import Request, ranked_dtype
from daskproc.ops.percentiles.tiles import boxes, rankable
from daskproc.settings import Resources
from daskproc.sources import Block, Cached, Reduced, Reduction, compact, elementwise, stretch
from daskproc.sources.reduced import in_place_of, slices_per_chunk

# The length alone chooses the way, so that no budget or chunking changes an answer.
_LONGEST_SORTED = 1 << 20
# A weight is so many limbs of so many bits, counted from the largest weight's first bit.
_LIMBS, _LIMB_BITS = 4, 22
_TILE, _PARTIALS_HELD = 1 << 17, 8


def weighted(
    given: Masked,
    weights: Masked,
    axes: tuple[int, ...],
    request: Request,
    backend: str,
    marks_empty: bool,
) -> Masked:
    """The results, with the shape (quantiles, *the other axes). A masked weight is none."""
    values = given.values
    if request.method != "inverted_cdf":
        raise ArgumentError(f'weights need method="inverted_cdf", not {request.method!r}')
    if backend != "auto":
        raise ArgumentError(f"the backend {backend!r} takes no weights; use 'auto'")
    if weights.values.dtype.kind not in "biuf":
        raise ArgumentTypeError(f"weights must be real numbers, not {weights.values.dtype}")
    length = math.prod(values.shape[axis] for axis in axes)
    if not length:
        raise ArgumentError(f"there are no elements along the axes {axes} of {values.shape}")
    checked = elementwise(_checked, [weights.filled(0, np.float64)], np.float64, 2)
    inputs = [values, compact(checked), *given.inputs[1:]]
    request = replace(request, is_quiet=marks_empty)
    if length <= _LONGEST_SORTED or ranked_dtype(values.dtype).itemsize > 8:
        reduced = Reduced(_Sorted(axes, request), inputs)
        reduced.fixed_bytes = slices.most_bytes(length, values.itemsize + 9, 48)
    else:
        whole = Masked(stretch(checked, values.shape), given.mask)
        largest = Cached(folds.extreme(whole, axes, is_least=False).filled(0), "the largest weight")
        inputs.insert(2, compact(in_place_of(largest, axes)))
        reduced = Reduced(_Counted(axes, request, ranked_dtype(values.dtype)), inputs)
    result = masks.unflagged(reduced)
    return result if marks_empty else Masked(result.values)


def _checked(weights: Block) -> Block:
    if not ((weights >= 0) & (weights < np.inf)).all():
        raise ArgumentError("weights must be finite, and not negative")
    return weights


def _without_holes(
    values: Block, weights: Block, mask: Any, skip_nan: bool
) -> tuple[Block, Block, Any]:
    """The values to rank; their weights; and which are NaN that make the result NaN."""
    values = rankable(values)
    is_nan = np.isnan(values)
    left_out = mask | is_nan if skip_nan else mask
    return values, np.where(left_out, 0.0, weights), is_nan & ~left_out


def _finished(chosen: Block, has_nan: Any, is_empty: Any, request: Request) -> Block:
    """For (quantiles, slices) elements."""
    result = chosen.astype(request.dtype)
    if has_nan.any():
        result[:, has_nan] = np.nan
    request.mark_empty(result, is_empty)
    return masks.flagged(result, is_empty)


def _refuse_weightless(is_weightless: Any, has_values: Any) -> None:
    if np.any(is_weightless & has_values):
        raise ArgumentError("the weights of a slice are all zero, or their sum is not finite")


class _Sorted(Reduction):
    title = "weighted percentiles"

    def __init__(self, axes: tuple[int, ...], request: Request) -> None:
        self.axes, self.request, self.width = axes, request, len(request.quantiles)
        self.dtype = masks.with_flag(request.dtype)

    def at_once(self, *blocks: Block) -> Block:
        return slices.reduce_slices(self._of_tile, blocks, self.axes, self.width, self.dtype)

    def _of_tile(self, values: Block, weights: Block, mask: Any = np.False_) -> Block:
        values, weights, is_nan = _without_holes(values, weights, mask, self.request.skip_nan)
        order = np.argsort(values if values.itemsize > 8 else to_keys(values), axis=1, stable=True)
        with np.errstate(over="ignore", invalid="ignore"):
            sums = np.take_along_axis(weights, order, 1).cumsum(axis=1)
            shares = sums / sums[:, -1:]
        has_nan, is_empty = is_nan.any(axis=1), np.isnan(shares[:, -1])
        is_there = ~(mask | np.isnan(values))
        _refuse_weightless(is_empty & ~has_nan, is_there.any(axis=1))
        levels = self.request.quantiles
        shares = np.where(shares > 0, shares, -1).astype(
            levels.dtype if levels.dtype.kind == "f" else float
        )
        places = np.stack([np.count_nonzero(shares < level, axis=1) for level in levels])
        rows = np.arange(len(values))
        chosen = values[rows, order[rows, places.clip(0, values.shape[1] - 1)]]
        return _finished(chosen, has_nan, is_empty & ~has_nan, self.request)


class _Counted(_Sorted):
    """Its blocks are the values, the weights, the largest weight of each slice, and any mask."""

    def __init__(self, axes: tuple[int, ...], request: Request, ranked: np.dtype[Any]) -> None:
        super().__init__(axes, request)
        self.ranked = ranked

    def at_once(self, *blocks: Block) -> Block:
        state = None
        for step in self._steps(0):
            state = step.finalize(state, step.chunk((), state, *blocks))
        return np.asarray(state)

    def most_slices(self, chunk_size: int, resources: Resources) -> float:
        return 1

    def rounds(self, chunks: Chunks, resources: Resources) -> list[_Digit]:
        return self._steps(slices_per_chunk(chunks, self.axes))

    def _steps(self, held: int) -> list[_Digit]:
        bits, width = 8 * self.ranked.itemsize, 13 if self.width <= 8 else 8
        nbytes = (_PARTIALS_HELD * held * self.width * _LIMBS * 8 << width) + 64 * _TILE
        tops = range(bits, 0, -width)
        return [_Digit(self, max(0, top - width), min(top, width), nbytes) for top in tops]


@dataclass(frozen=True)
class _Digit:
    """A round. Its state has, for each slice and quantile, the key so far and the weight below."""

    whole: _Counted
    shift: int
    width: int
    nbytes: int

    def chunk(self, index: tuple[int, ...], state: Any, *blocks: Block) -> tuple[Block, Block]:
        axes, count = self.whole.axes, 1 if state is None else self.whole.width
        arrays = [np.moveaxis(a, axes, range(-len(axes), 0)) for a in np.broadcast_arrays(*blocks)]
        kept, along = arrays[0].shape[: -len(axes)], arrays[0].shape[-len(axes) :]
        sums = np.zeros((*kept, count, _LIMBS, 1 << self.width), np.int64)
        seen = np.zeros((*kept, 2), np.int64)  # NaN that count, and numbers
        for place in np.ndindex(kept):
            for box in boxes(along, _TILE):
                values, weights, largest, *mask = (array[place][box].ravel() for array in arrays)
                hidden = mask[0] if mask else np.False_
                values, weights, is_nan = _without_holes(
                    values, weights, hidden, self.whole.request.skip_nan
                )
                seen[place] += (
                    np.count_nonzero(is_nan),
                    np.count_nonzero(~(hidden | np.isnan(values))),
                )
                keys: Any = to_keys(values).view(f"u{values.itemsize}").astype(np.uint64)
                keys = (keys ^ 1 << 8 * values.itemsize - 1) >> self.shift
                for number, limbs in enumerate(sums[place]):
                    with_prefix: Any = (
                        ... if state is None else keys >> self.width == state[place][number][0]
                    )
                    digits = (keys[with_prefix] & (1 << self.width) - 1).astype(np.intp)
                    rest = np.ldexp(weights[with_prefix], -np.frexp(largest[0])[1])
                    for limb in limbs:
                        rest, part = np.modf(rest * (1 << _LIMB_BITS))
                        limb += np.bincount(digits, part, len(limb)).astype(np.int64)
        return sums, seen

    def combine(self, *partials: tuple[Block, Block]) -> tuple[Block, ...]:
        return tuple(functools.reduce(np.add, terms) for terms in zip(*partials, strict=True))

    def finalize(self, state: Any, total: Any) -> Any:
        (sums, seen), request = total, self.whole.request
        found: Any = np.empty(seen.shape[:-1], object)
        scales = np.array([1 << _LIMB_BITS * n for n in reversed(range(_LIMBS))], object)
        for place in np.ndindex(found.shape):
            found[place] = []
            for number, level in enumerate(request.quantiles):
                limbs = sums[place][0 if state is None else number]
                running = [0, *(scales @ limbs.cumsum(axis=1).astype(object))]
                key, below, whole = (0, 0, running[-1]) if state is None else state[place][number]

                def is_reached(
                    weight: int, below: int = below, whole: int = whole, level: Any = level
                ) -> bool:
                    return bool(below + weight and (below + weight) / whole >= float(level))

                digit = (
                    min(bisect.bisect_left(running, True, 1, key=is_reached), limbs.shape[1]) - 1
                )
                found[place].append((key << self.width | digit, below + running[digit], whole))
        return found if self.shift else self._results(found, seen)

    def _results(self, found: Block, seen: Block) -> Block:
        dtype, each = self.whole.ranked, found.ravel()
        keys = np.array(
            [[key for key, _, _ in of_slice] for of_slice in each], f"u{dtype.itemsize}"
        ).T
        chosen = from_keys((keys ^ 1 << 8 * dtype.itemsize - 1).view(f"i{dtype.itemsize}"), dtype)
        has_nan, has_values = seen.reshape(-1, 2).T > 0
        is_empty = np.array([not of_slice[0][2] for of_slice in each]) & ~has_nan
        _refuse_weightless(is_empty, has_values)
        return _finished(chosen, has_nan, is_empty, self.whole.request).reshape(-1, *found.shape)
