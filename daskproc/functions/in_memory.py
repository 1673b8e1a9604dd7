"""A NumPy array and its `where`, for the steps that work on one at once, without the engine."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.arrays import in_memory
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.ops.percentiles.tiles import Mask, unrepeated


class InMemory:
    """Plain `values`, and what is left out of them."""

    def __init__(self, array: NDArray[Any], where: Any = None) -> None:
        self.values, self.is_masked = np.asarray(array), np.ma.isMaskedArray(array)
        has_holes = self.is_masked and np.ma.is_masked(array)
        self._hidden: Any = np.ma.getmask(array) if has_holes else None
        self._where = None if where is None else _checked_where(where, array)

    @property
    def mask(self) -> Mask:
        """True where a value is left out, or None if none is."""
        if self._where is None:
            return self._hidden
        hidden = np.broadcast_to(~self._where, self.values.shape)
        return hidden if self._hidden is None else self._hidden | hidden

    @cached_property
    def valid(self) -> Mask:
        """The opposite of `mask`."""
        if self._hidden is None and self._where is not None:
            return np.broadcast_to(self._where, self.values.shape)
        mask = self.mask
        return None if mask is None else np.broadcast_to(~unrepeated(mask), self.values.shape)

    def masked_at_nan(self, result: NDArray[Any]) -> NDArray[Any]:
        return np.ma.masked_array(result, np.isnan(result)) if self.is_masked else result


def has_mask(a: Any) -> bool:
    """Whether a NumPy array or `Data` has one."""
    return np.ma.isMaskedArray(a) if isinstance(a, np.ndarray) else a._mask_source is not None


def _checked_where(where: Any, values: NDArray[Any]) -> NDArray[np.bool_]:
    where = in_memory(where)
    if where.dtype != bool:
        raise ArgumentTypeError(f"where must be boolean, not {where.dtype}")
    pairs = zip(reversed(where.shape), reversed(values.shape), strict=False)
    if where.ndim > values.ndim or any(size not in (1, full) for size, full in pairs):
        raise ArgumentError(
            f"where has shape {where.shape}, which does not broadcast to {values.shape}"
        )
    return where if type(where) is np.ndarray else np.ma.filled(where, False)
