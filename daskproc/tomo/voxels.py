"""The axes of a volume: their names, and the size and place of each voxel."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from daskproc.data import Coords, Data, units_of
from daskproc.data.labels import with_values
from daskproc.errors import ArgumentError
from daskproc.readers.nexus.tomography import DETECTOR_PLACES, PIXEL_PLACES
from daskproc.units import metres_in

VOXELS = ("voxel_y", "voxel_z", "voxel_x")  # Savu's names; the first counts the slices


class PixelSize(NamedTuple):
    value: float
    units: str | None


def given_pixel_size(given: Any) -> PixelSize:
    """The caller's `0.65` or `(0.65, "um")`."""
    value, units = given if isinstance(given, tuple | list) and len(given) == 2 else (given, None)
    is_length = units is None or (isinstance(units, str) and metres_in(units))
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_length and is_number and 0 < float(value) < math.inf):
        raise ArgumentError(
            "pixel_size is a number above 0, or that with a unit of length, as in (0.65, 'um'), "
            f"not {given!r}"
        )
    return PixelSize(float(value), units)


def recorded_pixel_size(data: Data, columns: str) -> PixelSize | None:
    """The width of a pixel by the data's coordinates along the axis `columns`, if they say."""
    if (name := _places_along(data, columns, PIXEL_PLACES[1])) is None:
        return None
    places = data._coords[name]
    if not (steps := np.diff(places.values.astype(float))).size:
        return None
    if not (steps.mean() and np.allclose(steps, steps.mean(), rtol=0.01, atol=0)):
        raise ArgumentError(f"the columns are not evenly spaced, by their {name!r}")
    return PixelSize(abs(float(steps.mean())), units_of(places))


def row_spacing(data: Data, rows: str, columns: str) -> float:
    """How many widths of a pixel the rows are apart. Pixels are square, unless coordinates say."""
    dims = rows, columns
    lengths = [_places_along(data, *pair) for pair in zip(dims, PIXEL_PLACES, strict=True)]
    for names in (lengths, DETECTOR_PLACES):
        coords = [
            data._coords.along(dim).get(name or "") for dim, name in zip(dims, names, strict=True)
        ]
        steps = [
            np.diff(coord.values.astype(float)) * (metres_in(units_of(coord)) or 1)
            for coord in coords
            if coord is not None and coord.size > 1
        ]
        if len(steps) == 2:
            if not all(step.all() and np.allclose(step, step[0], 0.01, 0) for step in steps):
                raise ArgumentError(
                    f"the pixels are not evenly spaced, by {' and '.join(map(str, names))}"
                )
            return abs(float(steps[0].mean() / steps[1].mean()))
    return 1


def slice_coordinates(size: int, pixel: PixelSize) -> Coords:
    """The places of a slice's rows and columns, measured from the axis of rotation."""
    places, coords = (np.arange(size) - size // 2) * pixel.value, Coords()
    for dim in VOXELS[1:]:
        coords = coords.adding(dim, dim, places, pixel.units)
    return coords


def height_coordinates(data: Data, rows: str, columns: str, given: PixelSize | None) -> Coords:
    """The coordinates along the detector's `rows`, as those of the slices.

    A `given` pixel size scales the heights as it scales the width of a pixel, so rows that were
    binned or skipped stay as far apart as they are. If the data has no sizes, pixels are square.
    """
    along = data._coords.along(rows)
    coords = {name: with_values(coord, coord.values, VOXELS[:1]) for name, coord in along.items()}
    name = _places_along(data, rows, PIXEL_PLACES[0])
    if given is None:
        name = name or (rows if rows in coords else None)
        return Coords({VOXELS[0] if key == name else key: coord for key, coord in coords.items()})
    heights = np.arange(data.shape[data.dims.index(rows)], dtype=float)  # in widths of a pixel
    if name is not None:
        places = coords.pop(name)
        if recorded := recorded_pixel_size(data, columns):
            scale = metres_in(units_of(places)) / metres_in(recorded.units)
            heights = places.values * (scale / recorded.value)
    return Coords(coords).adding(VOXELS[0], VOXELS[0], heights * given.value, given.units)


def _places_along(data: Data, dim: str, preferred: str) -> str | None:
    """The name of a coordinate along `dim` that is a length."""
    for name in (preferred, dim):
        coord = data._coords.get(name)
        if coord is not None and coord.dims == (dim,) and metres_in(units_of(coord)):
            return name
    return None
