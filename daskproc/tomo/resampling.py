"""Moving the pixels of every image in the same way: what distortion, rotation and tilt share."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.ops.masks import Masked
from daskproc.sources import (
    AxisDependency,
    Block,
    Cached,
    Source,
    always,
    compact,
    elementwise,
    same,
    stretch,
)
from daskproc.sources.picks import Box, Positions, as_array, lengths

# From a column of the result's row numbers and a row of its column numbers, to the row and the
# column of the input at which each of those pixels lies.
Origin = Callable[[NDArray[Any], NDArray[Any]], tuple[NDArray[Any], NDArray[Any]]]

_STRIP = 16  # rows whose places are worked out at a time, in the cache


def resampled(stack: Masked, origin: Origin, title: str) -> Masked:
    """The last two axes as float32, interpolated bilinearly. Beyond the edges, those go on.

    A pixel is masked if any is that it draws on.
    """
    *leading, height, width = stack.values.shape
    places = _Places(origin, height, width)
    spans = np.empty((height, 2), np.intp)
    for start in range(0, height, _STRIP):
        rows, _ = places.at(np.arange(start, min(start + _STRIP, height)), np.arange(width))
        spans[start : start + _STRIP] = np.c_[np.floor(rows.min(1)), np.ceil(rows.max(1))]
    kept = Cached(places, f"the places for {title}")
    values = _Resampled(stack.values, kept, spans, title)
    if stack.mask is None:
        return Masked(values)
    mask = compact(stack.mask)
    images = stretch(mask, (*mask.shape[: len(leading)], height, width))
    shares = _Resampled(images, kept, spans, title)
    return Masked(values, stretch(elementwise(np.bool_, [shares], bool), values.shape))


class _Places(Source):
    """For each pixel, the row and the column that it comes from, along a first axis."""

    title = "finding where pixels come from"
    core = (0, 2)

    def __init__(self, origin: Origin, height: int, width: int) -> None:
        self.origin = origin
        self.fixed_bytes = 96 * _STRIP * width
        super().__init__((2, height, width), np.float32)

    def at(self, rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[np.float32]:
        places = np.empty((2, len(rows), len(columns)), np.float32)
        for axis, found in enumerate(self.origin(rows[:, None], columns)):
            # Unlike clip, these two also bring NaN onto the image.
            places[axis] = np.fmin(np.fmax(found, 0), self.shape[1 + axis] - 1)
        return places

    def apply(self, box: Box, *blocks: Block) -> Block:
        result = np.empty(lengths(box), np.float32)
        which, rows, columns = map(as_array, box)
        for start in range(0, len(rows), _STRIP):
            strip = slice(start, start + _STRIP)
            result[:, strip] = self.at(rows[strip], columns)[which]
        return result


class _Resampled(Source):
    is_costly = True

    def __init__(self, images: Source, places: Source, spans: NDArray[np.intp], title: str) -> None:
        """`spans` has the first and the last row that each row of the result draws on."""
        self.title, self.spans = title, spans
        y, x = self.core = images.ndim - 2, images.ndim - 1
        height, width = images.shape[-2:]
        self.fixed_bytes = 4 * height * width * (images.dtype != np.float32)
        rows = AxisDependency((y,), partial(_rows_drawn_on, spans))
        inputs = [
            (images, [*map(same, range(y)), rows, always(range(width))]),
            (places, [always(range(2)), same(y), same(x)]),
        ]
        super().__init__(images.shape, np.float32, inputs)

    def apply(self, box: Box, *blocks: Block) -> Block:
        from daskproc.backends.simd.resampling import interpolate

        result = np.empty(lengths(box), np.float32)
        first_row = _rows_drawn_on(self.spans, box[-2]).start
        rows, columns = map(np.ascontiguousarray, blocks[1])
        for index in np.ndindex(result.shape[:-2]):
            with np.errstate(over="ignore"):
                image = np.ascontiguousarray(blocks[0][index], np.float32)
            interpolate(image, first_row, rows, columns, result[index])
        return result


def _rows_drawn_on(spans: NDArray[np.intp], rows: Positions) -> range:
    if not len(rows):
        return range(0)
    first, last = spans[as_array(rows)].T
    return range(first.min(), last.max() + 1)
