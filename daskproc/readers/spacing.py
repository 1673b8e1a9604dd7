"""Pixel sizes and frame intervals, as coordinates."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from daskproc.data import coordinate
from daskproc.readers import limits

if TYPE_CHECKING:
    from xarray import Variable

# By the names that microscopes give to axes.
AXIS_TYPES = {"t": "time", "c": "channel", "z": "space", "y": "space", "x": "space"}


class Spacing(NamedTuple):
    """By default, the positions 0, 1 and so on."""

    step: float = 1
    units: str | None = None
    start: float = 0

    @property
    def is_usable(self) -> bool:
        """Programs write 0 for a size that they do not know."""
        return self.step != 0 and math.isfinite(self.step) and math.isfinite(self.start)


def spaced_axis(dim: str, size: int, spacing: Spacing, axis_type: str | None) -> Variable:
    """The coordinate of an evenly spaced axis of space, time or channels."""
    limits.check_declared(8 * size, lambda: 0, f"the scale of the axis {dim}")
    step, units, start = spacing if spacing.is_usable else Spacing()
    coord = coordinate(dim, start + step * np.arange(size), units)
    if axis_type:
        coord.attrs["axis_type"] = axis_type
    return coord
