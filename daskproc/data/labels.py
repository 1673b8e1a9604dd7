"""Coordinates. Each is an `xarray.Variable`: values of any rank, with attributes and encoding.

Data without coordinates never loads xarray.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from daskproc.errors import ArgumentError
from daskproc.sources.picks import Pick, as_index

if TYPE_CHECKING:
    from xarray import DataArray, Variable

    from daskproc.data.labelled import Labelled

# Since 1582 these calendars agree, and NumPy's dates follow them.
_STANDARD_CALENDARS = {"standard", "gregorian", "proleptic_gregorian"}


def coordinate(dims: str | Sequence[str], values: ArrayLike, units: str | None = None) -> Variable:
    """A coordinate along one axis or several, or along none for a scalar."""
    from xarray import Variable

    return Variable(dims, values, {"units": units} if units else {})


def units_of(coord: Variable) -> str | None:
    return str(coord.attrs["units"]) if coord.attrs.get("units") else None


def place_of(coord: Variable) -> str:
    """Where a coordinate lies, in words."""
    return f"along {' and '.join(map(str, coord.dims))}" if coord.dims else "a scalar"


def calendar_of(coord: Variable) -> str | None:
    """The calendar of dates, or of numbers that are said to count days in one."""
    if coord.dtype.kind == "M":
        return "standard"
    first = coord.values.flat[0] if coord.dtype.hasobject and coord.size else None
    calendar = getattr(first, "calendar", None) or coord.attrs.get("calendar")
    return "standard" if calendar in _STANDARD_CALENDARS else calendar


def with_values(coord: Variable, values: ArrayLike, dims: Sequence[str] | None = None) -> Variable:
    """Other values with the same meaning. How the old ones were packed in a file may not suit."""
    from xarray import Variable

    encoding = {key: coord.encoding[key] for key in ("units", "calendar") if key in coord.encoding}
    return Variable(coord.dims if dims is None else dims, values, coord.attrs, encoding)


class _Unmade(NamedTuple):
    dims: tuple[str, ...]
    values: NDArray[Any]
    units: str | None


class Coords(Mapping[str, "Variable"]):
    """The coordinates of some data, by name. They never change.

    One that a step has added becomes a `Variable` only when it is looked at, so that a step on a
    NumPy array, whose caller gets no labels, loads no xarray.
    """

    def __init__(self, given: Mapping[str, Any] | None = None) -> None:
        self._entries: dict[str, Any] = dict(getattr(given, "_entries", given or {}))

    def __getitem__(self, name: str) -> Variable:
        if isinstance(found := self._entries[name], _Unmade):
            self._entries[name] = coordinate(*found)
        return self._entries[name]

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __or__(self, other: Mapping[str, Variable]) -> Coords:
        return Coords(self._entries | Coords(other)._entries)

    def adding(
        self, name: str, dims: str | Sequence[str], values: ArrayLike, units: str | None = None
    ) -> Coords:
        along = (dims,) if isinstance(dims, str) else tuple(dims)
        return Coords(self._entries | {name: _Unmade(along, np.array(values), units)})

    def without(self, names: Collection[str]) -> Coords:
        return Coords({name: found for name, found in self._entries.items() if name not in names})

    def within(self, dims: Collection[str]) -> Coords:
        """Those that need no other axes than these. Scalars need none."""
        entries = self._entries.items()
        return Coords({name: found for name, found in entries if {*found.dims} <= {*dims}})

    def along(self, dim: str) -> dict[str, Variable]:
        """Those that have this one axis."""
        return {name: self[name] for name, found in self._entries.items() if found.dims == (dim,)}

    def fitted_to(self, sizes: Mapping[str, int]) -> Coords:
        """Refuse one that does not fit these axes. A scalar gives way to an axis of its name."""
        for name, found in self._entries.items():
            shape = found.values.shape if isinstance(found, _Unmade) else found.shape
            if unknown := [dim for dim in found.dims if dim not in sizes]:
                raise ArgumentError(
                    f"coordinate {name!r} lies along {unknown[0]!r}, but no axis is named so; the "
                    f"axes are {', '.join(sizes)}"
                )
            if shape != (expected := tuple(sizes[dim] for dim in found.dims)):
                raise ArgumentError(
                    f"coordinate {name!r} has shape {shape}, but its axes {found.dims} have the "
                    f"lengths {expected}"
                )
        return self.without([dim for dim in sizes if dim in self and not self._entries[dim].dims])

    def selected(self, picks: Mapping[str, Pick]) -> Coords:
        """After a selection along some axes. An axis that one position leaves keeps a scalar."""
        changed = {
            name: self[name].isel({dim: as_index(picks[dim]) for dim in found.dims if dim in picks})
            for name, found in self._entries.items()
            if not picks.keys().isdisjoint(found.dims)
        }
        return self | changed

    def in_order_of(self, dims: Sequence[str]) -> Coords:
        """With the axes of each in the order that they have among these."""
        return self | {
            name: self[name].transpose(*(dim for dim in dims if dim in found.dims))
            for name, found in self._entries.items()
            if len(found.dims) > 1
        }

    def renamed(self, names: Mapping[str, str]) -> Coords:
        """With other names for some coordinates and axes. A scalar gives way to a new name."""
        entries = {}
        for name, found in self._entries.items():
            if name not in names and name in names.values() and not found.dims:
                continue
            if (new := names.get(name, name)) in entries:
                raise ArgumentError(f"two coordinates would have the name {new!r}")
            dims = tuple(names.get(dim, dim) for dim in found.dims)
            if dims != found.dims:
                found = self[name].to_base_variable()
                found.dims = dims
            entries[new] = found
        return Coords(entries)


def coordinate_like(given: Variable) -> Variable:
    """One of the caller's, safe from later changes to it. One in a Dask array stays lazy."""
    from xarray import Variable

    dims = tuple(map(str, given.dims))
    values = given.data.copy() if given.chunks else np.array(given.values)
    return Variable(dims, values, given.attrs, given.encoding)


def coords_of(array: DataArray) -> Coords:
    variables = array.coords.variables
    return Coords({str(name): coordinate_like(coord) for name, coord in variables.items()})


def as_data_array(data: Labelled, values: Any, like: DataArray | None = None) -> DataArray:
    """Some values with the labels of `data`.

    `like` is the array that a step was given. Its indexes, such as a `MultiIndex`, and its names
    that are no texts come back wherever the step has left them as they were.
    """
    import xarray

    coords: dict[Any, Any] = {name: coord.copy() for name, coord in data._coords.items()}
    array = xarray.DataArray(values, dims=data.dims, name=data.name, attrs=data.attrs)
    if like is None:
        return array.assign_coords(coords)
    names = {str(name): name for name in (*like.dims, *like.coords) if not isinstance(name, str)}
    for index, members in like.xindexes.group_by_index():
        is_plain = type(index) is xarray.indexes.PandasIndex and len(members) == 1
        if not is_plain and all(n in coords and coords[n].equals(c) for n, c in members.items()):
            array = array.assign_coords(xarray.Coordinates(members, dict.fromkeys(members, index)))
            coords = {name: coord for name, coord in coords.items() if name not in members}
    array = array.assign_coords(coords)
    array.name = like.name if data.name == str(like.name) else data.name
    restored = {name: names[name] for name in names.keys() & {*array.dims, *array.coords}}
    return array.rename(restored) if restored else array
