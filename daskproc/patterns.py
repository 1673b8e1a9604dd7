"""Patterns: which axes make a frame, and in what order the frames come."""

from __future__ import annotations

import operator
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.errors import ArgumentError, ArgumentTypeError, AxisError

AxisName = int | str
Axes = AxisName | Sequence[AxisName] | None

_SCAN_NAMES = (("angle", "rotation_angle", "theta"), ("y", "detector_y"), ("x", "detector_x"))
_VOXEL_NAMES = (("x", "voxel_x"), ("y", "voxel_y"), ("z", "voxel_z"))


def axis_numbers(axes: Any, ndim: int, dims: Sequence[Hashable] | None = None) -> tuple[int, ...]:
    """Turn one axis or several, by name or number, into distinct numbers from 0."""
    numbers = tuple(_axis_number(axis, ndim, dims) for axis in _as_tuple(axes))
    if len(set(numbers)) < len(numbers):
        raise ArgumentError(f"an axis is repeated in {axes!r}")
    return numbers


def axes_of(array: Any, axis: Any) -> tuple[int, ...]:
    """The numbers of some axes of `Data` or of a NumPy array, or of all its axes for None."""
    if axis is None:
        return tuple(range(array.ndim))
    return axis_numbers(axis, array.ndim, getattr(array, "dims", None))


def is_index(value: Any) -> bool:
    """Whether `value` is one whole number, which is anything with `__index__` except a bool."""
    try:
        operator.index(value)
    except TypeError:
        return False
    # PyTorch gives `__index__` to any tensor with one element, even if it has axes.
    return not isinstance(value, bool) and not getattr(value, "ndim", 0)


def index_array(given: Any) -> NDArray[Any]:
    """`np.asarray`, which also takes objects with `__index__` for whole numbers."""
    array = np.asarray(given)
    if array.dtype == object and all(map(is_index, array.flat)):
        return np.array([*map(operator.index, array.flat)]).reshape(array.shape)
    return array


def whole_number(value: Any, argument: str, least: int | None = None) -> int:
    if not is_index(value):
        raise ArgumentTypeError(f"{argument} must be a whole number, not {value!r}")
    number = operator.index(value)
    if least is not None and number < least:
        raise ArgumentError(f"{argument} must be at least {least}, not {number}")
    return number


def by_axis(given: Any, dims: Sequence[str], argument: str) -> dict[int, Any]:
    """Turn a dict whose keys are axis names or numbers into one whose keys are numbers from 0."""
    if not isinstance(given, Mapping):
        raise ArgumentTypeError(f"{argument} is a dict with axes as its keys, not {given!r}")
    return dict(zip(axis_numbers(tuple(given), len(dims), dims), given.values(), strict=True))


def checked_sweep(sweep: Any, given: Container[str]) -> dict[str, list[Any]]:
    """The values of each argument that is swept. None of them may be `given` as well."""
    if sweep is not None and not isinstance(sweep, Mapping):
        raise ArgumentTypeError(f"sweep is a dict such as {{'size': [3, 5]}}, not {sweep!r}")
    sweeps = {}
    for name, values in (sweep or {}).items():
        is_listed = isinstance(values, Iterable) and not isinstance(values, str | bytes | set)
        sweeps[name] = list(values) if is_listed else []
        if not sweeps[name]:
            raise ArgumentError(f"the sweep of {name!r} needs a list of values, not {values!r}")
        if name in given:
            raise ArgumentError(f"{name!r} is both given and swept; keep one")
    return sweeps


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
    """A way to divide an array into frames.

    Parameters
    ----------
    core : int, str or a sequence of them
        The core axes, which each frame holds whole, by number or by name.
    slices : int, str or a sequence of them, optional
        The slice axes, with the one that changes fastest first, as Savu lists them. Axes in neither
        list change slowest. By default, frames are numbered in C order over all the other axes.

    Examples
    --------
    >>> cube = dp.from_array(np.zeros((5, 6, 7)), dims=["time", "y", "x"])
    >>> len(cube.frames(dp.Pattern(core="time")))
    42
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
    """Add the `given` patterns to the standard ones,
    with lower-case names and with axes by name."""
    patterns: dict[str, Pattern] = {}
    if len(dims) >= 3:
        angle, y, x = _find(dims, _SCAN_NAMES) or (dims[0], *dims[-2:])
        patterns.update(projection=Pattern((y, x)), sinogram=Pattern((angle, x)))
    if dims:
        patterns.update(spectrum=Pattern(-1))
    for name, pattern in given.items():
        if not isinstance(name, str) or not isinstance(pattern, Pattern):
            raise ArgumentTypeError(f"patterns maps names to dp.Pattern, not {name!r}: {pattern!r}")
        patterns[name.lower()] = pattern
    return {name: _by_name(pattern, dims) for name, pattern in patterns.items()}


def implied_patterns(dims: Sequence[str], named: Mapping[str, Pattern]) -> dict[str, Pattern]:
    """Those of Savu's other standard patterns that follow from the axes and the `named` ones."""
    patterns = {"channel": Pattern(dims[-1])} if dims else {}
    if len(dims) >= 2:
        patterns.update(diffraction=Pattern(dims[-2:]))
    if len(dims) == 2:
        patterns.update(metadata=Pattern(dims[1]))
    if voxels := _find(dims, _VOXEL_NAMES):
        x, y, z = voxels
        patterns.update(
            volume_xz=Pattern((x, z), y),
            volume_yz=Pattern((y, z), x),
            volume_xy=Pattern((x, y), z),
            volume_3d=Pattern(voxels),
        )
    if "projection" in named and "sinogram" in named:
        image, sinogram = set(named["projection"].core), set(named["sinogram"].core)
        if len(image) == len(sinogram) == 2 and len(image & sinogram) == 1:
            patterns.update(
                _scan_patterns(dims, *sinogram - image, *image - sinogram, *image & sinogram)
            )
    return patterns


def _scan_patterns(
    dims: Sequence[str], angle: AxisName, y: AxisName, x: AxisName
) -> dict[str, Pattern]:
    patterns = {"tangentogram": Pattern((angle, y), x)}
    others = [dim for dim in dims if dim not in (angle, y, x)]
    if others:
        patterns["4d_scan"] = Pattern((y, x, *others))
    if len(others) == 1:
        patterns.update(
            sinomovie=Pattern((angle, x, *others)),
            projection_stack=Pattern((y, x), (*others, angle)),
            sinogram_stack=Pattern((angle, x), (*others, y)),
        )
    return patterns


def _find(dims: Sequence[str], spellings: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Find the axis that has a name from each group of `spellings`.

    Return () unless all are found.
    """
    found = [[dim for dim in dims if str(dim).lower() in names] for names in spellings]
    return tuple(only for (only,) in found) if all(len(hits) == 1 for hits in found) else ()


def _by_name(pattern: Pattern, dims: Sequence[str]) -> Pattern:
    axes = frame_axes(pattern, dims)
    slices = None if pattern.slices is None else [dims[axis] for axis in reversed(axes.slices)]
    return Pattern([dims[axis] for axis in axes.core], slices)
