"""Tomography: scans with their flats and darks, and the first corrections."""

from daskproc.tomo.correction import normalize
from daskproc.tomo.scan import Scan, open_scan
from daskproc.tomo.zingers import remove_zingers

__all__ = ["Scan", "normalize", "open_scan", "remove_zingers"]
