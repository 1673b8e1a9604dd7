"""Undoing HDF5's filters without h5py, by calls that release the GIL.

Every decoder knows the size that it must produce, and refuses a chunk that holds more or less.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import deflate
import h5py
import hdf5plugin
import numpy as np
from numcodecs import blosc, zstd
from numcodecs.fletcher32 import Fletcher32
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Decompress = Callable[[memoryview, memoryview], None]

_BLOSC, _BITSHUFFLE, _ZSTD = 32001, 32008, 32015  # registered filter numbers
_BLOSC_SNAPPY = 3  # the one compressor that numcodecs leaves out
_BITSHUFFLE_COMPRESSORS = {2: "lz4", 3: "zstd"}


@dataclass(frozen=True)
class Pipeline:
    """Shuffle, one compressor and a checksum, in that order. Each is optional."""

    shuffled_size: int  # bytes in an element, or 0 without shuffle
    decompress: Decompress | None
    has_checksum: bool

    @classmethod
    def of(cls, creation: Any) -> Pipeline | None:
        """The filters of a dataset's creation properties, or None if they need h5py."""
        filters = [creation.get_filter(n) for n in range(creation.get_nfilters())]
        shuffle = filters.pop(0) if filters and filters[0][0] == h5py.h5z.FILTER_SHUFFLE else None
        has_checksum = bool(filters) and filters[-1][0] == h5py.h5z.FILTER_FLETCHER32
        compressors = [_decompressor(f[0], f[2]) for f in filters[: len(filters) - has_checksum]]
        if len(compressors) > 1 or None in compressors or (shuffle and not shuffle[2]):
            return None
        return cls(shuffle[2][0] if shuffle else 0, next(iter(compressors), None), has_checksum)

    @property
    def is_empty(self) -> bool:
        return not (self.shuffled_size or self.decompress or self.has_checksum)

    def without(self, mask: int) -> Pipeline:
        """The pipeline of a chunk that skipped filter n for each bit n in `mask`."""
        skipped = (mask >> bit & 1 for bit in range(3))
        return Pipeline(
            self.shuffled_size if self.shuffled_size and not next(skipped) else 0,
            self.decompress if self.decompress and not next(skipped) else None,
            self.has_checksum and not next(skipped),
        )

    def decode(self, chunks: Sequence[memoryview], out: Bytes) -> None:
        """Fill each row of `out` from one stored chunk."""
        plain = np.empty_like(out) if self.shuffled_size > 1 else out
        flat, size = plain.reshape(-1).data, out.shape[1]
        decompress = self.decompress or _copy
        for start, chunk in zip(range(0, out.size, size), chunks, strict=True):
            decompress(_verified(chunk) if self.has_checksum else chunk, flat[start : start + size])
        if plain is not out:
            _unshuffle(plain.reshape(len(out), self.shuffled_size, -1), out)


def _decompressor(number: int, options: tuple[int, ...]) -> Decompress | None:
    if number == h5py.h5z.FILTER_DEFLATE:
        return _inflate
    if number == _ZSTD:
        return _unzstd
    if number == _BLOSC and options[6:7] != (_BLOSC_SNAPPY,):
        return _unblosc
    if number == _BITSHUFFLE and len(options) > 4 and options[2]:
        function = _bitshuffle_function(_BITSHUFFLE_COMPRESSORS.get(options[4]))
        return partial(_unbitshuffle, function, options[2]) if function else None
    return None


def _expect(size: int, out: memoryview) -> None:
    if size != len(out):
        raise ValueError(f"it holds {size} bytes instead of {len(out)}")


def _copy(chunk: memoryview | bytearray, out: memoryview) -> None:
    _expect(len(chunk), out)
    out[:] = chunk


def _verified(chunk: memoryview) -> memoryview:
    if len(chunk) <= 4:
        raise ValueError("it is too short to hold a checksum")
    Fletcher32().decode(chunk)
    return chunk[:-4]


def _inflate(chunk: memoryview, out: memoryview) -> None:
    try:
        _copy(deflate.zlib_decompress(chunk, len(out)), out)
    except deflate.DeflateError:
        raise ValueError(f"its gzip data is damaged or holds over {len(out)} bytes") from None


def _unblosc(chunk: memoryview, out: memoryview) -> None:
    size, _, stored = struct.unpack_from("<4x3I", chunk)
    _expect(size, out)
    if stored > len(chunk):
        raise ValueError("its blosc data is cut short")
    blosc.decompress(chunk, out)


def _unzstd(chunk: memoryview, out: memoryview) -> None:
    # numcodecs accepts a frame that is too small, so read its size (RFC 8878, section 3.1.1.1).
    (flags,) = struct.unpack_from("4xB", chunk)
    is_single_segment = flags >> 5 & 1
    start = 6 - is_single_segment + (0, 1, 2, 4)[flags & 3]
    width = (is_single_segment, 2, 4, 8)[flags >> 6]
    _expect(int.from_bytes(chunk[start : start + width], "little") + 256 * (width == 2), out)
    zstd.decompress(chunk, out)


@cache
def _bitshuffle_function(compressor: str | None) -> Any:
    """The C function inside hdf5plugin's filter. It touches nothing of HDF5's."""
    library = hdf5plugin.get_config().registered_filters.get("bshuf")
    try:
        function = getattr(ctypes.CDLL(library), f"bshuf_decompress_{compressor}")
    except (OSError, AttributeError):
        return None
    function.restype = ctypes.c_int64
    function.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_size_t] * 3
    return function


def _unbitshuffle(function: Any, itemsize: int, chunk: memoryview, out: memoryview) -> None:
    size, block_bytes = struct.unpack_from(">QI", chunk)
    _expect(size, out)
    count = size // itemsize
    block = block_bytes // itemsize or max(128, 8192 // itemsize // 8 * 8)
    # The C function trusts the length in front of each block, so see that all lie in the chunk.
    end, length_at = 12, struct.Struct(">I").unpack_from
    for _ in range(count // block + (count % block >= 8)):
        end += 4 + length_at(chunk, end)[0]
    if size % itemsize or end + count % 8 * itemsize > len(chunk):
        raise ValueError("its bitshuffle data is cut short")
    source, target = (np.frombuffer(part, np.uint8).ctypes.data for part in (chunk[12:], out))
    if function(source, target, count, itemsize, block) < 0:
        raise ValueError("its bitshuffle data is damaged")


def _unshuffle(planes: Bytes, out: Bytes) -> None:
    """Interleave `planes[chunk, byte, element]` into `out[chunk]`."""
    count, size, _ = planes.shape
    if size == 2:  # whole words vectorise, unlike a strided copy
        words = out.view("<u2")
        words[...] = planes[:, 1]
        words <<= 8
        words |= planes[:, 0]
    else:
        elements = out.reshape(count, -1, size)
        for byte in range(size):
            elements[:, :, byte] = planes[:, byte]
