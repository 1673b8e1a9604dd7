"""The planner. It follows what a job asks for down to the files, and puts in the stages.

Each source is visited once, after all that use it, so all that is asked of it is known. Either
the tasks that want it make it themselves, or a separate pass makes it for a stage.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from dask.utils import format_bytes

from daskproc.engine import costs
from daskproc.engine.axis_chunks import (
    AxisChunks,
    digest,
    is_repeated,
    storage_chunks_read,
    token_of,
)
from daskproc.engine.checkpoints import Checkpoints
from daskproc.engine.costs import ChunkPositions
from daskproc.engine.dask_inputs import in_chunks
from daskproc.engine.passes import Grid, Pass, Place, Read, Spec, Stage, Target
from daskproc.engine.report import JobPlan
from daskproc.engine.sharing import CommonInputs, Sharing, assign_phases
from daskproc.engine.stage_chunks import StageChunks
from daskproc.errors import BudgetError
from daskproc.settings import Resources
from daskproc.sources import Cached, DaskInput, Memory, Reduced, Source, Stored, ancestry
from daskproc.sources.picks import Box, Positions, split, union, whole
from daskproc.sources.storage_chunks import touched

# Stages may hold this share of the budget in memory. A tiny stage never goes to scratch.
_HELD_SHARE, _TINY_BYTES = 0.25, 4 << 10
# A larger result is not kept between jobs: each worker would hold a copy.
_LARGEST_CACHED_BYTES = 256 << 20
# A larger array in memory reaches other processes in chunks, and not with the steps.
_CARRIED_BYTES = 32 << 20
# A cheap source gets a stage after all if it has more readers than this, and more steps behind it.
_MOST_REPEATS = 8
# A step whose input is far larger than its result may be made in its reader's boxes if those take
# little memory, or are at most this many times the size of the chunks that suit the step.
_SMALL_WORK_BYTES, _MOST_SWELLING = 16 << 20, 4
# A job is not refused for exceeding the budget by less than starting a thread may take.
_SLACK_BYTES = 4 << 20
_ATTEMPTS = 5
# A job that can be resumed keeps a result of up to this size in scratch. Each task reads it there.
_SMALL_RESULT_BYTES = 1 << 20
# Passes are shared if that leaves at most this share of the bytes to be moved. The search for such
# a plan takes time that grows as the square of the passes, so it has a limit.
_WORTH_SHARING, _MOST_PASSES_TO_SHARE = 0.95, 500


def plan(
    targets: Sequence[Target],
    resources: Resources,
    is_open: bool = False,
    checkpoints: Checkpoints | None = None,
) -> JobPlan:
    """Plan one job for all of the targets, in chunks small enough for the budget.

    If the budget cannot hold a task for each thread, fewer threads work. `BudgetError` is raised
    only if one task does not fit. `is_open` says that the caller may compute the graph together
    with others. With `checkpoints`, stages outlast the job, and those of an earlier one are used.
    """
    smallest_plan = partial(_smallest_plan, targets, is_open, checkpoints)
    job = smallest_plan(resources, _HELD_SHARE)
    while job.budgeted_bytes > resources.memory and resources.threads > 1:
        resources = resources.with_threads(job.tasks_that_fit)
        job = smallest_plan(resources, _HELD_SHARE)
    if job.budgeted_bytes > resources.memory + _SLACK_BYTES and job.held_bytes:
        job = smallest_plan(resources, held_share=0)
    if job.budgeted_bytes > resources.memory + _SLACK_BYTES:
        raise BudgetError(
            f"{job.hungriest.title} needs {format_bytes(job.budgeted_bytes)} even on one thread, "
            f"but the budget is {format_bytes(resources.memory)}; raise daskproc.memory, or use "
            "smaller frames"
        )
    if is_open or not (1 < len(job.passes) <= _MOST_PASSES_TO_SHARE and job.moved_bytes):
        return job
    inputs = CommonInputs([root.source for target in job.targets for root in target.roots])
    # A task that does the work of several takes more memory. Up to half of the threads may give
    # way to it, if that saves as large a share of the reading.
    for threads in dict.fromkeys([resources.threads, math.ceil(resources.threads / 2)]):
        with suppress(BudgetError):
            available = resources.with_threads(threads)
            shared = smallest_plan(available, _HELD_SHARE, inputs) if inputs.exist else job
            worthwhile = min(_WORTH_SHARING, threads / resources.threads) * job.moved_bytes
            if shared.moved_bytes > worthwhile:
                break
            if shared.budgeted_bytes <= max(resources.memory, job.budgeted_bytes):
                return shared
    return job


def _smallest_plan(
    targets: Sequence[Target],
    is_open: bool,
    checkpoints: Checkpoints | None,
    resources: Resources,
    held_share: float,
    common_inputs: CommonInputs | None = None,
) -> JobPlan:
    """Shrink the chunks until the job fits the budget, or until that no longer helps.

    Given their `common_inputs`, passes are shared wherever they can be.
    """
    tried, peaks = [], []
    for _ in range(_ATTEMPTS):
        # A reduction needs every frame, so sharing a pass with one would redo a stopped job's work.
        outputs_only = checkpoints is not None
        sharing = Sharing(common_inputs, resources, outputs_only) if common_inputs else None
        job = _Planner(resources, is_open, held_share, checkpoints, sharing).plan(targets)
        # Our chunks make room for those of the caller's Dask arrays, unless those take too much.
        makes_room = job.peak_bytes - job.budgeted_bytes <= resources.memory / 2
        tried.append(job)
        peaks.append(job.peak_bytes if makes_room else job.budgeted_bytes)
        if peaks[-1] <= resources.memory or peaks[-3:] == peaks[-1:] * 3:
            break
        share = min(0.8, resources.memory / peaks[-1])
        resources = replace(resources, share=resources.share * share)
    return tried[peaks.index(min(peaks))]


class _Planner:
    def __init__(
        self,
        resources: Resources,
        is_open: bool,
        held_share: float,
        checkpoints: Checkpoints | None,
        sharing: Sharing | None,
    ) -> None:
        self.sharing = sharing
        self.resources, self.is_open, self.checkpoints = resources, is_open, checkpoints
        self.room = resources.memory * held_share
        self.passes: list[Pass] = []
        self.held = 0
        self.partly_made: list[tuple[Cached, int]] = []
        self._asked: dict[str, dict[Read, None]] = {}
        self._queue: list[tuple[int, int, Source]] = []

    def plan(self, wanted: Sequence[Target]) -> JobPlan:
        if self.sharing:
            targets = self.sharing.passes_for(wanted)
        else:
            targets = [Pass(each.title, each.grid(self.resources), each.phase) for each in wanted]
        self.passes += targets
        for target in targets:
            self._ask(target.roots)
        while self._queue:
            *_, maker = heapq.heappop(self._queue)
            self._serve(maker, list(self._asked[maker.key]))
        leaders = [each for each in self.passes if each.leader is each]
        if self.sharing:
            assign_phases(leaders)
        return JobPlan(targets, leaders, self.resources, self.held, self.partly_made)

    def _ask(self, reads: Sequence[Read]) -> None:
        for read in reads:
            maker = read.source.maker
            if all(along.longest for along in read.axes):
                if maker.key not in self._asked:
                    heapq.heappush(self._queue, (-maker.depth, len(self._asked), maker))
                self._asked.setdefault(maker.key, {})[read] = None

    def _serve(self, maker: Source, reads: list[Read]) -> None:
        if isinstance(maker, Stored):
            self._serve_stored(maker, reads)
        elif isinstance(maker, DaskInput):
            self._serve_dask_input(maker, reads)
        elif isinstance(maker, Memory):
            if self.resources.is_remote and maker.nbytes > _CARRIED_BYTES:
                chunk_positions = self._best_chunks(maker, whole(maker.shape))
                self._serve_dask_input(in_chunks(maker, costs.sizes_of(chunk_positions)), reads)
        elif isinstance(maker, Cached):
            self._serve_cached(maker, reads)
        elif maker.is_costly:
            self._serve_costly(maker, reads)
        elif maker.fixed_chunks(self.resources) or min(len(reads), maker.depth) > _MOST_REPEATS:
            self._inline(self._stage(maker, self._best_chunks(maker, _region(reads)), reads).roots)
        else:
            self._inline(reads)

    def _serve_stored(self, source: Stored, reads: list[Read]) -> None:
        """Boxes that cut across the storage chunks get a stage, which others may share."""
        regions: dict[str, list[Read]] = {}
        for read in reads:
            name = digest(*(token_of([positions]) for positions in read.region))
            regions.setdefault(name, []).append(read)
        for alike in regions.values():
            if wasteful := [read for read in alike if costs.is_wasteful(source, read)]:
                chunk_positions = costs.aligned_chunks(source, wasteful[0], self.resources)
                is_mild = all(costs.is_only_out_of_step(source, read) for read in wasteful)
                place, _ = self._place(StageChunks(chunk_positions, source.dtype), wasteful)
                if place is Place.STREAM:
                    self._stage(source, chunk_positions, wasteful)
                elif place is Place.MEMORY or not is_mild:
                    self._stage(
                        source, chunk_positions, wasteful + [r for r in alike if r not in wasteful]
                    )

    def _serve_dask_input(self, source: DaskInput, reads: list[Read]) -> None:
        """Each pass has Dask make the chunks anew, unless it would have to hold too many."""
        chunks = source.fixed_chunks(self.resources)
        stage_chunks = StageChunks(
            [split(range(sum(sizes)), sizes) for sizes in chunks], source.dtype
        )
        given, kept = Stage(source, stage_chunks, Place.STREAM, is_dask_input=True), []
        for by in dict.fromkeys(read.by for read in reads):
            of_pass = [read for read in reads if read.by is by]
            if (held := costs.held_by_stream(stage_chunks, of_pass, self.resources)) > self.room:
                kept += of_pass
            else:
                self._hold(int(held))
        direct = [read for read in reads if read not in kept]
        if kept:
            chunk_positions = self._best_chunks(source, _region(kept))
            direct += self._stage(kept[0].source, chunk_positions, kept, may_stream=False).roots
        for read in direct:
            read.stage = given

    def _serve_cached(self, source: Cached, reads: list[Read]) -> None:
        """A small result, such as a flat field, is made whole and kept once that pays."""
        # Equal sources that were unpickled are separate objects, each with a value of its own.
        recalled = [read.source.recall() for read in reads if isinstance(read.source, Cached)]
        if all(recalled):
            # In this process it is part of the idle size, but other processes each get a copy.
            self._hold(source.nbytes if self.resources.is_remote else 0)
            return
        counts = reads[0].by.grid.counts
        is_in_step = len(reads) == 1 < math.prod(counts) and not is_repeated(reads[0].axes, counts)
        if source.may_follow and is_in_step:
            self._inline(reads)
            return
        storage_chunk = source.inputs[0].making_layout.storage_chunk
        wanted = math.prod(map(touched, _region(reads), storage_chunk)) * math.prod(storage_chunk)
        pays = (
            source.elements_made + wanted >= source.size and source.nbytes <= _LARGEST_CACHED_BYTES
        )
        fits = 2 * source.nbytes <= max(_TINY_BYTES, self.room)
        # Without room, as for the flats of many scans, scratch beats making it again in each task.
        if pays and (fits or _is_remade_at_a_cost(source, reads)):
            chunk_positions = self._best_chunks(source, whole(source.shape))
            self._fill(self._stage(source, chunk_positions, reads, may_stream=False))
        else:
            self.partly_made.append((source, wanted))
            self._inline(reads)

    def _serve_costly(self, maker: Source, reads: list[Read]) -> None:
        """A costly source is never made twice. It gets a stage unless one pass reads it well."""
        wanted = [read.by.read(maker, _axes_of_maker(read)) for read in reads]
        needed = _region(wanted)
        region = tuple(
            range(maker.shape[axis]) if axis in maker.core else positions
            for axis, positions in enumerate(needed)
        )
        if isinstance(maker, Reduced) and self._serve_reduction(maker, region, reads):
            return
        # Separate graphs call a function only once for each frame if they have equal tasks for it.
        is_common = self.is_open and maker.making_layout.is_indivisible
        begun = self.checkpoints and self.checkpoints.begun_in(maker, needed)
        if begun or is_common or len(set(wanted)) > 1 or not self._suits(wanted[0], reads, region):
            # Chunks suit the work on whole frames, but the stage keeps only what is read of those.
            chunk_positions = begun or [
                [needed[axis]] if axis in maker.core else along
                for axis, along in enumerate(self._best_chunks(maker, region))
            ]
            filling = self._stage(maker, chunk_positions, reads, not begun, is_common, is_step=True)
            filling.is_common = is_common
            self._fill(filling)
        else:
            self._inline(reads)

    def _serve_reduction(self, source: Reduced, region: Box, reads: list[Read]) -> bool:
        """Plan a reduction that shares a pass or takes rounds. Say whether it is such a one."""
        in_rounds, shared = costs.chunks_for_rounds(source, region, self.resources), None
        if self.sharing:
            suits = not in_rounds and len(reads) == 1 and self._suits(reads[0], reads, region)
            shared = self.sharing.chunks_to_share(source, region, [r.by for r in reads], suits)
        if (chunk_positions := shared or in_rounds) is None:
            return False
        kept = [[region[0]], *(chunk_positions[axis] for axis in source.kept)]
        if all(len(chunk_positions[axis]) == 1 for axis in source.reduction.axes):
            self._fill(self._stage(source, kept, reads, may_stream=False))
        else:
            root = source, tuple(range(source.ndim))
            stages, phase = self._add_stages([root], kept, reads, may_stream=not shared)
            self._add_rounds(source, chunk_positions, stages, phase, is_shared=bool(shared))
        return True

    def _fill(self, filling: Pass) -> None:
        """Plan the reads of a pass that fills stages, unless an earlier job has filled them."""
        if not filling.is_done:
            if self.sharing:
                self.sharing.add(filling)
            self._inline(filling.roots)

    def _suits(self, wanted: Read, reads: list[Read], region: Box) -> bool:
        """Whether a costly step can be made in its reader's boxes, with no stage between them."""
        maker, grid = wanted.source, wanted.by.grid
        axes = [along for axis, along in enumerate(wanted.axes) if axis not in maker.core]
        size = math.prod(len(along.region) for along in axes)
        if (
            is_repeated(axes, grid.counts)
            or storage_chunks_read(axes, [1] * len(axes), grid.counts) > size
        ):
            return False
        frame_size = math.prod(maker.shape[axis] for axis in maker.core)
        made = math.prod(along.longest for along in axes) * frame_size
        work, room = made * maker.making_layout.working_bytes, self.resources.task_memory / 2
        is_small = work <= min(_SMALL_WORK_BYTES, room)
        shrinks = made > wanted.largest or any(read.source.shrinks for read in (wanted, *reads))
        may_swell = shrinks and not is_small
        may_idle = maker.making_layout.is_indivisible and grid.tasks < self.resources.slots
        if not (may_swell or may_idle):
            return True
        chunks = costs.sizes_of(self._best_chunks(maker, region))
        most = math.prod(map(max, chunks)) * (_MOST_SWELLING if work <= 2 * room else 1)
        is_swollen = may_swell and made > most
        return not (is_swollen or (may_idle and grid.tasks < math.prod(map(len, chunks))))

    def _add_rounds(
        self,
        source: Reduced,
        chunk_positions: ChunkPositions,
        stages: list[Stage],
        phase: int,
        is_shared: bool,
    ) -> None:
        """Add a pass over these chunks of the input for each round. The last fills the `stages`."""
        rounds = source.reduction.rounds(costs.sizes_of(chunk_positions), self.resources)
        roots = [(given, _broadcast(given, source.inputs[0])) for given in source.inputs]
        total_bytes = 0
        if self.sharing and is_shared:
            total_bytes = self.sharing.running_total_bytes(source, chunk_positions)
        later = None
        for back, step in enumerate(reversed(rounds)):
            grid = Grid(roots, chunk_positions, nbytes=total_bytes or step.nbytes)
            this_round = Pass(source.title, grid, phase + back)
            this_round.round, this_round.reduced = step, source
            this_round.has_running_total = bool(total_bytes)
            if later is None:
                this_round.stages = stages
            else:
                later.earlier, this_round.precedes = this_round, [later]
            if self.sharing:
                self.sharing.add(this_round)
            self.passes.append(later := this_round)
            self._ask(this_round.roots)

    def _inline(self, reads: Sequence[Read]) -> None:
        """Let the tasks that need these reads compute them, and plan the inputs in turn."""
        for read in reads:
            if read.inputs:
                continue
            for number, source in enumerate(read.source.inputs):
                read.inputs.append(read.by.read(source, read.axes_of_input(number)))
            if read.source.maker is read.source:
                self._ask(read.inputs)
            else:
                self._inline(read.inputs)

    def _stage(
        self,
        maker: Source,
        chunk_positions: ChunkPositions,
        reads: list[Read],
        may_stream: bool = True,
        with_all_outputs: bool = False,
        is_step: bool = False,
    ) -> Pass:
        """Serve `reads` from stages. Give the pass that fills them, in these chunks."""
        outputs = {read.source.key: read.source for read in reads}
        if with_all_outputs:
            outputs = {source.key: source for source in maker.outputs}
        roots = []
        for key, source in outputs.items():
            its_reads = [read for read in reads if read.source.key == key]
            spec: list[int | Positions] = list(range(source.ndim))
            if source.maker.key == maker.key != source.key:
                spec = list(whole(source.shape) if with_all_outputs else _region(its_reads))
                for loop, follow in enumerate(source.follows[0]):
                    spec[follow.axes[0]] = loop
            roots.append((source, tuple(spec)))
        stages, phase = self._add_stages(
            roots, chunk_positions, reads, may_stream, maker if is_step else None
        )
        self.passes.append(fill := Pass(maker.title, Grid(roots, chunk_positions), phase))
        fill.stages, fill.maker = stages, maker if is_step else None
        return fill

    def _add_stages(
        self,
        roots: list[tuple[Source, Spec]],
        chunk_positions: ChunkPositions,
        reads: list[Read],
        may_stream: bool,
        step: Source | None = None,
    ) -> tuple[list[Stage], int]:
        """The stages for those of `roots` that are read, and the phase in which to fill them.

        `step` is their maker, if they are the results of a costly step.
        """
        wanted = [
            (source, [chunk_positions[a] if isinstance(a, int) else [a] for a in spec], its_reads)
            for source, spec in roots
            if (its_reads := [read for read in reads if read.source.key == source.key])
        ]
        staged = [
            (s, StageChunks(its_positions, s.dtype), its_reads)
            for s, its_positions, its_reads in wanted
        ]
        may_stream &= len({read.by for read in reads}) == 1 and all(
            self._place(stage_chunks, its_reads)[0] is Place.STREAM
            for _, stage_chunks, its_reads in staged
        )
        stages, phase = [], 0
        for source, stage_chunks, its_reads in staged:
            place, held = self._place(stage_chunks, its_reads, may_stream)
            is_small = isinstance(source, Cached) and source.nbytes <= _SMALL_RESULT_BYTES
            keeper = (
                self.checkpoints if self.checkpoints and self.checkpoints.covers(source) else None
            )
            if keeper and place is Place.MEMORY and (step or is_small):
                place, held = Place.SCRATCH, 0  # Scratch outlasts a kill.
            if place is Place.SCRATCH and (
                halfway := costs.halfway_chunks(stage_chunks, its_reads)
            ):
                its_reads = self._stage(source, halfway, its_reads, may_stream=False).roots
            stages.append(Stage(source, stage_chunks, place))
            self._hold(held)
            if place is Place.SCRATCH and stage_chunks.counts:
                stage_chunks.lay_out_for(
                    max(its_reads, key=lambda read: costs.overlap_count(stage_chunks, [read])).axes
                )
            if keeper and place is Place.SCRATCH:
                stages[-1] = keeper.kept(stages[-1], step)
            for read in its_reads:
                read.stage = stages[-1]
                stages[-1].readers.append(read.by)
                phase = max(phase, read.by.phase + (place is not Place.STREAM))
            if self.sharing:
                self.sharing.note_stage(source, stages[-1].readers)
        return stages, phase

    def _place(
        self, stage_chunks: StageChunks, reads: list[Read], may_stream: bool = True
    ) -> tuple[Place, int]:
        """Where to keep a stage, and the memory that it holds there."""
        if may_stream:
            streamed = costs.held_by_stream(stage_chunks, reads, self.resources)
            if self.resources.is_remote or self.is_open:
                # The scheduler gives tasks to the idle threads too, and each holds on to a chunk.
                streamed += self.resources.idle_threads * stage_chunks.largest_chunk_bytes
            if streamed <= self.room:
                return Place.STREAM, int(streamed)
        # The chunks are held first, and then also one array of them all.
        held = stage_chunks.nbytes * min(2, math.prod(stage_chunks.counts))
        if held <= max(self.room, _TINY_BYTES) or stage_chunks.dtype.hasobject:
            return Place.MEMORY, held
        return Place.SCRATCH, 0

    def _hold(self, nbytes: int) -> None:
        self.held += nbytes
        self.room = max(0, self.room - nbytes)

    def _best_chunks(self, source: Source, region: Box) -> ChunkPositions:
        return costs.best_chunks(source, region, self.resources, source.making_layout)


def _region(reads: Sequence[Read]) -> Box:
    return tuple(map(union, zip(*(read.region for read in reads), strict=True)))


def _is_remade_at_a_cost(source: Source, reads: Sequence[Read]) -> bool:
    is_remade = any(is_repeated(read.axes, read.by.grid.counts) for read in reads)
    return is_remade and any(earlier.is_costly for earlier in ancestry([source]))


def _axes_of_maker(read: Read) -> tuple[AxisChunks, ...]:
    return read.axes if read.source.maker is read.source else read.axes_of_input(0)


def _broadcast(source: Source, full: Source) -> Spec:
    pairs = enumerate(zip(source.shape, full.shape, strict=True))
    return tuple(axis if size == length else range(size) for axis, (size, length) in pairs)
