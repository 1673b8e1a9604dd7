"""Dividing a block into tiles, in the form that backends take."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.ops.percentiles.request import ranked_dtype

Mask = NDArray[np.bool_] | None


def boxes(shape: Sequence[int], size: int) -> Iterator[tuple[slice, ...]]:
    """Divide a non-empty `shape` into boxes of at most `size` elements, in C order."""
    spans = []
    for extent in reversed(shape):
        step = min(extent, size)
        spans.append([slice(start, start + step) for start in range(0, extent, step)])
        size = max(1, size // extent)
    return itertools.product(*reversed(spans))


def unmasked(array: NDArray[Any], where: Mask) -> tuple[NDArray[Any], Mask]:
    """Split off a masked array's mask, and join it to `where`, at the array's shape."""
    if where is not None and type(where) is not np.ndarray:
        where = np.ma.filled(where, False)
    mask = np.ma.getmask(array) if type(array) is not np.ndarray else None
    if isinstance(mask, np.ndarray):
        where = ~mask if where is None else where & ~mask
    elif mask:
        where = np.array(False)
    return np.asarray(array), None if where is None else np.broadcast_to(where, array.shape)


def rankable(values: NDArray[Any]) -> NDArray[Any]:
    """`values` as backends need them: real, native, aligned and with a contiguous axis."""
    if values.dtype.kind == "c":
        with np.errstate(over="ignore", invalid="ignore"):
            return np.abs(values)
    dtype = ranked_dtype(values.dtype)
    steps = [step for step, size in zip(values.strides, values.shape, strict=True) if size > 1]
    if values.dtype == dtype and values.flags.aligned and values.itemsize in steps:
        return values
    return values.astype(dtype, order="C")


def unrepeated(array: NDArray[Any]) -> NDArray[Any]:
    """`array` with length 1 along the axes over which it was broadcast."""
    return array[(*(slice(None) if step else slice(1) for step in array.strides), ...)]
