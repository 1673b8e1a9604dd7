"""The kernel that counts values into bins of equal width."""

from __future__ import annotations

from typing import Any

import numpy as np


def count_bins(values: Any, ends: Any, edges: Any, counts: Any) -> None:
    """Row r is `values[ends[r - 1]:ends[r]]`. The edges ascend, and some may be equal."""
    last, low, high = len(edges) - 2, edges[0], edges[-1]
    # The ends are halved first, so that their difference cannot overflow.
    scale = (last + 1) / (0.5 * high - 0.5 * low)
    for row in range(len(ends)):
        for value in values[ends[row - 1] if row else 0 : ends[row]]:
            real = np.float64(value)
            if low <= real <= high:
                # The guess may be off by rounding, so it is corrected by comparing with the edges.
                guess = (0.5 * real - 0.5 * low) * scale
                place = int(guess) if guess < last else last
                while real < edges[place]:
                    place -= 1
                while place < last and real >= edges[place + 1]:
                    place += 1
                counts[row, place] += 1
