"""Accepting whatever holds an array of numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from daskproc.data import Data, from_array
from daskproc.errors import ArgumentTypeError
from daskproc.frames import Frames


def as_data(a: Any) -> Data:
    """`a` as `Data`, which is neither read nor copied. Its elements must be numbers."""
    if isinstance(a, Frames):
        a = a.data
    elif hasattr(a, "_as_data"):
        a = a._as_data()
    elif hasattr(a, "schema"):
        raise ArgumentTypeError("records have several fields; pass one, as records.array(name)")
    data = a if isinstance(a, Data) else from_array(a)
    if data.dtype.kind not in "biufc":
        raise ArgumentTypeError(f"expected an array of numbers, not one of {data.dtype}")
    if data.dtype.kind in "fc" and np.finfo(data.dtype).bits > 64:
        raise ArgumentTypeError(f"{data.dtype} is wider than 64 bits; convert it with astype")
    return data


def description(data: Data) -> str:
    return f"{data.name or ''} {data.shape} {data.dtype}".lstrip()
