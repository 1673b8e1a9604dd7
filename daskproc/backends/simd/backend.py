"""Choosing and calling the Numba kernel that suits a block."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.keys import from_keys, key_dtype, key_map, to_keys
from daskproc.backends.simd import bracket
from daskproc.backends.simd.compiler import compiled
from daskproc.backends.sorting import SortingBackend


class NumbaBackend(SortingBackend):
    tile_bytes = 4 << 20

    def select(self, slices: NDArray[Any], ranks: NDArray[np.int64]) -> NDArray[Any]:
        if slices.itemsize < 4:
            keys = self.select(to_keys(slices).astype(np.int32), ranks)
            return from_keys(keys, slices.dtype)
        if ranks.ndim == 2:
            order = np.argsort(ranks, axis=1)
            chosen = _bracket(slices, np.take_along_axis(ranks, order, axis=1))
            return np.take_along_axis(chosen, np.argsort(order, axis=1), axis=1)
        return _bracket(slices, np.broadcast_to(ranks, (len(slices), len(ranks))))


def _bracket(rows: NDArray[Any], ranks: NDArray[np.int64]) -> NDArray[Any]:
    if rows.strides[1] != rows.itemsize:
        rows = np.ascontiguousarray(rows)
    key = key_dtype(rows.dtype)
    kernel = compiled(
        bracket.select_rows,
        *(f"const {key}[:, :]", "int64", "int64", "const int64[:, :]"),
        *(f"{key}[:, ::1]", f"{key}[::1]", "int64"),
    )
    capacity = max(4096, rows.shape[1] // 4)
    out = np.empty(ranks.shape, key)
    workspace = np.empty(bracket.workspace_size(capacity), key)
    kernel(rows.view(key), *key_map(rows.dtype), ranks, out, workspace, capacity)
    return from_keys(out, rows.dtype)
