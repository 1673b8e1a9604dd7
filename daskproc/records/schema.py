"""The fields of a record: as users declare them, and as a header stores them."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.records.metadata import VERSION, check_version, parse

MOST_FIELDS = 10_000
MOST_INDEX_FIELDS = 100
_MOST_AXES = 32

NATIVE_NUMBERS = ("int32", "int64", "float32", "float64")
_NATIVE = (*NATIVE_NUMBERS, "string", "bytes")
# The types that the format lacks, each with the one that holds its values.
_WIDER = {
    **dict.fromkeys(("bool", "int8", "uint8", "int16", "uint16"), "int32"),
    **dict.fromkeys(("uint32", "uint64"), "int64"),
    **dict.fromkeys(("float16", "complex64"), "float32"),
    "complex128": "float64",
}
_NO_NATIVE_SCALAR = ("uint64", "complex64", "complex128")
_DESCRIPTION_START = '{"daskproc":'


@dataclass(frozen=True)
class Field:
    """One field: users see `dtype` and `shape`, which is () for a scalar, and the file has
    `stored`.
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    stored: str
    is_blob: bool

    @property
    def is_number(self) -> bool:
        return self.dtype not in ("string", "bytes")

    @property
    def is_fixed(self) -> bool:
        """Whether every value has the same number of elements."""
        return self.is_number and -1 not in self.shape

    def __str__(self) -> str:
        return f"{self.dtype} {self.shape}" if self.shape else self.dtype


@dataclass(frozen=True)
class Schema:
    """The header's `schema` entry, and the fields that it describes, in the file's order."""

    entry: Mapping[str, Any]
    fields: tuple[Field, ...]

    @classmethod
    def from_entry(cls, entry: Mapping[str, Any]) -> Schema:
        stored, typed = entry["schema"], {}
        if _is_ours(entry):
            parsed = parse(entry["desc"])
            check_version(parsed["daskproc"])
            typed = parsed["fields"]
        if not 1 <= len(stored) <= MOST_FIELDS:
            raise ArgumentError(f"records need from 1 to {MOST_FIELDS} fields, not {len(stored)}")
        return cls(entry, tuple(_field(n, stored[n], typed.get(n)) for n in sorted(stored)))

    @classmethod
    def declared(cls, types: Mapping[str, Any], widen: bool = False) -> Schema:
        """Make a schema from a type, a pair (type, shape) or MindSpore's dict for each field's
        name.
        """
        if not isinstance(types, Mapping):
            raise ArgumentTypeError(f"a schema maps names to types; {types!r:.60} does not")
        stored, typed = {}, {}
        for name in sorted(map(_checked_name, types)):
            dtype, shape = _declaration(name, types[name])
            stored[name] = _stored_form(dtype, shape, widen)
            if dtype in _WIDER:
                typed[name] = _form(dtype, shape)
        blobs = [n for n, form in stored.items() if "shape" in form or form["type"] == "bytes"]
        # MindSpore keeps `desc` when it appends, but drops header keys that it does not know.
        description = json.dumps({"daskproc": VERSION, "fields": typed})
        return cls.from_entry({"blob_fields": blobs, "desc": description, "schema": stored})

    @property
    def is_ours(self) -> bool:
        """Whether daskproc began the dataset, whoever has appended to it since."""
        return _is_ours(self.entry)

    @cached_property
    def blob_count(self) -> int:
        return sum(field.is_blob for field in self.fields)

    @cached_property
    def _by_name(self) -> dict[str, Field]:
        return {field.name: field for field in self.fields}

    def to_dict(self) -> dict[str, dict[str, Any]]:
        return {field.name: _form(field.dtype, field.shape) for field in self.fields}

    def holds(self, other: Schema) -> bool:
        """Whether every row that fits `other` fits this schema."""
        return len(self.fields) == len(other.fields) and all(
            (ours.name, ours.dtype, len(ours.shape)) == (new.name, new.dtype, len(new.shape))
            and all(want in (-1, size) for want, size in zip(ours.shape, new.shape, strict=True))
            for ours, new in zip(self.fields, other.fields, strict=True)
        )

    def field(self, name: str) -> Field:
        if isinstance(name, str) and name in self._by_name:
            return self._by_name[name]
        known = ", ".join(self._by_name)
        raise ArgumentError(f"there is no field {name!r}; the records have: {known:.2000}")

    def index_fields(self, names: Sequence[str] | None) -> tuple[str, ...]:
        """Check the `names` of index fields, or by default choose all integer and
        string scalars."""
        chosen: dict[str, str] = {}
        if names is None:
            for field in self.fields:
                # MindSpore rounds the floats that it reads from an index, and aborts on NaN.
                if not field.stored.startswith("float") and not _unindexable(field, chosen):
                    chosen[field.name.lower()] = field.name
        for name in names or ():
            if reason := _unindexable(self.field(name), chosen):
                raise ArgumentError(f"field {name!r} cannot be an index field: {reason}")
            chosen[name.lower()] = name
        return tuple(chosen.values())

    def __str__(self) -> str:
        return ", ".join(f"{field.name}: {field}" for field in self.fields)


def type_name(name: str, given: Any) -> str:
    """Return the schema's name for a type, which is given as a name,
    a Python type or a NumPy type."""
    if isinstance(given, str) and given in _NATIVE:
        return given
    try:
        dtype = np.dtype(object if given is None else given)
    except (TypeError, ValueError):
        dtype = np.dtype(object)
    text = {"U": "string", "T": "string", "S": "bytes"}.get(dtype.kind, dtype.name)
    if text not in (*_NATIVE, *_WIDER):
        raise ArgumentTypeError(
            f"field {name!r} has the type {given!s:.40}; use one of: "
            + ", ".join((*_NATIVE, *_WIDER))
        )
    return text


def _is_ours(entry: Mapping[str, Any]) -> bool:
    description = entry.get("desc")
    return isinstance(description, str) and description.startswith(_DESCRIPTION_START)


def _form(dtype: str, shape: tuple[int, ...]) -> dict[str, Any]:
    return {"shape": list(shape), "type": dtype} if shape else {"type": dtype}


def _stored_form(dtype: str, shape: tuple[int, ...], widen: bool) -> dict[str, Any]:
    if dtype in _NATIVE:
        return _form(dtype, shape)
    # A scalar costs nothing to widen, and MindSpore can then index it and sample by it.
    if widen or (not shape and dtype not in _NO_NATIVE_SCALAR):
        return _form(_WIDER[dtype], (*shape, 2) if dtype.startswith("complex") else shape)
    return {"type": "bytes"}


def _declaration(name: str, given: Any) -> tuple[str, tuple[int, ...]]:
    shape = ()
    if isinstance(given, Mapping):
        if "type" not in given or set(given) - {"type", "shape"}:
            raise ArgumentError(f"field {name!r} needs a 'type' and at most a 'shape', not {given}")
        given, shape = given["type"], given.get("shape", ())
    elif isinstance(given, tuple) and len(given) == 2:
        given, shape = given
    dtype = type_name(name, given)
    return dtype, _checked_shape(name, dtype, shape)


def _field(name: str, stored: Mapping[str, Any], typed: Mapping[str, Any] | None) -> Field:
    seen = typed or stored
    if seen["type"] not in (_WIDER if typed else _NATIVE):
        raise ValueError(f"field {name!r:.60} has the unknown type {seen['type']!r:.40}")
    shape = _checked_shape(_checked_name(name), seen["type"], seen.get("shape", ()))
    if typed and stored not in [_stored_form(seen["type"], shape, w) for w in (False, True)]:
        raise ValueError(f"field {name!r} is not stored as its description says")
    is_blob = "shape" in stored or stored["type"] == "bytes"
    if is_blob and stored["type"] == "string":
        raise ValueError(f"field {name!r} is a string with a shape")
    return Field(name, seen["type"], shape, stored["type"], is_blob)


def _checked_name(name: Any) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_]+", name):
        raise ArgumentError(f"field name {name!r:.60} may hold only ASCII letters, digits and _")
    return name


def _checked_shape(name: str, dtype: str, given: Any) -> tuple[int, ...]:
    sizes = given if isinstance(given, list | tuple) else [given]
    if sizes and dtype in ("string", "bytes"):
        raise ArgumentError(f"field {name!r} holds {dtype}, which cannot have a shape")
    is_valid = len(sizes) <= _MOST_AXES and all(
        isinstance(size, int | np.integer) and (size > 0 or size == -1) for size in sizes
    )
    if not is_valid or sizes.count(-1) > 1 or abs(math.prod(map(int, sizes))) >= 1 << 40:
        raise ArgumentError(
            f"field {name!r} has the shape {given!r:.80}; give up to {_MOST_AXES} positive "
            "lengths, of which one may be -1 if it varies"
        )
    return tuple(map(int, sizes))


def _unindexable(field: Field, chosen: Mapping[str, str]) -> str | None:
    if field.is_blob:
        return "only single numbers and strings can"
    if field.name[0].isdigit() or field.name.upper() == "INC":
        return "SQLite cannot use that name"
    if field.name.lower() in chosen:
        return f"{chosen[field.name.lower()]!r} already is, and SQLite ignores case"
    if len(chosen) == MOST_INDEX_FIELDS:
        return f"there can be only {MOST_INDEX_FIELDS}"
    return None
