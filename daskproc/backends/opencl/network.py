"""Sorting networks, as tables for the kernels."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray


def network_for(length: int, ranks: NDArray[np.int64]) -> NDArray[np.uint16]:
    """List the pairs of places to compare, in order,
    so that `ranks` end up in their sorted places."""
    if ranks.ndim == 2:
        return _full_network(length)
    return _pruned_network(length, tuple(ranks.tolist()))


@lru_cache(maxsize=64)
def _full_network(length: int) -> NDArray[np.uint16]:
    """Batcher's odd-even merge sort, less the comparisons with places past `length`."""
    layers = [np.empty((0, 2), np.int64)]
    for merged in (1 << level for level in range((length - 1).bit_length())):
        gap = merged
        while gap:
            lower = np.arange(gap % merged, length - gap)
            starts_pair = (lower - gap % merged) // gap % 2 == 0
            lower = lower[starts_pair & (lower // (2 * merged) == (lower + gap) // (2 * merged))]
            layers.append(np.column_stack([lower, lower + gap]))
            gap //= 2
    return np.concatenate(layers).astype(np.uint16)


@lru_cache(maxsize=64)
def _pruned_network(length: int, ranks: tuple[int, ...]) -> NDArray[np.uint16]:
    needed, kept = set(ranks), []
    for pair in reversed(_full_network(length).tolist()):
        if not needed.isdisjoint(pair):
            needed.update(pair)
            kept.append(pair)
    return np.array(kept[::-1], np.uint16).reshape(-1, 2)
