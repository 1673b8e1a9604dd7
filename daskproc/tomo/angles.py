"""The angles that a user gives: as numbers, as a range, or in a file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from daskproc import readers
from daskproc.arrays import refuse_units
from daskproc.data import Data
from daskproc.errors import ArgumentError
from daskproc.patterns import whole_number
from daskproc.places import file_and_dataset, locate
from daskproc.readers import PathLike
from daskproc.readers.angles import read_angles
from daskproc.readers.nexus.tomography import degrees_in

# Angles come from a file or as numbers, in a pair with their unit, or as first, last and count.
AnglesLike = PathLike | ArrayLike | Data | tuple[PathLike | ArrayLike, str] | Mapping[str, float]

_MOST_ANGLES = 10_000_000


class Angles(NamedTuple):
    values: NDArray[Any]
    units: str | None


def given_angles(given: Any, storage_options: Any = None) -> Angles:
    """The angles in a text file, `file::/dataset` or a sequence, or in one of those and a unit."""
    if isinstance(given, Mapping):
        return _evenly_spaced(given)
    if is_with_unit(given):
        if degrees_in(given[1]) is None:
            raise ArgumentError(f"angles are in degrees or radians, not in {given[1]!r}")
        return Angles(given_angles(given[0], storage_options).values, given[1])
    if not isinstance(given, str | os.PathLike):
        units = getattr(given, "attrs", {}).get("units")
        refuse_units(given if units is None else (), "angles")
        return Angles(np.array(given, float), units)
    path, name = file_and_dataset(given)
    if name is None:
        return Angles(*read_angles(locate(path, storage_options)))
    data = readers.open(path, name, storage_options=storage_options)
    return Angles(np.asarray(data, float).squeeze(), data.attrs.get("units"))


def _evenly_spaced(given: Mapping[str, Any]) -> Angles:
    is_complete = given.keys() == {"first", "last", "count"}
    if not (is_complete and all(isinstance(value, Real) for value in given.values())):
        raise ArgumentError(f"even angles are the numbers first, last and count, not {given}")
    if (count := whole_number(given["count"], "the count of the angles", 1)) > _MOST_ANGLES:
        raise ArgumentError(f"a scan has at most {_MOST_ANGLES} angles, not {count}")
    return Angles(np.linspace(given["first"], given["last"], count), "degrees")


def is_with_unit(angles: Any) -> bool:
    """Whether this is a pair of angles and their unit."""
    is_pair = isinstance(angles, tuple | list) and len(angles) == 2
    return is_pair and isinstance(angles[1], str) and angles[1][:1] not in "+-.0123456789"
