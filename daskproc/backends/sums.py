"""The sums behind Fletcher's checksum, which every saved HDF5 chunk has."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends import is_kernel_job


def row_and_column_sums(table: NDArray[np.uint16]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The sums of a C-ordered table, in 32 bits. The job is the bytes that are being checked."""
    if not (is_kernel_job(table.nbytes) and table.flags.aligned and table.dtype.isnative):
        return table.sum(1, np.uint32), table.sum(0, np.uint32)
    from daskproc.backends.simd import sums

    return sums.of_table(table)
