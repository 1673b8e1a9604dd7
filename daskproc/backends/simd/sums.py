"""The sums of a table's rows and of its columns, in one pass. See `backends/sums.py`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.simd.compiler import compiled


def of_table(table: NDArray[np.uint16]) -> tuple[NDArray[Any], NDArray[Any]]:
    sums = np.empty(len(table), np.uint32), np.zeros(table.shape[1], np.uint32)
    compiled(_add, "const uint16[:, ::1]", "uint32[::1]", "uint32[::1]")(table, *sums)
    return sums


def _add(table: NDArray[Any], by_row: NDArray[Any], by_column: NDArray[Any]) -> None:
    """Kernel: set the sum of each row, and add each row to the sums of the columns."""
    for number in range(len(table)):
        row, total = table[number], np.uint32(0)
        for column in range(len(row)):
            total = np.uint32(total + row[column])
            by_column[column] += row[column]
        by_row[number] = total
