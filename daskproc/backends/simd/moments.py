"""The statistics kernels: counts, extremes and exact sums of each row, in one trip through memory.

A tile is read twice while it is in the first-level cache: for its counts and extremes, and then
for its sums. These are taken in fixed point. Each value is cut into limbs of 26 bits, so that the
products of limbs add up in 64-bit integers without rounding, in whatever order LLVM's vectors
like. A tile's sums then go into a row's long integers, which are arrays of 32-bit digits.

Numba widens narrow integers at every step. The casts let LLVM narrow the lanes again.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from llvmlite import ir

from daskproc.backends.simd.compiler import helper, inlined
from daskproc.backends.simd.vector import instruction

_LIMB = 26
_LIMB_MASK = (1 << _LIMB) - 1
_TILE = 2048  # this many products of two limbs fit an int64
_DIGIT_MASK = (1 << 32) - 1

# The sums of the low, middle and high limbs, and then the sums of their six products.
Sums = tuple[int, int, int, int, int, int, int, int, int]


@inlined
def _plus(sums: Sums, low: Any, middle: Any, high: Any) -> Sums:
    return (
        sums[0] + low,
        sums[1] + middle,
        sums[2] + high,
        sums[3] + low * low,
        sums[4] + low * middle,
        sums[5] + middle * middle,
        sums[6] + low * high,
        sums[7] + middle * high,
        sums[8] + high * high,
    )


@inlined
def _add(digits: Any, value: int, position: int) -> None:
    """Add `value << position`. Digits grow past 32 bits until `_carry`."""
    place, shift = position >> 5, position & 31
    rest = value >> (32 - shift)
    digits[place] += (value << shift) & _DIGIT_MASK
    digits[place + 1] += rest & _DIGIT_MASK
    digits[place + 2] += rest >> 32


@helper
def _deposit(total: Any, squares: Any, sums: Sums, position: int) -> None:
    for limb in range(3):
        _add(total, sums[limb], position + limb * _LIMB)
    # The product of two different limbs occurs twice in a square, so it is added one bit higher.
    places = (0, _LIMB + 1, 2 * _LIMB, 2 * _LIMB + 1, 3 * _LIMB + 1, 4 * _LIMB)
    for product in range(6):
        _add(squares, sums[3 + product], 2 * position + places[product])


@helper
def _carry(digits: Any) -> None:
    """Move each digit's excess up, so that the low halves spell the number in two's complement."""
    for place in range(len(digits) - 1):
        digits[place + 1] += digits[place] >> 32


@inlined
def _integer_sums(tile: Any, limbs: int) -> Sums:
    sums = (0, 0, 0, 0, 0, 0, 0, 0, 0)
    for index in range(len(tile)):
        value = np.int64(tile[index])
        low, middle = value & _LIMB_MASK, (value >> _LIMB) & _LIMB_MASK
        if limbs == 1:
            sums = _plus(sums, value, 0, 0)
        elif limbs == 2:
            sums = _plus(sums, low, np.int64(np.int32(value >> _LIMB)), 0)
        else:
            sums = _plus(sums, low, middle, np.int64(np.int32(tile[index] >> 2 * _LIMB)))
    return sums


def tally_integers(
    values: Any, ends: Any, counts: Any, extremes: Any, totals: Any, squares: Any
) -> None:
    """Row r is `values[ends[r - 1]:ends[r]]`. The outputs are as `backends.tally` describes."""
    for row in range(len(ends)):
        least, greatest = extremes[row, 0], extremes[row, 1]
        for start in range(ends[row - 1] if row else 0, ends[row], _TILE):
            tile = values[start : min(start + _TILE, ends[row])]
            negative = positive = np.int16(0)
            for index in range(len(tile)):
                value = tile[index]
                least, greatest = min(least, value), max(greatest, value)
                negative = np.int16(negative + (value < 0))
                positive = np.int16(positive + (value > 0))
            counts[row, 0] += negative
            counts[row, 1] += positive
            if values.itemsize <= 2:
                sums = _integer_sums(tile, 1)
            elif values.itemsize == 4:
                sums = _integer_sums(tile, 2)
            else:
                sums = _integer_sums(tile, 3)
            _deposit(totals[row], squares[row], sums, 0)
        extremes[row, 0], extremes[row, 1] = least, greatest
        _carry(totals[row])
        _carry(squares[row])


@instruction(lambda value: f"int{value.bitwidth}")
def _bits(builder: Any, value: Any) -> Any:
    return builder.bitcast(value, ir.IntType(32 if value.type == ir.FloatType() else 64))


@instruction(lambda bits: f"float{bits.bitwidth}")
def _float(builder: Any, bits: Any) -> Any:
    return builder.bitcast(bits, ir.FloatType() if bits.type.width == 32 else ir.DoubleType())


@instruction(lambda value, example: example)
def _like(builder: Any, value: Any, example: Any) -> Any:
    """`value` cut down to the integer type of `example`."""
    return builder.trunc(value, example.type)


@inlined
def _power_of_two(exponent: int) -> float:
    """For exponents from -1074 to 1023, and infinity above. `math.ldexp` needs Numba's run time."""
    bits = min(exponent + 1023, 2047) << 52 if exponent >= -1022 else 1 << (exponent + 1074)
    power: float = _float(bits)
    return power


@inlined
def _exponent(value: float) -> int:
    """That of `math.frexp`, for a positive float64. Subnormal numbers all get -1022."""
    exponent: int = (_bits(value) >> 52) - 1022
    return exponent


@inlined
def _survey(tile: Any, counts: Any) -> tuple[float, float, int]:
    """Add to `counts`. Return the finite extremes, and how many are finite and not zero."""
    # Floats are compared by their bits: LLVM will not vectorise a minimum that may meet NaN.
    zero, infinity = tile.dtype.type(0), _bits(tile.dtype.type(np.inf))
    minus_infinity = _like(-infinity, infinity)
    least, greatest = infinity, minus_infinity
    negative = positive = nan = pos_inf = neg_inf = _like(0, infinity)
    for index in range(len(tile)):
        size = _bits(abs(tile[index]))
        key = _like(-size, size) if _bits(tile[index]) < 0 else size
        finite = size < infinity
        least = min(least, key if finite else infinity)
        greatest = max(greatest, key if finite else minus_infinity)
        negative = _like(negative + (tile[index] < zero), key)
        positive = _like(positive + (tile[index] > zero), key)
        nan = _like(nan + (size > infinity), key)
        pos_inf = _like(pos_inf + (key == infinity), key)
        neg_inf = _like(neg_inf + (key == minus_infinity), key)
    negative, positive = _like(negative - neg_inf, nan), _like(positive - pos_inf, nan)
    for column, count in enumerate((negative, positive, nan, pos_inf, neg_inf)):
        counts[column] += count
    low = math.copysign(_float(abs(least)), least)
    high = math.copysign(_float(abs(greatest)), greatest)
    return low, high, negative + positive


@inlined
def _split(value: Any, real: Any) -> tuple[Any, Any]:
    """The whole part of `value`, and the rest moved up by a limb. Both are exact."""
    whole = np.int32(value)
    return np.int64(whole), (value - real(whole)) * real(1 << _LIMB)


@inlined
def _float_sums(
    tile: Any, floor: float, ceiling: float, scale: float, limbs: int
) -> tuple[Sums, Any]:
    """Sum the elements whose magnitude is from `floor` to `ceiling`, and count them."""
    real = tile.dtype.type
    sums, taken = (0, 0, 0, 0, 0, 0, 0, 0, 0), _bits(real(0))
    for index in range(len(tile)):
        value = tile[index]
        inside = (abs(value) >= real(floor)) & (abs(value) <= real(ceiling))
        first, rest = _split((value if inside else real(0)) * real(scale), real)
        second, rest = _split(rest, real)
        if limbs == 2:
            sums = _plus(sums, second, first, 0)
        else:
            sums = _plus(sums, _split(rest, real)[0], second, first)
        taken = _like(taken + inside, taken)
    return sums, taken


@helper
def _largest_below(tile: Any, limit: float) -> float:
    largest = 0
    for index in range(len(tile)):
        size = np.float64(abs(tile[index]))
        largest = max(largest, _bits(size) if size < limit else 0)
    return _float(largest)


def tally_floats(
    values: Any, ends: Any, counts: Any, extremes: Any, totals: Any, squares: Any
) -> None:
    """Do what `tally_integers` does for floats. Sums are in units of the type's smallest number."""
    width, precision, unit = (
        (2 * _LIMB, 24, -149) if values.itemsize == 4 else (3 * _LIMB, 53, -1074)
    )
    for row in range(len(ends)):
        for start in range(ends[row - 1] if row else 0, ends[row], _TILE):
            tile = values[start : min(start + _TILE, ends[row])]
            least, greatest, left = _survey(tile, counts[row])
            extremes[row, 0] = min(extremes[row, 0], least)
            extremes[row, 1] = max(extremes[row, 1], greatest)
            # The limbs hold every bit of the values within 2**25 of the largest. That is nearly
            # always all of them; any smaller ones get further rounds, on a finer scale.
            largest = max(-least, greatest)
            while left > 0 and largest > 0:  # it ends even if another thread edits the tile
                lowest_bit = max(_exponent(np.float64(largest)) - width, unit)
                floor = _power_of_two(lowest_bit + (precision - 1 if lowest_bit > unit else 0))
                scale = _power_of_two(_LIMB - width - lowest_bit)
                if values.itemsize == 4:
                    sums, taken = _float_sums(tile, floor, largest, scale, 2)
                else:
                    sums, taken = _float_sums(tile, floor, largest, scale, 3)
                _deposit(totals[row], squares[row], sums, lowest_bit - unit)
                left -= taken
                largest = _largest_below(tile, floor) if left > 0 else 0.0
        _carry(totals[row])
        _carry(squares[row])
