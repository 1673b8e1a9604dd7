"""Filtered back-projection of one sinogram, as a non-uniform Fourier transform.

A projection's spectrum is a line through the slice's spectrum. So the filter, the position of the
axis and each angle's weight are factors on those lines. They are spread onto a square grid, whose
inverse transform is the slice, once the blur of the spreading is divided out.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskproc.tomo.images import Image

Floats = NDArray[np.float64]
Spectrum = NDArray[np.complex64]

# Windows over the ramp, for frequencies from 0 to half a cycle a pixel.
WINDOWS: dict[str, Callable[[Any], Any]] = {
    "ramp": np.ones_like,
    "shepp-logan": np.sinc,
    "cosine": lambda f: np.cos(np.pi * f),
    "hamming": lambda f: 0.54 + 0.46 * np.cos(2 * np.pi * f),
    "hann": lambda f: np.cos(np.pi * f) ** 2,
    # These two are TomoPy's, with its default parameters.
    "butterworth": lambda f: 1 / (1 + (2 * f) ** 16),
    "parzen": lambda f: (1 - 2 * f) ** 3,
}
_WEDGE = math.radians(10)  # a lone gap wider than this is missing, and not just sparse
_LEAST_BLEND = 32  # pixels over which the two views of a whole turn are blended
_OVERSAMPLING = 1.25  # the side of the grid over that of the slice; `gridding` is made for it
_MARGIN = 8  # grid points around the spectrum, for what `gridding.spread` puts past its edges
_STRIP = 32  # projections, or columns of the grid, that are transformed at a time, in the cache


class Geometry(NamedTuple):
    """What all slices of a volume share."""

    radians: Floats
    width: int  # of the detector
    size: int  # the side of a slice
    window: str
    pixel_size: float
    mask_ratio: float


class BackProjector:
    """Makes slices about one centre, one at a time."""

    def __init__(self, geometry: Geometry, center: float) -> None:
        from daskproc.backends.simd import gridding

        radians, width, size, window, pixel_size, mask_ratio = geometry
        self.size, self.side = size, _grid_side(size)
        self.length = _padded_length(width, center, size)
        frequency = np.fft.rfftfreq(self.length)
        response = _ramp(self.length) * WINDOWS[window](frequency) / self.length
        response[[0, -1]] /= 2  # all other frequencies also stand for their negatives
        self.filter = (response * np.exp(2j * np.pi * frequency * center)).astype(np.complex64)

        is_offset = is_whole_turn(radians) and _is_off_middle(width, center)
        self.column_weights = _blend(width, center) if is_offset else None
        self.angle_weights = _weights(radians, 2 * np.pi if is_offset else np.pi)[:, None]

        # A sample wider than the view does not end at the edge, so the edges fade out slowly.
        margin = self.length - width
        self.fade = (np.cos(np.linspace(0, np.pi / 2, margin // 2)) ** 2).astype(np.float32)

        # A real slice needs only half of its spectrum. A line that points into the other half is
        # replaced by its mirror image, which has the conjugate values.
        steps = np.stack([-np.sin(radians), np.cos(radians)], axis=1) * (self.side / self.length)
        self.is_mirrored = steps[:, :1] < 0
        self.steps = np.where(self.is_mirrored, -steps, steps)
        # Lines that lie side by side in the grid go together, whatever order they were taken in.
        self.order = np.argsort(self.steps[:, 1], kind="stable")

        offsets = np.arange(size) - size // 2
        gain = 1 / gridding.response(offsets / self.side)
        self.row_gain = (gain / pixel_size).astype(np.float32)[:, None]
        # Frequency 0 is in the middle of the grid's rows, which negates every other column.
        self.column_gain = np.where(offsets % 2, -gain, gain).astype(np.float32)
        squares = (mask_ratio * (size // 2)) ** 2 - offsets**2
        self.half_chords = np.where(squares < 0, -1, np.sqrt(np.abs(squares))).astype(int).tolist()

    def __call__(self, sinogram: Image, out: Image) -> None:
        """Fill `out` with the slice of a finite `sinogram`."""
        self._transform(self._half_spectrum(sinogram), out)
        middle = self.size // 2
        for row, half_chord in zip(out, self.half_chords, strict=True):
            row[: middle - half_chord] = row[middle + half_chord + 1 :] = 0

    def _half_spectrum(self, sinogram: Image) -> Spectrum:
        """The filtered projections on the grid, with a margin all round."""
        from scipy.fft import rfft

        from daskproc.backends.simd import gridding
        from daskproc.backends.simd.compiler import aligned

        grid = aligned(_grid_shape(self.side), np.dtype(np.complex64))
        grid.view(np.uint8).fill(0)
        origin = _MARGIN, _MARGIN + self.side // 2
        width, faded = sinogram.shape[1], len(self.fade)
        strip = np.zeros((_STRIP, self.length), np.float32)
        for start in range(0, len(sinogram), _STRIP):
            chosen = self.order[start : start + _STRIP]
            padded = strip[: len(chosen)]
            np.multiply(sinogram[chosen], self.angle_weights[chosen], out=padded[:, :width])
            if self.column_weights is not None:
                padded[:, :width] *= self.column_weights
            np.multiply(padded[:, width - 1, None], self.fade, out=padded[:, width : width + faded])
            np.multiply(padded[:, :1], self.fade[::-1], out=padded[:, self.length - faded :])
            lines = rfft(padded)
            lines *= self.filter
            np.conjugate(lines, out=lines, where=self.is_mirrored[chosen])
            gridding.spread(lines, self.steps[chosen], origin, grid)
        return grid

    def _transform(self, grid: Spectrum, out: Image) -> None:
        """Fill `out` from the grid, which is overwritten."""
        from scipy.fft import ifft, irfft

        side, middle = self.side, self.size // 2
        for start in range(0, len(grid), _STRIP):
            # The spectrum repeats, so what was spread past one side belongs at the other.
            rows = grid[start : start + _STRIP]
            inside = rows[:, _MARGIN : _MARGIN + side]
            inside[:, -_MARGIN:] += rows[:, :_MARGIN]
            inside[:, :_MARGIN] += rows[:, _MARGIN + side : 2 * _MARGIN + side]
            inside[...] = ifft(inside, norm="forward", overwrite_x=True)

        # What was spread past the first or the last row belongs to the other half of the spectrum.
        # Those two rows are their own mirror images.
        half = grid[_MARGIN:-_MARGIN, _MARGIN : _MARGIN + side]
        half[: _MARGIN + 1] += grid[_MARGIN::-1, _MARGIN : _MARGIN + side].conj()
        half[-_MARGIN - 1 :] += grid[: -_MARGIN - 2 : -1, _MARGIN : _MARGIN + side].conj()

        # The transforms put the pixels before the axis at their far ends.
        for first, stop, shift in ((0, middle, side - middle), (middle, self.size, -middle)):
            for start in range(first, stop, _STRIP):
                end = min(start + _STRIP, stop)
                columns = irfft(half[:, start + shift : end + shift], side, 0, norm="forward")
                columns *= self.column_gain[start:end]
                above, below = columns[side - middle :], columns[: self.size - middle]
                np.multiply(above, self.row_gain[:middle], out=out[:middle, start:end])
                np.multiply(below, self.row_gain[middle:], out=out[middle:, start:end])


def most_bytes(count: int, width: int, size: int) -> int:
    """The memory of a projector at work, beside its sinogram and slice, wherever the centre is."""
    side, length = _grid_side(size), _padded_length(width, 0, size)
    strips = 24 * _STRIP * max(side, length)
    return 8 * math.prod(_grid_shape(side)) + strips + 1024 * size + 256 * count + (1 << 20)


def is_whole_turn(radians: Floats) -> bool:
    """Whether the angles go all the way round, with no gap that is more than sparseness."""
    ascending = np.sort(radians % (2 * np.pi))
    gaps = np.diff(ascending, append=ascending[0] + 2 * np.pi)
    return bool(gaps.max() < max(_WEDGE, min(np.pi / 2, 3 * np.median(gaps))))


def size_for_whole_turn(width: int, center: float) -> int:
    """The side of a slice that holds all that the detector sees in a whole turn."""
    if not _is_off_middle(width, center):
        return width
    return 2 * math.ceil(max(center, width - 1 - center) + 0.5)


def _is_off_middle(width: int, center: float) -> bool:
    return abs((width - 1) / 2 - center) > 1


def _padded_length(width: int, center: float, size: int) -> int:
    """A length for projections at which no pixel of the slice sees the filter wrap around."""
    from scipy.fft import next_fast_len

    reach = size / 2 + max(center, width - 1 - center)
    return 2 * next_fast_len(max(width, math.ceil(reach)), real=True)


def _grid_side(size: int) -> int:
    from scipy.fft import next_fast_len

    return 4 * next_fast_len(max(_MARGIN, math.ceil(_OVERSAMPLING * size / 4)), real=True)


def _grid_shape(side: int) -> tuple[int, int]:
    """Rows are an odd number of cache lines long, so that a column spreads over the cache."""
    return side // 2 + 1 + 2 * _MARGIN, 8 * (math.ceil((side + 2 * _MARGIN) / 8) | 1)


def _ramp(length: int) -> Floats:
    """The transform of the ramp's kernel. A ramp drawn in the spectrum would shift all values."""
    distance = np.minimum(np.arange(length), length - np.arange(length))
    kernel = -(distance % 2) / (np.pi * np.maximum(distance, 1)) ** 2
    kernel[0] = 0.25
    return np.fft.rfft(kernel).real


def _weights(radians: Floats, period: float) -> NDArray[np.float32]:
    """Each angle counts for the directions nearest to it, and equal angles share theirs."""
    ticks = np.round(radians / period * 2**20).astype(np.int64) % 2**20
    distinct, which, repeats = np.unique(ticks, return_inverse=True, return_counts=True)
    gaps = np.diff(distinct, append=distinct[0] + 2**20) * (period / 2**20)
    second, widest = np.sort(np.append(gaps, 0))[-2:]
    if second and widest > max(_WEDGE, 2 * second):
        gaps[gaps.argmax()] = second
    shares = ((gaps + np.roll(gaps, 1)) / repeats)[which]
    return (shares * (np.pi / shares.sum())).astype(np.float32)


def _blend(width: int, center: float) -> Any:
    """In a whole turn about an axis off the middle, only rays near the axis are seen twice."""
    near, far = sorted((center, width - 1 - center))
    offset = (np.arange(width) - center) * (1 if near == center else -1)
    band = max(1e-6, min(near, max(_LEAST_BLEND, far - near)))
    rise = np.sin(np.pi / 2 * np.clip((np.abs(offset) - near) / band + 1, 0, 1)) ** 2
    return (1 + np.sign(offset) * rise).astype(np.float32)
