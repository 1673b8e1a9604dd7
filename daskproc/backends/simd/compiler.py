"""Declaring kernels, and getting their machine code: from the cache, or else by compiling.

Nothing here imports Numba. A module of kernels can therefore be imported, and its cached kernels
run, in a small part of the time that Numba takes to start.
"""

from __future__ import annotations

import hashlib
import math
import sys
import threading
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.simd import code_cache
from daskproc.backends.simd.helpers import Function, helper, inlined
from daskproc.backends.simd.loader import Kernel, Parameter
from daskproc.backends.simd.target import code_settings
from daskproc.display import in_notebook

__all__ = ["aligned", "compiled", "helper", "inlined"]


def _digest(paths: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()


# Any kernel may call the helpers of any module here. They are read now, so that an upgrade while
# this process runs cannot file its old code under the new source's name.
_SOURCES = _digest(Path(__file__).parent.glob("*.py"))
_loading = threading.Lock()
_loaded: dict[tuple[Any, ...], Kernel] = {}


def compiled(kernel: Function, *parameters: str, **constants: int | str) -> Function:
    """Return `kernel` as machine code, for parameters such as "int64" or "const int32[:, ::1]".

    `constants` replace globals of the kernel's module. A kernel allocates nothing, and returns an
    integer or nothing, which comes back as 0. It runs without the GIL.
    """
    variant = kernel, parameters, tuple(constants.items())
    if variant not in _loaded:
        with _loading:
            if variant not in _loaded:
                _loaded[variant] = _load(kernel, parameters, constants)
    return cast(Function, _loaded[variant])


def aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """An empty array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * dtype.itemsize
    room = np.empty(size + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def _load(kernel: Any, declared: tuple[str, ...], constants: dict[str, int | str]) -> Kernel:
    parameters = [Parameter.parse(text) for text in declared]

    def compile_now() -> bytes:
        _announce()
        from daskproc.backends.simd import translation

        return translation.machine_code(kernel, parameters, constants)

    sources = _SOURCES, _digest([Path(kernel.__code__.co_filename)])
    identity = kernel.__module__, kernel.__name__, declared, constants, sources, code_settings()
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()
    code = code_cache.read_or_make(f"{kernel.__name__.strip('_')}-{digest[:24]}", compile_now)
    return Kernel(kernel.__name__, code, parameters)


@cache
def _announce() -> None:
    """Explain the wait, once in a process, if somebody is watching."""
    line = "daskproc is compiling kernels for this processor. They are kept for later runs."
    if in_notebook():
        print(line, flush=True)
    elif sys.stderr and sys.stderr.isatty():
        from tqdm import tqdm

        tqdm.write(line, sys.stderr)  # above a progress bar, if there is one
