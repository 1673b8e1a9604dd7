"""Coordinates as JSON values, in the description that `save` stores beside an array."""

from __future__ import annotations

import base64
import json
import math
import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from daskproc.data import coordinate
from daskproc.readers import limits

if TYPE_CHECKING:
    from xarray import Variable

# More numbers than this are stored as compressed bytes, and fewer as a list that people can read.
_MOST_LISTED = 10_000
_TEXT_BYTES = 256  # of memory for each value of a coordinate, however short its text
# Dates of any calendar are stored as whole numbers of these.
_DATE_UNITS = "microseconds since 1970-01-01"
# What xarray needs to write dates as they were read.
_KEPT_ENCODING = ("units", "calendar")


def as_json(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """Attributes as strict JSON. What that has no type for becomes a list or a text."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufUO":
            return value.tolist()
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)

    return json.loads(json.dumps(dict(attrs), default=plain), parse_constant=str)


def encoded(coord: Variable) -> dict[str, Any]:
    values = coord.values.ravel()
    stored: dict[str, Any] = {"dims": list(coord.dims), "attrs": as_json(coord.attrs)}
    stored["encoding"] = as_json({k: v for k, v in coord.encoding.items() if k in _KEPT_ENCODING})
    if values.dtype.hasobject and values.size and hasattr(values[0], "calendar"):
        import cftime

        stored["calendar"] = values[0].calendar
        values = np.asarray(cftime.date2num(values, _DATE_UNITS, values[0].calendar), np.int64)
    elif values.dtype.kind in "OT":
        values = np.array([str(value) for value in values], str)
    values = values.astype(values.dtype.newbyteorder("<"))
    stored["dtype"] = values.dtype.str
    if (
        values.size > _MOST_LISTED
        and values.dtype.kind in "biufcmM"
        and values.dtype.char not in "gG"
    ):
        return stored | {"zlib": base64.b64encode(zlib.compress(values.tobytes())).decode()}
    return stored | {"values": _listed(values)}


def _listed(values: NDArray[Any]) -> list[Any]:
    if values.dtype.kind in "biu":
        return values.tolist()
    if values.dtype.kind in "mM":
        return values.astype(np.int64).tolist()
    if values.dtype.kind == "f" and values.itemsize <= 8:
        return [v if math.isfinite(v) else str(v) for v in values.tolist()]  # JSON has no NaN
    return values.astype(str).tolist()


def decoded(stored: Mapping[str, Any], sizes: Mapping[str, int]) -> dict[str, Variable]:
    """All coordinates of a description of any version. Damage gives one of Python's own errors."""
    # Versions 1 and 2 had one axis and a unit for each.
    entries = {
        name: entry
        if "dims" in entry
        else {
            **entry,
            "dims": [entry["dim"]],
            "attrs": {"units": entry["units"]} if entry["units"] else {},
        }
        for name, entry in stored.items()
    }
    _check_sizes(list(entries.values()), sizes)
    return {name: _decoded(entry, sizes) for name, entry in entries.items()}


def _decoded(entry: Mapping[str, Any], sizes: Mapping[str, int]) -> Variable:
    shape, dtype = [sizes[dim] for dim in entry["dims"]], np.dtype(entry["dtype"])
    if "zlib" in entry:
        try:
            packed = base64.b64decode(entry["zlib"])
            raw = zlib.decompressobj().decompress(packed, math.prod(shape) * dtype.itemsize)
        except zlib.error as error:
            raise ValueError(error) from error
        values = np.frombuffer(raw, dtype).copy()
    else:
        values = np.array(entry["values"], dtype)
    if "calendar" in entry:
        import cftime

        values = cftime.num2date(values, _DATE_UNITS, entry["calendar"])
    coord = coordinate(entry["dims"], values.reshape(shape))
    coord.attrs, coord.encoding = entry["attrs"], entry.get("encoding", {})
    return coord


def _check_sizes(entries: list[Mapping[str, Any]], sizes: Mapping[str, int]) -> None:
    """Before any is made, since a type such as "<U20000000" asks for any amount of memory."""
    needed, allowed = 0, limits.FREE_BYTES
    for entry in entries:
        dtype, count = np.dtype(entry["dtype"]), math.prod(sizes[dim] for dim in entry["dims"])
        if dtype.hasobject or dtype.shape or ("zlib" in entry and not dtype.itemsize):
            raise ValueError("a coordinate has a type that is never stored")
        if "zlib" in entry:
            needed += count * dtype.itemsize
            allowed += len(entry["zlib"]) * limits.BEST_COMPRESSION
            continue
        values = entry["values"]
        if not isinstance(values, list) or list in set(map(type, values)) or len(values) != count:
            raise ValueError("a coordinate does not fit its axes")
        longest = 0 if dtype.itemsize else max(len(str(value)) for value in values)
        needed += count * (dtype.itemsize or 4 * longest)
        allowed += count * _TEXT_BYTES + 16 * sum(len(v) for v in values if type(v) is str)
    if needed > allowed:
        raise ValueError(f"its coordinates declare {needed:,} bytes, and may take {allowed:,}")
