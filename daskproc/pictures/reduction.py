"""Bringing a frame down to the size of a screen, without hiding what is wrong with it."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends import BackendChoice
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.ops.percentiles.block import reduce_block
from daskproc.ops.percentiles.request import make_request

# The colours of values that no colour scale can show. A later one is drawn over an earlier one.
MARKS = {"masked": "#9a7b2d", "NaN": "#e535ab", "+inf": "#ff5a1f", "-inf": "#00c2ff"}


def marked(frame: Any) -> dict[str, NDArray[np.bool_]]:
    """For each kind of mark that occurs in `frame`, such as NaN, tell where it does."""
    values, found = drawable(frame), {"masked": np.ma.getmask(frame)}
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        found["NaN"] = np.isnan(values) & ~found["masked"]
        found |= {"+inf": values == np.inf, "-inf": values == -np.inf}
    return {name: np.asarray(flags) for name, flags in found.items() if flags.any()}


def drawable(frame: Any) -> NDArray[Any]:
    """`frame` as plain real numbers: amplitudes if it is complex, and NaN where it is masked."""
    values = np.ma.getdata(frame, subok=False)
    if values.dtype.kind not in "biufc":
        raise ArgumentTypeError(
            f"cannot draw elements of type {values.dtype}; they must be numbers"
        )
    if values.dtype.kind == "c":
        values = np.abs(values)
    elif values.dtype.kind == "b":
        values = values.view(np.uint8)
    return np.where(frame.mask, np.nan, values) if np.ma.is_masked(frame) else values


def finite_values(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind != "f":
        return values.ravel()
    finite = np.isfinite(values)
    return values.ravel() if finite.all() else values[finite]


def check_contrast(percentiles: Any) -> None:
    pair = np.asarray(percentiles)
    if not (pair.shape == (2,) and pair.dtype.kind in "iuf" and 0 <= pair[0] < pair[1] <= 100):
        raise ArgumentError(
            f"contrast is two percentiles from 0 to 100, the lower first, not {percentiles!r}"
        )


def contrast_limits(
    finite: NDArray[Any], percentiles: tuple[float, float], log: bool = False
) -> tuple[float, float]:
    """The values for the two ends of the colour scale. They always differ.

    A logarithmic scale takes its percentiles from the positive values alone.
    """
    if log:
        finite = finite[finite > 0]
    if not finite.size:
        return (1.0, 10.0) if log else (0.0, 1.0)
    request = make_request(finite.dtype, percentiles, 100, "nearest", skip_nan=False)
    axes, choice = tuple(range(finite.ndim)), BackendChoice("auto", finite.size)
    low, high = map(float, reduce_block(finite, None, axes, request, choice))
    if low == high:  # sparse counts: nearly everything is background
        low, high = float(finite.min()), float(finite.max())
    if low == high and log:
        return max(low / 2, math.ulp(0)), min(high * 2, sys.float_info.max)
    if low == high:
        margin = max(0.5, abs(low) * 1e-6)
        return max(low - margin, -sys.float_info.max), min(high + margin, sys.float_info.max)
    return low, high


def logarithm(values: Any) -> NDArray[np.float64]:
    """To base ten. Zero and negative values, which lie below any such scale, give -inf."""
    with np.errstate(divide="ignore"):
        return np.log10(np.maximum(values, 0), dtype=float)


def off_the_log_scale(finite: NDArray[Any], is_image: bool) -> list[str]:
    """A remark on the values that a logarithmic scale cannot show, if there are any."""
    count = np.count_nonzero(finite <= 0)
    fate = "drawn in the lowest colour" if is_image else "left out"
    return [f"{count:,} zero or negative, {fate}"] if count else []


def run_length(size: int, most: int) -> int:
    """Return how many of `size` elements must share a point for there to be at
    most `most` points."""
    return max(1, math.ceil(size / most))


def binning(shape: tuple[int, ...], aspect: float, longest: int) -> tuple[int, ...]:
    """How many rows and columns share a pixel, in a picture whose longer side is `longest`."""
    sides = (longest * min(aspect, 1), longest / max(aspect, 1))
    return tuple(run_length(size, round(side)) for size, side in zip(shape, sides, strict=True))


def binned(image: NDArray[Any], steps: tuple[int, ...]) -> NDArray[np.float64]:
    """Average boxes of the shape `steps`.

    One NaN or infinity decides its box, so that it is seen.
    """
    for step in steps:
        boxes = math.ceil(len(image) / step)
        total = np.zeros((boxes, image.shape[1]))
        # Doubles are scaled before the sum, which could otherwise overflow into a false infinity.
        is_wide = image.dtype.itemsize >= 8
        with np.errstate(invalid="ignore"):
            for offset in range(min(step, len(image))):
                rows = image[offset::step]
                total[: len(rows)] += np.multiply(rows, 1 / step, dtype=float) if is_wide else rows
        if not is_wide:
            total /= step
        total[-1] *= step / (len(image) - (boxes - 1) * step)
        image = total.T
    return image


def envelope(line: NDArray[Any], step: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The least and greatest finite value in each run of `step`; NaN for a run that has none."""
    finite = np.where(np.isfinite(line), line.astype(np.float64), np.nan)
    starts = np.arange(0, len(line), step)
    return np.fmin.reduceat(finite, starts), np.fmax.reduceat(finite, starts)


def plain(line: NDArray[np.float64]) -> list[float | None]:
    """Convert `line` to a list for JSON, with None in place of NaN and infinity."""
    return np.ma.masked_invalid(line).tolist()


def marked_runs(flags: NDArray[np.bool_], step: int) -> NDArray[np.intp]:
    return np.unique(np.flatnonzero(flags) // step)
