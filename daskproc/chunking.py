"""Choosing chunks of whole frames that fit the memory budget. Pure arithmetic: nothing is read."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dask.utils import format_bytes

from daskproc.display import Displayed, Summary
from daskproc.errors import BudgetError
from daskproc.settings import Resources

Chunks = tuple[tuple[int, ...], ...]

# Larger chunks are no faster, and the allocator maps and zeroes each one afresh.
_BEST_CHUNK_BYTES = 32 << 20
# A task's requests all go at once, so few large tasks wait less than many small ones.
_BEST_DISTANT_BYTES = 128 << 20
# A job has up to tens of tasks for each chunk, and Dask takes 50 µs to prepare each.
_MOST_CHUNKS = 16_000
# Unless a user's function is to run on it, a smaller chunk is not worth another task.
_LEAST_CHUNK_BYTES = 1 << 20
# Beside the chunk that it makes, a thread has one waiting for its next step, and that step's copy.
_CHUNKS_IN_FLIGHT = 2
# Chunks follow the storage chunks, unless those are too large or too few to keep the workers busy.
_LARGEST_STORAGE_CHUNK_BYTES, _FEWEST_STORAGE_CHUNKS = 256 << 20, 16
# A chunk is this many times its halo, so that little is read twice.
_CHUNK_TO_HALO = 4
# A batch of this many elements stays in the cache while a function makes its passes over it.
_BEST_CALL_SIZE = 1 << 19
# Bytes of a thread's budget for each element of a batch: most of it is for the chunk.
_BUDGET_PER_CALL_ELEMENT = 128
# The search for chunks that load all workers alike stops once the busiest is within this factor of
# its fair share, or after trying this many more chunks for each worker.
_EVEN_ENOUGH, _EXTRA_ROUNDS = 1.02, 32


@dataclass(frozen=True)
class Layout:
    """What the planner needs to know of an array and of how it is stored."""

    shape: tuple[int, ...]
    itemsize: int
    storage_chunk: tuple[int, ...]  # the smallest box that can be read without waste
    working_bytes: int  # memory for each element while a chunk is made, the chunk included
    fixed_bytes: int = 0  # memory for each running task, whatever the size of its chunk
    phase: tuple[int, ...] = ()  # how far into its first storage chunk each axis starts
    is_computed: bool = False  # by a function of the user's, which may be slow on little data
    has_halo: bool = False  # each task reads up to a storage chunk more than it makes
    is_distant: bool = False  # each task waits for a server
    is_indivisible: bool = False  # no less than a storage chunk can be made

    def phase_of(self, axis: int) -> int:
        return self.phase[axis] if self.phase else 0


@dataclass(frozen=True)
class Batching:
    """What one call of the user's function gets."""

    size: int | None = None  # frames along the fastest slice axis; None leaves it to the planner
    limit: int | None = None  # the most that the planner may choose
    is_single: bool = False  # one frame, with no axis for the batch
    tiles: Mapping[int, int] = field(default_factory=dict)  # the length of each split core axis


@dataclass(frozen=True, repr=False)
class Plan(Displayed):
    """How data is divided into chunks of whole frames, what that costs, and why.

    `Frames.plan` gives one. Print it to see these figures as a table.

    Attributes
    ----------
    shape : tuple of int
        The shape of the array.
    chunks : tuple of tuple of int
        The lengths of the chunks along each axis, as Dask lists them.
    frames : int
        The number of frames.
    frames_per_read : int
        The number of frames in the largest chunk.
    frames_per_call : int
        The most frames in one call of a mapped function.
    frames_per_worker : int
        The number of frames that the busiest thread gets.
    workers : int
        The number of threads that work, in all processes together.
    peak_bytes : int
        The most memory that one process will use, in bytes.
    budget_bytes : int
        The memory that one process may use, in bytes.
    reason : str
        What decided `frames_per_read`.
    scratch_bytes : int
        The temporary disk space that is needed, in bytes.
    route : str
        How the data gets into these chunks: "direct reads", "a rechunk in memory" or "scratch".
    idle_threads : int
        The threads of each process that stay idle, to keep within the budget.
    """

    shape: tuple[int, ...]
    chunks: Chunks
    frames: int
    frames_per_read: int
    frames_per_call: int
    frames_per_worker: int  # of the busiest; each thread is a worker
    workers: int
    peak_bytes: int  # in one process, all threads together
    budget_bytes: int
    reason: str
    scratch_bytes: int = 0
    route: str = "direct reads"
    idle_threads: int = 0  # of each process, for whose tasks the budget has no room

    @property
    def tasks(self) -> int:
        """The number of chunks, each of which is one task."""
        return math.prod(map(len, self.chunks))

    def _summary(self) -> Summary:
        largest = tuple(max(sizes) for sizes in self.chunks)
        rows = {
            "shape": self.shape,
            "chunks": f"up to {largest}, by {self.route}",
            "tasks": self.tasks,
            "frames per read": f"{self.frames_per_read}, set by {self.reason}",
            "frames per call": self.frames_per_call,
            "busiest worker": f"{self.frames_per_worker} frames (workers: {self.workers})",
            "peak memory": f"{format_bytes(self.peak_bytes)} of {format_bytes(self.budget_bytes)}",
            "scratch": format_bytes(self.scratch_bytes),
        }
        if self.idle_threads:
            rows["idle threads"] = f"{self.idle_threads} in each process, to stay within the budget"
        return Summary(f"Plan for {self.frames} frames", rows)


@dataclass(frozen=True)
class _SliceAxis:
    """A slice axis that is cut only at multiples of `step`, counted from `-phase`."""

    length: int
    step: int = 1
    phase: int = 0

    @property
    def steps(self) -> int:
        return max(1, ceil_div(self.length + self.phase, self.step))

    def divided(self, count: int) -> tuple[int, ...]:
        """The sizes of `count` nearly equal chunks, the longer ones first."""
        each, longer = divmod(self.steps, count)
        sizes = [(each + 1) * self.step] * longer + [each * self.step] * (count - longer)
        sizes[0] -= self.phase
        sizes[-1] -= sum(sizes) - self.length
        return tuple(sizes)


def choose_chunks(
    layout: Layout,
    core: tuple[int, ...],
    resources: Resources,
    slices: tuple[int, ...] | None = None,
    batching: Batching | None = None,
) -> Plan:
    """Plan chunks that hold the `core` axes whole. `slices` orders the rest, slowest first.

    With `batching`, the chunks are for a function of the user's, which may be slow on little data.
    If the budget cannot hold a chunk for each thread, the plan has fewer workers. If it cannot hold
    even one, this raises `BudgetError`.
    """
    is_users_work = batching is not None or layout.is_computed
    shape, batching = layout.shape, batching or Batching()
    if slices is None:
        slices = tuple(axis for axis in range(len(shape)) if axis not in core)
    chunks = {axis: _tiled(shape[axis], batching.tiles.get(axis)) for axis in core}
    tiles = math.prod(map(len, chunks.values()))
    frame_size = max(1, math.prod(sizes[0] for sizes in chunks.values()))
    frames = math.prod(shape[axis] for axis in slices)
    cost = max(1, frame_size * (layout.working_bytes + _CHUNKS_IN_FLIGHT * layout.itemsize))
    # A step that shrinks its input is as much work as the input is.
    weight = frame_size * max(
        1, layout.working_bytes // 2, 0 if layout.is_computed else layout.itemsize
    )

    slice_axes = [_SliceAxis(shape[axis]) for axis in slices]
    if slice_axes and batching.size:
        slice_axes[-1] = _SliceAxis(
            slice_axes[-1].length, max(1, min(batching.size, slice_axes[-1].length))
        )
    aligned = [
        _aligned_to_storage(slice_axis, layout, axis)
        for slice_axis, axis in zip(slice_axes, slices, strict=True)
    ]
    batch = _least_frames(slice_axes)
    if layout.is_indivisible:
        least = _least_frames(aligned)
        what, remedy = "the function's work", "lower max_frames, halo or temporaries"
    elif batch > 1:
        least, what, remedy = batch, f"a batch of {batch} frames", "lower max_frames"
    else:
        least, what, remedy = 1, "a frame", "crop or split the frames"
    least_bytes = least * cost + layout.fixed_bytes
    _require_fit(least_bytes, resources, what, remedy)
    resources = resources.with_room_for(least_bytes)
    # Input with storage chunks may be regrouped in memory, which takes a quarter of the budget.
    quarters = 3 if math.prod(layout.storage_chunk) > 1 else 4
    fitting = max(least, (resources.task_memory * quarters // 4 - layout.fixed_bytes) // cost)
    best_bytes = _BEST_DISTANT_BYTES if layout.is_distant else _BEST_CHUNK_BYTES
    wanted, reason = min(
        (fitting, "the memory budget"),
        max(
            (max(1, best_bytes // weight), "the best chunk size"),
            (layout.has_halo * _CHUNK_TO_HALO * _least_frames(aligned), "the halo"),
            (ceil_div(frames * tiles, _MOST_CHUNKS), "the number of tasks"),
        ),
    )
    if resources.share < 1:
        wanted = min(wanted, ceil_div(frames, resources.slots))
        fitting, wanted = (max(least, int(n * resources.share)) for n in (fitting, wanted))
        reason = "the memory budget"
    if batch > wanted:
        reason = "max_frames"
    is_shareable = _least_frames(aligned) <= max(
        wanted, _LARGEST_STORAGE_CHUNK_BYTES // weight
    ) and (
        math.prod(slice_axis.steps for slice_axis in aligned)
        >= min(resources.slots, _FEWEST_STORAGE_CHUNKS)
    )
    if _least_frames(aligned) <= fitting and (is_shareable or not core):
        slice_axes = aligned
        if _least_frames(slice_axes) > max(wanted, batch):
            reason = "the input's own chunks"

    fewest = _fewest_chunks(slice_axes, wanted)
    most = _MOST_CHUNKS if is_users_work else frames * weight // _LEAST_CHUNK_BYTES
    workers = resources.slots if is_users_work else max(1, min(resources.slots, most))
    chunk_sizes = _even_chunks(
        slice_axes, fewest, min(most, _MOST_CHUNKS), max(1, workers // tiles)
    )
    chunks.update(zip(slices, chunk_sizes, strict=True))
    count = math.prod(map(len, chunk_sizes))
    if fewest < min(workers, count):
        reason = "the number of workers"
    elif count == 1 and frames <= wanted:
        reason = "the size of the data"

    per_read = math.prod(map(max, chunk_sizes))
    call_size = min(_BEST_CALL_SIZE, resources.task_memory // _BUDGET_PER_CALL_ELEMENT)
    per_call = max(1, min(per_read, batching.limit or per_read, call_size // frame_size))
    running = min(resources.threads, count * tiles)
    return Plan(
        shape=shape,
        chunks=tuple(chunks[axis] for axis in range(len(shape))),
        frames=frames,
        frames_per_read=per_read,
        frames_per_call=batching.size or per_call,
        frames_per_worker=ceil_div(_busiest([*chunk_sizes, (1,) * tiles], resources.slots), tiles),
        workers=resources.slots,
        peak_bytes=running * (per_read * cost + layout.fixed_bytes),
        budget_bytes=resources.memory,
        reason=reason,
        idle_threads=resources.idle_threads,
    )


def regular_chunks(length: int, size: int) -> tuple[int, ...]:
    """Divide `length` into chunks of `size`, and a last one for what remains."""
    whole, rest = divmod(length, size)
    return (size,) * whole + ((rest,) if rest else ())


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def _tiled(length: int, tile: int | None) -> tuple[int, ...]:
    slice_axis = _SliceAxis(length, tile or max(1, length))
    return slice_axis.divided(slice_axis.steps)


def _least_frames(slice_axes: Sequence[_SliceAxis]) -> int:
    """The number of frames in the smallest chunk that the axes allow."""
    return math.prod(slice_axis.step for slice_axis in slice_axes)


def _require_fit(task_bytes: int, resources: Resources, what: str, remedy: str) -> None:
    if task_bytes > resources.memory:
        raise BudgetError(
            f"{what} needs {format_bytes(task_bytes)}, but the budget is "
            f"{format_bytes(resources.memory)}; raise daskproc.memory to "
            f"{_rounded_up(task_bytes)}, or {remedy}"
        )


def _rounded_up(size: int) -> str:
    """At least `size` bytes, as the setting takes it."""
    return f"{ceil_div(size, 1 << 20)}MiB" if size > 1 << 20 else f"{ceil_div(size, 1 << 10)}KiB"


def _aligned_to_storage(slice_axis: _SliceAxis, layout: Layout, axis: int) -> _SliceAxis:
    """The same axis, if it may also be cut only between storage chunks."""
    step = math.lcm(slice_axis.step, layout.storage_chunk[axis])
    phase = layout.phase_of(axis) if slice_axis.step == 1 else 0
    if step >= slice_axis.length:
        return _SliceAxis(slice_axis.length, max(1, slice_axis.length))
    return _SliceAxis(slice_axis.length, step, phase % step)


def _fewest_chunks(slice_axes: Sequence[_SliceAxis], most_frames: int) -> int:
    """How many chunks there are if each grows along the fastest axes, up to `most_frames`."""
    room, count = most_frames // _least_frames(slice_axes), 1
    for slice_axis in reversed(slice_axes):
        count *= ceil_div(slice_axis.steps, max(1, room))
        room //= slice_axis.steps
    return count


def _even_chunks(slice_axes: Sequence[_SliceAxis], fewest: int, most: int, workers: int) -> Chunks:
    """At least `fewest` chunks, in as few rounds of work as keep all of the workers busy.

    No round is added for the sake of evenness that would make more than `most` chunks.
    """
    fair = ceil_div(math.prod(slice_axis.length for slice_axis in slice_axes), workers)
    first = ceil_div(fewest, workers)
    tried = []
    for rounds in range(first, first + _EXTRA_ROUNDS):
        chunk_sizes, allowed = [], rounds * workers
        for slice_axis in slice_axes:
            chunk_sizes.append(slice_axis.divided(max(1, min(slice_axis.steps, allowed))))
            allowed //= slice_axis.steps
        tried.append((_busiest(chunk_sizes, workers), rounds, tuple(chunk_sizes)))
        if tried[-1][0] <= fair * _EVEN_ENOUGH or (rounds + 1) * workers > most:
            break
    return min(tried)[-1]


def _busiest(chunk_sizes: Sequence[tuple[int, ...]], workers: int) -> int:
    """The most frames that one worker gets, in whichever order idle workers take the chunks."""
    sizes = Counter([1])
    for sizes_along in chunk_sizes:
        faster, sizes = sizes, Counter()
        for length, times in Counter(sizes_along).items():
            for size, count in faster.items():
                sizes[size * length] += count * times
    tasks_each, if_all_large = ceil_div(sizes.total(), workers), 0
    for size in sorted(sizes, reverse=True):
        if_all_large += size * min(tasks_each, sizes[size])
        tasks_each -= min(tasks_each, sizes[size])
    # When the last chunk starts, no worker has done less than the one that takes it.
    frames, largest = math.prod(map(sum, chunk_sizes)), max(sizes)
    return min(if_all_large, (frames - largest) // workers + largest)
