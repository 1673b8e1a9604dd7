"""Patterns: which axes make a frame, and in what order the frames come."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from daskproc.errors import ArgumentError, ArgumentTypeError, AxisError

AxisName = int | str


def axis_numbers(axes: Any, ndim: int, dims: Sequence[Hashable] | None = None) -> tuple[int, ...]:
    """Turn one axis or several, by name or number, into distinct numbers from 0."""
    numbers = tuple(_axis_number(axis, ndim, dims) for axis in _as_tuple(axes))
    if len(set(numbers)) < len(numbers):
        raise ArgumentError(f"an axis is repeated in {axes!r}")
    return numbers


def by_axis(given: Any, dims: Sequence[str], argument: str) -> dict[int, Any]:
    """Turn a dict whose keys are axis names or numbers into one whose keys are numbers from 0."""
    if not isinstance(given, Mapping):
        raise ArgumentTypeError(f"{argument} is a dict with axes as its keys, not {given!r}")
    return dict(zip(axis_numbers(tuple(given), len(dims), dims), given.values(), strict=True))


def _as_tuple(axes: Any) -> tuple[Any, ...]:
    is_one = (
        isinstance(axes, str) or not isinstance(axes, Iterable) or getattr(axes, "ndim", 1) == 0
    )
    return (axes,) if is_one else tuple(axes)


def _axis_number(axis: Any, ndim: int, dims: Sequence[Hashable] | None) -> int:
    if isinstance(axis, str):
        if dims is None or axis not in dims:
            known = f"the axes are {', '.join(map(str, dims))}" if dims else "use axis numbers"
            raise AxisError(f"no axis is named {axis!r}; {known}")
        return dims.index(axis)
    try:
        number = operator.index(axis)
    except TypeError:
        raise ArgumentTypeError(f"an axis is a name or a whole number, not {axis!r}") from None
    if not -ndim <= number < ndim:
        raise AxisError(f"axis {number} is out of bounds for array of dimension {ndim}")
    return number % ndim


@dataclass(frozen=True)
class FrameAxes:
    """A pattern worked out for one array."""

    core: tuple[int, ...]  # ascending: data is never transposed
    slices: tuple[int, ...]  # slowest first, so that frames are numbered in C order over them


@dataclass(frozen=True, init=False)
class Pattern:
    """The `core` axes, which each frame holds whole, by name or number.

    Frames are numbered in C order over the other axes, unless `slices` lists them, fastest first,
    as Savu does. Axes in neither list are the slowest.
    """

    core: tuple[AxisName, ...]
    slices: tuple[AxisName, ...] | None

    def __init__(
        self,
        core: AxisName | Iterable[AxisName],
        slices: AxisName | Iterable[AxisName] | None = None,
    ) -> None:
        object.__setattr__(self, "core", _as_tuple(core))
        object.__setattr__(self, "slices", None if slices is None else _as_tuple(slices))
        if not self.core:
            raise ArgumentError("a pattern needs at least one core axis")


def frame_axes(pattern: Pattern, dims: Sequence[str]) -> FrameAxes:
    listed = axis_numbers((*pattern.core, *(pattern.slices or ())), len(dims), dims)
    core, fastest_first = listed[: len(pattern.core)], listed[len(pattern.core) :]
    rest = tuple(axis for axis in range(len(dims)) if axis not in listed)
    slices = rest if pattern.slices is None else (fastest_first + rest)[::-1]
    return FrameAxes(tuple(sorted(core)), slices)


def named_patterns(dims: Sequence[str], given: Mapping[str, Pattern]) -> dict[str, Pattern]:
    """The standard patterns of this rank and the `given` ones: lower-case names, named axes."""
    patterns: dict[str, Pattern] = {}
    if len(dims) >= 3:
        patterns.update(projection=Pattern((-2, -1)), sinogram=Pattern((0, -1)))
    if dims:
        patterns.update(spectrum=Pattern(-1))
    patterns.update({name.lower(): pattern for name, pattern in given.items()})
    return {name: _by_name(pattern, dims) for name, pattern in patterns.items()}


def _by_name(pattern: Pattern, dims: Sequence[str]) -> Pattern:
    axes = frame_axes(pattern, dims)
    slices = None if pattern.slices is None else [dims[axis] for axis in reversed(axes.slices)]
    return Pattern([dims[axis] for axis in axes.core], slices)
