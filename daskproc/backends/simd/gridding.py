"""Gridding: spreading lines of complex samples, which fan out from one point, onto a square grid.

Each sample is shared among the 5 x 5 grid points around it, with weights from a table. Five
neighbours in a row always lie within two aligned groups of four, so a sample is added with whole,
aligned vectors, and the next sample can read what this one wrote without waiting for the cache.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from daskproc.backends.simd import vector as v
from daskproc.backends.simd.compiler import aligned, compiled

WIDTH = 5  # grid points that a sample reaches along each axis

_STEP_BITS = 11  # the table has 2**11 entries for each step of the grid
_FRACTION_BITS = 32  # positions are integers, with so many bits after the point
_ENTRY = 16  # floats in an entry: each weight twice, for a complex number, and then zeros
_GROUP = ir.VectorType(ir.FloatType(), 8)  # four complex numbers
_RUN = 32  # samples of one line at a time. The next line then finds the grid in the cache.
# The weights are the "exponential of a semicircle" (Barnett, Magland and af Klinteberg, 2019).
# This steepness suits a grid that is 1.25 times as fine as the image needs.
_STEEPNESS = 0.97 * np.pi * (1 - 1 / 2.5) * WIDTH


def spread(
    lines: NDArray[np.complex64],
    steps: NDArray[np.float64],
    origin: tuple[int, int],
    grid: NDArray[np.complex64],
) -> None:
    """Add sample `k` of line `n` to the grid around the (row, column) `origin + k * steps[n]`.

    Both complex arrays are C-ordered. All samples must lie 8 points inside the grid, which is
    fastest if its rows start on multiples of 32 bytes.
    """
    kernel = compiled(
        _spread,
        *("const float32[:, ::1]", "const int64[:, ::1]", "int64", "int64"),
        *("const float32[::1]", "float32[:, ::1]"),
    )
    # Half a table entry rounds to the nearest. The rest leads to the first point that is reached.
    lead = 0.5 / 2**_STEP_BITS + 1 - WIDTH / 2
    row, column = (round((place + lead) * 2**_FRACTION_BITS) for place in origin)
    whole_steps = np.rint(steps * 2**_FRACTION_BITS).astype(np.int64, order="C")
    kernel(lines.view(np.float32), whole_steps, row, column, _table(), grid.view(np.float32))


def response(frequencies: NDArray[np.float64]) -> NDArray[np.float64]:
    """The factor by which spreading scales the grid's transform, at these cycles per grid point."""
    nodes, shares = np.polynomial.legendre.leggauss(8 * WIDTH)
    distances = nodes * (WIDTH / 2)
    waves = np.cos(2 * np.pi * np.outer(frequencies, distances))
    return (waves * (_weight(distances) * shares * (WIDTH / 2))).sum(axis=1)


def _weight(distances: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.exp(_STEEPNESS * (np.sqrt(np.maximum(1 - (distances / (WIDTH / 2)) ** 2, 0)) - 1))


@cache
def _table() -> NDArray[np.float32]:
    """An entry of zeros, and then one for each place of a sample between two grid points."""
    fractions = np.arange(2**_STEP_BITS)[:, None] / 2**_STEP_BITS
    table = aligned((1 + 2**_STEP_BITS, _ENTRY), np.dtype(np.float32))
    table[...] = 0
    weights = _weight(np.arange(WIDTH) + 1 - WIDTH / 2 - fractions)
    table[1:, : 2 * WIDTH] = np.repeat(weights, 2, axis=1)
    return table.ravel()


@v.instruction(lambda corner, pitch, sample, across, down: "none")
def _add_sample(builder: Any, corner: Any, pitch: Any, sample: Any, across: Any, down: Any) -> None:
    """Add `sample` times 16 weights `across` to 5 rows from `corner`, each with its weight `down`.

    Products are rounded before they are added, so every processor gives the same bits.
    """

    def address(pointer: Any, index: Any, kind: Any) -> Any:
        return builder.bitcast(builder.gep(pointer, [index]), kind.as_pointer())

    def repeated(pointer: Any, index: int) -> Any:
        """The two floats at `index`, four times over."""
        pair = builder.load(address(pointer, v.I64(index), v.I64), align=4)
        return builder.bitcast(v.emit_splat(builder, ir.VectorType(v.I64, 4), pair), _GROUP)

    value, starts = repeated(sample, 0), (v.I64(0), v.I64(_GROUP.count))
    groups = [
        builder.fmul(value, builder.load(address(across, start, _GROUP), align=4))
        for start in starts
    ]
    for row in range(WIDTH):
        weight = repeated(down, 2 * row)
        first = builder.gep(corner, [builder.mul(pitch, v.I64(row))])
        for start, group in zip(starts, groups, strict=True):
            target = address(first, start, _GROUP)
            total = builder.fadd(builder.load(target, align=4), builder.fmul(group, weight))
            builder.store(total, target, align=4)


def _spread(
    lines: Any, steps: Any, first_row: int, first_column: int, table: Any, grid: Any
) -> None:
    """Kernel. Complex numbers are pairs of floats, and positions are in fixed point."""
    points, pitch, count = v.pointer_to(grid), grid.shape[1], lines.shape[1] // 2
    entries = v.advance(v.pointer_to(table), _ENTRY)
    to_entry, last_entry = _FRACTION_BITS - _STEP_BITS, (1 << _STEP_BITS) - 1
    for start in range(0, count, _RUN):
        for line in range(len(lines)):
            samples = v.advance(v.pointer_to(lines), line * lines.shape[1])
            row_step, column_step = steps[line, 0], steps[line, 1]
            row, column = first_row + start * row_step, first_column + start * column_step
            for number in range(start, min(start + _RUN, count)):
                top, left = row >> _FRACTION_BITS, column >> _FRACTION_BITS
                # Reading an entry early takes zeros from the one before, up to the group's start.
                early = left & 3
                _add_sample(
                    v.advance(points, top * pitch + 2 * (left - early)),
                    pitch,
                    v.advance(samples, 2 * number),
                    v.advance(entries, (column >> to_entry & last_entry) * _ENTRY - 2 * early),
                    v.advance(entries, (row >> to_entry & last_entry) * _ENTRY),
                )
                row += row_step
                column += column_step
