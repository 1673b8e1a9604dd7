"""Bilinear interpolation of an image at given places."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.simd.compiler import compiled

Floats = NDArray[np.float32]


def interpolate(image: Floats, first_row: int, rows: Floats, columns: Floats, out: Floats) -> None:
    """Fill `out` with the values at some places, of which none lies outside `image`.

    `image` holds the rows from `first_row` on of the picture that the places refer to.
    """
    given = "const float32[:, ::1]"
    kernel = compiled(_interpolate, given, "int64", given, given, "float32[:, ::1]")
    kernel(image, first_row, rows, columns, out)


def _interpolate(image: Any, first_row: int, rows: Any, columns: Any, out: Any) -> None:
    """Kernel. A pixel without weight is not looked at, so NaN spreads no further than it must."""
    one = np.float32(1)
    for line in range(len(out)):
        for pixel in range(out.shape[1]):
            y, x = rows[line, pixel], columns[line, pixel]
            down, across = y - np.floor(y), x - np.floor(x)
            top, left = np.uint64(np.int64(y) - first_row), np.uint64(np.int64(x))
            bottom, right = top + np.uint64(down > 0), left + np.uint64(across > 0)
            upper = image[top, left] * (one - across) + image[top, right] * across
            lower = image[bottom, left] * (one - across) + image[bottom, right] * across
            out[line, pixel] = upper * (one - down) + lower * down
