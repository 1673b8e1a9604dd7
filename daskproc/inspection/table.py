"""The values of a view as a shaded table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.display import Sheet
from daskproc.inspection.result import Stats, ends, number_text
from daskproc.pictures.reduction import MARKS, drawable

_ROWS_AT_EACH_END, _COLUMNS_AT_EACH_END = 20, 8
# Translucent, and never so strong as to hide either dark or light text.
_ABOVE, _BELOW, _STRONGEST = "#3b82c4", "#e08a1e", 150


def shaded_table(values: NDArray[Any], axes: Sequence[tuple[str, range]], stats: Stats) -> Sheet:
    """Make a table of 1-D or 2-D values.

    `axes` has each axis's name and its positions in the array.
    """
    if values.ndim == 1:
        values, (name, down), across = values[:, None], axes[0], ["value"]
    else:
        (name, down), across = axes[0], axes[1][1]  # type: ignore[assignment]
        name = f"{name} \\ {axes[1][0]}"
    rows = ends(range(len(down)), _ROWS_AT_EACH_END)
    columns = ends(range(len(across)), _COLUMNS_AT_EACH_END)
    real = drawable(values)

    cells = [[name, *("..." if column is None else str(across[column]) for column in columns)]]
    shades = {}
    for row in rows:
        line = ["..." if row is None else str(down[row])]
        for column in columns:
            if row is None or column is None:
                line.append("...")
                continue
            if values[row, column] is not np.ma.masked:
                shades[len(cells), len(line)] = _shade(float(real[row, column]), stats)
            line.append(number_text(values[row, column]))
        cells.append(line)
    return Sheet(cells, shades)


def _shade(value: float, stats: Stats) -> str:
    """Choose a cell's colour, from clear to blue, or with negative values from orange through
    clear.
    """
    if not math.isfinite(value):
        return f"{MARKS['NaN' if math.isnan(value) else f'{value:+}']}{_STRONGEST:02x}"
    if stats.min == stats.max:
        return "transparent"
    if stats.min < 0 <= stats.max:
        strength = abs(value) / max(-stats.min, stats.max)
    else:
        near, far = sorted([abs(stats.min), abs(stats.max)])
        strength = (abs(value) - near) / (far - near)
    return f"{_BELOW if value < 0 else _ABOVE}{round(_STRONGEST * min(max(strength, 0), 1)):02x}"
