"""netCDF's classic formats: the first, the one with 64-bit offsets, and CDF-5.

The header gives the place of each variable, so values are read by offset. It is parsed here because
xarray needs SciPy or netCDF4 for that, and neither of them tells those places.
"""

from __future__ import annotations

import io
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskproc.data import Data
from daskproc.errors import ReadError
from daskproc.ops.masks import Masked
from daskproc.places import is_url
from daskproc.readers import cf, limits, metadata
from daskproc.readers.contents import NUMERIC, Entry, Opening, absent, check_numeric, several
from daskproc.readers.decoding import Coding
from daskproc.readers.files import Stamp, reading
from daskproc.readers.handles import Stream
from daskproc.readers.raw import RawArray
from daskproc.sources import Stored

# By the format's number for each, from 1.
_TYPES = ("i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8")


@dataclass(frozen=True)
class _Variable:
    dims: tuple[str, ...]
    attrs: dict[str, Any]
    array: RawArray


class _Header:
    """The attributes and the variables of a file."""

    def __init__(self, file: Stamp) -> None:
        self._stream = io.BufferedReader(Stream(file))
        version = self._bytes(4)[3]
        self._count_bytes = 8 if version == 5 else 4
        records = self._number()
        # The axis of length 0 is the one along which records are added.
        axes = [(self._text(), self._number()) for _ in self._list()]
        self.attrs = self._attributes()
        found = []
        for _ in self._list():
            name, along = self._text(), [axes[self._number()] for _ in range(self._number())]
            attrs, dtype = self._attributes(), self._dtype()
            self._number()  # its size, which is wrong beyond 4 GiB
            found.append((name, along, attrs, dtype, self._number(4 if version == 1 else 8)))
        in_a_record = {
            name: math.prod(size for _, size in along[1:]) * dtype.itemsize
            for name, along, _, dtype, _ in found
            if along and not along[0][1]
        }
        # A record holds one frame of each such variable, padded unless there is only one.
        record_bytes = sum(
            size + (-size % 4 if len(in_a_record) > 1 else 0) for size in in_a_record.values()
        )
        if record_bytes and records == (1 << 8 * self._count_bytes) - 1:  # written as a stream
            first = min(offset for name, *_, offset in found if name in in_a_record)
            records = (file.size - first) // record_bytes
        self.variables = {}
        for name, along, attrs, dtype, offset in found:
            shape = tuple(size or records for _, size in along)
            frame_bytes = record_bytes if name in in_a_record else None
            array = RawArray(file, offset, shape, dtype, frame_bytes)
            self.variables[name] = _Variable(tuple(dim for dim, _ in along), attrs, array)

    def _bytes(self, count: int) -> bytes:
        limits.check_text(self._stream.tell() + count, f"the header of {self._stream.name}")
        if len(found := self._stream.read(count + -count % 4)) < count:
            raise ValueError("the file is truncated in its header")
        return found[:count]

    def _number(self, width: int | None = None) -> int:
        return int.from_bytes(self._bytes(width or self._count_bytes), "big")

    def _list(self) -> range:
        self._number(4)  # which kind of list it is
        return range(self._number())

    def _text(self) -> str:
        return self._bytes(self._number()).decode(errors="replace").rstrip("\0")

    def _dtype(self) -> np.dtype[Any]:
        if not 1 <= (number := self._number(4)) <= len(_TYPES):
            raise ValueError(f"its header is damaged: no type has the number {number}")
        return np.dtype(_TYPES[number - 1])

    def _attributes(self) -> dict[str, Any]:
        attrs: dict[str, Any] = {}
        for _ in self._list():
            name, dtype = self._text(), self._dtype()
            if dtype.kind == "S":
                attrs[name] = self._text()
            else:
                values = np.frombuffer(self._bytes(self._number() * dtype.itemsize), dtype)
                values = values.astype(dtype.newbyteorder("="))
                attrs[name] = values[0] if len(values) == 1 else values
        return attrs

    def entries(self) -> list[Entry]:
        """The variables that do not merely describe others."""
        numeric = [
            Entry(name, variable.array.shape, variable.array.dtype)
            for name, variable in self.variables.items()
            if variable.dims and variable.array.dtype.kind in NUMERIC
        ]
        everyones = [self.attrs, *(variable.attrs for variable in self.variables.values())]
        helpers = cf.referenced(attrs.get(key, "") for attrs in everyones for key in cf.REFERENCES)
        helpers.update(dim for variable in self.variables.values() for dim in variable.dims)
        return [entry for entry in numeric if entry.name not in helpers] or numeric


def entries(path: str) -> list[Entry]:
    with reading(path):
        return _Header(Stamp.of(path)).entries()


def open_data(path: str, opening: Opening) -> Data:
    with reading(path):
        header = _Header(Stamp.of(path))
        name = _chosen(header, path, opening.dataset)
        signal = header.variables[name]
        shape, dtype, where = signal.array.shape, signal.array.dtype, f"{name} in {path}"
        check_numeric(dtype, where)

        def find(other: str) -> cf.Field | None:
            if other == name or (found := header.variables.get(other)) is None:
                return None
            array = found.array
            return cf.Field(found.dims, array.shape, array.dtype, found.attrs, array.load)

        dims = metadata.axis_names(signal.dims)
        sizes = dict(zip(dims, shape, strict=True))
        coords = cf.coordinates(sizes, signal.attrs, header.attrs, find, opening.decode)
    description = metadata.Description(shape, dims, coords).with_attrs(signal.attrs, opening.decode)
    attrs = signal.attrs | cf.default_fill(signal.attrs, dtype)
    coding = Coding.of(attrs, dtype, where) if opening.decode else None
    return description.of(Masked(Stored(signal.array, is_url(path))), name, coding)


def _chosen(header: _Header, path: str, dataset: str | None) -> str:
    candidates = header.entries()
    if name := (dataset or "").strip("/"):
        if name not in header.variables:
            raise absent(path, name, candidates)
        return name
    candidates = [entry for entry in candidates if len(entry.shape) > 1] or candidates
    if not candidates:
        raise ReadError(f"{path} holds no array of numbers")
    if len(candidates) > 1:
        raise several(path, candidates)
    return candidates[0].name
