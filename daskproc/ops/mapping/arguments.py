"""From the arguments of `Frames.map` to the sources of its results."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from daskproc.chunking import choose_chunks
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.ops.mapping.calls import Caller, Feed
from daskproc.ops.mapping.inputs import Halos, Input, feed, frame_steps, shared_batching
from daskproc.ops.mapping.padding import Padding
from daskproc.ops.mapping.places import leaves, replaced_leaves
from daskproc.ops.mapping.positions import Track, Walk
from daskproc.ops.mapping.results import MaskedResultError, Result
from daskproc.ops.mapping.source import Calls, Mapped
from daskproc.ops.mapping.trial import Outcome, try_out
from daskproc.patterns import FrameAxes, by_axis, checked_sweep, whole_number
from daskproc.settings import resources
from daskproc.sources import Cached, Source

# A batch that the planner chose shrinks until its call leaves most of the budget to the chunk.
_CALL_SHARE = 1 / 3


@dataclass(frozen=True)
class Whole:
    """A lazy array that each call gets all of: its values, and its mask if it has one."""

    sources: tuple[Source, ...]


@dataclass(frozen=True)
class Arguments:
    """The arguments of `Frames.map`, with an `Input` or a `Whole` in the place of each lazy one."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: Mapping[str, Any]
    halo: Any
    padding: Padding
    dtype: Any
    shape: Any
    fixed_length: bool
    frame_numbers: bool
    pass_mask: str | None
    sweep: Mapping[str, Iterable[Any]] | None
    temporaries: float


def map_sources(given: Arguments) -> tuple[list[tuple[Mapped, Source | None]], bool]:
    """The source and the mask of each result, and whether the function gives a tuple."""
    _check(given)
    caller, sources, call_bytes = _caller(given)
    try:
        caller, is_tuple = _with_outputs(given, caller, sources, call_bytes)
    except MaskedResultError:
        caller = replace(caller, keeps_masks=True)
        caller, is_tuple = _with_outputs(given, caller, sources, call_bytes)
    returned = sum(
        _call_size(caller, out.steps, out.shape) * out.dtype.itemsize for out in caller.outputs
    )
    calls = Calls(caller, sources, call_bytes + returned)
    choose_chunks(calls.making_layout, (), resources())  # refuses now what cannot fit
    outputs = calls.outputs
    count = len(outputs) // (1 + caller.keeps_masks)
    return list(itertools.zip_longest(outputs[:count], outputs[count:])), is_tuple


def _check(given: Arguments) -> None:
    if not callable(given.function):
        raise ArgumentTypeError(f"map needs a function, not {given.function!r}")
    if not isinstance(given.temporaries, Real) or not 0 <= given.temporaries < math.inf:
        raise ArgumentError(f"temporaries is a number of arrays, not {given.temporaries!r}")
    if not all(given.arguments[0].frame_shape):
        raise ArgumentError(f"frames of shape {given.arguments[0].frame_shape} hold nothing")
    for name, value in given.keywords.items():
        if isinstance(value, Input):
            raise ArgumentTypeError(f"{name} is Frames, so give it to map by position")
    is_free = isinstance(given.pass_mask, str) and given.pass_mask not in given.keywords
    if given.pass_mask is not None and not is_free:
        raise ArgumentError(
            "pass_mask is the name of the keyword under which the function takes the mask, which "
            f"cannot be given as well; it is {given.pass_mask!r}"
        )


def _caller(given: Arguments) -> tuple[Caller, tuple[Source, ...], int]:
    """The caller, still without outputs; the source of each feed; and the memory of a call."""
    inputs = {at: item for at, item in enumerate(given.arguments) if isinstance(item, Input)}
    batching = shared_batching(list(inputs.values()))
    leader = replace(inputs[0], batching=batching)
    halos, sweeps = _halos(given.halo, leader), checked_sweep(given.sweep, given.keywords)
    steps = frame_steps(leader, batching.size, halos)
    layout, axes = leader.source.layout, leader.axes
    per_call = choose_chunks(layout, axes.core, resources(), axes.slices, batching).frames_per_call
    pairs = []
    for place, other in inputs.items():
        pairs.append(feed(place, other, leader, steps, halos, given.padding, given.fixed_length))
        if other.mask is not None:
            has_padding = given.fixed_length or any(map(any, halos.values()))
            padding = given.padding.for_masks() if has_padding else Padding("edge", 0)
            mask = replace(other, source=other.mask)
            made, source = feed(place, mask, leader, steps, halos, padding, given.fixed_length)
            pairs.append((replace(made, is_mask=True), source))
    for path, whole in (*leaves(given.arguments), *leaves(dict(given.keywords))):
        for number, source in enumerate(whole.sources if isinstance(whole, Whole) else ()):
            axes, tracks = FrameAxes(tuple(range(source.ndim)), ()), tuple(map(Track, source.shape))
            made = Feed(path, axes, tracks, given.padding, True, is_shared=True, is_mask=number > 0)
            pairs.append((made, Cached(source, "an argument of the function")))
    feeds, sources = zip(*pairs, strict=True)
    caller = Caller(
        function=given.function,
        arguments=replaced_leaves(given.arguments, _without_sources),
        keywords=replaced_leaves(dict(given.keywords), _without_sources),
        sweeps=sweeps,
        gives_frame_numbers=given.frame_numbers,
        feeds=feeds,
        steps=(*steps, *(Walk(len(values)) for values in sweeps.values())),
        frames_per_call=per_call,
        batching=batching,
        is_fixed_length=given.fixed_length,
        mask_keyword=given.pass_mask,
        keeps_masks=any(item.is_mask for item in feeds),
    )
    while not batching.size and caller.frames_per_call > 1:
        if _call_bytes(caller, sources, given.temporaries) <= _CALL_SHARE * resources().task_memory:
            break
        caller = replace(caller, frames_per_call=caller.frames_per_call // 2)
    return caller, sources, _call_bytes(caller, sources, given.temporaries)


def _without_sources(value: Any) -> Any:
    """Each call puts a block in the place of a lazy argument."""
    return None if isinstance(value, Input | Whole) else value


def _call_bytes(caller: Caller, sources: Sequence[Source], temporaries: float) -> int:
    """The memory of a call. Temporaries have the size of its largest input, in 8-byte numbers."""
    copies = largest = 0
    for item, source in zip(caller.feeds, sources, strict=True):
        size = 1
        for track in item.tracks:
            length = (
                track.length
                if track.step is None
                else track.units[1] * caller.extent(track.step) // track.units[0]
            )
            size *= length + sum(track.halo)
        is_padded = caller.is_fixed_length or any(any(track.halo) for track in item.tracks)
        copies += (1 + is_padded) * size * source.dtype.itemsize
        largest = max(largest, size * max(8, source.dtype.itemsize))
    if caller.keeps_masks:  # a function that ignores them is called again, and its results compared
        temporaries += 2
    return copies + math.ceil(temporaries * largest)


def _call_size(caller: Caller, steps: Sequence[int | None], shape: Sequence[int]) -> int:
    return math.prod(
        n if s is None else caller.extent(s) for s, n in zip(steps, shape, strict=True)
    )


def _halos(halo: Any, leader: Input) -> Halos:
    if halo is None:
        return {}
    given = (
        by_axis(halo, leader.dims, "halo")
        if isinstance(halo, Mapping)
        else dict.fromkeys(leader.axes.core, whole_number(halo, "a halo that is not a dict", 0))
    )
    halos = {}
    for axis, widths in given.items():
        name = f"the halo of axis {leader.dims[axis]!r}"
        sides = (
            widths if isinstance(widths, tuple | list) and len(widths) == 2 else (widths, widths)
        )
        before, after = (whole_number(side, name, 0) for side in sides)
        if before + after and axis in leader.axes.slices[:-1]:
            raise ArgumentError(
                f"batches run along axis {leader.dims[leader.axes.slices[-1]]!r}, so they cannot "
                f"hold {name}; give frames slice_axis={leader.dims[axis]!r}, or make the axis "
                "part of the core and split it"
            )
        halos[axis] = before, after
    return halos


def _with_outputs(
    given: Arguments, caller: Caller, sources: Sequence[Source], call_bytes: int
) -> tuple[Caller, bool]:
    leader: Input = given.arguments[0]
    is_tuple = isinstance(given.dtype, tuple)
    count = len(given.dtype) if is_tuple else 1
    samples = [Outcome(leader.source.dtype, leader.frame_shape)] * count
    is_declared = all(
        item is not None
        for described in (given.dtype, given.shape)
        for item in for_each_output(described, count, is_tuple, "dtype and shape")
    )
    needs_trial = not is_declared and leader.count and call_bytes <= resources().memory
    if needs_trial and (trial := try_out(caller, sources)):
        samples, is_tuple = trial.outcomes, trial.is_tuple
        caller = replace(caller, ignores_masks=trial.ignores_masks)
    dtypes = for_each_output(given.dtype, len(samples), is_tuple, "dtype")
    shapes = for_each_output(given.shape, len(samples), is_tuple, "shape")
    outputs = tuple(
        _output(caller, leader, *parts) for parts in zip(samples, dtypes, shapes, strict=True)
    )
    if caller.keeps_masks:
        outputs += tuple(replace(output, dtype=np.dtype(bool)) for output in outputs)
    return replace(caller, outputs=outputs), is_tuple


def for_each_output(given: Any, count: int, is_tuple: bool, argument: str) -> Sequence[Any]:
    """An argument that describes one result, or as a tuple each of several."""
    if given is None:
        return [None] * count
    if not is_tuple:
        return [given]
    if not isinstance(given, tuple) or len(given) != count:
        raise ArgumentError(
            f"the function returns {count} results, so {argument} must be a tuple of {count}, "
            f"not {given!r}"
        )
    return given


def _output(caller: Caller, leader: Input, sample: Outcome, dtype: Any, shape: Any) -> Result:
    try:
        result_dtype = sample.dtype if dtype is None else np.dtype(dtype)
    except TypeError:
        raise ArgumentTypeError(f"{dtype!r} is not the dtype of one result") from None
    frame = sample.shape
    if shape is not None:
        lengths = shape if isinstance(shape, Iterable) else [shape]
        frame = tuple(whole_number(length, "a length in shape", 0) for length in lengths)
    slices, core = leader.axes.slices, leader.axes.core
    tracks = [caller.feeds[0].tracks[axis] for axis in core]
    keeps_rank = len(frame) == len(core)
    if any(
        t.step is not None and not (keeps_rank and frame[at] == t.length)
        for at, t in enumerate(tracks)
    ):
        raise ArgumentError(
            f"with split, results must keep the split axes of the frames {leader.frame_shape}, "
            f"but they are {frame}"
        )
    if not keeps_rank:
        slices = tuple(sorted(slices).index(axis) for axis in slices)
        core = tuple(range(len(slices), len(slices) + len(frame)))
        tracks = [Track(length) for length in frame]
    axes: dict[int, tuple[int, int | None]] = {
        **{axis: (caller.steps[at].length, at) for at, axis in enumerate(slices)},
        **{axis: (n, track.step) for axis, n, track in zip(core, frame, tracks, strict=True)},
    }
    swept = [(caller.steps[at].length, at) for at in range(caller.first_sweep, len(caller.steps))]
    ordered = [axes[axis] for axis in sorted(axes)] + swept
    return Result(
        dtype=result_dtype,
        is_dtype_asked_for=dtype is not None,
        shape=tuple(length for length, _ in ordered),
        steps=tuple(step for _, step in ordered),
        slices=slices,
        core=core,
        halos=tuple(track.halo for track in tracks),
    )
