"""The slice that a view shows, given as text or as Python indices."""

from __future__ import annotations

import operator
import re
from types import EllipsisType
from typing import Any

from daskproc.errors import ArgumentError, ArgumentTypeError, AxisError, OutOfRangeError
from daskproc.patterns import is_index

IndexLike = str | int | slice | EllipsisType | tuple[int | slice | EllipsisType, ...]
Index = tuple[int | slice, ...]

_INTEGER = re.compile(r"[+-]?[0-9]{1,30}")


def checked_index(index: Any, shape: tuple[int, ...]) -> Index:
    """Parse an index to an integer or a slice for each axis.

    None selects all of the last two axes, and position 0 of the others.
    """
    if index is None:
        return (0,) * (len(shape) - 2) + (slice(None),) * min(2, len(shape))
    items = _parsed(index) if isinstance(index, str) else _from_python(index, len(shape))
    if len(items) != len(shape):
        raise AxisError(
            f"the slice {index_text(items)} has {len(items)} item(s), but shape {shape} needs "
            f"{len(shape)}, one for each axis"
        )
    slices = [item for item in items if isinstance(item, slice)]
    if len(slices) > 2:
        raise ArgumentError(
            f"a view is a table, so at most two items may be ranges, but {index_text(items)} has "
            f"{len(slices)}; put a single position in place of the others"
        )
    if any(item.step == 0 for item in slices):
        raise ArgumentError(f"the slice {index_text(items)} has a step of zero")
    for axis, (item, size) in enumerate(zip(items, shape, strict=True)):
        if isinstance(item, int) and not -size <= item < size:
            raise OutOfRangeError(f"index {item} is outside axis {axis}, of length {size}")
    return items


def index_text(index: Index) -> str:
    def text(item: int | slice) -> str:
        if not isinstance(item, slice):
            return str(item)
        fields = ("" if n is None else str(n) for n in (item.start, item.stop, item.step))
        return ":".join(fields).removesuffix(":")

    return f"[{', '.join(map(text, index))}]"


def _parsed(text: str) -> Index:
    text = text.strip()
    if not (text.startswith("[") and text.endswith("]")):
        raise ArgumentError(f"a slice goes in square brackets, as in '[0, :, 1:5]': {text!r:.80}")
    inside = text[1:-1].strip()
    return tuple(map(_parsed_item, inside.split(","))) if inside else ()


def _parsed_item(item: str) -> int | slice:
    fields = [field.strip() for field in item.split(":")]
    if fields == [""] or len(fields) > 3 or not all(map(_INTEGER.fullmatch, filter(None, fields))):
        raise ArgumentError(
            f"each item of a slice is an integer or start:stop:step, not {item.strip()!r:.80}"
        )
    if len(fields) == 1:
        return int(fields[0])
    return slice(*(int(field) if field else None for field in fields))


def _from_python(index: Any, ndim: int) -> Index:
    items = list(index) if isinstance(index, tuple) else [index]
    gaps = [at for at, item in enumerate(items) if item is Ellipsis]
    if len(gaps) == 1:
        items[gaps[0] : gaps[0] + 1] = [slice(None)] * (ndim - len(items) + 1)
    return tuple(
        slice(*(None if n is None else _integer(n) for n in (item.start, item.stop, item.step)))
        if isinstance(item, slice)
        else _integer(item)
        for item in items
    )


def _integer(item: Any) -> int:
    if not is_index(item):
        raise ArgumentTypeError(
            f"an index holds integers and slices, as in np.s_[0, :, 1:5]; not {item!r:.80}"
        )
    return operator.index(item)
