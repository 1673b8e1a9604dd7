"""What image formats record of an axis: whether it is space, time or channels, and its spacing."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from daskproc.data import Data, default_dims, units_of
from daskproc.data.labels import calendar_of
from daskproc.errors import warn
from daskproc.readers.limits import MAX_AXES
from daskproc.readers.nexus.tomography import PIXEL_PLACES
from daskproc.units import metres_in, seconds_in

if TYPE_CHECKING:
    from xarray import Variable

SPACE, TIME, CHANNEL = "space", "time", "channel"

_CHANNEL_NAMES = re.compile(r"c|ch|rgba?|sample|(channel|band|colou?r|wavelength)s?")
_TIME_NAMES = re.compile(r"t|times?")
_SPACE_NAMES = re.compile(
    r"(.*_)?[xyz]|[xyz]_.*|r?lat|r?lon|latitude|longitude|depth|height|width"
    r"|(row|col|column|slice|plane)s?"
)
_UNEVENNESS = 1e-2  # the part of a step by which a position may be off an even grid


class Scale(NamedTuple):
    """Evenly spaced positions. Dates count seconds from the first."""

    start: float
    step: float
    units: str | None


class Axis(NamedTuple):
    name: str
    size: int
    kind: str | None  # None if it is none of the three, or if nothing says
    scale: Scale | None
    coordinate: str | None  # the name of the one that gave the scale

    @property
    def is_unnamed(self) -> bool:
        return self.name in default_dims(MAX_AXES)

    def step_in_metres(self) -> float:
        """The size of a pixel, or 0 if that is not known."""
        if not self.scale or self.kind != SPACE:
            return 0
        return abs(self.scale.step) * metres_in(self.scale.units)


def axes_of(data: Data) -> list[Axis]:
    axes = []
    for dim, size in zip(data.dims, data.shape, strict=True):
        along = data._coords.along(dim)
        # A scan's own y and x may count pixels, while further coordinates have the lengths.
        scales = {name: scale_of(along[name]) for name in (*PIXEL_PLACES, dim) if name in along}
        name = next((name for name, scale in scales.items() if scale), None)
        kind = _kind(dim, along.get(name or dim), along.get(dim))
        axes.append(Axis(dim, size, kind, scales[name] if name else None, name))
    return axes


def scale_of(coord: Variable) -> Scale | None:
    """That of a coordinate along one axis, if it has at least two positions, evenly spaced."""
    values, units = coord.values, units_of(coord)
    if len(values) < 2:
        return None
    if values.dtype.kind not in "iuf":
        if not _is_time(coord):
            return None
        elapsed = values if values.dtype.kind == "m" else values - values[0]
        elapsed = elapsed.astype("m8[us]") if elapsed.dtype.hasobject else elapsed
        values, units = elapsed / np.timedelta64(1, "s"), "s"
    positions = values.astype(float)
    if not np.isfinite(positions).all():
        return None
    even, step = np.linspace(positions[0], positions[-1], len(positions), retstep=True)
    if not step or np.abs(positions - even).max() > _UNEVENNESS * abs(step):
        return None
    # The last digits of the step come from rounding, and would show as 0.20000000000000004.
    return Scale(float(positions[0]), float(f"{step:.14g}"), units)


def warn_of_lost_coordinates(data: Data, kept: Iterable[str | None], format_name: str) -> None:
    """For a format that stores no description of ours. Mere counts of an axis are no loss."""

    def is_count(coord: Variable) -> bool:
        is_plain = coord.ndim == 1 and coord.dtype.kind in "iuf" and not units_of(coord)
        return is_plain and np.array_equal(coord.values, np.arange(coord.size))

    lost = [
        name
        for name, coord in data._coords.without([*filter(None, kept)]).items()
        if not is_count(coord)
    ]
    if lost:
        warn(
            f"{format_name} cannot hold the coordinates {', '.join(lost)}, so they are left out; "
            "save as .nxs, .nc or .zarr to keep them, or remove them with drop_vars"
        )


def _is_time(coord: Variable) -> bool:
    return coord.dtype.kind == "m" or calendar_of(coord) is not None


def _kind(dim: str, positions: Variable | None, named: Variable | None) -> str | None:
    """`named` is the coordinate with the axis's name, and `positions` that with its units."""
    if named is not None and (said := str(named.attrs.get("axis_type"))) in (SPACE, TIME, CHANNEL):
        return said
    name, units = dim.lower(), None if positions is None else units_of(positions)
    if positions is not None and (
        _is_time(positions) or seconds_in(units) or " since " in f"{units}"
    ):
        return TIME
    if _CHANNEL_NAMES.fullmatch(name):  # before the units, since a wavelength is a length
        return CHANNEL
    if _TIME_NAMES.fullmatch(name):
        return TIME
    return SPACE if metres_in(units) or _SPACE_NAMES.fullmatch(name) else None
