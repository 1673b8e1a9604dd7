"""Rows to write, and ways to compare them."""

import json
import struct
from unittest import mock

import numpy as np

from daskproc.storage.reading import Reader

NUMBERS = (
    *("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)
SMALL_PAGES = {"page_size": 32 << 10, "header_size": 32 << 10}


def rows(start, stop):
    """Rows with every type that the format has. A dozen of them fill a small page."""
    return [
        {
            "id": np.int64(i),
            "label": np.int32(i % 3),
            "weight": np.float32(i / 7),
            "time": np.float64(i * 1e-9),
            "name": f"né {i}",
            "payload": bytes([i % 256]) * (1 + i % 5),
            "image": np.full((20, 30), i, np.float32),
            "counts": np.array([i, -128, 300, -70000, 2**31 - 1][: 1 + i % 5], np.int32),
            "boxes": np.arange(2 * (1 + i % 3)).reshape(-1, 2) << 40,
        }
        for i in range(start, stop)
    ]


SCHEMA = {
    "id": "int64",
    "label": "int32",
    "weight": np.float32,
    "time": float,
    "name": str,
    "payload": "bytes",
    "image": {"type": "float32", "shape": [20, 30]},
    "counts": ("int32", [-1]),
    "boxes": ("int64", (-1, 2)),
}


def assert_same(found, expected):
    found = list(found)
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.keys() == theirs.keys()
        for name, value in theirs.items():
            if isinstance(value, str | bytes):
                assert ours[name] == value
            else:
                np.testing.assert_array_equal(ours[name], value, strict=True, err_msg=name)


def bytes_read(action):
    sizes, read_into = [], Reader.read_into

    def counted(reader, start, size):
        buffer = bytearray(size)
        return bytes(buffer[: counted_into(reader, start, buffer)])

    def counted_into(*arguments):
        sizes.append(read_into(*arguments))
        return sizes[-1]

    with mock.patch.multiple(Reader, read=counted, read_into=counted_into):
        action()
    return sum(sizes)


def header_of(path):
    data = path.read_bytes()
    return json.loads(data[8 : 8 + struct.unpack_from("<Q", data)[0]])


def set_header(path, text):
    with path.open("r+b") as file:
        file.write(struct.pack("<Q", len(text)) + text)
