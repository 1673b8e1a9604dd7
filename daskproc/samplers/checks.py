"""Checks of samplers' arguments. Each returns the value in the one form that is kept."""

from __future__ import annotations

import operator
import reprlib
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.errors import ArgumentError, ArgumentTypeError, OutOfRangeError
from daskproc.samplers.keyed import Ids


def whole(name: str, value: Any, least: int = 0, bits: int = 63) -> int:
    if (number := _as_int(value)) is None:
        raise ArgumentTypeError(f"{name} must be a whole number, not {reprlib.repr(value)}")
    if not least <= number < 2**bits:
        raise ArgumentError(
            f"{name} must be from {least} to 2**{bits} - 1, not {reprlib.repr(number)}"
        )
    return number


def _as_int(value: Any) -> int | None:
    """Convert anything with `__index__` to an int. Return None for all else, and for a bool."""
    try:
        return None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        return None


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ArgumentTypeError(f"{name} must be True or False, not {reprlib.repr(value)}")
    return bool(value)


def column(name: str, values: Any, kinds: str, what: str) -> NDArray[Any]:
    """Copy `values` to a 1-D array whose dtype has one of the `kinds`. Strings become objects."""
    if np.ma.is_masked(values):
        raise ArgumentError(f"{name} have masked entries; fill them, or leave them out")
    array = _as_array(values)
    is_text = array.dtype.kind in "OSTU" and array.ndim == 1 and "U" in kinds
    # pandas gives text as objects, and h5py as bytes.
    if is_text and _is_text(array):
        return np.array([_as_str(item) for item in array.tolist()], object)
    if array.dtype == object and array.ndim == 1 and None not in (ints := [*map(_as_int, array)]):
        array = np.array(ints)
    if array.ndim != 1 or (array.size and array.dtype.kind not in kinds):
        raise ArgumentTypeError(f"{name} must be a flat list of {what}, not {reprlib.repr(values)}")
    return array


def _as_array(values: Any) -> NDArray[Any]:
    # In an array of strings, NumPy would give every item the size of the longest.
    types = set(map(type, values)) if isinstance(values, list | tuple) else ()
    if any(issubclass(kind, str | bytes | list | tuple) for kind in types):
        return np.fromiter(values, object, len(values))
    try:
        return np.array(values)
    except ValueError:  # arrays of several lengths
        return np.array(None)


def _is_text(items: NDArray[Any]) -> bool:
    """Whether some items are text and all others are numbers, which then count as text too."""
    others = [item for item in items if not isinstance(item, str | bytes)]
    return len(others) < len(items) and all(isinstance(item, Real) for item in others)


def _as_str(item: Any) -> str:
    return item.decode(errors="surrogateescape") if isinstance(item, bytes) else str(item)


def row_numbers(name: str, values: Any) -> Ids:
    array = column(name, values, "iu", "row numbers (np.flatnonzero turns a mask into them)")
    if array.size and (array.min() < 0 or int(array.max()) >= 2**63):
        wrong = array.min() if array.min() < 0 else array.max()
        raise OutOfRangeError(f"{name} hold {wrong}, but rows are numbered from 0 to 2**63 - 1")
    return array.astype(np.int64, copy=False)


def within(name: str, largest: int, size: int) -> None:
    if largest >= size:
        raise OutOfRangeError(f"{name} hold {largest}, but there are only {size} rows to pick from")
