"""Undoing a chunk's filters without h5py, by calls that release the GIL."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from numcodecs.fletcher32 import Fletcher32
from numpy.typing import NDArray

from daskproc.readers.hdf5 import native
from daskproc.readers.hdf5.compressors import LARGE_BYTES, Decompress, copy, decompressor

Bytes = NDArray[np.uint8]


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
    Fletcher32().decode(chunk)
    return chunk[:-4]


def _unshuffle(planes: Bytes, out: Bytes) -> None:
    """Interleave `planes[chunk, byte, element]` into `out[chunk]`."""
    count, size, _ = planes.shape
    length = out.shape[1]
    if LARGE_BYTES <= length < 1 << 31 and size <= 16 and (vectorised := native.unshuffle()):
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
