"""The JSON that holds a sampler: its version, its limits, and reading it within them."""

from __future__ import annotations

import json
import os
import reprlib
from collections.abc import Mapping
from typing import Any

from daskproc.errors import ArgumentError, ArgumentTypeError

VERSION_KEY, VERSION = "daskproc_format", 3
DEEPEST = 256  # JSON parsers recurse, Python's too
LARGEST = 128 << 20  # bytes: about six million weights
_READ_BYTES = 1 << 16
_BEFORE_THE_BRACE = b"\0\t\n\r \xef\xbb\xbf\xfe\xff"  # in any encoding that JSON allows


def written(nodes: list[dict[str, Any]]) -> str:
    """Write a chain of samplers, which is listed from the outermost, as JSON."""
    check_depth(len(nodes))
    node = nodes[-1]
    for parent in reversed(nodes[:-1]):
        node = parent | {"child_sampler": [node]}
    return json.dumps({**node, VERSION_KEY: VERSION})


def parsed(given: Any) -> Any:
    """Parse JSON text, or the file at a `Path`. A dict is returned as it is."""
    if isinstance(given, Mapping):
        return given
    if isinstance(given, os.PathLike):
        given = _contents(given)
    if not isinstance(given, str | bytes):
        raise ArgumentTypeError(
            f"from_json takes JSON text, a Path or a dict, not {reprlib.repr(given)}"
        )
    _check_size(len(given))
    try:
        return json.loads(given, object_pairs_hook=_without_doubles)
    except RecursionError:
        raise ArgumentError(f"the JSON nests deeper than {DEEPEST} samplers") from None
    except ValueError as error:
        raise ArgumentError(f"the sampler is not valid JSON: {error}") from None


def check_depth(depth: int) -> None:
    if depth > DEEPEST:
        raise ArgumentError(f"JSON holds a chain of at most {DEEPEST} samplers")


def _check_size(size: int) -> None:
    if size > LARGEST:
        raise ArgumentError(
            f"a sampler's JSON may have {LARGEST:,} bytes, and this has {size:,} or more; if it is "
            "the right file, parse it yourself and give from_json the dict"
        )


def _contents(path: os.PathLike[str]) -> bytes:
    with open(path, "rb") as file:
        _check_size(os.fstat(file.fileno()).st_size)
        text = bytearray(file.read(_READ_BYTES))
        if not text.lstrip(_BEFORE_THE_BRACE).startswith(b"{"):
            raise ArgumentError("the sampler is not valid JSON: the file does not start with {")
        while block := file.read(_READ_BYTES):  # a pipe does not tell its size
            text += block
            _check_size(len(text))
    return bytes(text)


def _without_doubles(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    node: dict[str, Any] = {}
    for key, value in pairs:
        if key in node:
            raise ValueError(f"{reprlib.repr(key)} is given twice")
        node[key] = value
    return node
