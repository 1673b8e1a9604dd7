"""Percentiles of groups of positions along one axis of a source."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from daskproc.ops.masks import Masked, masked_at_nan
from daskproc.ops.percentiles.groups import GATHERED, Groups
from daskproc.ops.percentiles.reduction import percentiles
from daskproc.sources import (
    Block,
    Concatenated,
    Memory,
    Reduced,
    Reduction,
    Source,
    arrange,
    from_rows,
    select_along,
)
from daskproc.sources.picks import simplest

# A few groups along a long axis are each reduced on their own, so that none has to fit in memory.
_LONG_AXIS, _FEW_GROUPS = 1 << 20, 64


def grouped(given: Masked, groups: Groups) -> Masked:
    """The results, with the shape (quantiles, groups, *the other axes)."""
    values, axis, dtype = given.values, groups.axis, groups.request.dtype
    sizes = len(groups.request.quantiles), len(groups.sizes)
    if not values.size or not all(sizes):
        shape = (*sizes, *values.shape[:axis], *values.shape[axis + 1 :])
        return Masked(Memory(np.empty(shape, dtype)), given.mask and Memory(np.empty(shape, bool)))
    if values.shape[axis] > _LONG_AXIS and len(groups.sizes) <= _FEW_GROUPS:
        return _one_by_one(given, groups)
    reduced = Reduced(_Grouping(groups, groups.of, sizes[0], dtype), given.inputs)
    reduced.fixed_bytes = max(GATHERED, int(groups.sizes.max())) * (3 * values.itemsize + 3)
    reduced.fixed_bytes += 2 * groups.members.nbytes
    results = from_rows(reduced, sizes)
    if given.mask is None or dtype.kind == "f":
        return masked_at_nan(results, given.mask is not None)
    empty = Reduced(_Grouping(groups, groups.nothing_left, 1, np.dtype(bool)), [given.mask])
    return Masked(results, Concatenated([arrange(empty, [None, *range(empty.ndim)])] * sizes[0], 0))


class _Grouping(Reduction):
    title = "grouped percentiles"

    def __init__(
        self, groups: Groups, function: Callable[..., Block], each: int, dtype: np.dtype[Any]
    ) -> None:
        self.function, self.axes, self.dtype = function, (groups.axis,), dtype
        self.width = each * len(groups.sizes)

    def at_once(self, *blocks: Block) -> Block:
        results = self.function(*blocks)
        return results.reshape(self.width, *results.shape[2:])


def _one_by_one(given: Masked, groups: Groups) -> Masked:
    parts: list[Masked] = []
    for members in np.split(groups.members, np.cumsum(groups.sizes[:-1])):
        group = given.each(select_along, groups.axis, simplest(np.sort(members)))
        has_mask = bool(group.mask)
        found = percentiles(group, (groups.axis,), groups.request, groups.choice.name, has_mask)
        parts.append(found.each(arrange, [0, None, *range(1, found.values.ndim)]))
    masks: list[Source] = [part.mask for part in parts if part.mask]
    values = Concatenated([part.values for part in parts], 1)
    return Masked(values, Concatenated(masks, 1) if masks else None)
