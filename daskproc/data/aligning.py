"""Lining operands up: by axis name where they have names, and otherwise as NumPy does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from daskproc.arrays import HoldsData, is_xarray
from daskproc.data.coercion import labelled
from daskproc.data.labelled import Labelled, default_dims
from daskproc.data.labels import Coords, calendar_of, units_of
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.ops import masks
from daskproc.ops.masks import Masked
from daskproc.sources import Cached, Source, arrange, compact, stretch

if TYPE_CHECKING:
    from xarray import Variable


class Aligned(NamedTuple):
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    coords: Coords
    operands: list[Masked]  # with those axes, and length 1 where they broadcast


def operand(a: Any, beside: Labelled, name: str = "the operand", is_mask: bool = False) -> Labelled:
    """Wrap the operand `a`, and name its axes after those of `beside` with which they line up."""
    given = labelled(a, copy=True)
    is_named = isinstance(a, HoldsData) or is_xarray(a)
    if is_named and (given._has_lost_axes or given.dims != default_dims(given.ndim)):
        is_nameless = beside.dims == default_dims(beside.ndim) and not beside._has_lost_axes
        if not (is_nameless and is_mask and set(given.dims).isdisjoint(beside.dims)):
            return given
    last = beside.dims[beside.ndim - given.ndim :] if given.ndim <= beside.ndim else None
    if is_named and last != given.dims and set(given.dims) & set(beside.dims):
        # Nobody has named these axes, so dim_0 may well be meant to go with another one.
        if not (last and _fits(given, last, beside)):
            return given
        if _fits(given, given.dims, beside) and not is_mask:
            raise ArgumentError(
                f"{name} has the axes {given.dims}, which fit both the first and the last of "
                f"{beside.dims}; name them with rename"
            )
    if last is None or not _fits(given, last, beside):
        raise ArgumentError(
            f"{name} has shape {given.shape}, which does not broadcast to {beside.shape}, along "
            f"{beside.dims}"
        )
    coords = given._coords.renamed(dict(zip(given.dims, last, strict=True)))
    return replace(given, dims=last, _coords=coords, _patterns={})


def _fits(given: Labelled, dims: Sequence[str], beside: Labelled) -> bool:
    sizes, pairs = beside._sizes, zip(dims, given.shape, strict=True)
    return all(
        dim in sizes and (size == sizes[dim] or 1 in (size, sizes[dim])) for dim, size in pairs
    )


def align(operands: Sequence[Labelled]) -> Aligned:
    """Line operands up by axis name.

    The one with the most axes sets their order, and others follow.
    """
    widest = max(operands, key=lambda given: given.ndim)
    sizes: dict[str, int] = {}
    for given in (widest, *operands):
        for dim, size in given._sizes.items():
            if sizes.get(dim, 1) == 1:
                sizes[dim] = size
            elif size not in (1, sizes[dim]):
                raise ArgumentError(
                    f"axis {dim!r} has length {sizes[dim]} in one operand and {size} in another; "
                    "select the same part of both, or rename one"
                )
    dims, shape = tuple(sizes), tuple(sizes.values())
    placed = [_placed(given, dims, shape) for given in operands]
    return Aligned(dims, shape, _shared_coords(operands, sizes), placed)


def _shared_coords(operands: Sequence[Labelled], sizes: dict[str, int]) -> Coords:
    """Unlike xarray, this never joins: coordinates that differ along an axis are an error."""
    coords, disputed = Coords(), set()
    for given in operands:
        agreed = set()
        for name in given._coords.keys() & coords.keys():
            earlier, coord = coords[name], given._coords[name]
            if not is_same(name, earlier, coord) and not (earlier.ndim or coord.ndim):
                disputed.add(name)  # such as the angles of two frames, of which neither holds
            if earlier.ndim >= coord.ndim:
                agreed.add(name)
        coords |= given._coords.without(agreed)
    for given in operands:  # a value for one position says nothing of those that it is repeated to
        stretched = [dim for dim, size in given._sizes.items() if size != sizes[dim]]
        disputed |= given._coords.keys() - given._coords.within(sizes.keys() - stretched).keys()
    return coords.without(disputed)


def is_same(name: str, one: Variable, other: Variable) -> bool:
    """Whether two coordinates are equal. It is an error if not, unless one is a mere scalar."""
    difference = None if one is other else _difference(one, other)
    is_grid_mapping = "grid_mapping_name" in one.attrs and "grid_mapping_name" in other.attrs
    if difference and (is_grid_mapping or (one.ndim and other.ndim)):
        raise ArgumentError(
            f"the operands do not agree on the coordinate {name!r}: {difference}; select the same "
            "part of both, or pass one as a plain array (.array)"
        )
    return not difference


def difference_in_meaning(one: Variable, other: Variable) -> str | None:
    """Why the values of two coordinates cannot be compared or joined, if they cannot."""
    units, calendars = (units_of(one), units_of(other)), (calendar_of(one), calendar_of(other))
    if all(units) and units[0] != units[1]:
        return f"it is in {units[0]!r} in one and in {units[1]!r} in another"
    if calendars[0] != calendars[1]:
        first, second = (f"the calendar {name!r}" if name else "no calendar" for name in calendars)
        return f"it has {first} in one and {second} in another"
    if {one.dtype.kind, other.dtype.kind} == {"M", "O"}:
        return "it holds NumPy's dates in one and cftime's in another"
    return None


def _difference(one: Variable, other: Variable) -> str | None:
    if difference := difference_in_meaning(one, other):
        return difference
    if set(one.dims) != set(other.dims) or not one.equals(other.transpose(*one.dims)):
        return f"its values along {', '.join(map(repr, one.dims))} differ"
    shared = one.attrs.keys() & other.attrs.keys() if "grid_mapping_name" in one.attrs else ()
    differing = (key for key in shared if not np.array_equal(one.attrs[key], other.attrs[key]))
    return next((f"its {key} differs" for key in differing), None)


def _placed(given: Labelled, dims: tuple[str, ...], shape: tuple[int, ...]) -> Masked:
    order = [given.dims.index(dim) if dim in given.dims else None for dim in dims]
    placed = given._masked.each(arrange, order)
    return placed if placed.values.shape == shape else placed.each(kept)


def kept(source: Source) -> Source:
    """Cache an operand that every chunk needs, such as a median,
    so that it is computed only once."""
    inner = compact(source)
    return stretch(Cached(inner, "an operand", may_follow=True), source.shape)


def left_out(where: Any, data: Labelled, name: str = "where") -> Source:
    """The mask for what `where` does not accept, in the shape of `data`."""
    valid = operand(where, data, name, is_mask=True)
    if valid.dtype != bool:
        raise ArgumentTypeError(f"{name} must be boolean, not {valid.dtype}")
    aligned = align([data, valid])
    if (aligned.dims, aligned.shape) != (data.dims, data.shape):
        raise ArgumentError(
            f"{name} has the axes {valid.dims} and shape {valid.shape}, which does not broadcast "
            f"to {data.shape}, along {data.dims}"
        )
    values, mask = aligned.operands[1]
    hidden = masks.either(data.shape, masks.negated(values), mask)
    assert hidden is not None
    return hidden


def only_where(data: Labelled, where: Any) -> Masked:
    """The values and the mask of `data`, which also leaves out what `where` does not accept."""
    if where is None:
        return data._masked
    return Masked(data._source, masks.either(data.shape, data._mask_source, left_out(where, data)))
