"""Percentiles of groups of positions along one axis, of an array that is in memory."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends import BackendChoice
from daskproc.ops.percentiles.block import reduce_block, reduce_groups
from daskproc.ops.percentiles.request import Request, ranked_dtype
from daskproc.ops.percentiles.tiles import Mask, boxes
from daskproc.ops.threads import for_each

GATHERED = 1 << 20  # elements at a time
_WORTH_A_CALL = 1 << 17  # elements, from which a group is reduced in place and not gathered
_RESULTS = 1 << 17  # at a time; each has several temporaries
_NARROWEST, _DEEPEST_IN_PLACE = 64, 256  # pixels that fill any vector; frames that suit a network


@dataclass(frozen=True, eq=False)
class Groups:
    members: NDArray[np.intp]  # of one group after another
    sizes: NDArray[np.intp]
    axis: int
    request: Request  # which skips NaN, and is quiet
    choice: BackendChoice

    @classmethod
    def numbered(cls, numbers: NDArray[np.intp], neighbors: int, *others: Any) -> Groups:
        """`numbers` has the group of each position, from 0 up without a gap, or -1 for none."""
        order = np.argsort(numbers, stable=True)[np.count_nonzero(numbers < 0) :]
        if not neighbors:
            return cls(order, np.bincount(numbers[order]), *others)
        around = order[:, None] + np.arange(-neighbors, neighbors + 1)
        is_inside = (around >= 0) & (around < len(numbers))
        sizes = np.bincount(numbers[order], is_inside.sum(axis=1)).astype(np.intp)
        return cls(around[is_inside], sizes, *others)

    def of(self, values: NDArray[Any], mask: Mask = None, threads: int = 1) -> NDArray[Any]:
        """The results, with the shape (quantiles, groups, *the other axes)."""
        mask = mask if mask is None else np.broadcast_to(mask, values.shape)
        arrays: list[Any] = [np.moveaxis(a, self.axis, 0) for a in (values, mask) if a is not None]
        others = arrays[0].shape[1:]
        out: Any = np.empty(
            (len(self.request.quantiles), len(self.sizes), *others), self.request.dtype
        )
        if not out.size:
            return out

        def fill(part: tuple[NDArray[np.intp], tuple[slice, ...]]) -> None:
            groups, box = part
            blocks = (array[:, *box] for array in arrays)
            self._fill(out[:, :, *box], groups, *blocks)

        pixels = max(1, _RESULTS // len(out))
        step = max(1, min(pixels // math.prod(others), len(self.sizes) // threads))
        alike = (np.flatnonzero(self.sizes == size) for size in np.unique(self.sizes))
        batches = [
            batch for groups in alike for batch in np.split(groups, range(step, len(groups), step))
        ]
        for_each(fill, list(itertools.product(batches, boxes(others, pixels))), threads)
        return out

    def _fill(self, out: Any, groups: NDArray[np.intp], values: Any, mask: Any = None) -> None:
        """For some groups of one size."""
        members = self.members[self._starts[groups, None] + np.arange(self.sizes[groups[0]])]
        others = values.shape[1:]
        if mask is None and members.shape[1] <= _DEEPEST_IN_PLACE and _suits_kernel(values):
            frames = values.reshape(len(values), -1)
            if (found := reduce_groups(frames, members, self.request, self.choice)) is not None:
                out[:, groups] = found.reshape(-1, len(groups), *others)
                return
        # Groups are gathered into one stack, unless each is large and evenly spaced.
        size = members.shape[1] * math.prod(others)
        step = 1 if size >= _WORTH_A_CALL else GATHERED // size
        for first in range(0, len(groups), step):
            batch, batch_members = groups[first : first + step], members[first : first + step]
            for box in boxes(others, max(1, GATHERED // batch_members.size)):
                index = *_index_of(batch_members), *box
                where = None if mask is None else ~mask[index]
                out[:, batch, *box] = reduce_block(
                    values[index], where, (0,), self.request, self.choice
                )

    @cached_property
    def _starts(self) -> NDArray[np.intp]:
        return np.cumsum(self.sizes) - self.sizes

    def nothing_left(self, mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Which groups are wholly masked, with the shape (1, groups, *the other axes)."""
        lines: Any = np.moveaxis(mask, self.axis, 0)
        out = np.empty((1, len(self.sizes), *lines.shape[1:]), bool)
        for box in (
            boxes(lines.shape[1:], max(1, GATHERED // len(self.members))) if out.size else ()
        ):
            out[0][:, *box] = np.logical_and.reduceat(lines[self.members, *box], self._starts)
        return out


def _suits_kernel(values: NDArray[Any]) -> bool:
    """Whether the kernel can read the frames in place. If the first has NaN, all likely do."""
    first = values[0, ...]
    is_native = values.dtype == ranked_dtype(values.dtype) and values.flags.aligned
    is_plain = is_native and values.itemsize <= 8 and first.flags.c_contiguous
    return is_plain and first.size >= _NARROWEST and not np.isnan(first).any()


def _index_of(members: NDArray[np.intp]) -> tuple[Any, ...]:
    """An index that picks `members`, of shape (groups, size), in the shape (size, groups)."""
    spacing = np.diff(members[0])
    if len(members) == 1 and len(spacing) and spacing.min() == spacing.max() > 0:
        return slice(members[0, 0], members[0, -1] + 1, spacing[0]), None
    return (members.T,)
