"""Accepting whatever holds an array of numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from daskproc.data import Data, as_data
from daskproc.errors import ArgumentTypeError


def numbers(a: Any) -> Data:
    """Wrap `a` as `Data` without reading or copying it,
    and raise unless its elements are numbers."""
    data = as_data(a)
    if data.dtype.kind not in "biufc":
        raise ArgumentTypeError(f"expected an array of numbers, not one of {data.dtype}")
    if data.dtype.kind in "fc" and np.finfo(data.dtype).bits > 64:
        raise ArgumentTypeError(f"{data.dtype} is wider than 64 bits; convert it with astype")
    return data


def description(data: Data) -> str:
    return f"{data.name or ''} {data.shape} {data.dtype}".lstrip()
