"""Getting the values of sources, as NumPy arrays or as Dask arrays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import dask
import dask.array as da
import dask.local
import numpy as np

from daskproc.engine import costs, progress, scratch
from daskproc.engine.graph import Graph
from daskproc.engine.passes import Grid, Pass, Target
from daskproc.engine.planner import plan
from daskproc.engine.program import Program
from daskproc.engine.report import JobPlan
from daskproc.engine.stage_chunks import StageChunks
from daskproc.engine.work import join
from daskproc.errors import BudgetError
from daskproc.settings import Resources, local_resources, require_memory, resources
from daskproc.settings.schedulers import active_client, on_threads, scheduler
from daskproc.sources import Block, DaskInput, Reduced, Source, Stored, ancestry
from daskproc.sources.picks import whole

if TYPE_CHECKING:
    from daskproc.engine.jobs import Job

# A job within these limits, in bytes and in frames for a user's function, needs no scheduler.
_SMALL_BYTES, _FEW_FRAMES = 16 << 20, 16
_is_inside_a_task = ContextVar("is inside a task", default=False)


@contextmanager
def in_this_thread() -> Iterator[None]:
    """Compute without a scheduler, for code that itself runs in a task."""
    token = _is_inside_a_task.set(True)
    try:
        yield
    finally:
        _is_inside_a_task.reset(token)


def in_best_chunks(source: Source) -> Target:
    """All of `source`, in the chunks that suit it best."""

    def grid(available: Resources) -> Grid:
        maker = source.maker
        if not source.size:
            return Grid.of(source, tuple((size,) for size in source.shape))
        region = whole(maker.shape)
        if isinstance(maker, Reduced) and (
            chunk_positions := costs.chunks_for_rounds(maker, region, available)
        ):
            chunk_positions = [[region[0]], *(chunk_positions[axis] for axis in maker.kept)]
        else:
            chunk_positions = costs.best_chunks(maker, region, available, maker.making_layout)
        chunks: list[tuple[int, ...]] = [(size,) for size in source.shape]
        for loop, sizes in enumerate(costs.sizes_of(chunk_positions)):
            chunks[loop if maker is source else source.follows[0][loop].axes[0]] = sizes
        return replace(Grid.of(source, tuple(chunks)), unit=(1,) * source.ndim)

    return Target("the result", grid)


def to_dask(job: JobPlan, are_masked: Sequence[bool]) -> list[da.Array]:
    """Each target of a plan as a Dask array."""
    graph, arrays = Graph(job), []
    scratch.watch_local_schedulers(graph.tasks_of_folders)
    for target, is_masked in zip(job.targets, are_masked, strict=True):
        source, chunks = target.grid.roots[0][0], costs.sizes_of(target.grid.chunk_positions)
        meta = (np.ma.empty if is_masked else np.empty)((0,) * source.ndim, source.dtype)
        arrays.append(da.Array(graph.high_level(), graph.results[target], chunks, meta=meta))
    return arrays


def compute(
    sources: Sequence[Source],
    label: str | None = None,
    *,
    report: progress.Report | None = None,
    is_one_frame: bool = False,
    **options: Any,
) -> list[Block]:
    """The values of each source, from one job. A `label` asks for a progress bar.

    The `options` are those of `dask.compute`.
    """
    require_room_for(sources)
    targets = [in_best_chunks(source) for source in sources]
    with scheduled_by(options):
        job, get = _where_to_run(targets, sources, is_one_frame, "scheduler" in options)
    options.pop("scheduler", None)
    is_one_task = len(job.targets) == len(job.passes) == job.tasks == 1
    if get is dask.local.get_sync and is_one_task and not job.has_dask_inputs:
        (target,) = job.targets
        chunks = [Program(target, {}).read(next(target.grid.boxes())[1])]
        _count_what_was_made(job)
    else:
        graph = Graph(job)
        keys = list(map(graph.chunk_keys, job.targets))
        with ExitStack() as stack:
            report = stack.enter_context(progress.bar(label)) if label else report
            tasks = graph.tasks([*keys, *graph.cached])
            chunks = run_graph(get, graph, tasks, keys, report, options)
    return list(map(assembled, job.targets, chunks))


def require_room_for(results: Sequence[Source]) -> None:
    nbytes = sum(source.nbytes for source in results)
    require_memory(nbytes, "the result", "save it to a file, or compute a part of it")


def scheduled_by(options: Mapping[str, Any]) -> Any:
    """A context in which `resources` describes what these options of `dask.compute` choose."""
    return dask.config.set({k: options[k] for k in ("scheduler", "num_workers") if options.get(k)})


def assembled(target: Pass, chunks: Sequence[Block]) -> Block:
    """A result from its chunks. The caller may change it, so it is no view of anything kept."""
    source, block = target.roots[0].source, chunks[0]
    if source.size:
        block = join(StageChunks(target.grid.chunk_positions, source.dtype), chunks)
    return block if block.base is None and block.flags.c_contiguous else block.copy()


def _where_to_run(
    targets: list[Target], sources: Sequence[Source], is_one_frame: bool, is_chosen: bool
) -> tuple[JobPlan, Any]:
    """A plan, and its scheduler. A little work needs none, and data in memory needs no cluster."""
    available, job = local_resources(), None
    if _is_inside_a_task.get():
        return plan(targets, replace(available, threads=1)), dask.local.get_sync
    with suppress(BudgetError):  # a cluster's workers may have the room
        job = None if is_chosen else plan(targets, replace(available, threads=1))
    if job and not job.has_dask_inputs:
        if _is_small(job) or (is_one_frame and job.tasks == 1):
            return job, dask.local.get_sync
        is_here = not any(
            isinstance(source, Stored | DaskInput) or source.layout.is_computed
            for source in ancestry(sources)
        )
        if is_here if active_client() else is_one_frame:
            return plan(targets, available), partial(on_threads, num_workers=available.threads)
    return plan(targets, resources(wait=True)), scheduler()


def _is_small(job: JobPlan) -> bool:
    handled = frames = 0
    for read in job.reads():
        tasks = read.by.grid.tasks
        handled += tasks * read.largest * read.source.itemsize * (not read.inputs)
        frames += tasks * read.largest * read.source.making_layout.is_indivisible
    return max(handled, job.read_bytes) <= _SMALL_BYTES and frames <= _FEW_FRAMES


def run_graph(
    get: Any,
    graph: Graph | Job,
    tasks: Mapping[Any, Any],
    keys: list[Any],
    report: progress.Report | None,
    options: Mapping[str, Any],
) -> Any:
    available = graph.plan.resources
    if available.idle_threads and not available.is_remote:
        options = {**options, "num_workers": available.threads}
    results, values = progress.run(get, tasks, [keys, list(graph.cached)], report, **options)
    for source, value in zip(graph.cached.values(), values, strict=True):
        source.keep(value)
    _count_what_was_made(graph.plan)
    return results


def _count_what_was_made(job: JobPlan) -> None:
    for source, size in job.partly_made:
        source.elements_made += size
