"""From an index, or from values of coordinates, to the positions that are meant."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from daskproc.data.labelled import Labelled
from daskproc.errors import ArgumentError, ArgumentTypeError, LabelError, OutOfRangeError
from daskproc.patterns import axis_numbers, index_array
from daskproc.sources.picks import Pick, simplest

D = TypeVar("D", bound=Labelled)


def by_index(data: Labelled, index: Any) -> list[Pick]:
    items = index if isinstance(index, tuple) else (index,)
    gaps = [at for at, item in enumerate(items) if item is Ellipsis]
    missing = data.ndim - len(items) + len(gaps)
    if missing < 0 or len(gaps) > 1:
        raise OutOfRangeError(f"too many indices for data of shape {data.shape}")
    at = gaps[0] if gaps else len(items)
    items = (*items[:at], *[slice(None)] * missing, *items[at + 1 :])
    return list(map(_pick, items, data.dims, data.shape))


def from_text(index: Any) -> Any:
    """An index whose slices may be written as texts, as in "0:60, 3" or ["0:60", 3]."""

    def item(given: Any) -> Any:
        if not isinstance(given, str):
            return given
        try:
            numbers = [int(part) if part.strip() else None for part in given.split(":")]
            return slice(*numbers) if len(numbers) > 1 else operator.index(numbers[0])  # type: ignore[arg-type]
        except (ValueError, TypeError):
            raise ArgumentTypeError(
                f"{given!r} is neither a position nor a slice such as 0:60; to go by the values of "
                "a coordinate, use sel"
            ) from None

    items = index.split(",") if isinstance(index, str) else index
    return tuple(map(item, items)) if isinstance(items, list | tuple) else items


def as_text(picks: Sequence[Pick]) -> list[Any]:
    """The index that `from_text` reads, for a history."""

    def item(pick: Pick) -> Any:
        if not isinstance(pick, range):
            return pick if isinstance(pick, int) else pick.tolist()
        stop = "" if pick.stop < 0 else pick.stop  # a range that runs down to 0 ends below it
        return f"{pick.start}:{stop}:{pick.step}".removesuffix(":1")

    return list(map(item, picks))


def by_labels(data: D, labels: Mapping[str, Any], method: str | None) -> D:
    """The data at some values of its coordinates, one after the other."""
    if method not in (None, "nearest"):
        raise ArgumentError(f"method is 'nearest' or None, not {method!r}")
    for name, label in labels.items():
        coord = data._coords.get(name)
        if f"{name}_name" in data._coords and np.asarray(label).dtype.kind == "U":
            coord = data._coords[f"{name}_name"]  # such as a polarization's
        if coord is None:  # as in xarray, an axis without a coordinate goes by position
            (axis,), item = axis_numbers(name, data.ndim, data.dims), label
        elif coord.ndim > 1:
            raise ArgumentError(
                f"the coordinate {name!r} has the axes {coord.dims}, so its values give no "
                "positions; mask the data with where instead"
            )
        elif not coord.ndim:  # an earlier selection has left this one value
            if not np.size(_positions(name, coord.values[None], label, method)):
                raise LabelError(f"the coordinate {name!r} is {coord.values}, not in {label!r}")
            continue
        else:
            axis = data.dims.index(str(coord.dims[0]))
            item = _positions(name, coord.values, label, method)
        data = data._selected(by_index(data, (*[slice(None)] * axis, item)))
    return data


def _pick(item: Any, dim: str, size: int) -> Pick:
    if isinstance(item, slice):
        return range(size)[item] or range(0)
    positions = index_array(item)
    if positions.dtype == bool and positions.shape == (size,):
        return simplest(np.flatnonzero(positions))
    if positions.ndim > 1 or (positions.size and positions.dtype.kind not in "iu"):
        raise ArgumentTypeError(f"cannot index axis {dim!r} of length {size} with {item!r}")
    outside = positions[(positions < -size) | (positions >= size)]
    if outside.size:
        raise OutOfRangeError(f"index {outside[0]} is outside axis {dim!r} of length {size}")
    if positions.ndim == 0:
        return operator.index(positions) % size
    return simplest(positions.astype(np.intp) % max(size, 1))


def _positions(name: str, values: NDArray[Any], label: Any, method: str | None) -> Any:
    """Where xarray finds a label, a list or a slice. Values may also repeat, or be NaN."""
    import xarray

    if np.asarray(label).dtype == bool and values.dtype != bool:
        return label
    if method and isinstance(label, slice):
        raise ArgumentError(f"a slice of {name!r} takes no method")
    known = np.flatnonzero(values == values)
    if method:  # for which pandas needs distinct values, in order
        known = known[np.unique(values[known], return_index=True)[1]]
    positions = xarray.DataArray(known, {name: values[known]}, name)
    index = positions.indexes[name]
    if isinstance(label, slice) and not (
        index.is_monotonic_increasing or index.is_monotonic_decreasing
    ):
        raise ArgumentError(
            f"the coordinate {name!r} is not in order, so a slice of it is unclear; index with a "
            "list of bools instead"
        )

    def found(wanted: Any) -> NDArray[np.intp]:
        try:
            if method and not np.all(wanted == wanted):
                raise KeyError(wanted)
            return positions.sel({name: wanted}, method=method).values
        except (KeyError, TypeError, ValueError):
            remedy = "" if method else "; method='nearest' takes the nearest"
            raise LabelError(f"the coordinate {name!r} has no value {wanted!r}{remedy}") from None

    if isinstance(label, slice) and values.dtype.kind == "f":  # 0.3 means the nearest float32
        ends = (label.start, label.stop)
        start, stop = (values.dtype.type(end) if type(end) is float else end for end in ends)
        label = slice(start, stop, label.step)
    if isinstance(label, slice) or not np.ndim(label):
        return found(label)
    if index.is_unique and len(label):
        return found(np.asarray(label))
    return [int(position) for one in label for position in np.ravel(found(one))]
