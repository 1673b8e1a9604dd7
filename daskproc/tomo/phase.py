"""Phase retrieval from one distance (Paganin, Mayo, Gureyev, Miller and Wilkins, 2002)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, cast

import numpy as np

from daskproc.data import as_data
from daskproc.errors import ArgumentError, require_extra
from daskproc.patterns import whole_number
from daskproc.readers.nexus.beam import DISTANCE, ENERGY, KEV_METRES
from daskproc.steps import ArrayT, step
from daskproc.tomo import voxels
from daskproc.tomo.images import Image, Images, images_of
from daskproc.tomo.quantities import refuse_attenuations
from daskproc.units import metres_in

# NumPy's modes that are linear, so that the rows' spectra can be padded in the place of the rows.
PAD_MODES = ("edge", "reflect", "symmetric", "wrap", "mean", "constant")
# The filter's kernel falls by a factor of e in one decay length.
_PADDED_DECAY_LENGTHS, _LEAST_PADDING, _MOST_PADDING = 12, 16, 8192
# Anything larger was meant in another unit.
_MOST_KEV, _MOST_PIXEL_METRES = 1000, 0.01
_STRIP = 32  # rows or columns that are transformed at a time, in the cache


@step
def retrieve_phase(
    data: ArrayT,
    delta_beta: float,
    *,
    energy: float | None = None,
    distance: float | None = None,
    pixel_size: float | tuple[float, str] | None = None,
    padding: int | tuple[int, int] | None = None,
    pad_mode: str = "edge",
) -> ArrayT:
    """Undo the fringes of free propagation with Paganin's filter, lazily.

    The spectrum of each projection is divided by `1 + pi * wavelength * distance * delta_beta *
    frequency**2`. Whole projections are filtered even if you then select only some rows, so the
    values do not depend on the selection. Masked and non-finite pixels stay as they are, and do not
    spoil the pixels around them.

    Parameters
    ----------
    data : Data or array
        Transmissions (angle, y, x), or one projection (y, x).
    delta_beta : float
        The sample's ratio of refraction to absorption. A larger one smooths more.
    energy : float, optional
        The energy of the beam, in keV. By default, the file's.
    distance : float, optional
        The distance from the sample to the detector, in metres. By default, the file's.
    pixel_size : float or (float, str), optional
        The width of a pixel of `data`, in metres or with its unit, such as `(0.65, "um")`. By
        default, that of the scan.
    padding : int or (int, int), optional
        The rows and the columns to add on each side. By default, enough that the opposite edges
        do not see each other.
    pad_mode : str, default "edge"
        How to fill that padding, as in `np.pad`: "edge", "reflect", "symmetric", "wrap", "mean" or
        "constant".

    Returns
    -------
    Data or array
        The transmissions right behind the sample, as float32 of the kind that was given.

    Other Parameters
    ----------------
    sweep

    Raises
    ------
    ArgumentError
        If neither the call nor the file gives one of the three quantities, or if the data is known
        to hold attenuations.

    Examples
    --------
    A dark and a bright fringe, side by side, all but cancel:

    >>> image = np.ones((16, 64))
    >>> image[:, 31:33] = 0.5, 1.5
    >>> clean = dp.tomo.retrieve_phase(image, 250, energy=25, distance=0.3, pixel_size=(1, "um"))
    >>> bool(abs(clean - 1).max() < 0.01)
    True
    """
    require_extra("retrieve_phase", "tomo", "scipy")
    given = as_data(data)
    images = images_of(given)
    refuse_attenuations(given, "retrieve_phase")
    found: dict[str, Any] = {
        "energy": given.attrs.get(ENERGY) if energy is None else energy,
        "distance": given.attrs.get(DISTANCE) if distance is None else distance,
        "pixel_size": _pixel_metres(images, pixel_size),
    }
    if missing := [name for name, value in found.items() if value is None]:
        raise ArgumentError(
            f"retrieve_phase needs {' and '.join(missing)}, which the data does not give with a "
            "unit; pass energy in keV, distance in metres, and pixel_size such as (0.65, 'um')"
        )
    kev = _checked(found["energy"], "energy, in keV,", 1e-3, _MOST_KEV)
    metres = _checked(found["distance"], "distance, in metres,", 0, 1000)
    ratio = _checked(delta_beta, "delta_beta", 0, 1e9)
    if pad_mode not in PAD_MODES:
        raise ArgumentError(f"pad_mode is one of {', '.join(PAD_MODES)}, not {pad_mode!r}")
    across = math.pi * KEV_METRES / kev * metres * ratio / found["pixel_size"] ** 2
    strengths = across / voxels.row_spacing(given, *images.dims[-2:]) ** 2, across
    margins = _margins(images.image_shape, strengths, padding)
    paganin = _Paganin(strengths, margins, pad_mode)
    result = images.filtered(paganin, "retrieving the phase", paganin.most_bytes(images))
    return cast(Any, result._noting(energy=kev, distance=metres))


def _pixel_metres(images: Images, given: Any) -> float | None:
    if given is None:
        pixel = voxels.recorded_pixel_size(images.data, images.dims[-1])
    else:
        pixel = voxels.given_pixel_size(given)
    if pixel is None:
        return None
    metres = pixel.value * metres_in(pixel.units or "m")
    if metres > _MOST_PIXEL_METRES:
        raise ArgumentError(
            f"a pixel would be {metres:g} metres wide; give pixel_size with its unit, as in "
            "(0.65, 'um')"
        )
    return metres


def _checked(value: Any, title: str, least: float, most: float) -> float:
    if isinstance(value, bool) or not (isinstance(value, Real) and least <= float(value) <= most):
        raise ArgumentError(f"{title} is a number from {least:g} to {most:g}, not {value!r}")
    return float(value)


def _margins(
    shape: tuple[int, int], strengths: tuple[float, float], padding: Any
) -> list[tuple[int, int]]:
    """The pixels before and after each axis."""
    from scipy.fft import next_fast_len

    if padding is not None:
        amounts = list(padding) if isinstance(padding, tuple | list) else [padding] * 2
        if len(amounts) != 2 or max(whole_number(n, "padding", 0) for n in amounts) > _MOST_PADDING:
            raise ArgumentError(
                f"padding is one or two numbers up to {_MOST_PADDING}, not {padding!r}"
            )
        return [(amount, amount) for amount in amounts]
    margins = []
    for length, strength in zip(shape, strengths, strict=True):
        reach = math.ceil(_PADDED_DECAY_LENGTHS * math.sqrt(strength) / (2 * math.pi))
        before = min(max(reach, _LEAST_PADDING), max(length, 256))
        margins.append((before, next_fast_len(length + 2 * before, real=True) - length - before))
    return margins


@dataclass(frozen=True)
class _Paganin:
    strengths: tuple[float, float]  # what a frequency of one cycle a pixel adds to the divisor
    margins: list[tuple[int, int]]
    pad_mode: Any

    def padded(self, shape: tuple[int, ...]) -> list[int]:
        return [length + sum(margin) for length, margin in zip(shape, self.margins, strict=True)]

    def most_bytes(self, images: Images) -> int:
        padded = self.padded(images.image_shape)
        spectra = 4 * images.image_shape[0] * (padded[1] + 2)
        # They count twice: the C library keeps their freed block while the next is in use.
        return 2 * spectra + 48 * _STRIP * max(padded)

    def __call__(self, image: Image) -> Image:
        """The image is overwritten."""
        from scipy.fft import fft, ifft, irfft, rfft

        (height, width), (padded_height, padded_width) = image.shape, self.padded(image.shape)
        (top, _), (left, _) = self.margins
        down = np.float32(self.strengths[0] * np.fft.fftfreq(padded_height) ** 2)
        across = 1 + (self.strengths[1] * np.fft.rfftfreq(padded_width) ** 2).astype(np.float32)
        row_strips = [slice(start, start + _STRIP) for start in range(0, height, _STRIP)]

        spectra = np.empty((height, len(across)), np.complex64)
        for rows in row_strips:
            spectra[rows] = rfft(np.pad(image[rows], [(0, 0), self.margins[1]], self.pad_mode))
        for start in range(0, len(across), _STRIP):
            columns = slice(start, start + _STRIP)
            strip = np.pad(spectra[:, columns], [self.margins[0], (0, 0)], self.pad_mode)
            strip = fft(strip, axis=0, overwrite_x=True)
            strip *= 1 / np.add.outer(down, across[columns])
            spectra[:, columns] = ifft(strip, axis=0, overwrite_x=True)[top : top + height]
        for rows in row_strips:
            image[rows] = irfft(spectra[rows], padded_width)[:, left : left + width]
        return image
