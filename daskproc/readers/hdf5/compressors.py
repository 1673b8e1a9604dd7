"""The compressors that are decoded without h5py.

Each knows the size that it must produce, and refuses a chunk that holds more or less. HDF5 itself
would cut such a chunk short, or fill it up with whatever is in memory.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import h5py
import imagecodecs
import numpy as np

from daskproc.readers.hdf5 import native

Decompress = Callable[[memoryview, memoryview], None]

LARGE_BYTES = 32 << 10  # from here, a call that releases the GIL is worth its overhead
_BLOSC, _LZ4, _BITSHUFFLE, _ZSTD = 32001, 32004, 32008, 32015  # registered filter numbers
_BLOSC_SNAPPY = 3  # a compressor that builds of Blosc may leave out
_BITSHUFFLE_COMPRESSORS = {2: "lz4", 3: "zstd"}


def decompressor(number: int, options: tuple[int, ...]) -> Decompress | None:
    if number == _BLOSC and options[6:7] != (_BLOSC_SNAPPY,):
        return _unblosc
    if number == _BITSHUFFLE and len(options) > 4 and options[2]:
        name = _BITSHUFFLE_COMPRESSORS.get(options[4])
        return partial(_unbitshuffle, name, options[2]) if name else None
    return _PLAIN.get(number)


def _expect(size: int, out: memoryview) -> None:
    if size != len(out):
        raise ValueError(f"it holds {size} bytes instead of {len(out)}")


def copy(chunk: memoryview | bytearray, out: memoryview) -> None:
    _expect(len(chunk), out)
    if len(out) < LARGE_BYTES:
        out[:] = chunk
    else:
        np.copyto(np.frombuffer(out, np.uint8), np.frombuffer(chunk, np.uint8))


def _decode(name: str, decode: Any, chunk: memoryview, out: memoryview) -> None:
    try:
        size = len(decode(chunk, out=out))
    except RuntimeError:  # as all errors of imagecodecs are
        raise ValueError(f"its {name} data is damaged or holds over {len(out)} bytes") from None
    _expect(size, out)


inflate = partial(_decode, "gzip", imagecodecs.deflate_decode)
_PLAIN: dict[int, Decompress] = {
    h5py.h5z.FILTER_DEFLATE: inflate,
    h5py.h5z.FILTER_LZF: partial(_decode, "LZF", imagecodecs.lzf_decode),
    _LZ4: partial(_decode, "LZ4", imagecodecs.lz4h5_decode),
    _ZSTD: partial(_decode, "Zstandard", imagecodecs.zstd_decode),
}


def _unblosc(chunk: memoryview, out: memoryview) -> None:
    if struct.unpack_from("<12xI", chunk)[0] > len(chunk):  # Blosc would read past the end
        raise ValueError("its Blosc data is cut short")
    _decode("Blosc", partial(imagecodecs.blosc_decode, numthreads=1), chunk, out)


def _unbitshuffle(compressor: str, itemsize: int, chunk: memoryview, out: memoryview) -> None:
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
    if (function := native.bitshuffle_decompress(compressor)) is None:
        _unbitshuffle_by_block(compressor, itemsize, block, chunk[12:], out)
    elif function(native.address(chunk[12:]), native.address(out), count, itemsize, block) < 0:
        raise ValueError("its bitshuffle data is damaged")


def _unbitshuffle_by_block(
    compressor: str, itemsize: int, block: int, stored: memoryview, out: memoryview
) -> None:
    """The slower way, for builds of hdf5plugin that export no functions, such as Windows'."""
    if block % 8:
        raise ValueError("its bitshuffle data is damaged")
    decode = imagecodecs.lz4_decode if compressor == "lz4" else imagecodecs.zstd_decode
    # Elements are shuffled in eights. Any that are left over follow the blocks as they are.
    shuffled, end = memoryview(bytearray(len(out) - len(out) % (8 * itemsize))), 0
    for start in range(0, len(shuffled), block * itemsize):
        begin, end = end + 4, end + 4 + struct.unpack_from(">I", stored, end)[0]
        _decode("bitshuffle", decode, stored[begin:end], shuffled[start : start + block * itemsize])
    if shuffled:
        unshuffle = partial(imagecodecs.bitshuffle_decode, itemsize=itemsize, blocksize=block)
        _decode("bitshuffle", unshuffle, shuffled, out[: len(shuffled)])
    out[len(shuffled) :] = stored[end : end + len(out) - len(shuffled)]
