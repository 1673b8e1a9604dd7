"""Positions along one axis, and the arithmetic of selecting them. A range stays a range."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Positions = range | NDArray[np.intp]
# What is read of an array: for each axis, positions that ascend and never repeat.
Box = tuple[Positions, ...]
# What a selection takes along one axis: any positions, or one that drops the axis.
Pick = Positions | int


def whole(shape: Sequence[int]) -> Box:
    return tuple(map(range, shape))


def lengths(box: Sequence[Positions]) -> tuple[int, ...]:
    return tuple(map(len, box))


def simplest(positions: NDArray[np.intp]) -> Positions:
    """`positions` as a range, if they are one."""
    if len(positions) == 0:
        return range(0)
    first, last = int(positions[0]), int(positions[-1])
    if len(positions) == 1:
        return range(first, first + 1)
    step = int(positions[1]) - first
    if step and last - first == step * (len(positions) - 1) and (np.diff(positions) == step).all():
        return range(first, last + step, step)
    return positions


def is_run(positions: Positions) -> bool:
    """Whether the positions are known to be neighbours, in order."""
    return isinstance(positions, range) and (positions.step == 1 or len(positions) == 1)


def as_array(positions: Positions) -> NDArray[np.intp]:
    if isinstance(positions, range):
        return np.arange(positions.start, positions.stop, positions.step, dtype=np.intp)
    return positions


def as_index(pick: Pick) -> slice | NDArray[np.intp] | int:
    if not isinstance(pick, range):
        return pick
    return slice(pick.start, pick.stop if pick.stop >= 0 else None, pick.step) if pick else slice(0)


def take(array: Any, picks: Sequence[Pick]) -> Any:
    """Index an array by each pick on its own, never pairing lists as NumPy does."""
    plain = (slice(None) if isinstance(pick, np.ndarray) else as_index(pick) for pick in picks)
    array = array[(*plain, ...)]
    for axis, pick in enumerate(pick for pick in picks if not isinstance(pick, int)):
        if isinstance(pick, np.ndarray):
            # `take` is the quicker, but it first copies all of an array that is not contiguous.
            is_plain = array.flags.c_contiguous
            array = array.take(pick, axis) if is_plain else array[(*[slice(None)] * axis, pick)]
    return array


def picked(outer: Positions, inner: Positions) -> Positions:
    """`outer[inner]`."""
    if isinstance(outer, range) and isinstance(inner, range):
        start, step = outer.start + outer.step * inner.start, outer.step * inner.step
        return range(start, start + step * len(inner), step)
    if isinstance(outer, range):
        return outer.start + outer.step * as_array(inner)
    return simplest(outer[as_index(inner)])


def distinct(positions: Positions) -> Positions:
    """The positions in ascending order, each once."""
    if isinstance(positions, range):
        return positions if positions.step > 0 else positions[::-1]
    ordered = np.sort(positions)  # np.unique hashes, which is far slower
    return simplest(ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]])


def places(wanted: Positions, within: Positions) -> Positions:
    """Where the ascending positions `within` hold those `wanted`."""
    if not isinstance(within, range):
        return simplest(np.searchsorted(within, as_array(wanted)))
    if not isinstance(wanted, range):
        return (wanted - within.start) // within.step
    start = (wanted.start - within.start) // within.step
    step = wanted.step // within.step if len(wanted) > 1 else 1
    return range(start, start + step * len(wanted), step)


def between(positions: Positions, start: int, stop: int) -> slice:
    """The stretch of ascending `positions` that lies from `start` up to `stop`."""
    return slice(bisect.bisect_left(positions, start), bisect.bisect_left(positions, stop))


def shifted(positions: Positions, by: int) -> Positions:
    if isinstance(positions, range):
        return range(positions.start + by, positions.stop + by, positions.step)
    return positions + by


def union(groups: Sequence[Positions]) -> Positions:
    """The union of ascending positions. An axis can be too long to list, so ranges stay ranges."""
    groups = sorted((group for group in groups if len(group)), key=lambda group: group[0])
    if len(groups) < 2:
        return groups[0] if groups else range(0)
    if all(isinstance(group, range) for group in groups):
        start = reach = int(groups[0][0])
        step = math.gcd(*(int(p) - start for group in groups for p in group[:2])) or 1
        for group in groups:
            if group[0] > reach + step or (len(group) > 1 and group[1] - group[0] != step):
                break
            reach = max(reach, int(group[-1]))
        else:
            return range(start, reach + 1, step)
    return distinct(np.concatenate([as_array(group) for group in groups]))


def split(positions: Positions, sizes: Sequence[int]) -> list[Positions]:
    """Divide `positions` into consecutive groups of these sizes."""
    groups, start = [], 0
    for size in sizes:
        group, start = positions[start : start + size], start + size
        groups.append(group if isinstance(group, range) else simplest(group))
    return groups
