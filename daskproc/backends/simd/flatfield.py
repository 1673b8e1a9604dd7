"""Flat-field correction in one pass. It rounds as NumPy's subtraction and division do."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.simd.compiler import compiled


def correct(counts: NDArray[Any], dark: NDArray[Any], beam: NDArray[Any]) -> NDArray[np.float32]:
    """Correct C-ordered `counts` of (frames, pixels) with float32 `dark` and
    `beam` of (pixels,)."""
    reference, out = "const float32[::1]", np.empty(counts.shape, np.float32)
    arguments = f"const {counts.dtype}[:, ::1]", reference, reference, "float32[:, ::1]"
    compiled(_correct, *arguments)(counts, dark, beam, out)
    return out


def _correct(counts: Any, dark: Any, beam: Any, out: Any) -> None:
    """Kernel. A pixel without beam becomes 1."""
    for frame in range(len(counts)):
        source, target = counts[frame], out[frame]
        for pixel in range(len(source)):
            ratio = (np.float32(source[pixel]) - dark[pixel]) / beam[pixel]
            target[pixel] = ratio if beam[pixel] else np.float32(1)
