"""Fingerprints, which decide when earlier work may be used again.

One that differs needlessly costs time, and one that is wrongly equal is a wrong result. So whatever
cannot be described completely has no fingerprint, and is never reused.
"""

from daskproc.fingerprints.digests import Fingerprint, NoFingerprintError
from daskproc.fingerprints.encoding import Borrowed, Encoded, Files, Input, encode

__all__ = ["Borrowed", "Encoded", "Files", "Fingerprint", "Input", "NoFingerprintError", "encode"]
