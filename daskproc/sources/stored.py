"""The source for an array in a file."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from daskproc.chunking import Layout
from daskproc.sources import storage_chunks
from daskproc.sources.base import Block, Source
from daskproc.sources.picks import Box, lengths, take

# A shorter reply takes a server as long.
_LEAST_REQUEST_BYTES = 256 << 10


class Store(Protocol):
    """An array in a file, as a reader describes it.

    It travels inside tasks, so it is a frozen dataclass of paths and numbers, never a handle.
    Those are its fingerprint, so they include a `Stamp` of each file, or else `Files`.
    """

    @property
    def files(self) -> tuple[str, ...]:
        """The paths that it reads, so that no output replaces them."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def storage_chunk(self) -> tuple[int, ...]:
        """The box that is decoded as a whole: the file's chunk if compressed, else all ones."""

    def read(self, box: tuple[slice, ...]) -> NDArray[Any]:
        """Read one non-empty, in-range slice, with a positive step, along each axis."""


class Stored(Source):
    """An array in a file. Reading a box decodes no storage chunk twice."""

    title = "the file's frames"

    def __init__(self, store: Store, is_remote: bool = False) -> None:
        self.store, self.storage_chunk, self.is_remote = store, store.storage_chunk, is_remote
        if is_remote:  # all replies for a box may be on their way at once
            self.spare_bytes = 3 * store.dtype.itemsize
            if math.prod(self.storage_chunk) == 1:
                self.storage_chunk = storage_chunks.run_of(
                    store.shape, _LEAST_REQUEST_BYTES // store.dtype.itemsize
                )
        # A storage chunk, coded and decoded.
        self.fixed_bytes = 2 * math.prod(self.storage_chunk) * store.dtype.itemsize
        super().__init__(store.shape, store.dtype)

    def apply(self, box: Box, *blocks: Block) -> Block:
        if all(isinstance(positions, range) for positions in box):
            return self.store.read(tuple(map(storage_chunks.span, box)))
        block = np.empty(lengths(box), self.dtype)
        for runs in storage_chunks.reads(box, self.storage_chunk, self.itemsize):
            values = self.store.read(tuple(run.span for run in runs))
            block[tuple(run.places for run in runs)] = take(values, [run.wanted for run in runs])
        return block

    def facts(self) -> Any:
        return self.store, self.is_remote

    def files(self) -> Iterable[str]:
        return self.store.files

    def _estimate(self) -> Layout:
        storage_chunk = tuple(
            max(1, min(pair)) for pair in zip(self.storage_chunk, self.shape, strict=True)
        )
        working = math.ceil(self.itemsize + self.spare_bytes)
        return Layout(
            self.shape,
            self.itemsize,
            storage_chunk,
            working,
            self.fixed_bytes,
            is_distant=self.is_remote,
        )
