"""The MAD and sigma clipping of sorted slices, which have NaN last. See `backends/robust.py`.

What is left of a slice is always a run of it, from `low` up to `high`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.simd.compiler import compiled, inlined

Row = NDArray[Any]


def mad(ordered: NDArray[Any]) -> NDArray[Any]:
    out = np.empty(len(ordered), ordered.dtype)
    kernel = compiled(_mads, f"const {out.dtype}[:, :]", str(out.dtype), f"{out.dtype}[::1]")
    kernel(ordered, 0.5, out)
    return out


def clipped(ordered: NDArray[Any], *how: Any) -> NDArray[np.float64]:
    out = np.empty((3, len(ordered)))
    arguments = "float64", "float64", "int64", "float64", "boolean", "float64[:, ::1]"
    kernel: Any = compiled(_clip, f"const {ordered.dtype}[:, :]", *arguments)
    kernel(ordered, *how, out)
    return out


@inlined
def _mean_of(lower: Any, upper: Any, half: Any) -> Any:
    """In the precision of `half`, which is 0.5."""
    mean = (lower * (half + half) + upper) * half
    return lower * half + upper * half if math.isinf(mean) else mean


@inlined
def _median(row: Row, low: int, high: int, half: Any) -> Any:
    return _mean_of(row[np.uint64(low + high - 1) >> 1], row[np.uint64(low + high) >> 1], half)


@inlined
def _mad(row: Row, low: int, high: int, centre: Any, half: Any) -> Any:
    """The values nearest the centre are a run, whose start is found by bisection."""
    size = (high - low + 1) >> 1
    start, choices = low, high - low - size + 1
    while choices > 1:
        step = choices >> 1
        last = start + step - 1
        start += step * (centre - row[np.uint64(last)] > row[np.uint64(last + size)] - centre)
        choices -= step
    lower = max(abs(row[np.uint64(start)] - centre), abs(row[np.uint64(start + size - 1)] - centre))
    if (high - low) & 1:
        return lower
    before = abs(row[start - 1 if start > low else start + size] - centre)
    after = abs(row[start + size if start + size < high else start - 1] - centre)
    return _mean_of(lower, min(before, after), half)


def _mads(ordered: NDArray[Any], half: Any, out: NDArray[Any]) -> None:
    """Kernel."""
    for number in range(len(out)):
        row, high = ordered[number], ordered.shape[1]
        while high and math.isnan(row[high - 1]):
            high -= 1
        out[number] = np.nan
        if high:
            centre = _median(row, 0, high, half)
            if math.isfinite(centre):
                out[number] = _mad(row, 0, high, centre, half)


@inlined
def _sums(row: Row, low: int, high: int) -> tuple[float, float, float]:
    """The median, the sum of the distances from it, and the count times the standard deviation.

    The mean is within a standard deviation of the median, so the subtraction loses a bit at most.
    With whole numbers nothing is rounded, so a value that is exactly on a bound stays.
    """
    centre, first, second = _median(row, low, high, 0.5), 0.0, 0.0
    for at in range(np.uint64(low), np.uint64(high)):
        distance = row[at] - centre
        first += distance
        second += distance * distance
    square = (high - low) * second - first * first
    return centre, first, 0.0 if square < 0 else math.sqrt(square)


@inlined
def _within(row: Row, low: int, high: int, least: float, most: float) -> tuple[int, int]:
    while low < high and row[np.uint64(low)] < least:
        low += 1
    while low < high and row[np.uint64(high - 1)] > most:
        high -= 1
    return low, high


def _clip(
    ordered: NDArray[Any],
    sigma_lower: float,
    sigma_upper: float,
    rounds: int,
    mad_scale: float,
    readmits: bool,
    out: NDArray[np.float64],
) -> None:
    """Kernel. The spread is the MAD times `mad_scale`, or if that is 0 the standard deviation."""
    for number in range(len(ordered)):
        row, end = ordered[number], ordered.shape[1]
        while end and not row[end - 1] < np.inf:
            end -= 1
        start, _ = _within(row, 0, end, -np.finfo(np.float64).max, np.inf)
        low, high, left = start, end, rounds
        while low < high:
            centre, first, scaled = _sums(row, low, high)
            if not left:
                break
            below, above = sigma_lower * scaled / (high - low), sigma_upper * scaled / (high - low)
            if mad_scale:
                spread = _mad(row, low, high, centre, 0.5) * mad_scale
                below, above = sigma_lower * spread, sigma_upper * spread
            kept = _within(row, low, high, centre - below, centre + above)
            left = 0 if kept == (low, high) else left - 1
            if readmits and not left:
                kept = _within(row, start, end, centre - below, centre + above)
            if kept == (low, high):
                break
            low, high = kept
        if low < high:
            out[0, number], out[1, number] = centre + first / (high - low), centre
            out[2, number] = scaled / (high - low)
        else:
            out[0, number] = out[1, number] = out[2, number] = np.nan
