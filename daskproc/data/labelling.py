"""The axis names, coordinates and patterns of a function's result."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from daskproc.data import reshaping
from daskproc.data.labelled import Labelled
from daskproc.errors import ArgumentError
from daskproc.ops.mapping.source import Mapped
from daskproc.ops.masks import Masked
from daskproc.patterns import FrameAxes, Pattern, frame_axes
from daskproc.sources import Source

D = TypeVar("D", bound=Labelled)


def result_of_map(
    data: D,
    axes: FrameAxes,
    source: Mapped,
    mask: Source | None,
    core_dims: str | Sequence[str] | None,
) -> D:
    """Label the result `source` of a map with those labels of its input `data` that still hold."""
    output, sweeps = source.result, source.sweeps
    keeps_rank = len(output.core) == len(axes.core)
    slice_dims = [data.dims[axis] for axis in axes.slices]
    if core_dims is None:
        unused = (name for n in itertools.count() if (name := f"result_{n}") not in data.dims)
        present = (data.dims[axis] for axis in axes.core)
        core_dims = list(itertools.islice(present if keeps_rank else unused, len(output.core)))
    core_dims = [core_dims] if isinstance(core_dims, str) else list(core_dims)
    if len(core_dims) != len(output.core):
        frame = tuple(output.shape[axis] for axis in output.core)
        raise ArgumentError(f"dims names the axes of a result frame {frame}, but is {core_dims}")
    names = dict(zip(output.slices + output.core, slice_dims + core_dims, strict=True))
    swept = {f"{name}_params": values for name, values in sweeps.items()}
    dims = (*(names[axis] for axis in sorted(names)), *swept)

    lengths = dict(zip(dims, output.shape, strict=True))
    coords = data._coords.within([dim for dim, n in data._sizes.items() if lengths.get(dim) == n])
    for dim, values in swept.items():
        coords = coords.adding(dim, dim, _as_values(values))

    renamed = {dim: dim for dim in data.dims if dim in dims}
    if keeps_rank and set(core_dims) - set(data.dims):
        renamed = dict(zip(data.dims, dims, strict=False))
    patterns = {}
    for name, pattern in data._patterns.items():
        old = frame_axes(pattern, data.dims)
        core, slices = (
            [renamed.get(data.dims[a]) for a in group] for group in (old.core, old.slices)
        )
        if all(core):
            # Axes that a list leaves out are the slowest, as swept ones should be.
            is_listed = pattern.slices is not None or swept
            patterns[name] = Pattern(
                filter(None, core), filter(None, slices[::-1]) if is_listed else None
            )
    labels = {
        "dims": dims,
        "_coords": coords,
        "_patterns": patterns,
        "attrs": data._unitless_attrs(),
    }
    has_lost_axes = data._has_lost_axes or len(dims) < data.ndim
    return data._with(Masked(source, mask), _has_lost_axes=has_lost_axes, **labels)


def with_swept_axis(results: Sequence[D], name: str, values: Sequence[Any]) -> D:
    """The results for each of some `values` of an argument, along a last axis."""
    dim, first = f"{name}_params", results[0]
    if shapes := {result.shape for result in results} - {first.shape}:
        raise ArgumentError(
            f"the sweep of {name} gives results of the shapes {first.shape} and {min(shapes)}, "
            "which cannot lie along one axis"
        )
    joined = reshaping.transpose(reshaping.concat(first, results, dim), [..., dim])
    # The new axis is the slowest, and the frames stay what they were.
    patterns = {}
    for key, pattern in first._patterns.items():
        fastest_first = frame_axes(pattern, first.dims).slices[::-1]
        patterns[key] = Pattern(pattern.core, [first.dims[axis] for axis in fastest_first])
    coords = joined._coords.adding(dim, dim, _as_values(values))
    return joined._with(joined._masked, _coords=coords, _patterns=patterns)


def _as_values(values: Sequence[Any]) -> NDArray[Any]:
    """Make a coordinate of swept values.

    Numbers stay as they are, and anything else becomes text.
    """
    are_numbers = all(
        isinstance(value, int | float | complex | np.number | np.bool) for value in values
    )
    return np.array(values if are_numbers else [getattr(v, "__name__", str(v)) for v in values])
