"""From the arguments of `Frames.map` to the sources of its results."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import dask
import dask.array as da
import numpy as np

from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.mapping.calls import Feed, Job
from daskproc.mapping.inputs import Halos, Input, feed, frame_steps, shared_batching
from daskproc.mapping.padding import Padding
from daskproc.mapping.positions import Step, Track
from daskproc.mapping.results import Output
from daskproc.mapping.source import Mapped, MappedSource
from daskproc.mapping.trial import Sample, try_out
from daskproc.patterns import FrameAxes, by_axis, whole_number
from daskproc.plan import plan_chunks
from daskproc.settings import resources
from daskproc.sources import Source, as_source

# A batch that the planner chose shrinks until its call leaves most of the budget to the chunk.
_CALL_SHARE = 1 / 3


@dataclass(frozen=True)
class Request:
    """The arguments of `Frames.map`, with an `Input` in the place of each `Frames`."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: Mapping[str, Any]
    halo: Any
    padding: Padding
    dtype: Any
    shape: Any
    fixed_length: bool
    frame_numbers: bool
    sweep: Mapping[str, Iterable[Any]]
    temporaries: float


def map_sources(request: Request) -> tuple[list[MappedSource], bool]:
    """The source of each result, and whether the function gives a tuple."""
    _check(request)
    job, sources, call_bytes = _job(request)
    job, is_tuple = _with_outputs(request, job, sources, call_bytes)
    returned = sum(
        _call_size(job, out.steps, out.shape) * out.dtype.itemsize for out in job.outputs
    )
    mapped = Mapped(job, sources, call_bytes + returned)
    results = [
        MappedSource(mapped, number, tuple(map(range, output.shape)))
        for number, output in enumerate(job.outputs)
    ]
    for result in results:
        _ = result.own_plan  # refuses now what cannot fit
    return results, is_tuple


def _check(request: Request) -> None:
    if not callable(request.function):
        raise ArgumentTypeError(f"map needs a function, not {request.function!r}")
    if not isinstance(request.temporaries, Real) or not 0 <= request.temporaries < math.inf:
        raise ArgumentError(f"temporaries is a number of arrays, not {request.temporaries!r}")
    if not all(request.arguments[0].frame_shape):
        raise ArgumentError(f"frames of shape {request.arguments[0].frame_shape} hold nothing")
    for value in request.arguments:
        if not isinstance(value, da.Array) and _is_lazy(value):
            raise ArgumentTypeError(
                f"map cannot tell how to pass a {type(value).__name__}: give its .frames(pattern) "
                "to go through it in step, or a Dask array (.array) to pass all of it to each call"
            )
    for name, value in request.keywords.items():
        if _is_lazy(value) or _is_lazy(getattr(value, "data", None)):
            raise ArgumentTypeError(f"{name} is lazy, so give it to map by position")


def _is_lazy(value: Any) -> bool:
    return dask.is_dask_collection(value) or isinstance(getattr(value, "_source", None), Source)


def _job(request: Request) -> tuple[Job, tuple[Source, ...], int]:
    """The job, still without outputs; the source of each feed; and the memory of a call."""
    inputs = {at: item for at, item in enumerate(request.arguments) if isinstance(item, Input)}
    batching = shared_batching(list(inputs.values()))
    leader = replace(inputs[0], batching=batching)
    halos, sweeps = _halos(request.halo, leader), _sweeps(request)
    steps = frame_steps(leader, batching.size, halos)
    layout, axes = leader.source.layout, leader.axes
    per_call = plan_chunks(layout, axes.core, resources(), axes.slices, batching).frames_per_call
    pairs = [
        feed(place, other, leader, steps, halos, request.padding, request.fixed_length)
        for place, other in inputs.items()
    ]
    for place, array in enumerate(request.arguments):
        if isinstance(array, da.Array):
            source, whole = as_source(array), FrameAxes(tuple(range(array.ndim)), ())
            tracks = tuple(map(Track, source.shape))
            pairs.append((Feed(place, whole, tracks, is_bare=True, is_shared=True), source))
    feeds, sources = zip(*pairs, strict=True)
    places = {item.place for item in feeds}
    job = Job(
        function=request.function,
        arguments=tuple(None if at in places else a for at, a in enumerate(request.arguments)),
        keywords=request.keywords,
        sweeps=sweeps,
        gives_frame_numbers=request.frame_numbers,
        feeds=feeds,
        steps=(*steps, *(Step(len(values)) for values in sweeps.values())),
        padding=request.padding,
        frames_per_call=per_call,
        batching=batching,
        is_fixed_length=request.fixed_length,
    )
    while not batching.size and job.frames_per_call > 1:
        if _call_bytes(job, sources, request.temporaries) <= _CALL_SHARE * resources().task_memory:
            break
        job = replace(job, frames_per_call=job.frames_per_call // 2)
    return job, sources, _call_bytes(job, sources, request.temporaries)


def _call_bytes(job: Job, sources: Sequence[Source], temporaries: float) -> int:
    """The memory of a call. Temporaries have the size of its largest input, in 8-byte numbers."""
    copies = largest = 0
    for item, source in zip(job.feeds, sources, strict=True):
        size = 1
        for track in item.tracks:
            length = (
                track.length
                if track.step is None
                else track.units[1] * job.extent(track.step) // track.units[0]
            )
            size *= length + sum(track.halo)
        is_padded = job.is_fixed_length or any(any(track.halo) for track in item.tracks)
        copies += (1 + is_padded) * size * source.dtype.itemsize
        largest = max(largest, size * max(8, source.dtype.itemsize))
    return copies + math.ceil(temporaries * largest)


def _call_size(job: Job, steps: Sequence[int | None], shape: Sequence[int]) -> int:
    return math.prod(n if s is None else job.extent(s) for s, n in zip(steps, shape, strict=True))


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


def _sweeps(request: Request) -> dict[str, Sequence[Any]]:
    sweeps: dict[str, Sequence[Any]] = {}
    if not isinstance(request.sweep, Mapping):
        raise ArgumentTypeError(
            f"sweep is a dict such as {{'size': [3, 5]}}, not {request.sweep!r}"
        )
    for name, values in request.sweep.items():
        is_listed = isinstance(values, Iterable) and not isinstance(values, str | bytes | set)
        sweeps[name] = list(values) if is_listed else []
        if not sweeps[name]:
            raise ArgumentError(f"the sweep of {name!r} needs a list of values, not {values!r}")
        if name in request.keywords:
            raise ArgumentError(f"{name!r} is both given and swept; keep one")
    return sweeps


def _with_outputs(
    request: Request, job: Job, sources: Sequence[Source], call_bytes: int
) -> tuple[Job, bool]:
    leader: Input = request.arguments[0]
    is_tuple = isinstance(request.dtype, tuple)
    count = len(request.dtype) if is_tuple else 1
    samples = [Sample(leader.source.dtype, leader.frame_shape)] * count
    is_declared = all(
        item is not None
        for given in (request.dtype, request.shape)
        for item in for_each_output(given, count, is_tuple, "dtype and shape")
    )
    if not is_declared and leader.count and call_bytes <= resources().task_memory:
        samples, is_tuple = try_out(job, sources) or (samples, is_tuple)
    dtypes = for_each_output(request.dtype, len(samples), is_tuple, "dtype")
    shapes = for_each_output(request.shape, len(samples), is_tuple, "shape")
    outputs = tuple(
        _output(job, leader, *parts) for parts in zip(samples, dtypes, shapes, strict=True)
    )
    return replace(job, outputs=outputs), is_tuple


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


def _output(job: Job, leader: Input, sample: Sample, dtype: Any, shape: Any) -> Output:
    try:
        result_dtype = sample.dtype if dtype is None else np.dtype(dtype)
    except TypeError:
        raise ArgumentTypeError(f"{dtype!r} is not the dtype of one result") from None
    frame = sample.shape
    if shape is not None:
        lengths = shape if isinstance(shape, Iterable) else [shape]
        frame = tuple(whole_number(length, "a length in shape", 0) for length in lengths)
    slices, core = leader.axes.slices, leader.axes.core
    tracks = [job.feeds[0].tracks[axis] for axis in core]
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
        **{axis: (job.steps[at].length, at) for at, axis in enumerate(slices)},
        **{axis: (n, track.step) for axis, n, track in zip(core, frame, tracks, strict=True)},
    }
    swept = [(job.steps[at].length, at) for at in range(job.first_sweep, len(job.steps))]
    ordered = [axes[axis] for axis in sorted(axes)] + swept
    return Output(
        dtype=result_dtype,
        is_dtype_asked_for=dtype is not None,
        shape=tuple(length for length, _ in ordered),
        steps=tuple(step for _, step in ordered),
        slices=slices,
        core=core,
        halos=tuple(track.halo for track in tracks),
    )
