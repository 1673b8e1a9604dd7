"""An HDF5 dataset as a store: read by offset where that is safe, and by h5py otherwise."""

from __future__ import annotations

import hashlib
import math
import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from threading import Condition
from typing import Any

import h5py
import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from daskproc.errors import ReadError
from daskproc.readers.files import Stamp, reading
from daskproc.readers.handles import handle
from daskproc.readers.hdf5 import fallback, virtual
from daskproc.readers.hdf5.direct import DirectReader, fill_value, slices
from daskproc.readers.hdf5.tree import Node, open_file, open_tree
from daskproc.readers.hdf5.virtual import Box

_MAX_NESTING = 16
_KEPT_BYTES = 64 << 20  # of chunk indexes, in each process


def _bytes_held(reader: DirectReader | None) -> int:
    """A larger index is kept too, in place of all others."""
    return min(2048 + (reader.index.nbytes if reader else 0), _KEPT_BYTES)


@dataclass(frozen=True)
class Hdf5Store:
    """A dataset, by the file that really holds it.

    The chunk index, or the list of a virtual dataset's sources, would be too much to send with
    each task. Every process reads it once.
    """

    file: Stamp
    dataset: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    storage_chunk: tuple[int, ...]
    raw_files: tuple[Stamp, ...] = ()  # of a dataset with external storage
    sources_digest: str | None = None  # of a virtual dataset
    linked_from: tuple[str, ...] = field(default=(), compare=False)
    is_held: bool = False  # by a writer
    is_checked: bool = False  # by the caller, who has found no filter but Fletcher-32

    @classmethod
    def describe(cls, node: Node, within: tuple[Any, ...] = ()) -> Hdf5Store:
        """The store of a dataset. `within` holds the virtual datasets that it is a source of."""
        dataset, path = node.h5, node.files[-1]
        creation = dataset.id.get_create_plist()
        storage_chunk = creation.get_chunk() if creation.get_nfilters() else (1,) * len(node.shape)
        if (holder := node.tree.file(path)).mode != "r":
            holder.flush()  # the caller has it open, and closing our handle would change it
        size = math.prod(node.shape) * dataset.id.get_type().get_size()
        raw = fallback.raw_files(creation, path, node.name, size)
        store = cls(
            Stamp.of(path, node.tree.is_partial),
            node.name,
            node.shape,
            node.dtype,
            storage_chunk,
            raw,
        )
        store = replace(store, linked_from=node.files[:-1], is_held=hasattr(holder, "is_held"))
        if creation.get_layout() != h5py.h5d.VIRTUAL:
            return store
        mosaic = _Mosaic.of(node, within)
        store = replace(
            store,
            storage_chunk=mosaic.storage_chunk(len(storage_chunk)),
            sources_digest=mosaic.digest(),
        )
        store._mosaic(mosaic)
        return store

    @property
    def files(self) -> tuple[str, ...]:
        """Every file that the dataset depends on."""
        sources = self._mosaic().stores if self.sources_digest else []
        holding = [file.path for file in (self.file, *self.raw_files)]
        paths = [
            *self.linked_from,
            *holding,
            *(path for source in sources for path in source.files),
        ]
        return tuple(dict.fromkeys(paths))

    def read(self, box: tuple[slice, ...]) -> NDArray[Any]:
        ranges = tuple(range(size)[part] for size, part in zip(self.shape, box, strict=True))
        return self._read(ranges, np.empty(tuple(map(len, ranges)), self.dtype))

    def _read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        """The values in `box`: in `out`, unless h5py has made an array of its own."""
        with self.file.unchanged(), reading(f"{self.dataset} in {self.file.path}"):
            if self.sources_digest:
                return self._read_virtual(box, out)
            reader = self._direct_reader()
            if reader is None:
                return self._read_by_h5py(box)
            reader.read_into(handle(self.file), box, out)
            return out

    @cached(LRUCache(_KEPT_BYTES, _bytes_held), condition=Condition())
    def _direct_reader(self) -> DirectReader | None:
        with open_file(self.file.path) as file:
            reader = DirectReader.of(file[os.fsencode(self.dataset)])
        return reader.past_checksums() if reader and self.is_checked else reader

    def _read_by_h5py(self, box: Box) -> NDArray[Any]:
        if self.sources_digest:
            fallback.check_can_open(len(self.files))
            for source in self._mosaic().stores:
                if source.is_held:  # HDF5 would skip it in silence
                    raise OSError(
                        f"its source {source.file.path} is open in a writer; wait for that"
                    )
        values = fallback.read(self.file.path, self.dataset, slices(box), bool(self.raw_files))
        self._check_sources()
        return values

    def _read_virtual(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        mosaic = self._mosaic()
        if mosaic.mappings is None:
            return self._read_by_h5py(box)
        overlaps = [
            (mosaic.stores[n], *overlap)
            for n in mosaic.near(box)
            if (overlap := mosaic.mappings[n].overlap(box))
        ]
        if not _covers([place for _, place, _ in overlaps], out):
            out[...] = mosaic.fill
        for store, place, part in overlaps:
            target = out[place].reshape(tuple(map(len, part)), copy=False)
            buffer = target if store.dtype == out.dtype else np.empty(target.shape, store.dtype)
            if (values := store._read(part, buffer)) is not target:
                target[...] = values
        return out

    def _check_sources(self) -> None:
        for file in self.raw_files:
            file.check()
        for store in self._mosaic().stores if self.sources_digest else []:
            store.file.check()
            store._check_sources()

    @cached(LRUCache(64), key=lambda store, known=None: store, condition=Condition())
    def _mosaic(self, known: _Mosaic | None = None) -> _Mosaic:
        if known:
            return known
        with open_tree(self.file.path, self.file.may_grow) as root:
            node = root.dataset(self.dataset)
            mosaic = _Mosaic.of(node, ()) if node else None
        if mosaic is None or not (self.file.may_grow or mosaic.digest() == self.sources_digest):
            raise ReadError(
                f"a source of the virtual dataset {self.dataset} in {self.file.path} has "
                "changed since it was opened; open it again"
            )
        return mosaic


@dataclass(frozen=True)
class _Mosaic:
    """The sources of a virtual dataset, and where they go, if we can put them there ourselves."""

    stores: list[Hdf5Store]
    mappings: list[virtual.Mapping] | None
    fill: NDArray[Any] | None

    @classmethod
    def of(cls, node: Node, within: tuple[Any, ...]) -> _Mosaic:
        if node.identity in within or len(within) >= _MAX_NESTING:
            raise ReadError(
                f"the virtual dataset {node.name} in {node.files[-1]} is its own source, or is "
                f"nested over {_MAX_NESTING} deep"
            )
        described: dict[Any, Hdf5Store] = {}
        stores, mappings = [], []
        for source, mapping, _ in virtual.sources(node):
            if source is None:
                continue
            if source.identity not in described:
                described[source.identity] = Hdf5Store.describe(source, (*within, node.identity))
            stores.append(described[source.identity])
            if mapping and np.can_cast(source.dtype, node.dtype):
                mappings.append(mapping)
        fill = fill_value(node.h5)
        is_plain = len(mappings) == len(stores) and fill is not None
        return cls(stores, mappings if is_plain else None, fill)

    def digest(self) -> str:
        states = [(s.file.size, s.file.version, s.sources_digest) for s in self.stores]
        return hashlib.sha256(repr(states).encode()).hexdigest()

    def storage_chunk(self, rank: int) -> tuple[int, ...]:
        """That of the first source, as the axes of the two line up."""
        if not self.stores or not self.mappings:
            return ((1,) * rank + (self.stores[0].storage_chunk if self.stores else ()))[-rank:][
                :rank
            ]
        first = self.mappings[0]
        pairs = zip(self.stores[0].storage_chunk, first.origin, strict=True)
        sides = (min(side, len(part)) for side, part in pairs if len(part) > 1)
        return tuple(next(sides) * part.step if len(part) > 1 else 1 for part in first.target)

    @cached_property
    def _bounds(self) -> NDArray[np.int64]:
        return np.array([[(p[0], p[-1]) for p in m.target] for m in self.mappings or []], np.int64)

    def near(self, box: Box) -> list[int]:
        """The numbers of the mappings whose bounds meet `box`."""
        first, last = self._bounds.reshape(-1, len(box), 2).transpose(2, 0, 1)
        meets = (first <= [part[-1] for part in box]) & (last >= [part[0] for part in box])
        return np.flatnonzero(meets.all(axis=1)).tolist()


def _covers(places: list[tuple[slice, ...]], out: NDArray[Any]) -> bool:
    """Whether the places that span whole frames of `out` fill it between them."""
    is_covered = np.zeros(len(out), bool)
    for place in places:
        is_covered[place[0]] |= out[place].shape[1:] == out.shape[1:]
    return bool(is_covered.all())
