"""The fields of a record, and how a header describes them."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

from daskproc.errors import ArgumentError, ReadError

NATIVE_TYPES = ("int32", "int64", "float32", "float64")
DESCRIPTION_VERSION = 1


@dataclass(frozen=True)
class Field:
    """`dtype` is a NumPy type's name, "string" or "bytes". A scalar has the shape ()."""

    name: str
    dtype: str
    shape: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_]+", self.name):
            raise ArgumentError(
                f"field name {self.name!r} may hold only ASCII letters, digits and _"
            )

    @property
    def is_disguised(self) -> bool:
        """Whether the format lacks this type, so that the values go in a `bytes` field."""
        return self.dtype not in (*NATIVE_TYPES, "string", "bytes")

    @property
    def is_blob(self) -> bool:
        return bool(self.shape) or self.dtype == "bytes" or self.is_disguised


@dataclass(frozen=True)
class Schema:
    fields: tuple[Field, ...]  # by name, which is the order in the file

    @property
    def blob_fields(self) -> list[Field]:
        return [field for field in self.fields if field.is_blob]

    @property
    def raw_fields(self) -> list[Field]:
        return [field for field in self.fields if not field.is_blob]

    def to_header(self) -> dict[str, Any]:
        stored: dict[str, Any] = {}
        disguised = {}
        for field in self.fields:
            shape = {"shape": list(field.shape)} if field.shape else {}
            stored[field.name] = {**shape, "type": field.dtype}
            if field.is_disguised:
                disguised[field.name], stored[field.name] = stored[field.name], {"type": "bytes"}
        # MindSpore keeps `desc` when it appends, but drops header keys that it does not know.
        description = json.dumps({"daskproc": DESCRIPTION_VERSION, "fields": disguised})
        blob_names = [field.name for field in self.blob_fields]
        return {"blob_fields": blob_names, "desc": description, "schema": stored}

    @classmethod
    def from_header(cls, entry: dict[str, Any]) -> Schema:
        stored = dict(entry["schema"])
        if entry["desc"].startswith('{"daskproc":'):
            description = json.loads(entry["desc"])
            if description["daskproc"] > DESCRIPTION_VERSION:
                raise ReadError("these records come from a newer daskproc; upgrade to read them")
            stored.update(description["fields"])
        fields = (Field(n, f["type"], tuple(f.get("shape", ()))) for n, f in sorted(stored.items()))
        return cls(tuple(fields))
