"""What the steps on whole sinograms share: their axes and their angles."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.data import as_data, units_of
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.readers.nexus import IMAGE_KEY
from daskproc.readers.nexus.tomography import degrees_in, is_spacing
from daskproc.tomo.angles import Angles, given_angles
from daskproc.tomo.images import Images

# A smaller span may as well be a few turns in radians, which are seldom round numbers.
_LEAST_DEGREES, _LEAST_ROUND_DEGREES = 89, 30
# In degrees: a half turn and a whole turn, each divided in the golden ratio.
_GOLDEN_STEPS = np.array([111.24612, 68.75388, 222.49224, 137.50776])


class Sinograms(Images):
    """Data, and the order of its axes that puts (angle, x) last."""

    @classmethod
    def of(cls, a: Any) -> Sinograms:
        data = as_data(a)
        if data.dtype.kind not in "iuf" or data.ndim < 2 or not data.size:
            raise ArgumentTypeError(
                f"sinograms are real numbers along (angle, x), not {data.shape} {data.dtype}"
            )
        if data.coords.get(IMAGE_KEY, np.zeros(1)).any():
            raise ArgumentError(
                "the data has flats or darks among its frames; use tomo.open_scan and normalize"
            )
        if data.ndim == 2:
            is_turned = data.dims[1].lower() in ("angle", "rotation_angle", "theta")
            return cls(data, (1, 0) if is_turned else (0, 1))
        sinogram, image = (set(data.patterns[name].core) for name in ("sinogram", "projection"))
        if len(sinogram) != 2 or len(sinogram & image) != 1:
            raise ArgumentError("the patterns sinogram and projection must share just the axis x")
        last = [data.dims.index(str(dim)) for dim in (*sinogram - image, *sinogram & image)]
        return cls(data, (*(axis for axis in range(data.ndim) if axis not in last), *last))

    def degrees(self, given: Any) -> NDArray[np.float64]:
        """The `given` angles, or else the data's own."""
        dim, count = self.dims[-2], self.data.shape[self.order[-2]]
        if given is not None:
            angles = given_angles(given)
        elif dim in self.data._coords and not is_spacing(self.data._coords[dim]):
            angles = Angles(self.data._coords[dim].values, units_of(self.data._coords[dim]))
        else:
            raise ArgumentError(f"the data has no angles along {dim!r}; give them with angles=")
        values = angles.values.astype(float)
        if values.shape != (count,) or not np.isfinite(values).all() or not np.ptp(values):
            raise ArgumentError(
                f"the {count} projections need a finite angle each, not all the same; got "
                f"{values.size}, from {np.min(values, initial=np.inf):g} to "
                f"{np.max(values, initial=-np.inf):g}"
            )
        if not angles.units:
            return _without_units(values)
        if (factor := degrees_in(angles.units)) is None:
            raise ArgumentError(f"the angles are in {angles.units!r}, not in degrees or radians")
        return values * factor


def _without_units(angles: NDArray[np.float64]) -> NDArray[np.float64]:
    """In degrees. They are taken as radians or as degrees only if that alone makes them a scan."""
    span, step = float(np.ptp(angles)), float(np.median(np.abs(np.diff(angles))))
    if span < 2.05 * np.pi:
        return np.degrees(angles)
    # Many turns in radians span as much as one in degrees, but then pi shows in them.
    half_turns = np.array([span, span + step]) / np.pi
    is_round = np.allclose(angles * 100, np.round(angles * 100), rtol=0, atol=0.01)
    ends_at_pi = np.allclose(np.abs(half_turns - half_turns.round()).min(), 0, atol=2e-5)
    has_golden_step = np.isclose(step, np.radians(_GOLDEN_STEPS), rtol=1e-4).any()
    could_be_radians = span < _LEAST_ROUND_DEGREES or (
        not is_round and (span < _LEAST_DEGREES or ends_at_pi or has_golden_step)
    )
    # An encoder's counts or millidegrees would be many turns, in large steps.
    is_too_large = span > 3600 and step > 20 and np.abs(step - _GOLDEN_STEPS).min() > 0.1
    if could_be_radians or is_too_large:
        raise ArgumentError(
            f"the angles run from {angles.min():g} to {angles.max():g} and have no unit, so it "
            "cannot be told whether they are degrees or radians; give it, as in "
            "angles=(values, 'radians') or (values, 'degrees')"
        )
    return angles
