"""C functions inside hdf5plugin and deflate.

They touch nothing of HDF5's, and ctypes releases the GIL while they run. Each is None in a build
that does not export it.
"""

from __future__ import annotations

import ctypes
import sys
from ctypes import c_int32, c_int64, c_size_t, c_void_p
from functools import cache
from typing import Any

import deflate
import hdf5plugin
import numpy as np


def address(buffer: Any) -> int:
    return np.frombuffer(buffer, np.uint8).ctypes.data


@cache
def bitshuffle_decompress(compressor: str | None) -> Any:
    """(source, target, elements, bytes in each, elements in a block) -> negative on failure."""
    arguments = [c_void_p, c_void_p, c_size_t, c_size_t, c_size_t]
    return _function(_plugin("bshuf"), f"bshuf_decompress_{compressor}", c_int64, arguments)


@cache
def unshuffle() -> Any:
    """(bytes in an element, bytes in all, source, target) -> negative on failure."""
    arguments = [c_int32, c_int32, c_void_p, c_void_p]
    return _function(_plugin("blosc2"), "blosc2_unshuffle", c_int32, arguments)


@cache
def inflating_addresses() -> tuple[int, ...] | None:
    """What `inflate_chunks` calls."""
    names = ("alloc_decompressor", "zlib_decompress", "free_decompressor")
    library = sys.modules[deflate.zlib_decompress.__module__].__file__
    functions = [*(_function(library, f"libdeflate_{name}") for name in names), unshuffle()]
    addresses = tuple(ctypes.cast(function, c_void_p).value or 0 for function in functions)
    return addresses if all(addresses) else None


def _plugin(name: str) -> str | None:
    return hdf5plugin.get_config().registered_filters.get(name)


def _function(library: str | None, name: str, result: Any = None, arguments: Any = None) -> Any:
    try:
        function = getattr(ctypes.CDLL(library), name)
    except (OSError, AttributeError):
        return None
    function.restype, function.argtypes = result, arguments
    return function
