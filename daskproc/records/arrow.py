"""Converting a field's values to an Arrow array and back. An array's axes become nested lists."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from daskproc.checksums import crc32
from daskproc.records.schema import Field
from daskproc.records.values import array_check, check_bytes, scalar_check

# One array with a row for each record, or a list for text, bytes and arrays whose shapes vary.
Values = Any


def checked(field: Field, block: Any) -> Values:
    """Convert a block to the values of a field. An array of objects is checked item by item."""
    if field.is_fixed and not block.dtype.hasobject:
        return np.ascontiguousarray(block, field.dtype)
    if field.dtype == "bytes":
        return [bytes(check_bytes(value)) for value in block]
    is_plain = not field.shape and field.dtype not in ("uint64", "complex64", "complex128")
    values = list(map(scalar_check(field, False) if is_plain else array_check(field), block))
    return np.array(values, field.dtype) if field.is_fixed else values


def joined(batches: Sequence[Values]) -> Values:
    if isinstance(batches[0], list):
        return [value for batch in batches for value in batch]
    return np.concatenate(batches) if len(batches) > 1 else batches[0]


def checksum(values: Values) -> int:
    crc = 0
    for value in values if isinstance(values, list) else [values]:
        data = value.encode() if isinstance(value, str) else value
        data = np.ravel(data).view("u1") if isinstance(data, np.ndarray | np.generic) else data
        crc = crc32(data, crc32(len(data).to_bytes(8, "little"), crc))
    return crc


def to_arrow(field: Field, values: Values) -> Any:
    """Convert values to an Arrow array.

    Complex numbers get a last axis of 2, as Parquet lacks them.
    """
    if not field.is_number:
        return pa.array(values, pa.string() if field.dtype == "string" else pa.binary())
    arrays = [values] if field.is_fixed else [np.empty(0, field.dtype), *values]
    flat, shape = joined([np.ravel(item) for item in arrays]), list(field.shape)
    if flat.dtype.kind == "c":
        flat, shape = flat.view(flat.real.dtype), [*shape, 2]
    array = pa.array(flat)
    for axis, size in reversed(list(enumerate(shape))):
        if size == -1:
            lengths = np.repeat([value.shape[axis] for value in values], math.prod(shape[:axis]))
            array = pa.ListArray.from_arrays(np.cumsum([0, *lengths], dtype=np.int32), array)
        else:
            array = pa.FixedSizeListArray.from_arrays(array, size)
    return array


def from_arrow(field: Field, column: Any) -> Values:
    array = column.combine_chunks()
    if not field.is_number:
        return array.to_pylist()
    if field.is_fixed:
        return _numbers(field, array).reshape(len(array), *field.shape)
    return [_numbers(field, array.slice(at, 1)).reshape(field.shape) for at in range(len(array))]


def _numbers(field: Field, array: Any) -> Any:
    while pa.types.is_nested(array.type):
        array = array.flatten()
    return array.to_numpy(zero_copy_only=False).view(field.dtype)
