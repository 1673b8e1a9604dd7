"""Copying values without their masked elements, which are dropped or replaced by a given "plug"."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.keys import key_dtype
from daskproc.backends.simd import vector as v
from daskproc.backends.simd.compiler import compiled
from daskproc.backends.simd.keying import top_key


def only_valid(values: NDArray[Any], valid: NDArray[np.bool_]) -> NDArray[Any]:
    """`values[valid]`, for contiguous 1-D arrays. NumPy takes a branch for each element."""
    key = key_dtype(values.dtype)
    kernel = compiled(_only_valid, f"const {key}[::1]", "const uint8[::1]", f"{key}[::1]")
    out = np.empty(len(values) + 64, key)
    return out[: kernel(values.view(key), valid.view(np.uint8), out)].view(values.dtype)


def _only_valid(values: NDArray[Any], flags: NDArray[np.uint8], out: NDArray[Any]) -> int:
    """Kernel: copy the values whose flags are set to `out`, and return how many they are."""
    source, target, end = v.pointer_to(values), v.pointer_to(out), 0
    whole = len(values) & -v.lanes(source)
    for index in range(0, whole, v.lanes(source)):
        valid = v.lanes_in(source, v.pointer_to(flags), index)
        end = v.compress(target, end, v.load(source, index), valid)
    for index in range(whole, len(values)):
        out[end] = values[index]
        end += flags[index] != 0
    return end


def plugged(
    lines: NDArray[Any], valid: NDArray[np.bool_], plug: Any, is_stack: bool, skips_nan: bool
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """See `BackendChoice.plugged`. Slices lie along the contiguous lines, or across them."""
    key = key_dtype(lines.dtype)
    kernel = compiled(
        _plug,
        *(f"const {key}[:, :]", "const uint8[:, :]", str(key), str(key), "boolean"),
        *(f"{key}[:, ::1]", "int64[::1]", "int32[::1]"),
    )
    out, counts = np.empty(lines.shape, key), np.empty(0 if is_stack else len(lines), np.int64)
    across = np.zeros(lines.shape[1] * is_stack, np.int32)
    greatest = np.array(np.inf, lines.dtype).view(key) if skips_nan else np.iinfo(key).max
    bits = np.array(plug, lines.dtype).view(key)
    kernel(
        lines.view(key),
        valid.view(np.uint8),
        int(bits),
        int(greatest),
        is_stack,
        out,
        counts,
        across,
    )
    return out.view(lines.dtype), across.astype(np.int64) if is_stack else counts


def _plug(
    lines: NDArray[Any],
    flags: NDArray[np.uint8],
    plug: int,
    greatest: int,
    is_stack: bool,
    out: NDArray[Any],
    along: NDArray[np.int64],
    across: NDArray[np.int32],
) -> None:
    """Kernel, which LLVM vectorises.

    It counts the valid elements whose magnitude is up to `greatest`.
    """
    totals, magnitude = v.pointer_to(across), top_key(v.pointer_to(out))
    for i in range(len(lines)):
        line, valid, target = v.pointer_to(lines[i]), v.pointer_to(flags[i]), v.pointer_to(out[i])
        total = 0
        for index in range(lines.shape[1]):
            bits = line[index]
            target[index] = bits if valid[index] else plug
            counts = (valid[index] != 0) & (bits & magnitude <= greatest)
            if is_stack:
                totals[index] += counts
            else:
                total += counts
        if not is_stack:
            along[i] = total
