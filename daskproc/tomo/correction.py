"""Flat-field correction."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.data import Data
from daskproc.errors import ArgumentError
from daskproc.percentiles.api import median
from daskproc.sources import ArraySource, PointwiseSource
from daskproc.tomo.scan import Scan


def normalize(scan: Scan, *, backend: str = "auto") -> Data:
    """Correct the projections, lazily, to float32 `(projection - dark) / (flat - dark)`.

    `flat` and `dark` are per-pixel medians. A pixel where the two are equal measures nothing, and
    becomes 1: no absorption.
    """
    images = []
    for kind, stack in (("flats", scan.flats), ("darks", scan.darks)):
        if not stack.shape[0]:
            raise ArgumentError(
                f"the scan has no {kind}, so it cannot be normalized; give them separately"
            )
        images.append(ArraySource(median(stack, axis=0, keepdims=True, backend=backend)))
    source = PointwiseSource(_correct, scan.projections._source, tuple(images), np.dtype("float32"))
    return replace(scan.projections, _source=source)


def _correct(block: NDArray[Any], flat: NDArray[Any], dark: NDArray[Any]) -> NDArray[Any]:
    # float32 holds 16-bit counts and their medians exactly; wider types need float64.
    precision = np.promote_types(block.dtype, np.float32)
    beam = np.subtract(flat, dark, dtype=precision)
    is_dead = beam == 0
    result: NDArray[Any] = np.subtract(block, dark.astype(precision), dtype=precision)
    result /= np.where(is_dead, 1, beam)
    if is_dead.any():
        np.copyto(result, 1, where=is_dead)
    return result.astype(np.float32, copy=False)
