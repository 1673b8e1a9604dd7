"""What runs inside a task: pulling its boxes through the steps. Dask plays no part in it."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from daskproc.engine.axis_chunks import Index, digest
from daskproc.engine.passes import Pass, Place, Stage
from daskproc.engine.scratch import files
from daskproc.engine.stage_chunks import StageChunks
from daskproc.sources import Block, Source
from daskproc.sources.picks import Box, lengths, take

# The results of the tasks that a task waited for, each under its key.
Given = Mapping[Any, Any]


class _Kept(NamedTuple):
    """A stage as its readers see it. `name` is that of its chunks, or of its folder."""

    name: str
    chunks: StageChunks
    place: Place
    is_dask_input: bool
    file_name: str

    def read(self, box: Box, given: Given) -> Block:
        if self.place is Place.SCRATCH:
            folder = given[self.name].path
            return self.chunks.read(box, partial(files.read, folder, self.file_name, self.chunks))
        return self.chunks.read(box, partial(self._fetch, given))

    def _fetch(self, given: Given, chunk: Index, box: Box) -> Block:
        block = given[self.name, *chunk]
        return take(self.chunks.checked(chunk, block) if self.is_dask_input else block, box)


class _Step(NamedTuple):
    source: Source | _Kept
    dtype: np.dtype[Any]
    inputs: tuple[int, ...]  # the numbers of earlier steps


class Program:
    """The steps of a pass, in order. It holds only what they need. Each worker gets it once."""

    def __init__(self, this_pass: Pass, names: Mapping[Stage, str]) -> None:
        order = this_pass.in_order()
        numbers = {read: number for number, read in enumerate(order)}
        self.steps: list[_Step] = []
        roots = this_pass.all_roots()
        specs = [spec for member in this_pass.members for spec in member.specs]
        self.roots = [(numbers[read], spec) for read, spec in zip(roots, specs, strict=True)]
        spelled = []
        for read in order:
            stage, inputs = read.stage, tuple(numbers[given] for given in read.inputs)
            source = detached(read.source) if stage is None else _kept(stage, names[stage])
            self.steps.append(_Step(source, read.source.dtype, inputs))
            spelled.append(((names[stage], stage.name) if stage else read.source.key, inputs))
        loops = [[item if isinstance(item, int) else None for item in spec] for spec in specs]
        self.token = digest(spelled, loops, [[along.token for along in r.axes] for r in roots])

    def read(self, grid_box: Box, keys: Sequence[Any] = (), *values: Any) -> list[Block]:
        """A block of each root. `grid_box` has the positions along each loop of the pass."""
        _reuse_freed_memory()
        boxes: dict[int, Box] = {
            number: tuple(grid_box[axis] if isinstance(axis, int) else axis for axis in spec)
            for number, spec in self.roots
        }
        # Only the steps that this box needs are visited: of many joined scans, a few.
        waiting = list(boxes)
        for number in waiting:
            source, _, inputs = self.steps[number]
            if inputs and all(map(len, boxes[number])):
                assert isinstance(source, Source)
                for at, box in zip(inputs, source.needs(boxes[number]), strict=True):
                    if at not in boxes:
                        boxes[at] = box
                        waiting.append(at)
        order = sorted(boxes)
        last_use = {at: number for number in order for at in self.steps[number].inputs}
        last_use |= {number: -1 for number, _ in self.roots}
        given, blocks = dict(zip(keys, values, strict=True)), {}
        for number in order:
            (source, dtype, inputs), box = self.steps[number], boxes[number]
            if not all(map(len, box)):
                blocks[number] = np.empty(lengths(box), dtype)
            elif isinstance(source, _Kept):
                blocks[number] = source.read(box, given)
            else:
                blocks[number] = _applied(source, box, [blocks[at] for at in inputs])
            for at in inputs:
                if last_use[at] == number:
                    blocks.pop(at, None)
        return [blocks[number] for number, _ in self.roots]

    def read_each(
        self, grid_boxes: Sequence[Box], keys: Sequence[Any], *values: Any
    ) -> Iterator[tuple[Box, list[Block]]]:
        """Each of the `grid_boxes`, with its blocks, which are made only as they are asked for."""
        return ((grid_box, self.read(grid_box, keys, *values)) for grid_box in grid_boxes)


def detached(source: Source) -> Source:
    """A copy without the inputs, which may be a long chain or hold large arrays."""
    source = copy.copy(source)
    source.inputs = ()
    return source


def _applied(source: Source, box: Box, blocks: Sequence[Block]) -> Any:
    """A wrong shape could broadcast unseen. A map's calls give a tuple of their results."""
    made = source.apply(box, *blocks)
    if not isinstance(made, tuple) and made.shape != lengths(box):
        raise RuntimeError(f"{type(source).__name__}.apply gave {made.shape}, not {lengths(box)}")
    return made


def _kept(stage: Stage, name: str) -> _Kept:
    stage_chunks = stage.chunks.joined() if stage.place is Place.MEMORY else stage.chunks
    return _Kept(name, stage_chunks, stage.place, stage.is_dask_input, stage.name)


@cache
def _reuse_freed_memory() -> None:
    """Have glibc reuse freed memory, as it does in any process that has run for a while.

    It keeps freed blocks up to the largest size yet freed, or 32 MiB, and maps a larger one beside
    them, which takes twice the planned memory. So the largest is freed first, untouched.
    """
    np.empty((32 << 20) - (64 << 10), np.uint8)
