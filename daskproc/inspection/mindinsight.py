"""Values and statistics under MindInsight's keys, as valid JSON."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from daskproc.inspection.result import Stats

TOO_LARGE = "Too large to show."
_NOT_FINITE = {"nan": "NAN", "inf": "INF", "-inf": "-INF"}


def plain_values(values: Any) -> Any:
    """Convert values to nested lists, with text for NaN and infinity, and None where masked."""
    return _plain(np.ma.asanyarray(values).tolist())


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, complex):
        return {"real": _plain(value.real), "imag": _plain(value.imag)}
    return (
        _NOT_FINITE[str(value)] if isinstance(value, float) and not math.isfinite(value) else value
    )


def slice_statistics(stats: Stats) -> dict[str, Any]:
    is_empty = math.isnan(stats.mean)
    return {
        "max": 0.0 if is_empty else stats.max,
        "min": 0.0 if is_empty else stats.min,
        "avg": 0.0 if is_empty else stats.mean,
        "count": stats.count,
        "nan_count": stats.nan_count,
        "neg_inf_count": stats.neg_inf_count,
        "pos_inf_count": stats.pos_inf_count,
    }


def overall_statistics(stats: Stats, dtype: np.dtype[Any]) -> dict[str, Any]:
    if dtype.kind == "b":
        plain = {
            "count": stats.count,
            "true_count": stats.positive_count,
            "false_count": stats.zero_count,
        }
    else:
        # Despite their names, the last two count the values below and above zero.
        plain = slice_statistics(stats) | {
            "zero_count": float(stats.zero_count),
            "neg_zero_count": float(stats.negative_count),
            "pos_zero_count": float(stats.positive_count),
        }
    return {f"overall_{key}": value for key, value in plain.items()}
