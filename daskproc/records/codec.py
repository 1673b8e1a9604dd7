"""One record as bytes: a blob payload for its arrays, and a raw payload for its scalars."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Protocol

import msgpack
import numpy as np
from numpy.typing import NDArray

from daskproc.checksums import crc32
from daskproc.records import values
from daskproc.records.header import LENGTH, Form
from daskproc.records.schema import Field
from daskproc.records.values import InvalidValueError

Buffer = bytes | memoryview
# An encoded record: the buffers of its blob payload, their total size, its raw payload, and the
# CRC-32 of each field in the blob.
Encoded = tuple[list[Buffer], int, bytes, list[int]]

# A buffer of this size or more may be a view of the caller's memory. It must be written out before
# the caller can change it.
BORROWED_BYTES = 32 << 10

_FIELD_LENGTH = struct.Struct(">Q")
_COUNT = struct.Struct(">I")
_NO_BLOB = bytes(4)
_NO_BLOB_CHECKSUM = crc32(_NO_BLOB)
_NO_RAW = {"id": 0}
_WHOLE = [slice(None)]


class Sliceable(Protocol):
    """Bytes in memory, or a region of a file that is read when it is sliced."""

    def __len__(self) -> int: ...
    def __getitem__(self, span: slice, /) -> Buffer: ...


class Encoder:
    """Checks rows and encodes them as entries. An encoder must not be shared between threads."""

    def __init__(self, form: Form) -> None:
        fields = form.schema.fields
        self._names = {field.name for field in fields}
        self._blobs = [(f.name, _blob_encoder(f, form.is_packed)) for f in fields if f.is_blob]
        self._scalars = [
            (field.name, values.scalar_check(field, field.name in form.index_fields))
            for field in fields
            if not field.is_blob
        ]
        self._pack = msgpack.Packer().pack

    def __call__(self, row: Mapping[str, Any]) -> Encoded:
        if type(row) is not dict and not isinstance(row, Mapping):
            raise InvalidValueError(f"a row must be a dict, not {type(row).__name__}")
        if row.keys() != self._names:
            name = min(self._names ^ set(row), key=lambda key: (key in row, str(key)))
            raise InvalidValueError("not in the schema" if name in row else "missing", name)
        buffers: list[Buffer]
        scalars = {}
        try:
            for name, check in self._scalars:
                scalars[name] = check(row[name])
            if len(self._blobs) == 1:
                name, encode = self._blobs[0]
                buffers = encode(row[name])
                checksums = [crc32(buffers[0]) if len(buffers) == 1 else _checksum(buffers)]
            elif self._blobs:
                buffers, checksums = [], []
                for name, encode in self._blobs:
                    field_buffers = encode(row[name])
                    buffers += [_FIELD_LENGTH.pack(sum(map(len, field_buffers))), *field_buffers]
                    checksums.append(_checksum(field_buffers))
            else:
                buffers, checksums = [_NO_BLOB], [_NO_BLOB_CHECKSUM]
        except InvalidValueError as error:
            raise InvalidValueError(error.reason, name) from None
        size = len(buffers[0]) if len(buffers) == 1 else sum(map(len, buffers))
        return buffers, size, self._pack(scalars or _NO_RAW), checksums


class Decoder:
    """Decodes the fields `names` from a record's payloads. Damage raises one of `header.DAMAGE`."""

    def __init__(self, form: Form, names: Collection[str]) -> None:
        fields = form.schema.fields
        self._scalars = [
            (f.name, _scalar_decoder(f)) for f in fields if not f.is_blob and f.name in names
        ]
        self._blobs = [
            (number, f.name, _blob_decoder(f, form.is_packed))
            for number, f in enumerate(f for f in fields if f.is_blob)
            if f.name in names
        ]
        self._blob_count, self.needs_blob = form.schema.blob_count, bool(self._blobs)

    def __call__(
        self, blob: Sliceable | None, raw: Buffer, checksums: Sequence[int] | None, first: int
    ) -> dict[str, Any]:
        """Decode one row, reading only the wanted fields from `blob`.

        They are checked against `checksums`, in which this record's begin at the index `first`.
        """
        scalars, row = msgpack.unpackb(raw), {}
        for name, convert in self._scalars:
            row[name] = convert(scalars[name])
        if blob is None:
            return row
        spans = _WHOLE if self._blob_count == 1 else list(_spans(blob, self._blob_count))
        for number, name, decode in self._blobs:
            data = blob[spans[number]]
            if checksums and crc32(data) != checksums[first + number]:
                raise ValueError(f"field {name!r} fails its checksum")
            row[name] = decode(data)
        return row


def blob_checksums(blob: memoryview, form: Form) -> list[int]:
    """Compute the checksum of each field in a blob payload, as `Encoder` does."""
    count = form.schema.blob_count
    return [crc32(blob[span]) for span in _spans(blob, count)] if count > 1 else [crc32(blob)]


def least_blob_size(form: Form) -> int:
    """Return a lower bound on the size of a blob entry. A packed integer takes at least a byte."""
    return sum(
        math.prod(f.shape) * (1 if _is_packed(f, form.is_packed) else _file_dtype(f).itemsize)
        for f in form.schema.fields
        if f.is_blob and f.is_fixed
    )


def blob_entry_size(form: Form, bytes_lengths: Mapping[str, int] | None = None) -> int | None:
    """Return the size of a blob entry whose integers keep their full width,
    or None if it varies."""
    sizes = []
    for field in form.schema.fields:
        if field.is_blob and field.is_fixed:
            count = math.prod(field.shape) * (2 if _is_paired(field) else 1)
            prefix = _COUNT.size + (count + 3) // 4 if _is_packed(field, form.is_packed) else 0
            sizes.append(prefix + count * _file_dtype(field).itemsize)
        elif field.is_blob:
            if bytes_lengths is None or field.name not in bytes_lengths:
                return None
            sizes.append(bytes_lengths[field.name])
    prefixes = _FIELD_LENGTH.size * len(sizes) if len(sizes) > 1 else 0
    return LENGTH.size + prefixes + (sum(sizes) if sizes else len(_NO_BLOB))


def raw_entry_bound(form: Form, string_lengths: Mapping[str, int]) -> int:
    """Return an upper bound on the size of a raw entry.

    In MessagePack, a number or a length takes at most 9 bytes.
    """
    names = [field.name for field in form.schema.fields if not field.is_blob]
    return LENGTH.size + 9 + sum(len(n) + 18 + string_lengths.get(n, 0) for n in names)


def value_bound(field: Field, value: Any) -> int:
    """The most bytes that a string, bytes or an array of variable shape can take in an entry."""
    if not field.is_number:
        return len(value.encode(errors="replace")) if isinstance(value, str) else _length(value)
    count = np.size(value) * (2 if _is_paired(field) else 1)
    return _COUNT.size + (count + 3) // 4 + count * _file_dtype(field).itemsize


def _checksum(buffers: list[Buffer]) -> int:
    checksum = 0
    for buffer in buffers:
        checksum = crc32(buffer, checksum)
    return checksum


def _spans(blob: Sliceable, count: int) -> Iterator[slice]:
    """Yield the slice of a blob payload that each of its `count` fields occupies."""
    stop = 0
    for _ in range(count):
        start = stop + _FIELD_LENGTH.size
        stop = start + _FIELD_LENGTH.unpack(blob[stop:start])[0]
        yield slice(start, stop)
    if stop != len(blob):
        raise ValueError("its fields do not add up to its length")


def _length(value: Any) -> int:
    return memoryview(value).nbytes if isinstance(value, bytes | bytearray | memoryview) else 0


def _file_dtype(field: Field) -> np.dtype[Any]:
    return np.dtype(field.dtype if field.stored == "bytes" else field.stored).newbyteorder("<")


def _is_packed(field: Field, file_is_packed: bool) -> bool:
    return file_is_packed and field.stored in ("int32", "int64")


def _is_paired(field: Field) -> bool:
    """Whether complex numbers are stored as floats, along a last axis of length 2."""
    return field.dtype.startswith("complex") and field.stored != "bytes"


def _blob_encoder(field: Field, file_is_packed: bool) -> Callable[[Any], list[Buffer]]:
    if field.dtype == "bytes":
        return _encode_bytes
    check, dtype = values.array_check(field), _file_dtype(field)
    is_packed, is_paired = _is_packed(field, file_is_packed), _is_paired(field)
    may_overflow = field.dtype == "uint64" and field.stored == "int64"
    is_converted = np.dtype(field.dtype) != dtype

    def encode(value: Any) -> list[Buffer]:
        array = check(value)
        if is_converted:
            array = array.ravel().view(field.stored) if is_paired else array
            array = values.converted(array, dtype) if may_overflow else array.astype(dtype)
        is_small = array.nbytes < BORROWED_BYTES
        data = array.tobytes() if is_small else array.ravel().view(np.uint8).data
        return [_full_width_prefix(array.size, dtype.itemsize), data] if is_packed else [data]

    return encode


def _encode_bytes(value: Any) -> list[Buffer]:
    data = values.check_bytes(value)
    return [bytes(data) if len(data) < BORROWED_BYTES else data]


@lru_cache(maxsize=16)
def _full_width_prefix(count: int, itemsize: int) -> bytes:
    """Make the header of a packed integer array whose elements all keep their full width."""
    four_codes = 0b11111111 if itemsize == 8 else 0b10101010
    whole, rest = divmod(count, 4)
    last = bytes([four_codes << (8 - 2 * rest) & 0xFF]) if rest else b""
    return _COUNT.pack(count) + bytes([four_codes]) * whole + last


def _scalar_decoder(field: Field) -> Callable[[Any], Any]:
    convert: Any = str if field.dtype == "string" else np.dtype(field.dtype).type
    is_float = field.stored.startswith("float")
    allowed = (str,) if convert is str else (float, int) if is_float else (int,)
    greatest = float(np.finfo(convert).max) if is_float else math.inf

    def decode(value: Any) -> Any:
        if type(value) not in allowed:
            raise ValueError(f"field {field.name!r} does not hold {field.dtype}")
        if is_float and abs(value) > greatest:  # MindSpore stores float32 scalars unrounded
            with np.errstate(over="ignore"):
                return convert(value)
        return convert(value)

    return decode


def _blob_decoder(field: Field, file_is_packed: bool) -> Callable[[Buffer], Any]:
    if field.dtype == "bytes":
        return bytes
    dtype, file_dtype = np.dtype(field.dtype), _file_dtype(field)
    is_packed, is_paired = _is_packed(field, file_is_packed), _is_paired(field)

    def decode(payload: Buffer) -> Any:
        flat = _unpack(payload, file_dtype) if is_packed else np.frombuffer(payload, file_dtype)
        if is_paired:
            flat = flat.view(dtype.newbyteorder("<"))
        if flat.dtype != dtype:
            flat, stored = flat.astype(dtype), flat
            if not np.array_equal(flat, stored, equal_nan=dtype.kind in "fc"):
                raise ValueError(f"field {field.name!r} holds values outside {dtype}")
        elif not flat.flags.behaved:  # read-only or unaligned
            flat = flat.copy()
        return flat.reshape(field.shape)[()]

    if is_packed or file_dtype != dtype or not (field.is_fixed and field.shape):
        return decode
    shape, size = field.shape, math.prod(field.shape) * dtype.itemsize

    def decode_plain(payload: Buffer) -> Any:
        """Decode as `decode` does, with a short cut for the commonest case."""
        if type(payload) is bytes and len(payload) == size:
            return np.ndarray(shape, dtype, payload).copy()
        return decode(payload)

    return decode_plain


def _unpack(payload: Buffer, dtype: np.dtype[Any]) -> NDArray[Any]:
    (count,) = _COUNT.unpack_from(payload)
    first = _COUNT.size + (count + 3) // 4
    if first + count > len(payload):
        raise ValueError("an integer array is shorter than its count")
    if len(payload) == first + count * dtype.itemsize and (
        bytes(payload[:first]) == _full_width_prefix(count, dtype.itemsize)
    ):
        return np.frombuffer(payload, dtype, offset=first)
    data = np.frombuffer(payload, np.uint8)
    codes = data[_COUNT.size : first, None] >> np.array([6, 4, 2, 0], np.uint8) & 3
    widths = (1 << codes.ravel()[:count]).astype(np.int64)
    if first + widths.sum() != len(payload):
        raise ValueError("an integer array does not have the length that its widths give")
    # Load the 8 bytes that end with each element; an arithmetic shift drops the ones before it.
    padded = np.concatenate([np.zeros(8, np.uint8), data])
    words: NDArray[np.int64] = np.ndarray(len(data) + 1, "<i8", padded, strides=(1,))
    return words[first + np.cumsum(widths)] >> (64 - 8 * widths)
