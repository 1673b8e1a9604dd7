"""Choosing chunks of whole frames that fit the memory budget. Pure arithmetic: nothing is read."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

from dask.utils import format_bytes

from daskproc.errors import BudgetError
from daskproc.settings import Resources

Chunks = tuple[tuple[int, ...], ...]

# Larger chunks are no faster, and the allocator maps and zeroes each one afresh.
_BEST_CHUNK_BYTES = 32 << 20
# Below this, Dask's cost for a task outweighs sharing the work.
_LEAST_CHUNK_BYTES = 1 << 20
# Beside the chunk that it makes, a thread has one waiting for its next step, and that step's copy.
_CHUNKS_IN_FLIGHT = 2


@dataclass(frozen=True)
class Layout:
    """What the planner needs to know of an array and of how it is stored."""

    shape: tuple[int, ...]
    itemsize: int
    grain: tuple[int, ...]  # the smallest box that can be read without waste
    working_bytes: int  # memory for each element while a chunk is made, the chunk included
    fixed_bytes: int = 0  # memory for each running task, whatever the size of its chunk
    phase: tuple[int, ...] = ()  # how far into its first grain each axis starts


@dataclass(frozen=True)
class Plan:
    """How data is cut into chunks of whole frames, what that costs, and why."""

    shape: tuple[int, ...]
    chunks: Chunks
    frames: int
    frames_per_read: int
    peak_bytes: int  # in one process, all threads together
    budget_bytes: int
    reason: str

    @property
    def tasks(self) -> int:
        return math.prod(map(len, self.chunks))

    def __str__(self) -> str:
        chunk_shape = tuple(max(sizes) for sizes in self.chunks)
        return (
            f"{self.frames} frames in {self.shape}, as {self.tasks} chunks of {chunk_shape}\n"
            f"{self.frames_per_read} frames per read, set by {self.reason}\n"
            f"peak memory {format_bytes(self.peak_bytes)} of {format_bytes(self.budget_bytes)}"
        )


def plan_chunks(
    layout: Layout,
    core: tuple[int, ...],
    resources: Resources,
    slices: tuple[int, ...] | None = None,
) -> Plan:
    """Plan chunks that hold the `core` axes whole. `slices` orders the rest, slowest first."""
    shape = layout.shape
    if slices is None:
        slices = tuple(axis for axis in range(len(shape)) if axis not in core)
    frames = math.prod(shape[axis] for axis in slices)
    frame_size = max(1, math.prod(shape[axis] for axis in core))
    frame_bytes = frame_size * layout.itemsize
    frame_cost = frame_size * layout.working_bytes + _CHUNKS_IN_FLIGHT * frame_bytes
    if frame_cost > resources.task_memory:
        raise BudgetError(
            f"a frame of {format_bytes(frame_bytes)} on each of {resources.threads} threads needs "
            f"{format_bytes(frame_cost * resources.threads)}, but the budget is "
            f"{format_bytes(resources.memory)}; raise daskproc.memory or use fewer threads"
        )
    share = max(math.ceil(frames / resources.slots), _LEAST_CHUNK_BYTES // frame_bytes)
    wanted, reason = min(
        (max(1, frames), "the size of the data"),
        (resources.task_memory // frame_cost, "the memory budget"),
        (max(1, _BEST_CHUNK_BYTES // frame_bytes), "the best chunk size"),
        (max(1, share), "the number of threads"),
        key=lambda limit: limit[0],
    )
    chunks: list[tuple[int, ...]] = [(size,) for size in shape]
    for axis in reversed(slices):
        chunks[axis] = _even_chunks(shape[axis], wanted, layout.grain[axis])
        wanted = max(1, wanted // max(1, shape[axis]))
    per_read = math.prod(max(chunks[axis]) for axis in slices)
    peak = per_read * frame_cost * min(resources.threads, math.prod(map(len, chunks)))
    return Plan(shape, tuple(chunks), frames, per_read, peak, resources.memory, reason)


def _even_chunks(length: int, most: int, grain: int) -> tuple[int, ...]:
    """Cut `length` into nearly equal parts of at most `most`, in whole grains if one fits."""
    if length <= most:
        return (length,)
    grain = grain if grain <= most else 1
    grains = math.ceil(length / grain)
    parts = math.ceil(grains / (most // grain))
    edges = [min(length, grain * math.ceil(grains * part / parts)) for part in range(parts + 1)]
    return tuple(stop - start for start, stop in itertools.pairwise(edges))
