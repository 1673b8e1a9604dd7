"""An axis of rotation that leans across the detector's columns."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from daskproc.errors import ArgumentError
from daskproc.ops.masks import Masked
from daskproc.sources import arrange
from daskproc.tomo import voxels
from daskproc.tomo.center import centers_of_rows
from daskproc.tomo.matching import NoCenterError
from daskproc.tomo.opposites import Floats
from daskproc.tomo.resampling import resampled
from daskproc.tomo.sinograms import Sinograms

# Up to here, the voxels are within 0.4% of the size of the pixels.
_MOST_DEGREES = 5
_ROWS_TRIED = 16
# A row's centre belongs to a line if it lies within so many columns of it.
_NEAR = 1.0
_LEAST_ROWS, _LEAST_SHARE_ON_LINE = 3, 2 / 3
_LEAST_SCATTER = 0.06  # in columns: centres are found in eighths
_MOST_ROWS_IN_DOUBT = 2  # at the ends of a slice


@dataclass(frozen=True)
class Tilt:
    """The line of the axis on the detector, and that of each slice.

    A slice at right angles to the axis lies along a line that crosses rows. Only that line is
    interpolated, between rows. Its crossing with the axis is the slice's centre.
    """

    slope: float  # the columns by which the axis moves from one row to the next
    rise: float  # the rows by which a slice moves from one column to the next
    height: int
    width: int

    def slice_center(self, center: float, row: int) -> float:
        """The centre of one slice, given the column of the axis halfway up the detector."""
        in_row = center + self.slope * (row - (self.height - 1) / 2)
        both = -self.slope * self.rise
        column = (in_row + both * (self.width - 1) / 2) / (1 + both)
        if not 0 <= column <= self.width - 1:
            raise ArgumentError(
                f"in row {row} the tilted axis is off the detector, at column {column:.0f}; select "
                "the slices that see it"
            )
        return column

    def levelled(self, sinograms: Masked) -> Masked:
        """The sinogram of each slice, from those of the rows. The axes end in (y, angle, x)."""
        last = sinograms.values.ndim - 1
        swapped = [*range(last - 2), last - 1, last - 2, last]
        origin = partial(_along_slices, self.rise, (self.width - 1) / 2)
        projections = resampled(sinograms.each(arrange, swapped), origin, "levelling the rows")
        return projections.each(arrange, swapped)


def tilted_axis(given: Sinograms, center: Any, tilt: Any, angles: Any) -> tuple[Any, Tilt, float]:
    """The centre halfway up, the lines, and the degrees, for a `tilt`. This may read the data."""
    height, width = _detector_shape(given)
    spacing = voxels.row_spacing(given.data, given.dims[-3], given.dims[-1])
    if isinstance(tilt, str) and tilt.lower() == "auto":
        slope, found, doubt = _line_through(*_found_centers(given, angles), height)
        if doubt / spacing**2 * width / 2 > _MOST_ROWS_IN_DOUBT:
            raise NoCenterError(
                f"the tilt cannot be told from {height} rows of {width} columns; give it in degrees"
            )
        center = found if center is None else center
        tilt = math.degrees(math.atan(slope / spacing))
    if isinstance(tilt, bool) or not (isinstance(tilt, Real) and abs(float(tilt)) <= _MOST_DEGREES):
        raise ArgumentError(f'tilt is "auto", or up to {_MOST_DEGREES} degrees, not {tilt!r}')
    slope = spacing * math.tan(math.radians(tilt))
    if center is None:
        rows, columns = _found_centers(given, angles)
        center = _common_center(columns - slope * rows)
    return center, Tilt(slope, -slope / spacing**2, height, width), float(tilt)


def centers_by_row(given: Sinograms, centers: Any, angles: Any) -> tuple[float, Tilt]:
    """For a dict of centres or "linear_fit": the centre halfway up, and slices along the rows."""
    height, width = _detector_shape(given)
    if isinstance(centers, Mapping):
        rows, columns = _given_centers(centers)
        slope, center = np.polyfit(rows - (height - 1) / 2, columns, 1).tolist()
    elif height < _LEAST_ROWS:
        slope, center = 0, _common_center(_found_centers(given, angles)[1])
    else:
        slope, center, _ = _line_through(*_found_centers(given, angles), height)
    return center, Tilt(slope, 0, height, width)


def _detector_shape(given: Sinograms) -> tuple[int, int]:
    if given.data.ndim < 3:
        raise ArgumentError("a tilt needs projections with their rows, and not one sinogram")
    height, _, width = given.stack.values.shape[-3:]
    return height, width


def _found_centers(given: Sinograms, angles: Any) -> tuple[Floats, Floats]:
    """Rows that show a centre, counted from the detector's middle, and their centres."""
    rows, columns = centers_of_rows(given, _ROWS_TRIED, angles)
    return rows - (_detector_shape(given)[0] - 1) / 2, columns


def _along_slices(rise: float, pivot: float, rows: Any, columns: Any) -> tuple[Any, Any]:
    return rows + rise * (columns - pivot), columns


def _given_centers(centers: Mapping[Any, Any]) -> tuple[Floats, Floats]:
    try:
        rows, columns = np.array(list(centers.items()), float).T
    except (TypeError, ValueError):
        rows = columns = np.zeros(0)
    if len(set(rows)) < 2 or not np.isfinite([rows, columns]).all():
        raise ArgumentError(
            f"a dict of centres has a column for each of two or more rows, not {dict(centers)}"
        )
    return rows, columns


def _line_through(rows: Floats, columns: Floats, height: int) -> tuple[float, float, float]:
    """The slope and offset of the line on which most centres lie, and the slope's uncertainty."""
    is_near = np.zeros(len(rows), bool)
    for first, second in itertools.combinations(range(len(rows)), 2):
        slope = (columns[second] - columns[first]) / (rows[second] - rows[first])
        misses = np.abs(columns - columns[first] - slope * (rows - rows[first]))
        is_near = max(is_near, misses <= _NEAR, key=np.count_nonzero)
    count = np.count_nonzero(is_near)
    if count < max(_LEAST_ROWS, _LEAST_SHARE_ON_LINE * len(rows)) or (
        np.ptp(rows[is_near]) < (height - 1) / 6
    ):
        raise NoCenterError(
            f"the tilt cannot be told: {len(rows)} rows show a centre, and {count} of those lie on "
            f"a line, but it takes {_LEAST_ROWS} or more, over a sixth of the height; give it in "
            "degrees"
        )
    rows, columns = rows[is_near], columns[is_near]
    slope, offset = np.polyfit(rows, columns, 1).tolist()
    scatter = max(_LEAST_SCATTER, float(np.std(columns - slope * rows, ddof=2)))
    return slope, offset, scatter / float(np.std(rows)) / math.sqrt(count)


def _common_center(columns: Floats) -> float:
    center = float(np.median(columns)) if len(columns) else math.nan
    agreeing = np.count_nonzero(np.abs(columns - center) <= _NEAR)
    if agreeing < max(1, _LEAST_SHARE_ON_LINE * len(columns)):
        raise NoCenterError(
            f"{len(columns)} rows show a centre, and at this tilt {agreeing} of them agree; give "
            'center, or tilt="auto"'
        )
    return center
