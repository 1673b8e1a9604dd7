"""Undoing the radial distortion of a detector's lens (Vo, Atwood and Drakopoulos, 2015)."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from daskproc.data import as_data
from daskproc.errors import ArgumentError, MissingFileError, ReadError
from daskproc.places import is_file, locate, public
from daskproc.readers.files import Stamp
from daskproc.readers.handles import start_of
from daskproc.readers.nexus.tomography import DETECTOR_PLACES, PIXEL_PLACES
from daskproc.steps import ArrayT, step
from daskproc.tomo.images import Images, images_of
from daskproc.tomo.resampling import resampled

_MOST_FACTORS, _MOST_BYTES = 30, 64 << 10


@step
def undistort(
    data: ArrayT,
    coefficients: str | os.PathLike[str] | Sequence[float],
    *,
    center: tuple[float, float] | None = None,
) -> ArrayT:
    """Undo radial distortion, lazily, as discorpy's `unwarp_image_backward` does.

    A pixel at the distance `r` from the centre of distortion gets the value that was recorded at
    `r * (f0 + f1 * r + f2 * r**2 + ...)`, by bilinear interpolation. It is masked if any pixel is
    that it draws on. A selection of rows after it reads only the rows that those come from.

    Parameters
    ----------
    data : Data or array
        Projections (angle, y, x), or one image (y, x). They are whole, or were cropped by the
        `preview` of `open_scan`, since the coefficients count the detector's own pixels.
    coefficients : path or list of float
        The text or JSON file that discorpy has saved, or the factors `f0, f1, ...`.
    center : (float, float), optional
        With a list of factors: the column and the row of the centre of distortion.

    Returns
    -------
    Data or array
        The corrected images as float32, with the shape and the kind of `data`.

    Examples
    --------
    A first factor of 0.5 magnifies by two:

    >>> image = np.arange(5.0) * np.ones((3, 1))
    >>> dp.tomo.undistort(image, [0.5], center=(2, 1))[1]
    array([1. , 1.5, 2. , 2.5, 3. ], dtype=float32)
    """
    images = images_of(as_data(data))
    is_path = isinstance(coefficients, str | os.PathLike)
    if is_path == (center is not None):
        raise ArgumentError(
            "undistort takes either discorpy's file, or a list of factors and center=(column, row)"
        )
    if isinstance(coefficients, str | os.PathLike):
        center, coefficients = _read(coefficients)
    column, row = _numbers(center, "center is a column and a row", 2, 2)
    factors = _numbers(coefficients, f"there are 1 to {_MOST_FACTORS} factors", 1, _MOST_FACTORS)
    grids = [_grid(images, axis) for axis in (0, 1)]
    height, width = images.image_shape
    is_placed = any(name in images.data._coords for name in DETECTOR_PLACES)
    if is_path and not is_placed and not (0 <= column < width and 0 <= row < height):
        raise _not_whole(
            f"the centre of distortion, at column {column:g} and row {row:g}, is outside these "
            f"{height} x {width} images"
        )
    origin = _Radial((row, column), factors, grids)
    result = images.restored(resampled(images.stack, origin, "undistorting"))
    return cast(Any, result._noting(coefficients=factors, center=[column, row]))


def _read(path: str | os.PathLike[str]) -> tuple[Any, Any]:
    """The centre and the factors. Each line of a text file ends in its number."""
    place, name = locate(path), public(os.fspath(path))
    if not is_file(place):
        raise MissingFileError(f"the file of coefficients {name} does not exist")
    if (size := Stamp.of(place).size) > _MOST_BYTES:
        raise ReadError(f"{name} is over {_MOST_BYTES >> 10} KiB, too large to hold coefficients")
    text = start_of(place, size).decode("utf-8-sig", errors="replace")
    try:
        if text.lstrip().startswith("{"):
            stored = json.loads(text)
            return (stored["xcenter"], stored["ycenter"]), stored["list_fact"]
        lines = [line.partition("#")[0].strip() for line in text.splitlines()]
        fields = [re.split(r"[\s=:]+", line) for line in lines if line]
        first, second, *factors = (float(words[-1]) for words in fields)
    except (ValueError, KeyError, RecursionError) as error:
        raise ReadError(
            f"{name} is not a file of discorpy's, which has xcenter, ycenter and "
            f"then each factor on a line: {error}"
        ) from None
    begins_with_row = fields[0][0].lower().startswith("y")
    return ((second, first) if begins_with_row else (first, second)), factors


def _numbers(given: Any, rule: str, least: int, most: int) -> list[float]:
    values = np.asarray(given)
    is_list = values.dtype.kind in "iuf" and values.ndim == 1 and least <= len(values) <= most
    if not (is_list and np.isfinite(values).all()):
        raise ArgumentError(f"{rule}, as finite numbers, not {given!r:.200}")
    return values.astype(float).tolist()


def _grid(images: Images, axis: int) -> tuple[float, float]:
    """Where on the detector the first row or column lies, and how far the next is from it."""
    along = images.data._coords.along(images.dims[axis - 2])
    if DETECTOR_PLACES[axis] in along:
        places = along[DETECTOR_PLACES[axis]].values.astype(float)
        steps = np.diff(places) if len(places) > 1 else np.ones(1)
        if not (steps[0] and np.allclose(steps, steps[0])):
            raise _not_whole(f"the {DETECTOR_PLACES[axis]} of these images is not evenly spaced")
        return float(places[0]), float(steps[0])
    if PIXEL_PLACES[axis] in along and along[PIXEL_PLACES[axis]].values[0]:
        raise _not_whole(f"by their {PIXEL_PLACES[axis]}, these images were cropped or binned")
    return 0, 1


def _not_whole(reason: str) -> ArgumentError:
    return ArgumentError(
        f"{reason}, but the coefficients count the pixels of the whole detector; select and bin "
        "after undistort, or give open_scan a preview"
    )


@dataclass(frozen=True)
class _Radial:
    center: tuple[float, float]  # the row and the column, on the detector
    factors: list[float]
    grids: list[tuple[float, float]]

    def __call__(self, rows: NDArray[Any], columns: NDArray[Any]) -> tuple[Any, Any]:
        (top, row_step), (left, column_step) = self.grids
        down = top + row_step * rows - self.center[0]
        across = left + column_step * columns - self.center[1]
        radius = np.sqrt(down**2 + across**2)
        scale = np.full(radius.shape, self.factors[-1])
        for factor in self.factors[-2::-1]:
            scale *= radius
            scale += factor
        return (
            scale * (down / row_step) + (self.center[0] - top) / row_step,
            scale * (across / column_step) + (self.center[1] - left) / column_step,
        )
