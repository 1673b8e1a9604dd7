"""Checks of samplers' arguments. Each returns the value in the one form that is kept."""

from __future__ import annotations

import reprlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.errors import ArgumentError, ArgumentTypeError, OutOfRangeError
from daskproc.samplers.keyed import Ids


def whole(name: str, value: Any, least: int = 0, bits: int = 63) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise ArgumentTypeError(f"{name} must be a whole number, not {reprlib.repr(value)}")
    if not least <= int(value) < 2**bits:
        raise ArgumentError(f"{name} must be from {least} to 2**{bits} - 1, not {value}")
    return int(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ArgumentTypeError(f"{name} must be True or False, not {reprlib.repr(value)}")
    return bool(value)


def column(name: str, values: Any, kinds: str, what: str) -> NDArray[Any]:
    """A private, one-dimensional copy of `values`, whose dtype is one of `kinds`."""
    if np.ma.is_masked(values):
        raise ArgumentError(f"{name} have masked entries; fill them, or leave them out")
    try:
        array = np.array(values)
    except ValueError:  # nested lists of several lengths
        array = np.array(None)
    # pandas gives text as objects, and h5py as bytes.
    is_text = array.dtype.kind in "OST" and all(isinstance(v, str | bytes) for v in array.flat)
    if is_text and array.ndim == 1:
        array = np.array([_as_str(text) for text in array], str)
    if array.ndim != 1 or (array.size and array.dtype.kind not in kinds):
        raise ArgumentTypeError(f"{name} must be a flat list of {what}, not {reprlib.repr(values)}")
    return array


def _as_str(text: str | bytes) -> str:
    return text if isinstance(text, str) else text.decode(errors="surrogateescape")


def row_numbers(name: str, values: Any) -> Ids:
    array = column(name, values, "iu", "row numbers (np.flatnonzero turns a mask into them)")
    if array.size and (array.min() < 0 or int(array.max()) >= 2**63):
        wrong = array.min() if array.min() < 0 else array.max()
        raise OutOfRangeError(f"{name} hold {wrong}, but rows are numbered from 0 to 2**63 - 1")
    return array.astype(np.int64, copy=False)


def within(name: str, largest: int, size: int) -> None:
    if largest >= size:
        raise OutOfRangeError(f"{name} hold {largest}, but there are only {size} rows to pick from")
