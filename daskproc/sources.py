"""Sources: arrays that can be read in any chunks.

A Dask array's chunks are fixed, and changing them moves data. A source says how the data is
made, so slicing and a change of pattern reach down to the file and read just what is needed.
"""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

import dask.array as da
import numpy as np
from dask.base import tokenize
from numpy.typing import NDArray

from daskproc.errors import ArgumentError
from daskproc.plan import Chunks, Layout

# What to take along one axis: an ascending range, any positions, or one that drops the axis.
Pick = range | NDArray[np.intp] | int
Picks = tuple[Pick, ...]


class Store(Protocol):
    """An array in a file, as a reader describes it.

    It travels inside tasks, so it is a frozen dataclass of paths and numbers, never a handle.
    Its fields include the file's size and time, so that equal stores hold equal data.
    """

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def grain(self) -> tuple[int, ...]:
        """The box that is decoded as a whole: the file's chunk if compressed, else all ones."""

    def read(self, box: tuple[slice, ...]) -> NDArray[Any]:
        """Read one non-empty, in-range slice, with a positive step, along each axis."""


class Source(ABC):
    @property
    @abstractmethod
    def dtype(self) -> np.dtype[Any]: ...

    @property
    @abstractmethod
    def layout(self) -> Layout: ...

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @abstractmethod
    def select(self, picks: Picks) -> Source:
        """The part that one in-range pick for each axis selects."""

    @abstractmethod
    def to_dask(self, chunks: Chunks) -> da.Array: ...


def as_source(array: Any) -> Source:
    """The source behind `Data`, or one for a Dask or NumPy array."""
    if isinstance(getattr(array, "_source", None), Source):
        return array._source
    if not isinstance(array, da.Array):
        return MemorySource(np.asanyarray(array))
    if math.isnan(sum(array.shape)):
        raise ArgumentError("the array's chunk sizes are unknown; call compute_chunk_sizes()")
    return ArraySource(array)


def simplest(positions: NDArray[np.intp]) -> Pick:
    """`positions` as a range, if they are one."""
    if len(positions) == 0:
        return range(0)
    step = int(positions[1] - positions[0]) if len(positions) > 1 else 1
    if step > 0 and (np.diff(positions) == step).all():
        return range(int(positions[0]), int(positions[-1]) + 1, step)
    return positions


def as_index(pick: Pick) -> slice | NDArray[np.intp] | int:
    return slice(pick.start, pick.stop, pick.step) if isinstance(pick, range) else pick


def take(array: Any, picks: Picks) -> Any:
    """Index a NumPy or Dask array by each pick on its own, never pairing lists as NumPy does."""
    for axis in reversed(range(len(picks))):
        array = array[(slice(None),) * axis + (as_index(picks[axis]), ...)]
    return array


@dataclass(frozen=True, eq=False)
class MemorySource(Source):
    """A NumPy array. Chunks are views of it."""

    array: NDArray[Any]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    @property
    def layout(self) -> Layout:
        return Layout(self.array.shape, self.array.itemsize, (1,) * self.array.ndim, 0)

    def select(self, picks: Picks) -> Source:
        return MemorySource(take(self.array, picks))

    def to_dask(self, chunks: Chunks) -> da.Array:
        # No name: hashing the contents would cost more than most jobs.
        return da.from_array(self.array, chunks, name=False)


@dataclass(frozen=True, eq=False)
class ArraySource(Source):
    """A Dask array, whose chunks can only be changed by moving data between them."""

    array: da.Array

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.array.dtype)

    @property
    def layout(self) -> Layout:
        grain = tuple(max(1, int(size)) for size in self.array.chunksize)
        return Layout(self.array.shape, self.array.itemsize, grain, 2 * self.array.itemsize)

    def select(self, picks: Picks) -> Source:
        return ArraySource(take(self.array, picks))

    def to_dask(self, chunks: Chunks) -> da.Array:
        return self.array.rechunk(chunks)


@dataclass(frozen=True, eq=False)
class StoredSource(Source):
    """A part of an array in a file: one pick for each of the store's axes."""

    store: Store
    picks: Picks

    @classmethod
    def whole(cls, store: Store) -> StoredSource:
        return cls(store, tuple(range(size) for size in store.shape))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.store.dtype

    @property
    def layout(self) -> Layout:
        pairs = zip(self.picks, self.store.grain, strict=True)
        kept = [(len(pick), grain) for pick, grain in pairs if not isinstance(pick, int)]
        shape, grain = tuple(size for size, _ in kept), tuple(grain for _, grain in kept)
        return Layout(shape, self.dtype.itemsize, grain, self.dtype.itemsize)

    def select(self, picks: Picks) -> StoredSource:
        inner = iter(picks)
        merged = [p if isinstance(p, int) else _compose(p, next(inner)) for p in self.picks]
        return replace(self, picks=tuple(merged))

    def to_dask(self, chunks: Chunks) -> da.Array:
        return da.from_array(
            _Reader(self),
            chunks,
            name=f"read-{tokenize(self.store, self.picks, chunks)}",
            fancy=False,
            inline_array=True,
            meta=np.empty((0,) * len(chunks), self.dtype),
        )

    def read(self) -> NDArray[Any]:
        sizes = [1 if isinstance(pick, int) else len(pick) for pick in self.picks]
        boxes = list(itertools.product(*map(_runs, self.picks))) if all(sizes) else []
        if len(boxes) == 1:
            return self.store.read(tuple(run for run, _ in boxes[0])).reshape(self.shape)
        block = np.empty(sizes, self.dtype)
        for box in boxes:
            block[tuple(place for _, place in box)] = self.store.read(tuple(run for run, _ in box))
        return block.reshape(self.shape)


class _Reader:
    """The array-like face that `from_array` needs. Dask folds later slicing into its reads."""

    def __init__(self, source: StoredSource) -> None:
        self.source, self.shape, self.dtype = source, source.shape, source.dtype
        self.ndim = len(self.shape)

    def __getitem__(self, index: tuple[slice | int, ...]) -> NDArray[Any]:
        items = (*index, *[slice(None)] * (self.ndim - len(index)))
        picks = [range(size)[item] for item, size in zip(items, self.shape, strict=True)]
        return self.source.select(tuple(map(ascending, picks))).read()


def ascending(pick: range | int) -> Pick:
    """A pick from a Python index: a range that runs backwards becomes a list of positions."""
    return simplest(np.array(pick, np.intp)) if isinstance(pick, range) and pick.step < 0 else pick


def _compose(outer: range | NDArray[np.intp], inner: Pick) -> Pick:
    if isinstance(inner, int):
        return int(outer[inner])
    if not isinstance(outer, range):
        return simplest(outer[as_index(inner)])
    if isinstance(inner, range):
        return outer[inner.start : inner.stop : inner.step]
    return simplest(outer.start + outer.step * inner)


def _runs(pick: Pick) -> Iterator[tuple[slice, slice]]:
    """Cut a pick into slices of the file, each with its place in the result."""
    if isinstance(pick, int):
        yield slice(pick, pick + 1, 1), slice(None)
    elif isinstance(pick, range):
        yield slice(pick[0], pick[-1] + 1, pick.step), slice(None)
    else:
        edges = [0, *(np.flatnonzero(np.diff(pick) != 1) + 1).tolist(), len(pick)]
        for start, stop in itertools.pairwise(edges):
            yield slice(int(pick[start]), int(pick[stop - 1]) + 1, 1), slice(start, stop)


@dataclass(frozen=True, eq=False)
class PointwiseSource(Source):
    """`function(block, *operands)`, where each result depends on one element of `base`.

    Operands have the rank of `base`, and length 1 along the axes over which they broadcast.
    """

    function: Callable[..., NDArray[Any]]
    base: Source
    operands: tuple[Source, ...]
    result_dtype: np.dtype[Any]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.result_dtype

    @property
    def layout(self) -> Layout:
        base, itemsize = self.base.layout, self.dtype.itemsize
        return replace(base, itemsize=itemsize, working_bytes=base.working_bytes + itemsize)

    def select(self, picks: Picks) -> Source:
        def part(operand: Source) -> Source:
            own = zip(picks, operand.shape, strict=True)
            return operand.select(tuple(p if size != 1 else _broadcast(p) for p, size in own))

        return replace(self, base=self.base.select(picks), operands=tuple(map(part, self.operands)))

    def to_dask(self, chunks: Chunks) -> da.Array:
        def chunked(operand: Source) -> da.Array:
            own = zip(chunks, operand.shape, strict=True)
            return operand.to_dask(tuple(sizes if size != 1 else (1,) for sizes, size in own))

        return da.map_blocks(
            self.function,
            self.base.to_dask(chunks),
            *map(chunked, self.operands),
            chunks=chunks,
            meta=np.empty((0,) * len(chunks), self.dtype),
        )


def _broadcast(pick: Pick) -> Pick:
    return 0 if isinstance(pick, int) else range(1)
