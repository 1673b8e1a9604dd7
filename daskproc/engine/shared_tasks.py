"""The tasks of a shared pass: which of them does what for each member, and in which order."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dask.task_spec import List, Task, TaskRef

from daskproc.engine import work
from daskproc.engine.axis_chunks import Index
from daskproc.engine.passes import Pass
from daskproc.engine.task_inputs import Key
from daskproc.sources.picks import Box

# One result of a task: whose it is, and of which chunk or, for a reduction, of which group.
Result = tuple[Pass, Index]
_LAST = -1  # the place of what a leader has written for a whole run of chunks


class SharedTasks:
    """Each task gives a list of results.

    If a member has a running total, the tasks form one chain for each thread. A task then starts
    from the totals of the one before it, so no more totals are in memory than there are threads.
    """

    def __init__(self, leader: Pass, threads: int) -> None:
        self.leader = leader
        self.is_chained = any(member.has_running_total for member in leader.members)
        self._chunks = leader.grid.boxes_by_task()
        self._places: dict[Index, dict[Result, int]] = {at: {} for at in self._chunks}
        self._uses = {
            at: [self._uses_of(index, self._places[at]) for index, _ in chunks]
            for at, chunks in self._chunks.items()
        }
        needed = [at for at in self._chunks if self._places[at] or self._writes_run(at)]
        self._places = {at: self._places[at] for at in needed}
        self._previous = (
            dict(zip(needed[threads:], needed, strict=False)) if self.is_chained else {}
        )

    def results_of(self, member: Pass) -> dict[Index, list[tuple[Index, int]]]:
        """For each chunk or group of a member, the tasks with its results, and their places."""
        if member.grid.runs is not None:
            return {at: [(at, _LAST)] for at in self._places if self._writes_run(at)}
        following = {earlier: later for later, earlier in self._previous.items()}
        found: dict[Index, list[tuple[Index, int]]] = {}
        for at, places in self._places.items():
            for (owner, key), place in places.items():
                is_carried_on = at in following and (owner, key) in self._places[following[at]]
                if owner is member and not is_carried_on:
                    found.setdefault(key, []).append((at, place))
        return found

    def tasks(
        self,
        name: str,
        read: Callable[[Sequence[Box], Sequence[Index]], Task],
        consumer: Callable[[Pass, Index], Task],
        takers: Mapping[Key, Sequence[Key]],
    ) -> dict[Index, Task]:
        """The tasks of the layer `name`. `takers` has the tasks that use the results of each."""
        tasks = {}
        for at, places in self._places.items():
            indices, boxes = zip(*self._chunks[at], strict=True)
            totals: list[Any] = [None] * len(places)
            awaited: Sequence[Key] = ()
            if (previous := self._previous.get(at)) is not None:
                for result in places.keys() & self._places[previous].keys():
                    earlier = TaskRef((name, *previous)), self._places[previous][result]
                    totals[places[result]] = Task(None, operator.getitem, *earlier)
                # Threads that only followed the chains would let the other results pile up.
                awaited = takers.get((name, *previous), ())
            tasks[at] = Task(
                None,
                work.share,
                read(list(boxes), indices),
                self._uses[at],
                List(*itertools.starmap(consumer, places)),
                List(*totals),
                consumer(self.leader, at) if self._writes_run(at) else None,
                len(self.leader.roots),
                List(*map(TaskRef, awaited)),
            )
        return tasks

    def _writes_run(self, at: Index) -> bool:
        return self.leader.grid.runs is not None and at not in self.leader.grid.skipped

    def _uses_of(self, leaders_index: Index, places: dict[Result, int]) -> list[work.Use]:
        """What the members do with one chunk. Each result that is new gets the next place."""
        uses, stop = [], 0
        for member in self.leader.members:
            start, stop = stop, stop + len(member.roots)
            index = tuple(0 if loop is None else leaders_index[loop] for loop in member.loops)
            if member.grid.runs is None and index not in member.grid.skipped:
                key = member.group_of(index) if member.round else index
                place = places.setdefault((member, key), len(places))
                pairs = zip(member.grid.chunk_positions, index, strict=True)
                box = tuple(along[number] for along, number in pairs)
                uses.append(work.Use(place, slice(start, stop), index, box))
        return uses
