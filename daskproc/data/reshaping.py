"""Steps that change the axes: transposing, renaming, binning and joining."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from daskproc.data.aligning import difference_in_meaning, is_same
from daskproc.data.labelled import Labelled, default_dims
from daskproc.data.labels import Coords, units_of, with_values
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.ops.binning import binned
from daskproc.ops.masks import concatenated
from daskproc.patterns import AxisName, Pattern, axis_numbers, by_axis, named_patterns, whole_number
from daskproc.sources import arrange

if TYPE_CHECKING:
    from xarray import Variable

D = TypeVar("D", bound=Labelled)


def transpose(data: D, axes: Sequence[Any]) -> D:
    listed = [axis for axis in axes if axis is not ...]
    order = list(axis_numbers(listed, data.ndim, data.dims))
    if len(listed) < len(axes) or not axes:
        rest = [axis for axis in range(data.ndim) if axis not in order]
        at = next((at for at, axis in enumerate(axes) if axis is ...), 0)
        order[at:at] = rest if axes else rest[::-1]
    if len(order) != data.ndim:
        raise ArgumentError(f"transpose needs each of the axes {data.dims}, or ... for the rest")
    dims = tuple(data.dims[axis] for axis in order)
    labels = {"_coords": data._coords.in_order_of(dims), "_patterns": given_patterns(data)}
    return data._with(data._masked.each(arrange, order), dims=dims, **labels)


def rename(data: D, names: Mapping[str, str]) -> D:
    """Axes and coordinates under other names. Coordinates and patterns follow their axes."""
    if unknown := [name for name in names if name not in (*data.dims, *data._coords)]:
        known = ", ".join(dict.fromkeys([*data.dims, *data._coords]))
        raise ArgumentError(f"no axis or coordinate is named {unknown[0]!r}; there are {known}")

    def new(name: Any) -> Any:
        return names.get(name, name)

    if not all(isinstance(name, str) for name in names.values()):
        raise ArgumentError(f"the new names must be texts, not {dict(names)}")
    coords = data._coords.renamed(names)
    patterns = {
        name: Pattern(map(new, p.core), p.slices and list(map(new, p.slices)))
        for name, p in given_patterns(data).items()
    }
    labels = {"dims": tuple(map(new, data.dims)), "_coords": coords, "_patterns": patterns}
    return data._with(data._masked, **labels)


def drop_coords(data: D, names: Sequence[str]) -> D:
    if unknown := [name for name in names if name not in data._coords]:
        known = ", ".join(data._coords) or "none"
        raise ArgumentError(f"no coordinate is named {unknown[0]!r}; there are {known}")
    return data._with(data._masked, _coords=data._coords.without(names))


def given_patterns(data: Labelled) -> dict[str, Pattern]:
    """Return the data's patterns, without the standard ones that follow from the
    order of its axes."""
    plain = default_dims(data.ndim)
    names: dict[AxisName, str] = dict(zip(plain, data.dims, strict=True))
    usual = {
        n: Pattern(map(names.__getitem__, p.core)) for n, p in named_patterns(plain, {}).items()
    }
    return {name: pattern for name, pattern in data._patterns.items() if pattern != usual.get(name)}


def bin_(data: D, given: Mapping[AxisName, int], method: str = "mean") -> D:
    if data.dtype.kind not in "biufc":
        raise ArgumentTypeError(f"only numbers can be binned, not {data.dtype}")
    factors = [1] * data.ndim
    for axis, factor in by_axis(given, data.dims, "bin").items():
        dim, size = data.dims[axis], data.shape[axis]
        factors[axis] = whole_number(factor, f"the size of a bin along {dim!r}", 1)
        if size % factor:
            raise ArgumentError(
                f"axis {dim!r} has length {size}, which bins of {factor} do not fill; select its "
                f"first {size - size % factor}"
            )
    coords = dict(data._coords)
    for dim, factor in zip(data.dims, factors, strict=True):
        along = [name for name, coord in coords.items() if dim in coord.dims and factor > 1]
        coords |= {name: _binned(name, coords[name], dim, factor) for name in along}
    return data._with(binned(data._masked, factors, method), _coords=coords)


def _binned(name: str, coord: Variable, dim: str, factor: int) -> Variable:
    """Average a coordinate over each bin. If it is constant within every bin, it needs no mean."""
    axis = coord.dims.index(dim)
    along = np.moveaxis(coord.values, axis, -1)
    bins = along.reshape(*along.shape[:-1], along.shape[-1] // factor, factor)
    first = bins[..., :1]
    if (bins == first).all():
        means = bins[..., 0]
    elif bins.dtype.kind in "mM" or hasattr(bins.flat[0], "calendar"):
        means = bins[..., 0] + (bins - first).mean(axis=-1)
    elif bins.dtype.kind not in "iufc":
        raise ArgumentError(f"the coordinate {name!r} has no mean, and differs within a bin")
    elif bins.dtype.kind != "c" and (units_of(coord) or "").lower().startswith("deg"):
        means = np.unwrap(bins, period=360).mean(axis=-1)  # the mean of 359 and 1 is not 180
    else:
        means = bins.mean(axis=-1)
    return with_values(coord, np.moveaxis(means, -1, axis))


def concat(first: D, parts: Sequence[Labelled], dim: str) -> D:
    """Join the `parts`, of which `first` is one, along `dim`, which may be a new axis."""
    dims = first.dims if dim in first.dims else (dim, *first.dims)
    axis, placed = dims.index(dim), []
    for part in parts:
        if {*part.dims, dim} != set(dims):
            raise ArgumentError(f"cannot join data with the axes {first.dims} and {part.dims}")
        order = [part.dims.index(name) if name in part.dims else None for name in dims]
        placed.append(part._masked.each(arrange, order))
        for name, size in part._sizes.items():
            if name != dim and size != first._sizes[name]:
                raise ArgumentError(
                    f"axis {name!r} has length {first._sizes[name]} in one part and {size} in "
                    "another"
                )
    if len(units := {str(part.attrs["units"]) for part in parts if part.attrs.get("units")}) > 1:
        raise ArgumentError(f"cannot join data in different units: {', '.join(sorted(units))}")
    names = dict.fromkeys(name for part in parts for name in part._coords)
    joined = {name: _joined(name, parts, dim) for name in names}
    return first._with(
        concatenated(placed, axis),
        dims=dims,
        _coords=Coords({name: coord for name, coord in joined.items() if coord is not None}),
        _patterns=first._patterns if dims == first.dims else given_patterns(first),
        attrs=first.attrs | ({"units": units.pop()} if units else {}),
    )


def _joined(name: str, parts: Sequence[Labelled], dim: str) -> Variable | None:
    """One coordinate of the joined data. Scalars that differ may become one along `dim`."""
    from xarray import Variable

    found = [part._coords[name] for part in parts if name in part._coords]
    is_along = name == dim or any(dim in coord.dims for coord in found)
    if not is_along and sum(is_same(name, found[0], other) for other in found) == len(found):
        return found[0]
    differences = (difference_in_meaning(found[0], other) for other in found[1:])
    problem = next(filter(None, differences), None)
    if len(found) < len(parts) or len({frozenset(coord.dims) - {dim} for coord in found}) > 1:
        problem = "not every part has it along the same axes"
    if problem and not any(coord.ndim for coord in found):
        return None
    if problem:
        raise ArgumentError(f"the coordinate {name!r} cannot be joined along {dim!r}: {problem}")
    others = {axis: size for axis, size in found[0].sizes.items() if axis != dim}
    dims = found[0].dims if dim in found[0].dims else (dim, *others)
    spread = [
        coord.set_dims({dim: part._sizes.get(dim, 1), **others}).transpose(*dims)
        for part, coord in zip(parts, found, strict=True)
    ]
    richest = next((coord for coord in found if units_of(coord)), found[0])
    return with_values(richest, Variable.concat(spread, dim).values, list(map(str, dims)))
