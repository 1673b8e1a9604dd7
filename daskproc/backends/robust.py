"""The MAD and sigma clipping of slices of float32 or float64, in which NaN is left out.

Slices are sorted once. The rest is done by a kernel, or by NumPy with the same roundings.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskproc.backends import BackendChoice

MAD_TO_STD = 1.482602218505602  # of a normal distribution
_LONGEST_SELECTED = 256  # NumPy sorts longer slices sooner than a backend selects all their ranks


class Clipping(NamedTuple):
    # How many deviations below and above the median a value may lie. Either can be infinite.
    sigma_lower: float
    sigma_upper: float
    rounds: int
    by_mad: bool
    # Whether the last round's bounds alone decide, so that values which were clipped may return.
    readmits: bool


def mad(slices: NDArray[Any], choice: BackendChoice) -> NDArray[Any]:
    """NaN for a slice whose median is not finite."""
    if not choice.uses_kernels:
        return _mads(_sorted(slices, choice))
    from daskproc.backends.simd import lanewise, robust

    if choice.name != "opencl" and slices.shape[1] <= _LONGEST_SELECTED and lanewise.fills(slices):
        return lanewise.mad(slices)
    return robust.mad(_sorted(slices, choice))


def clipped(slices: NDArray[Any], how: Clipping, choice: BackendChoice) -> NDArray[np.float64]:
    """The (3, slices) means, medians and standard deviations. Infinities are left out too."""
    ordered = _sorted(slices, choice)
    if not choice.uses_kernels:
        return _clipped(ordered, how)
    from daskproc.backends.simd import robust

    sigmas = how.sigma_lower, how.sigma_upper
    return robust.clipped(ordered, *sigmas, how.rounds, how.by_mad * MAD_TO_STD, how.readmits)


def _mads(ordered: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(over="ignore", invalid="ignore"):
        counts = np.count_nonzero(ordered == ordered, axis=1)
        return _mad(ordered, _median(ordered, 0, counts), counts)


def _clipped(ordered: NDArray[Any], how: Clipping) -> NDArray[np.float64]:
    ordered = ordered.astype(np.float64)
    kept = finite = np.isfinite(ordered)
    sigmas = np.array([[how.sigma_lower], [how.sigma_upper]])
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(how.rounds):
            _, centre, (below, above) = _moments(ordered, kept, sigmas)
            if how.by_mad:
                size = _mad(np.where(kept, ordered, np.nan), centre, kept.sum(axis=1))
                below, above = sigmas * (size * MAD_TO_STD)
            beyond = (ordered < (centre - below)[:, None]) | (ordered > (centre + above)[:, None])
            within = finite & ~beyond & kept.any(axis=1, keepdims=True)
            if (kept <= within).all():
                break
            kept = kept & within
        return np.array(_moments(ordered, within if how.readmits else kept, 1))


def _sorted(slices: NDArray[Any], choice: BackendChoice) -> NDArray[Any]:
    if slices.shape[1] <= _LONGEST_SELECTED:
        return choice.resolve(slices.dtype).select(slices, np.arange(slices.shape[1]))
    ordered = np.array(slices, order="C")
    ordered.sort()
    return ordered


def _median(ordered: NDArray[Any], starts: Any, counts: NDArray[np.intp]) -> NDArray[Any]:
    rows = np.arange(len(ordered))
    lower, upper = (ordered[rows, starts + rank // 2] for rank in (counts - 1, counts))
    mean = (lower + upper) / 2
    return np.where(counts > 0, np.where(np.isinf(mean), lower / 2 + upper / 2, mean), np.nan)


def _mad(values: NDArray[Any], centre: NDArray[Any], counts: NDArray[np.intp]) -> NDArray[Any]:
    distances = np.sort(np.abs(values - centre[:, None]))
    return np.where(np.isfinite(centre), _median(distances, 0, counts), np.nan)


def _moments(ordered: NDArray[Any], kept: NDArray[np.bool_], sigma: Any) -> tuple[Any, Any, Any]:
    counts = kept.sum(axis=1)
    centre = _median(ordered, kept.argmax(axis=1), counts)
    distances = np.where(kept, ordered - centre[:, None], 0)
    first, second = (np.cumsum(terms, axis=1)[:, -1] for terms in (distances, distances**2))
    spread = sigma * np.sqrt(np.maximum(counts * second - first * first, 0)) / counts
    return centre + first / counts, centre, spread
