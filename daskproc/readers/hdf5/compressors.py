"""The compressors that are decoded without h5py.

Each knows the size that it must produce, and refuses a chunk that holds more or less. HDF5 itself
would cut such a chunk short, or fill it up with whatever is in memory.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import deflate
import h5py
import numpy as np
from numcodecs import blosc, lz4, zstd

from daskproc.readers.hdf5 import native

Decompress = Callable[[memoryview, memoryview], None]

LARGE_BYTES = 32 << 10  # from here, a call that releases the GIL is worth its overhead
_BLOSC, _LZ4, _BITSHUFFLE, _ZSTD = 32001, 32004, 32008, 32015  # registered filter numbers
_BLOSC_SNAPPY = 3  # the one compressor that numcodecs leaves out
_BITSHUFFLE_COMPRESSORS = {2: "lz4", 3: "zstd"}


def decompressor(number: int, options: tuple[int, ...]) -> Decompress | None:
    if number == h5py.h5z.FILTER_DEFLATE:
        return inflate
    if number == _ZSTD:
        return _unzstd
    if number == _LZ4:
        return _unlz4
    if number == h5py.h5z.FILTER_LZF and (function := native.lzf_decompress()):
        return partial(_unlzf, function)
    if number == _BLOSC and options[6:7] != (_BLOSC_SNAPPY,):
        return _unblosc
    if number == _BITSHUFFLE and len(options) > 4 and options[2]:
        function = native.bitshuffle_decompress(_BITSHUFFLE_COMPRESSORS.get(options[4]))
        return partial(_unbitshuffle, function, options[2]) if function else None
    return None


def _expect(size: int, out: memoryview) -> None:
    if size != len(out):
        raise ValueError(f"it holds {size} bytes instead of {len(out)}")


def copy(chunk: memoryview | bytearray, out: memoryview) -> None:
    _expect(len(chunk), out)
    if len(out) < LARGE_BYTES:
        out[:] = chunk
    else:
        np.copyto(np.frombuffer(out, np.uint8), np.frombuffer(chunk, np.uint8))


def inflate(chunk: memoryview, out: memoryview) -> None:
    try:
        copy(deflate.zlib_decompress(chunk, len(out)), out)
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


def _unlz4(chunk: memoryview, out: memoryview) -> None:
    size, block_bytes = struct.unpack_from(">QI", chunk)
    _expect(size, out)
    end = 12
    for at in range(0, size, block_bytes):
        start, end = end + 4, end + 4 + struct.unpack_from(">I", chunk, end)[0]
        target = out[at : at + block_bytes]
        if end - start == len(target):  # a block that would not shrink is stored as it is
            copy(chunk[start:end], target)
        else:
            lz4.decompress(struct.pack("<I", len(target)) + chunk[start:end], target)


def _unlzf(function: Any, chunk: memoryview, out: memoryview) -> None:
    size = (
        function(native.address(chunk), len(chunk), native.address(out), len(out)) if chunk else 0
    )
    if not size:
        raise ValueError(f"its LZF data is damaged or holds over {len(out)} bytes")
    _expect(size, out)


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
    if function(native.address(chunk[12:]), native.address(out), count, itemsize, block) < 0:
        raise ValueError("its bitshuffle data is damaged")
