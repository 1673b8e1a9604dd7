"""A job: outputs that are planned together, and then written together."""

from __future__ import annotations

import itertools
import os
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import dask.array as da
from dask.delayed import Delayed
from dask.task_spec import List, Task, TaskRef

from daskproc.display import Displayed, Summary
from daskproc.engine import progress, scratch
from daskproc.engine.checkpoints import Checkpoints
from daskproc.engine.graph import Graph
from daskproc.engine.passes import Grid, Target
from daskproc.engine.planner import plan
from daskproc.engine.report import JobPlan
from daskproc.engine.running import (
    assembled,
    in_best_chunks,
    require_room_for,
    run_graph,
    scheduled_by,
)
from daskproc.engine.sinks import Output
from daskproc.errors import ArgumentError, BudgetError
from daskproc.places import Url
from daskproc.settings import Resources, resources, schedulers
from daskproc.sources import Source, input_files
from daskproc.storage import Protected

if TYPE_CHECKING:
    from distributed import Client


class Job(Displayed, Delayed):
    """Outputs that are planned, and not yet written.

    `save`, `save_all` and `write_records` give one with ``compute=False``. It is a
    `dask.delayed.Delayed`, so `dask.compute` accepts it too.

    Attributes
    ----------
    plan : JobPlan
        The stages of the job, and the memory and scratch space that it will take.
    """

    __slots__ = ("_finish", "_is_due", "_keys", "_label", "cached", "outputs", "plan")
    # `dask.compute` keeps the order of its arguments only among those with the same optimizer.
    __dask_optimize__ = staticmethod(da.Array.__dask_optimize__)

    def __init__(
        self,
        outputs: Sequence[Output],
        label: str,
        finish: Callable[..., Any],
        is_due: bool,
        sources: Sequence[Source] = (),
        available: Resources | None = None,
    ) -> None:
        """Plan the `outputs`, and the values of any further `sources`.

        `finish` makes the result from a list of what the sinks publish, followed by those values.
        A job that `is_due` is about to run.
        """
        _require_separate_places(outputs)
        self.outputs, self._label, self._finish, self._is_due = outputs, label, finish, is_due
        self.plan, checkpoints = _planned(outputs, sources, available or resources(wait=is_due))
        targets = iter(self.plan.targets)
        written, wanted = [next(targets) for _ in outputs], [next(targets) for _ in sources]
        sinks = {
            target: (output.sink, [next(targets) for _ in output.known])
            for target, output in zip(written, outputs, strict=True)
        }
        graph = Graph(self.plan, sinks, checkpoints)
        commits = [graph.results[target] for target in written]
        known = [[graph.chunk_keys(target)[0] for target in each] for _, each in sinks.values()]
        self._keys = [commits, known, list(map(graph.chunk_keys, wanted))]
        self.cached = graph.cached
        key = f"outputs-{uuid.uuid4().hex}"
        tasks = graph.tasks([*self._keys, *self.cached])
        tasks[key] = Task(key, finish, List(*map(TaskRef, commits)))
        if not is_due:
            scratch.watch_local_schedulers(tasks)
        super().__init__(key, tasks)  # type: ignore[no-untyped-call]

    @classmethod
    def of_all(
        cls,
        jobs: Sequence[Job],
        sources: Sequence[Source],
        more_inputs: Iterable[str],
        options: Mapping[str, Any],
    ) -> Job:
        """One job for several, and for some sources. It gives a list of results for each kind.

        It is about to be computed with these `options` of `dask.compute`.
        """
        require_room_for(sources)
        outputs = [output for job in jobs for output in renewed(job.outputs) or job.outputs]
        names = [*more_inputs, *input_files(sources)]
        inputs = Protected(names, *(output.inputs for output in outputs))
        for output in outputs:
            if not output.is_finished:
                output.destination.refuse_inputs(inputs)
        finish = partial(_results_of_each, [(job._finish, len(job.outputs)) for job in jobs])
        with scheduled_by(options):
            return cls(outputs, "Computing", finish, True, sources)

    def compute(self, scheduler: str | Client | None = None, **options: Any) -> Any:
        """Write the outputs.

        Parameters
        ----------
        scheduler : str or distributed.Client, optional
            Where to compute, as for `dask.compute`. By default, on the active client or on threads.
        **options : object
            Further options of `dask.compute`, such as `num_workers`.

        Returns
        -------
        object
            What the call that made the job would have returned with ``compute=True``.
        """
        if not self._is_due:
            with scheduled_by({"scheduler": scheduler, **options}):
                job = self._as_of_now()
            if job is not self:
                return job.compute(scheduler, **options)
        get = schedulers.scheduler(scheduler)
        tasks = {key: task for key, task in self.dask.items() if key != self.key}
        with ExitStack() as stack:
            for output in self.outputs:
                stack.enter_context(output.sink.guard())
            report = stack.enter_context(progress.bar(self._label))
            published, known, chunks = run_graph(get, self, tasks, self._keys, report, options)
        for output, values in zip(self.outputs, known, strict=True):
            if output.remember:
                output.remember(*values)
        wanted = self.plan.targets[len(self.outputs) :]
        return self._finish([*published, *map(assembled, wanted, chunks)])

    def _as_of_now(self) -> Job:
        """This job, or a new plan of it if its inputs or its workers have changed since."""
        then, now = self.plan.resources, resources(wait=True)
        is_alike = (then.is_remote, then.processes) == (now.is_remote, now.processes)
        fits = self.plan.budgeted_bytes <= now.memory or then.memory <= now.memory
        outputs = renewed(self.outputs)
        if not outputs and is_alike and fits and now.threads <= then.threads + then.idle_threads:
            return self
        if then.is_remote == now.is_remote:  # the budget under which it was made still holds
            now = replace(now, memory=min(then.memory, now.memory))
        return Job(outputs or self.outputs, self._label, self._finish, True, available=now)

    def _summary(self) -> Summary:
        rows = {"tasks": f"{self.plan.tasks}, for {self.plan.resources.slots} workers"}
        return Summary("A planned job, which compute() runs", {**rows, **self.plan._summary().rows})

    def __reduce__(self) -> tuple[Any, ...]:
        return Delayed, (self.key, self.dask)


def renewed(outputs: Sequence[Output]) -> list[Output] | None:
    """The outputs as they are now, if any input has changed since they were planned."""
    fresh = [output.renewed and output.renewed() for output in outputs]
    return [new or old for new, old in zip(fresh, outputs, strict=True)] if any(fresh) else None


def _require_separate_places(outputs: Sequence[Output]) -> None:
    places = [output.destination.place for output in outputs]
    paths = [PurePosixPath(p) if isinstance(p, Url) else Path(os.path.realpath(p)) for p in places]
    in_order = sorted(zip(paths, map(str, places), strict=True), key=lambda pair: pair[0].parts)
    for (outer, outer_name), (inner, inner_name) in itertools.pairwise(in_order):
        if type(inner) is type(outer) and inner.is_relative_to(outer):
            raise ArgumentError(
                f"{inner_name} and {outer_name} cannot both be saved; choose other names"
            )


def _results_of_each(
    jobs: Sequence[tuple[Callable[..., Any], int]], results: list[Any]
) -> tuple[list[Any], list[Any]]:
    """What each job makes of its number of the `results`, and the results that are left."""
    left = iter(results)
    return [finish(list(itertools.islice(left, count))) for finish, count in jobs], list(left)


def _planned(
    outputs: Sequence[Output], sources: Sequence[Source], available: Resources
) -> tuple[JobPlan, Checkpoints | None]:
    targets = [*(output.target for output in outputs), *map(in_best_chunks, sources)]
    targets += [_in_one_task(source) for output in outputs for source in output.known]
    folder = next((output.checkpoints for output in outputs if output.checkpoints), None)
    if folder is None:
        return plan(targets, available), None
    checkpoints = Checkpoints(folder)
    try:
        return plan(targets, available, checkpoints=checkpoints), checkpoints
    except BudgetError:
        checkpoints.adopts = False
        return plan(targets, available, checkpoints=checkpoints), checkpoints


def _in_one_task(source: Source) -> Target:
    grid = Grid.of(source, tuple((size,) for size in source.shape))
    return Target(source.title, lambda _: grid, phase=1)
