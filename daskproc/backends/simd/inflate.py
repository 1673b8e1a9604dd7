"""Inflating many small chunks in one call, so that threads do not fight for the GIL over each."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from daskproc.backends.simd import vector as v
from daskproc.backends.simd.compiler import compiled

Bytes = NDArray[np.uint8]


def inflate_chunks(
    functions: tuple[int, ...],
    stored: Bytes,
    edges: NDArray[np.int64],
    shuffled_size: int,
    out: Bytes,
) -> bool:
    """Fill `out[n]` from `stored[edges[n] : edges[n + 1]]`. False if any chunk is damaged.

    `functions` are the addresses of libdeflate's alloc_decompressor, zlib_decompress and
    free_decompressor, and of blosc2's unshuffle.
    """
    signature = (*["int64"] * 5, "uint8[::1]", "int64[::1]", "uint8[::1]", "uint8[:, ::1]")
    planes = np.empty(out.shape[1], np.uint8)
    kernel: Any = compiled(_inflate, *signature)
    return bool(kernel(*functions, shuffled_size, stored, edges, planes, out))


def _inflate(
    allocate: int,
    decompress: int,
    free: int,
    unshuffle: int,
    shuffled_size: int,
    stored: Bytes,
    edges: NDArray[np.int64],
    planes: Bytes,
    out: Bytes,
) -> bool:
    count, size = out.shape
    state = _call(allocate, ())
    is_sound = state != 0
    for n in range(count):
        source, length = np.int64(stored.ctypes.data) + edges[n], edges[n + 1] - edges[n]
        row = np.int64(out.ctypes.data) + n * size
        target = np.int64(planes.ctypes.data) if shuffled_size > 1 else row
        # If it gets no pointer for the size of its output, libdeflate accepts only the exact size.
        arguments = state, source, length, target, size, np.int64(0)
        is_sound = is_sound and np.int32(_call(decompress, arguments)) == 0
        if is_sound and shuffled_size > 1:
            is_sound = bool(np.int32(_call(unshuffle, (shuffled_size, size, target, row))) >= 0)
    _call(free, (state,))
    return bool(is_sound)


@v.instruction(lambda address, arguments: "int64")
def _call(builder: Any, address: Any, arguments: Any) -> Any:
    """Call a C function whose arguments, a tuple, and result each fit in an integer register."""
    words = [builder.extract_value(arguments, at) for at in range(len(arguments.type.elements))]
    signature = ir.FunctionType(v.I64, [v.I64] * len(words))
    return builder.call(builder.inttoptr(address, signature.as_pointer()), words)
