"""One array from the files of a list or a glob."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from daskproc.data import Coords, Data, default_dims, renamed, reshaping
from daskproc.data.aligning import difference_in_meaning
from daskproc.data.labels import calendar_of, with_values
from daskproc.errors import ArgumentError, ReadError
from daskproc.places import name_of
from daskproc.readers import limits
from daskproc.readers.contents import listing
from daskproc.readers.metadata import axis_names

if TYPE_CHECKING:
    from xarray import Variable

_BY_HAND = "open them one by one, and join them with concat"


def stacked(paths: Sequence[str], opened: Iterable[Data]) -> Data:
    """Images along a new first axis, in the order of `paths`."""
    parts = _sharing_coordinates(opened)
    first = parts[0]
    for path, part in zip(paths, parts, strict=True):
        if (part.shape, part.dims) != (first.shape, first.dims):
            raise ReadError(
                f"{path} holds an array of shape {part.shape}, but {paths[0]} one of "
                f"{first.shape}, so they make no stack; choose files of one kind"
            )
    stack = _concatenated(paths, parts, "the files")
    unnamed = default_dims(first.ndim)
    return renamed(
        stack, axis_names([None, *(d if d not in unnamed else None for d in first.dims)])
    )


def joined_by_coordinates(paths: Sequence[str], opened: Iterable[Data]) -> Data:
    """Files end to end along the one axis on which they differ, in the order of its values."""
    parts = _sharing_coordinates(opened)
    if len(parts) == 1:
        return parts[0]
    for path, part in zip(paths, parts, strict=True):
        if part.name and _variable(part) != _variable(parts[0]):
            raise ReadError(
                f"{path} holds {part.name}, but {paths[0]} holds {parts[0].name}; choose the files "
                "of one variable"
            )
    name = _differing_coordinate(paths, parts)
    parts = _with_one_kind_of_dates(parts, name)
    coords = [part._coords[name] for part in parts]
    for path, coord in zip(paths, coords, strict=True):
        if difference := difference_in_meaning(coords[0], coord):
            raise ReadError(f"cannot join {paths[0]} and {path} along {name!r}: {difference}")
    order = _order(paths, name, coords)
    dim = str(coords[0].dims[0]) if coords[0].dims else name
    return _concatenated(paths, [parts[number] for number in order], dim)


def _variable(part: Data) -> str:
    return (part.name or "").strip("/")


def _sharing_coordinates(opened: Iterable[Data]) -> list[Data]:
    """A grid that every file repeats is kept in memory once. Others are kept up to a limit."""
    parts: list[Data] = []
    joined_bytes, too_large = Counter[str](), set[str]()
    for part in opened:
        first, coords = parts[0]._coords if parts else {}, dict(part._coords.without(too_large))
        for name, coord in coords.items():
            is_repeated = name in first and coord.identical(first[name])
            coords[name] = first[name] if is_repeated else coord
            if coord.ndim > 2 or (coord.ndim == 2 and not is_repeated):
                joined_bytes[name] += coord.nbytes
                if not limits.admits_grid(name, joined_bytes[name]):
                    too_large.add(name)
        parts.append(replace(part, _coords=Coords(coords)))
    return [replace(part, _coords=part._coords.without(too_large)) for part in parts]


def _differing_coordinate(paths: Sequence[str], parts: Sequence[Data]) -> str:
    """That of an axis; or else another one along an axis; or else a scalar. Dates come first."""
    first = parts[0]._coords
    differing = [
        name
        for name, coord in first.items()
        if coord.ndim < 2
        and all(name in part._coords and part._coords[name].dims == coord.dims for part in parts)
        and not all(
            part._coords[name] is coord or part._coords[name].equals(coord) for part in parts
        )
    ]
    of_axes = [name for name in differing if name in parts[0].dims]
    others = [name for name in differing if first[name].ndim] or differing
    candidates = of_axes or [name for name in others if calendar_of(first[name])] or others
    files = listing(map(name_of, paths))
    if not candidates:
        raise ReadError(f"no coordinate tells the order of the files {files}; {_BY_HAND}")
    if len(candidates) > 1:
        raise ReadError(
            f"the files {files} differ in {' and in '.join(map(repr, candidates))}, and can be "
            f"joined along only one; {_BY_HAND}"
        )
    return candidates[0]


def _with_one_kind_of_dates(parts: list[Data], name: str) -> list[Data]:
    """xarray gives NumPy's dates from 1678 to 2262, and cftime's for a file that goes beyond."""
    found = (part._coords[name].values for part in parts)
    example: Any = next(
        (values.flat[0] for values in found if values.dtype == object and values.size), 0
    )
    if getattr(example, "calendar", None) not in ("standard", "proleptic_gregorian"):
        return parts

    def converted(coord: Variable) -> Variable:
        if coord.dtype.kind != "M":
            return coord
        dates = coord.values.astype("M8[us]").ravel().tolist()
        values = [type(example)(*date.timetuple()[:6], date.microsecond) for date in dates]
        return with_values(coord, np.reshape(values, coord.shape))

    return [replace(p, _coords=p._coords | {name: converted(p._coords[name])}) for p in parts]


def _order(paths: Sequence[str], name: str, coords: Sequence[Variable]) -> list[int]:
    """The numbers of the files that hold anything. Values that fall in each file go on falling."""
    values = {number: coord.values.ravel() for number, coord in enumerate(coords) if coord.size}
    for number, found in values.items():
        if (found != found).any():
            raise ReadError(f"some values of {name!r} are missing in {paths[number]}; {_BY_HAND}")
    lowest = {number: np.sort(found)[0] for number, found in values.items()}
    order = sorted(values, key=lowest.__getitem__)
    for before, after in itertools.pairwise(order):
        if lowest[after] <= np.sort(values[before])[-1]:
            raise ReadError(
                f"{paths[before]} and {paths[after]} overlap: both reach {name} = {lowest[after]}; "
                f"leave one out, or {_BY_HAND}"
            )
    falls = [found[0] > found[-1] for found in values.values() if len(found) > 1]
    return order[::-1] if falls and all(falls) else order


def _concatenated(paths: Sequence[str], parts: Sequence[Data], dim: str) -> Data:
    """With the attributes on which all files agree."""
    try:
        data = reshaping.concat(parts[0], parts, dim)
    except ArgumentError as error:
        raise ReadError(f"the files from {paths[0]} on do not fit together: {error}") from None

    def is_shared(key: str, value: Any) -> bool:
        return all(np.array_equal(part.attrs.get(key, value), value) for part in parts)

    attrs = {key: value for key, value in data.attrs.items() if is_shared(key, value)}
    return replace(data, attrs=attrs, _history=None)
