"""Selection in large windows with two axes, for values of one byte, by histograms of columns.

A byte is a coarse digit and a fine one, of 16 levels each. Each column has a histogram of its
coarse digits, and for each of those a histogram of the fine ones. Histograms are cumulative, so
the digit at a rank is the number of counts that do not exceed the rank. A window's histogram is the
sum of its columns', and moves on by one column that enters and one that leaves. This much is from
Perreault and Hébert, "Median filtering in constant time" (2007).

Here a stretch of windows first gets all its coarse digits. Each digit that occurs then has one
sweep for the fine digits, so that no branch depends on a single pixel.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from daskproc.backends.simd import vector as v
from daskproc.backends.simd.compiler import aligned, compiled, inlined
from daskproc.backends.simd.keying import Lanes, Pointer
from daskproc.backends.windows.geometry import Places, Ranks, Shape, offsets, result_shape

_LEVELS = 16
_STRETCH = 256  # windows. Longer stretches meet more coarse digits; shorter ones start more sweeps.
_STEPS = np.triu(np.ones((_LEVELS, _LEVELS), np.int8)).ravel()  # the histogram of each one digit


def select(values: NDArray[Any], window: Shape, ranks: Ranks) -> NDArray[Any]:
    """See `backends.windows.Select`. Two sides of the window are from 2 to 255, and the rest 1."""
    shape = result_shape(values.shape, window)
    down, across = (axis for axis, length in enumerate(window) if length > 1)
    planes = tuple(1 if axis in (down, across) else size for axis, size in enumerate(shape))
    kernel = compiled(
        _filter_planes,
        *("const uint8[::1]", "int64", "const int32[:, ::1]", *("const int64[::1]",) * 2),
        *("const int64[:, ::1]", "const int8[::1]", "int8[:, ::1]", "int16[:, ::1]"),
        "uint8[:, ::1]",
    )
    axes = []
    for axis in (down, across):
        steps = math.prod(values.shape[axis + 1 :]), math.prod(shape[axis + 1 :])
        axes.append((window[axis], shape[axis], *steps))
    out = np.empty((len(ranks.wanted), math.prod(shape)), np.uint8)
    pitch = _LEVELS * (values.shape[across] + 1) // 64 + 1 | 1  # odd, to spread over cache sets
    kernel(
        values.view(np.uint8).ravel(), 128 if values.dtype.kind == "i" else 0, ranks.wanted,
        offsets(planes, values.shape), offsets(planes, shape), np.array(axes), _STEPS,
        aligned((1 + _LEVELS, 64 * pitch), np.dtype(np.int8)),
        aligned((4, _STRETCH + 32), np.dtype(np.int16)), out,
    )  # fmt: skip
    return out.view(values.dtype)


@v.instruction(lambda histograms, number: v.Vector("int8", _LEVELS))
def _load(builder: Any, histograms: Any, number: Any) -> Any:
    address = builder.bitcast(histograms, ir.VectorType(v.I8, _LEVELS).as_pointer())
    return builder.load(builder.gep(address, [number]), align=1)


@v.instruction(lambda counts: v.Vector("int16", _LEVELS))
def _widened(builder: Any, counts: Any) -> Any:
    return builder.zext(counts, ir.VectorType(ir.IntType(16), _LEVELS))


@v.instruction(lambda counts, rank: "int64")
def _digit_at(builder: Any, counts: Any, rank: Any) -> Any:
    is_below = builder.icmp_unsigned("<=", counts, v.emit_splat(builder, counts.type, rank))
    return builder.ctpop(builder.zext(builder.bitcast(is_below, ir.IntType(_LEVELS)), v.I64))


@inlined
def _count_row(
    row: Pointer, step: int, length: int, sign: int, steps: Pointer, columns: Any, is_leaving: bool
) -> None:
    """Add each element of a row to the histograms of its column, or take it away."""
    coarse = v.pointer_to(columns)
    for x in range(length):
        level = row[x * step] ^ sign
        fine = v.advance(coarse, (1 + (level >> 4)) * columns.shape[1])
        for histograms, digit in ((coarse, level >> 4), (fine, level & 15)):
            counts, change = _load(histograms, x), _load(steps, digit)
            v.store(histograms, x * _LEVELS, counts - change if is_leaving else counts + change)


@inlined
def _sum_of(histograms: Pointer, first: int, count: int) -> Lanes:
    total = _widened(_load(histograms, first))
    for x in range(first + 1, first + count):
        total = total + _widened(_load(histograms, x))
    return total


@inlined
def _select_in_stretch(
    coarse: Pointer, pitch: int, width: int, size: int, ranks: Pointer, rank_step: int, work: Any
) -> None:
    """Put the levels at `ranks` of `size` windows in `work[0]`. Its other rows are scratch."""
    levels, digits, rests = v.pointer_to(work[0]), v.pointer_to(work[1]), v.pointer_to(work[2])
    firsts = v.pointer_to(work[3])
    lasts, below = v.advance(firsts, _LEVELS), v.advance(firsts, 3 * _LEVELS - 1)
    below[0] = 0
    for digit in range(_LEVELS):
        lasts[digit] = -1
    counts = _sum_of(coarse, 0, width - 1)
    for x in range(size):
        counts = counts + _widened(_load(coarse, x + width - 1))
        rank = ranks[x * rank_step]
        digit = _digit_at(counts, rank)
        v.store(below, 1, counts)
        digits[x], rests[x], lasts[digit] = digit, rank - below[digit], x
        counts = counts - _widened(_load(coarse, x))
    for x in range(size - 1, -1, -1):
        firsts[digits[x]] = x
    for digit in range(_LEVELS):
        if lasts[digit] < 0:
            continue
        fine = v.advance(coarse, (1 + digit) * pitch)
        counts = _sum_of(fine, firsts[digit] + 0, width - 1)
        for x in range(firsts[digit] + 0, lasts[digit] + 1):
            counts = counts + _widened(_load(fine, x + width - 1))
            # Windows with another coarse digit write to a spare place.
            place = x if digits[x] == digit else _STRETCH
            levels[place] = digit * _LEVELS + _digit_at(counts, rests[x])
            counts = counts - _widened(_load(fine, x))


def _filter_planes(
    values: NDArray[np.uint8],
    sign: int,
    ranks: NDArray[np.int32],
    starts: Places,
    corners: Places,
    axes: Places,
    digit_steps: NDArray[np.int8],
    columns: NDArray[np.int8],
    work: NDArray[np.int16],
    out: NDArray[np.uint8],
) -> None:
    """Kernel. A plane begins at a start in `values`, and at a corner in each row of `out`.

    `axes` has, for down and across: the window's length, the number of windows, and the steps in
    `values` and in `out`. A value's level is `value ^ sign`. The first row of `columns` has the
    coarse histograms, and the others the fine ones.
    """
    height, rows, down, out_down = axes[0, 0], axes[0, 1], axes[0, 2], axes[0, 3]
    width, count, across, out_across = axes[1, 0], axes[1, 1], axes[1, 2], axes[1, 3]
    steps, levels, length = v.pointer_to(digit_steps), v.pointer_to(work), count + width - 1
    rank_step = 1 if ranks.shape[1] > 1 else 0
    for plane in range(len(starts)):
        source = v.advance(v.pointer_to(values), starts[plane])
        for index in range(columns.size):
            v.pointer_to(columns)[index] = 0
        for y in range(1 - height, rows):
            entering = v.advance(source, (y + height - 1) * down)
            _count_row(entering, across, length, sign, steps, columns, False)
            if y < 0:
                continue
            for k in range(len(out)):
                for first in range(0, count, _STRETCH):
                    size = min(_STRETCH, count - first)
                    place = corners[plane] + y * out_down + first * out_across
                    _select_in_stretch(
                        v.advance(v.pointer_to(columns), first * _LEVELS), columns.shape[1],
                        width, size, v.advance(v.pointer_to(ranks[k]), place * rank_step),
                        out_across * rank_step, work,
                    )  # fmt: skip
                    target = v.advance(v.pointer_to(out[k]), place)
                    for x in range(size):
                        target[x * out_across] = levels[x] ^ sign
            _count_row(v.advance(source, y * down), across, length, sign, steps, columns, True)
