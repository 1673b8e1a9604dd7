"""Loading pyopencl and the drivers, whatever state the home folder is in."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

from daskproc.backends.opencl import pocl
from daskproc.errors import DeviceError

INSTALL_DRIVER = (
    "install your GPU's OpenCL driver, or PoCL for the processor: `apt install pocl-opencl-icd`, "
    '`conda install -c conda-forge pocl`, or on Linux x86-64 `pip install "pyopencl[pocl]"`'
)


def _import_pyopencl() -> Any:
    # pyopencl's own cache is an SQLite file that every worker would share, and a read-only or
    # damaged one is fatal. It saves milliseconds: drivers cache compiled kernels by themselves.
    switch = "PYOPENCL_NO_CACHE"
    is_ours = switch not in os.environ
    os.environ.setdefault(switch, "1")
    try:
        return import_module("pyopencl")
    except ImportError as error:
        raise DeviceError(
            f'the OpenCL backend needs pyopencl ({error}); run `pip install "daskproc[opencl]"`'
        ) from None
    finally:
        if is_ours:
            del os.environ[switch]


cl = _import_pyopencl()
_started_in: int | None = None  # the process that loaded the drivers


def is_forked() -> bool:
    return _started_in not in (None, os.getpid())


def require_unforked() -> None:
    """Raise in a forked child, which would wait for ever for the driver's threads that it lacks."""
    if is_forked():
        raise DeviceError(
            "this process was forked after OpenCL had started; start processes with 'spawn'"
        )


def raw_devices() -> list[Any]:
    """pyopencl's devices, of every platform."""
    global _started_in
    require_unforked()
    _started_in = os.getpid()
    found = []
    with pocl.checked_cache(), suppress(cl.Error):  # no platform
        for platform in cl.get_platforms():
            with suppress(cl.Error):  # a driver without its hardware
                found += platform.get_devices()
    return found


@contextmanager
def reported(device: object) -> Iterator[None]:
    """Turn the driver's errors into ours, which name the device and can be sent from a worker."""
    try:
        yield
    except cl.Error as error:
        lines = [line.strip() for line in str(error).splitlines()]
        cause = next((line for line in lines if "error:" in line), lines[0])
        if "unknown target CPU" in cause:
            cause = (
                "this PoCL is older than the processor; use `apt install pocl-opencl-icd` or "
                "`conda install -c conda-forge pocl`"
            )
        raise DeviceError(f"OpenCL failed on {device}: {cause}") from None
