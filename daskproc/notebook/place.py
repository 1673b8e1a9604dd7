"""Where in an array the user is looking, which outlasts a change of pattern."""

from __future__ import annotations

import numpy as np

from daskproc.data import Data, Frames

Window = list[list[int]]  # [start, stop] for each core axis; empty for the whole frame


class Place:
    """A position and a zoom along each axis. It begins in the middle, with no zoom."""

    def __init__(self, data: Data) -> None:
        self._positions = [size // 2 for size in data.shape]
        self._spans = [[0, size] for size in data.shape]

    def remember(self, frames: Frames[Data], number: int, window: Window) -> None:
        """Take note of the frame on show. A zoom that hides a position moves it to its middle."""
        shape, axes = frames.data.shape, frames._axes
        positions = np.unravel_index(number, frames._slice_lengths)
        for axis, position in zip(axes.slices, map(int, positions), strict=True):
            self._positions[axis] = position
            if position not in range(*self._spans[axis]):
                self._spans[axis] = [0, shape[axis]]
        spans = window or [[0, shape[axis]] for axis in axes.core]
        for axis, (start, stop) in zip(axes.core, spans, strict=True):
            self._spans[axis] = [start, stop]
            if self._positions[axis] not in range(start, stop):
                self._positions[axis] = (start + stop) // 2

    def find_in(self, frames: Frames[Data]) -> tuple[int, Window]:
        """The number of the frame that passes through this place, and its zoom."""
        positions = [self._positions[axis] for axis in frames._axes.slices]
        number = int(np.ravel_multi_index(positions, frames._slice_lengths)) if positions else 0
        return number, [self._spans[axis] for axis in frames._axes.core]
