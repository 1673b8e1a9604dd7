"""The axis names, coordinates and patterns that a group gives to its signal."""

from __future__ import annotations

import re
from collections.abc import Container
from dataclasses import replace
from typing import TYPE_CHECKING

import h5py
import numpy as np

from daskproc.data import coordinate
from daskproc.data.labels import calendar_of, with_values
from daskproc.errors import ArgumentError, ReadError, warn
from daskproc.patterns import Pattern, frame_axes
from daskproc.readers.contents import NUMERIC
from daskproc.readers.hdf5 import scales
from daskproc.readers.hdf5.scales import NO_VALUES as NO_VALUES
from daskproc.readers.hdf5.tree import Node, texts
from daskproc.readers.hdf5.written import read_all
from daskproc.readers.metadata import Description, axis_names
from daskproc.readers.nexus.signals import EXCHANGE_STACKS, is_exchange
from daskproc.readers.nexus.values import coding_of, factor_arrays

if TYPE_CHECKING:
    from xarray import Variable

_MOST_TEXTS = 1 << 20


def describe_signal(signal: Node, group: Node, decode: bool) -> Description:
    """Names are kept even if their values are missing or do not fit; those values are left out."""
    attached = scales.dimension_scales(signal)
    names = _named_axes(signal, group) or _numbered_axes(signal, group)
    coords: dict[str, Variable] = {}
    if any(names):
        dims = axis_names(names)
    else:
        dims = axis_names([scale.basename if scale else label for scale, label in attached])
        coords = scales.coordinates(signal, group, dims, decode)
    fields = {
        scale.basename: (scale, [axis])
        for axis, (scale, _) in enumerate(attached)
        if scale and scales.has_values(scale)
    }
    for name in [*dims, *(group.names if _plots(group, signal) else [])]:
        if name not in fields and (field := group.dataset(name)) and scales.has_values(field):
            axes = [dims.index(name)] if name in dims else _indices(group, name, len(dims))
            fields[name] = field, axes
    for name, (scale, axes) in fields.items():
        if name in coords or len(axes) != 1 or scale.identity == signal.identity:
            continue
        dim, size = dims[axes[0]], signal.shape[axes[0]]
        try:
            if fits(scale, size, may_differ=axes == [0]):
                coords[name] = read_coordinate(dim, scale, size, group if decode else None)
            elif (
                h5py.check_string_dtype(scale.dtype)
                and scale.shape == (size,)
                and size <= _MOST_TEXTS
            ):
                coords[name] = coordinate(dim, np.array(texts(scale.h5[()])))
        except ReadError as error:
            warn(f"the coordinate {name} is left out: {error}")
    return Description(signal.shape, dims, coords, _savu_patterns(group, dims))


def with_own_fields(saved: Description, fields: dict[str, str], found: Description) -> Description:
    """A saved description, with the coordinates that the file has now: programs correct those.

    `fields` has the name in the file of each saved coordinate.
    """
    names = dict(zip(found.dims, saved.dims, strict=True))
    in_file = {
        field: with_values(coord, coord.values, [names[str(dim)] for dim in coord.dims])
        for field, coord in found.coords.items()
    }
    coords = dict(saved.coords)
    for name, coord in saved.coords.items():
        now = in_file.get(fields.get(name, name))
        if coord.ndim != 1 or coord.dtype.kind not in NUMERIC:
            if now is not None and _is_edited(coord, now):
                coords[name] = now
        elif now is None:
            del coords[name]
        elif now.dtype.kind in NUMERIC:
            coords[name] = coordinate(str(coord.dims[0]), now.values)
            kept = {key: value for key, value in coord.attrs.items() if key != "units"}
            coords[name].attrs = kept | now.attrs
            coords[name].encoding = coord.encoding
    added = {field: coord for field, coord in in_file.items() if field not in fields.values()}
    return replace(saved, coords=coords | {n: c for n, c in added.items() if n not in coords})


def _is_edited(saved: Variable, now: Variable) -> bool:
    """Whether a grid, a scalar or dates differ in the file. Dates are rounded there."""
    if saved.dims != now.dims:
        return False
    if saved.dtype.kind in NUMERIC and now.dtype.kind in NUMERIC:
        return not np.array_equal(saved.values, now.values, equal_nan=True)
    if saved.dtype.kind != now.dtype.kind or not (calendar_of(saved) and calendar_of(now)):
        return False
    if calendar_of(saved) != calendar_of(now):
        return True
    differences = np.asarray(saved.values - now.values).astype("m8[us]")
    return bool((abs(differences) > np.timedelta64(1, "ms")).any())


def field_name(wanted: str, taken: Container[str]) -> str:
    """The name under which `save` stores a coordinate or a pattern."""
    name = re.sub(r"[^A-Za-z0-9_]", "_", wanted) or "_"
    while name in taken:
        name += "_"
    return name


def names_axes(group: Node, signal: Node) -> bool:
    return _plots(group, signal) and any(_split(group.attribute("axes")))


def fits(scale: Node, length: int, may_differ: bool = False) -> bool:
    """Whether `scale` has one number for each of `length` positions, as a row or a column.

    Along the frames of an unfinished scan, their number `may_differ`.
    """
    if may_differ and scale.tree.is_partial and scale.ndim == 1 and scale.shape[0] > 1:
        return scale.is_array
    return scale.is_array and scale.shape in ((length,), (length, 1), (1, length))


def read_coordinate(dim: str, scale: Node, length: int, group: Node | None) -> Variable:
    """Decoded if its `group` is given. It has NaN where an unfinished scan has no value yet."""
    values = read_all(scale).ravel()
    values = values.astype(values.dtype.newbyteorder("="))
    if group is not None:
        values = coding_of(scale, group).coordinate(values)
        for key, factor in factor_arrays(scale, group).items():
            values = (np.add if key == "before" else np.multiply)(
                values, read_all(factor), dtype=float
            )
    if len(values) < length:
        values = np.append(values, np.full(length - len(values), np.nan))
    return coordinate(dim, values[:length], scale.text("units"))


def _plots(group: Node, signal: Node) -> bool:
    """Whether the group's axes are those of `signal`, and not of something else in it."""
    main = group.dataset(group.text("signal") or "data")
    return main is not None and (main.identity == signal.identity or main.shape == signal.shape)


def _split(attribute: list[str]) -> list[str | None]:
    """Axis names from a list, or from one string such as "a:b" or "[a, b]"."""
    if len(attribute) == 1:
        attribute = re.split("[:,]", attribute[0].strip("[]()"))
    names = [name.strip(" '\"") for name in attribute]
    return [None if name in ("", ".") else name for name in names]


def _indices(group: Node, name: str, rank: int) -> list[int]:
    numbers = re.findall(r"\d+", " ".join(group.attribute(f"{name}_indices")).replace(".0", ""))
    return [int(number) for number in numbers if int(number) < rank]


def _named_axes(signal: Node, group: Node) -> list[str | None]:
    rank = len(signal.shape)
    on_group = group.attribute("axes") if _plots(group, signal) else []
    listed = _split(on_group or signal.attribute("axes"))
    is_stack = rank == 3 and signal.basename in ("data", *EXCHANGE_STACKS.values())
    if not listed and is_stack and is_exchange(group):  # the order that Data Exchange assumes
        return [signal.basename.replace("data", "theta"), "y", "x"]
    is_in_place = (
        axis in (_indices(group, name, rank) or [axis]) for axis, name in enumerate(listed) if name
    )
    if len(listed) == rank and all(is_in_place):
        return listed
    names: list[str | None] = [None] * rank
    for name in filter(
        None, listed
    ):  # too few, too many or out of order: place those that can be placed
        scale = group.dataset(name)
        by_length = [axis for axis in range(rank) if scale and fits(scale, signal.shape[axis])]
        axes = _indices(group, name, rank) or by_length
        if len(axes) == 1:
            names[axes[0]] = names[axes[0]] or name
    return names if any(names) else []


def _numbered_axes(signal: Node, group: Node) -> list[str | None]:
    """The old style, in which each scale has `axis=n`, and the main one of an axis `primary=1`."""
    rank = len(signal.shape)
    children = group.children if group.text("NX_class") == "NXdata" else []
    numbered = {
        int(number): child
        for child in sorted(children, key=lambda child: child.text("primary") == "1")
        if (number := child.text("axis") or "").isdecimal() and 1 <= int(number) <= rank
    }
    # Writers disagree on whether axis 1 is the slowest or the fastest, so the lengths must say.
    for spare in ((0,), (0, 1)):  # a scale of the edges of bins has one value to spare
        readings = {
            tuple(numbered[n].basename if n in numbered else None for n in order)
            for order in (range(1, rank + 1), range(rank, 0, -1))
            if all(
                any(fits(numbered[n], size + extra) for extra in spare)
                for n, size in zip(order, signal.shape, strict=True)
                if n in numbered
            )
        }
        if len(readings) == 1:
            return list(readings.pop())
    return []


def _savu_patterns(group: Node, dims: tuple[str, ...]) -> dict[str, Pattern]:
    stored, patterns = group.child("patterns"), {}
    for node in stored.children if isinstance(stored, Node) else []:
        core, slices = (node.dataset(f"{part}_dims") for part in ("core", "slice"))
        if core and core.is_array:
            try:
                order = read_all(slices).tolist() if slices and slices.is_array else None
                pattern = Pattern(read_all(core).tolist(), order)
                frame_axes(pattern, dims)
                patterns[node.basename] = pattern
            except (ArgumentError, TypeError) as error:
                warn(f"the pattern {node.path} in {node.files[0]} is left out: {error}")
    return patterns
