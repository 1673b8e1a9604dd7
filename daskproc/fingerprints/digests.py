"""What a fingerprint consists of, and how two of them differ."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import xxhash

_CHANGES = {
    "inputs": "an input has changed",
    "code": "a function has changed",
    "steps": "it was made by other steps, or with other arguments",
}
# Of each digest, this many hexadecimal digits are stored.
_STORED_DIGITS = 18


class NoFingerprintError(Exception):
    """Something cannot be described completely. The message says what."""


class Fingerprint(NamedTuple):
    """Three digests, which are apart only so that a message can say what has changed."""

    inputs: str  # files, and the contents of the caller's arrays
    code: str  # the caller's functions, and all that they refer to
    steps: str  # daskproc's steps, and their arguments

    @classmethod
    def joined(cls, parts: Iterable[Fingerprint]) -> Fingerprint:
        """The fingerprint of some things in a given order."""
        inputs, code, steps = zip(*parts, strict=True)
        return cls(_joined(inputs), _joined(code), _joined(steps))

    def __str__(self) -> str:
        return "-".join(digest[:_STORED_DIGITS] for digest in self)

    def change_since(self, stored: str) -> str | None:
        """How this differs from the text of an earlier fingerprint, or None if it does not."""
        if stored == str(self):
            return None
        pairs = zip(self._fields, str(self).split("-"), stored.split("-"), strict=False)
        changed = (name for name, now, before in pairs if now != before)
        return _CHANGES[next(changed, "steps")]


def _joined(digests: Iterable[str]) -> str:
    """An empty digest stands for nothing, so a further step does not look like another input."""
    present = [digest for digest in digests if digest]
    if len(present) < 2:
        return "".join(present)
    return xxhash.xxh3_128_hexdigest(" ".join(present).encode())
