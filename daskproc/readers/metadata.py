"""The description that `save` stores beside an array, and from which `open` restores `Data`.

It is strict JSON, kept under the name `KEY`: as an attribute of a Zarr array, as text in an
attribute of an HDF5 dataset, and in the JSON ImageDescription of a TIFF stack's first page.
"""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from daskproc.data import Coordinate, Data, default_dims
from daskproc.errors import ArgumentError, ReadError
from daskproc.patterns import Pattern, named_patterns
from daskproc.readers.contents import warn
from daskproc.sources import Source

KEY = "daskproc"
VERSION = 1


@dataclass(frozen=True)
class Description:
    """Everything about `Data` but its values."""

    shape: tuple[int, ...]
    dims: tuple[str, ...]
    coords: dict[str, Coordinate] = field(default_factory=dict)
    patterns: dict[str, Pattern] = field(default_factory=dict)

    def of(self, source: Source, name: str | None) -> Data:
        return Data(source, self.dims, self.coords, self.patterns, name)

    def renamed(self, dims: tuple[str, ...]) -> Description:
        """With other axis names. Coordinates and patterns follow their axes."""
        if len(dims) != len(self.shape):
            raise ArgumentError(
                f"shape {self.shape} needs {len(self.shape)} axis names, not {dims}"
            )
        new: dict[int | str, str] = dict(zip(self.dims, dims, strict=True))
        coords = {
            new.get(name, name): replace(c, dim=new[c.dim]) for name, c in self.coords.items()
        }
        patterns = {
            name: Pattern(
                [new.get(axis, axis) for axis in p.core],
                p.slices and [new.get(axis, axis) for axis in p.slices],
            )
            for name, p in self.patterns.items()
        }
        return Description(self.shape, dims, coords, patterns)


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
        "version": VERSION,
        **({} if order is None else {"order": list(order)}),
        "shape": [int(data.shape[axis]) for axis in axes],
        "dims": [data.dims[axis] for axis in axes],
        "coords": {name: _encode(coord) for name, coord in data._coords.items()},
        "patterns": {
            name: {"core": list(p.core), "slices": None if p.slices is None else list(p.slices)}
            for name, p in data.patterns.items()
        },
    }


def restore(stored: Any, path: str) -> Description:
    """Read what `describe` gave, or its JSON text. `path` is for messages."""
    try:
        stored = json.loads(stored) if isinstance(stored, str | bytes) else stored
        if stored["version"] > VERSION:
            raise ReadError(
                f"{path} has daskproc metadata of version {stored['version']}, but this release "
                f"reads up to {VERSION}; upgrade daskproc"
            )
        coords = {
            name: Coordinate(c["dim"], np.array(c["values"], np.dtype(c["dtype"])), c["units"])
            for name, c in stored["coords"].items()
        }
        patterns = {name: Pattern(p["core"], p["slices"]) for name, p in stored["patterns"].items()}
        sizes = dict(zip(stored["dims"], stored["shape"], strict=True))
        named_patterns(tuple(sizes), patterns)
        if any(c.values.shape != (sizes[c.dim],) for c in coords.values()):
            raise ValueError("a coordinate does not fit its axis")
        return Description(tuple(stored["shape"]), tuple(stored["dims"]), coords, patterns)
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise ReadError(f"{path} has damaged daskproc metadata: {error!r}") from error


def restore_for(shape: tuple[int, ...], stored: Any, path: str) -> Description | None:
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


def _encode(coord: Coordinate) -> dict[str, Any]:
    values = coord.values.astype(str) if coord.values.dtype.kind in "OT" else coord.values
    if values.dtype.kind in "biu":
        items = values.tolist()
    elif values.dtype.kind in "mM":
        items = values.astype(np.int64).tolist()
    elif values.dtype.kind == "f" and values.itemsize <= 8:
        items = [v if math.isfinite(v) else str(v) for v in values.tolist()]  # JSON has no NaN
    else:
        items = values.astype(str).tolist()
    return {"dim": coord.dim, "units": coord.units, "dtype": values.dtype.str, "values": items}
