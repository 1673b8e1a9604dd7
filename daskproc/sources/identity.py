"""The fingerprint of sources, with all that they are made from."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from daskproc.fingerprints import Fingerprint, encode
from daskproc.sources.base import Source, ancestry
from daskproc.version import __version__


def fingerprint(sources: Iterable[Source], *details: Any) -> Fingerprint:
    """The fingerprint of some sources as they are now, and of any `details`, such as labels.

    It is the same in any process, and under any budget or scheduler. It raises
    `NoFingerprintError` if there is none.
    """
    sources = list(sources)
    found: dict[str, Fingerprint] = {}
    for source in sorted(ancestry(sources), key=lambda source: source.depth):
        encoded = source.encoded if source.encoded.is_settled else encode(source.facts())
        inputs = (found[given.key] for given in source.inputs)
        found[source.key] = Fingerprint.joined([encoded.fingerprint, *inputs])
    rest = encode((__version__, details)).fingerprint
    return Fingerprint.joined([*(found[source.key] for source in sources), rest])
