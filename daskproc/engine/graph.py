"""The one graph builder: from a plan to Dask's tasks.

Dask starts any task whose inputs are there, and keeps its result until the last reader has run. So
every read of a phase waits for one gate, which opens when all that the phase needs is ready.
"""

from __future__ import annotations

import itertools
import operator
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import dask.array as da
from dask.highlevelgraph import HighLevelGraph, Layer, MaterializedLayer
from dask.task_spec import DataNode, List, Task, TaskRef

from daskproc.compat import dask_internals
from daskproc.engine import scratch, work
from daskproc.engine.axis_chunks import Index, digest
from daskproc.engine.checkpoints import Checkpoints
from daskproc.engine.dask_inputs import GATE, KEPT, made_after
from daskproc.engine.passes import Pass, Place, Stage
from daskproc.engine.program import Program, detached
from daskproc.engine.report import JobPlan
from daskproc.engine.shared_tasks import SharedTasks
from daskproc.engine.sinks import Sink
from daskproc.engine.task_inputs import Key, TaskInputs
from daskproc.engine.throttle import throttled
from daskproc.sources import Cached, DaskInput
from daskproc.storage.temporary import FolderRequest

# How many partial results of a reduction one task combines.
_FAN_IN = 4
# A scratch folder costs a process that removes it, so more stages than this in a phase share one.
_MOST_FOLDERS = 8


class Graph:
    """The tasks of a plan. A target with a sink is written; of any other the chunks are made."""

    def __init__(
        self,
        plan: JobPlan,
        sinks: Mapping[Pass, tuple[Sink, Sequence[Pass]]] | None = None,
        checkpoints: Checkpoints | None = None,
    ) -> None:
        """Beside each sink are the targets that make what it must know first."""
        self.plan, self.sinks = plan, sinks or {}
        self.tasks_of_folders: dict[Key, Task] = {}
        self._finished: dict[Pass, str] = {}
        self._checkpoints = checkpoints
        self.results: dict[Pass, str] = {}  # for each target, the name of its chunks or its commit
        self.cached: dict[Key, Cached] = {}
        self._layers: dict[str, Layer] = {}
        self._needs: dict[str, set[str]] = {}
        self._names: dict[Stage, str] = {}
        self._filled: dict[Stage, str] = {}  # for scratch, a task that waits for all its writes
        self._states: dict[Pass, str] = {}
        self._begun: dict[Pass, tuple[TaskRef, TaskRef | None, str]] = {}
        self._awaited: list[Key] = []
        self._gate: str | None = None
        self._throttle: str | None = None  # names the threads on which a process runs the tasks
        if plan.resources.idle_threads:
            roots = [read.source.key for target in plan.targets for read in target.roots]
            self._throttle = digest(roots, plan.resources)
        for _, passes in itertools.groupby(plan.in_order, lambda this_pass: this_pass.phase):
            self._add_phase(list(passes))
        self._publish()

    def chunk_keys(self, target: Pass) -> list[Key]:
        """The keys of the chunks of a target without a sink, in C order."""
        return [(self.results[target], *index) for index, _ in target.grid.boxes()]

    def high_level(self) -> HighLevelGraph:
        return HighLevelGraph(dict(self._layers), dict(self._needs))

    def tasks(self, keys: list[Key]) -> dict[Key, Any]:
        """The graph as a scheduler takes it. Our own tasks are fused already."""
        if self.plan.has_dask_inputs:
            return dict(da.optimize(self.high_level(), keys))
        return {key: task for layer in self._layers.values() for key, task in layer.items()}

    def _add_phase(self, passes: list[Pass]) -> None:
        for this_pass, (sink, known) in self.sinks.items():
            if this_pass not in self._begun and all(target in self.results for target in known):
                self._begin(this_pass, sink, known)
        members = [member for each in passes for member in each.members]
        stages = [s for member in members for s in member.stages if s.place is Place.SCRATCH]
        if kept := [stage for stage in stages if stage.checkpoint]:
            self._names |= dict.fromkeys(kept, self._checkpoint_folder)
            self._awaited.append(self._checkpoint_folder)
            stages = [stage for stage in stages if not stage.checkpoint]
        for sharing in [stages] if len(stages) > _MOST_FOLDERS else [[stage] for stage in stages]:
            room = scratch.room_for(sum(stage.chunks.nbytes for stage in sharing))
            folder = self._folder(room, digest([s.name for s in sharing], str(room.parent)))
            self._names |= dict.fromkeys(sharing, folder)
            self._awaited.append(folder)
        if awaited := list(dict.fromkeys(self._awaited)):
            self._gate = f"{GATE}{digest(sorted(set(map(_layer_of, awaited))))}"
            self._add({self._gate: Task(self._gate, work.wait, List(*map(TaskRef, awaited)))})
        self._awaited = []
        for this_pass in passes:
            self._add_pass(this_pass)

    @cached_property
    def _checkpoint_folder(self) -> str:
        assert self._checkpoints is not None
        key = f"{scratch.LAYER_PREFIX}checkpoints-{uuid.uuid4().hex}"
        self._add({key: Task(key, self._checkpoints.opening(self.plan.passes))})
        return key

    def _add_pass(self, this_pass: Pass) -> None:
        if this_pass.is_done:
            self._filled |= dict.fromkeys(this_pass.stages, self._checkpoint_folder)
            return
        for read in this_pass.reads.values():
            if read.stage and read.stage.is_dask_input:
                self._names[read.stage] = self._add_dask_input(read.stage.source)
        program = Program(this_pass, self._names)
        token = digest(program.token, self._gate, self._throttle)
        steps = self._shared(f"steps-{token}", program)
        inputs = TaskInputs(this_pass, self._names, self._filled, self._gate)
        is_root = not inputs.streams
        if len(this_pass.members) > 1 or this_pass.has_running_total:
            self._add_shared_pass(this_pass, steps, inputs, token)
            return
        if this_pass in self.sinks:
            self._add_writes(this_pass, steps, inputs)
            return
        blocks: dict[Index, Any] = {
            index: inputs.task(Program.read, steps, box, [index])
            for index, box in this_pass.grid.boxes()
        }
        if this_pass.round:
            self._add_round(this_pass, blocks, token, is_root)
            return
        if this_pass.is_common or len(this_pass.roots) > 1:
            name = f"results-{token}"
            if this_pass.is_common:  # whatever else its tasks wait for in this graph
                roots = [(r.source.key, [along.token for along in r.axes]) for r in this_pass.roots]
                name = f"calls-{digest(roots)}"
            self._add_chunks(name, blocks, is_root)
            blocks, is_root = {index: TaskRef((name, *index)) for index in blocks}, False
        self._deliver(this_pass, blocks, token, is_root)

    def _deliver(
        self, this_pass: Pass, blocks: Mapping[Index, Any], token: str, is_root: bool = False
    ) -> None:
        """Make results or stages from `blocks`, which give a block of each root for each chunk."""
        if this_pass in self.plan.targets:
            chunks = {index: _item(made, 0) for index, made in blocks.items()}
            self.results[this_pass] = self._add_chunks(f"read-{token}", chunks, is_root)
        for stage in this_pass.stages:
            number = [source.key for source, _ in this_pass.grid.roots].index(stage.source.key)
            spec = this_pass.grid.roots[number][1]
            chunks = {}
            for index, made in blocks.items():
                its_index = tuple(index[loop] if isinstance(loop, int) else 0 for loop in spec)
                chunks[its_index] = _item(made, number)
            self._keep(stage, chunks, digest(token, stage.source.key), is_root)

    def _add_round(
        self, this_round: Pass, blocks: Mapping[Index, Task], token: str, is_root: bool
    ) -> None:
        token = digest(token, *self._identity_of(this_round))
        step = self._round_step(this_round, token)
        groups: dict[Index, list[Any]] = {}
        tallies = {}
        for index, task in blocks.items():
            group = this_round.group_of(index)
            tallies[index] = Task(
                None, work.tally, step, index, self._state(this_round, group), task
            )
            groups.setdefault(group, []).append(TaskRef((f"tally-{token}", *index)))
        self._add_chunks(f"tally-{token}", tallies, is_root)
        self._finish_round(this_round, step, groups, token)

    def _identity_of(self, member: Pass) -> tuple[Any, ...]:
        """What the work of a pass depends on, beside the blocks that it reads."""
        if member.reduced:
            earlier = member.earlier and self._states[member.earlier]
            return earlier, member.reduced.key, self.plan.resources
        return self._begun[member][2] if member in self.sinks else None, len(member.roots)

    def _round_step(self, this_round: Pass, token: str) -> TaskRef | Task:
        step = self._shared(f"round-{token}", this_round.round)
        if not this_round.round_scratch_bytes:
            return step
        folder = self._folder(scratch.room_for(this_round.round_scratch_bytes), token)
        return Task(None, work.in_folder, step, TaskRef(folder))

    def _state(self, this_round: Pass, group: Index) -> TaskRef | None:
        """What the round before has found out about a group."""
        earlier = this_round.earlier
        return TaskRef((self._states[earlier], *group)) if earlier else None

    def _finish_round(
        self, this_round: Pass, step: TaskRef | Task, groups: Mapping[Index, list[Any]], token: str
    ) -> None:
        """Combine the partial results of each group into its state, or in the end its results."""
        sums: dict[Key, Task] = {}
        finals = {}
        for group, partials in groups.items():
            while len(partials) > _FAN_IN:
                batches = [partials[at : at + _FAN_IN] for at in range(0, len(partials), _FAN_IN)]
                keys = [(f"combine-{token}", len(sums) + at) for at in range(len(batches))]
                for key, batch in zip(keys, batches, strict=True):
                    sums[key] = Task(key, work.combine, step, *batch)
                partials = list(map(TaskRef, keys))
            state = self._state(this_round, group)
            finals[group] = Task(None, work.finalize, step, state, *partials)
        self._add(sums)
        for stage in this_round.stages:
            chunks = {(0, *group): task for group, task in finals.items()}
            self._keep(stage, chunks, digest(token, stage.source.key), is_root=False)
        if not this_round.stages:
            self._states[this_round] = self._add_chunks(f"{KEPT}state-{token}", finals)
            self._awaited += [(self._states[this_round], *group) for group in finals]

    def _add_shared_pass(
        self, leader: Pass, steps: TaskRef, inputs: TaskInputs, token: str
    ) -> None:
        """One task for each chunk works for all members. Small tasks take its results apart."""
        token = digest(token, *map(self._identity_of, leader.members))
        name, shared = f"share-{token}", SharedTasks(leader, self.plan.resources.slots)
        known_layers, functions = set(self._layers), {}
        for number, member in enumerate(leader.members):
            its_token = digest(token, number)
            results = {
                key: [_item(TaskRef((name, *at)), place) for at, place in places]
                for key, places in shared.results_of(member).items()
            }
            if member.round:
                step = functions[member] = self._round_step(member, its_token)
                # A total is taken out at once, so that nothing else of its task stays in memory.
                groups: dict[Index, list[Any]] = {}
                tallies: dict[Index, Task] = {}
                for group, totals in results.items():
                    for total in totals:
                        tallies[at := (len(tallies),)] = total
                        groups.setdefault(group, []).append(TaskRef((f"tally-{its_token}", *at)))
                self._add_chunks(f"tally-{its_token}", tallies)
                self._finish_round(member, step, groups, its_token)
            elif member in self.sinks:
                self._finish_sink(member, {key: task for key, (task,) in results.items()}, False)
            else:
                self._deliver(member, {key: task for key, (task,) in results.items()}, its_token)
        takers = defaultdict(list)
        for layer in [layer for key, layer in self._layers.items() if key not in known_layers]:
            for key, task in layer.items():
                for needed in task.dependencies:
                    takers[needed].append(key)

        def consumer(member: Pass, key: Index) -> Task:
            if member.round:
                state = self._state(member, key)
                return Task(None, partial, work.add_to_total, functions[member], state)
            if member not in self.sinks:
                return Task(None, partial, work.keep_blocks)
            sink, folder, begun = self._begun[member]
            if member.grid.runs is None:
                return Task(None, partial, work.write_chunk, sink, folder, TaskRef(begun))
            return Task(None, partial, work.write, sink, folder, TaskRef(begun), key)

        made = shared.tasks(name, partial(inputs.task, Program.read_each, steps), consumer, takers)
        self._add_chunks(name, made, is_root=not (inputs.streams or shared.is_chained))

    def _keep(self, stage: Stage, chunks: dict[Index, Task], token: str, is_root: bool) -> None:
        if stage.place is Place.STREAM:
            self._names[stage] = self._add_chunks(f"make-{token}", chunks, is_root)
            return
        token = digest(token, self._names.get(stage))
        stage_chunks = self._shared(f"layout-{token}", stage.chunks)
        if stage.place is Place.SCRATCH:
            folder = TaskRef(self._names[stage])
            writes = {
                at: Task(
                    None,
                    work.put_in_scratch,
                    folder,
                    stage.name,
                    stage_chunks,
                    at,
                    task,
                    bool(stage.checkpoint),
                )
                for at, task in chunks.items()
                if at not in stage.done
            }
            name = self._add_chunks(f"write-scratch-{token}", writes, is_root)
            self._filled[stage] = key = f"{scratch.LAYER_PREFIX}filled-{token}"
            self._add({key: Task(key, work.wait, List(*(TaskRef((name, *at)) for at in writes)))})
            self._awaited.append(key)
            return
        name = self._add_chunks(f"make-{token}", chunks, is_root)
        joined = Task(
            None, work.join, stage_chunks, List(*(TaskRef((name, *at)) for at in sorted(chunks)))
        )
        self._names[stage], first = f"{KEPT}{token}", (0,) * stage.source.ndim
        if isinstance(stage.source, Cached):
            joined = Task(None, Cached.keep, detached(stage.source), joined)
            self.cached[self._names[stage], *first] = stage.source
        self._add_chunks(self._names[stage], {first: joined})
        self._awaited.append((self._names[stage], *first))

    def _begin(self, this_pass: Pass, sink: Sink, known: Sequence[Pass]) -> None:
        token = uuid.uuid4().hex
        key, begun = f"{sink.name}-sink-{token}", f"{sink.name}-begin-{token}"
        values = [TaskRef(self.chunk_keys(target)[0]) for target in known]
        self._add({key: Task(key, sink.settled, *values) if known else DataNode(key, sink)})
        request = sink.folder_request()
        folder = TaskRef(self._folder(request, token)) if request else None
        self._add({begun: Task(begun, work.begin, TaskRef(key), folder)})
        self._begun[this_pass] = TaskRef(key), folder, begun
        self._awaited.append(begun)

    def _add_writes(self, this_pass: Pass, steps: TaskRef, inputs: TaskInputs) -> None:
        (sink, folder, begun), writes = self._begun[this_pass], {}
        for at, chunks in this_pass.grid.boxes_by_task().items():
            if at not in this_pass.grid.skipped:
                indices, boxes = [index for index, _ in chunks], [box for _, box in chunks]
                blocks = inputs.task(Program.read_each, steps, boxes, indices)
                writes[at] = Task(None, work.write, sink, folder, TaskRef(begun), at, blocks)
        self._finish_sink(this_pass, writes, is_root=not inputs.streams)

    def _finish_sink(self, this_pass: Pass, writes: Mapping[Index, Task], is_root: bool) -> None:
        sink, folder, begun = self._begun[this_pass]
        name = self._add_chunks(begun.replace("-begin-", "-write-"), writes, is_root)
        written = List(*(TaskRef((name, *index)) for index in writes))
        self._finished[this_pass] = key = begun.replace("-begin-", "-finish-")
        self._add({key: Task(key, work.finish, sink, folder, TaskRef(begun), written)})

    def _publish(self) -> None:
        """No output appears before all of them, and all other results of the job, are complete."""
        if not self.sinks:
            return
        name = f"computed-{uuid.uuid4().hex}"
        others = [target for target in self.plan.targets if target not in self.sinks]
        chunks = [key for target in others for key in self.chunk_keys(target)]
        # On a cluster, one task that waited for all the chunks would gather them on one worker.
        waits: dict[Index, Task] = {
            (n,): Task(None, work.wait, TaskRef(key)) for n, key in enumerate(chunks)
        }
        self._add_chunks(name, waits)
        finished: list[Key] = [*self._finished.values(), *((name, *at) for at in waits)]
        for this_pass, (sink, folder, begun) in self._begun.items():
            self.results[this_pass] = key = begun.replace("-begin-", "-commit-")
            self._add({key: Task(key, work.publish, sink, folder, List(*map(TaskRef, finished)))})

    def _add_dask_input(self, source: Any) -> str:
        assert isinstance(source, DaskInput)
        name, layers, needs = made_after(source.array, self._gate)
        self._layers |= layers
        self._needs |= needs
        return name

    def _folder(self, room: FolderRequest, token: str) -> str:
        task = scratch.folder_task(room, token)
        self._add({task.key: task})
        self.tasks_of_folders[task.key] = task
        return str(task.key)

    def _shared(self, key: str, value: Any) -> TaskRef:
        """What is too large to travel with each task that needs it."""
        self._add({key: DataNode(key, value)})
        return TaskRef(key)

    def _add_chunks(self, name: str, tasks: Mapping[Index, Task], is_root: bool = False) -> str:
        """A cluster starts tasks that `is_root` marks only as fast as their results are used."""
        if self._throttle:
            threads = self.plan.resources.threads
            tasks = {at: throttled(task, self._throttle, threads) for at, task in tasks.items()}
        make_task = partial(dask_internals.task, is_root=is_root)
        keyed: dict[Key, Task] = {(name, *index): task for index, task in tasks.items()}
        self._add({key: make_task(key, task.func, *task.args) for key, task in keyed.items()})
        return name

    def _add(self, tasks: Mapping[Key, Any]) -> None:
        if tasks:
            name = _layer_of(next(iter(tasks)))
            needs = set().union(*(task.dependencies for task in tasks.values()))
            self._layers[name] = MaterializedLayer(tasks)
            self._needs[name] = set(map(_layer_of, needs)) - {name}


def _layer_of(key: Key) -> str:
    return str(key[0] if isinstance(key, tuple) else key)


def _item(result: Task | TaskRef, number: int) -> Task:
    return Task(None, operator.getitem, result, number)
