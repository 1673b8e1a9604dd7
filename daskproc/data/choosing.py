"""From the arguments of `Data.frames` to axes and batches."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from dask.utils import format_bytes

from daskproc.chunking import Batching, Plan, ceil_div
from daskproc.errors import ArgumentError, ArgumentTypeError, warn
from daskproc.patterns import (
    FrameAxes,
    Pattern,
    axis_numbers,
    by_axis,
    frame_axes,
    implied_patterns,
    whole_number,
)

# A warning is given if the workers would be busy for less than this share of the time, as in Savu.
_LEAST_USE_OF_WORKERS = 0.85
# For less data than this, idle workers get a warning only if the caller's batches cause them.
_SMALL_BYTES = 256 << 20


def chosen_axes(
    dims: Sequence[str], named: Mapping[str, Pattern], pattern: Any, getall: Any, slice_axis: Any
) -> FrameAxes:
    known = {**implied_patterns(dims, named), **named}
    if getall is not None and not (isinstance(getall, tuple | list) and len(getall) == 2):
        raise ArgumentTypeError(f"getall is a pair of a pattern and an axis, not {getall!r}")
    if getall is not None and isinstance(pattern, str) and pattern.lower() not in known:
        axes = frame_axes(_look_up(getall[0], known), dims)
        whole = _slice_axis(getall[1], axes, dims, "getall")
        rest = tuple(axis for axis in axes.slices if axis != whole)
        axes = FrameAxes(tuple(sorted((*axes.core, whole))), rest)
    else:
        axes = frame_axes(_look_up(pattern, known), dims)
    if slice_axis is None:
        return axes
    fastest = _slice_axis(slice_axis, axes, dims, "slice_axis")
    return replace(axes, slices=(*(axis for axis in axes.slices if axis != fastest), fastest))


def fixed_index(fixed: Any, axes: FrameAxes, dims: Sequence[str]) -> tuple[Any, ...]:
    """Make the index that selects one position of each fixed axis, without dropping that axis."""
    given = by_axis(fixed, dims, "fixed")
    for axis, position in given.items():
        _slice_axis(axis, axes, dims, "fixed")
        whole_number(position, f"the fixed position on axis {dims[axis]!r}")
    return tuple([given[axis]] if axis in given else slice(None) for axis in range(len(dims)))


def chosen_batching(
    max_frames: Any, limit: Any, split: Any, axes: FrameAxes, dims: Sequence[str]
) -> Batching:
    limit = None if limit is None else whole_number(limit, "limit", 1)
    tiles = {}
    for axis, length in sorted(by_axis({} if split is None else split, dims, "split").items()):
        if axis not in axes.core:
            raise ArgumentError(
                f"split cuts core axes, but {dims[axis]!r} is a slice axis; use max_frames for it"
            )
        tiles[axis] = whole_number(length, f"the length of a tile on axis {dims[axis]!r}", 1)
    if not isinstance(max_frames, str):
        size = whole_number(max_frames, "max_frames, if not 'single' or 'multiple',", 1)
        return Batching(min(size, limit or size), tiles=tiles)
    if max_frames.lower() == "single":
        return Batching(1, is_single=True, tiles=tiles)
    if max_frames.lower() == "multiple":
        return Batching(limit=limit, tiles=tiles)
    raise ArgumentError(
        f"max_frames is 'single', 'multiple' or a number, not {max_frames!r}; for batches of one "
        "length give map fixed_length=True"
    )


def warn_if_uneven(plan: Plan, batching: Batching, itemsize: int) -> None:
    fair = plan.frames / plan.workers
    if math.prod(plan.shape) * itemsize < _SMALL_BYTES:
        fair = ceil_div(plan.frames, plan.workers) if (batching.size or 1) > 1 else math.inf
    if fair < _LEAST_USE_OF_WORKERS * plan.frames_per_worker and not batching.tiles:
        remedy = "lower max_frames" if (batching.size or 1) > 1 else "fewer workers do as well"
        warn(
            f"{plan.frames} frames cannot be spread evenly over {plan.workers} workers: the "
            f"busiest gets {plan.frames_per_worker}; {remedy}"
        )


def warn_if_over_budget(plan: Plan) -> None:
    if plan.peak_bytes > plan.budget_bytes:
        warn(
            f"these frames need {format_bytes(plan.peak_bytes)}, more than the budget of "
            f"{format_bytes(plan.budget_bytes)}, because of the input's own chunks; raise "
            "daskproc.memory, or store the input in smaller chunks"
        )


def _look_up(pattern: Any, known: Mapping[str, Pattern]) -> Pattern:
    if isinstance(pattern, Pattern):
        return pattern
    if not isinstance(pattern, str):
        raise ArgumentTypeError(f"a pattern is a name or a dp.Pattern, not {pattern!r}")
    if pattern.lower() not in known:
        raise ArgumentError(
            f"unknown pattern {pattern!r}; this data has: {', '.join(sorted(known)) or 'none'}"
        )
    return known[pattern.lower()]


def _slice_axis(axis: Any, axes: FrameAxes, dims: Sequence[str], argument: str) -> int:
    (number,) = axis_numbers([axis], len(dims), dims)
    if number in axes.core:
        raise ArgumentError(f"{argument} needs a slice axis, but {dims[number]!r} is a core axis")
    return number
