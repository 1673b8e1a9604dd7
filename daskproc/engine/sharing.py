"""Letting several outputs and reductions share one pass, so that their input is read once.

Two passes can become one if they divide a common input into the same chunks, and neither waits for
the other. The matching here only guides the choice: any pass that joins another gives the same
values as it would alone, and the planner keeps a shared plan only if it fits and reads less.
"""

from __future__ import annotations

import graphlib
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from daskproc.chunking import regular_chunks
from daskproc.engine import costs
from daskproc.engine.axis_chunks import token_of
from daskproc.engine.costs import ChunkPositions
from daskproc.engine.passes import Grid, Pass, Place, Target
from daskproc.settings import Resources
from daskproc.sources import AxisDependency, Cached, Memory, Reduced, Source, ancestry
from daskproc.sources.picks import Box, lengths, union, whole
from daskproc.sources.reduced import slices_per_chunk

# For each axis of one array, the axis of another that has the same positions, or None if every
# chunk of that other array needs the whole axis.
AxisMap = tuple[int | None, ...]
# The inputs that an array is made from position by position, by their keys, each with its axes.
Origins = dict[str, AxisMap]

# Only this many inputs of an array, and this many other reductions of them, are considered.
_MOST_ORIGINS = _MOST_PARTNERS = 8
# Chunks that suit two outputs may be this many times as large as those that either would choose.
_MOST_GROWTH = 4
# How many partial results a thread holds if it carries a running total, here and on a cluster.
_RUNNING_TOTALS, _RUNNING_TOTALS_ON_A_CLUSTER = 4, 6


class CommonInputs:
    """Tells which sources of a job are made from the same inputs, and along which axes."""

    def __init__(self, roots: Sequence[Source]) -> None:
        self._origins: dict[str, Origins] = {}
        sources = sorted(ancestry(roots), key=lambda source: source.depth)
        for source in sources:
            self._origins[source.key] = self._traced(source)
        self.reductions = [source for source in sources if isinstance(source, Reduced)]
        readers = [*map(self.of_values, roots), *map(self.of, self.reductions)]
        self.exist = any(count > 1 for count in Counter(k for r in readers for k in r).values())

    def of(self, source: Source) -> Origins:
        """What making `source` reads."""
        return self._origins[source.key]

    def of_values(self, source: Source) -> Origins:
        """What using `source` reads. A reduction or a cached result may get a separate pass."""
        return {} if isinstance(source, Reduced | Cached) else self.of(source)

    def of_grid(self, grid: Grid, makes_its_roots: bool = False) -> Origins:
        """What a pass reads, with the loops of its grid in the place of axes."""
        found: Origins = {}
        for source, spec in reversed(grid.roots):
            loops = tuple(item if isinstance(item, int) else None for item in spec)
            origins = self.of(source) if makes_its_roots else self.of_values(source)
            found |= {key: _composed(axes, loops) for key, axes in origins.items()}
        return found

    def _traced(self, source: Source) -> Origins:
        found: Origins = {}
        needed = {axis for axis, size in enumerate(source.shape) if size > 1} - set(source.core)
        for given, dependencies in zip(source.inputs, source.follows, strict=True):
            pairs = list(zip(dependencies, given.shape, strict=True))
            axes = tuple(next(iter(dependency.axes), None) for dependency in dependencies)
            if needed <= set(axes) and all(_keeps_positions(source, *pair) for pair in pairs):
                for key, inner in self.of_values(given).items():
                    found.setdefault(key, _composed(inner, axes))
        is_origin = source.is_costly or not (found or isinstance(source, Memory))
        if is_origin and not isinstance(source, Reduced | Cached):
            found[source.key] = tuple(range(source.ndim))
        return dict(list(found.items())[:_MOST_ORIGINS])


class Sharing:
    """The passes of one plan that others may join."""

    def __init__(self, inputs: CommonInputs, resources: Resources, outputs_only: bool) -> None:
        """With `outputs_only`, no reduction or stage takes part."""
        self.inputs, self.resources, self.outputs_only = inputs, resources, outputs_only
        self._leaders: dict[Pass, Origins] = {}
        self._unplanned = {source.key: source for source in inputs.reductions}

    def passes_for(self, targets: Sequence[Target]) -> list[Pass]:
        """A pass for each target. Those that can agree on chunks are joined."""
        grids = [target.grid(self.resources) for target in targets]
        last = [number for number, target in enumerate(targets) if not target.phase]
        leaders: list[int] = []
        for number in sorted(last, key=lambda number: grids[number].unit is not None):
            for leader in leaders:
                if agreed := self._suiting_both(grids[leader], grids[number]):
                    grids[leader] = agreed
                    break
            else:
                leaders.append(number)
        passes = {}
        for number in (*leaders, *(n for n in range(len(targets)) if n not in leaders)):
            grid = grids[number]
            if number in last and number not in leaders:
                offers = self._offers(self.inputs.of_grid(grid), grid.region, barred=())
                fitting = (positions for _, _, positions in offers if grid.allows(positions))
                grid = grid.rechunked(next(fitting, grid.chunk_positions))
            passes[number] = Pass(targets[number].title, grid, targets[number].phase)
            if number in last:
                self._join_or_lead(passes[number], self.inputs.of_grid(grid))
        for number in passes.keys() - set(last):
            passes[number].precedes = [passes[later] for later in last]
        return [passes[number] for number in range(len(targets))]

    def add(self, this_pass: Pass) -> None:
        """Have a new pass join an earlier one with the same chunks, or else offer it to others."""
        # What is passed on in chunks must be made in step with its one reader.
        is_streamed = any(stage.place is Place.STREAM for stage in this_pass.stages)
        if not (self.outputs_only or is_streamed):
            self._join_or_lead(this_pass, self.inputs.of_grid(this_pass.grid, not this_pass.round))

    def note_stage(self, source: Source, readers: Iterable[Pass]) -> None:
        """The `readers` take `source` from a stage, and so no longer read what it is made from."""
        behind = self.inputs.of_values(source).keys() - {source.key, source.maker.key}
        for reader in readers:
            for key in behind:
                self._leaders.get(reader, {}).pop(key, None)

    def chunks_to_share(
        self, source: Reduced, region: Box, readers: Sequence[Pass], suits_reader: bool
    ) -> ChunkPositions | None:
        """Chunks of its input in which a reduction can share a pass, or None if there are none.

        If it `suits_reader`, the one pass that wants the results could make them itself.
        """
        self._unplanned.pop(source.key, None)
        origins, box = self.inputs.of_values(source.inputs[0]), source.needs(region)[0]
        if self.outputs_only or not origins or not all(lengths(box)):
            return None
        for _, _, chunk_positions in self._offers(origins, box, _waiting_for(readers)):
            if self._can_reduce(source, region, chunk_positions):
                return chunk_positions
        if suits_reader and self._leaders.get(readers[0], {}).keys() & origins.keys():
            return None
        return self._chunks_to_lead_in(source, region)

    def running_total_bytes(self, source: Reduced, chunk_positions: ChunkPositions) -> int:
        """The memory of a task that carries a running total, or 0 if a tree of totals will do."""
        reduction, chunks = source.reduction, costs.sizes_of(chunk_positions)
        slices = slices_per_chunk(chunks, reduction.axes)
        is_few = slices <= reduction.most_slices(math.prod(map(max, chunks)), self.resources)
        if is_few or any(len(chunks[axis]) > 1 for axis in source.kept):
            return 0
        held = _RUNNING_TOTALS_ON_A_CLUSTER if self.resources.is_remote else _RUNNING_TOTALS
        return held * slices * reduction.partial_bytes

    def _join_or_lead(self, this_pass: Pass, origins: Origins) -> None:
        grid, barred = this_pass.grid, _waiting_for([this_pass])
        tokens = list(map(token_of, grid.chunk_positions))
        if grid.runs is None:
            for leader, loops, chunk_positions in self._offers(origins, grid.region, barred):
                if list(map(token_of, chunk_positions)) == tokens:
                    leader.take_along(this_pass, loops)
                    return
        self._leaders[this_pass] = origins

    def _offers(
        self, origins: Origins, region: Box, barred: Iterable[Pass]
    ) -> Iterator[tuple[Pass, AxisMap, ChunkPositions]]:
        """Each pass that reads these `origins`, with its loops and chunks along the `region`."""
        if candidates := [p for p, theirs in self._leaders.items() if theirs.keys() & origins]:
            barred = set(barred)
            for leader in candidates:
                matched = _matched(leader.grid, self._leaders[leader], origins, region)
                if matched and leader not in barred:
                    yield leader, *matched

    def _suiting_both(self, leader: Grid, other: Grid) -> Grid | None:
        """The `leader`, in chunks that the `other` can use too."""
        origins = self.inputs.of_grid(leader), self.inputs.of_grid(other)
        if not (leader.unit and other.unit and (match := _matched(leader, *origins, other.region))):
            return None
        unit, chunks = list(leader.unit), list(costs.sizes_of(leader.chunk_positions))
        for axis, loop in enumerate(match[0]):
            if loop is None:
                continue
            unit[loop] = math.lcm(unit[loop], other.unit[axis])
            if leader.skipped or other.skipped:  # chunks must end where the finished work does
                sizes = chunks[loop], lengths(other.chunk_positions[axis])
                chunks[loop] = _with_all_edges(sizes, unit[loop])
            elif any(size % unit[loop] for size in chunks[loop][:-1]):
                storage_chunk = leader.roots[0][0].layout.storage_chunk[loop]
                chunks[loop] = _in_multiples(chunks[loop], unit[loop], storage_chunk)
        chunk_positions = costs.divide(leader.region, tuple(chunks))
        is_too_coarse = math.prod(map(len, chunks)) * _MOST_GROWTH < min(leader.tasks, other.tasks)
        if is_too_coarse or not leader.allows(chunk_positions):
            return None
        return replace(leader.rechunked(chunk_positions), unit=unit)

    def _can_reduce(self, source: Reduced, region: Box, chunk_positions: ChunkPositions) -> bool:
        reduction, chunks = source.reduction, costs.sizes_of(chunk_positions)
        size = math.prod(map(max, chunks))
        if all(len(chunks[axis]) == 1 for axis in reduction.axes):
            each = source.inputs[0].layout.working_bytes + reduction.spare_bytes
            return size * each + source.fixed_bytes <= self.resources.task_memory
        if slices_per_chunk(chunks, reduction.axes) > reduction.most_slices(size, self.resources):
            nbytes = self.running_total_bytes(source, chunk_positions)
            return 0 < nbytes <= self.resources.task_memory * 7 // 8
        # Several rounds would read more than one pass over whole slices does.
        needs_rounds = costs.chunks_for_rounds(source, region, self.resources) is not None
        return needs_rounds or len(reduction.rounds(chunks, self.resources)) == 1

    def _chunks_to_lead_in(self, source: Reduced, region: Box) -> ChunkPositions | None:
        """The chunks that the most reductions still to be planned can use too, if any can."""
        values = source.inputs[0]
        keys = self.inputs.of_values(values).keys()
        partners = [r for r in self._unplanned.values() if keys & self.inputs.of(r).keys()]
        regions = {source: region} | {
            r: whole(r.shape) for r in partners[:_MOST_PARTNERS] if r.size
        }
        if len(regions) == 1:
            return None
        natural = costs.best_chunks(values, source.needs(region)[0], self.resources, values.layout)
        proposals = [(source, natural)]
        proposals += [(r, self._preferred(r, box)) for r, box in regions.items()]
        best, most = None, 1
        for proposer, chunk_positions in proposals:
            grid = Grid([(proposer.inputs[0], tuple(range(len(chunk_positions))))], chunk_positions)
            accepted = {}
            for reduced, box in regions.items():
                origins = self.inputs.of_grid(grid), self.inputs.of_values(reduced.inputs[0])
                match = _matched(grid, *origins, reduced.needs(box)[0])
                if match and self._can_reduce(reduced, box, match[1]):
                    accepted[reduced] = match[1]
            if source in accepted and len(accepted) > most:
                best, most = accepted[source], len(accepted)
        return best

    def _preferred(self, source: Reduced, region: Box) -> ChunkPositions:
        """The chunks in which a reduction reads its input if it is alone."""
        if in_rounds := costs.chunks_for_rounds(source, region, self.resources):
            return in_rounds
        results = costs.best_chunks(source, region, self.resources, source.making_layout)
        kept = dict(zip(source.kept, results[1:], strict=True))
        return [kept.get(axis, [all_]) for axis, all_ in enumerate(source.needs(region)[0])]


def assign_phases(passes: Sequence[Pass]) -> None:
    """Number the phases anew, as a pass that was joined may now be needed earlier."""
    waiting = {each: list(each.waited_for_by()) for each in passes}
    later_ones = {each: [later for later, _ in pairs] for each, pairs in waiting.items()}
    for each in graphlib.TopologicalSorter(later_ones).static_order():
        each.phase = max((later.phase + gap for later, gap in waiting[each]), default=0)


def _waiting_for(passes: Iterable[Pass]) -> Iterator[Pass]:
    """The `passes`, and all that wait for them, however indirectly."""
    queue = list(dict.fromkeys(passes))
    seen = set(queue)
    for each in queue:
        yield each
        for later, _ in each.waited_for_by():
            if later not in seen:
                seen.add(later)
                queue.append(later)


def _matched(
    grid: Grid, of_grid: Origins, of_other: Origins, region: Box
) -> tuple[AxisMap, ChunkPositions] | None:
    """For each axis of another array's `region`, the loop of `grid` along it, and its chunks.

    None if that array lacks an axis that the grid divides, or covers other positions along it.
    """
    divided = {loop for loop, count in enumerate(grid.counts) if count > 1}
    for key in (key for key in of_grid if key in of_other):
        pairs = zip(of_other[key], of_grid[key], strict=True)
        loop_of = {a: loop for a, loop in pairs if a is not None and loop in divided}
        loops = tuple(map(loop_of.get, range(len(region))))
        chunk_positions = [
            [positions] if loop is None else list(grid.chunk_positions[loop])
            for loop, positions in zip(loops, region, strict=True)
        ]
        is_covered = token_of(list(map(union, chunk_positions))) == token_of(region)
        if is_covered and Counter(loop_of.values()) == Counter(divided):
            return loops, chunk_positions
    return None


def _keeps_positions(source: Source, dependency: AxisDependency, length: int) -> bool:
    """Whether an axis of an input is needed whole, or at the positions of an axis of `source`."""
    if not dependency.axes:
        return dependency.spread == length
    # A mapped function widens its boxes to whole batches, which changes none that ends with one.
    is_batched = source.is_costly and dependency.spread == 1 and len(dependency.axes) == 1
    return dependency.convert is None or (is_batched and source.shape[dependency.axes[0]] == length)


def _composed(inner: AxisMap, outer: AxisMap) -> AxisMap:
    return tuple(None if axis is None else outer[axis] for axis in inner)


def _with_all_edges(chunkings: Iterable[tuple[int, ...]], unit: int) -> tuple[int, ...]:
    """Chunks that end wherever one of the `chunkings` has an edge at a multiple of `unit`."""
    edges = sorted({0, *(edge for sizes in chunkings for edge in itertools.accumulate(sizes))})
    kept = [edge for edge in edges[:-1] if edge % unit == 0] + edges[-1:]
    return tuple(stop - start for start, stop in itertools.pairwise(kept))


def _in_multiples(sizes: tuple[int, ...], unit: int, storage_chunk: int) -> tuple[int, ...]:
    """Chunks of about these sizes, made of whole units and if possible whole storage chunks."""
    both = math.lcm(unit, storage_chunk)
    step = both if both <= 2 * max(sizes) else unit
    return regular_chunks(sum(sizes), max(1, max(sizes) // step) * step)
