"""The image key and the angles of a stack of projections."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from daskproc.data import Coordinate
from daskproc.errors import ReadError
from daskproc.readers.hdf5.tree import Broken, Node
from daskproc.readers.nexus.axes import coordinate, fits
from daskproc.readers.nexus.signals import Survey, broken_link

IMAGE_KEY = "image_key"
TOMO_DIMS = ("angle", "y", "x")
# The ESRF keys the frames that check alignment after a scan as projections, and marks them apart.
_ALIGNMENT = -1
_ANGLE_NAME = re.compile(r"rotation|theta|angle|omega|(^|_)(rot|phi)($|_)", re.IGNORECASE)
_SCATTERING_ANGLE = re.compile(r"(two|2)_?theta|polar|azimuth|scatter", re.IGNORECASE)


def _is_angle(name: str) -> bool:
    return bool(_ANGLE_NAME.search(name)) and not _SCATTERING_ANGLE.search(name)


def angle_axis(dims: tuple[str, ...]) -> int:
    """The axis of rotation: the first, unless the names say otherwise, as in stored sinograms."""
    return next((axis for axis, name in enumerate(dims) if _is_angle(name)), 0)


def image_key(survey: Survey, signal: Node) -> Coordinate | None:
    """The key beside any link to `signal`, or else in its entry. A faulty one is an error."""
    count = signal.shape[0]
    beside = [group.child(IMAGE_KEY) for group in survey.holders(signal)]
    entry = _entry(survey, signal)
    if (plotted := entry.dataset("data/data")) and plotted.identity == signal.identity:
        detector = entry.find("instrument/detector")  # where NXtomo puts it
        beside += [detector.child(IMAGE_KEY)] if isinstance(detector, Node) else []
    keys = [key for key in beside if key]
    if not keys:
        prefix = entry.path.rstrip("/") + "/"
        inside = [group for group in survey.groups if f"{group.path}/".startswith(prefix)]
        keys = [key for g in inside if (key := g.dataset(IMAGE_KEY)) and fits(key, count)]
    if not keys:
        return None
    usable = [key for key in keys if isinstance(key, Node) and fits(key, count)]
    if not usable:
        if isinstance(keys[0], Broken):
            raise broken_link(survey.file, keys[0])
        raise ReadError(
            f"the image key {keys[0].path} in {survey.file} has shape {keys[0].shape}, "
            f"but there are {count} frames"
        )
    values, *others = (coordinate(TOMO_DIMS[0], key).values for key in usable)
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
    control = survey.ancestors(usable[0])[0].dataset(f"{IMAGE_KEY}_control")
    if control and fits(control, count):
        values[coordinate(TOMO_DIMS[0], control).values == _ALIGNMENT] = _ALIGNMENT
    return Coordinate(TOMO_DIMS[0], values)


def angles(survey: Survey, signal: Node, axis: Coordinate | None, name: str) -> Coordinate | None:
    """The angle of each frame. `axis` and `name` are those of the signal's first axis."""
    if axis and (_is_angle(name) or (axis.units or "").lower().startswith(("deg", "rad"))):
        return replace(axis, dim=TOMO_DIMS[0])
    holders = survey.holders(signal)
    standard = [group.dataset("rotation_angle") for group in holders]
    standard += [group.dataset("sample/rotation_angle") for group in survey.ancestors(signal)]
    named = [child for group in holders for child in group.children if _is_angle(child.basename)]
    for scale in standard + named:
        if scale and fits(scale, signal.shape[0]):
            return coordinate(TOMO_DIMS[0], scale)
    return None


def _entry(survey: Survey, signal: Node) -> Node:
    ancestors = survey.ancestors(signal)
    entries = (group for group in ancestors if group.text("NX_class") in ("NXentry", "NXsubentry"))
    return next(entries, ancestors[-2:][0])
