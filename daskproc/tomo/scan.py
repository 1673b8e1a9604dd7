"""A scan: projections, flats and darks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from daskproc.arrays import Stacks
from daskproc.data import Data
from daskproc.display import Displayed, Summary
from daskproc.readers.nexus import IMAGE_KEY
from daskproc.steps import HistoryEntry, recorded, step
from daskproc.tomo.summary import scan_summary

# NXtomo's image keys. Key 3 marks an invalid frame.
KEYS = {"projections": 0, "flats": 1, "darks": 2}


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Stacks, Displayed):
    """The three stacks of images of a scan, each with the axes (angle, y, x).

    `open_scan` makes one from a file. Make one yourself if the stacks come from elsewhere.

    Parameters
    ----------
    projections : Data
        The images of the sample.
    flats : Data
        The images of the beam without the sample. It may have no frames.
    darks : Data
        The images without the beam. It may have no frames.
    times : (numpy.ndarray, numpy.ndarray), optional
        When each projection and each flat was taken, as the number of its frame in the scan. Only
        the interpolation of flats needs them.
    """

    projections: Data
    flats: Data
    darks: Data
    # When each projection and each flat was taken, as its frame's number, if the file says.
    times: tuple[NDArray[Any], NDArray[Any]] | None = None

    def _summary(self) -> Summary:
        return scan_summary({kind: getattr(self, kind) for kind in KEYS})

    @property
    def _history(self) -> HistoryEntry:
        """That of the scan as a whole, unless the caller has put it together from its stacks."""
        entries = [getattr(self, kind)._history for kind in KEYS]
        wholes = {
            entry.inputs[0] if entry and entry.name == kind and entry.inputs else None
            for kind, entry in zip(KEYS, entries, strict=True)
        }
        return (len(wholes) == 1 and wholes.pop()) or recorded("Scan", entries)

    def _recorded(self, history: HistoryEntry) -> Scan:
        stacks = {kind: getattr(self, kind)._recorded(recorded(kind, [history])) for kind in KEYS}
        return replace(self, **stacks)

    def _each(self, function: Callable[[Data], Data]) -> Scan:
        return Scan(
            function(self.projections), function(self.flats), function(self.darks), self.times
        )


@step(name="projections", scan="whole")
def _projections(scan: Scan) -> Data:
    """The projections of a scan as they are, without its flats and darks."""
    return scan.projections


@step(name="flats", scan="whole")
def _flats(scan: Scan) -> Data:
    """The flats of a scan."""
    return scan.flats


@step(name="darks", scan="whole")
def _darks(scan: Scan) -> Data:
    """The darks of a scan."""
    return scan.darks


def frames_of_kind(data: Data, kind: str) -> Data:
    """The projections, flats or darks of `data`. With no image key, all are projections."""
    if IMAGE_KEY not in data._coords:
        return data if kind == "projections" else data[:0]
    key = data._coords[IMAGE_KEY]
    is_wanted = key.values == KEYS[kind]
    if not key.dims:  # one frame that was taken out of a scan
        return data if is_wanted else data[:0]
    part = data[(*[slice(None)] * data.dims.index(str(key.dims[0])), is_wanted)]
    return replace(part, _coords=part._coords.without([IMAGE_KEY]))
