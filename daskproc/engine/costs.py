"""The planner's estimates: which chunks suit a source, and what other ways of reading it cost."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from daskproc import chunking
from daskproc.chunking import Chunks, Layout, choose_chunks
from daskproc.engine.axis_chunks import AxisChunks, is_repeated, storage_chunks_read
from daskproc.engine.passes import Read
from daskproc.engine.stage_chunks import StageAxis, StageChunks
from daskproc.settings import Resources
from daskproc.sources import Reduced, Source, Stored
from daskproc.sources.picks import Box, Positions, between, lengths, split
from daskproc.sources.storage_chunks import axes_of, restricted, run_of, touched

ChunkPositions = list[list[Positions]]

# Reading this much more than is needed costs less than moving the data between tasks.
_TOLERATED_WASTE = 1.25
# Any read of an uncompressed file takes at least as long as reading this much does.
_LEAST_RUN_BYTES = 1 << 10
# Reading a frame that a list picks takes at least as long as reading this much does.
_LEAST_PICK_BYTES = 64 << 10
# A file is read into a stage in boxes of this size, or larger ones if there would be too many.
_READ_BYTES, _READS = 32 << 20, 128
# Up to this many overlaps of a box with a stage's chunk, their cost does not matter.
_FEW_OVERLAPS = 250_000
# With more than that, seeking one this small takes longer than a second trip through scratch.
_SMALL_OVERLAP_BYTES = 8 << 10


def best_chunks(
    source: Source, region: Box, resources: Resources, layout: Layout
) -> ChunkPositions:
    """The chunks in which a region of `source` is best made."""
    if (chunks := source.fixed_chunks(resources)) is None:
        chosen = choose_chunks(restricted(layout, region), source.core, resources)
        return divide(region, chosen.chunks)
    spans = [itertools.pairwise([0, *itertools.accumulate(sizes)]) for sizes in chunks]
    return [
        [inside for span in along if len(inside := positions[between(positions, *span)])]
        for positions, along in zip(region, spans, strict=True)
    ]


def chunks_for_rounds(source: Reduced, region: Box, resources: Resources) -> ChunkPositions | None:
    """The chunks of a reduction's input, or None if each task can hold whole slices."""
    reduction, values, box = source.reduction, source.inputs[0], source.needs(region)[0]
    if not all(lengths(box)):
        return None
    natural = sizes_of(best_chunks(values, box, resources, values.layout))
    layout = restricted(values.layout, box)
    layout = replace(layout, fixed_bytes=max(layout.fixed_bytes, source.fixed_bytes))
    chunks = reduction.divided(layout, natural, resources)
    is_whole = chunks is None or all(len(chunks[axis]) == 1 for axis in reduction.axes)
    return None if is_whole else divide(box, chunks or ())


def divide(region: Box, chunks: Chunks) -> ChunkPositions:
    return list(map(split, region, chunks))


def sizes_of(chunk_positions: Sequence[Sequence[Positions]]) -> Chunks:
    return tuple(map(lengths, chunk_positions))


def is_wasteful(source: Stored, read: Read) -> bool:
    """Whether these boxes would have the file read or decoded several times over."""
    storage_chunk, counts = _worth_reading(source, read), read.by.grid.counts
    least: float = math.prod(map(touched, read.region, storage_chunk))
    is_small = math.prod(lengths(read.region)) * source.itemsize <= _READ_BYTES
    if math.prod(source.storage_chunk) == 1 and not (is_small and is_repeated(read.axes, counts)):
        # Values that several tasks need would be read as often from a stage, so they are no waste.
        least = max(
            least,
            storage_chunks_read(read.axes, (1,) * source.ndim, counts) / math.prod(storage_chunk),
        )
    return (
        storage_chunks_read(read.axes, storage_chunk, counts)
        > (1 if _is_strict(source, read) else _TOLERATED_WASTE) * least
    )


def is_only_out_of_step(source: Stored, read: Read) -> bool:
    """Whether each box spans a storage chunk or more, so that only its edges waste decoding."""
    axes = axes_of(_reading(source, read), read.region)
    return not (is_repeated(read.axes, read.by.grid.counts) or _is_strict(source, read)) and all(
        along.longest >= axis.per_storage_chunk and not along.is_scattered
        for along, axis in zip(read.axes, axes, strict=True)
    )


def _is_strict(source: Stored, read: Read) -> bool:
    return math.prod(source.storage_chunk) > 1 and read.by.roots[0].source.wastes_nothing


def aligned_chunks(source: Stored, read: Read, resources: Resources) -> ChunkPositions:
    """Boxes of whole storage chunks, grown towards those of `read` as far as the budget allows."""
    axes, nbytes = axes_of(_reading(source, read), read.region), source.itemsize
    total = math.prod(lengths(read.region)) * nbytes
    limit = resources.share * min(
        resources.task_memory // 4,
        max(_READ_BYTES, total // max(_READS, 4 * resources.slots)),
        total // resources.slots,
    )
    extents = [axis.per_storage_chunk for axis in axes]
    for at, along in reversed(list(enumerate(read.axes))):
        room = int(limit) * extents[at] // (math.prod(extents) * nbytes)
        is_in_order = all(a[0] <= b[0] for a, b in itertools.pairwise(along.positions.values()))
        extents[at] = max(
            extents[at], min(room, along.longest if is_in_order else len(along.region))
        )
    return divide(read.region, tuple(a.chunks_of(n) for a, n in zip(axes, extents, strict=True)))


def _reading(source: Stored, read: Read) -> Layout:
    return Layout(source.shape, source.itemsize, _worth_reading(source, read), source.itemsize)


def _worth_reading(source: Stored, read: Read) -> tuple[int, ...]:
    """The storage chunk or, if any element can be read alone, the shortest run worth a read."""
    is_picked = any(along.is_scattered for along in read.axes)
    if math.prod(source.storage_chunk) > 1 or (source.nbytes <= _READ_BYTES and not is_picked):
        return source.storage_chunk
    wanted = math.ceil((_LEAST_PICK_BYTES if is_picked else _LEAST_RUN_BYTES) / source.itemsize)
    return run_of(source.shape, wanted)


def held_by_stream(stage_chunks: StageChunks, reads: Sequence[Read], resources: Resources) -> float:
    """The memory in which chunks wait for their last reader, if each is passed on as it comes.

    It is infinite where that cannot be done: for long tasks, for several passes, or for a graph
    with too many links.
    """
    by, grid = reads[0].by, reads[0].by.grid
    if grid.runs is not None or any(
        read.by is not by or is_repeated(read.axes, grid.counts) for read in reads
    ):
        return math.inf
    if overlap_count(stage_chunks, reads) > max(
        _FEW_OVERLAPS, 4 * (grid.tasks + math.prod(stage_chunks.counts))
    ):
        return math.inf
    extents, counts, reaches = [], [], []
    for axis, stage_axis in enumerate(stage_chunks.axes):
        axes = [read.axes[axis] for read in reads]
        if any(along.shape != axes[0].shape for along in axes):
            return stage_chunks.nbytes
        # Chunks that some task needs together make a group, which is held as one.
        is_edge, reach, is_same = np.ones(len(stage_axis.edges), bool), 0, True
        indices = set().union(*(along.positions for along in axes))
        for index in indices:
            spans = [
                stage_axis.reach(along.positions[index])
                for along in axes
                if index in along.positions
            ]
            first, stop = min(span.start for span in spans), max(span.stop for span in spans)
            is_edge[first + 1 : stop] = False
            reach = max(reach, stage_axis.edges[stop] - stage_axis.edges[first])
            is_same &= stop - first == 1
        groups = np.diff(np.array(stage_axis.edges)[is_edge])
        extents.append(int(groups.max()))
        counts.append(len(groups))
        if not is_same or len(indices) > len(groups):
            reaches.append((axis, reach))
    # If boxes and chunks are out of step along only one axis, the work moves along that axis, and
    # only the chunks within one box's reach are held.
    if len(reaches) == 1:
        ((axis, reach),) = reaches
        if reach < extents[axis]:
            extents[axis], counts[axis] = reach, len(reads[0].axes[axis].positions)
    waiting = max(0, math.prod(extents) - reads[0].largest) * stage_chunks.dtype.itemsize
    return min(waiting * min(resources.threads, math.prod(counts)), stage_chunks.nbytes)


def halfway_chunks(stage_chunks: StageChunks, reads: Sequence[Read]) -> ChunkPositions | None:
    """Chunks for a first trip through scratch, if two trips are quicker than one.

    Thin projections cross thin sinograms in a number of overlaps that grows as the square of the
    data. Chunks halfway between the two keep overlaps large, and are no larger than either.
    """
    count = overlap_count(stage_chunks, reads)
    if count <= _FEW_OVERLAPS or stage_chunks.nbytes >= count * _SMALL_OVERLAP_BYTES:
        return None
    old = [int(np.diff(stage_axis.edges).max()) for stage_axis in stage_chunks.axes]
    new = [along.longest for along in reads[0].axes]
    sides = [math.isqrt(before * after) for before, after in zip(old, new, strict=True)]
    size = math.prod(lengths(stage_chunks.region))
    both = sum(size / math.prod(map(min, sides, other)) for other in (old, new))
    if both > count / 4 or any(along.is_scattered for along in reads[0].axes):
        return None
    return divide(
        stage_chunks.region,
        tuple(map(chunking.regular_chunks, lengths(stage_chunks.region), sides)),
    )


def overlap_count(stage_chunks: StageChunks, reads: Sequence[Read]) -> int:
    """Several axes may follow one loop, so their counts are multiplied for each of its steps."""

    def counts_along(stage_axis: StageAxis, along: AxisChunks) -> NDArray[np.float64]:
        counts = np.zeros(along.count)
        for number, positions in along.positions.items():
            counts[number] = min(len(positions), len(stage_axis.reach(positions)))
        return counts.reshape(along.shape)

    each = (math.prod(map(counts_along, stage_chunks.axes, read.axes), start=1.0) for read in reads)
    return int(sum(map(np.sum, each)))
