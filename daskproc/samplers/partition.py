"""Dealing whole groups of rows to the parts of a split, as near to the fractions as they allow.

Users' stored splits depend on every constant and tie here, so none may change. All arithmetic is in
integers, and every sort is stable.
"""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from daskproc.samplers.keyed import Ids

# Sizes are compared with their targets in this fraction of a row.
_STEPS_PER_ROW = 1 << 20
# The search moves at most so many groups: these few largest, and others of as many sizes as it can.
_MOST_MOVABLE, _LARGEST_MOVABLE = 64, 16
# It follows so many divisions at a time, divided by the square of the number of parts.
_SEARCH_WIDTH = 1 << 18


def in_stretches(sizes: Ids, edges: Sequence[int]) -> Ids:
    """Each group's part, if the groups are divided, in their order, nearest to the rows `edges`."""
    ends, starts = np.cumsum([0, *sizes]), [0]
    for number, edge in enumerate(edges):
        nearest, latest = np.abs(ends - edge).argmin(), len(sizes) - (len(edges) - number)
        starts.append(int(np.clip(nearest, starts[-1] + 1, latest)))
    return np.repeat(np.arange(len(starts)), np.diff([*starts, len(sizes)]))


def balanced(sizes: Ids, preferred: Ids, fractions: Sequence[Fraction]) -> Ids:
    """Each group's part. No part is empty, and groups keep their `preferred` part where they can.

    The error to be least is the sum of the differences between the parts' rows and their targets.
    """
    total = int(sizes.sum()) * _STEPS_PER_ROW
    sizes = sizes * _STEPS_PER_ROW
    targets = np.array([round(total * fraction) for fraction in fractions], np.int64)
    least = _least_error(targets, int(np.gcd.reduce(sizes)), total)
    if _errors(_totals(sizes, preferred)[None], targets)[0] <= least:
        return preferred
    return _improved(sizes, _largest_first(sizes, preferred, targets), targets, least)


def _totals(sizes: Ids, parts: Ids) -> Ids:
    totals = np.zeros(parts.max() + 1, np.int64)
    np.add.at(totals, parts, sizes)
    return totals


def _errors(divisions: Ids, targets: Ids) -> Ids:
    """The error of each row of `divisions`, which has the size of every part."""
    return np.asarray(np.abs(divisions - targets).sum(axis=1))


def _least_error(targets: Ids, unit: int, total: int) -> int:
    """An error that cannot be beaten, since the size of every part is a multiple of `unit`."""
    units, remainders = np.divmod(targets, unit)
    units[np.argsort(-remainders, kind="stable")[: total // unit - units.sum()]] += 1
    return int(_errors(units[None] * unit, targets)[0])


def _largest_first(sizes: Ids, preferred: Ids, targets: Ids) -> Ids:
    """A group that does not fit its preferred part goes to the one with the most room."""
    parts, room, empty = preferred.tolist(), targets.tolist(), set(range(len(targets)))
    order = np.argsort(-sizes, kind="stable")
    for done, (group, size) in enumerate(zip(order.tolist(), sizes[order].tolist(), strict=True)):
        if len(sizes) - done == len(empty):
            parts[group] = max(sorted(empty), key=room.__getitem__)
        elif room[parts[group]] < size:
            parts[group] = room.index(max(room))
        room[parts[group]] -= size
        empty.discard(parts[group])
    return np.array(parts)


def _movable(sizes: Ids, parts: Ids) -> Ids:
    """The groups that the search may move, largest first."""
    order = np.lexsort((parts, sizes))
    is_new = np.r_[True, (np.diff(sizes[order]) != 0) | (np.diff(parts[order]) != 0)]
    alike_before = np.empty_like(order)  # how many earlier groups have the same size and part
    alike_before[order] = np.arange(len(order)) - np.flatnonzero(is_new)[np.cumsum(is_new) - 1]
    alike_before[np.argsort(-sizes, kind="stable")[:_LARGEST_MOVABLE]] = -1
    chosen = np.argsort(alike_before, kind="stable")[:_MOST_MOVABLE]
    return chosen[np.argsort(-sizes[chosen], kind="stable")]


def _improved(sizes: Ids, parts: Ids, targets: Ids, least: int) -> Ids:
    """Try each movable group in each part, in combination with the moves of the earlier groups.

    Only the best distinct divisions are followed, so the search is complete if they are few.
    """
    count, divisions = len(targets), _totals(sizes, parts)[None]
    best_error, best = _errors(divisions, targets)[0], parts
    steps = []  # for each group: the earlier division that each new one came from, and the move
    for group in _movable(sizes, parts):
        if best_error <= least:
            break
        changes = sizes[group] * np.eye(count, dtype=np.int64)
        changes[:, parts[group]] -= sizes[group]
        tried = (divisions[:, None] + changes).reshape(-1, count)
        errors = _errors(tried, targets)
        order = np.lexsort((*tried.T[1:], errors))
        is_distinct = np.r_[True, np.diff(tried[order], axis=0).any(axis=1)]
        kept = order[is_distinct][: max(1, _SEARCH_WIDTH // count**2)]
        divisions = tried[kept]
        steps.append((group, *np.divmod(kept, count)))
        (better,) = np.nonzero((errors[kept] < best_error) & divisions.all(axis=1))
        if len(better):
            at, best_error, best = better[0], errors[kept[better[0]]], parts.copy()
            for moved, origins, new_parts in reversed(steps):
                best[moved], at = new_parts[at], origins[at]
    return best
