"""A thin vector layer for Numba: LLVM's vector types as values that kernels can name.

A `Vector` is one register of signed integers. `+ - & | ^ < ==` work lane by lane; a comparison
gives a `Mask`. Memory is reached through plain pointers, indexed in elements. Nothing here checks
bounds: each kernel states what it relies on.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from daskproc.backends.simd.target import AVX2, target

TARGET = target()
I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


class Vector(NamedTuple):
    """Names the type of a vector. LLVM spreads one over several registers if it has to."""

    element: Any  # a Numba type, or its name
    lanes: int = 0  # by default, as many as fill a register


class Mask(NamedTuple):
    """Names the type of a mask."""

    lanes: int


class Instruction(NamedTuple):
    stub: Callable[..., Any]
    returns: Callable[..., Any]
    emit: Callable[..., Any]
    constant: int | None


# Instructions wait here until a kernel has to be compiled, and `translation` hands them to Numba.
UNREGISTERED: list[Instruction] = []


def instruction(
    returns: Callable[..., Any], constant: int | None = None
) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *values)`, which writes LLVM code, into a function for kernels.

    `returns` has the function's parameters. It gets the Numba types of the arguments, and gives
    the result's: one of those, a name such as "int64" or "none", a `Vector` or a `Mask`. The
    argument at position `constant` is known when compiling, and `emit` gets its Python value.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def stub(*arguments: Any) -> Any:
            raise NotImplementedError(f"{emit.__name__} runs only inside kernels")

        stub.__name__, stub.__doc__ = emit.__name__, emit.__doc__
        UNREGISTERED.append(Instruction(stub, returns, emit, constant))
        return stub

    return decorate


def call(builder: Any, name: str, returns: Any, *values: Any) -> Any:
    """Call one of LLVM's intrinsics."""
    signature = ir.FunctionType(returns, [value.type for value in values])
    return builder.call(_declared(builder.module, name, signature), values)


def _declared(module: Any, name: str, signature: Any) -> Any:
    return module.globals[name] if name in module.globals else ir.Function(module, signature, name)


def _mask_for(pointer: Any) -> Mask:
    return Mask(8 * TARGET.vector_bytes // pointer.dtype.bitwidth)


def mangled(vector_type: Any) -> str:
    return f"v{vector_type.count}i{vector_type.element.width}"


def vector_of(pointer: Any) -> Any:
    """The LLVM vector type that loads through `pointer` give."""
    element = pointer.type.pointee
    return ir.VectorType(element, 8 * TARGET.vector_bytes // element.width)


def shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(order)), order))


def emit_splat(builder: Any, vector_type: Any, scalar: Any) -> Any:
    if scalar.type.width > vector_type.element.width:
        scalar = builder.trunc(scalar, vector_type.element)
    single = builder.insert_element(ir.Constant(vector_type, ir.Undefined), scalar, I32(0))
    return shuffle(builder, single, single, [0] * vector_type.count)


def emit_load(builder: Any, pointer: Any, index: Any) -> Any:
    address = builder.bitcast(builder.gep(pointer, [index]), vector_of(pointer).as_pointer())
    return builder.load(address, align=1)


def emit_load_masked(builder: Any, pointer: Any, index: Any, mask: Any) -> Any:
    """Load the lanes in `mask`, touching no other memory. The rest are zero."""
    vector_type = vector_of(pointer)
    address = builder.bitcast(builder.gep(pointer, [index]), vector_type.as_pointer())
    zeros = ir.Constant(vector_type, None)
    if TARGET.has_masks or (TARGET is AVX2 and vector_type.element.width >= 32):
        name = f"llvm.masked.load.{mangled(vector_type)}.p0"
        return call(builder, name, vector_type, address, I32(1), mask, zeros)
    # LLVM would branch for each lane, although only the last load of a row leaves any out.
    with builder.goto_entry_block():
        room = builder.alloca(vector_type)
    bits, whole = _mask_bits(builder, mask), builder.block
    with builder.if_then(builder.icmp_signed("!=", bits, I64(2**vector_type.count - 1)), False):
        name = f"load_some_{mangled(vector_type)}"
        signature = ir.FunctionType(ir.VoidType(), [address.type, I64, room.type])
        function = _declared(builder.module, name, signature)
        if function.is_declaration:
            _define_partial_load(function, vector_type)
        builder.call(function, [address, bits, room])
        partial = builder.block
    source = builder.phi(address.type)
    source.add_incoming(address, whole)
    source.add_incoming(room, partial)
    return builder.load(source, align=1)


def _define_partial_load(function: Any, vector_type: Any) -> None:
    """`function(source, bits, target)` copies the lanes whose bits are set, and clears the rest."""
    function.linkage = "linkonce_odr"
    function.attributes.add("noinline")
    builder, (source, bits, target) = ir.IRBuilder(function.append_basic_block()), function.args
    mask_type = ir.VectorType(ir.IntType(1), vector_type.count)
    mask = builder.bitcast(builder.trunc(bits, ir.IntType(vector_type.count)), mask_type)
    name, zeros = f"llvm.masked.load.{mangled(vector_type)}.p0", ir.Constant(vector_type, None)
    builder.store(call(builder, name, vector_type, source, I32(1), mask, zeros), target)
    builder.ret_void()


def emit_store(builder: Any, pointer: Any, index: Any, vector: Any) -> None:
    address = builder.bitcast(builder.gep(pointer, [index]), vector.type.as_pointer())
    builder.store(vector, address, align=1)


def emit_prefetch(builder: Any, pointer: Any, index: Any) -> None:
    """Ask for a line in the second-level cache. A prefetch past the end never faults."""
    address = builder.bitcast(builder.gep(pointer, [index]), I8.as_pointer())
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(2), I32(1))


def emit_min(builder: Any, left: Any, right: Any) -> Any:
    return call(builder, f"llvm.smin.{mangled(left.type)}", left.type, left, right)


def emit_max(builder: Any, left: Any, right: Any) -> Any:
    return call(builder, f"llvm.smax.{mangled(left.type)}", left.type, left, right)


def emit_sign_fill(builder: Any, vector: Any) -> Any:
    """-1 in the negative lanes, 0 in the others."""
    return builder.ashr(vector, ir.Constant(vector.type, vector.type.element.width - 1))


def emit_ordered(builder: Any, left: Any, right: Any) -> tuple[Any, Any]:
    """The smaller and the larger of each lane: one comparison of a sorting network."""
    small = emit_min(builder, left, right)
    if not TARGET.has_one_minmax_unit:
        return small, emit_max(builder, left, right)
    # The larger is what remains of left ^ right without the smaller, which is a single logic
    # instruction with truth table 0x96.
    words = ir.VectorType(I32, 16)
    three = (builder.bitcast(vector, words) for vector in (left, right, small))
    large = call(builder, "llvm.x86.avx512.pternlog.d.512", words, *three, I32(0x96))
    return small, builder.bitcast(large, left.type)


def _mask_bits(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), I64)


def _reduce(builder: Any, name: str, vector: Any) -> Any:
    function = f"llvm.vector.reduce.{name}.{mangled(vector.type)}"
    return builder.sext(call(builder, function, vector.type.element, vector), I64)


# Pointers


def pointer_to(array: Any) -> Any:
    """The address of an array's first element."""
    raise NotImplementedError("pointer_to runs only inside kernels")


@instruction(lambda pointer, count: pointer)
def advance(builder: Any, pointer: Any, count: Any) -> Any:
    return builder.gep(pointer, [count])


@instruction(lambda pointer: "int64")
def lanes(builder: Any, pointer: Any) -> Any:
    """How many of the elements behind `pointer` make a vector."""
    return I64(vector_of(pointer).count)


@instruction(lambda pointer: "int64")
def bit_width(builder: Any, pointer: Any) -> Any:
    return I64(pointer.type.pointee.width)


prefetch = instruction(lambda pointer, index: "none")(emit_prefetch)


# Moving vectors

load = instruction(lambda pointer, index: Vector(pointer.dtype))(emit_load)
load_masked = instruction(lambda pointer, index, mask: Vector(pointer.dtype))(emit_load_masked)
store = instruction(lambda pointer, index, vector: "none")(emit_store)


@instruction(lambda pointer, scalar: Vector(pointer.dtype))
def splat(builder: Any, pointer: Any, scalar: Any) -> Any:
    """A vector of the kind that `pointer` loads, with the low bits of `scalar` in every lane."""
    return emit_splat(builder, vector_of(pointer), scalar)


@instruction(lambda pointer, count: _mask_for(pointer))
def first_lanes(builder: Any, pointer: Any, count: Any) -> Any:
    """A mask of the first `count` lanes; `count` must fit a lane, and may be negative."""
    vector_type = vector_of(pointer)
    numbers = ir.Constant(vector_type, list(range(vector_type.count)))
    return builder.icmp_signed("<", numbers, emit_splat(builder, vector_type, count))


@instruction(lambda pointer, flags, index: _mask_for(pointer))
def lanes_in(builder: Any, pointer: Any, flags: Any, index: Any) -> Any:
    """A mask from the bools that start at `index`."""
    lanes = vector_of(pointer)
    address = builder.bitcast(
        builder.gep(flags, [index]), ir.VectorType(I8, lanes.count).as_pointer()
    )
    return builder.icmp_signed(
        ">", builder.zext(builder.load(address, align=1), lanes), ir.Constant(lanes, 0)
    )


@instruction(lambda pointer, index, vector, keep: "int64")
def compress(builder: Any, pointer: Any, index: Any, vector: Any, keep: Any) -> Any:
    """Append the lanes in `keep` at `index`, and return the new end.

    A whole vector is stored, so the buffer needs that much room past its end. (Compressing
    straight to memory would not, but is microcoded on Zen 4.)
    """
    count, element = vector.type.count, vector.type.element
    if TARGET.byte_shuffle and element.width > 8:
        return _compress_by_table(builder, pointer, index, vector, keep)
    if element.width >= TARGET.least_compressed:
        return _append(builder, pointer, index, _packed(builder, vector, keep), keep)
    for start in (0, count // 2):
        half = list(range(start, start + count // 2))
        wide = builder.sext(shuffle(builder, vector, vector, half), ir.VectorType(I32, len(half)))
        kept = shuffle(builder, keep, keep, half)
        packed = builder.trunc(_packed(builder, wide, kept), ir.VectorType(element, len(half)))
        index = _append(builder, pointer, index, packed, kept)
    return index


def _append(builder: Any, pointer: Any, index: Any, packed: Any, keep: Any) -> Any:
    emit_store(builder, pointer, index, packed)
    return builder.add(index, builder.ctpop(_mask_bits(builder, keep)))


def _packed(builder: Any, vector: Any, keep: Any) -> Any:
    name = f"llvm.experimental.vector.compress.{mangled(vector.type)}"
    return call(builder, name, vector.type, vector, keep, ir.Constant(vector.type, ir.Undefined))


def _compress_by_table(builder: Any, pointer: Any, index: Any, vector: Any, keep: Any) -> Any:
    """Without an instruction to compress, look up a shuffle for each eight lanes or fewer."""
    count = min(8, vector.type.count)
    bits = count * vector.type.element.width
    units = ir.VectorType(I32, 8) if bits == 256 else ir.VectorType(I8, 16)
    name = "llvm.x86.avx2.permd" if bits == 256 else TARGET.byte_shuffle
    # x86 has only `>`, so the lanes to drop are what its comparisons give.
    dropped = _mask_bits(builder, builder.not_(keep))
    for start in range(0, vector.type.count, count):
        drop = builder.and_(builder.lshr(dropped, I64(start)), I64((1 << count) - 1))
        some_lanes = shuffle(builder, vector, vector, list(range(start, start + count)))
        order, kept = _look_up(builder, units, count, drop)
        packed = call(builder, name, units, builder.bitcast(some_lanes, units), order)
        emit_store(builder, pointer, index, packed)
        index = builder.add(index, kept)
    return index


def _look_up(builder: Any, units: Any, count: int, drop: Any) -> tuple[Any, Any]:
    """Look up the shuffle that moves the lanes in `drop` to the end, and the number of lanes that
    stay.
    """
    lane_of = np.arange(units.count) * count // units.count
    is_dropped = np.arange(1 << count)[:, None] >> lane_of & 1
    orders = np.argsort(is_dropped, kind="stable").astype(f"i{units.element.width // 8}")
    sizes = count - np.bitwise_count(np.arange(1 << count))
    found = []
    for name, kind, rows in (("orders", units, orders), ("sizes", I64, sizes.astype(np.int64))):
        name = f"compress_{name}_{count}_{mangled(units)}"
        if (table := builder.module.globals.get(name)) is None:
            contents = ir.Constant(ir.ArrayType(I8, rows.nbytes), bytearray(rows.tobytes()))
            table = ir.GlobalVariable(builder.module, contents.type, name)
            table.initializer, table.global_constant = contents, True
            table.linkage, table.align = "linkonce_odr", 64
        found.append(builder.load(builder.gep(builder.bitcast(table, kind.as_pointer()), [drop])))
    return found[0], found[1]


# Arithmetic

minimum = instruction(lambda left, right: left)(emit_min)
maximum = instruction(lambda left, right: left)(emit_max)
sign_fill = instruction(lambda vector: vector)(emit_sign_fill)


@instruction(lambda mask, chosen, other: chosen)
def where(builder: Any, mask: Any, chosen: Any, other: Any) -> Any:
    return builder.select(mask, chosen, other)


@instruction(lambda counts, mask: counts)
def tally(builder: Any, counts: Any, mask: Any) -> Any:
    """Add one to the lanes of `counts` that are in `mask`."""
    if not TARGET.has_masks:
        return builder.sub(counts, builder.sext(mask, counts.type))
    # LLVM turns a masked addition of a known 1 into two instructions, so hide the 1 from it.
    signature = ir.FunctionType(counts.type, [counts.type])
    one = builder.asm(signature, "", "=v,0", [ir.Constant(counts.type, 1)], side_effect=False)
    one.attributes.add("readnone")
    one.attributes.add("nounwind")
    return builder.select(mask, builder.add(counts, one), counts)


@instruction(lambda mask: "boolean")
def all_of(builder: Any, mask: Any) -> Any:
    bits = builder.bitcast(mask, ir.IntType(mask.type.count))
    return builder.icmp_signed("==", bits, bits.type(-1))


@instruction(lambda vector: "int64")
def lane_sum(builder: Any, vector: Any) -> Any:
    """The sum of the lanes, which must fit in one. Bytes count up to 255 each, without limit."""
    if vector.type.element == I8:
        vector = builder.zext(vector, ir.VectorType(I32, vector.type.count))
    return _reduce(builder, "add", vector)


@instruction(lambda vector: "int64")
def lane_min(builder: Any, vector: Any) -> Any:
    return _reduce(builder, "smin", vector)


@instruction(lambda vector: "int64")
def lane_max(builder: Any, vector: Any) -> Any:
    return _reduce(builder, "smax", vector)


@instruction(lambda word: "int64")
def ones(builder: Any, word: Any) -> Any:
    return builder.ctpop(word)


@instruction(lambda word, number: "int64")
def nth_one(builder: Any, word: Any, number: Any) -> Any:
    """The position of the set bit that has `number` set bits below it. It takes no branch."""
    position = I64(0)
    for step in (32, 16, 8, 4, 2, 1):
        further = builder.add(position, I64(step))
        below = builder.ctpop(builder.shl(word, builder.sub(I64(64), further)))
        position = builder.select(builder.icmp_signed("<=", below, number), further, position)
    return position
