"""The backend that needs no compiler: NumPy, a cache-sized block at a time."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.keys import from_keys, to_keys

DIGITS = 1 << 16
_BLOCK = 1 << 16  # elements
# With at most this many ranks, in rows at least this long, partitions are quicker than a sort.
_FEW_RANKS, _LONG_ROW = 3, 1024


class SortingBackend:
    """Serves small jobs, long doubles, and processors for which there is no fast kernel."""

    tile_bytes = 1 << 20

    def select(self, slices: NDArray[Any], ranks: NDArray[np.int64]) -> NDArray[Any]:
        if slices.itemsize > 8:
            return _at(_sort_long_doubles(slices), ranks)
        step = max(1, _BLOCK // slices.shape[1])
        if len(slices) <= step:
            return from_keys(_select_keys(to_keys(slices), ranks), slices.dtype)
        batches = (slice(start, start + step) for start in range(0, len(slices), step))
        chosen = [
            _select_keys(to_keys(slices[batch]), ranks if ranks.ndim == 1 else ranks[batch])
            for batch in batches
        ]
        return from_keys(np.concatenate(chosen), slices.dtype)

    def count_nan(self, slices: NDArray[Any]) -> NDArray[np.int64]:
        return np.asarray(np.count_nonzero(np.isnan(slices), axis=1), np.int64)

    def count_digits(
        self, values: NDArray[Any], prefixes: NDArray[np.int64] | None
    ) -> NDArray[np.int64]:
        counts = np.zeros((1 if prefixes is None else len(prefixes), DIGITS), np.int64)
        for start in range(0, len(values), 4 * _BLOCK):
            keys = to_keys(values[start : start + 4 * _BLOCK]).astype(np.int64)
            keys += 1 << (8 * values.itemsize - 1)
            leading = keys >> 16 if values.itemsize == 4 else keys
            if prefixes is None:
                counts[0] += np.bincount(leading, minlength=DIGITS)
                continue
            for row, prefix in zip(counts, prefixes, strict=True):
                row += np.bincount(keys[leading == prefix] & (DIGITS - 1), minlength=DIGITS)
        return counts

    def sieve(
        self, values: NDArray[Any], bounds: NDArray[np.int64]
    ) -> tuple[NDArray[np.int64], list[NDArray[np.int64]]]:
        counts = np.zeros((len(bounds), 3), np.int64)
        kept: list[list[NDArray[np.int64]]] = [[] for _ in bounds]
        for start in range(0, len(values), _BLOCK):
            keys = to_keys(values[start : start + _BLOCK])
            for row, arrays, (low, high) in zip(counts, kept, bounds, strict=True):
                row += [np.count_nonzero(test) for test in (keys < low, keys <= low, keys <= high)]
                arrays.append(keys[(low < keys) & (keys < high)])
        return counts, [np.concatenate(arrays) for arrays in kept]


def _select_keys(keys: NDArray[Any], ranks: NDArray[np.int64]) -> NDArray[Any]:
    """The (rows, k) keys at `ranks`. It reorders `keys`."""
    if keys.itemsize < 4:  # NumPy's vectorised sort needs 32 bits on most processors
        keys = keys.astype(np.int32)
    if keys.shape[1] >= _LONG_ROW and ranks.ndim == 1 and len(ranks) <= _FEW_RANKS:
        return np.transpose(_by_partitions(keys, ranks))
    keys.sort(axis=1)
    return _at(keys, ranks)


def _at(ordered: NDArray[Any], ranks: NDArray[np.int64]) -> NDArray[Any]:
    return ordered.take(ranks, 1) if ranks.ndim == 1 else np.take_along_axis(ordered, ranks, 1)


def _by_partitions(keys: NDArray[Any], ranks: NDArray[np.int64]) -> list[NDArray[Any]]:
    """Select one rank at a time, since NumPy vectorises only that. This reorders `keys`."""
    found, done = [], 0
    for rank in ranks.tolist():
        rest = keys[:, done:]
        if rank == keys.shape[1] - 1:
            found.append(rest.max(axis=1))
        elif rank == done:
            found.append(rest.min(axis=1))
        else:
            rest.partition(rank - done, axis=1)
            found.append(keys[:, rank])
            done = rank + 1
    return found


def _sort_long_doubles(slices: NDArray[Any]) -> NDArray[Any]:
    """Long doubles have no integer keys, so sort by value and then by the sign of zero."""
    return np.take_along_axis(slices, np.lexsort((~np.signbit(slices), slices), axis=1), axis=1)
