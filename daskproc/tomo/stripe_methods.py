"""The methods that take stripes out of one finite float32 sinogram, under algotom's names.

Those of Vo, Atwood and Drakopoulos (2018) that spend their time in median filters are written here,
on daskproc's kernels, with algotom's arguments, defaults and results. The others are algotom's own,
but for Savu's form of Raven's filter.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskproc.backends import BackendChoice
from daskproc.errors import require_extra
from daskproc.ops.filters.block import Filter
from daskproc.ops.filters.edges import Line
from daskproc.ops.filters.rules import Rank
from daskproc.tomo.images import Image

Flags = NDArray[np.bool_]

STRIP = 32  # columns that are sorted at a time, which stay in the cache
# Columns whose measures differ by less than this have no noise against which a stripe could show.
_LEAST_NOISE = 1e-5


def by_sorting(sinogram: Image, size: int = 21, dim: int = 1, *, choice: BackendChoice) -> Image:
    """Sort each column, take medians across columns, and put the values back at their angles."""
    angles, width = sinogram.shape
    ranked = np.empty((width, angles), np.float32)
    places = np.empty((width, angles), np.min_scalar_type(STRIP * angles))  # within a strip
    for strip in _strips(width):
        columns = _as_rows(sinogram[:, strip])
        order = _order(columns)
        order += np.arange(0, columns.size, angles)[:, None]
        columns.take(order, out=ranked[strip], mode="wrap")  # the default mode makes a copy
        places[strip] = order
    medians = _medians(ranked, (size, size if dim == 2 else 1), choice)
    result = ranked.reshape(sinogram.shape)
    for strip in _strips(width):
        order = places[strip].astype(np.intp)
        columns = np.empty(order.shape, np.float32)
        columns.ravel()[order.ravel()] = medians[strip].ravel()
        result[:, strip] = columns.T
    return result


def large(
    sinogram: Image,
    snr: float = 3.0,
    size: int = 51,
    drop_ratio: float = 0.1,
    norm: bool = True,
    *,
    choice: BackendChoice,
) -> Image:
    """Even out the columns' gains, and treat by sorting only those whose gain stands out."""
    gains, medians = _gains(sinogram, size, drop_ratio, choice)
    result = _divided(sinogram, gains) if norm else sinogram.copy()
    for column in np.flatnonzero(_standing_out(gains, snr)):
        result[_order(sinogram[:, column]), column] = medians[column]
    return result


def dead(
    sinogram: Image,
    snr: float = 3.0,
    size: int = 51,
    residual: bool = True,
    smooth_strength: int = 10,
    *,
    choice: BackendChoice,
) -> Image:
    """Bridge the columns that vary much less, or much more, than their neighbours."""
    from scipy.ndimage import median_filter, uniform_filter1d

    variation = np.empty(sinogram.shape[1], np.float32)
    for strip in _strips(len(variation)):
        columns = _as_rows(sinogram[:, strip])
        variation[strip] = np.abs(columns - uniform_filter1d(columns, smooth_strength)).sum(axis=1)
    usual = median_filter(variation, size)
    usual[usual == 0] = usual.mean() or 1
    is_bad = _away_from_edges(_standing_out(variation / usual, snr))
    result = sinogram.copy()
    if is_bad.sum() < len(is_bad) // 3:
        _bridge(result, is_bad)
    return large(result, snr, size, choice=choice) if residual else result


def all_kinds(
    sinogram: Image,
    snr: float = 3.0,
    la_size: int = 51,
    sm_size: int = 21,
    drop_ratio: float = 0.1,
    dim: int = 1,
    *,
    choice: BackendChoice,
) -> Image:
    """Dead stripes, then large ones, and then the rest by sorting."""
    sinogram = dead(sinogram, snr, la_size, residual=False, choice=choice)
    sinogram = large(sinogram, snr, la_size, drop_ratio, choice=choice)
    return by_sorting(sinogram, sm_size, dim, choice=choice)


def by_interpolation(
    sinogram: Image,
    snr: float = 3.0,
    size: int = 51,
    drop_ratio: float = 0.1,
    norm: bool = True,
    *,
    choice: BackendChoice,
) -> Image:
    """Even out the columns' gains, and bridge those whose gain stands out."""
    gains, _ = _gains(sinogram, size, drop_ratio, choice)
    result = _divided(sinogram, gains) if norm else sinogram.copy()
    _bridge(result, _away_from_edges(_standing_out(gains, snr)))
    return result


def by_fitting(
    sinogram: Image,
    order: int = 2,
    sigma: float = 10,
    sort: bool = False,
    num_chunk: int = 1,
    sigma_y: float | None = None,
) -> Image:
    """algotom's method. `sigma_y`, the window's width along the angles, makes it Savu's form."""
    from algotom.prep.removal import remove_stripe_based_fitting

    smoothing = {"method": "apply_gaussian_filter", "sigma_x": sigma, "sigma_y": sigma_y}
    smoothing["pad"] = min(50, len(sinogram) // 10)
    options = {} if sigma_y is None else {"options": smoothing}
    return remove_stripe_based_fitting(sinogram, order, sigma, sort, num_chunk, **options)


def raven(sinogram: Image, u: float = 20, v: int = 1, n: float = 8, padding: int = 50) -> Image:
    """Raven's filter (1998) as Savu has it. Unlike "fft", it keeps the sign of negative values.

    A Butterworth window of order `n` cuts off at `u` cycles across the padded sinogram, in what
    changes by at most `v` cycles along its angles.
    """
    from scipy.fft import irfft, rfft

    padded = np.pad(sinogram, padding, "edge")
    slow = rfft(padded, axis=0)
    slow[v + 1 :] = 0
    lines, width = slow[: v + 1], padded.shape[1]
    cycles = np.abs(np.fft.fftfreq(width, 1 / width))
    lines[...] = np.fft.ifft(np.fft.fft(lines) * (1 - 1 / (1 + (cycles / u) ** (2 * n))))
    stripes = irfft(slow, len(padded), axis=0)
    return sinogram - stripes[padding : len(padded) - padding, padding : width - padding]


class Method(NamedTuple):
    source: Callable[..., Image] | str  # a function, or the name of algotom's
    # The memory that it takes for each pixel of the sinogram, and for each pair of its columns.
    pixel_bytes: int
    pair_bytes: int = 0

    def function(self) -> Callable[..., Image]:
        if self.source is not by_sorting:
            require_extra("this method of remove_stripes", "tomo", "algotom", "scipy")
        if not isinstance(self.source, str):
            return self.source
        from algotom.prep import removal

        return getattr(removal, self.source)


METHODS = {
    "sorting": Method(by_sorting, 12),
    "all": Method(all_kinds, 16),
    "large": Method(large, 12),
    "dead": Method(dead, 16),
    "interpolation": Method(by_interpolation, 12),
    "raven": Method(raven, 24),
    "fitting": Method(by_fitting, 160),
    "filtering": Method("remove_stripe_based_filtering", 100),
    "2d_filtering_sorting": Method("remove_stripe_based_2d_filtering_sorting", 130),
    "normalization": Method("remove_stripe_based_normalization", 100),
    "regularization": Method("remove_stripe_based_regularization", 100, 72),
    "fft": Method("remove_stripe_based_fft", 130),
    "wavelet_fft": Method("remove_stripe_based_wavelet_fft", 130),
}


def _strips(width: int) -> list[slice]:
    return [slice(start, start + STRIP) for start in range(0, width, STRIP)]


def _as_rows(strip: Image) -> Image:
    """The rows of a sinogram are too far apart for the cache, so it is copied and then turned."""
    return strip.copy().T.copy()


def _order(values: Image) -> NDArray[np.intp]:
    """Equal values are left in algotom's order if they are sorted as float64, as it does."""
    return np.argsort(values.astype(np.float64))


def _medians(ranked: Image, window: tuple[int, int], choice: BackendChoice) -> Image:
    lines = tuple(
        Line(size, length // 2, (length - 1) // 2, "reflect")
        for size, length in zip(ranked.shape, window, strict=True)
    )
    return Filter(lines, 0, Rank(50, np.dtype(np.float32)), choice, False).whole(ranked, None, 1)


def _gains(
    sinogram: Image, size: int, drop_ratio: float, choice: BackendChoice
) -> tuple[NDArray[np.float64], Image]:
    """Each column's trimmed mean over that of its neighbours' medians, and those medians."""
    angles, width = sinogram.shape
    ranked = np.empty((width, angles), np.float32)
    for strip in _strips(width):
        ranked[strip] = sinogram[:, strip].copy().T
    ranked.sort()
    medians = _medians(ranked, (size, 1), choice)
    dropped = int(0.5 * min(max(drop_ratio, 0), 0.8) * angles)
    means, usual = (
        values[:, dropped : angles - dropped].mean(axis=1, dtype=np.float64)
        for values in (ranked, medians)
    )
    return np.divide(means, usual, out=np.ones(width), where=usual != 0), medians


def _divided(sinogram: Image, gains: NDArray[np.float64]) -> Image:
    """A column without any gain stays as it is."""
    return np.divide(sinogram, np.where(gains == 0, 1, gains), out=np.empty_like(sinogram))


def _standing_out(measures: NDArray[Any], snr: float) -> Flags:
    """The columns whose measure stands out from the noise, and their neighbours.

    The noise is the rise of a straight line through the middle half of the sorted measures.
    """
    count, ordered = len(measures), np.sort(measures)
    middle = np.arange(count // 4, count - count // 4 - 1)
    is_out = np.zeros(count, bool)
    if len(middle) < 2:
        return is_out
    slope, low = np.polyfit(middle, ordered[middle], 1)
    high = low + slope * (count - 1)
    if (noise := abs(high - low)) < _LEAST_NOISE:
        return is_out
    if abs(ordered[-1] - high) >= snr * noise:
        is_out |= measures > high + snr * noise / 2
    if abs(low - ordered[0]) >= snr * noise:
        is_out |= measures <= low - snr * noise / 2
    return np.convolve(is_out, np.ones(3, bool), "same")


def _away_from_edges(is_bad: Flags) -> Flags:
    is_bad[:2] = is_bad[-2:] = False
    return is_bad


def _bridge(sinogram: Image, is_bad: Flags) -> None:
    """Draw straight lines across some columns, of which none is at an edge."""
    good = np.flatnonzero(~is_bad)
    for column in np.flatnonzero(is_bad):
        after = np.searchsorted(good, column)
        left, right = good[after - 1], good[after]
        share = (column - left) / (right - left)
        sinogram[:, column] = (1 - share) * sinogram[:, left] + share * sinogram[:, right]
