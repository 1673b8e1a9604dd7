"""The OpenCL backend, with its kernels in `daskproc/kernels/`.

This module and `options` can be imported without pyopencl.
"""

from __future__ import annotations

import sys
from functools import cache
from glob import glob

from daskproc.backends.opencl.options import Options

_GPU_FILES = ("/dev/nvidia[0-9]*", "/dev/dri/renderD*", "/dev/dxg", "/dev/mali*")


def may_have_gpu(options: Options) -> bool:
    """Whether it is worth loading the drivers, which costs time and memory and
    rules out forking."""
    return bool(options.device or options.kernels) or sys.platform != "linux" or _has_gpu_file()


@cache
def _has_gpu_file() -> bool:
    return any(glob(pattern) for pattern in _GPU_FILES)
