"""JSON that daskproc finds in files: its versions, and limits on its size."""

from __future__ import annotations

import json
from typing import Any

VERSION = 1  # The version of notes, of the index's extra table, and of the description of types.
MOST_BYTES = 16 << 20
# Once parsed, a value takes up to 100 bytes of memory. Even the largest schema and list of shards
# have fewer values than this.
_MOST_VALUES = 800_000
_LEAST_VALUE_BYTES = 12  # on average, in a header's list of pages


class NewerFormatError(Exception):
    """Something was written by a later daskproc, in a way that this one does not know."""


def check_version(version: Any, newest: int = VERSION) -> None:
    if type(version) is not int or version < 1:
        raise ValueError(f"{version!r:.40} is not a version")
    if version > newest:
        raise NewerFormatError(f"comes from a newer daskproc (format {version}); upgrade to use it")


def check_length(length: int, extra_bytes: int = 0) -> None:
    if length > (most := MOST_BYTES + extra_bytes):
        raise ValueError(f"its JSON has {length} bytes, and the limit is {most}")


def parse(text: str, extra_bytes: int = 0) -> Any:
    """Parse JSON within the limits on its size, which `extra_bytes` raises for a list of pages."""
    check_length(len(text), extra_bytes)
    most = _MOST_VALUES + extra_bytes // _LEAST_VALUE_BYTES
    if sum(map(text.count, ",[{")) > most:
        raise ValueError(f"its JSON has more than the limit of {most} values")
    return json.loads(text)
