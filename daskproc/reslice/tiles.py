"""Tiles: the boxes in which an old chunk and a new chunk overlap, and their files in scratch.

Each old chunk becomes one file, which holds its tiles one after the other. A file appears whole, by
a rename, so a task can run twice, and a piece that is missing is an error and never zeros.
"""

from __future__ import annotations

import bisect
import itertools
import math
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskproc import scratch
from daskproc.errors import ArgumentError, ReadError, WriteError
from daskproc.plan import Chunks

Index = tuple[int, ...]
Box = tuple[slice, ...]


class Span(NamedTuple):
    """A tile along one axis."""

    other: int  # the number of the chunk on the other side
    here: slice  # its place in this chunk
    there: slice  # and in the other
    other_size: int


class Tiling:
    """The tiles between two chunkings of one array."""

    def __init__(self, old: Chunks, new: Chunks, dtype: np.dtype[Any], is_masked: bool) -> None:
        self.old, self.new = (
            [[0, *itertools.accumulate(sizes)] for sizes in chunks] for chunks in (old, new)
        )
        self.dtype, self.is_masked = dtype, is_masked

    def of_old(self, index: Index) -> Iterator[tuple[Span, ...]]:
        return itertools.product(*map(_spans, self.old, self.new, index))

    def of_new(self, index: Index) -> Iterator[tuple[Span, ...]]:
        return itertools.product(*map(_spans, self.new, self.old, index))

    def assemble(self, index: Index, *blocks: NDArray[Any]) -> NDArray[Any]:
        """A new chunk, from the old ones that `of_new` lists."""
        is_masked = any(map(np.ma.isMaskedArray, blocks))
        result = (np.ma.empty if is_masked else np.empty)(_shape(self.new, index), self.dtype)
        for tile, block in zip(self.of_new(index), blocks, strict=True):
            other, here, there, _ = zip(*tile, strict=True)
            result[here] = self._checked(other, block)[there]
        return result

    def write(self, folder: Path, index: Index, block: NDArray[Any]) -> None:
        """Put an old chunk into scratch."""
        block = self._checked(index, block)
        layers = [np.ma.getdata(block)]
        if self.is_masked:
            layers.append(np.ma.getmaskarray(block))
        elif np.ma.is_masked(block):
            raise ArgumentError(
                "a chunk is masked, but its Dask array does not say so; use da.ma.masked_array"
            )
        try:
            for layer, values in enumerate(layers):
                aside = folder / uuid.uuid4().hex
                with open(aside, "xb", buffering=256 << 10) as file:
                    for tile in self.of_old(index):
                        file.write(_bytes(values[tuple(span.here for span in tile)]))
                os.replace(aside, _file(folder, layer, index))
        except OSError as error:
            raise WriteError(
                f"cannot write scratch in {folder}: {error.strerror}; {scratch.REMEDY}"
            ) from error

    def read(self, folder: Path, index: Index) -> NDArray[Any]:
        """A new chunk, from scratch."""
        values = self._read_layer(folder, 0, index, self.dtype)
        if not self.is_masked:
            return values
        return np.ma.masked_array(values, self._read_layer(folder, 1, index, np.dtype(bool)))

    def _read_layer(
        self, folder: Path, layer: int, index: Index, dtype: np.dtype[Any]
    ) -> NDArray[Any]:
        result = np.empty(_shape(self.new, index), dtype)
        for tile in self.of_new(index):
            other, here, there, extents = zip(*tile, strict=True)
            place = result[here]
            buffer = place if place.flags.c_contiguous else np.empty(place.shape, dtype)
            offset = _offset(there, extents) * dtype.itemsize
            _read_into(_bytes(buffer), _file(folder, layer, other), offset)
            if buffer is not place:
                place[...] = buffer
        return result

    def _checked(self, index: Index, block: NDArray[Any]) -> NDArray[Any]:
        return checked_chunk(block, _shape(self.old, index), self.dtype)


def checked_chunk(block: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A chunk as its array describes it. Dask takes the description on trust."""
    block = np.asanyarray(block)
    if block.shape != shape or not np.can_cast(block.dtype, dtype):
        raise ArgumentError(
            f"a chunk is {block.dtype} {block.shape}, but its Dask array says {dtype} {shape}; "
            "give map_blocks the right dtype and chunks"
        )
    return block.astype(dtype, copy=False)


def _spans(own: list[int], others: list[int], number: int) -> list[Span]:
    start, stop = own[number], own[number + 1]
    spans = []
    for other in range(bisect.bisect_right(others, start) - 1, bisect.bisect_left(others, stop)):
        first, last = others[other], others[other + 1]
        low, high = max(start, first), min(stop, last)
        if low < high:
            here, there = slice(low - start, high - start), slice(low - first, high - first)
            spans.append(Span(other, here, there, last - first))
    return spans


def _shape(edges: list[list[int]], index: Index) -> tuple[int, ...]:
    return tuple(axis[at + 1] - axis[at] for axis, at in zip(edges, index, strict=True))


def _offset(tile: Box, extents: tuple[int, ...]) -> int:
    """How many elements the tiles before `tile` hold, in C order within a chunk of `extents`."""
    offset, before, after = 0, 1, math.prod(extents)
    for span, extent in zip(tile, extents, strict=True):
        after //= extent
        offset += before * span.start * after
        before *= span.stop - span.start
    return offset


def _file(folder: Path, layer: int, index: Index) -> str:
    return f"{folder}/{layer}{index}"


def _bytes(values: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data


def _read_into(buffer: memoryview, path: str, offset: int) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            while len(buffer) and (count := os.preadv(descriptor, [buffer], offset)):
                buffer, offset = buffer[count:], offset + count
        finally:
            os.close(descriptor)
    except OSError as error:
        raise _lost(path, str(error.strerror)) from error
    if len(buffer):
        raise _lost(path, "it is cut short")


def _lost(path: str, cause: str) -> ReadError:
    return ReadError(
        f"cannot read the scratch file {path}: {cause}; scratch must be shared by all workers, "
        "and left alone until the job ends"
    )
