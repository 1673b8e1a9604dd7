"""The coordinates that the CF conventions give to a variable, in netCDF and in xarray's Zarr.

Each format finds the stored variables, and xarray says what their numbers mean.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from daskproc.errors import warn, warnings_ignored
from daskproc.readers import limits

if TYPE_CHECKING:
    from xarray import Variable

# The attributes in which a variable names others that only describe it.
REFERENCES = ("coordinates", "grid_mapping", "bounds", "climatology", "formula_terms")
# What netCDF stores where nothing was written. Bytes have no such value: all of theirs are in use.
_DEFAULT_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}
# These belong to a container, or name variables that do not come along.
_DROPPED_ATTRIBUTES = {"CLASS", "NAME", "_Netcdf4Dimid", "_Netcdf4Coordinates", "_ARRAY_DIMENSIONS"}
_DROPPED_ATTRIBUTES |= {"DIMENSION_LABELS", *REFERENCES}


@dataclass(frozen=True)
class Field:
    """A variable as a file stores it."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    attrs: Mapping[str, Any]
    load: Callable[[], NDArray[Any] | None]  # None leaves it out


def default_fill(attrs: Mapping[str, Any], dtype: np.dtype[Any]) -> dict[str, Any]:
    """The `_FillValue` attribute that a netCDF variable has by default, if it has none."""
    fill = _DEFAULT_FILLS.get(dtype.str[1:])
    is_implied = fill is not None and not {"_FillValue", "_Unsigned"} & attrs.keys()
    return {"_FillValue": dtype.type(fill)} if is_implied else {}


def referenced(texts: Iterable[Any]) -> set[str]:
    """The names in some attributes, such as "lat lon" or "crs: x y"."""
    return {word.rstrip(":") for text in texts for word in str(text).split()}


def coordinates(
    sizes: Mapping[str, int],
    attrs: Mapping[str, Any],
    group_attrs: Mapping[str, Any],
    find: Callable[[str], Field | None],
    decode: bool,
) -> dict[str, Variable]:
    """Those of the axes, then those that the variable or its group lists, and its grid mapping.

    Parameters
    ----------
    sizes, attrs
        The lengths of the variable's axes by name, and its attributes.
    group_attrs
        The attributes of its group.
    find
        Gives another variable of the file by its name, or None.
    """
    listed = [attrs.get("coordinates"), attrs.get("grid_mapping"), group_attrs.get("coordinates")]
    coords = {}
    for name in dict.fromkeys([*sizes, *sorted(referenced(filter(None, listed)))]):
        field = find(name)
        if field is None or not _fits(field, sizes):
            continue
        size = math.prod(field.shape) * field.dtype.itemsize
        if len(field.shape) > 1 and not limits.admits_grid(name, size):
            continue
        if (values := field.load()) is not None:
            coords[name.rpartition("/")[2]] = _decoded(name, field, values, sizes, decode)
    return coords


def _spells_text(field: Field, sizes: Mapping[str, int]) -> bool:
    """Whether its last axis runs over the characters of each text."""
    return field.dtype == "S1" and bool(field.dims) and field.dims[-1] not in sizes


def _fits(field: Field, sizes: Mapping[str, int]) -> bool:
    rank = len(field.shape) - _spells_text(field, sizes)
    dims = field.dims[:rank]
    return len(set(dims)) == rank and tuple(map(sizes.get, dims)) == field.shape[:rank]


def _decoded(
    name: str, field: Field, values: NDArray[Any], sizes: Mapping[str, int], decode: bool
) -> Variable:
    import xarray

    dims = field.dims
    attrs = {key: value for key, value in field.attrs.items() if key not in _DROPPED_ATTRIBUTES}
    if _spells_text(field, sizes):
        values, dims = np.ascontiguousarray(values).view(f"S{field.shape[-1]}")[..., 0], dims[:-1]
    if values.dtype.kind in "SOTU":
        texts = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in values.flat]
        attrs = {key: attrs[key] for key in attrs if key not in ("_Encoding", "_FillValue")}
        return xarray.Variable(dims, np.array(texts, str).reshape(values.shape), attrs)
    values = values.astype(values.dtype.newbyteorder("="))
    if not decode:
        return xarray.Variable(dims, values, attrs)
    implied = default_fill(attrs, values.dtype)
    if values.dtype.kind == "f" and implied and (values == implied["_FillValue"]).any():
        attrs |= implied
    stored = xarray.Dataset({"stored": (dims, values, attrs)})
    # "days" alone is a unit like any other, unless xarray has marked the values as durations.
    is_duration = str(attrs.get("dtype")).startswith("timedelta64")
    with warnings_ignored():  # that dates need cftime, for one
        try:
            return xarray.decode_cf(stored, decode_timedelta=is_duration)["stored"].variable.load()
        except (ValueError, OverflowError):
            numbers = xarray.decode_cf(stored, decode_times=False, decode_timedelta=False)
    warn(f"the coordinate {name} stays numbers, since {attrs.get('units')!r} gives no dates")
    return numbers["stored"].variable.load()
