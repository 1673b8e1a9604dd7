"""The sources for a user's function: one for its calls, and one for each of their results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from daskproc.chunking import Layout
from daskproc.fingerprints import Borrowed
from daskproc.ops.mapping.calls import Caller
from daskproc.ops.mapping.positions import Track, Walk
from daskproc.sources import AxisDependency, Block, Source, always, same
from daskproc.sources.picks import Box, Positions, places, shifted, take


class Calls(Source):
    """One use of `Frames.map`. It has an axis for each walk, and a block is a tuple of results."""

    is_costly = True

    def __init__(self, caller: Caller, sources: Sequence[Source], call_bytes: int) -> None:
        self.caller, self.fixed_bytes = caller, call_bytes
        self.title = f"mapping {getattr(caller.function, '__name__', 'a function')}"
        inputs = [
            (
                source,
                [
                    _follow(track, length, caller.steps)
                    for track, length in zip(feed.tracks, source.shape, strict=True)
                ],
            )
            for feed, source in zip(caller.feeds, sources, strict=True)
        ]
        super().__init__([walk.length for walk in caller.steps], object, inputs)

    def apply(self, box: Box, *blocks: Block) -> tuple[Block, ...]:
        return self.caller.run(box, *blocks)

    def facts(self) -> Any:
        """The results do not depend on the size of a batch, which follows the budget."""
        caller = self.caller
        swept = (value for values in caller.sweeps.values() for value in values)
        given = (*caller.arguments, *caller.keywords.values(), *swept)
        names = list(caller.keywords), list(caller.sweeps)
        how = replace(
            caller, function=callable, arguments=(), keywords={}, sweeps={}, frames_per_call=0
        )
        borrowed = [Borrowed(value, "steps") for value in given]
        return Borrowed(caller.function, "code"), borrowed, names, how

    @property
    def outputs(self) -> list[Mapped]:
        return [Mapped(self, number) for number in range(len(self.caller.outputs))]

    @property
    def itemsize(self) -> int:
        return sum(
            result.dtype.itemsize
            * math.prod(
                n for n, step in zip(result.shape, result.steps, strict=True) if step is None
            )
            for result in self.caller.outputs
        )

    def _estimate(self) -> Layout:
        layout, pairs = super()._estimate(), zip(self.caller.feeds, self.inputs, strict=True)
        return replace(
            layout,
            storage_chunk=tuple(
                max(1, min(walk.storage_chunk, walk.length)) for walk in self.caller.steps
            ),
            phase=(),
            fixed_bytes=layout.fixed_bytes + sum(s.nbytes for feed, s in pairs if feed.is_shared),
            is_computed=True,
            has_halo=any(self.caller.slice_halo),
            is_indivisible=True,
        )


def _follow(track: Track, length: int, walks: Sequence[Walk]) -> AxisDependency:
    if track.step is None:
        return always(range(length))
    if track.is_in_step:
        return same(track.step)
    spread = track.units[1] / track.units[0] + sum(track.halo) / walks[track.step].storage_chunk
    return AxisDependency((track.step,), partial(_covered, track), spread)


def _covered(track: Track, made: Positions) -> Positions:
    return shifted(track.covered(made), track.halo[0] if track.padded_by == "read" else 0)


class Mapped(Source):
    """One result of the calls."""

    is_costly = is_view = True

    def __init__(self, calls: Calls, number: int) -> None:
        self.number, self.title, self.sweeps = number, calls.title, calls.caller.sweeps
        self.result, self.walks = calls.caller.outputs[number], calls.caller.steps
        self.core = tuple(axis for axis, step in enumerate(self.result.steps) if step is None)
        follows = [
            AxisDependency((self.result.steps.index(step),), walk.made if walk.unit > 1 else None)
            for step, walk in enumerate(self.walks)
        ]
        super().__init__(self.result.shape, self.result.dtype, [(calls, follows)])

    def facts(self) -> Any:
        return "result", self.number

    def apply(self, box: Box, *blocks: Any) -> Block:
        made = blocks[0][self.number]
        picks = [
            wanted if step is None else places(wanted, self.walks[step].made(wanted))
            for wanted, step in zip(box, self.result.steps, strict=True)
        ]
        kept: Block = take(made, picks)
        return kept.copy() if kept.size < made.size else kept

    @property
    def maker(self) -> Source:
        return self.inputs[0]

    def _estimate(self) -> Layout:
        storage_chunk = self.inputs[0].layout.storage_chunk
        pairs = zip(self.shape, self.result.steps, strict=True)
        sides = tuple(max(1, n) if step is None else storage_chunk[step] for n, step in pairs)
        return replace(super()._estimate(), storage_chunk=sides, phase=())
