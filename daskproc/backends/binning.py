"""Histograms of the rows of a block, in bins of equal width."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends import is_kernel_job


def bin_edges(bins: int, low: Any, high: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The edges that `numpy.histogram` gives data of `dtype`, for the range `low` to `high`."""
    # NumPy refuses a range that overflows, or that is too narrow to give distinct edges.
    with suppress(ValueError, FloatingPointError), np.errstate(over="raise", invalid="raise"):
        return np.histogram_bin_edges(np.empty(0, dtype), bins, (low, high))
    low, high = float(low), float(high)
    share = np.linspace(0, 1, bins + 1)
    return np.maximum.accumulate(np.clip(low * (1 - share) + high * share, low, high))


def bin_rows(
    values: NDArray[Any], sizes: NDArray[np.int64], edges: NDArray[Any], job_size: int
) -> NDArray[np.int64]:
    """Return counts of the shape (rows, bins). The last bin includes both edges; NaN is in none.

    The other arguments are those of `tally_rows`.
    """
    rows, bins, edges = len(sizes), len(edges) - 1, edges.astype(np.float64)
    if not is_kernel_job(job_size):
        inside = (values >= edges[0]) & (values <= edges[-1])
        places = np.searchsorted(edges[1:-1], values[inside], "right")
        places += np.repeat(np.arange(rows) * bins, sizes)[inside]
        return np.bincount(places, minlength=rows * bins).reshape(rows, bins)

    from daskproc.backends.simd.compiler import compiled
    from daskproc.backends.simd.histogram import count_bins

    arguments = (f"const {values.dtype}[::1]", "const int64[::1]", "const float64[::1]")
    counts = np.zeros((rows, bins), np.int64)
    compiled(count_bins, *arguments, "int64[:, ::1]")(values, np.cumsum(sizes), edges, counts)
    return counts
