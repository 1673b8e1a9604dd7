"""Detectors whose images are stored mirrored, as the ESRF's NXtomo files say they may be.

Up to their version 1.2, such files have the fields `x_flipped` and `y_flipped`. Later ones give the
detector an NXtransformations group, in which a flip is a rotation by 180 degrees.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from daskproc.data import Data
from daskproc.errors import ReadError
from daskproc.readers.hdf5.tree import Node, texts
from daskproc.readers.hdf5.written import read_all
from daskproc.readers.nexus.signals import Survey
from daskproc.readers.nexus.tomography import PIXEL_PLACES, degrees_in

# The attribute that names the axes along which images were reversed since they were stored.
REVERSED_AXES = "reversed_axes"

# What a half turn about the laboratory's x, y or z reverses in an image. In NeXus's coordinates
# (McStas) the beam is along z, and y is up. In those of the ESRF the beam is along x, and z is up.
_REVERSED_BY_TURN = {"mcstas": ("y", "x", "xy"), "esrf": ("xy", "y", "x")}
_TRUTHS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}


def declared_flips(survey: Survey, signal: Node) -> set[str] | None:
    """Which of the axes x and y are stored in reverse, or None if the file does not say."""
    holders, entry = survey.holders(signal), survey.entry_of(signal)
    detectors = [group for group in holders if group.text("NX_class") == "NXdetector"]
    if not detectors and (plotted := entry.dataset("data/data")):
        standard = entry.find("instrument/detector")
        if plotted.identity == signal.identity and isinstance(standard, Node):
            detectors = [standard]
    for detector in detectors or holders:
        turned = _by_transformations(detector, _coordinate_system(entry))
        fields = {axis: detector.dataset(f"{axis}_flipped") for axis in "xy"}
        if turned is not None or any(fields.values()):
            # A file that has both says the same thing twice, and does not flip twice.
            flagged = {axis for axis, field in fields.items() if field and _is_true(field)}
            return flagged | (turned or set())
    return None


def with_flips(data: Data, axes: Collection[str]) -> Data:
    """Images that are reversed along just these axes, of x and y, from how they were stored."""
    changing = set(axes) ^ flips_of(data)
    flipped = data[tuple(slice(None, None, -1 if dim in changing else 1) for dim in data.dims)]
    # These count from the first pixel, whichever that is.
    places = {name: data._coords[name] for name in PIXEL_PLACES if name in data._coords}
    return replace(
        flipped,
        _coords=flipped._coords | places,
        _history=data._history,
        attrs={**data.attrs, REVERSED_AXES: " ".join(sorted(axes)) or "none"},
    )


def flips_of(data: Data) -> set[str]:
    """The axes along which `with_flips` has reversed these images."""
    return set(str(data.attrs.get(REVERSED_AXES, "")).split()) & {"x", "y"}


def _coordinate_system(entry: Node) -> str:
    if (named := (entry.text("NeXus_Coordinate_System") or "").lower()) in _REVERSED_BY_TURN:
        return named
    return "esrf" if (entry.text("version") or "").partition(".")[0] == "1" else "mcstas"


def _by_transformations(detector: Node, system: str) -> set[str] | None:
    groups = [g for g in detector.children if g.text("NX_class") == "NXtransformations"]
    rotations = [
        field
        for group in [g for g in groups if g.basename == "transformations"] or groups
        for field in group.children
        if field.text("transformation_type") == "rotation" and field.dtype.kind in "iuf"
    ]
    flips: set[str] = set()
    for rotation in rotations:
        factor = degrees_in(rotation.text("units") or rotation.text("unit") or "degrees")
        vector = np.ravel(rotation.attrs.get("vector", ()))
        if factor and vector.shape == (3,) and np.count_nonzero(vector) == 1:
            degrees = np.ravel(read_all(rotation)) * factor % 360
            if degrees.size and np.allclose(degrees, 180, rtol=0, atol=0.01):
                flips ^= set(_REVERSED_BY_TURN[system][int(np.flatnonzero(vector)[0])])
    return flips if rotations else None


def _is_true(field: Node) -> bool:
    values = {_TRUTHS.get(text.lower()) for text in texts(read_all(field))}
    if values not in ({True}, {False}):
        raise ReadError(f"{field.path} in {field.files[-1]} is neither true nor false")
    return True in values
