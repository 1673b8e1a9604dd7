"""Users' values: finding their types, and checking them against a field.

A check returns the value as the file needs it, or raises `InvalidValueError`. Nothing is wrapped,
truncated or turned into text on the way.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.errors import ArgumentError
from daskproc.records.schema import Field, type_name

Check = Callable[[Any], Any]


class InvalidValueError(Exception):
    """A row cannot be stored. The caller, who knows the row's number, turns this into a message."""

    def __init__(self, reason: str, field: str | None = None) -> None:
        super().__init__(reason, field)
        self.reason, self.field = reason, field

    def at(self, row: int) -> str:
        return f"row {row}{f', field {self.field!r}' if self.field else ''}: {self.reason}"


def infer_types(rows: Sequence[Mapping[str, Any]]) -> dict[str, tuple[str, tuple[int, ...]]]:
    """Take the types and shapes from the first row.

    An axis whose length varies gets the length -1.
    """
    types: dict[str, tuple[str, tuple[int, ...]]] = {}
    for name, first in rows[0].items():
        if isinstance(first, bytes | bytearray | memoryview):
            types[name] = ("bytes", ())
            continue
        dtype, shape = _type_and_shape(first)
        later = [row[name] for row in rows[1:] if name in row]
        # A Python int has no fixed width, and a later row may have a float in its place.
        is_untyped = dtype.kind == "i" and not hasattr(first, "dtype")
        if is_untyped and any(_type_and_shape(value)[0].kind == "f" for value in later):
            dtype = np.dtype(float)
        shapes = {shape, *(_type_and_shape(value)[1] for value in later if shape)}
        axes = zip(*(other for other in shapes if len(other) == len(shape)), strict=True)
        lengths = tuple(sizes[0] if len(set(sizes)) == 1 and sizes[0] else -1 for sizes in axes)
        if lengths.count(-1) > 1:
            raise ArgumentError(
                f"field {name!r} varies along several axes, and the format allows one; pad the "
                "arrays, or flatten them and keep their shape in another field"
            )
        types[name] = (type_name(name, type(first) if dtype.hasobject else dtype), lengths)
    return types


def _type_and_shape(value: Any) -> tuple[np.dtype[Any], tuple[int, ...]]:
    try:
        array = np.asarray(value)
    except ValueError:  # a ragged list
        return np.dtype(object), ()
    return array.dtype, array.shape


def scalar_check(field: Field, is_indexed: bool) -> Check:
    """Make a function that checks a scalar for this field, and returns a Python int,
    float or str."""
    if field.dtype == "string":
        return _check_string
    dtype = np.dtype(field.dtype)
    if dtype.kind == "f":
        return _float_check(dtype, is_indexed)
    if dtype.kind == "b":
        return _check_bool
    least, greatest = int(np.iinfo(dtype).min), min(int(np.iinfo(dtype).max), 2**63 - 1)

    def check(value: Any) -> int:
        if type(value) is not int:
            has_field_type = type(value) is dtype.type
            value = int(value) if has_field_type else _python_value(value, (int,), "an integer")
        if not least <= value <= greatest:
            raise InvalidValueError(f"the value is outside {dtype}'s {least} to {greatest}")
        return value

    return check


def check_bytes(value: Any) -> bytes | memoryview:
    if isinstance(value, bytes):
        return value
    if not isinstance(value, bytearray | memoryview):
        raise InvalidValueError(f"expected bytes, not {_kind(value)}")
    view = memoryview(value)
    return view.cast("B") if view.c_contiguous and view.nbytes else view.tobytes()


def array_check(field: Field) -> Callable[[Any], NDArray[Any]]:
    """Make a function that checks an array for this field, and returns it in the field's dtype."""
    dtype, shape = np.dtype(field.dtype), field.shape

    def check(value: Any) -> NDArray[Any]:
        array = value if type(value) is np.ndarray else _as_array(value)
        if array.shape != shape and not (
            array.ndim == len(shape)
            and all(want in (-1, size) for want, size in zip(shape, array.shape, strict=True))
        ):
            raise InvalidValueError(
                f"expected the shape {shape}, not {array.shape}; a schema may give -1 for one "
                "length that varies"
            )
        if array.dtype == dtype:
            return array
        return converted(array, dtype, may_round=not hasattr(value, "dtype"))

    return check


def converted(array: NDArray[Any], dtype: np.dtype[Any], may_round: bool = False) -> NDArray[Any]:
    """Convert `array` to `dtype`, and raise if a value changes.

    With `may_round`, floats may be rounded, but must not overflow.
    """
    sources = {"b": "b", "i": "iu", "u": "iu", "f": "iuf", "c": "iufc"}[dtype.kind]
    if array.size and array.dtype.kind not in sources:
        raise InvalidValueError(f"expected {dtype}, not {array.dtype}")
    with np.errstate(over="ignore", invalid="ignore"):
        result = array.astype(dtype)
        if may_round and dtype.kind in "fc":
            is_kept = np.array_equal(np.isinf(result), np.isinf(array))
        else:
            # A comparison of integers with floats would round the integers too, and hide the
            # change.
            is_back = array.dtype.kind in "iu" and dtype.kind in "fc"
            back = result.real.astype(array.dtype) if is_back else result
            is_kept = np.array_equal(back, array, equal_nan=array.dtype.kind in "fc")
    if not is_kept:
        raise InvalidValueError(
            f"these {array.dtype} values do not fit {dtype}; convert them, or widen the field"
        )
    return result


def _as_array(value: Any) -> NDArray[Any]:
    if np.ma.is_masked(value):
        raise InvalidValueError("records have no masks; fill the masked values")
    try:
        return np.asarray(value)
    except ValueError:
        raise InvalidValueError("the rows of this list differ in length") from None


def _check_string(value: Any) -> str:
    text = value if type(value) is str else _python_value(value, (str,), "a string")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InvalidValueError("the string cannot be written as UTF-8") from None
    return text


def _check_bool(value: Any) -> int:
    return int(_python_value(value, (bool,), "True or False"))


def _float_check(dtype: np.dtype[Any], is_indexed: bool) -> Check:
    greatest, rounded = float(np.finfo(dtype).max), dtype.type

    def check(value: Any) -> float:
        if type(value) is not float:
            has_field_type = type(value) is rounded
            value = (
                float(value) if has_field_type else _python_value(value, (float, int), "a number")
            )
        if abs(value) <= greatest:
            result = float(rounded(value))
            if result != value and isinstance(value, int):
                raise InvalidValueError(f"{dtype} would round the integer {value}")
            return result
        if isinstance(value, int) or math.isfinite(value):
            raise InvalidValueError(f"the value is too large for {dtype}")
        if is_indexed:
            raise InvalidValueError(f"an index field cannot hold {value}")
        return value

    return check


def _python_value(value: Any, types: tuple[type, ...], wanted: str) -> Any:
    is_plain_scalar = type(value) is np.ndarray and value.ndim == 0
    if (isinstance(value, np.generic) or is_plain_scalar) and value.dtype.kind not in "mM":
        value = value.item()
    if not isinstance(value, types) or (isinstance(value, bool) and bool not in types):
        raise InvalidValueError(f"expected {wanted}, not {_kind(value)}")
    return value


def _kind(value: Any) -> str:
    return "None" if value is None else type(value).__name__
