"""The levels of a pyramid: which axes they shrink, and their values and coordinates."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.data import Coords, Data, units_of
from daskproc.data.labels import with_values
from daskproc.errors import ArgumentError
from daskproc.saving.axes import CHANNEL, SPACE, TIME, Axis, axes_of, scale_of
from daskproc.saving.formats import is_rescaled

MEAN, NEAREST = "mean", "nearest"
_MOST_COLOURS = 4


def image_axes(data: Data) -> list[Axis]:
    """The axes in OME's order: time, then channels or any other, then two or three of space."""
    axes = axes_of(data)
    unnamed = [
        number
        for number, axis in enumerate(axes)
        if axis.kind is None
        and axis.is_unnamed
        and not (axis.name in data._coords and units_of(data._coords[axis.name]))
    ]
    kinds = [axis.kind for axis in axes]
    if CHANNEL not in kinds and (colours := _axis_of_colours(data.shape)) in unnamed:
        kinds[colours] = CHANNEL
    for number in reversed(unnamed):
        if kinds[number] is None and kinds.count(SPACE) < 3:
            kinds[number] = SPACE
    for number in reversed(range(data.ndim)):  # a picture needs two axes, whatever they are
        if kinds[number] is None and kinds.count(SPACE) < 2:
            kinds[number] = SPACE
    others = kinds.count(CHANNEL) + kinds.count(None)
    if kinds.count(SPACE) not in (2, 3) or kinds.count(TIME) > 1 or others > 1:
        found = ", ".join(
            f"{d} ({kind or 'other'})" for d, kind in zip(data.dims, kinds, strict=True)
        )
        raise ArgumentError(
            "OME-Zarr has two or three axes of space, and at most one of time and one other, "
            f"but these are {found}; rename them to t, c, z, y and x, or save as .zarr"
        )
    axes = [axis._replace(kind=kind) for axis, kind in zip(axes, kinds, strict=True)]
    return sorted(axes, key=lambda axis: {TIME: 0, SPACE: 2}.get(axis.kind or "", 1))


def _axis_of_colours(shape: tuple[int, ...]) -> int | None:
    """The one that an array without names most likely has, as in (480, 640, 3) or (3, 480, 640)."""
    if len(shape) >= 3 and shape[-1] <= _MOST_COLOURS < min(shape[-3:-1]):
        return len(shape) - 1
    return 0 if len(shape) == 3 and shape[0] <= _MOST_COLOURS < min(shape[1:]) else None


def method_for(data: Data, given: Any) -> str:
    """The mean of labels 2 and 4 is another label, so integers must be known to be measurements."""
    if given is not None:
        if not isinstance(given, str) or given not in (MEAN, NEAREST):
            raise ArgumentError(f'downsample is "{MEAN}" or "{NEAREST}", not {given!r}')
        return given
    if data.attrs.get("image_label") or data.dtype.kind == "b":
        return NEAREST
    has_channels = any(axis.kind == CHANNEL and axis.size > 1 for axis in axes_of(data))
    is_measured = data.attrs.get("units") or is_rescaled(data) or has_channels
    return MEAN if data.dtype.kind in "fc" or is_measured else NEAREST


@dataclass(frozen=True)
class Pyramid:
    levels: int
    is_space: tuple[bool, ...]  # for each axis
    method: str

    def factors(self, level: int) -> tuple[int, ...]:
        """Along each axis, how many pixels of the first level one of this level covers."""
        return tuple(1 << level if is_space else 1 for is_space in self.is_space)

    def centre(self, factor: int) -> float:
        """Where a level's first pixel lies, in pixels of the first level."""
        return (factor - 1) / 2 if self.method == MEAN else 0

    def coords(self, data: Data, level: int) -> Coords:
        """Means lie between the positions, so they keep only the evenly spaced ones of space."""
        factors = dict(zip(data.dims, self.factors(level), strict=True))
        coords = {}
        for name, coord in data._coords.items():
            steps = {dim: slice(None, None, factors[str(dim)]) for dim in coord.dims}
            picked = coord.isel(steps)
            factor = max((part.step for part in steps.values()), default=1)
            if self.method == NEAREST or factor == 1 or coord.size == 1:
                coords[name] = picked
            elif coord.ndim == 1 and coord.dtype.kind in "iuf" and (scale := scale_of(coord)):
                coords[name] = with_values(picked, picked.values + scale.step * self.centre(factor))
        return Coords(coords)

    def values(self, first: NDArray[Any], fill: Any) -> Iterator[NDArray[Any]]:
        """Each level of a part of the first. `fill` stands for a masked element."""
        yield first
        if self.method == NEAREST:
            for level in range(1, self.levels):
                yield first[tuple(slice(None, None, factor) for factor in self.factors(level))]
        elif self.levels > 1:
            yield from self._means(first, fill)

    def _means(self, values: NDArray[Any], fill: Any) -> Iterator[NDArray[Any]]:
        """Each value is the mean of those of the first level that it covers and that are known."""
        is_known = values == values if fill is None or fill != fill else values != fill
        sums, counts = np.where(is_known, values, 0), is_known
        for _ in range(1, self.levels):
            for axis in np.flatnonzero(self.is_space).tolist():
                sums = _in_pairs(sums, axis, np.promote_types(values.dtype, float))
                counts = _in_pairs(counts, axis, np.dtype(np.int32))
            with np.errstate(invalid="ignore"):
                means = sums / counts
                if values.dtype.kind not in "fc":
                    means = np.rint(means)
                    if fill is not None:  # a mean must not pass for a masked value
                        means = np.where(
                            counts == 0, fill, np.where(means == fill, means - 1, means)
                        )
            yield means.astype(values.dtype)


def _in_pairs(values: NDArray[Any], axis: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    along = np.moveaxis(values, axis, 0)
    sums = along[::2].astype(dtype)
    sums[: len(along) // 2] += along[1::2]
    return np.moveaxis(sums, 0, axis)
