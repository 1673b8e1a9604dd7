"""Keyed randomness: any position of a shuffle, or of a series of draws, without the rest.

An order is made of BLAKE2, integer arithmetic, and the four floating-point operations that IEEE
754 rounds alike everywhere. It depends on no library's generator and on no maths library.

Users' stored orders depend on every constant here. None may change.
"""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]
Key = tuple[int | str, ...]
Words = NDArray[Any]  # uint64

_ROUNDS = 8
# A Feistel network on a few bits reaches too few permutations, so small shuffles are sorted.
_SORTED_UP_TO = 4096
_BLOCK = 1 << 14  # this many weights are handled at a time, so that temporaries stay in the cache
_LOG_2 = 0.6931471805599453


def permute(positions: Ids, size: int, key: Key) -> Ids:
    """Return the values at some `positions` in the shuffle of `range(size)` that `key` selects."""
    key = (*key, size)
    if size <= _SORTED_UP_TO:
        return np.argsort(_noise(np.arange(size), key), kind="stable")[positions].astype(np.int64)
    half_bits = ((size - 1).bit_length() + 1) // 2
    round_keys = _round_keys(key)
    values = _feistel(positions.astype(np.uint64), half_bits, round_keys)
    # The network permutes a range whose length is a power of four. Applying it again to the values
    # that fall outside `size` gives a permutation of the shorter range.
    outside = np.flatnonzero(values >= size)
    while outside.size:
        values[outside] = _feistel(values[outside], half_bits, round_keys)
        outside = outside[values[outside] >= size]
    return values.astype(np.int64)


def draw(positions: Ids, bound: int | Ids, key: Key) -> Ids:
    """Draw a uniform integer below `bound` for each position.

    `bound` may differ between positions.
    """
    bounds = np.broadcast_to(bound, positions.shape).astype(np.uint64)
    # The lowest 2**64 % bound words would favour small results, so they are drawn again.
    unfair = -bounds % bounds
    words = _noise(positions, key)
    again, attempt = np.flatnonzero(words < unfair), 0
    while again.size:
        attempt += 1
        words[again] = _noise(positions[again], (*key, attempt))
        again = again[words[again] < unfair[again]]
    return (words % bounds).astype(np.int64)


def weighted_order(weights: NDArray[np.float64], key: Key) -> Ids:
    """Order the indices of the positive `weights` as draws without replacement would.

    Each index gets an exponential waiting time whose rate is its weight, and they are sorted by
    those times (Efraimidis and Spirakis, 2006).
    """
    log_waits = np.full(len(weights), np.inf)
    for start in range(0, len(weights), _BLOCK):
        places = start + np.flatnonzero(weights[start : start + _BLOCK])
        uniform = ((_noise(places, key) >> 12).astype(np.float64) + 0.5) / 2**52
        log_waits[places] = _log(-_log(uniform)) - _log(weights[places])
    return np.argsort(log_waits, kind="stable")[: np.count_nonzero(weights)]


def _log(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """The natural logarithm. `np.log` differs in its last bit between processors."""
    mantissa, exponent = np.frexp(values)
    ratio = (mantissa - 1) / (mantissa + 1)
    square, series = ratio * ratio, np.zeros_like(ratio)
    for odd in range(31, 0, -2):  # log m = 2 artanh((m - 1) / (m + 1))
        series = series * square + 2 / odd
    return exponent * _LOG_2 + ratio * series


def _noise(positions: NDArray[Any], key: Key) -> Words:
    words = positions.astype(np.uint64)
    for round_key in _round_keys(key)[:2]:
        words = _mix(words ^ round_key)
    return words


def _round_keys(key: Key) -> Words:
    digest = hashlib.blake2b(",".join(map(str, key)).encode(), digest_size=8 * _ROUNDS).digest()
    return np.frombuffer(digest, "<u8")


def _feistel(values: Words, half_bits: int, round_keys: Words) -> Words:
    mask = (1 << half_bits) - 1
    left, right = values >> half_bits, values & mask
    for round_key in round_keys:
        left, right = right, (left + _mix(right ^ round_key)) & mask
    return left << half_bits | right


def _mix(words: Words) -> Words:
    """SplitMix64's finaliser (Steele, Lea and Flood, 2014)."""
    words = (words ^ words >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ words >> 27) * np.uint64(0x94D049BB133111EB)
    return words ^ words >> 31
