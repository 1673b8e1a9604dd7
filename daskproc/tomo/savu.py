"""Steps for pipelines that do what some of Savu's plugins do, with their sizes and conventions.

A process list's later numbers, such as its centre of rotation, were tuned to those conventions.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.data import Data, as_data, reshaping
from daskproc.data.labels import with_values
from daskproc.errors import ArgumentError, require_extra
from daskproc.ops import binning
from daskproc.ops.masks import Masked, concatenated, masked_at_nan
from daskproc.patterns import whole_number
from daskproc.readers.nexus.tomography import DETECTOR_PLACES
from daskproc.sources import Block, Memory, Source, stretch
from daskproc.sources.picks import Box, lengths, take
from daskproc.steps import step
from daskproc.tomo.center import check_found_center
from daskproc.tomo.images import Image, Images, each_mended, images_of, whole_images
from daskproc.tomo.quantities import refuse_attenuations, take_minus_log
from daskproc.tomo.resampling import resampled
from daskproc.tomo.sinograms import Sinograms


@step
def savu_fresnel(
    data: Data, ratio: float = 100, pattern: str = "sinogram", apply_log: bool = True
) -> Data:
    """Savu's FresnelFilter: divide the spectrum by `1 + ratio * frequency**2`, through algotom.

    pattern: "sinogram" filters along x alone, and "projection" along y and x.
    apply_log: filter the attenuations, and give transmissions again.
    """
    require_extra("savu_fresnel", "tomo", "algotom")
    if pattern not in ("sinogram", "projection") or not 0 <= ratio < math.inf:
        raise ArgumentError(
            f'pattern is "sinogram" or "projection", and ratio from 0 up; got {pattern!r}, {ratio}'
        )
    if apply_log:
        refuse_attenuations(data, "savu_fresnel with apply_log")
    images = images_of(data, pattern)
    height, width = images.image_shape
    padding = min(150, width // 10)
    function = partial(_fresnel, ratio, 2 if pattern == "projection" else 1, padding, apply_log)
    padded_size = (height + 2 * padding) * (width + 2 * padding)
    return images.filtered(function, "Fresnel's filter", 80 * padded_size)


def _fresnel(ratio: float, dim: int, padding: int, apply_log: bool, image: Image) -> Image:
    from algotom.prep.filtering import fresnel_filter

    if apply_log:
        take_minus_log(image)
    result = fresnel_filter(image, ratio, dim, pad=padding, apply_log=False)
    return np.exp(-result) if apply_log else result


@step
def savu_wavelet(
    data: Data, level: int = 4, sigma: float = 1, order: int = 8, padding: int = 20
) -> Data:
    """Savu's RingRemovalWaveletfft: damp what is steady along the angles in a sinogram's details.

    level: how many times the sinogram is halved, by Daubechies' wavelet of this `order`.
    sigma: the width of the damping, in cycles along the angles.
    padding: the pixels to add on each side of the sinogram.
    """
    require_extra("savu_wavelet", "tomo", "pywt")
    for name, value, least, most in (
        ("level", level, 0, 16),
        ("order", order, 1, 38),
        ("padding", padding, 0, 4096),
    ):
        if whole_number(value, name, least) > most:
            raise ArgumentError(f"{name} is at most {most}, not {value}")
    if not 0 < sigma < math.inf:
        raise ArgumentError(f"sigma is a number above 0, not {sigma!r}")
    given = Sinograms.of(data)
    padded_size = math.prod(length + 2 * padding + 4 * order for length in given.image_shape)
    function = partial(_damped_details, level, sigma, f"db{order}", padding)
    return given.filtered(function, "removing stripes", 32 * padded_size)


def _damped_details(level: int, sigma: float, wavelet: str, padding: int, sinogram: Image) -> Image:
    import pywt

    smooth = np.pad(sinogram, [(padding, padding), (0, 0)], "mean")
    smooth = np.pad(smooth, [(0, 0), (padding, padding)], "edge")
    levels = []
    for _ in range(level):
        smooth, (horizontal, vertical, diagonal) = pywt.dwt2(smooth, wavelet)
        # For an even length, Savu centres the damping half a cycle below 0.
        cycles = np.fft.ifftshift(np.arange(len(vertical)) - (len(vertical) - 1) / 2)
        damping = np.float32(1 - np.exp(-(cycles**2) / (2 * sigma**2)))
        vertical[...] = np.fft.ifft(np.fft.fft(vertical.T) * damping).real.T
        levels.append((horizontal, vertical, diagonal))
    for details in reversed(levels):
        height, width = details[0].shape
        smooth = pywt.idwt2((smooth[:height, :width], details), wavelet)
    height, width = sinogram.shape
    return smooth[padding : padding + height, padding : padding + width]


@step
def savu_rotate(
    data: Data,
    angle: float,
    center_x: float | None = None,
    center_y: float | None = None,
    crop_edges: int = 0,
    auto_crop: bool = False,
) -> Data:
    """Savu's CameraRotCorrection: turn each projection anticlockwise, by `angle` degrees.

    center_x, center_y: on the whole detector. By default, Savu's middle of the images. As in Savu,
        the image turns about the column `center_y` and the row `center_x`.
    crop_edges: the pixels to drop on each side afterwards.
    auto_crop: drop what Savu takes to have come from outside the image instead.
    """
    images = images_of(data)
    height, width = images.image_shape
    center = []
    for length, given, name in zip(
        (height, width), (center_y, center_x), DETECTOR_PLACES, strict=True
    ):
        start = float(data._coords[name].values[0]) if name in data._coords else 0
        center.append((length // 2 - length % 2 / 2 if given is None else given) - start)
    rotation = _Rotation(angle, center[1], center[0], mirrored_at=(height - 1, width - 1))
    turned = images.restored(resampled(images.stack, rotation, "rotating"))
    margin = whole_number(crop_edges, "crop_edges", 0)
    ends = [(margin, height - margin), (margin, width - margin)]
    if auto_crop:
        # Savu takes the image to be as high as it is wide.
        corners = np.array([0, width, width, 0]), np.array([0, 0, width, width])
        moved = np.sort(_Rotation(-angle, center[0], center[1])(*corners)).round(6)
        ends = [
            (math.ceil(max(places[1], 0)), math.floor(min(places[2], length)))
            for places, length in zip(moved, (height, width), strict=True)
        ]
    if any(first >= stop for first, stop in ends):
        raise ArgumentError(f"the crop leaves nothing of these {height} x {width} images")
    return _sliced(turned, dict(zip(images.dims[-2:], (slice(*end) for end in ends), strict=True)))


@dataclass(frozen=True)
class _Rotation:
    degrees: float
    row: float
    column: float
    mirrored_at: tuple[int, int] | None = None  # the last row and column; or else edges go on

    def __post_init__(self) -> None:
        if not np.isfinite([self.degrees, self.row, self.column]).all():
            raise ArgumentError("the angle and the centre of a rotation must be finite")

    def __call__(self, rows: NDArray[Any], columns: NDArray[Any]) -> tuple[Any, Any]:
        sine, cosine = math.sin(math.radians(self.degrees)), math.cos(math.radians(self.degrees))
        down, across = rows - self.row, columns - self.column
        y, x = self.row + cosine * down + sine * across, self.column + cosine * across - sine * down
        if self.mirrored_at is None:
            return y, x
        return _mirrored(y, self.mirrored_at[0]), _mirrored(x, self.mirrored_at[1])


def _mirrored(places: NDArray[Any], last: int) -> NDArray[Any]:
    return last - np.abs(places % max(1, 2 * last) - last)


@step
def savu_downsample(
    data: Data,
    bin_size: int,
    mode: str = "mean",
    pattern: str = "projection",
    flip_updown: bool = False,
    flip_leftright: bool = False,
    rotate_angle: float = 0,
) -> Data:
    """Savu's DownsampleFilter: turn and flip the frames of `pattern`, and bin them, as float32.

    mode: "mean", "median", "min" or "max". Zeros fill a last bin that the data does not.
    pattern: "projection", "sinogram", or "volume_xz", which also bins along voxel_y.
    """
    if mode not in binning.METHODS:
        raise ArgumentError(f"mode is one of {', '.join(binning.METHODS)}, not {mode!r}")
    size, is_volume = whole_number(bin_size, "bin_size", 1), pattern == "volume_xz"
    dims = images_of(data, pattern).dims[-2:]
    flips = zip(dims, (flip_updown, flip_leftright), strict=True)
    flipped = {dim: slice(None, None, -1) for dim, is_flipped in flips if is_flipped}
    if is_volume:  # which Savu flips first
        data = _turned(images_of(_sliced(data, flipped), pattern), rotate_angle)
    else:
        data = _sliced(_turned(images_of(data, pattern), rotate_angle), flipped)
    factors: dict[Any, int] = dict.fromkeys([*dims, *["voxel_y"] * is_volume], size)
    for dim in factors:
        data = _filled_up(data, dim, size)
    return reshaping.bin_(data, factors, mode) if size > 1 else data


def _turned(images: Images, degrees: float) -> Data:
    if not degrees:
        return images.data.astype(np.float32)
    height, width = images.image_shape
    rotation = _Rotation(degrees, (height - 1) / 2, (width - 1) / 2)
    return images.restored(resampled(images.stack, rotation, "rotating"))


def _sliced(data: Data, slices: dict[str, slice]) -> Data:
    return data[tuple(slices.get(dim, slice(None)) for dim in data.dims)]


def _filled_up(data: Data, dim: str, multiple: int) -> Data:
    """With zeros after it along one axis, up to a `multiple` of elements."""
    axis = data.dims.index(dim)
    if not (missing := -data.shape[axis] % multiple):
        return data
    shape = (*data.shape[:axis], missing, *data.shape[axis + 1 :])
    zeros = stretch(Memory(np.zeros((1,) * data.ndim, data.dtype)), shape)
    longer = concatenated([data._masked, Masked(zeros)], axis)
    return data._with(longer, _coords=_continued(data, dim, data.shape[axis] + missing))


def _continued(data: Data, dim: str, length: int) -> Any:
    """The data's coordinates, with those along `dim` continued to this length."""
    coords = data._coords.within([other for other in data.dims if other != dim])
    for name, coord in data._coords.along(dim).items():
        if coord.dtype.kind not in "iuf":
            raise ArgumentError(f"the coordinate {name!r} cannot be continued; drop it first")
        known, positions = coord.values.astype(float), np.arange(length)
        inside = positions.clip(0, len(known) - 1)
        step = (known[-1] - known[0]) / max(1, len(known) - 1)
        coords |= {name: with_values(coord, known[inside] + step * (positions - inside))}
    return coords


@step
def savu_half_turn(data: Data, center: Any = None) -> Data:
    """Savu's Convert360180Sinogram: a whole turn as a half turn on a detector twice as wide.

    center: the column of the axis; by default, half the width. In the result it is half the width.

    The second half is scaled to the first where they overlap, and fades into it there.
    """
    given = Sinograms.of(data)
    (count, width), degrees = given.image_shape, given.degrees(None)
    half = (count + 1) // 2
    misses = np.abs((degrees[-half:] - degrees[:half]) % 360 - 180)
    if misses.max() > np.abs(np.diff(degrees)).mean():
        raise ArgumentError(
            f"the angles, from {degrees[0]:g} to {degrees[-1]:g} degrees, are not two half turns"
        )
    column = as_data(width / 2 if center is None else center)
    check_found_center(column, width)
    if column.ndim or column.dtype.kind not in "iuf":
        raise ArgumentError(f"center is one column, not {center!r}")
    joined = masked_at_nan(_HalfTurn(given.stack, column._source), data._mask_source is not None)
    angles, columns = given.dims[-2:]
    # The detector's columns mean nothing now, but for their spacing.
    coords = _continued(_sliced(data, {angles: slice(half)}), columns, 2 * width)
    return given.restored(joined, _coords=coords.without(DETECTOR_PLACES[1:]))


class _HalfTurn(Source):
    title = "joining the halves of a turn"
    is_costly = True

    def __init__(self, stack: Masked, center: Source) -> None:
        *leading, count, width = stack.values.shape
        shape = (*leading, (count + 1) // 2, 2 * width)
        self.core, self.fixed_bytes = (len(leading), len(leading) + 1), 36 * count * width
        super().__init__(shape, np.float32, [(center, []), *whole_images(stack)])

    def apply(self, box: Box, *blocks: Block) -> Block:
        result, (half, doubled) = np.empty(lengths(box), np.float32), self.shape[-2:]
        center, last = float(blocks[0]), doubled // 2 - 1
        if not 0 < center < last:
            raise ArgumentError(f"center is a column between 0 and {last}, not {center:g}")
        offsets = np.arange(doubled) - doubled // 2
        overlap, side = min(center, last - center), 1 if 2 * center < last else -1
        share = np.float32(np.clip(0.5 + side * offsets / (2 * overlap), 0, 1))
        for index, sinogram, _ in each_mended(blocks[1:]):
            first = _at_columns(sinogram[:half], center + offsets)
            second = _at_columns(sinogram[-half:], center - offsets)
            ours, theirs = (
                np.abs(s[:, np.abs(offsets) <= overlap]).mean() for s in (first, second)
            )
            second *= (1 - share) * (ours / theirs if theirs else 1)
            result[index] = take(first * share + second, box[-2:])
        return result


def _at_columns(rows: Image, places: NDArray[Any]) -> Image:
    """Interpolated linearly. Beyond the edges, those go on."""
    places = places.clip(0, rows.shape[1] - 1)
    left, right, share = np.intp(places), np.intp(np.ceil(places)), np.float32(places % 1)
    return rows[:, left] * (1 - share) + rows[:, right] * share
