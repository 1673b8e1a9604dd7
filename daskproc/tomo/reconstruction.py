"""From corrected projections to a volume."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, cast

import numpy as np

from daskproc.data import Coords, Data
from daskproc.errors import ArgumentError, require_extra
from daskproc.ops.masks import Masked, masked_at_nan
from daskproc.patterns import Pattern, implied_patterns, whole_number
from daskproc.sources import Block, Memory, Source, arrange, same, select_along
from daskproc.sources.picks import Box, lengths, take
from daskproc.steps import ArrayT, step
from daskproc.tomo import backprojection, voxels
from daskproc.tomo.angles import AnglesLike
from daskproc.tomo.backprojection import WINDOWS, BackProjector, Floats, Geometry
from daskproc.tomo.center import check_found_center, lazy_center
from daskproc.tomo.images import each_mended, whole_images
from daskproc.tomo.quantities import TRANSMISSION, holds
from daskproc.tomo.sinograms import Sinograms
from daskproc.tomo.tilt import Tilt, centers_by_row, tilted_axis
from daskproc.tomo.voxels import VOXELS

_LARGEST_SIDE = 16384  # of a detector and of a slice: a whole turn doubles a detector of 8192
_FILTERS = {name.replace("-", ""): name for name in WINDOWS}
_FILTERS |= {"ramlak": "ramp", "shepp": "shepp-logan", "hanning": "hann"}


@step
def reconstruct(
    data: ArrayT,
    center: float | Sequence[float] | Mapping[int, float] | str | Data | None = None,
    *,
    tilt: float | str = 0,
    filter: str = "ramp",
    angles: AnglesLike | None = None,
    size: int | None = None,
    mask_ratio: float = 1,
    pixel_size: float | tuple[float, str] | None = None,
) -> ArrayT:
    """Reconstruct a parallel-beam scan by filtered back-projection, lazily.

    Slices lie as scikit-image's `iradon` has them, and are 0 outside their circle. Masked and
    non-finite pixels are bridged from their neighbours.

    Parameters
    ----------
    data : Data or array
        Attenuations, as `normalize(scan, minus_log=True)` gives them, or one sinogram of them
        with the axes (angle, x). The detector may have up to 16384 columns.
    center : float, list of float, dict or str, optional
        The column of the axis of rotation; the middle of the first pixel is 0. By default it is
        found as by `find_center`. A list gives a slice for each, along a first axis "center".
        As in Savu, a dict from some rows to their centres gives each row the centre on a straight
        line through them, "linear_fit" finds that line, and "half_width" is the column `width / 2`.
    tilt : float or "auto", default 0
        How far the axis leans, in degrees up to 5: positive if its column grows with the row.
        `center` is then its column halfway up the detector, and slices lie at right angles to it.
        "auto" reads the data at once, and draws a line through the centres of 16 rows.
    filter : str, default "ramp"
        "ramp", "shepp-logan", "cosine", "hamming" or "hann", from sharp to smooth; or TomoPy's
        "butterworth", which is sharp, or its "parzen", which is the smoothest.
    angles : array or path, optional
        Angles to use in place of the data's own, in any form that `open_scan` takes. They may be
        uneven, and span any range.
    size : int, optional
        The side of a slice in pixels, up to 16384. The axis is at pixel `size // 2`. By default it
        is the detector's width. A whole turn about an axis off the middle sees more than that, and
        gets a size that holds all of it; a centre that is still to be found is then found at once.
    mask_ratio : float, default 1
        The diameter of the circle outside which a slice is 0, as a share of its side.
    pixel_size : float or (float, str), optional
        The width of a pixel of `data`, such as `(0.65, "um")`, in place of the file's own. It
        scales all three axes of the volume.

    Returns
    -------
    Data or array
        The float32 volume, of the kind that was given, with the axes (voxel_y, voxel_z, voxel_x).
        Any further axis keeps its name, and comes first. Values are attenuation for each unit of
        the pixel size, or for each pixel if there is none.

    Other Parameters
    ----------------
    sweep

    Raises
    ------
    ArgumentError
        If the data is known to hold transmissions, or does not show a centre or tilt to be found.

    Examples
    --------
    A disc that attenuates by 0.01 in each pixel looks the same from every angle:

    >>> chords = 2 * np.sqrt(np.maximum(20**2 - (np.arange(64) - 32) ** 2, 0))
    >>> sinogram = np.tile(0.01 * chords, (90, 1))
    >>> image = dp.tomo.reconstruct(sinogram, center=32, angles=np.arange(0, 180, 2))
    >>> image.shape, round(float(image[32, 32]), 3)
    ((64, 64), 0.01)
    """
    require_extra("reconstruct", "tomo", "scipy")
    given = _with_rows_last(Sinograms.of(data))
    if holds(given.data, TRANSMISSION):
        raise ArgumentError(
            "the data holds transmissions, since normalize took no logarithm, but reconstruct "
            "needs attenuations; take minus_log first, or give normalize minus_log=True"
        )
    width, radians = given.stack.values.shape[-1], np.radians(given.degrees(angles))
    if width > _LARGEST_SIDE:
        raise ArgumentError(
            f"the detector has {width} columns, but the limit is {_LARGEST_SIDE}; bin or crop it"
        )
    if (window := _FILTERS.get(re.sub(r"[-_ ]", "", str(filter).lower()))) is None:
        raise ArgumentError(f"filter is one of {', '.join(WINDOWS)}, not {filter!r}")
    override = None if pixel_size is None else voxels.given_pixel_size(pixel_size)
    pixel = override or voxels.recorded_pixel_size(given.data, given.dims[-1])
    if not (isinstance(mask_ratio, Real) and 0 < mask_ratio <= 1):
        raise ArgumentError(f"mask_ratio is a number above 0 and up to 1, not {mask_ratio!r}")

    if isinstance(center, str) and center == "half_width":
        center = min(width / 2, width - 1)
    stack, lean, noted = given.stack, None, dict[str, Any]()
    if isinstance(center, Mapping) or (isinstance(center, str) and center == "linear_fit"):
        if tilt != 0:
            raise ArgumentError("a centre for each row takes the place of tilt; give one of them")
        center, lean = centers_by_row(given, center, angles)
        middle = (lean.height - 1) / 2
        noted["center"] = {row: center + lean.slope * (row - middle) for row in (0, lean.height)}
    elif tilt != 0:
        center, lean, noted["tilt"] = tilted_axis(given, center, tilt, angles)
        stack = lean.levelled(stack)
    is_given = center is not None
    center = lazy_center(given.data, angles=angles) if center is None else center
    is_lazy = isinstance(center, Data) and not center.ndim
    if is_lazy:
        check_found_center(center, width)
    # The size of a whole turn's slices depends on the centre, which is therefore needed now.
    is_sized_by_center = size is None and backprojection.is_whole_turn(radians)
    if isinstance(center, Data) and is_lazy and not is_sized_by_center:
        columns, centers = None, arrange(center._source, [None])
    else:
        columns = _checked_centers(center, width)
        centers = Memory(columns.ravel())
    side = width if size is None else whole_number(size, "size", 1)
    if is_sized_by_center and columns is not None:
        side = max(backprojection.size_for_whole_turn(width, column) for column in columns.flat)
    if side > _LARGEST_SIDE:
        raise ArgumentError(
            f"a slice would have a size of {side} pixels, but the limit is {_LARGEST_SIDE}; give a "
            "smaller size, or bin the data"
        )
    geometry = Geometry(radians, width, side, window, pixel.value if pixel else 1, mask_ratio)
    slices: Source = _Slices(stack, centers, geometry, lean)

    dims, coords = _leading_labels(given, override)
    dims += VOXELS[1:]
    if pixel:
        coords |= voxels.slice_coordinates(side, pixel)
    if columns is not None and columns.ndim:
        dims, coords = ("center", *dims), coords.adding("center", "center", columns)
    else:
        slices = select_along(slices, 0, 0)
    patterns = {n: p for n, p in implied_patterns(dims, {}).items() if n.startswith("volume")}
    units = {"units": f"1/{pixel.units}"} if pixel and pixel.units else {}
    volume: Any = given.data._with(
        masked_at_nan(slices, given.data._mask_source is not None),
        dims=dims,
        _coords=coords,
        _patterns=patterns or {"volume_xz": Pattern(VOXELS[1:])},
        attrs=given.data._unitless_attrs() | units,
    )
    if is_given and is_lazy:
        return volume._noting(**noted)
    if columns is None:
        return volume._finding("center", cast(Data, center)._source)
    return volume._noting(**{"center": columns.tolist(), **noted})


def _with_rows_last(given: Sinograms) -> Sinograms:
    """The same sinograms, with any further axis, such as an energy, before the detector's rows."""
    if given.data.ndim <= 3:
        return given
    image = given.data.patterns["projection"].core
    leading = sorted(given.order[:-2], key=lambda axis: given.data.dims[axis] in image)
    return replace(given, order=(*leading, *given.order[-2:]))


def _checked_centers(center: Any, width: int) -> Floats:
    columns = np.asarray(center)
    is_sound = columns.dtype.kind in "iuf" and columns.ndim < 2 and columns.size
    if not (is_sound and ((columns >= 0) & (columns <= width - 1)).all()):
        raise ArgumentError(
            f"center is a column from 0 to {width - 1}, or a list of them, not {center!r}"
        )
    return columns.astype(float)


def _leading_labels(
    given: Sinograms, override: voxels.PixelSize | None
) -> tuple[tuple[str, ...], Coords]:
    """The names and coordinates of the axes along which the slices are stacked."""
    if given.data.ndim == 2:
        return (), given.data._coords.within(())
    *further, rows, _, columns = given.dims
    coords = given.data._coords.within(further)
    coords |= voxels.height_coordinates(given.data, rows, columns, override)
    return (*further, VOXELS[0]), coords


class _Slices(Source):
    """Slices with the axes (center, *the stack's leading axes, side, side).

    A task makes them one at a time, so their values depend on neither its box nor the budget.
    """

    title = "reconstructing"
    is_costly = True

    def __init__(
        self, stack: Masked, centers: Source, geometry: Geometry, tilt: Tilt | None
    ) -> None:
        self.geometry, self.tilt = geometry, tilt
        *leading, count, width = stack.values.shape
        shape = (*centers.shape, *leading, geometry.size, geometry.size)
        self.core = (len(shape) - 2, len(shape) - 1)
        # Beside the projector: mended sinograms, and a whole slice if only a part is wanted.
        self.fixed_bytes = backprojection.most_bytes(count, width, geometry.size)
        self.fixed_bytes += 12 * count * width + 4 * geometry.size**2
        super().__init__(shape, np.float32, [(centers, [same(0)]), *whole_images(stack, 1)])

    def apply(self, box: Box, *blocks: Block) -> Block:
        result, whole = np.empty(lengths(box), np.float32), self.shape[-2:]
        centers = _checked_centers(blocks[0], self.geometry.width)
        for slices, center in zip(result, centers, strict=True):
            project = BackProjector(self.geometry, center)
            for index, sinogram, holes in each_mended(blocks[1:]):
                if self.tilt:
                    column = self.tilt.slice_center(center, int(box[-3][index[-1]]))
                    project = BackProjector(self.geometry, column)
                if holes.all():
                    slices[index] = np.nan
                elif result.shape[-2:] == whole:
                    project(sinogram, slices[index])
                else:
                    image = np.empty(whole, np.float32)
                    project(sinogram, image)
                    slices[index] = take(image, box[-2:])
        return result
