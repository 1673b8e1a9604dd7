"""Tomography: from a scan with its flats and darks to a volume."""

from daskproc.tomo import savu as _savu  # noqa: F401  (registers the steps of translated lists)
from daskproc.tomo.center import find_center
from daskproc.tomo.correction import normalize
from daskproc.tomo.distortion import undistort
from daskproc.tomo.opening import open_scan
from daskproc.tomo.phase import retrieve_phase
from daskproc.tomo.quantities import minus_log
from daskproc.tomo.reconstruction import reconstruct
from daskproc.tomo.scan import Scan
from daskproc.tomo.stripes import remove_stripes
from daskproc.tomo.zingers import remove_zingers

__all__ = [
    "Scan",
    "find_center",
    "minus_log",
    "normalize",
    "open_scan",
    "reconstruct",
    "remove_stripes",
    "remove_zingers",
    "retrieve_phase",
    "undistort",
]
