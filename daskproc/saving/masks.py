"""A mask in a saved array: a value that stands for what is masked, and nothing else."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from daskproc.chunking import Chunks
from daskproc.errors import ArgumentError
from daskproc.ops.masks import Masked
from daskproc.ops.percentiles.tiles import boxes
from daskproc.settings import Resources
from daskproc.sources import Block, Cached, Memory, Reduced, Reduction, Source, elementwise
from daskproc.sources.reduced import in_place_of

# The free value is sought among this many, down from the greatest that the type holds.
_CANDIDATES, _TILE = 1 << 16, 1 << 17


def with_fill_value(given: Masked) -> tuple[Source, Source | None]:
    """The values to store, and the one that stands for the mask, if there is a mask."""
    dtype, axes = given.values.dtype, tuple(range(given.values.ndim))
    if given.mask is None:
        return given.values, None
    if dtype.kind in "iu":
        free = Cached(Reduced(_FreeValue(dtype, axes), given.inputs), "a value for the mask")
        return elementwise(
            np.where, [given.mask, in_place_of(free, axes), given.values], dtype.newbyteorder("=")
        ), free
    fill = np.array([255], np.uint8) if dtype.kind == "b" else np.array([np.nan], dtype)
    return given.filled(fill[0], fill.dtype), Memory(fill)


def free_value(blocks: Iterable[Block], dtype: np.dtype[Any]) -> Any:
    """The greatest integer that none of these blocks holds, or None."""
    search = _FreeValue(dtype, ())
    used = (search.chunk((), None, block, np.array(False)) for block in blocks)
    is_used = functools.reduce(search.combine, used)
    return None if is_used.all() else search.finalize(None, is_used)[0]


class _FreeValue(Reduction):
    """The greatest value that no element has which is not masked."""

    title = "a value for the mask"
    nbytes = 16 * (_CANDIDATES + _TILE)

    def __init__(self, dtype: np.dtype[Any], axes: tuple[int, ...]) -> None:
        self.dtype, self.axes, bounds = dtype.newbyteorder("="), axes, np.iinfo(dtype)
        self.top, self.count = bounds.max, min(_CANDIDATES, bounds.max - bounds.min + 1)

    def at_once(self, *blocks: Block) -> Block:
        return self.finalize(None, self.chunk((), None, *blocks))

    def most_slices(self, chunk_size: int, resources: Resources) -> float:
        return 1

    def rounds(self, chunks: Chunks, resources: Resources) -> list[_FreeValue]:
        return [self]

    def chunk(self, index: tuple[int, ...], state: None, *blocks: Block) -> Block:
        is_used, least = np.zeros(self.count, bool), self.top - self.count + 1
        mask = np.broadcast_to(blocks[1], blocks[0].shape)
        for box in boxes(mask.shape, _TILE):
            values = blocks[0][box]
            is_used[
                (self.top - values[(values >= least) & ~mask[box]]).astype(np.intp) % self.count
            ] = True
        return is_used

    def combine(self, *partials: Block) -> Any:
        return functools.reduce(np.logical_or, partials)

    def finalize(self, state: None, total: Block) -> Block:
        if total.all():
            raise ArgumentError(
                f"the data uses every value of {self.dtype}, so none is left for its mask; "
                "save it in a wider type (astype), or filled(value) (--fill) and its mask apart"
            )
        return np.array([self.top - int(total.argmin())], self.dtype)
