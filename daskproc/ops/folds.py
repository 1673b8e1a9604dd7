"""Sums, means and extremes along axes. Masked values and NaN are left out.

A sum is kept as two floats, whose own sum has about 100 right bits. So it is exact for integers,
and its rounded value does not depend on how the data was cut into chunks.
"""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from daskproc.chunking import Chunks
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.ops import masks
from daskproc.ops.masks import Masked
from daskproc.ops.percentiles.tiles import boxes
from daskproc.settings import Resources
from daskproc.sources import Block, Memory, Reduced, Reduction, arrange, elementwise
from daskproc.sources.reduced import in_place_of, slices_per_chunk

# So many elements and their temporaries stay in the processor's cache.
_TILE, _LEAST_DEPTH = 1 << 15, 64
# A tree of partial results has up to this many waiting for each thread.
_PARTIALS_HELD = 16
_WORD = float(1 << 32)
_NOWHERE = np.iinfo(np.intp).max


def total(given: Masked, axes: tuple[int, ...], dtype: Any = None) -> Masked:
    """Sums, with the shape (1, *the other axes), and by default NumPy's dtype."""
    natural, dtype = _numpys(np.sum, given, None), _numpys(np.sum, given, dtype)
    if dtype != natural and dtype.kind not in "fc":
        raise ArgumentTypeError(f"a sum is {natural}, or of a float dtype, not {dtype}")
    return _folded(given, _sum_of(given, axes, dtype, divides=False))


def mean(given: Masked, axes: tuple[int, ...], dtype: Any = None) -> Masked:
    dtype = _numpys(np.mean, given, dtype)
    return _folded(given, _sum_of(given, axes, dtype, divides=True))


def std(given: Masked, axes: tuple[int, ...], dtype: Any = None, ddof: float = 0) -> Masked:
    """In two passes, so that a large mean costs no digits."""
    values, dtype = given.values, _numpys(np.std, given, dtype)
    centre = mean(given, axes, np.promote_types(values.dtype, np.float64)).values
    centre = in_place_of(centre, axes)
    squares = elementwise(_squared_distance, [values, centre], np.float64, 16)
    spread = _folded(Masked(squares, given.mask), _Sum(axes, False, np.dtype("f8"), True, ddof))
    return Masked(elementwise(functools.partial(_root, dtype), [spread.values], dtype), spread.mask)


def extreme(given: Masked, axes: tuple[int, ...], is_least: bool) -> Masked:
    """Minima or maxima. Complex numbers count by amplitude."""
    values, dtype = given.values, _numpys(np.abs, given, None)
    if not all(values.shape[axis] for axis in axes):
        raise ArgumentError(f"there are no elements along the axes {axes} of {values.shape}")
    if _is_complex(given):
        values = elementwise(np.abs, [values], dtype)
    return _folded(Masked(values, given.mask), _Extreme(axes, dtype, is_least))


def any_of(given: Masked, axes: tuple[int, ...]) -> Masked:
    """Whether any value of each slice is not zero."""
    counts = total(Masked(elementwise(_is_nonzero, [given.values], bool, 2), given.mask), axes)
    return Masked(elementwise(_is_nonzero, [counts.values], bool, 2), counts.mask)


def all_of(given: Masked, axes: tuple[int, ...]) -> Masked:
    """Whether no value of each slice is zero."""
    counts = total(Masked(elementwise(np.logical_not, [given.values], bool), given.mask), axes)
    return Masked(elementwise(np.logical_not, [counts.values], bool), counts.mask)


def place_of_extreme(given: Masked, axes: tuple[int, ...], is_least: bool) -> Masked:
    """Where each slice first has its extreme, counted in C order along the `axes`."""
    values, best = given.values, extreme(given, axes, is_least)
    lengths = [size if axis in axes else 1 for axis, size in enumerate(values.shape)]
    offsets = []
    for axis in axes:
        along = Memory(np.arange(lengths[axis]) * math.prod(lengths[axis + 1 :]))
        offsets.append(arrange(along, [0 if at == axis else None for at in range(values.ndim)]))
    inputs = [values, in_place_of(best.values, axes), *offsets]
    places = elementwise(_place_if_equal, inputs, np.intp, 16 + values.itemsize)
    first = extreme(Masked(places, given.mask), axes, is_least=True).values
    if best.mask is None:
        return Masked(elementwise(_require_a_place, [first], np.intp, 1))
    return Masked(first, best.mask)


def _sum_of(given: Masked, axes: tuple[int, ...], dtype: Any, divides: bool) -> _Sum:
    values = given.values
    count = math.prod(values.shape[axis] for axis in axes)
    fits_int64 = values.dtype.kind in "biu" and max(1, count) << 8 * values.itemsize < 1 << 63
    return (_IntegerSum if fits_int64 else _Sum)(axes, _is_complex(given), dtype, divides)


def _is_nonzero(values: Block) -> Any:
    return (values != 0) & (values == values)


def _place_if_equal(values: Block, best: Block, *offsets: Block) -> Any:
    is_best = (np.abs(values) if values.dtype.kind == "c" else values) == best
    return np.where(is_best, sum(offsets), _NOWHERE)


def _require_a_place(places: Block) -> Block:
    if (places == _NOWHERE).any():
        raise ArgumentError(
            "a slice holds nothing but NaN, so it has no extreme; mask the NaN first, as in "
            "data.where(np.isfinite(data))"
        )
    return places


def _numpys(function: Any, given: Masked, dtype: Any) -> np.dtype[Any]:
    input_dtype = given.values.dtype
    if input_dtype.kind not in "biufc" or input_dtype.char in "gG":
        raise ArgumentTypeError(f"only numbers of up to 64 bits can be reduced, not {input_dtype}")
    return np.dtype(
        function(np.ones(1, input_dtype)).dtype if dtype is None else dtype
    ).newbyteorder("=")


def _is_complex(given: Masked) -> bool:
    return given.values.dtype.kind == "c"


def _squared_distance(values: Block, centre: Block) -> Any:
    with np.errstate(over="ignore", invalid="ignore"):
        distance = values - centre
        squares = distance.real**2 + distance.imag**2 if centre.dtype.kind == "c" else distance**2
    # An infinite value is NaN away from its mean, and must not be left out as NaN is.
    return squares if np.isfinite(centre).all() else np.where(np.isinf(values), np.inf, squares)


def _root(dtype: np.dtype[Any], variance: Block) -> Any:
    return np.sqrt(variance).astype(dtype)


def _folded(given: Masked, fold: _Fold) -> Masked:
    reduced = Reduced(fold, given.inputs)
    result = masks.unflagged(reduced)
    return Masked(result.values, None if given.mask is None else result.mask)


class _Fold(Reduction):
    """A reduction whose partial results are a few arrays, the last of which counts the values."""

    partial_bytes = 24
    slice_spare_bytes = 64  # the partial result, and the temporaries that finish it
    nbytes = 0

    def at_once(self, *blocks: Block) -> Block:
        return self.finalize(None, self.chunk((), None, *blocks))

    def most_slices(self, chunk_size: int, resources: Resources) -> float:
        return max(1, resources.task_memory // (2 * _PARTIALS_HELD * self.partial_bytes))

    def rounds(self, chunks: Chunks, resources: Resources) -> list[_Fold]:
        only_round = copy.copy(self)
        only_round.nbytes = (
            slices_per_chunk(chunks, self.axes) * _PARTIALS_HELD * self.partial_bytes
        )
        return [only_round]

    def chunk(self, index: tuple[int, ...], state: None, *blocks: Block) -> list[Block]:
        kept = [axis for axis in range(blocks[0].ndim) if axis not in self.axes]
        shape = [blocks[0].shape[axis] for axis in kept]
        partial = [np.full(shape, start) for start in self.nothing()]
        hidden = np.broadcast_to(blocks[1], blocks[0].shape) if blocks[1:] else None
        for box in _tiles(blocks[0], self.axes):
            tile, kept_box = blocks[0][box], (*(box[axis] for axis in kept), ...)
            left_out = None if hidden is None else hidden[box]
            if tile.dtype.kind in "fc" and (is_nan := np.isnan(tile)).any():
                left_out = is_nan if left_out is None else is_nan | left_out
            count = math.prod(tile.shape[axis] for axis in self.axes)
            if left_out is not None:
                tile = np.where(left_out, self.nothing()[0].astype(tile.dtype), tile)
                count -= np.count_nonzero(left_out, self.axes)
            with np.errstate(over="ignore", invalid="ignore"):
                merged = self.merge(
                    [array[kept_box] for array in partial], [*self.of_tile(tile), count]
                )
            for array, values in zip(partial, merged, strict=True):
                array[kept_box] = values
        return partial

    def combine(self, *partials: list[Block]) -> Any:
        if len(partials) == 1:
            return partials[0]
        total = [np.empty_like(array) for array in partials[0]]
        for box in boxes(total[0].shape, _TILE):
            with np.errstate(over="ignore", invalid="ignore"):
                merged = functools.reduce(self.merge, ([a[box] for a in p] for p in partials))
            for array, values in zip(total, merged, strict=True):
                array[box] = values
        return total

    def finalize(self, state: None, total: list[Block]) -> Block:
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            values, is_empty = np.asarray(self.values(total)), np.asarray(total[-1] == 0)
        if values.dtype.kind in "fc":
            values = np.where(is_empty, np.nan, values)
        return masks.flagged(values[None], is_empty)

    def nothing(self) -> list[Any]:
        """The partial result of no values. The first entry also stands in for one left out."""
        raise NotImplementedError

    def of_tile(self, tile: Block) -> list[Any]:
        raise NotImplementedError

    def merge(self, one: list[Any], other: list[Any]) -> list[Any]:
        raise NotImplementedError

    def values(self, total: list[Block]) -> Block:
        raise NotImplementedError


def _tiles(block: Block, axes: tuple[int, ...]) -> Iterator[Any]:
    """Boxes that are deep along `axes`, so that merging their results is the smaller part."""
    if block.size:
        depth = math.prod(block.shape[axis] for axis in axes)
        order = sorted(range(block.ndim), key=lambda axis: -abs(block.strides[axis]))
        outer = [a for a in order if a not in axes]
        inner = [a for a in order if a in axes]
        is_stack = bool(outer) and order[-1] in outer
        depth = min(depth, _LEAST_DEPTH if is_stack else _TILE)
        for across in boxes([block.shape[axis] for axis in outer], _TILE // depth):
            for along in boxes([block.shape[axis] for axis in inner], depth):
                by_axis = dict(zip(outer + inner, across + along, strict=True))
                yield (*(by_axis[axis] for axis in range(block.ndim)), ...)


class _Extreme(_Fold):
    title = "extremes"

    def __init__(self, axes: tuple[int, ...], dtype: np.dtype[Any], is_least: bool) -> None:
        self.axes, self.dtype = axes, masks.with_flag(dtype)
        self.choose = np.minimum if is_least else np.maximum
        ends = (-np.inf, np.inf) if dtype.kind == "f" else (False, True)
        ends = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else ends
        self.worst = np.array(ends[is_least], dtype)

    def nothing(self) -> list[Any]:
        return [self.worst, np.int64(0)]

    def of_tile(self, tile: Block) -> list[Any]:
        return [self.choose.reduce(tile, self.axes)]

    def merge(self, one: list[Any], other: list[Any]) -> list[Any]:
        return [self.choose(one[0], other[0]), one[1] + other[1]]

    def values(self, total: list[Block]) -> Block:
        # Adding zero makes -0.0 into 0.0, so that the order of the two does not matter.
        return total[0] + 0 if self.worst.dtype.kind == "f" else total[0]


class _Sum(_Fold):
    def __init__(
        self, axes: tuple[int, ...], is_complex: bool, dtype: Any, divides: bool, ddof: float = 0
    ) -> None:
        self.axes, self.result, self.divides, self.ddof = axes, dtype, divides, ddof
        self.title, self.dtype = "means" if divides else "sums", masks.with_flag(dtype)
        self.zero = np.complex128(0) if is_complex else np.float64(0)
        self.partial_bytes = 8 + 2 * self.zero.itemsize

    def nothing(self) -> list[Any]:
        return [self.zero, self.zero, np.int64(0)]

    def of_tile(self, tile: Block) -> list[Any]:
        if tile.dtype.kind == "c":
            pairs = zip(self.of_tile(tile.real), self.of_tile(tile.imag), strict=True)
            return [np.stack(pair, -1).view(np.complex128)[..., 0] for pair in pairs]
        if tile.dtype.kind != "f":  # the sums of a tile's 32-bit words are exact in a float
            if tile.itemsize < 8:
                return [tile.sum(self.axes, np.int64).astype(float), 0.0]
            high, low = (tile >> 32).sum(self.axes) * _WORD, (tile & 0xFFFFFFFF).sum(self.axes)
            return [high, low.astype(float)]
        # Rump, Ogita and Oishi's extraction (2008): adding and subtracting a large power of two
        # leaves a multiple of its last bit, and those add up with no rounding in any order.
        largest = np.abs(tile).max(self.axes, keepdims=True).astype(float)
        scale = np.ldexp(2.0 * _TILE, np.frexp(largest)[1])
        scale = np.where(np.isfinite(scale) & np.isfinite(largest), scale, 0)
        wide = tile.astype(float)
        high = wide + scale
        high -= scale
        low = np.subtract(wide, high, out=wide).sum(self.axes)
        return [high.sum(self.axes), np.where(np.isnan(low), 0, low)]

    def merge(self, one: list[Any], other: list[Any]) -> list[Any]:
        high, error = _two_sum(one[0], other[0])
        return [*_two_sum(high, error + one[1] + other[1]), one[2] + other[2]]

    def values(self, total: list[Block]) -> Block:
        high, low, count = total
        if self.divides:
            return np.where(count > self.ddof, high / (count - self.ddof), np.nan).astype(
                self.result
            )
        if self.result.kind not in "iu":
            return high.astype(self.result)
        upper = np.floor(high / _WORD)
        carry, lower = np.divmod(high - upper * _WORD + low, _WORD)
        upper, bounds = upper + carry, np.iinfo(self.result)
        exact = (upper.astype(np.int64) << 32 | lower.astype(np.int64)).astype(self.result)
        if ((upper < bounds.min >> 32) | (upper > bounds.max >> 32)).any():
            raise ArgumentError(
                f"a sum is beyond what {self.result} holds; give dtype=float, or use mean"
            )
        return exact


class _IntegerSum(_Sum):
    """A sum that int64 holds, and that so needs no compensation."""

    def nothing(self) -> list[Any]:
        return [np.int64(0), np.int64(0)]

    def of_tile(self, tile: Block) -> list[Any]:
        return [tile.sum(self.axes, np.int64)]

    def merge(self, one: list[Any], other: list[Any]) -> list[Any]:
        return [one[0] + other[0], one[1] + other[1]]

    def values(self, total: list[Block]) -> Block:
        exact, count = total
        if self.result.kind in "iu" and not self.divides:
            return exact.astype(self.result)
        return super().values([exact.astype(float), np.zeros(()), count])


def _two_sum(one: Any, other: Any) -> tuple[Any, Any]:
    """Knuth's: a rounded sum, and exactly what the rounding lost."""
    rounded = one + other
    part = rounded - one
    lost = (one - (rounded - part)) + (other - part)
    return rounded, np.where(np.isfinite(lost), lost, 0)
