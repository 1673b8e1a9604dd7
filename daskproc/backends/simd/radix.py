"""Selection in deep stacks, a byte of the key at a time, with a pixel in each lane.

Unlike a sorting network's, the work for each element does not grow with the depth. A *group* is
as many pixels as a register has bytes. Each pixel has a base: its answer's leading bits. A round
turns every key into a digit: the next byte of its distance from the base, clamped. Clamping keeps
the order, so the digit at the wanted rank is the answer's, and bisection finds it by counting, on
whole registers of bytes. Bits in which no keys differ are skipped. Once the answer is the least key
from the base on in every lane, one pass finds that key and the next.

Keys are unsigned here.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from daskproc.backends.keys import key_dtype, key_map
from daskproc.backends.simd import vector as v
from daskproc.backends.simd.compiler import aligned, compiled, helper, inlined
from daskproc.backends.simd.keying import Lanes, Pointer, keyed, unkeyed

GROUP = v.TARGET.vector_bytes
DEEPEST = 1 << 14  # ranks are counted in 16-bit lanes
LEAST, GREATEST, SEARCHED, NEXT = range(4)  # how each column of ranks is found
_CHUNK = 64 * GROUP  # digits that are counted between two calls of `_fetch`
_STRETCH_BYTES = 512  # of each frame at a time; shorter reads from memory are slower


def ways(ranks: NDArray[np.int64], length: int) -> NDArray[np.int64]:
    """How to find each column of `ranks`. A search also gives the rank after its own."""
    found, searched = [], None
    for column in np.atleast_2d(ranks).T:
        if not column.any() or column.min() == length - 1:
            found.append(GREATEST if column[0] else LEAST)
        elif searched is not None and not ((column - searched) >> 1).any():
            found.append(NEXT)
        else:
            found.append(SEARCHED)
            searched = column
    return np.array(found)


def select(slices: NDArray[Any], ranks: NDArray[np.int64], how: NDArray[np.int64]) -> NDArray[Any]:
    """`Backend.select` for a stack of at least GROUP pixels; `how` is from `ways`."""
    key, (count, length) = key_dtype(slices.dtype), slices.shape
    kernel = compiled(
        _select_by_bytes,
        *(f"const {key}[:, :]", "int64", "int64", "const int16[:, ::1]", "const int64[::1]"),
        *("const int64[:, ::1]", f"{key}[::1]", "int8[::1]", "int64[::1]", f"{key}[:, ::1]"),
    )
    by_lane = np.empty((len(how), GROUP if ranks.ndim == 1 else count), np.int16)
    by_lane[...] = np.atleast_2d(ranks).T
    digits = aligned(((length + 3) * GROUP,), np.dtype(np.int8))
    digits[length * GROUP :] = 127  # as padding, it is below no trial
    out, ahead = np.empty((len(how), count), key), _ahead(length, slices.strides[1], key.itemsize)
    kernel(
        slices.view(key), *key_map(slices.dtype), by_lane, how, ahead,
        aligned((length * GROUP,), key), digits, np.zeros(4, np.int64), out,
    )  # fmt: skip
    return out.view(slices.dtype).T


@lru_cache(8)
def _ahead(length: int, pitch: int, itemsize: int) -> NDArray[np.int64]:
    """The cache lines of the next stretch, shared out among the groups of this one."""
    lines = np.add.outer(np.arange(length) * pitch, np.arange(63, _STRETCH_BYTES, 64))
    groups = _STRETCH_BYTES // (GROUP * itemsize)
    return np.resize((lines + _STRETCH_BYTES) // itemsize, (groups, -(-lines.size // groups)))


# A group's keys, or its counts, take several registers.


def _as_group(pointer: Any) -> Any:
    return ir.VectorType(pointer.type.pointee, GROUP)


def _emit_unsigned(builder: Any, name: str, left: Any, right: Any) -> Any:
    return v.call(builder, f"llvm.{name}.{v.mangled(left.type)}", left.type, left, right)


@v.instruction(lambda pointer, index: v.Vector(pointer.dtype, GROUP))
def _load(builder: Any, pointer: Any, index: Any) -> Any:
    address = builder.bitcast(builder.gep(pointer, [index]), _as_group(pointer).as_pointer())
    return builder.load(address, align=1)


@v.instruction(lambda like, scalar: like)
def _all(builder: Any, like: Any, scalar: Any) -> Any:
    return v.emit_splat(builder, like.type, scalar)


@v.instruction(lambda left, right: left)
def _lesser(builder: Any, left: Any, right: Any) -> Any:
    return _emit_unsigned(builder, "umin", left, right)


@v.instruction(lambda left, right: left)
def _greater(builder: Any, left: Any, right: Any) -> Any:
    return _emit_unsigned(builder, "umax", left, right)


@v.instruction(lambda like, small, shift: like)
def _widened(builder: Any, like: Any, small: Any, shift: Any) -> Any:
    """Unsigned bytes in the lanes of `like`, shifted left."""
    return builder.shl(builder.zext(small, like.type), v.emit_splat(builder, like.type, shift))


@v.instruction(lambda keys, base, shift: v.Vector("int8", GROUP))
def _digit(builder: Any, keys: Any, base: Any, shift: Any) -> Any:
    """`(keys - base) >> shift`, clamped to a byte, less 128 so that it compares as signed."""
    distance = _emit_unsigned(builder, "usub.sat", keys, base)
    distance = builder.lshr(distance, v.emit_splat(builder, keys.type, shift))
    clamped = _emit_unsigned(builder, "umin", distance, ir.Constant(keys.type, 255))
    small = builder.trunc(clamped, ir.VectorType(v.I8, GROUP))
    return builder.xor(small, ir.Constant(small.type, 128))


@v.instruction(lambda keys: "int64")
def _most_bits(builder: Any, keys: Any) -> Any:
    name = f"llvm.vector.reduce.or.{v.mangled(keys.type)}"
    joined = builder.zext(v.call(builder, name, keys.type.element, keys), v.I64)
    return builder.sub(v.I64(64), builder.ctlz(joined, ir.IntType(1)(0)))


# The lines still to fetch are `lines[plan[_AT]:plan[_END]]`, and each call takes plan[_PACE].
_AT, _END, _PACE, _CALLS = range(4)


@inlined
def _fetch(source: Pointer, lines: Pointer, plan: Pointer) -> None:
    at, stop = plan[_AT], min(plan[_AT] + plan[_PACE], plan[_END])
    plan[_AT], plan[_CALLS] = stop, plan[_CALLS] + 1
    while at < stop:
        v.prefetch(source, lines[at])
        at += 1


@helper
def _search(
    column: Pointer,
    size: int,
    rank: Lanes,
    extremes: tuple[Lanes, Lanes],
    wants_next: bool,
    digits: Pointer,
    fetching: tuple[Pointer, Pointer, Pointer],
) -> tuple[Lanes, Lanes]:
    """The keys at `rank` and after it, in each lane of a column of `size` keys in all."""
    base, none, one = extremes[0], v.splat(digits, 0), _all(rank, 1)
    below, up_to = _all(rank, 0), _all(rank, size // GROUP)  # the ranks that are still in question
    shift, is_first = _most_bits(extremes[1] - base), False
    while shift and not is_first:
        bit = 1 << min(8, shift)
        shift, digit = max(0, shift - 8), none
        for start in range(0, size, 8 * GROUP):
            _fetch(*fetching)
            for index in range(start, min(start + 8 * GROUP, size), GROUP):
                v.store(digits, index, _digit(_load(column, index), base, shift))
        while bit > 1 and not is_first:
            bit >>= 1
            trial, count, index = digit | _all(digit, bit), _all(rank, 0), 0
            threshold = trial ^ _all(digit, 128)
            while index < size:
                _fetch(*fetching)
                stop, even, odd = min(index + _CHUNK, size), none, none
                while index < stop:
                    even = v.tally(even, v.load(digits, index) < threshold)
                    odd = v.tally(odd, v.load(digits, index + GROUP) < threshold)
                    even = v.tally(even, v.load(digits, index + 2 * GROUP) < threshold)
                    odd = v.tally(odd, v.load(digits, index + 3 * GROUP) < threshold)
                    index += 4 * GROUP
                count = count + _widened(count, even + odd, 0)
            is_past = rank < count
            digit, below = v.where(is_past, digit, trial), v.where(is_past, below, count)
            up_to = v.where(is_past, count, up_to)
            is_first = v.all_of(below == rank)
        base = base + _widened(base, digit, shift)

    is_tied = rank + one < up_to
    if not is_first and (not wants_next or v.all_of(is_tied)):
        return base, base
    # Keys below the threshold wrap round to the top.
    threshold = base if is_first else base + _all(base, 1)
    first = second = _all(base, -1)
    for index in range(0, size, GROUP):
        distance = _load(column, index) - threshold
        first, second = _lesser(first, distance), _lesser(second, _greater(first, distance))
    if is_first:
        return threshold + first, threshold + second
    return base, v.where(is_tied, base, threshold + first)


def _select_by_bytes(
    slices: NDArray[Any],
    flip: int,
    bias: int,
    ranks: NDArray[np.int16],
    how: NDArray[np.int64],
    ahead: NDArray[np.int64],
    staged: NDArray[Any],
    digits: NDArray[np.int8],
    pacing: NDArray[np.int64],
    out: NDArray[Any],
) -> None:
    """Kernel: `out[k, i]` gets the element at `ranks[k, i]`.

    All groups may share one set of ranks.
    """
    column, plan, count = v.pointer_to(staged), v.pointer_to(pacing), len(slices)
    size, pitch = len(staged), slices.strides[1] // slices.itemsize
    like = _load(column, 0)
    flips, biases = _all(like, flip), _all(like, bias) - _all(like, 1 << v.bit_width(column) - 1)
    for start in range(0, count, GROUP):
        at = min(start, count - GROUP)  # the last group overlaps the one before it
        group = start // GROUP % len(ahead)
        stretch = v.advance(v.pointer_to(slices), start - group * GROUP)
        fetching = stretch, v.advance(v.pointer_to(ahead), group * ahead.shape[1]), plan
        # Spread the fetching over as many calls of `_fetch` as the last group made.
        plan[_PACE] = ahead.shape[1] // max(1, plan[_CALLS]) + 1
        plan[_AT], plan[_END], plan[_CALLS] = 0, ahead.shape[1], 0

        frame, least, greatest = v.advance(v.pointer_to(slices), at), _all(like, -1), _all(like, 0)
        for index in range(0, size, GROUP):
            keys = keyed(_load(frame, 0), flips, biases)
            least, greatest = _lesser(least, keys), _greater(greatest, keys)
            v.store(column, index, keys)
            frame = v.advance(frame, pitch)

        found = following = least
        searched = _load(v.pointer_to(ranks), 0)
        for k in range(len(how)):
            rank = _load(v.pointer_to(ranks), k * ranks.shape[1] + min(at, ranks.shape[1] - GROUP))
            if how[k] == SEARCHED:
                searched, later = rank, k + 1
                while later < len(how) and how[later] < SEARCHED:
                    later += 1
                found, following = _search(
                    column, size, rank, (least, greatest), later < len(how) and how[later] == NEXT,
                    v.pointer_to(digits), fetching,
                )  # fmt: skip
            keys = v.where(rank == searched, found, following)
            if how[k] < SEARCHED:
                keys = least if how[k] == LEAST else greatest
            v.store(v.pointer_to(out), k * count + at, unkeyed(keys, flips, biases))
