"""The energy of a scan's beam, and the distance from its sample to its detector."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np

from daskproc.readers.hdf5.tree import Node
from daskproc.readers.hdf5.written import read_all
from daskproc.readers.nexus.signals import Survey
from daskproc.units import metres_in

# The names of the attributes that hold them.
ENERGY, DISTANCE = "energy_kev", "distance_m"
KEV_METRES = 1.23984198e-9  # a photon's energy times its wavelength

# The energy of an NXsource is that of the storage ring, and so is not among these.
_BEAMS = ["sample/beam/incident_", "instrument/beam/incident_", "beam/incident_"]
_BEAMS += ["instrument/monochromator/", "measurement/instrument/monochromator/"]
# The first allows for the magnification of a cone beam.
_DISTANCES = ("sample/propagation_distance", "instrument/detector/distance")
_MOST_VALUES = 1 << 20

_KEV = {"kev": 1, "kiloelectronvolt": 1, "ev": 1e-3, "electronvolt": 1e-3}


def beam_attrs(survey: Survey, signal: Node) -> dict[str, float]:
    """Those of the two that the file gives as one positive value, with a known unit."""
    groups = [*survey.holders(signal), *survey.ancestors(signal)]
    energy = _first(groups, [f"{beam}energy" for beam in _BEAMS], _kev_in)
    if not energy:
        wavelength = _first(groups, [f"{beam}wavelength" for beam in _BEAMS], metres_in)
        energy = wavelength and KEV_METRES / wavelength
    found = {ENERGY: energy, DISTANCE: _first(groups, _DISTANCES, metres_in)}
    return {name: value for name, value in found.items() if value}


def _kev_in(units: str) -> float:
    return _KEV.get(re.sub(r"[-_ ]|s$", "", units.lower()), 0)


def _first(groups: Sequence[Node], paths: Sequence[str], factor: Callable[[str], float]) -> float:
    """The value at the first path that there is, or 0. One for each frame must hardly vary."""
    for field in (group.dataset(path) for path in paths for group in groups):
        if field and field.dtype.kind in "iuf" and 0 < np.prod(field.shape) <= _MOST_VALUES:
            values = np.ravel(read_all(field)).astype(float)
            is_one = np.isfinite(values).all() and np.ptp(values) < 0.01 * values.min()
            units = (field.text("units") or field.text("unit") or "").strip()
            return float(np.median(values)) * factor(units) if is_one else 0
    return 0
