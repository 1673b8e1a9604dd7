"""The image key and the angles of a stack of projections."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from daskproc.data.labels import Coords, coordinate, units_of, with_values
from daskproc.errors import ReadError
from daskproc.readers.contents import unfinished
from daskproc.readers.hdf5.tree import Broken, Node
from daskproc.readers.hdf5.written import read_all
from daskproc.readers.nexus.axes import fits, read_coordinate
from daskproc.readers.nexus.signals import Survey, broken_link

if TYPE_CHECKING:
    from xarray import Variable

IMAGE_KEY = "image_key"
TOMO_DIMS = ("angle", "y", "x")
# Coordinates along y and x, and not one number, so that they follow a selection or a binning.
PIXEL_PLACES = ("pixel_y", "pixel_x")
# The detector's own numbers for the rows and the columns that a preview has kept.
DETECTOR_PLACES = ("detector_y", "detector_x")
# At the sample, where the file says so, and otherwise at the detector.
_PIXEL_SIZES = (
    "sample/{}_pixel_size",
    "measurement/instrument/detector/actual_pixel_size_{}",
    "{}_pixel_size",
    "instrument/detector/{}_pixel_size",
)
# The ESRF keys the frames that check alignment after a scan as projections, and marks them apart.
_ALIGNMENT, _INVALID = -1, 3
_ANGLE_NAME = re.compile(r"rotation|theta|angle|omega|(^|_)(rot|phi)($|_)", re.IGNORECASE)
_SCATTERING_ANGLE = re.compile(r"(two|2)_?theta|polar|azimuth|scatter", re.IGNORECASE)
_OF_OTHER_FRAMES = ("_dark", "_white", "_offset", "_scaling_factor", "_errors", "_end", "_set")
_DEGREES = re.compile(r"(arc_?)?deg(ree)?s?\.?|°", re.IGNORECASE)
_DEGREES_IN = {"rad": 180 / math.pi, "mrad": 0.18 / math.pi, "mdeg": 1e-3}


def _is_angle(name: str) -> bool:
    return bool(_ANGLE_NAME.search(name)) and not _SCATTERING_ANGLE.search(name)


def degrees_in(units: str | None) -> float | None:
    """How many degrees one of these units is, or None if they are not those of an angle."""
    name = re.sub(r"(ian|ree)?s?$", "", (units or "").strip().lower().replace("milli", "m"))
    return 1.0 if _DEGREES.fullmatch((units or "").strip()) else _DEGREES_IN.get(name)


def is_spacing(coord: Variable) -> bool:
    """Whether it has the positions of slices, times or channels, and so no angles."""
    return "axis_type" in coord.attrs and degrees_in(units_of(coord)) is None


def in_degrees(angles: Variable) -> Variable:
    """Angles without units stay as they are."""
    factor = degrees_in(units_of(angles))
    if factor in (None, 1):
        return angles
    is_radians = factor == _DEGREES_IN["rad"]
    values = angles.values.astype(float)
    degrees = np.degrees(values) if is_radians else values * factor
    return coordinate(TOMO_DIMS[0], degrees, "degrees")


def angle_axis(dims: tuple[str, ...]) -> int:
    """The axis of rotation: the first, unless the names say otherwise, as in stored sinograms."""
    return next((axis for axis, name in enumerate(dims) if _is_angle(name)), 0)


def image_key(survey: Survey, signal: Node, count: int) -> NDArray[np.int64] | None:
    """The key beside any link to `signal`, or else in its entry. A faulty one is an error."""
    beside = [group.child(IMAGE_KEY) for group in survey.holders(signal)]
    entry = survey.entry_of(signal)
    if (plotted := entry.dataset("data/data")) and plotted.identity == signal.identity:
        detector = entry.find("instrument/detector")  # where NXtomo puts it
        beside += [detector.child(IMAGE_KEY)] if isinstance(detector, Node) else []
    keys = [key for key in beside if key]
    if not keys:
        prefix = entry.path.rstrip("/") + "/"
        inside = [group for group in survey.groups if f"{group.path}/".startswith(prefix)]
        keys = [key for g in inside if (key := g.dataset(IMAGE_KEY)) and fits(key, count, True)]
    if not keys:
        return None
    usable = [key for key in keys if isinstance(key, Node) and fits(key, count, True)]
    if not usable:
        if isinstance(keys[0], Broken):
            raise broken_link(survey.file, keys[0])
        raise unfinished(
            f"the image key {keys[0].path} in {survey.file} has shape {keys[0].shape}, "
            f"but there are {count} frames"
        )
    values, *others = (_keys(key, count) for key in usable)
    unknown = values[~np.isin(values, (0, 1, 2, 3))]
    if unknown.size:
        raise ReadError(
            f"the image key {usable[0].path} in {survey.file} holds {unknown[0]}; "
            "keys are 0 (projection), 1 (flat), 2 (dark) or 3 (invalid)"
        )
    if not all(np.array_equal(values, other) for other in others):
        paths = ", ".join(dict.fromkeys(key.path for key in usable))
        raise ReadError(f"the image keys {paths} in {survey.file} disagree")
    values = values.astype(np.int64)
    for group in (group for key in usable for group in survey.holders(key)):
        if (control := group.dataset(f"{IMAGE_KEY}_control")) and fits(control, count, True):
            values[_keys(control, count) == _ALIGNMENT] = _ALIGNMENT
    return values


def _keys(key: Node, count: int) -> NDArray[np.int64]:
    values = read_coordinate("", key, count, None).values
    return np.where(np.isnan(values), _INVALID, values) if key.tree.is_partial else values


def angles(
    survey: Survey,
    signal: Node,
    name: str,
    axis: Variable | None,
    is_projection: NDArray[np.bool_],
) -> Variable | None:
    """The angle of each frame, in degrees. `name` and `axis` are those of the frames' axis."""
    if axis is not None and (_is_angle(name) or degrees_in(units_of(axis))):
        return in_degrees(with_values(axis, axis.values, TOMO_DIMS[:1]))
    holders, count = survey.holders(signal), len(is_projection)
    standard = [
        group.dataset(field_name) for group in holders for field_name in ("rotation_angle", "theta")
    ]
    standard += [group.dataset("sample/rotation_angle") for group in survey.ancestors(signal)]
    named = [child for group in holders for child in group.children if _is_angle(child.basename)]
    named = [field for field in named if not field.basename.endswith(_OF_OTHER_FRAMES)]
    listed = [
        field for field in standard if field and field.is_array and math.prod(field.shape) > 1
    ]
    for scale in [*filter(None, standard), *named]:
        group = survey.ancestors(scale)[0]
        if fits(scale, shown := int(is_projection.sum())) and shown < count:
            of_projections = read_coordinate(TOMO_DIMS[0], scale, shown, group)
            values = np.full(count, np.nan)
            values[is_projection] = of_projections.values
            return in_degrees(with_values(of_projections, values))
        if fits(scale, count, True):
            return in_degrees(read_coordinate(TOMO_DIMS[0], scale, count, group))
    if listed:
        raise ReadError(
            f"{listed[0].path} in {survey.file} has {math.prod(listed[0].shape)} angles, but there "
            f"are {count} frames; give the right ones with angles= or --angles, or for a scan "
            "that was stopped, partial=True or --partial"
        )
    return _planned_angles(survey, is_projection)


def _planned_angles(survey: Survey, is_projection: NDArray[np.bool_]) -> Variable | None:
    """From the start, the step and the count, in degrees, that APS scans keep of their plan."""
    names = ("rotation_start", "rotation_step", "num_angles")
    found = (survey.root.dataset(f"process/acquisition/rotation/{name}") for name in names)
    numbers = [
        read_all(node).item()
        for node in found
        if node and node.dtype.kind in "iuf" and math.prod(node.shape) == 1
    ]
    if len(numbers) < len(names) or not is_projection.all():
        return None
    (start, step, planned), count = numbers, len(is_projection)
    if planned != count and not (survey.root.tree.is_partial and count < planned):
        raise ReadError(
            f"{survey.file} lists no angles, and {planned} were planned for its {count} frames; "
            "give the right ones with angles= or --angles"
        )
    return coordinate(TOMO_DIMS[0], start + step * np.arange(count, dtype=float), "degrees")


def pixel_places(survey: Survey, signal: Node, lengths: dict[str, int]) -> Coords:
    """Where each row and column lies, if the file gives one pixel size, with units."""
    groups, found = [*survey.holders(signal), *survey.ancestors(signal)], Coords()
    for name, dim in zip(PIXEL_PLACES, TOMO_DIMS[1:], strict=True):
        for size in (group.dataset(path.format(dim)) for path in _PIXEL_SIZES for group in groups):
            if size and size.dtype.kind in "iuf" and math.prod(size.shape) == 1:
                step, units = float(str(read_all(size).flat[0])), size.text("units")
                if units and 0 < step < math.inf:
                    found = found.adding(name, dim, np.arange(lengths[dim]) * step, units)
                    break
    return found
