"""Sorted samples, from which kernels guess where a rank lies. A guess only affects the time."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.keys import to_keys
from daskproc.backends.masks import SharedMask

_MOST_DRAWN = 1 << 14
_SHARED_DRAWS = 1024
_JITTERED = np.arange(_MOST_DRAWN) + np.random.default_rng(0).uniform(0, 0.9999, _MOST_DRAWN)


class Sample(NamedTuple):
    keys: NDArray[Any]  # (rows, drawn), or a single row that serves for all
    size: int  # the number of elements in a row among which the ranks count
    # The variance of the share of a row that lies below a key, divided by share * (1 - share).
    variance: float

    def places(self, ranks: NDArray[np.int64], deviations: Any) -> NDArray[np.int64]:
        """The (rows, k, deviations) places round each rank. They may lie outside the sample."""
        drawn, share = self.keys.shape[1], (ranks[: len(self.keys), :, None] + 0.5) / self.size
        spread = drawn * np.sqrt(self.variance * share * (1 - share)) + 1
        return (share * drawn + spread * deviations).astype(np.int64)

    def at(self, places: NDArray[np.int64]) -> NDArray[Any]:
        rows = np.arange(len(places))[:, None, None]
        return self.keys[rows, np.minimum(np.maximum(places, 0), self.keys.shape[1] - 1)]

    def are_inner(self, ranks: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Tell which ranks need a search.

        Every pass finds the least and the greatest key anyway.
        """
        return (ranks > 0) & (ranks < self.size - 1)


def of_each(rows: NDArray[Any], mask: SharedMask | None = None) -> Sample:
    """A sample of each row, large enough that few elements lie between neighbours in it."""
    length, places = rows.shape[1], places_in(rows.shape[1], mask)
    drawn = np.stack([row.take(places) for row in rows])
    return Sample(_sorted_keys(drawn), length if mask is None else mask.size, 1 / len(places))


def places_in(length: int, mask: SharedMask | None) -> NDArray[np.int64]:
    """Where to draw the sample of a frame."""
    places = _scattered(length, min(_MOST_DRAWN, round(length ** (2 / 3) / 3) + 1))
    if mask is None:
        return places
    # The first valid element is added, so that no mask can leave the sample empty.
    return np.append(places[mask.valid[places]], mask.valid.argmax())


def of_all(rows: NDArray[Any]) -> Sample:
    """One sample for rows that are too short to have their own, but are most likely alike."""
    length, drawn = rows.shape[1], min(_SHARED_DRAWS, rows.size)
    found = rows[np.divmod(_scattered(rows.size, drawn), length)]
    return Sample(_sorted_keys(found[None]), length, 1 / drawn + 1 / length)


@lru_cache(8)
def _scattered(size: int, drawn: int) -> NDArray[np.int64]:
    """Pick a random place in each of `drawn` equal intervals, so that no period of the data
    matches.
    """
    return (_JITTERED[:drawn] * (size / drawn)).astype(np.int64)


def _sorted_keys(values: NDArray[Any]) -> NDArray[Any]:
    keys = to_keys(values)
    keys.sort(stable=keys.itemsize < 4)  # which makes it a radix sort
    return keys
