"""Many patches as one source, in the order in which the scans are best read."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from daskproc.chunking import Chunks, Layout
from daskproc.fingerprints import Borrowed
from daskproc.samplers.keyed import Ids
from daskproc.settings import Resources, resources
from daskproc.sources import AxisDependency, Block, Source, same
from daskproc.sources.picks import Box, Positions, as_array, between, distinct, take
from daskproc.training.numbering import Shape, Spots

Scans = Sequence[Mapping[str, Source]]
_REGION_BYTES = 16 << 20


class CutPatches(Source):
    """The patches at some `spots`, each as one record of all fields.

    They are sorted by `regions`.
    """

    title = "cutting patches"
    wastes_nothing = True

    def __init__(self, scans: Scans, spots: Spots, regions: Ids, size: Shape, shown: Shape) -> None:
        self.spots, self.size_of_patch = spots, size
        self.record = np.dtype([(name, source.dtype, shown) for name, source in scans[0].items()])
        self.edges = [0, *(np.flatnonzero(np.diff(regions)) + 1).tolist(), len(regions)]
        self.spans = np.searchsorted(spots.scans, np.arange(len(scans) + 1)).tolist()
        self.spare_bytes = 2 * self.record.itemsize
        inputs = []
        for fields, (start, stop) in zip(scans, itertools.pairwise(self.spans), strict=True):
            follows = [
                AxisDependency(
                    (0,), partial(_covered, spots.corners[start:stop, axis], length, start)
                )
                for axis, length in enumerate(size)
            ]
            inputs += [(source, follows) for source in fields.values()]
        # NumPy copies plain bytes many times as fast as it does records.
        super().__init__([len(regions)], f"V{self.record.itemsize}", inputs)

    def apply(self, box: Box, *blocks: Block) -> Block:
        rows, names = box[0], self.record.names or ()
        records = np.empty(len(rows), self.record)
        for scan, span in enumerate(itertools.pairwise(self.spans)):
            first = scan * len(names)
            if not blocks[first].size:
                continue
            here = between(rows, *span)
            spots = self.spots.at(as_array(rows[here]))
            corners = tuple(
                np.searchsorted(as_array(follow(box)), spots.corners[:, axis])
                for axis, follow in enumerate(self.follows[first])
            )
            for name, block in zip(names, blocks[first:], strict=False):
                patches = sliding_window_view(block, self.size_of_patch)[corners]
                for axis in np.flatnonzero(spots.flips.any(axis=0)).tolist():
                    chosen = spots.flips[:, axis]
                    patches[chosen] = np.flip(patches[chosen], axis + 1)
                records[name][here] = patches.reshape(-1, *self.record[name].shape)
        return records.view(self.dtype)

    def fixed_chunks(self, resources: Resources) -> Chunks:
        room = min(2 * _REGION_BYTES, resources.task_memory * resources.share / 10)
        most = max(1, int(room // self.record.itemsize))
        regions = itertools.pairwise(self.edges)
        return (
            tuple(
                min(most, stop - at) for start, stop in regions for at in range(start, stop, most)
            ),
        )

    def _estimate(self) -> Layout:
        return Layout(self.shape, self.itemsize, (1,), 2 * self.record.itemsize)


def in_reading_order(scans: Scans, spots: Spots, size: Shape) -> tuple[Ids, Ids]:
    """Sort the `spots` by the region of its scan in which each begins.

    Return that order, and the number of each spot's region in that order.
    """
    sides = np.array([_region_shape(list(fields.values()), size) for fields in scans])
    counts = -(-np.array([next(iter(fields.values())).shape for fields in scans]) // sides)
    regions = np.zeros(len(spots.scans), np.int64)
    for axis in range(len(size)):
        regions = (
            regions * counts[spots.scans, axis] + spots.corners[:, axis] // sides[spots.scans, axis]
        )
    regions += np.cumsum([0, *counts.prod(axis=1)])[spots.scans]
    order = np.argsort(regions, kind="stable")
    return order, regions[order]


def _region_shape(fields: Sequence[Source], size: Shape) -> list[int]:
    """Choose the shape of a region, which is the box of a scan whose patches one task cuts.

    It holds whole storage chunks and whole patches, as far as memory allows.
    """
    shape = fields[0].shape
    nbytes = sum(max(field.itemsize, field.layout.working_bytes) for field in fields)
    room = max(1, min(_REGION_BYTES, resources().task_memory // 16) // nbytes)
    storage_chunks = np.max([field.layout.storage_chunk for field in fields], axis=0).tolist()
    sides = [
        min(n, -(-length // storage_chunk) * storage_chunk)
        for n, length, storage_chunk in zip(shape, size, storage_chunks, strict=True)
    ]
    while math.prod(sides) > max(room, math.prod(storage_chunks)) and sides != list(size):
        axis = max(range(len(shape)), key=lambda axis: sides[axis] / size[axis])
        sides[axis] = max(size[axis], sides[axis] // 2 // size[axis] * size[axis])
    for axis in reversed(range(len(shape))):
        sides[axis] = min(shape[axis], sides[axis] * max(1, room // math.prod(sides)))
    return sides


def _covered(corners: Ids, length: int, start: int, rows: Positions) -> Positions:
    """Return the positions along one axis that the patches of one scan among `rows` cover."""
    rows_of_scan = rows[between(rows, start, start + len(corners))]
    if not len(rows_of_scan):
        return range(0)
    found = corners[as_array(rows_of_scan) - start]
    return distinct(found) if length == 1 else range(found.min(), found.max() + length)


class Judged(Source):
    """Whether a user's function accepts each of the records."""

    title = "filtering patches"
    is_costly = True

    def __init__(self, records: CutPatches, judge: Callable[[int, Block], Any]) -> None:
        self.record, self.judge = records.record, judge
        super().__init__(records.shape, bool, [(records, [same(0)])])

    def facts(self) -> Any:
        return Borrowed(self.judge, "code")

    def apply(self, box: Box, *blocks: Block) -> Block:
        rows = zip(box[0], blocks[0].view(self.record), strict=True)
        return np.array([bool(self.judge(*row)) for row in rows])

    def fixed_chunks(self, resources: Resources) -> Chunks | None:
        return self.inputs[0].fixed_chunks(resources)


class Member(Source):
    """One field of the records, with a first axis for the records and then the axes of a patch."""

    is_view = True

    def __init__(self, records: Source, record: np.dtype[Any], name: str) -> None:
        self.record, self.name, field = record, name, record[name]
        super().__init__((*records.shape, *field.shape), field.base, [(records, [same(0)])])

    def apply(self, box: Box, *blocks: Block) -> Block:
        return take(blocks[0].view(self.record)[self.name], [range(len(blocks[0])), *box[1:]])

    def _estimate(self) -> Layout:
        return Layout(self.shape, self.itemsize, (1, *self.shape[1:]), 2 * self.itemsize)
