"""The one rule for masks. A mask is a source of bools beside the values, True where left out.

It has the shape of the values, stretched from what really varies, so a mask for each pixel takes
the memory and the time of one image. Data without a mask has None, and pays nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from daskproc.sources import (
    Block,
    Concatenated,
    Memory,
    Reduced,
    Source,
    arrange,
    compact,
    elementwise,
    select,
    stretch,
)
from daskproc.sources.broadcasting import Elementwise


class Masked(NamedTuple):
    values: Source
    mask: Source | None = None

    @property
    def inputs(self) -> list[Source]:
        """For a step whose blocks may broadcast."""
        return [self.values] if self.mask is None else [self.values, compact(self.mask)]

    def each(self, move: Callable[..., Source], *arguments: Any) -> Masked:
        """Values and mask after a step that only moves elements."""
        return Masked(move(self.values, *arguments), self.mask and move(self.mask, *arguments))

    def joined(self) -> Source:
        """One source whose blocks are masked arrays, if there is a mask."""
        if self.mask is None:
            return self.values
        return Elementwise(_masked_array, self.inputs, self.values.dtype, 1)

    def filled(self, value: Any, dtype: Any = None) -> Source:
        """The values, with `value` where they are masked."""
        dtype = self.values.dtype if dtype is None else np.dtype(dtype)
        if self.mask is None and dtype == self.values.dtype:
            return self.values
        return elementwise(
            functools.partial(_filled, value, dtype),
            [self.values] if self.mask is None else [self.values, self.mask],
            dtype,
        )


def either(shape: tuple[int, ...], *masks: Source | None) -> Source | None:
    """What any of some masks, which broadcast to `shape`, leaves out."""
    distinct = list(
        {compact(mask).key: compact(mask) for mask in masks if mask is not None}.values()
    )
    if not distinct:
        return None
    return stretch(elementwise(any_of, distinct, bool) if distinct[1:] else distinct[0], shape)


def concatenated(parts: Sequence[Masked], axis: int) -> Masked:
    values = Concatenated([part.values for part in parts], axis)
    return Masked(values, _joined_masks(parts, axis, values.shape))


def _joined_masks(parts: Sequence[Masked], axis: int, shape: tuple[int, ...]) -> Source | None:
    if all(part.mask is None for part in parts):
        return None
    nothing = Memory(np.zeros((1,) * len(shape), bool))
    part_masks = [compact(part.mask or nothing) for part in parts]
    if len({mask.key for mask in part_masks}) == 1 == part_masks[0].shape[axis]:
        return stretch(part_masks[0], shape)
    sizes = [max(mask.shape[at] for mask in part_masks) for at in range(len(shape))]
    stretched = [
        stretch(mask, (*sizes[:axis], part.values.shape[axis], *sizes[axis + 1 :]))
        for mask, part in zip(part_masks, parts, strict=True)
    ]
    return stretch(Concatenated(stretched, axis), shape)


def holding(values: Source, marks: Sequence[Any]) -> Source:
    """The mask of the elements that are one of `marks`, which may include NaN."""
    return elementwise(functools.partial(is_one_of, tuple(marks)), [values], bool, 1)


def negated(mask: Source) -> Source:
    return elementwise(np.logical_not, [mask], bool)


def masked_at_nan(results: Source, is_masked: bool) -> Masked:
    """Results that are NaN where nothing was left. Those of masked input are masked there."""
    return Masked(results, elementwise(np.isnan, [results], bool) if is_masked else None)


def without_axes(mask: Source, axes: Sequence[int]) -> Source:
    """A mask that does not vary along `axes`, with the axes of a reduction's results."""
    kept = select(mask, [0 if axis in axes else range(n) for axis, n in enumerate(mask.shape)])
    return arrange(kept, [None, *range(kept.ndim)])


def with_flag(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type of a reduction's result that also says whether nothing was left."""
    return np.dtype([("value", dtype), ("is_empty", bool)], align=True)


def flagged(values: Block, is_empty: Any) -> Block:
    result = np.empty(values.shape, with_flag(values.dtype))
    result["value"], result["is_empty"] = values, is_empty
    return result


def unflagged(reduced: Reduced) -> Masked:
    """The two parts of such results."""
    return Masked(field(reduced, "value"), field(reduced, "is_empty"))


def field(source: Source, name: str) -> Source:
    return elementwise(functools.partial(_field, name), [source], source.dtype[name])


def _field(name: str, block: Block) -> Block:
    return block[name].copy()


def is_one_of(marks: Sequence[Any], block: Block) -> Any:
    return any_of(*(block != block if mark != mark else block == mark for mark in marks))


def any_of(*masks: Block) -> Any:
    return functools.reduce(np.logical_or, masks)


def _masked_array(values: Block, mask: Block) -> Block:
    return np.ma.masked_array(values, np.broadcast_to(mask, values.shape).copy())


def _filled(value: Any, dtype: np.dtype[Any], values: Block, mask: Any = False) -> Block:
    result = np.empty(np.broadcast_shapes(values.shape, np.shape(mask)), dtype)
    result[...] = values
    np.copyto(result, np.asarray(value, dtype), where=mask)
    return result
