"""The counting methods of `Backend`: NaNs, histograms of digits, and the sieve."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from daskproc.backends.keys import key_dtype, key_map
from daskproc.backends.simd import vector as v
from daskproc.backends.simd.compiler import compiled
from daskproc.backends.simd.keying import keyed, keys_or_padding
from daskproc.backends.sorting import DIGITS

_STAGED = 1024  # keys that wait in the first-level cache to be counted
_PREFETCH = 2048  # elements
_MOST_FILTERED = 64  # with more prefixes, counting every key is quicker than comparing with each
_MOST_COUNTED = 1 << 30  # elements, so that counts fit 32 bits
_SIEVED = 1 << 16  # elements, which stay in cache from one bracket to the next


def count_nan(slices: NDArray[Any]) -> NDArray[np.int64]:
    key, is_stack = key_dtype(slices.dtype), slices.strides[1] != slices.itemsize
    infinity = int(np.array(np.inf, slices.dtype).view(key))
    counts = np.zeros(len(slices), np.int64)
    kernel = compiled(_count_nan, f"const {key}[:, :]", "int64", "boolean", "int64[::1]")
    kernel((slices.T if is_stack else slices).view(key), infinity, is_stack, counts)
    return counts


def _count_nan(
    lines: NDArray[Any], infinity: int, is_stack: bool, counts: NDArray[np.int64]
) -> None:
    """Kernel: count along the contiguous lines, or for a stack across them."""
    size = lines.shape[1]
    for i in range(len(lines)):
        line, totals = v.pointer_to(lines[i]), v.pointer_to(counts)
        width, magnitude = v.lanes(line), ~(-1 << (v.bit_width(line) - 1))
        magnitudes, infinities = v.splat(line, magnitude), v.splat(line, infinity)
        whole = 0 if is_stack else size & -width
        for start in range(0, whole, 8 * _STAGED):
            found = v.splat(line, 0)
            for index in range(start, min(start + 8 * _STAGED, whole), width):
                v.prefetch(line, index + _PREFETCH)
                found = v.tally(found, infinities < v.load(line, index) & magnitudes)
            totals[i] += v.lane_sum(found)
        if is_stack:
            for index in range(size):
                totals[index] += line[index] & magnitude > infinity
        else:
            for index in range(whole, size):
                totals[i] += line[index] & magnitude > infinity


def count_digits(values: NDArray[Any], prefixes: NDArray[np.int64] | None) -> NDArray[Any]:
    if len(values) > _MOST_COUNTED:
        blocks = (
            values[start : start + _MOST_COUNTED] for start in range(0, len(values), _MOST_COUNTED)
        )
        return sum((count_digits(block, prefixes) for block in blocks), np.zeros(1, np.int64))
    key = key_dtype(values.dtype)
    arguments = f"const {key}[::1]", "int64", "int64", f"{key}[::1]", "uint32[:, ::1]"
    given = values.view(key), *key_map(values.dtype), np.empty(_STAGED + 128, key)
    if prefixes is None:
        # The 16 extra counts keep the two rows in different sets of the cache.
        counts = np.zeros((2, DIGITS + 16), np.uint32)
        compiled(_count_leading, *arguments)(*given, counts)
        return counts[:1, :DIGITS] + counts[1:, :DIGITS]
    rows = np.full(DIGITS, len(prefixes), np.int32)  # other prefixes go to a spare row
    rows[prefixes] = np.arange(len(prefixes))
    counts = np.zeros((len(prefixes) + 1, DIGITS), np.uint32)
    kernel = compiled(_count_trailing, *arguments, "const int16[::1]", "const int32[::1]")
    kernel(*given, counts, (prefixes - DIGITS // 2).astype(np.int16), rows)
    return counts[:-1]


def _count_leading(
    values: NDArray[Any], flip: int, bias: int, staged: NDArray[Any], counts: NDArray[np.uint32]
) -> None:
    """Kernel. Neighbours often share a digit, so they alternate between the rows of `counts`."""
    source, keys = v.pointer_to(values), v.pointer_to(staged)
    width, bits = v.lanes(source), v.bit_width(source)
    flips, biases = v.splat(source, flip), v.splat(source, bias)
    shift = max(0, bits - 16)
    zero = 1 << (bits - shift - 1)
    even, odd = v.advance(v.pointer_to(counts[0]), zero), v.advance(v.pointer_to(counts[1]), zero)
    for start in range(0, len(values), _STAGED):
        block, size = v.advance(source, start), min(_STAGED, len(values) - start)
        whole = size & -width
        for index in range(0, whole, width):
            v.prefetch(block, index + _PREFETCH)
            v.store(keys, index, keyed(v.load(block, index), flips, biases))
        v.store(
            keys, whole, keys_or_padding(v.advance(block, whole), 0, size - whole, flips, biases)
        )
        for index in range(0, size & -4, 4):
            even[keys[index] >> shift] += 1
            odd[keys[index + 1] >> shift] += 1
            even[keys[index + 2] >> shift] += 1
            odd[keys[index + 3] >> shift] += 1
        for index in range(size & -4, size):
            even[keys[index] >> shift] += 1


@v.instruction(lambda first, second: v.Vector("int16"))
def _leading_digits(builder: Any, first: Any, second: Any) -> Any:
    """The leading 16 bits of two vectors of 32-bit keys, interleaved in one vector."""
    kind = ir.VectorType(ir.IntType(16), 2 * first.type.count)
    order = [(lane | 1) + kind.count * (lane & 1) for lane in range(kind.count)]
    return v.shuffle(builder, builder.bitcast(first, kind), builder.bitcast(second, kind), order)


@v.instruction(lambda mask, side: v.Mask(mask.lanes // 2))
def _of_side(builder: Any, mask: Any, side: Any) -> Any:
    """From a mask over `_leading_digits`, take the lanes of its first vector, or those of its
    second.
    """
    wide = builder.sext(mask, ir.VectorType(ir.IntType(16), mask.type.count))
    pairs = builder.bitcast(wide, ir.VectorType(v.I32, mask.type.count // 2))
    shift = v.emit_splat(builder, pairs.type, builder.select(side, v.I32(0), v.I32(16)))
    return builder.icmp_signed("<", builder.shl(pairs, shift), ir.Constant(pairs.type, 0))


def _count_trailing(
    values: NDArray[Any],
    flip: int,
    bias: int,
    staged: NDArray[Any],
    counts: NDArray[np.uint32],
    wanted: NDArray[np.int16],
    rows: NDArray[np.int32],
) -> None:
    """Kernel: `wanted` are the prefixes as signed digits, and `rows` their rows in `counts`."""
    source, keys, digits = v.pointer_to(values), v.pointer_to(staged), v.pointer_to(wanted)
    width, table = v.lanes(source), v.pointer_to(counts)
    flips, biases = v.splat(source, flip), v.splat(source, bias)
    row_of = v.advance(v.pointer_to(rows), DIGITS // 2)
    tested = len(wanted) if len(wanted) <= _MOST_FILTERED else 0
    anyway = v.first_lanes(digits, 0 if tested else 2 * width)
    for start in range(0, len(values), _STAGED):
        block, size = v.advance(source, start), min(_STAGED, len(values) - start)
        whole, end = size & -4 * width, 0
        for index in range(0, whole, 4 * width):
            v.prefetch(block, index + _PREFETCH)
            v.prefetch(block, index + _PREFETCH + 2 * width)
            a = keyed(v.load(block, index), flips, biases)
            b = keyed(v.load(block, index + width), flips, biases)
            c = keyed(v.load(block, index + 2 * width), flips, biases)
            d = keyed(v.load(block, index + 3 * width), flips, biases)
            front, back = _leading_digits(a, b), _leading_digits(c, d)
            in_front = in_back = anyway
            for at in range(tested):
                digit = v.splat(digits, digits[at])
                in_front, in_back = in_front | (front == digit), in_back | (back == digit)
            end = v.compress(keys, end, a, _of_side(in_front, False))
            end = v.compress(keys, end, b, _of_side(in_front, True))
            end = v.compress(keys, end, c, _of_side(in_back, False))
            end = v.compress(keys, end, d, _of_side(in_back, True))
        for index in range(whole, size, width):
            v.store(keys, end + index - whole, keys_or_padding(block, index, size, flips, biases))
        for index in range(end + size - whole):
            table[row_of[keys[index] >> 16] * DIGITS + (keys[index] & (DIGITS - 1))] += 1


def sieve(
    values: NDArray[Any], bounds: NDArray[np.int64]
) -> tuple[NDArray[np.int64], list[NDArray[np.int64]]]:
    kernel = compiled(_sieve, "const int64[::1]", *["int64"] * 4, "int64[::1]", "int64[::1]")
    counts, out = np.zeros((len(bounds), 3), np.int64), np.empty(_SIEVED + 64, np.int64)
    kept: list[list[NDArray[np.int64]]] = [[] for _ in bounds]
    flip, bias = key_map(values.dtype)
    for start in range(0, len(values), _SIEVED):
        block = values[start : start + _SIEVED].view(np.int64)
        for row, arrays, (low, high) in zip(counts, kept, bounds.tolist(), strict=True):
            arrays.append(out[: kernel(block, flip, bias, low, high, out, row)].copy())
    return counts, [np.concatenate(arrays) for arrays in kept]


def _sieve(
    values: NDArray[Any],
    flip: int,
    bias: int,
    low: int,
    high: int,
    out: NDArray[np.int64],
    counts: NDArray[np.int64],
) -> int:
    """Kernel: add to the three `counts` of one bracket, and return how many keys went to `out`."""
    source, kept, size = v.pointer_to(values), v.pointer_to(out), len(values)
    flips, biases = v.splat(source, flip), v.splat(source, bias)
    lows, highs = v.splat(source, low), v.splat(source, high)
    below = past_low = past_high = v.splat(source, 0)
    end = 0
    for index in range(0, size, v.lanes(source)):
        v.prefetch(source, index + _PREFETCH)
        present = v.first_lanes(source, size - index)
        keys = keyed(v.load_masked(source, index, present), flips, biases)
        is_past_low = present & (lows < keys)
        below, past_low = v.tally(below, present & (keys < lows)), v.tally(past_low, is_past_low)
        past_high = v.tally(past_high, present & (highs < keys))
        end = v.compress(kept, end, keys, is_past_low & (keys < highs))
    counts[0] += v.lane_sum(below)
    counts[1] += size - v.lane_sum(past_low)
    counts[2] += size - v.lane_sum(past_high)
    return end
