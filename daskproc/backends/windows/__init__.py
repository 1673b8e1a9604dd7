"""Selection in moving windows: choosing the method that suits a window and a job."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskproc.backends import BackendChoice, is_kernel_job
from daskproc.backends.simd.target import PORTABLE, target
from daskproc.backends.windows import plain
from daskproc.backends.windows.geometry import Ranks, Shape
from daskproc.backends.windows.programs import suits_network

# Given C-ordered integers or floats of up to 64 bits, the (k, windows) values at those ranks, in
# the order of `backends.keys`, for each window that fits.
Select = Callable[[NDArray[Any], Shape, Ranks], NDArray[Any]]

BLOCK_SIZE = 1 << 18  # values at a time, unless the window needs more
_LARGEST_UNROLLED, _SHORTEST_UNROLLED_ROW = 81, 64
# For each size of key in bytes, the side of a window from which `planar` beats a network.
_SHORTEST_PLANAR = {1: math.inf, 2: 21, 4: 16, 8: 14}
_LONGEST_PLANAR = 160
_LEAST_COUNTED = 120  # bytes in a window, from which histograms beat a network
_WINDOWS_PER_VALUE = 64  # a job needs this many windows for each value in one to repay a network


class Method(NamedTuple):
    select: Select
    block_size: int  # the most values to hand over at a time


def method_for(choice: BackendChoice, dtype: np.dtype[Any], window: Shape) -> Method:
    area = math.prod(window)
    if choice.name == "opencl":
        from daskproc.backends.opencl.windows import OpenCLWindows

        return Method(OpenCLWindows(choice.opencl, dtype.itemsize).select, largest_block(window))
    if not uses_kernels(choice, window):
        return Method(plain.select, largest_block(window))
    from daskproc.backends.simd import byte_windows, planar, sliding, tiled

    sides = [length for length in window if length > 1]
    has_two_axes = len(sides) == 2
    if has_two_axes and dtype.itemsize == 1 and area >= _LEAST_COUNTED and max(sides) <= 255:
        return Method(byte_windows.select, BLOCK_SIZE)
    is_tiled = suits_network(window) and choice.job_size >= _WINDOWS_PER_VALUE * area
    is_planar = has_two_axes and max(sides) <= _LONGEST_PLANAR
    if is_planar and (not is_tiled or min(sides) >= _SHORTEST_PLANAR[dtype.itemsize]):
        return Method(planar.select, BLOCK_SIZE)
    if is_tiled:
        return Method(tiled.select, BLOCK_SIZE)
    # The more values `sliding` ranks at once, the further apart those of one window are among them.
    return Method(sliding.select, min(max(BLOCK_SIZE // 16, 16 * area), largest_block(window)))


def uses_kernels(choice: BackendChoice, window: Shape) -> bool:
    """A filter's job counts each value once for every window that holds it."""
    if choice.name != "auto":
        return True
    return is_kernel_job(choice.job_size * math.prod(window)) and target() is not PORTABLE


def largest_block(window: Shape) -> int:
    return max(BLOCK_SIZE, 4 * math.prod(window))


def is_unrolled(choice: BackendChoice, window: Shape, row: int) -> bool:
    """Whether a job with rows of this length gets a kernel that is compiled for its window."""
    return (
        choice.name != "opencl"
        and is_kernel_job(choice.job_size * math.prod(window))
        and uses_kernels(choice, window)
        and row >= _SHORTEST_UNROLLED_ROW
        and 1 < math.prod(window) <= _LARGEST_UNROLLED
        and window[-1] <= 31  # these kernels share no work along a row
    )
