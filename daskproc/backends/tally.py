"""Counts, extremes and exact sums of the rows of a block.

Nothing is rounded: the sums are integers of whatever length they need. So tallies merge in any
order, and NumPy and the kernel agree, to the bit.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends import is_kernel_job

# The columns of `Tally.counts`. The first two are of finite values.
COUNTED = ("negative", "positive", "nan", "pos_inf", "neg_inf")

# Bits in a limb. For a job too small for a kernel, sums of their products fit an int64.
_LIMB = 21


@dataclass(frozen=True)
class Tally:
    """One entry for each row. Adding two gives the tally of their rows joined end to end."""

    sizes: NDArray[np.int64]
    counts: NDArray[np.int64]  # (rows, len(COUNTED))
    extremes: NDArray[Any]  # (rows, 2): least and greatest finite value, if there is one
    totals: NDArray[np.object_]  # the sum of the finite values, in units of 2**-fraction_bits
    squares: NDArray[np.object_]  # the sum of their squares, in the square of that unit

    def __add__(self, other: Tally) -> Tally:
        least = np.minimum(self.extremes[:, 0], other.extremes[:, 0])
        greatest = np.maximum(self.extremes[:, 1], other.extremes[:, 1])
        return Tally(
            self.sizes + other.sizes,
            self.counts + other.counts,
            np.column_stack([least, greatest]),
            self.totals + other.totals,
            self.squares + other.squares,
        )

    @staticmethod
    def stacked(tallies: Sequence[Tally]) -> Tally:
        """The rows of all of `tallies`, one after another."""
        columns = zip(*(vars(tally).values() for tally in tallies), strict=True)
        return Tally(*map(np.concatenate, columns))

    def moments(self) -> NDArray[np.float64]:
        """The (rows, 2) means and standard deviations of the finite values; NaN without any."""
        unit = fraction_bits(self.extremes.dtype)
        finite = (self.sizes - self.counts[:, COUNTED.index("nan") :].sum(axis=1)).tolist()
        rows = zip(finite, self.totals.tolist(), self.squares.tolist(), strict=True)
        return np.array([_moments(*row, unit) for row in rows]).reshape(-1, 2)


def _moments(count: int, total: int, squares: int, unit: int) -> tuple[float, float]:
    if not count:
        return math.nan, math.nan
    # The variance may be past what a float holds, so its root is taken in integers, to 96 bits.
    spread = count * squares - total * total
    shift = spread.bit_length() // 2 - 96
    root = math.isqrt(spread >> 2 * shift if shift > 0 else spread << -2 * shift)
    return total / (count << unit), math.ldexp(root / count, shift - unit)


def fraction_bits(dtype: np.dtype[Any]) -> int:
    """Every value of `dtype` is a whole multiple of 2**-fraction_bits."""
    return np.finfo(dtype).nmant - np.finfo(dtype).minexp if dtype.kind == "f" else 0


def tally_rows(values: NDArray[Any], sizes: NDArray[np.int64], job_size: int) -> Tally:
    """Tally rows of `sizes` that lie end to end in `values`. The whole job has `job_size` elements.

    `values` is contiguous, aligned and native-endian, of integers, float32 or float64.
    """
    dtype = values.dtype
    counts = np.zeros((len(sizes), len(COUNTED)), np.int64)
    extremes = np.empty((len(sizes), 2), dtype)
    is_float = dtype.kind == "f"
    extremes[:] = (np.inf, -np.inf) if is_float else (np.iinfo(dtype).max, np.iinfo(dtype).min)
    fill = _with_kernel if is_kernel_job(job_size) else _with_numpy
    return Tally(sizes, counts, extremes, *fill(values, sizes, counts, extremes))


def _with_kernel(
    values: NDArray[Any], sizes: NDArray[np.int64], counts: NDArray[Any], extremes: NDArray[Any]
) -> tuple[NDArray[np.object_], NDArray[np.object_]]:
    from daskproc.backends.simd import moments
    from daskproc.backends.simd.compiler import compiled

    dtype, is_float = values.dtype, values.dtype.kind == "f"
    kernel = compiled(
        moments.tally_floats if is_float else moments.tally_integers,
        *(f"const {dtype}[::1]", "const int64[::1]"),
        *("int64[:, ::1]", f"{dtype}[:, ::1]", "int64[:, ::1]", "int64[:, ::1]"),
    )
    bits = fraction_bits(dtype) + np.finfo(dtype).maxexp if is_float else 64
    # The five spare digits take the carries, and additions of three digits at the top.
    totals, squares = (np.zeros((len(sizes), n * bits // 32 + 5), np.int64) for n in (1, 2))
    kernel(values, np.cumsum(sizes), counts, extremes, totals, squares)
    return _long_integers(totals), _long_integers(squares)


def _long_integers(digits: NDArray[np.int64]) -> NDArray[np.object_]:
    rows = digits.astype("<u4").view(f"V{4 * digits.shape[1]}").ravel().tolist()
    return np.array([int.from_bytes(row, "little", signed=True) for row in rows], object)


def _with_numpy(
    values: NDArray[Any], sizes: NDArray[np.int64], counts: NDArray[Any], extremes: NDArray[Any]
) -> tuple[NDArray[np.object_], NDArray[np.object_]]:
    rows = len(sizes)
    owners = np.repeat(np.arange(rows), sizes)
    if not (finite := np.isfinite(values)).all():
        for name, test in (("nan", np.isnan), ("pos_inf", np.isposinf), ("neg_inf", np.isneginf)):
            counts[:, COUNTED.index(name)] = np.bincount(owners[test(values)], minlength=rows)
        values, owners = values[finite], owners[finite]
    filled, starts = _runs(owners, rows)
    counts[filled, 0] = np.add.reduceat(values < 0, starts)
    counts[filled, 1] = np.add.reduceat(values > 0, starts)
    # Adding zero makes -0.0 into 0.0, so that the order of the two does not matter.
    extremes[filled, 0] = np.minimum.reduceat(values, starts) + 0
    extremes[filled, 1] = np.maximum.reduceat(values, starts) + 0
    if values.dtype.kind != "f":
        return _integer_sums(values, owners, rows)

    # Floats of about the same exponent are integers on one scale.
    precision = np.finfo(values.dtype).nmant + 1
    width, unit = 63 - precision, fraction_bits(values.dtype)
    bands = np.maximum(np.frexp(values)[1] + (unit - precision), 0) // width
    totals, squares = np.zeros(rows, object), np.zeros(rows, object)
    for band in np.flatnonzero(np.bincount(bands)).tolist():
        inside, shift = bands == band, band * width
        integers = np.ldexp(values[inside], unit - shift).astype(np.int64)
        total, square = _integer_sums(integers, owners[inside], rows)
        totals += total << shift
        squares += square << 2 * shift
    return totals, squares


def _runs(owners: NDArray[np.intp], rows: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The rows that have any element, and where each starts."""
    edges = np.searchsorted(owners, np.arange(rows + 1))
    filled = np.flatnonzero(np.diff(edges))
    return filled, edges[filled]


def _integer_sums(
    values: NDArray[Any], owners: NDArray[np.intp], rows: int
) -> tuple[NDArray[np.object_], NDArray[np.object_]]:
    limbs = {}
    *lower, top = range(0, min(8 * values.itemsize, 3 * _LIMB), _LIMB)
    for shift in lower:
        limbs[shift] = (values >> shift & (1 << _LIMB) - 1).astype(np.int64)
    limbs[top] = (values >> top).astype(np.int64)

    filled, starts = _runs(owners, rows)
    totals, squares = np.zeros(rows, object), np.zeros(rows, object)
    for shift, limb in limbs.items():
        totals[filled] += np.add.reduceat(limb, starts).astype(object) << shift
    for left, right in itertools.combinations_with_replacement(limbs, 2):
        # The top limb of a uint64 has one more bit, so the sum of its squares needs the sign bit
        # too.
        sums = np.add.reduceat(limbs[left] * limbs[right], starts)
        sums = sums.view(np.uint64) if left == right else sums
        squares[filled] += sums.astype(object) << left + right + (left != right)
    return totals, squares
