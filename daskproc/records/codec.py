"""One record as bytes: a blob payload for its arrays, and a raw payload for its scalars."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from daskproc.records.schema import Field, Schema

Buffer = bytes | memoryview
_PACKED_TYPES = ("int32", "int64")


def encode(schema: Schema, row: Mapping[str, Any]) -> tuple[list[Buffer], bytes]:
    """Return the parts of the blob payload, and the raw payload."""
    blob: list[Buffer] = []
    for field in schema.blob_fields:
        parts = _encode_blob(field, row[field.name])
        if len(schema.blob_fields) > 1:
            blob.append(struct.pack(">Q", sum(map(len, parts))))
        blob += parts
    raw = {field.name: np.asarray(row[field.name]).item() for field in schema.raw_fields}
    return blob or [bytes(4)], msgpack.packb(raw or {"id": 0})


def decode(schema: Schema, blob: Buffer, raw: Buffer, packed: bool) -> dict[str, Any]:
    scalars = msgpack.unpackb(raw)
    row: dict[str, Any] = {}
    for field in schema.raw_fields:
        value = scalars[field.name]
        row[field.name] = value if field.dtype == "string" else np.dtype(field.dtype).type(value)
    rest = memoryview(blob)
    for field in schema.blob_fields:
        size = len(rest)
        if len(schema.blob_fields) > 1:
            (size,), rest = struct.unpack(">Q", rest[:8]), rest[8:]
        row[field.name], rest = _decode_blob(field, rest[:size], packed), rest[size:]
    return row


def _encode_blob(field: Field, value: Any) -> list[Buffer]:
    if field.dtype == "bytes":
        return [value]
    array = np.ascontiguousarray(value, np.dtype(field.dtype).newbyteorder("<"))
    values = array.reshape(-1).view(np.uint8).data
    if field.dtype not in _PACKED_TYPES:
        return [values]
    # Every element keeps its full width, which readers accept and which needs no work.
    codes = np.tile([1, array.itemsize == 8], array.size)
    return [struct.pack(">I", array.size) + np.packbits(codes).tobytes(), values]


def _decode_blob(field: Field, payload: memoryview, packed: bool) -> Any:
    if field.dtype == "bytes":
        return bytes(payload)
    if packed and field.dtype in _PACKED_TYPES:
        values = _unpack_integers(payload)
    else:
        values = np.frombuffer(payload, np.dtype(field.dtype).newbyteorder("<"))
    return values.astype(field.dtype).reshape(field.shape)[()]


def _unpack_integers(payload: memoryview) -> NDArray[np.int64]:
    (count,) = struct.unpack(">I", payload[:4])
    data = np.frombuffer(payload, np.uint8, offset=4)
    code_bytes = (count + 3) // 4
    codes = (data[:code_bytes, None] >> np.array([6, 4, 2, 0]) & 3).ravel()[:count]
    starts = code_bytes + np.cumsum(1 << codes) - (1 << codes)
    values = np.empty(count, np.int64)
    for code in range(4):
        chosen = codes == code
        raw = data[starts[chosen, None] + np.arange(1 << code)]
        values[chosen] = raw.view(f"<i{1 << code}").ravel()
    return values
