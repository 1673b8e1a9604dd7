"""What windows see beyond the ends of an axis, in SciPy's modes."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.windows.geometry import Extent, Places
from daskproc.errors import ArgumentError

MODES = ("reflect", "constant", "nearest", "mirror", "wrap")
_SYNONYMS = {"grid-mirror": "reflect", "grid-constant": "constant", "grid-wrap": "wrap"}


def checked_mode(mode: Any) -> str:
    if not isinstance(mode, str) or _SYNONYMS.get(mode, mode) not in MODES:
        raise ArgumentError(f"unknown mode {mode!r}; use one of {', '.join(MODES)}")
    return _SYNONYMS.get(mode, mode)


class Line(NamedTuple):
    """A window along one axis."""

    size: int  # of the axis
    before: int  # how far the window reaches, beside the position itself
    after: int
    mode: str

    @property
    def length(self) -> int:
        return self.before + 1 + self.after

    def extent(self, start: int, stop: int) -> Extent:
        """The positions under the windows of those from `start` to `stop`."""
        low, high = start - self.before, stop + self.after
        inside = range(max(0, low), min(self.size, high))
        return Extent(self._folded(low, 0), inside, self._folded(self.size, high))

    @lru_cache(32)  # noqa: B019 (a line is four small values)
    def whole_extent(self) -> Extent:
        return self.extent(0, self.size)

    def _folded(self, start: int, stop: int) -> Places:
        outside, size = np.arange(start, stop), self.size
        if stop <= start:
            return outside
        if self.mode == "constant":
            return np.full_like(outside, -1)
        if self.mode == "nearest":
            return outside.clip(0, size - 1)
        if self.mode == "wrap":
            return outside % size
        is_doubled = self.mode == "reflect"  # whether an end is its own neighbour
        period = max(1, 2 * (size - 1 + is_doubled))
        return np.minimum(outside % period, (-outside - is_doubled) % period)


def padded(block: Any, extents: list[Extent], constant: Any, dtype: Any) -> NDArray[Any]:
    """The values that the extents name, in a new C-ordered array."""
    out: Any = np.empty([extent.size for extent in extents], dtype)
    inner = [slice(len(e.before), len(e.before) + len(e.middle)) for e in extents]
    out[*inner] = block[*(slice(e.middle.start, e.middle.stop) for e in extents)]
    # Each axis gets its ends where the axes before it have theirs already.
    for axis, (before, middle, after) in enumerate(extents):
        ends = [(slice(len(before)), before), (slice(len(before) + len(middle), None), after)]
        for end, places in ends:
            if not len(places):
                continue
            target = out[*[slice(None)] * axis, end, *inner[axis + 1 :]]
            if places.max() < 0:
                target[...] = constant
            elif middle.start <= places.min() and places.max() < middle.stop:
                source = out[*[slice(None)] * axis, *inner[axis:]]
                target[...] = source[*[slice(None)] * axis, places - middle.start]
            else:
                along = [*(e.places() for e in extents[:axis]), places]
                rest = (slice(e.middle.start, e.middle.stop) for e in extents[axis + 1 :])
                target[...] = block[*np.ix_(*along), *rest]
                for number, positions in enumerate(along):
                    target[*[slice(None)] * number, positions < 0] = constant
    return out
