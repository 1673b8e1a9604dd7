"""Keyed permutations: any position of a shuffle, without the rest.

Only integer arithmetic and BLAKE2 go into an order, so it depends on no library's generator.
"""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

Words = NDArray[Any]  # uint64

_ROUNDS = 8
# A Feistel network on a few bits reaches too few permutations, so small shuffles are sorted.
_SORTED_UP_TO = 4096


def permute(positions: NDArray[np.int64], size: int, key: tuple[int, ...]) -> NDArray[np.int64]:
    """The values at `positions` of the shuffle of `range(size)` that `key` names."""
    digest = hashlib.blake2b(",".join(map(str, key)).encode(), digest_size=8 * _ROUNDS).digest()
    round_keys = np.frombuffer(digest, "<u8")
    if size <= _SORTED_UP_TO:
        noise = _mix(_mix(np.arange(size, dtype=np.uint64) ^ round_keys[0]) ^ round_keys[1])
        return np.argsort(noise, kind="stable")[positions].astype(np.int64)
    half_bits = ((size - 1).bit_length() + 1) // 2
    values = _feistel(positions.astype(np.uint64), half_bits, round_keys)
    # The network permutes a power of four. Following a cycle back into range stays one-to-one.
    outside = np.flatnonzero(values >= size)
    while outside.size:
        values[outside] = _feistel(values[outside], half_bits, round_keys)
        outside = outside[values[outside] >= size]
    return values.astype(np.int64)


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
