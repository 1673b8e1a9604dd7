"""Accepting whatever holds an array of numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.data import Data, from_array
from daskproc.errors import ArgumentTypeError
from daskproc.frames import Frames
from daskproc.sources import PointwiseSource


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


def other_than(values: Sequence[float], data: Data) -> Data:
    """A mask that is False where `data` holds one of `values`, which may include NaN."""
    source = PointwiseSource(partial(_is_other, tuple(values)), data._source, (), np.dtype(bool))
    return replace(data, _source=source)


def _is_other(values: Sequence[float], block: NDArray[Any]) -> NDArray[np.bool_]:
    tests = (~np.isnan(block) if math.isnan(value) else block != value for value in values)
    return reduce(np.logical_and, tests)
