"""Which results of other tasks each task of a pass waits for."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from dask.task_spec import Task, TaskRef

from daskproc.engine.axis_chunks import Index
from daskproc.engine.passes import Pass, Place, Read, Stage

Key = Any


class TaskInputs:
    """The results of other tasks that each task of a pass reads from."""

    def __init__(
        self, by: Pass, names: Mapping[Stage, str], filled: Mapping[Stage, str], gate: str | None
    ) -> None:
        self.by, self.names, self.filled, self.gate = by, names, filled, gate
        # For each streamed read: along each axis, the stage's chunks that each box meets.
        self.streams = {
            read: [
                {
                    number: stage_axis.chunks_with(positions)
                    for number, positions in along.positions.items()
                }
                for stage_axis, along in zip(read.stage.chunks.axes, read.axes, strict=True)
            ]
            for read in by.reads.values()
            if read.stage and read.stage.place is Place.STREAM
        }

    def task(self, function: Any, steps: TaskRef, boxes: Any, indices: Iterable[Index]) -> Task:
        """A task that calls a method of `Program` for `boxes`, which have these `indices`."""
        # Each task waits for the gate itself. Behind a task of its own for each pass, Dask's
        # threads would read all of one stream before they began the one that goes with it.
        needed: dict[Key, None] = {self.gate: None} if self.gate else {}
        for index in indices:
            for read in self.by.reads_of(index):
                if read.stage:
                    needed.update(dict.fromkeys(self._keys(read, read.stage, index)))
        return Task(None, function, steps, boxes, list(needed), *map(TaskRef, needed))

    def _keys(self, read: Read, stage: Stage, index: Index) -> Iterable[Key]:
        name = self.names[stage]
        if stage.place is Place.SCRATCH:
            # If a worker dies after scratch has gone, a pass that runs again has it filled again.
            return name, self.filled[stage]
        if stage.place is Place.MEMORY:
            return [(name, *[0] * len(read.axes))]
        pairs = zip(read.axes, self.streams[read], strict=True)
        return itertools.product(
            [name], *(met.get(along.number(index), ()) for along, met in pairs)
        )
