"""The keys of `daskproc.backends.keys`, inside kernels. Scalar keys are held as int64."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir

from daskproc.backends.simd import vector as v
from daskproc.backends.simd.compiler import inlined

Pointer = Any
Lanes = Any
NO_FLAGS = np.zeros(0, np.uint8)  # for a kernel that was compiled to take no mask
FLOATS = {32: ir.FloatType(), 64: ir.DoubleType()}


@inlined
def top_key(keys: Pointer) -> int:
    """The greatest key of this width. As padding, it changes no rank."""
    top: int = ~(-1 << (v.bit_width(keys) - 1))
    return top


def emit_keyed(builder: Any, bits: Any, flip: Any, bias: Any) -> Any:
    flipped = builder.xor(bits, builder.and_(v.emit_sign_fill(builder, bits), flip))
    return builder.sub(flipped, bias)


keyed = v.instruction(lambda bits, flip, bias: bits)(emit_keyed)


def emit_magnitude(builder: Any, bits: Any) -> Any:
    """The bits of floats without their signs."""
    return builder.and_(bits, ir.Constant(bits.type, (1 << (bits.type.element.width - 1)) - 1))


magnitude = v.instruction(lambda bits: bits)(emit_magnitude)


@inlined
def unkeyed(keys: Lanes, flip: Lanes, bias: Lanes) -> Lanes:
    bits = keys + bias
    return bits ^ (v.sign_fill(bits) & flip)


@inlined
def keys_or_padding(source: Pointer, index: int, size: int, flip: Lanes, bias: Lanes) -> Lanes:
    """The keys from `index` on, with padding in the lanes past `size`."""
    present = v.first_lanes(source, size - index)
    keys = keyed(v.load_masked(source, index, present), flip, bias)
    return v.where(present, keys, v.splat(source, top_key(source)))


@inlined
def leave_out(
    like: Pointer, keys: Lanes, valid: Lanes, least: Lanes, greatest: Lanes
) -> tuple[Lanes, Lanes, Lanes]:
    """Put padding in the lanes of `keys` that are not `valid`, and update the extremes of the
    others.
    """
    greatest = v.maximum(greatest, v.where(valid, keys, v.splat(like, ~top_key(like))))
    keys = v.where(valid, keys, v.splat(like, top_key(like)))
    return keys, v.minimum(least, keys), greatest


def _flip(builder: Any, bits: Any, flip: Any) -> Any:
    sign = builder.ashr(bits, bits.type(bits.type.width - 1))
    return builder.xor(bits, builder.and_(sign, builder.trunc(flip, bits.type)))


@v.instruction(lambda like, key, flip, bias: "float64")
def position_of(builder: Any, like: Any, key: Any, flip: Any, bias: Any) -> Any:
    """Where a key lies on the number line: a float's value, or else the key itself.

    Floats are dense near zero, so guessing between their keys would mostly guess zero.
    """
    element = like.type.pointee
    bits = _flip(builder, builder.trunc(builder.add(key, bias), element), flip)
    value = builder.fpext(builder.bitcast(bits, FLOATS[element.width]), ir.DoubleType())
    is_float = builder.icmp_signed("!=", flip, flip.type(0))
    return builder.select(is_float, value, builder.sitofp(key, ir.DoubleType()))


@v.instruction(lambda like, position, flip, bias: "int64")
def key_at(builder: Any, like: Any, position: Any, flip: Any, bias: Any) -> Any:
    """The inverse of `position_of`, to rounding. NaN and infinity give some valid key."""
    element = like.type.pointee
    bits = builder.bitcast(builder.fptrunc(position, FLOATS[element.width]), element)
    of_float = builder.sub(_flip(builder, bits, flip), builder.trunc(bias, element))
    of_integer = v.call(builder, "llvm.fptosi.sat.i64.f64", v.I64, position)
    is_float = builder.icmp_signed("!=", flip, flip.type(0))
    return builder.select(is_float, builder.sext(of_float, v.I64), of_integer)
