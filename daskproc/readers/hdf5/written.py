"""What has really been written of a dataset. HDF5 gives zeros for the rest, without a word."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from daskproc.errors import ReadError
from daskproc.ops import masks
from daskproc.ops.masks import Masked
from daskproc.places import is_url
from daskproc.readers.checked import grid
from daskproc.readers.contents import listing, unfinished
from daskproc.readers.files import Stamp
from daskproc.readers.hdf5 import virtual
from daskproc.readers.hdf5.direct import MAX_CHUNKS, slices
from daskproc.readers.hdf5.store import Hdf5Store
from daskproc.readers.hdf5.tree import Node
from daskproc.readers.limits import check_declared
from daskproc.sources import Memory, Source, Store, Stored, select, stretch
from daskproc.sources.picks import simplest


@dataclass(frozen=True)
class _Holes:
    """Which cells of a regular grid have no values."""

    cells: NDArray[np.bool_]
    cell: tuple[int, ...]
    cause: str = ""

    def frames(self, count: int) -> NDArray[np.bool_]:
        """Whether each position along the first axis lacks some values."""
        return self.cells.reshape(len(self.cells), -1).any(1).repeat(self.cell[0])[:count]

    def mask(self, shape: tuple[int, ...]) -> Source:
        cells = self.cells
        for axis in range(cells.ndim):
            if (cells == cells.take([0], axis)).all():
                cells = cells.take([0], axis)
        picks = [
            range(1) if count == 1 else simplest(np.arange(size) // side)
            for count, size, side in zip(cells.shape, shape, self.cell, strict=True)
        ]
        return stretch(select(Memory(cells), picks), shape)


@dataclass(frozen=True)
class _Blank:
    """A dataset with nothing in it. Its shape can still be looked at, and planned for."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    storage_chunk: tuple[int, ...]
    files: tuple[str, ...]
    name: str

    def read(self, box: tuple[slice, ...]) -> NDArray[Any]:
        raise unfinished(f"nothing was ever written to {self.name}")


def measured(node: Node, store: Store, decode: bool = True) -> Masked:
    """The values of a dataset, as far as they were written. A gap among them is masked.

    Only a `partial` tree accepts gaps, unless the file has set a fill value of its own for them.
    """
    name, is_remote = f"{node.path} in {node.files[-1]}", is_url(node.files[-1])
    holes, gaps = _holes(node), _unmapped(node) if decode and node.h5.is_virtual else None
    if holes is None:
        return Masked(Stored(store, is_remote), gaps)
    if not node.tree.is_partial:
        if holes.cells.all() and not holes.cause:
            return Masked(
                Stored(_Blank(store.shape, store.dtype, store.storage_chunk, node.files, name))
            )
        lacking = np.flatnonzero(holes.frames(node.shape[0]))
        raise unfinished(
            f"{len(lacking)} of the {node.shape[0]} frames of {name} were never written, or not "
            f"whole, from frame {lacking[0]} on{holes.cause}"
        )
    if holes.cells.all():
        raise ReadError(f"nothing has been written to {name} so far")
    # It ends with its last whole frame, or where it grows along another axis, with its last chunk.
    ends, lacks = list(node.shape), holes.frames(node.shape[0])
    for axis, (side, size) in enumerate(zip(holes.cell, node.shape, strict=True)):
        ends[axis] = min(size, (int(np.nonzero(~holes.cells)[axis].max()) + 1) * side)
    if not lacks.all():
        ends[0] = int(np.flatnonzero(~lacks)[-1]) + 1
    if node.ndim > 1:
        ends[0] = _without_blank_frames(store, ends, holes.cell[0])
    cells = holes.cells[tuple(map(slice, grid(tuple(ends), holes.cell)))]
    values, kept = Masked(Stored(store, is_remote), gaps).each(select, list(map(range, ends)))
    inner = _Holes(cells, holes.cell).mask(values.shape) if cells.any() else None
    return Masked(values, masks.either(values.shape, kept, inner))


def read_all(node: Node) -> NDArray[Any]:
    """A small dataset, such as an axis, with the same care as a large one.

    In a `partial` tree it ends where nothing more was written.
    """
    if not all(node.shape):
        return np.empty(node.shape, node.dtype)
    if not node.shape:
        return np.asarray(node.h5[()])
    store = Hdf5Store.describe(node)
    size = math.prod(node.shape) * node.dtype.itemsize
    check_declared(size, lambda: sum(Stamp.of(path).size for path in store.files), node.path)
    values = store.read((slice(None),) * len(node.shape))
    if (holes := _holes(node)) is None:
        return values
    if not node.tree.is_partial:
        raise unfinished(f"some of {node.path} in {node.files[-1]} was never written")
    return values[: int(holes.frames(len(values)).argmax())]


def is_whole(node: Node) -> bool:
    return _holes(node) is None


def has_own_fill(dataset: h5py.Dataset) -> bool:
    creation = dataset.id.get_create_plist()
    is_used = dataset.is_virtual or creation.get_fill_time() != h5py.h5d.FILL_TIME_NEVER
    return bool(is_used and creation.fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED)


def _without_blank_frames(store: Store, ends: list[int], depth: int) -> int:
    """A chunk of several frames is written whole, with zeros for those that had not come yet."""
    end, first = ends[0], (ends[0] - 1) // depth * depth
    rest = tuple(
        slice(0, min(n, max(side, 256)), 1)
        for n, side in zip(ends[1:], store.storage_chunk[1:], strict=True)
    )
    while end - 1 > first and not store.read((slice(end - 1, end, 1), *rest)).any():
        end -= 1
    return end


def _holes(node: Node) -> _Holes | None:
    dataset = node.h5
    if not (node.shape and all(node.shape)) or dataset.external:
        return None
    if dataset.is_virtual:
        return _virtual_holes(node)
    if has_own_fill(dataset):
        return None
    counts = grid(node.shape, dataset.chunks or node.shape)
    stored = dataset.id.get_num_chunks() if dataset.chunks else dataset.id.get_storage_size()
    if not stored:
        return _Holes(np.ones((1,) * len(counts), bool), node.shape)
    if stored >= math.prod(counts):
        return None
    if math.prod(counts) > 64 * MAX_CHUNKS:
        raise ReadError(f"only {stored:,} chunks of {node.path} in {node.files[-1]} were written")
    cells, corners = np.ones(counts, bool), []
    dataset.id.chunk_iter(lambda chunk: corners.append(chunk.chunk_offset))
    places = np.array(corners) // dataset.chunks
    unlimited = [axis for axis, size in enumerate(dataset.maxshape) if size is None]
    if len(unlimited) == 1 and unlimited != [0]:  # there HDF5 reports wrong positions
        places = np.array([at for at in np.ndindex(counts) if _has_chunk(dataset, at)])
    cells[tuple(places[(places < counts).all(1)].T)] = False
    return _Holes(cells, dataset.chunks)


def _has_chunk(dataset: h5py.Dataset, place: tuple[int, ...]) -> bool:
    corner = tuple(at * side for at, side in zip(place, dataset.chunks, strict=True))
    try:
        dataset.id.read_direct_chunk(corner)
    except (RuntimeError, OSError, KeyError):
        return False
    return True


def _virtual_holes(node: Node) -> _Holes | None:
    lacks, is_mapped = np.zeros((2, node.shape[0]), bool)
    culprits: dict[str, None] = {}
    known: dict[Any, _Holes | None] = {}
    for source, _, (frames, given) in virtual.sources(node):
        is_mapped[frames] = True
        if source and source.identity not in known:
            known[source.identity] = _holes(source)
        holes = source and known[source.identity]
        if given is None:
            lacking = frames if holes else frames[:0]
        else:
            is_there = np.zeros(len(frames), bool)
            given = given[: len(frames)]
            is_there[: len(given)] = (
                ~holes.frames(source.shape[0])[given] if holes and source else True
            )
            lacking = frames[~is_there]
        lacks[lacking] = True
        if source and len(lacking):
            culprits[source.files[-1]] = None
    if not has_own_fill(node.h5):
        lacks |= ~is_mapped
    if not lacks.any():
        return None
    cause = f" (in {listing(culprits)})" if culprits else " (they have no source)"
    return _Holes(lacks.reshape(-1, *[1] * (node.ndim - 1)), (1, *node.shape[1:]), cause)


def _unmapped(node: Node) -> Source | None:
    """The frames and the pixels of a virtual dataset that have no source, such as module gaps."""
    if not all(node.shape) or not node.shape:
        return None
    frames, links = np.ones(node.shape[0], bool), list(virtual.sources(node))
    for link in links:
        frames[link.frames[0]] = False
    found = [frames.reshape(-1, *[1] * (node.ndim - 1))]
    targets = {link.mapping.target[1:] if link.mapping else None for link in links if link.source}
    if None not in targets and tuple(map(range, node.shape[1:])) not in targets:
        found.append(np.ones((1, *node.shape[1:]), bool))
        for target in targets:
            found[-1][0][slices(target or ())] = False
    return masks.either(node.shape, *(Memory(unwritten) for unwritten in found if unwritten.any()))
