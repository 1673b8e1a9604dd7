"""The source for an array in a file."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Protocol

import dask.array as da
import numpy as np
from dask.base import tokenize
from numpy.typing import NDArray

from daskproc.plan import Chunks, Layout
from daskproc.reslice import Route, choose_route, regroup
from daskproc.reslice.route import SCRATCH
from daskproc.sources import grains
from daskproc.sources.base import Source, read_in_parts
from daskproc.sources.picks import Picks, ascending, compose, is_list, take

# Reading this much more than is needed costs less than moving the data between tasks.
_TOLERATED_WASTE = 1.25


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
    def shape(self) -> tuple[int, ...]:
        return tuple(len(pick) for pick in self.picks if not isinstance(pick, int))

    @property
    def layout(self) -> Layout:
        axes, itemsize = self._axes(self.store.grain), self.dtype.itemsize
        return Layout(
            self.shape,
            itemsize,
            tuple(axis.per_grain for axis in axes),
            itemsize,
            fixed_bytes=2 * math.prod(self.store.grain) * itemsize,  # a grain, coded and decoded
            phase=tuple(axis.phase for axis in axes),
        )

    def select(self, picks: Picks) -> StoredSource:
        return replace(self, picks=compose(self.picks, picks))

    def to_dask(self, chunks: Chunks) -> da.Array:
        reads = self._reads(chunks)
        name = f"read-{tokenize(self.store, self.picks, reads)}"
        meta = np.empty((0,) * len(chunks), self.dtype)
        if any(map(is_list, self.picks)):
            return regroup(read_in_parts(self, reads, name, meta), chunks)
        array = da.from_array(_Reader(self), reads, name, fancy=False, inline_array=True, meta=meta)
        return regroup(array, chunks)

    def route(self, chunks: Chunks) -> Route:
        return choose_route(self._reads(chunks), chunks, self.dtype.itemsize)

    def recipe(self) -> tuple[Any, ...]:
        return self.store, self.picks

    def files(self) -> set[str]:
        return set(getattr(self.store, "files", ()))

    def read(self) -> NDArray[Any]:
        """Read it all, and decode no grain twice."""
        picks = [range(pick, pick + 1) if isinstance(pick, int) else pick for pick in self.picks]
        if not all(map(len, picks)):
            return np.empty(self.shape, self.dtype)
        axes = [grains.Axis(*pair) for pair in zip(picks, self.store.grain, strict=True)]
        if not any(map(is_list, picks)):
            return self.store.read(tuple(axis.runs()[0].span for axis in axes)).reshape(self.shape)
        block = np.empty([len(pick) for pick in picks], self.dtype)
        for box in grains.boxes(axes):
            values = self.store.read(tuple(run.span for run in box))
            wanted = take(values, tuple(run.wanted for run in box))
            grains.put(block, [run.places for run in box], wanted)
        return block.reshape(self.shape)

    def _axes(self, grain: tuple[int, ...]) -> list[grains.Axis]:
        pairs = zip(self.picks, grain, strict=True)
        return [grains.Axis(pick, size) for pick, size in pairs if not isinstance(pick, int)]

    def _reads(self, chunks: Chunks) -> Chunks:
        """The chunks to read: those that are wanted, unless they cut across the file's own."""
        if not math.prod(map(sum, chunks)):
            return chunks
        itemsize = self.dtype.itemsize
        axes = self._axes(grains.worth_reading(self.store.grain, self.store.shape, itemsize))
        aligned = grains.aligned_chunks(axes, chunks, itemsize)
        if grains.touched(axes, chunks) <= _TOLERATED_WASTE * grains.touched(axes, aligned):
            return chunks
        # Chunks that are merely out of step with the grains decode the ones at their edges twice.
        is_coarse = all(max(c) >= axis.per_grain for c, axis in zip(chunks, axes, strict=True))
        if is_coarse and choose_route(aligned, chunks, itemsize).method == SCRATCH:
            return chunks
        return aligned


class _Reader:
    """The array-like face that `from_array` needs. Dask folds later slicing into its reads."""

    def __init__(self, source: StoredSource) -> None:
        self.source, self.shape, self.dtype = source, source.shape, source.dtype
        self.ndim = len(self.shape)

    def __getitem__(self, index: tuple[slice | int, ...]) -> NDArray[Any]:
        items = (*index, *[slice(None)] * (self.ndim - len(index)))
        picks = [range(size)[item] for item, size in zip(items, self.shape, strict=True)]
        return self.source.select(tuple(map(ascending, picks))).read()
