"""The description that `save` stores beside an array, and from which `open` restores `Data`.

It is strict JSON, kept under the name `KEY`: as an attribute of a Zarr array, as text in an
attribute of an HDF5 dataset, and in the JSON ImageDescription of a TIFF stack's first page.
Since version 2 it holds the checksums of the values, and a `seal`: a checksum of itself. Version 3
has coordinates of any rank, and the fingerprint of the job that wrote it.
"""

from __future__ import annotations

import base64
import json
import operator
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from daskproc.data import Coords, Data, default_dims
from daskproc.errors import ArgumentError, ReadError, warn
from daskproc.ops.masks import Masked
from daskproc.patterns import Pattern, named_patterns
from daskproc.readers import limits, stored_coords
from daskproc.readers.checked import Checks
from daskproc.readers.decoding import CODING, Coding
from daskproc.sources import elementwise
from daskproc.steps.history import HistoryEntry, restored
from daskproc.steps.recording import NOTE

if TYPE_CHECKING:
    from xarray import Variable

KEY = "daskproc"
VERSION = 3
_KEYS_OF_VERSION_1 = {"version", "order", "shape", "dims", "coords", "patterns"}
OF_THE_FORMAT = {KEY, "axes", "signal", "target", "primary", "napimount", "coordinates", "dtype"}
OF_THE_FORMAT |= {"CLASS", "NAME", "DIMENSION_LABELS", "_ARRAY_DIMENSIONS", "_Netcdf4Dimid"}
OF_THE_FORMAT |= {"_Netcdf4Coordinates", "daskproc_level"}


@dataclass(frozen=True)
class Description:
    """Everything about `Data` but its values."""

    shape: tuple[int, ...]
    dims: tuple[str, ...]
    coords: dict[str, Variable] = field(default_factory=dict)
    patterns: dict[str, Pattern] = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)
    history: HistoryEntry | None = None
    fill_value: float | None = None  # what stands for a masked element
    is_bool: bool = False  # but stored as bytes, to leave room for that
    narrower_dtype: np.dtype[Any] | None = None  # the data's, if it is stored in a wider one

    def of(self, given: Masked, name: str | None, coding: Coding | None) -> Data:
        """The data, which with a `coding` is decoded."""
        if coding:
            given = coding.without([] if self.fill_value is None else [self.fill_value]).decoded(
                given
            )
        values, mask = given
        if coding and self.is_bool:
            values = elementwise(partial(np.equal, 1), [values], bool)
        if coding and (dtype := self.narrower_dtype) is not None:
            values = elementwise(operator.methodcaller("astype", dtype), [values], dtype)
        labels = self.dims, Coords(self.coords), self.patterns, name
        return Data(values, *labels, mask, self.attrs, self.history)

    def with_attrs(self, attrs: Mapping[str, Any], is_decoded: bool) -> Description:
        """With the array's attributes in the file, but for those that belong to the format."""
        left_out = OF_THE_FORMAT | (CODING if is_decoded else set())
        found = {key: value for key, value in attrs.items() if key not in left_out}
        return replace(
            self,
            attrs=self.attrs
            | {k: v for k, v in found.items() if k not in self.attrs or k == "units"},
        )

    def renamed(self, dims: tuple[str, ...]) -> Description:
        """With other axis names. Coordinates and patterns follow their axes."""
        if len(dims) != len(self.shape):
            raise ArgumentError(
                f"shape {self.shape} needs {len(self.shape)} axis names, not {dims}"
            )
        new: dict[int | str, str] = dict(zip(self.dims, dims, strict=True))
        coords = dict(Coords(self.coords).renamed(dict(zip(self.dims, dims, strict=True))))
        patterns = {
            name: Pattern(
                [new.get(axis, axis) for axis in p.core],
                p.slices and [new.get(axis, axis) for axis in p.slices],
            )
            for name, p in self.patterns.items()
        }
        return replace(self, dims=dims, coords=coords, patterns=patterns)


def axis_names(given: Sequence[str | None]) -> tuple[str, ...]:
    """The names that a file gives, with a default for each that is missing or repeated."""
    defaults = default_dims(len(given))
    return tuple(
        name if name and given.count(name) == 1 and name not in defaults else default
        for name, default in zip(given, defaults, strict=True)
    )


def describe(data: Data, order: Sequence[int] | None = None) -> dict[str, Any]:
    """The description of `data`, stored with its axes in `order` if that is given."""
    axes = range(data.ndim) if order is None else order
    return {
        **({} if order is None else {"order": list(order)}),
        "shape": [int(data.shape[axis]) for axis in axes],
        "dims": [data.dims[axis] for axis in axes],
        "coords": {name: stored_coords.encoded(coord) for name, coord in data._coords.items()},
        "patterns": {
            name: {"core": list(p.core), "slices": None if p.slices is None else list(p.slices)}
            for name, p in data.patterns.items()
        },
        "attrs": stored_coords.as_json(data.attrs),
        "history": data.history,
    }


def sealed(description: dict[str, Any], checks: Checks | None = None) -> dict[str, Any]:
    """What is stored. The length of its text does not depend on the values in the table."""
    stored = {"version": VERSION, **description}
    if checks:
        table = base64.b64encode(checks.table).decode()
        stored |= {"dtype": checks.dtype, "cell": list(checks.cell), "crc32": table}
    return {**stored, "seal": _seal(stored)}


def unsealed(stored: Any, path: str) -> dict[str, Any]:
    """What `sealed` gave, or its JSON text, if it is intact. `path` is for messages."""
    with _decoding(path):
        if isinstance(stored, str | bytes):
            limits.check_text(len(stored), f"the daskproc metadata of {path}")
            stored = json.loads(stored)
        if stored["version"] > VERSION:
            raise ReadError(
                f"{path} has daskproc metadata of version {stored['version']}, but this release "
                f"reads up to {VERSION}; upgrade daskproc"
            )
        is_first_version = stored["version"] == 1 and stored.keys() <= _KEYS_OF_VERSION_1
        if not is_first_version and stored["seal"] != _seal(stored):
            raise ValueError("it does not match its checksum")
        return stored


def checks_in(stored: dict[str, Any] | None, path: str) -> Checks | None:
    """The checksums in what `unsealed` gave. Version 1 has none."""
    if stored is None or stored["version"] == 1:
        return None
    with _decoding(path):
        return Checks(stored["dtype"], _sizes(stored["cell"]), base64.b64decode(stored["crc32"]))


def restore(stored: dict[str, Any], path: str) -> Description:
    """Read what `describe` or `unsealed` gave."""
    with _decoding(path):
        shape, dims = _sizes(stored["shape"]), tuple(stored["dims"])
        sizes = dict(zip(dims, shape, strict=True))
        coords = stored_coords.decoded(stored["coords"], sizes)
        patterns = {name: Pattern(p["core"], p["slices"]) for name, p in stored["patterns"].items()}
        named_patterns(tuple(sizes), patterns)
        fill, narrower = stored.get("fill_value"), stored.get("narrower_dtype")
        return Description(
            shape,
            dims,
            coords,
            patterns,
            attrs=dict(stored.get("attrs", {})),
            history=history_in(stored),
            fill_value=float(fill) if isinstance(fill, str) else fill,
            is_bool=bool(stored.get("is_bool")),
            narrower_dtype=np.dtype(narrower) if narrower else None,
        )


def history_in(stored: Mapping[str, Any]) -> HistoryEntry | None:
    """The stored history, below a note of the output's fingerprint for the entry that opens it."""
    history = restored(stored.get("history", []))
    if not stored.get("fingerprint"):
        return history
    notes = {"fingerprint": str(stored["fingerprint"])}
    return HistoryEntry(NOTE, notes, list(filter(None, [history])))


def restore_for(
    shape: tuple[int, ...], stored: dict[str, Any] | None, path: str
) -> Description | None:
    """The stored description, if there is one and it still fits an array of `shape`."""
    if stored is None:
        return None
    description = restore(stored, path)
    if description.shape == shape:
        return description
    warn(
        f"{path} was saved with shape {description.shape} but now has {shape}; "
        "its saved axes and coordinates are left out"
    )
    return None


@contextmanager
def _decoding(path: str) -> Iterator[None]:
    try:
        yield
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        SyntaxError,
        TypeError,
        ValueError,
    ) as error:
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        raise ReadError(f"{path} has damaged daskproc metadata: {cause}") from error


def _seal(stored: dict[str, Any]) -> str:
    """It outlasts a program that rewrites the JSON with other spaces, or keys in another order."""
    rest = {key: value for key, value in stored.items() if key != "seal"}
    return f"{zlib.crc32(json.dumps(rest, sort_keys=True).encode()):08x}"


def _sizes(listed: Any) -> tuple[int, ...]:
    if len(listed) > limits.MAX_AXES or not all(type(n) is int and n > 0 for n in listed):
        raise ValueError(f"a shape is not a list of up to {limits.MAX_AXES} lengths")
    return tuple(listed)
