"""What a plan is made of: passes over the data, what each reads, and the stages between them."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from daskproc.chunking import Chunks
from daskproc.engine.axis_chunks import AxisChunks, Index, digest
from daskproc.engine.stage_chunks import StageAxis, StageChunks
from daskproc.settings import Resources
from daskproc.sources import Cached, Memory, Reduced, Round, Source
from daskproc.sources.picks import Box, Positions, split, union

# For each axis of a source, the loop that divides it, or the positions that every chunk has.
Spec = tuple[int | Positions, ...]

# Beside the chunk that a thread is making, one finished chunk may be waiting for the next task, and
# that task may hold a copy.
_CHUNKS_IN_FLIGHT = 2
# Steps do not declare temporaries that fit the processor's cache. This share of a task covers them.
_MARGIN, _MOST_MARGIN_BYTES = 1 / 16, 4 << 20


@dataclass(frozen=True)
class Grid:
    """Some sources, and the boxes in which a pass reads them."""

    roots: Sequence[tuple[Source, Spec]]
    chunk_positions: Sequence[Sequence[Positions]]  # of each chunk along each loop
    # By default each chunk is a task. With one loop, a task may take a run of chunks instead.
    runs: Sequence[range] | None = None
    nbytes: int = 0  # what a task needs beside its blocks
    skipped: Set[Index] = frozenset()  # the tasks whose work an earlier job has done
    # If other chunks would do as well: along each loop, the length that they must be multiples of.
    unit: Sequence[int] | None = None

    @classmethod
    def of(cls, source: Source, chunks: Chunks, nbytes: int = 0) -> Grid:
        chunk_positions = [split(range(sum(sizes)), sizes) for sizes in chunks]
        return cls([(source, tuple(range(source.ndim)))], chunk_positions, nbytes=nbytes)

    @property
    def counts(self) -> Index:
        return tuple(map(len, self.chunk_positions))

    @property
    def tasks(self) -> int:
        return math.prod(self.counts) if self.runs is None else len(self.runs)

    @cached_property
    def region(self) -> Box:
        return tuple(map(union, self.chunk_positions))

    def boxes(self) -> Iterator[tuple[Index, Box]]:
        indices = itertools.product(*map(range, self.counts))
        return zip(indices, itertools.product(*self.chunk_positions), strict=True)

    def boxes_by_task(self) -> dict[Index, list[tuple[Index, Box]]]:
        chunks = list(self.boxes())
        if self.runs is None:
            return {index: [(index, box)] for index, box in chunks}
        return {(number,): [chunks[at] for at in run] for number, run in enumerate(self.runs)}

    def allows(self, chunk_positions: Sequence[Sequence[Positions]]) -> bool:
        """Whether it can be `rechunked` in this way. No chunk may be left to be done in part."""
        if self.unit is None:
            return False
        pairs = zip(chunk_positions, self.unit, strict=True)
        is_aligned = not any(len(chunk) % unit for along, unit in pairs for chunk in along[:-1])
        return is_aligned and all(len(found) == 1 for _, found in self._skipping(chunk_positions))

    def rechunked(self, chunk_positions: Sequence[Sequence[Positions]]) -> Grid:
        skipped = {index for index, found in self._skipping(chunk_positions) if found == {True}}
        return replace(self, chunk_positions=chunk_positions, skipped=skipped)

    def _skipping(
        self, chunk_positions: Sequence[Sequence[Positions]]
    ) -> Iterator[tuple[Index, set[bool]]]:
        """If any chunk is skipped: for each of some others, whether those that it overlaps are."""
        if self.skipped:
            pairs = zip(map(StageAxis, self.chunk_positions), chunk_positions, strict=True)
            for chunk in itertools.product(*(enumerate(map(old.reach, new)) for old, new in pairs)):
                index, overlapped = zip(*chunk, strict=True)
                yield index, {old in self.skipped for old in itertools.product(*overlapped)}


class Target(NamedTuple):
    """What a job is to deliver. The planner may ask for its grid again, with less room."""

    title: str
    grid: Callable[[Resources], Grid]
    phase: int = 0


class Place(Enum):
    """Where a stage keeps its values."""

    STREAM = "passed on in chunks"  # to the tasks of one pass, as they come
    MEMORY = "kept in memory"
    SCRATCH = "kept in scratch"


@dataclass(frozen=True, eq=False)
class Stage:
    """A part of a source, which one pass makes and others read."""

    source: Source
    chunks: StageChunks
    place: Place
    is_dask_input: bool = False  # Dask has the chunks already, and no pass of ours makes them
    # If it outlasts the job: what its files are called, and the chunks that an earlier job made.
    checkpoint: str | None = None
    done: Set[Index] = frozenset()
    readers: list[Pass] = field(default_factory=list)

    @cached_property
    def name(self) -> str:
        """What its files in scratch are called. The plan must be complete."""
        return self.checkpoint or digest(self.source.key, self.chunks.token)


@dataclass(eq=False)
class Read:
    """What the tasks of a pass need of one source. They make it from `inputs`, or take it from
    a stage."""

    by: Pass
    source: Source
    axes: tuple[AxisChunks, ...]
    inputs: list[Read] = field(default_factory=list)
    stage: Stage | None = None

    @cached_property
    def largest(self) -> int:
        """The elements in the largest box."""
        return math.prod(along.longest for along in self.axes)

    @property
    def region(self) -> Box:
        return tuple(along.region for along in self.axes)

    @cached_property
    def is_within_dask_chunk(self) -> bool:
        """Whether each box lies within a chunk of the caller's Dask array."""
        if not (self.stage and self.stage.is_dask_input):
            return False
        pairs = zip(self.stage.chunks.axes, self.axes, strict=True)
        return all(
            len(stage_axis.reach(positions)) < 2
            for stage_axis, along in pairs
            for positions in along.positions.values()
        )

    def axes_of_input(self, number: int) -> tuple[AxisChunks, ...]:
        loops = len(self.by.grid.chunk_positions)
        return tuple(AxisChunks.following(f, self.axes, loops) for f in self.source.follows[number])


class Pass:
    """Tasks that read the boxes of a grid, each with no help from the others.

    A job runs in phases, numbered back from its end. A phase starts when all that it reads is kept.

    A pass may join another that has the same chunks. The tasks of that `leader` then do the work of
    all its `members`, and it has the reads of them all.
    """

    def __init__(self, title: str, grid: Grid, phase: int = 0) -> None:
        self.title, self.grid, self.phase = title, grid, phase
        self.stages: list[Stage] = []  # which it fills
        # If it is a round of a reduction: of which, what it does, and the round before.
        self.reduced: Reduced | None = None
        self.round: Round | None = None
        self.earlier: Pass | None = None
        self.maker: Source | None = None  # if it fills the stages of one costly step
        self.is_common = False  # other graphs with the same step have the same tasks for it
        # Its round's partial results are too large for a tree, so its tasks carry running totals.
        self.has_running_total = False
        self.precedes: list[Pass] = []  # those that wait for it, although they read no stage of it
        self.leader, self.members = self, [self]
        # For each loop of its grid, the leader's loop that goes with it, or None if undivided.
        self.loops: Sequence[int | None] = range(len(grid.counts))
        self.reads: dict[tuple[str, ...], Read] = {}
        self._by_loop = [
            AxisChunks.along(loop, chunk_positions, len(grid.counts))
            for loop, chunk_positions in enumerate(grid.chunk_positions)
        ]
        self.specs = [spec for _, spec in grid.roots]  # in the leader's loops
        self.roots = [self._read_root(source, spec) for source, spec in grid.roots]

    def take_along(self, other: Pass, loops: Sequence[int | None]) -> None:
        """Do the work of another pass too, none of whose reads has been planned yet."""

        def in_our_loops(item: int | Positions) -> int | Positions:
            if not isinstance(item, int):
                return item
            loop = loops[item]
            return other.grid.chunk_positions[item][0] if loop is None else loop

        other.leader, other.loops, other.reads = self, loops, {}
        other.specs = [tuple(map(in_our_loops, spec)) for spec in other.specs]
        pairs = zip(other.roots, other.specs, strict=True)
        other.roots = [self._read_root(root.source, spec) for root, spec in pairs]
        self.members.append(other)

    def all_roots(self) -> list[Read]:
        return [root for member in self.members for root in member.roots]

    def group_of(self, index: Index) -> Index:
        """In a round of a reduction, the chunks that intersect the same slices make a group."""
        assert self.reduced is not None
        return tuple(index[axis] for axis in self.reduced.kept)

    def waited_for_by(self) -> Iterator[tuple[Pass, int]]:
        """The passes that need its results, and the fewest phases by which each comes later."""
        for member in self.members:
            yield from ((later.leader, 1) for later in member.precedes)
            for stage in member.stages:
                yield from ((reader, stage.place is not Place.STREAM) for reader in stage.readers)

    def _read_root(self, source: Source, spec: Spec) -> Read:
        loops = len(self._by_loop)
        axes = [
            self._by_loop[item] if isinstance(item, int) else AxisChunks.constant(item, loops)
            for item in spec
        ]
        return self.read(source, tuple(axes))

    @property
    def scratch_bytes(self) -> int:
        """What its stages, or its round of a reduction, write to scratch."""
        staged = sum(stage.chunks.nbytes for stage in self.stages if stage.place is Place.SCRATCH)
        return staged + self.round_scratch_bytes

    @property
    def round_scratch_bytes(self) -> int:
        return int(getattr(self.round, "scratch_bytes", 0))

    @property
    def is_done(self) -> bool:
        """Whether an earlier job has filled its stages."""
        return bool(self.stages) and all(
            len(stage.done) == math.prod(stage.chunks.counts) for stage in self.stages
        )

    def read(self, source: Source, axes: tuple[AxisChunks, ...]) -> Read:
        """The read of these boxes. All steps that need them share it, so a task makes them once."""
        key = source.key, *(along.token for along in axes)
        return self.reads.setdefault(key, Read(self, source, axes))

    def in_order(self) -> list[Read]:
        """The reads, each after its inputs. The longest chain comes first, so that little waits."""
        order: dict[Read, None] = {}
        stack = self.all_roots()
        while stack:
            waiting = [read for read in stack[-1].inputs if read not in order]
            if waiting and stack[-1] not in order:
                stack += sorted(waiting, key=lambda read: read.source.depth)
            else:
                order[stack.pop()] = None
        return list(order)

    def reads_of(self, index: Index) -> Sequence[Read]:
        """The reads that one chunk needs, each after its inputs. The plan must be complete."""
        loop, reads = self._reads_by_index
        return reads[0 if loop is None else index[loop]]

    def task_bytes(self) -> int:
        """The most memory that one task takes."""
        roots = self.all_roots()
        peak = max(_peak_bytes(reads, roots) for reads in set(self._reads_by_index[1]))
        # A reduction that has joined the pass uses its blocks on the spot.
        leaving = {r for m in self.members if m is self or not m.round for r in m.roots}
        results = sum(r.largest * r.source.itemsize for r in leaving if not r.is_within_dask_chunk)
        counted = peak + _CHUNKS_IN_FLIGHT * results + sum(m.grid.nbytes for m in self.members)
        return counted + min(_MOST_MARGIN_BYTES, int(_MARGIN * peak))

    def dask_input_bytes(self) -> int:
        """What making the chunks of the caller's Dask arrays takes, which is not ours to choose."""
        chunk_bytes = max(
            sum(
                math.prod(read.source.layout.storage_chunk) * read.source.itemsize
                for read in reads
                if read.stage and read.stage.is_dask_input
            )
            for reads in set(self._reads_by_index[1])
        )
        return (1 + _CHUNKS_IN_FLIGHT) * chunk_bytes

    @cached_property
    def _reads_by_index(self) -> tuple[int | None, list[tuple[Read, ...]]]:
        """The loop that best tells which reads a chunk needs, and those reads for each index of it.

        Of joined scans a chunk needs only the ones that it meets, with their flats and darks. If
        all chunks need all reads, there is no such loop, and the list has one entry.
        """
        order = self.in_order()
        needed = [
            _indices_that_need(order, self.all_roots(), n)
            for n in range(len(self.grid.chunk_positions))
        ]
        optional = [sum(indices is not None for indices in by_read.values()) for by_read in needed]
        if not any(optional):
            return None, [tuple(order)]
        loop = optional.index(max(optional))
        reads: list[list[Read]] = [[] for _ in self.grid.chunk_positions[loop]]
        for read in order:
            indices = needed[loop][read]
            for index in range(len(reads)) if indices is None else indices:
                reads[index].append(read)
        return loop, list(map(tuple, reads))


def _indices_that_need(
    order: Sequence[Read], roots: Sequence[Read], loop: int
) -> dict[Read, Set[int] | None]:
    """For each read, the indices of one loop that need it, or None for all of them."""
    needed: dict[Read, Set[int] | None] = {}
    of_users: dict[Read, list[Set[int] | None]] = {root: [None] for root in roots}
    for read in reversed(order):
        of_axes = (along.indices_along(loop) for along in read.axes)
        limits: list[Set[int]] = [indices for indices in of_axes if indices is not None]
        wanted = [indices for indices in of_users[read] if indices is not None]
        if len(wanted) == len(of_users[read]):
            limits.append(wanted[0] if len(wanted) == 1 else frozenset().union(*wanted))
        needed[read] = functools.reduce(operator.and_, limits) if limits else None
        for given in read.inputs:
            of_users.setdefault(given, []).append(needed[read])
    return needed


def _peak_bytes(order: Sequence[Read], roots: Sequence[Read]) -> int:
    """The most memory that making these reads takes, if each block goes after its last use."""
    last_use = {given: read for read in order for given in read.inputs}
    owner: dict[Read, Read] = {}  # for a view, the read whose memory it shows
    users = dict.fromkeys(order, 0)
    live = peak = 0
    for read in order:
        inputs = [given for given in dict.fromkeys(read.inputs) if given in owner]
        is_view = read.source.is_view and inputs
        owner[read] = owner[inputs[0]] if is_view else read
        users[owner[read]] += 1
        live += 0 if is_view else _block_bytes(read)
        peak = max(peak, live + _spare_bytes(read))
        for given in inputs:
            if last_use[given] is read and given not in roots:
                users[owner[given]] -= 1
                live -= 0 if users[owner[given]] else _block_bytes(owner[given])
    return peak


def _block_bytes(read: Read) -> int:
    is_there = isinstance(read.source, Memory | Cached) and not read.stage
    is_there |= read.stage is not None and (
        read.stage.place is Place.MEMORY or read.is_within_dask_chunk
    )
    is_view = is_there and not any(along.is_listed for along in read.axes)
    return 0 if is_view else read.largest * read.source.itemsize


def _spare_bytes(read: Read) -> int:
    if read.stage:  # the block is put together from the stage's chunks
        return _block_bytes(read)
    return math.ceil(read.largest * read.source.spare_bytes) + read.source.fixed_bytes
