"""Undoing a chunk's filters without h5py, by calls that release the GIL."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from imagecodecs import h5checksum_fletcher32
from numpy.typing import NDArray

from daskproc.backends.sums import row_and_column_sums
from daskproc.readers.hdf5 import native
from daskproc.readers.hdf5.compressors import LARGE_BYTES, Decompress, copy, decompressor, inflate

Bytes = NDArray[np.uint8]

_WIDEST_ELEMENT = 16  # in bytes, of those that blosc2 has vector code for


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
        compressors = [decompressor(f[0], f[2]) for f in filters[: len(filters) - has_checksum]]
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

    def decode_at_once(self, stored: Bytes, edges: NDArray[np.int64], out: Bytes) -> bool:
        """`decode` in one compiled call, for gzip. False if that cannot be done, or fails."""
        functions = native.inflating_addresses()
        is_suited = self.decompress is inflate and not self.has_checksum
        if not (functions and is_suited and self.shuffled_size <= _WIDEST_ELEMENT):
            return False
        from daskproc.backends.simd.inflate import inflate_chunks

        return inflate_chunks(functions, stored, edges, self.shuffled_size, out)

    def decode(self, chunks: Sequence[memoryview], out: Bytes) -> None:
        """Fill each row of `out` from one stored chunk."""
        plain = np.empty_like(out) if self.shuffled_size > 1 else out
        flat, size = plain.reshape(-1).data, out.shape[1]
        decompress = self.decompress or copy
        for start, chunk in zip(range(0, out.size, size), chunks, strict=True):
            decompress(_verified(chunk) if self.has_checksum else chunk, flat[start : start + size])
        if plain is not out:
            _unshuffle(plain.reshape(len(out), self.shuffled_size, -1), out)


def _verified(chunk: memoryview) -> memoryview:
    if len(chunk) <= 4:
        raise ValueError("it is too short to hold a checksum")
    if fletcher32(chunk[:-4]) != chunk[-4:]:
        raise ValueError("it does not match its Fletcher-32 checksum")
    return chunk[:-4]


def fletcher32(chunk: memoryview) -> bytes:
    """HDF5's checksum, which every chunk that `save` writes has.

    For a large chunk, Fletcher's two sums come from those of the rows and columns of a table. That
    vectorises, and is about four times as fast as imagecodecs.
    """
    width, modulus = 1024, 65535
    count = (len(chunk) + 1) // 2  # of 16-bit words; an odd last byte makes one
    rows = (count - 1) // width
    if len(chunk) < 8 * LARGE_BYTES or rows > modulus:  # past that, a column's sum would overflow
        return struct.pack("<I", h5checksum_fletcher32(chunk))  # type: ignore[arg-type]
    table = np.frombuffer(chunk, "<u2", rows * width).reshape(rows, width)
    by_row, by_column = (sums.astype(np.int64) for sums in row_and_column_sums(table))
    rest = np.frombuffer(bytes(chunk[table.nbytes :]) + b"\0", "<u2", count - table.size)
    first = int(by_row.sum()) + int(rest.sum())
    places = width * int(by_row % modulus @ np.arange(rows)) + int(by_column @ np.arange(width))
    second = count * first - places - int(rest @ np.arange(table.size, count))
    # HDF5 sums big-endian words, and to swap a word's bytes is to multiply it by 256. Its sums are
    # zero only if all words are.
    sums = [(256 * total - 1) % modulus + 1 if first else 0 for total in (first, second)]
    return struct.pack("<2H", *sums)


def _unshuffle(planes: Bytes, out: Bytes) -> None:
    """Interleave `planes[chunk, byte, element]` into `out[chunk]`."""
    count, size, _ = planes.shape
    length = out.shape[1]
    is_suited = LARGE_BYTES <= length < 1 << 31 and size <= _WIDEST_ELEMENT
    if is_suited and (vectorised := native.unshuffle()):
        for source, target in zip(planes, out, strict=True):
            if vectorised(size, length, native.address(source), native.address(target)) < 0:
                raise ValueError("it cannot be unshuffled")
    elif size == 2:  # whole words vectorise, unlike a strided copy
        words = out.view("<u2")
        words[...] = planes[:, 1]
        words <<= 8
        words |= planes[:, 0]
    else:
        elements = out.reshape(count, -1, size)
        for byte in range(size):
            elements[:, :, byte] = planes[:, byte]
