"""The MAD of sorted slices with one in each lane, for `lanewise`. Vectors hold the bits of floats.

The values nearest the median are a run of the sorted slice. So the distance of any rank is the
least, over all runs of that many values, of the distance to the run's further end.
"""

from __future__ import annotations

import math
from typing import Any

from llvmlite import ir

from daskproc.backends.simd import vector as v
from daskproc.backends.simd.compiler import inlined
from daskproc.backends.simd.keying import FLOATS, Lanes, Pointer, emit_magnitude, top_key


def _floats(builder: Any, bits: Any) -> Any:
    return builder.bitcast(bits, ir.VectorType(FLOATS[bits.type.element.width], bits.type.count))


def _emit_is_finite(builder: Any, floats: Any) -> Any:
    return builder.fcmp_ordered("==", builder.fsub(floats, floats), ir.Constant(floats.type, 0))


@v.instruction(lambda bits: v.Mask(bits.lanes))
def _is_nan(builder: Any, bits: Any) -> Any:
    return builder.fcmp_unordered("uno", *[_floats(builder, bits)] * 2)


@v.instruction(lambda test, bits: bits)
def _if_finite(builder: Any, test: Any, bits: Any) -> Any:
    """`bits`, or NaN where `test` is not finite."""
    floats, is_finite = _floats(builder, bits), _emit_is_finite(builder, _floats(builder, test))
    chosen = builder.select(is_finite, floats, ir.Constant(floats.type, math.nan))
    return builder.bitcast(chosen, bits.type)


@v.instruction(lambda one, other: one)
def _midpoint(builder: Any, one: Any, other: Any) -> Any:
    left, right = _floats(builder, one), _floats(builder, other)
    half = ir.Constant(left.type, 0.5)
    mean = builder.fmul(builder.fadd(left, right), half)
    of_huge = builder.fadd(builder.fmul(left, half), builder.fmul(right, half))
    return builder.bitcast(builder.select(_emit_is_finite(builder, mean), mean, of_huge), one.type)


@v.instruction(lambda one, other: one)
def _distance(builder: Any, one: Any, other: Any) -> Any:
    """Distances sort as their bits do, and NaN's last."""
    difference = builder.fsub(_floats(builder, one), _floats(builder, other))
    return emit_magnitude(builder, builder.bitcast(difference, one.type))


@v.instruction(lambda numbers: numbers)
def _halved(builder: Any, numbers: Any) -> Any:
    return builder.lshr(numbers, ir.Constant(numbers.type, 1))


@inlined
def _distance_at(column: Pointer, length: int, centre: Lanes, rank: int) -> Lanes:
    width, least = v.lanes(column), v.splat(column, top_key(column))
    for first in range(0, (length - rank) * width, width):
        low, high = v.load(column, first), v.load(column, first + rank * width)
        least = v.minimum(least, v.maximum(_distance(low, centre), _distance(high, centre)))
    return least


@inlined
def _middle(column: Pointer, length: int, counts: Lanes, centre: Lanes, is_spread: bool) -> Lanes:
    """Each lane's median: of its values, or of their distances from `centre`."""
    lower, upper = _halved(counts - v.splat(column, 1)), _halved(counts)
    low = high = centre
    rank, past = v.lane_min(lower), v.splat(column, length)
    while rank < length:  # this visits only the few ranks that some lane wants
        here = v.splat(column, rank)
        if is_spread:
            found = _distance_at(column, length, centre, rank)
        else:
            found = v.load(column, rank * v.lanes(column))
        low, high = v.where(lower == here, found, low), v.where(upper == here, found, high)
        rank = v.lane_min(v.where(here < lower, lower, v.where(here < upper, upper, past)))
    return _midpoint(low, high)


@inlined
def mad(column: Pointer, length: int) -> Lanes:
    """Compute the MAD of `length` sorted vectors, leaving out NaN. See `backends.robust.mad`."""
    nans, last = v.splat(column, 0), length - 1
    while last and not v.all_of(~_is_nan(v.load(column, last * v.lanes(column)))):
        nans, last = v.tally(nans, _is_nan(v.load(column, last * v.lanes(column)))), last - 1
    counts = v.splat(column, length) - nans
    centre = _middle(column, length, counts, counts, False)
    return _if_finite(centre, _middle(column, length, counts, centre, True))
