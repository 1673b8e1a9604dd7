"""The one order that every backend sorts by.

Each element maps, without loss, to a signed integer *key* of its own width:

    key = (bits ^ ((bits >> (width - 1)) & flip)) - bias        (wrapping)

Keys sort as NumPy sorts the values, with every NaN last whatever its sign bit. NumPy leaves the
order of -0.0 and 0.0 open; here -0.0 comes first, so that no answer depends on where an element
sat. One integer kernel thus serves every dtype of a width, and denormals never meet the FPU.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class KeyMap(NamedTuple):
    """The two constants of the mapping, for one dtype."""

    flip: int
    bias: int


@cache
def key_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"i{dtype.itemsize}")


@cache
def key_map(dtype: np.dtype[Any]) -> KeyMap:
    limits = np.iinfo(key_dtype(dtype))
    if dtype.kind == "f":
        # Flipping leaves the negative NaNs below -inf; the bias wraps just those to the top.
        return KeyMap(flip=limits.max, bias=(1 << np.finfo(dtype).nmant) - 1)
    return KeyMap(flip=0, bias=limits.min if dtype.kind == "u" else 0)


def to_keys(values: NDArray[Any]) -> NDArray[Any]:
    """Return the keys of native-endian `values`, in a new C-ordered array."""
    flip, bias = key_map(values.dtype)
    keys = values.view(key_dtype(values.dtype)).copy(order="C")
    if flip:
        keys ^= (keys >> (8 * keys.itemsize - 1)) & flip
    if bias:
        keys -= bias
    return keys


def from_keys(keys: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return the values of `dtype` that have these keys."""
    flip, bias = key_map(dtype)
    bits = keys.astype(key_dtype(dtype))
    if bias:
        bits += bias
    if flip:
        bits ^= (bits >> (8 * bits.itemsize - 1)) & flip
    return bits.view(dtype)
