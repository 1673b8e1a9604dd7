"""A mask that all slices share, such as a detector's dead pixels."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class SharedMask(NamedTuple):
    valid: NDArray[np.bool_]  # for each element of a slice
    flags: NDArray[np.uint8]  # `valid` as bytes, followed by a vector's length of zeros
    size: int  # how many are valid

    @classmethod
    def of(cls, valid: NDArray[np.bool_]) -> SharedMask:
        flags = np.append(valid.view(np.uint8), np.zeros(64, np.uint8))
        return cls(valid, flags, int(np.count_nonzero(valid)))
