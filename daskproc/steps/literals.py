"""A step's arguments as JSON values, which histories store and pipelines read.

What JSON cannot hold is written as a text such as `$int32(100)` or `$slice(0, 90, null)`. A text
that really begins with `$` gets a second one.
"""

from __future__ import annotations

import functools
import json
import math
import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from daskproc.errors import ArgumentError
from daskproc.patterns import Pattern
from daskproc.places import public

# Longer lists and texts are data rather than arguments.
MOST_ITEMS, _LONGEST_TEXT, _DEEPEST = 32, 1000, 6
_SECRET = re.compile(
    r"passw|secret|token|credential|signature|cookie|auth(?!or\b)|(^|_)(sas|pwd|key|headers)$"
    r"|(api|access|account|private)_?key|storage_options|connection_string",
    re.IGNORECASE,
)
_TYPED = re.compile(r"\$(\w+)\((.*)\)", re.DOTALL)
_TYPES: dict[str, Callable[..., Any]] = {
    **{np.dtype(code).name: np.dtype(code).type for code in "?bhiqBHIQefdFDM"},
    **{kind.__name__: kind for kind in (int, float, complex, slice, Pattern)},
}


class Writer:
    """Writes one argument. It keeps no credentials and no array's contents."""

    def __init__(self, references: Mapping[int, str] | None = None) -> None:
        """`references` has the text for each lazy input, by its `id`."""
        self.references = references or {}
        self.is_exact = True  # whether `read` would give the argument back

    def write(self, value: Any, key: str = "", depth: int = 0) -> Any:
        if _SECRET.search(key):
            return None if value is None else self._abridged("hidden")
        if id(value) in self.references:
            return self.references[id(value)]
        if isinstance(value, str | os.PathLike):
            return self._text(os.fsdecode(value))
        if isinstance(value, np.ndarray) and not value.ndim and not np.ma.is_masked(value):
            value = np.asarray(value)[()]
        if isinstance(value, np.generic):
            return self._numpy_scalar(value)
        if value is None or isinstance(value, bool | int):
            return value
        if isinstance(value, float) and math.isfinite(value):
            return value
        if isinstance(value, float | complex):
            return _typed(type(value).__name__, str(value))
        if isinstance(value, Mapping | list | tuple | range):
            return self._collection(value, depth)
        if isinstance(value, slice):
            ends = (value.start, value.stop, value.step)
            return _typed("slice", *(self.write(end) for end in ends))
        if isinstance(value, Pattern):
            return _typed("Pattern", value.core, value.slices)
        if isinstance(value, np.dtype | type) and key == "dtype":
            return str(np.dtype(value))
        return self._abridged(name_of(value))

    def _abridged(self, text: str) -> str:
        self.is_exact = False
        return text

    def _text(self, text: str) -> str:
        start = url.start() if (url := re.search(r"[A-Za-z][\w+.-]{1,30}://", text)) else 0
        shown = (text[:start] + public(text[start:]))[:_LONGEST_TEXT]
        shown = shown.partition("?")[0] if url else shown
        self.is_exact &= shown == text
        return f"${shown}" if shown.startswith("$") else shown

    def _numpy_scalar(self, value: np.generic) -> str:
        """Its type matters: uint16 data less `np.int32(100)` is int32, and less 100 is uint16."""
        name = "datetime64" if value.dtype.kind == "M" else value.dtype.name
        if name not in _TYPES:
            return self._abridged(f"<{name}>")
        is_number = value.dtype.kind in "biuf" and np.isfinite(value)
        return _typed(name, value.item() if is_number else str(value))

    def _collection(self, value: Any, depth: int) -> Any:
        if len(value) > MOST_ITEMS or depth > _DEEPEST:
            return self._abridged(f"{len(value)} values")
        if not isinstance(value, Mapping):
            return [self.write(item, "", depth + 1) for item in value]
        return {
            self._key(key): self.write(item, str(key), depth + 1) for key, item in value.items()
        }

    def _key(self, key: Any) -> str:
        if isinstance(key, str):
            return self._text(key)
        return _typed("int", key) if type(key) is int else self._abridged(name_of(key))


def read(value: Any, referred_to: Callable[[str], Any]) -> Any:
    """The argument that some JSON values stand for. `referred_to` gives the value of `$name`."""
    if isinstance(value, dict):
        return {read(key, referred_to): read(item, referred_to) for key, item in value.items()}
    if isinstance(value, list):
        return [read(item, referred_to) for item in value]
    if not isinstance(value, str) or not value.startswith("$") or value == "$":
        return value
    if value.startswith("$$"):
        return value[1:]
    if not (typed := _TYPED.fullmatch(value)):
        return referred_to(value[1:])
    try:
        return _TYPES[typed[1]](*read(json.loads(f"[{typed[2]}]"), referred_to))
    except (KeyError, ValueError, TypeError, OverflowError, RecursionError):
        raise ArgumentError(
            f"{value:.80} is not a value such as $int32(100) or $slice(0, 90); write $$ for a text "
            "that begins with $"
        ) from None


def name_of(value: Any) -> str:
    """A function's name, or else a value's kind: its own text might show anything."""
    if isinstance(value, functools.partial):
        return f"{name_of(value.func)} with arguments"
    if not isinstance(value, type) and hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"{value.dtype} array {tuple(value.shape)}"
    if not hasattr(value, "__name__"):
        return f"<{type(value).__qualname__}>"
    module = getattr(value, "__module__", None) or "numpy"
    name = getattr(value, "__qualname__", value.__name__)
    return importable_name(value) or f"{module}.{name}"


def importable_name(function: Any) -> str | None:
    """The name under which another process finds this very function, if there is one."""
    name = getattr(function, "__name__", "")
    module = getattr(function, "__module__", None) or "numpy"
    # A library may move its private modules, so the public one comes first.
    for home in (module.partition("._")[0], module):
        if home != "__main__" and getattr(sys.modules.get(home), name, None) is function:
            return f"{home}.{name}"
    return None


def _typed(kind: str, *arguments: Any) -> str:
    return f"${kind}({json.dumps(arguments, default=str)[1:-1]})"
