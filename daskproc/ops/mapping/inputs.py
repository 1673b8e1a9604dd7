"""Putting the inputs in step: which part of each goes into which call."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from daskproc.chunking import Batching, ceil_div
from daskproc.errors import ArgumentError
from daskproc.ops.mapping.calls import Feed
from daskproc.ops.mapping.padding import Padding
from daskproc.ops.mapping.positions import Track, Walk
from daskproc.patterns import FrameAxes
from daskproc.sources import Source, as_rows, from_rows

Halos = Mapping[int, tuple[int, int]]


@dataclass(frozen=True)
class Input:
    """What mapping needs to know of some frames."""

    source: Source
    dims: tuple[str, ...]
    axes: FrameAxes
    batching: Batching
    mask: Source | None = None

    @property
    def slice_lengths(self) -> tuple[int, ...]:
        return tuple(self.source.shape[axis] for axis in self.axes.slices)

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return tuple(self.source.shape[axis] for axis in self.axes.core)

    @property
    def count(self) -> int:
        return math.prod(self.slice_lengths)


def shared_batching(inputs: Sequence[Input]) -> Batching:
    """What suits all inputs that have as many frames as the first. No request is overridden."""
    asked = [other.batching for other in inputs if other.count == inputs[0].count]
    sizes = sorted({batching.size for batching in asked if batching.size})
    limit = min((batching.limit for batching in asked if batching.limit), default=None)
    if len(sizes) > 1 or (sizes and limit and limit < sizes[0]):
        raise ArgumentError(
            f"inputs with equally many frames ask for {sizes[0]} and for "
            f"{sizes[1] if len(sizes) > 1 else f'at most {limit}'} in a call; give them the same "
            "max_frames, or leave it as 'multiple'"
        )
    return replace(inputs[0].batching, size=sizes[0] if sizes else None, limit=limit)


def frame_steps(leader: Input, size: int | None, halos: Halos) -> tuple[Walk, ...]:
    """The steps along the slice axes and the split axes."""
    units = {**dict.fromkeys(leader.axes.slices[-1:], size or 1), **leader.batching.tiles}
    return tuple(
        Walk(
            length := leader.source.shape[axis],
            max(1, min(units.get(axis, 1), length)),
            sum(halos.get(axis, ())),
        )
        for axis in (*leader.axes.slices, *leader.batching.tiles)
    )


def feed(
    place: int,
    other: Input,
    leader: Input,
    steps: Sequence[Walk],
    halos: Halos,
    padding: Padding,
    is_fixed_length: bool,
) -> tuple[Feed, Source]:
    """How `other` follows `leader`, and the source that its chunks are read from."""
    if other.batching.tiles and other.batching.tiles != leader.batching.tiles:
        raise ArgumentError("the first input's split applies to all; give the others none")
    if other.count == leader.count:
        other = _with_slice_lengths(other, leader.slice_lengths)
        twins = dict(zip(other.axes.slices, leader.axes.slices, strict=True))
        tracks, batch_size = {}, None
    else:
        twins, tracks = {}, _paired_by_call(other, leader, steps)
        batch_size = other.batching.size if other.count > 1 else 1
    twins.update(_core_twins(other, leader))
    stepped = (*leader.axes.slices, *leader.batching.tiles)
    for axis, twin in twins.items():
        step = stepped.index(twin) if twin in stepped else None
        tracks[axis] = Track(other.source.shape[axis], step, halo=halos.get(twin, (0, 0)))
    ordered = [tracks.get(axis, Track(length)) for axis, length in enumerate(other.source.shape)]

    source = other.source
    if is_fixed_length or any(any(track.halo) for track in ordered):
        padding.check_fits(source.dtype)
    if not padding.needs_only_the_edge and any(t.step is not None and any(t.halo) for t in ordered):
        ordered = [
            replace(track, padded_by="read")
            if padding.is_statistic or track.step is not None
            else track
            for track in ordered
        ]
        for axis, track in enumerate(ordered):
            if track.padded_by == "read" and any(track.halo) and source.size:
                source = padding.extended(source, axis, track.halo)
    halo = sum(sum(ordered[axis].halo) for axis in other.axes.slices)
    is_bare = other.batching.is_single and not halo
    is_shared = other.count == 1 < leader.count and all(track.step is None for track in ordered)
    return Feed(
        (place,), other.axes, tuple(ordered), padding, is_bare, batch_size, is_shared
    ), source


def _core_twins(other: Input, leader: Input) -> dict[int, int]:
    """The core axes that get the leader's halos and tiles, and the leader's axis for each."""
    if other.frame_shape == leader.frame_shape:
        return dict(zip(other.axes.core, leader.axes.core, strict=True))
    named = {(leader.dims[axis], leader.source.shape[axis]): axis for axis in leader.axes.core}
    keys = {axis: (other.dims[axis], other.source.shape[axis]) for axis in other.axes.core}
    return {axis: named[key] for axis, key in keys.items() if key in named}


def _paired_by_call(other: Input, leader: Input, steps: Sequence[Walk]) -> dict[int, Track]:
    """Tracks that give the k-th batch of `other` to the k-th call, or its only frame to all."""
    if other.count == 1:
        return {}
    counts = f"the inputs have {leader.count} and {other.count} frames"
    if not (leader.batching.size and other.batching.size):
        raise ArgumentError(
            f"{counts}; to pair them, give each a max_frames ('single' or a number) that makes "
            "equally many calls"
        )
    theirs = [(at, step.unit, ceil_div(step.length, step.unit)) for at, step in enumerate(steps)]
    units = dict.fromkeys(other.axes.slices, 1) | dict.fromkeys(
        other.axes.slices[-1:], other.batching.size
    )
    ours = [(axis, unit, ceil_div(other.source.shape[axis], unit)) for axis, unit in units.items()]
    theirs, ours = (
        [t for t in side if t[2] != 1] for side in (theirs[: len(leader.axes.slices)], ours)
    )
    grids = [" x ".join(str(calls) for *_, calls in side) or "1" for side in (theirs, ours)]
    if grids[0] != grids[1]:
        raise ArgumentError(
            f"{counts}, which make {grids[0]} and {grids[1]} calls; choose max_frames so that "
            "these are equal"
        )
    return {
        axis: Track(other.source.shape[axis], step, (their_unit, our_unit))
        for (axis, our_unit, _), (step, their_unit, _) in zip(ours, theirs, strict=True)
    }


def _with_slice_lengths(other: Input, lengths: tuple[int, ...]) -> Input:
    if other.slice_lengths == lengths:
        return other
    rank = len(lengths) + len(other.axes.core)
    return Input(
        from_rows(as_rows(other.source, other.axes), lengths),
        ("",) * len(lengths) + tuple(other.dims[axis] for axis in other.axes.core),
        FrameAxes(tuple(range(len(lengths), rank)), tuple(range(len(lengths)))),
        other.batching,
    )
