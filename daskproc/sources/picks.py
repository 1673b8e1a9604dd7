"""Picks: what a selection takes along each axis."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

# An ascending range, any positions, or one position that drops the axis.
Pick = range | NDArray[np.intp] | int
Picks = tuple[Pick, ...]


def simplest(positions: NDArray[np.intp]) -> Pick:
    """`positions` as a range, if they are one."""
    if len(positions) == 0:
        return range(0)
    step = int(positions[1] - positions[0]) if len(positions) > 1 else 1
    if step > 0 and (np.diff(positions) == step).all():
        return range(int(positions[0]), int(positions[-1]) + 1, step)
    return positions


def ascending(pick: range | int) -> Pick:
    """A pick from a Python index: a range that runs backwards becomes a list of positions."""
    return simplest(np.array(pick, np.intp)) if isinstance(pick, range) and pick.step < 0 else pick


def as_index(pick: Pick) -> slice | NDArray[np.intp] | int:
    return slice(pick.start, pick.stop, pick.step) if isinstance(pick, range) else pick


def take(array: Any, picks: Picks) -> Any:
    """Index a NumPy or Dask array by each pick on its own, never pairing lists as NumPy does."""
    array = array[(*(slice(None) if is_list(pick) else as_index(pick) for pick in picks), ...)]
    for axis, pick in enumerate(pick for pick in picks if not isinstance(pick, int)):
        if is_list(pick):
            array = array[(slice(None),) * axis + (pick,)]
    return array


def compose(outer: Picks, inner: Picks) -> Picks:
    """The picks that take at once what `inner` takes from the result of `outer`."""
    rest = iter(inner)
    return tuple(pick if isinstance(pick, int) else _compose(pick, next(rest)) for pick in outer)


def is_list(pick: Pick) -> bool:
    return isinstance(pick, np.ndarray)


def _compose(outer: range | NDArray[np.intp], inner: Pick) -> Pick:
    if isinstance(inner, int):
        return int(outer[inner])
    if not isinstance(outer, range):
        return simplest(outer[as_index(inner)])
    if isinstance(inner, range):
        return outer[inner.start : inner.stop : inner.step]
    return simplest(outer.start + outer.step * inner)
