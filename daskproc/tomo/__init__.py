"""Tomography: scans with their flats and darks, and the first corrections."""

from daskproc.tomo.correction import normalize
from daskproc.tomo.scan import Scan, open_scan

__all__ = ["Scan", "normalize", "open_scan"]
