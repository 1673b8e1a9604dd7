"""The median filter of Intel's IPP (`pip install ipp`, on x86-64 Linux), through ctypes."""

from __future__ import annotations

import ctypes
import platform
import sys
from functools import cache
from importlib.metadata import files
from typing import Any

import numpy as np

from daskproc.backends.simd.target import target

IS_AVAILABLE = sys.platform == "linux" and platform.machine() == "x86_64"
_REPLICATED_BORDER = 1
# For each dtype: IPP's number for it, its name in functions, and the type of a border value.
_TYPES = {
    "uint8": (1, "8u", ctypes.c_uint8),
    "uint16": (5, "16u", ctypes.c_uint16),
    "float32": (13, "32f", ctypes.c_float),
}


class _Size(ctypes.Structure):
    _fields_ = [("width", ctypes.c_int), ("height", ctypes.c_int)]


@cache
def _library() -> Any:
    """The code for this processor. IPP's dispatcher asks for file names that its wheel lacks."""
    paths = {file.name: str(file.locate()) for file in files("ipp") or ()}
    variant = {64: "k0", 32: "l9", 16: "y8"}[target().vector_bytes]
    ctypes.CDLL(paths["libippcore.so.12"], ctypes.RTLD_GLOBAL).ippInit()
    return ctypes.CDLL(paths[f"libippi{variant}.so.12"])


def median_filter(image: np.ndarray, size: int) -> np.ndarray:
    """SciPy's `median_filter(image, size, mode="nearest")`, for a C-ordered image."""
    number, name, border_type = _TYPES[image.dtype.name]
    shape, window, needed = _Size(*image.shape[::-1]), _Size(size, size), ctypes.c_int()
    _library().ippiFilterMedianBorderGetBufferSize(shape, window, number, 1, ctypes.byref(needed))
    out, buffer = np.empty_like(image), np.empty(needed.value, np.uint8)
    status = getattr(_library(), f"ippiFilterMedianBorder_{name}_C1R")(
        image.ctypes, image.strides[0], out.ctypes, out.strides[0], shape, window,
        _REPLICATED_BORDER, border_type(0), buffer.ctypes,
    )  # fmt: skip
    if status < 0:
        raise RuntimeError(f"IPP gave the status {status}")
    return out
