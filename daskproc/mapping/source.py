"""The source for a function's result. A selection reaches through it to the inputs."""

from __future__ import annotations

import itertools
import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.layers import ArrayBlockwiseDep
from numpy.typing import NDArray

from daskproc.mapping.calls import Job
from daskproc.mapping.positions import Positions, as_array, end_to_end, is_run
from daskproc.mapping.results import Output
from daskproc.plan import Chunks, Layout, Plan, plan_chunks
from daskproc.reslice import Route, choose_route, regroup, reread, when_done
from daskproc.settings import resources
from daskproc.sources import Picks, Source, compose, simplest, take

# A step that needs more than this many times the memory of its result keeps to chunks of its own.
_MOST_SHRINKING = 8


@dataclass(frozen=True, eq=False)
class Mapped:
    """One use of `Frames.map`, which its outputs share."""

    job: Job
    sources: tuple[Source, ...]  # of the job's feeds
    call_bytes: int  # what one call needs beside the chunks
    # A name from the function's code would miss a change to what the function refers to.
    name: str = field(default_factory=lambda: uuid.uuid4().hex)


@dataclass(frozen=True, eq=False)
class MappedSource(Source):
    """A part of one output: one pick for each of its axes."""

    mapped: Mapped
    number: int
    picks: Picks

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.output.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(pick) for pick in self.picks if not isinstance(pick, int))

    @cached_property
    def layout(self) -> Layout:
        if not self._shrinks:
            return self._own_layout
        grain = tuple(map(max, self.own_plan.chunks))
        return Layout(self.shape, self.dtype.itemsize, grain, 2 * self.dtype.itemsize)

    @cached_property
    def own_plan(self) -> Plan:
        """The chunks that suit the function, for when those asked for do not."""
        return plan_chunks(self._own_layout, (), resources())

    def select(self, picks: Picks) -> Source:
        return replace(self, picks=compose(self.picks, picks))

    def to_dask(self, chunks: Chunks) -> da.Array:
        if not math.prod(self.shape):
            return da.empty(self.shape, dtype=self.dtype, chunks=chunks)
        if self._can_make(chunks):
            return self._make(chunks)
        return regroup(self._make(self.own_plan.chunks), chunks)

    def route(self, chunks: Chunks) -> Route:
        route = Route()
        if not math.prod(self.shape):
            return route
        if not self._can_make(chunks):
            route = choose_route(self.own_plan.chunks, chunks, self.dtype.itemsize)
            route = route.after(Route(peak_bytes=self.own_plan.peak_bytes))
            chunks = self.own_plan.chunks
        for source, own_chunks in self._inputs(self._made(self._parts(chunks))):
            route = route.after(source.route(own_chunks))
        return route

    def recipe(self) -> tuple[Any, ...]:
        return self.mapped.job.recipe(), self.mapped.sources, self.number, self.picks

    @property
    def output(self) -> Output:
        return self.mapped.job.outputs[self.number]

    @property
    def _kept(self) -> list[tuple[Positions, int | None]]:
        """The pick and the step of each axis that is not dropped."""
        pairs = zip(self.picks, self.output.steps, strict=True)
        return [(pick, step) for pick, step in pairs if not isinstance(pick, int)]

    @property
    def _wanted(self) -> list[Positions]:
        return [range(pick, pick + 1) if isinstance(pick, int) else pick for pick in self.picks]

    @cached_property
    def _own_layout(self) -> Layout:
        job, itemsize = self.mapped.job, self.dtype.itemsize
        if not math.prod(self.shape):
            return Layout(self.shape, itemsize, (1,) * len(self.shape), itemsize)
        wanted = dict(zip(self.output.steps, self._wanted, strict=True))

        def spread(step: int, halo: int = 0) -> float:
            return job.steps[step].spread(wanted[step], halo)

        # Bytes for each position along the steps. The inputs are made first, and then the outputs.
        making = held = 0.0
        for feed, source in zip(job.feeds, self.mapped.sources, strict=True):
            if not feed.is_shared:
                count = math.prod(
                    length
                    if t.step is None
                    else spread(t.step, sum(t.halo)) * t.units[1] / t.units[0]
                    for t, length in zip(feed.tracks, source.shape, strict=True)
                )
                making += count * source.layout.working_bytes
                held += count * source.dtype.itemsize
        for output in job.outputs:
            pairs = zip(output.steps, output.shape, strict=True)
            held += output.dtype.itemsize * math.prod(
                n if s is None else spread(s) for s, n in pairs
            )
        elements = math.prod(len(pick) for pick, step in self._kept if step is None)
        shared = sum(
            math.prod(source.shape) * source.dtype.itemsize
            for feed, source in zip(job.feeds, self.mapped.sources, strict=True)
            if feed.is_shared
        )
        reading = max(source.layout.fixed_bytes for source in self.mapped.sources)
        grains = [self._grain(pick, step) for pick, step in self._kept]
        return Layout(
            self.shape,
            itemsize,
            grain=tuple(grain for grain, _ in grains),
            working_bytes=math.ceil(max(making, held) / elements),
            fixed_bytes=shared + max(reading, self.mapped.call_bytes),
            phase=tuple(phase for _, phase in grains),
            is_computed=True,
            has_halo=any(job.slice_halo),
        )

    def _grain(self, pick: Positions, step: int | None) -> tuple[int, int]:
        """The grain along an axis, and its phase."""
        if step is None:
            return len(pick), 0
        own = self.mapped.job.steps[step]
        return min(own.grain, len(pick)), int(pick[0]) % own.unit if is_run(pick) else 0

    @property
    def _shrinks(self) -> bool:
        return self._own_layout.working_bytes > _MOST_SHRINKING * self.dtype.itemsize

    def _can_make(self, chunks: Chunks) -> bool:
        """Whether a task for each chunk costs no more than `layout` says, and repeats no call."""
        for (pick, step), sizes, grain in zip(
            self._kept, chunks, self._own_layout.grain, strict=True
        ):
            if max(sizes) < grain or not min(sizes):
                return False
            if step is not None and is_run(pick) and (unit := self.mapped.job.steps[step].unit) > 1:
                edges = int(pick[0]) + np.cumsum(sizes[:-1])
                if (edges % unit).any():
                    return False
        return not self._shrinks or math.prod(map(max, chunks)) <= math.prod(self.layout.grain)

    def _parts(self, chunks: Chunks) -> list[list[Positions]]:
        """Along each axis of the output, the positions in each chunk."""
        remaining = iter(chunks)
        parts: list[list[Positions]] = []
        for pick, wanted in zip(self.picks, self._wanted, strict=True):
            edges = itertools.accumulate(
                (1,) if isinstance(pick, int) else next(remaining), initial=0
            )
            parts.append([wanted[start:stop] for start, stop in itertools.pairwise(edges)])
        return parts

    def _made(self, parts: Sequence[Sequence[Positions]]) -> list[list[Positions]]:
        """Along each step, the positions that each task computes."""
        return [
            [step.made(part) for part in parts[self.output.steps.index(number)]]
            for number, step in enumerate(self.mapped.job.steps)
        ]

    def _inputs(self, made: Sequence[Sequence[Positions]]) -> list[tuple[Source, Chunks]]:
        """Each input with a chunk for each task. Tasks read their halos themselves, and so never
        wait for each other or hold each other's chunks."""
        job, inputs = self.mapped.job, []
        for feed, source in zip(job.feeds, self.mapped.sources, strict=True):
            picks: list[Positions] = []
            chunks: list[tuple[int, ...]] = []
            for track, length in zip(feed.tracks, source.shape, strict=True):
                if track.step is None:
                    picks.append(range(length))
                    chunks.append((length,))
                else:
                    parts = [track.covered(part) for part in made[track.step]]
                    picks.append(job.padding.stored(track, end_to_end(parts)))
                    chunks.append(tuple(map(len, parts)))
            inputs.append((source.select(tuple(picks)), tuple(chunks)))
        return inputs

    def _make(self, chunks: Chunks) -> da.Array:
        parts = self._parts(chunks)
        made = self._made(parts)
        results = self._results(made)
        keeps = [
            along if step is None else list(map(_places, along, made[step]))
            for along, step in zip(parts, self.output.steps, strict=True)
        ]
        index = _indices(self.output.steps, len(made))
        array = da.blockwise(
            _keep,
            index,
            *(results, tuple(range(results.ndim))),
            *((_Grid(keeps), index) if index else ((), None)),
            *(self.number, None),
            adjust_chunks={
                at: tuple(map(len, along)) for at, along in zip(index, parts, strict=True)
            },
            align_arrays=False,
            meta=np.empty((0,) * len(index), self.dtype),
            token="result",
        )
        return array[tuple(0 if isinstance(pick, int) else slice(None) for pick in self.picks)]

    def _results(self, made: Sequence[Sequence[Positions]]) -> da.Array:
        """An array with an axis for each step, whose chunks are in truth tuples of all outputs."""
        job = self.mapped.job
        arrays = [source.to_dask(chunks) for source, chunks in self._inputs(made)]
        if shared := [
            array for array, feed in zip(arrays, job.feeds, strict=True) if feed.is_shared
        ]:
            # Chunks that were read while these are computed would pile up.
            ready = when_done(*shared)
            arrays = [
                a if f.is_shared else reread(a, ready)
                for a, f in zip(arrays, job.feeds, strict=True)
            ]
        indices = [_indices([track.step for track in feed.tracks], len(made)) for feed in job.feeds]
        # With an axis of one chunk for each that is whole anywhere, Dask can fuse the layers.
        wholes = [*indices, *(_indices(output.steps, len(made)) for output in job.outputs)]
        index = tuple(range(1 + max(itertools.chain(*wholes, range(len(made))))))
        return da.blockwise(
            Job.run,
            index,
            *(dask.delayed(job, name=f"function-{self.mapped.name}", traverse=False), None),
            *(_Grid(made, len(index)), index),
            *itertools.chain(*zip(arrays, indices, strict=True)),
            align_arrays=False,
            meta=np.empty((0,) * len(index), object),
            token="map",
        )


class _Grid(ArrayBlockwiseDep):
    """Gives each task its own entry of each list, so that none carries all of them."""

    def __init__(self, lists: Sequence[Sequence[Positions]], ndim: int = 0) -> None:
        counts = [*map(len, lists), *[1] * (ndim - len(lists))]
        super().__init__(tuple((1,) * count for count in counts))
        # Dask would pickle each range to name it, and there is one for each task.
        parts = [repr(p) if isinstance(p, range) else p for along in lists for p in along]
        self.lists, self.token = lists, tokenize(counts, parts)

    def __getitem__(self, index: tuple[int, ...]) -> tuple[Positions, ...]:
        return tuple(along[at] for along, at in zip(self.lists, index, strict=False))

    def __dask_tokenize__(self) -> str:
        return self.token


def _indices(steps: Sequence[int | None], step_count: int) -> tuple[int, ...]:
    """Blockwise's index for an array: its steps, and later numbers for the axes that are whole."""
    later = itertools.count(step_count)
    return tuple(next(later) if step is None else step for step in steps)


def _places(wanted: Positions, made: Positions) -> Positions:
    if wanted is made:
        return range(len(made))
    if is_run(wanted):
        return range(wanted[0] - made[0], wanted[-1] - made[0] + 1)
    return simplest(np.searchsorted(as_array(made), as_array(wanted)))  # type: ignore[return-value]


def _keep(results: Any, picks: Picks, number: int) -> NDArray[Any]:
    while isinstance(results, list):  # one for each axis that this output lacks
        (results,) = results
    kept = take(results[number], picks)
    return kept.copy() if kept.size < results[number].size else kept
