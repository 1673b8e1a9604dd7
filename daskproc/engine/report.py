"""A job's plan: its passes, and what they cost in all."""

from __future__ import annotations

import bisect
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from dask.utils import format_bytes

from daskproc.display import Displayed, Summary
from daskproc.engine.axis_chunks import storage_chunks_read
from daskproc.engine.passes import Pass, Place, Read, Stage
from daskproc.settings import Resources
from daskproc.sources import Cached, Reduced, Stored

_MOST_ROWS = 40


@dataclass(frozen=True, repr=False)
class JobPlan(Displayed):
    """The stages of a job, and what they cost in all.

    `Job.plan` gives one. Print it to see the stages and these figures as a table.

    Attributes
    ----------
    tasks : int
        The number of tasks in all stages.
    read_bytes : int
        How much is read from files, in bytes after decoding.
    scratch_bytes : int
        The temporary disk space that is needed, in bytes.
    peak_bytes : int
        The most memory that one process will use beyond its idle size, in bytes.

    Methods
    -------
    to_dict
        Convert the figures to plain values.
    """

    targets: list[Pass]
    # The targets come first, and each pass before those whose stages it reads. A pass that has
    # joined another is not listed.
    passes: list[Pass]
    resources: Resources
    held_bytes: int
    partly_made: list[tuple[Cached, int]]  # not kept yet, and how many elements the job makes

    @cached_property
    def in_order(self) -> list[Pass]:
        return sorted(self.passes, key=lambda each: each.phase)[::-1]

    @cached_property
    def budgeted_bytes(self) -> int:
        """The peak that the budget limits. It leaves out making the caller's Dask arrays."""
        return self.held_bytes + self._running_bytes(self.resources.threads)

    @cached_property
    def peak_bytes(self) -> int:
        threads = self.resources.threads + self.resources.idle_threads
        return self.budgeted_bytes + max(
            min(threads, each.grid.tasks) * each.dask_input_bytes() for each in self.passes
        )

    @property
    def hungriest(self) -> Pass:
        return max(self._task_bytes, key=self._task_bytes.__getitem__)

    @property
    def tasks_that_fit(self) -> int:
        """How many of its tasks the budget holds at once, beside what the stages keep."""
        room = self.resources.memory - self.held_bytes
        counts = range(1, self.resources.threads + 1)
        return bisect.bisect_right(counts, room, key=self._running_bytes)

    @cached_property
    def read_bytes(self) -> int:
        """What is read from files, as it is once decoded."""
        return round(sum(map(_read_bytes, self.reads())))

    @property
    def scratch_bytes(self) -> int:
        return sum(member.scratch_bytes for each in self.passes for member in each.members)

    @property
    def moved_bytes(self) -> float:
        """All that is read or written before it reaches an output. Plans are compared by it."""
        from_stages = sum(
            storage_chunks_read(read.axes, (1,) * len(read.axes), read.by.grid.counts)
            * read.source.itemsize
            for read in self.reads()
            if read.stage and (read.stage.is_dask_input or read.stage.place is Place.SCRATCH)
        )
        return self.read_bytes + self.scratch_bytes + from_stages

    @property
    def tasks(self) -> int:
        return sum(each.grid.tasks for each in self.passes)

    @property
    def route(self) -> str:
        """How the data gets into its final chunks. Of several ways, this names the slowest."""
        if self.scratch_bytes:
            return "scratch"
        is_regrouped = any(
            read.stage.chunks.counts != tuple(len(along.positions) for along in read.axes)
            for read in self.reads()
            if read.stage and not read.by.phase and not isinstance(read.source, Cached | Reduced)
        )
        return "a rechunk in memory" if is_regrouped else "direct reads"

    @property
    def has_dask_inputs(self) -> bool:
        return any(read.stage and read.stage.is_dask_input for read in self.reads())

    def reads(self) -> Iterator[Read]:
        return (read for each in self.passes for read in each.reads.values())

    def stages(self) -> Iterator[Stage]:
        return (stage for each in self.passes for member in each.members for stage in member.stages)

    def to_dict(self) -> dict[str, object]:
        """Convert the figures to plain values for JSON.

        Returns
        -------
        dict
            The attributes under their names, a line of text for each of the "stages", and the job's
            "budget_bytes", "workers" and "idle_threads".
        """
        totals = ("tasks", "read_bytes", "scratch_bytes", "peak_bytes")
        return {
            "stages": [_described(each) for each in self.in_order],
            **{name: getattr(self, name) for name in totals},
            "budget_bytes": self.resources.memory,
            "workers": self.resources.slots,
            "idle_threads": self.resources.idle_threads,
        }

    @cached_property
    def _task_bytes(self) -> dict[Pass, int]:
        return {each: each.task_bytes() for each in self.passes}

    def _running_bytes(self, threads: int) -> int:
        """The memory of the largest tasks that can run together. Passes of one phase may mix."""
        busy_threads: Counter[int] = Counter()
        phase_bytes: Counter[int] = Counter()
        for each in sorted(self.passes, key=self._task_bytes.__getitem__, reverse=True):
            running = min(each.grid.tasks, threads - busy_threads[each.phase])
            busy_threads[each.phase] += running
            phase_bytes[each.phase] += running * self._task_bytes[each]
        return max(phase_bytes.values())

    def _summary(self) -> Summary:
        steps = [_described(each) for each in self.in_order[:_MOST_ROWS]]
        if len(self.passes) > _MOST_ROWS:
            steps.append(f"and {len(self.passes) - _MOST_ROWS} more")
        memory = format_bytes(self.peak_bytes), format_bytes(self.resources.memory)
        rows = {
            "stages": "\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1)),
            "bytes read": format_bytes(self.read_bytes),
            "scratch": format_bytes(self.scratch_bytes),
            "peak memory": " of ".join(memory),
        }
        if idle := self.resources.idle_threads:
            rows["idle threads"] = f"{idle} in each process, to stay within the budget"
        return Summary(f"Plan of {self.tasks} tasks for {self.resources.slots} workers", rows)


def _read_bytes(read: Read) -> float:
    if read.stage or not isinstance(read.source, Stored):
        return 0
    storage_chunk = read.source.layout.storage_chunk
    count = storage_chunks_read(read.axes, storage_chunk, read.by.grid.counts)
    return count * math.prod(storage_chunk) * read.source.itemsize


def _described(this_pass: Pass) -> str:
    facts = [f"{this_pass.grid.tasks} task{'s' * (this_pass.grid.tasks != 1)}"]
    for member in this_pass.members:
        facts += [f"{format_bytes(s.chunks.nbytes)} {s.place.value}" for s in member.stages]
        if member.round_scratch_bytes:
            facts.append(f"{format_bytes(member.round_scratch_bytes)} {Place.SCRATCH.value}")
    titles = dict.fromkeys(member.title for member in this_pass.members)
    return f"{' + '.join(titles)}: {', '.join(facts)}"
