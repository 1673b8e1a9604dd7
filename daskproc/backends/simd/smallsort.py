"""Sorting up to 128 keys in registers, with a bitonic network.

The sorted keys run down the registers first and across the lanes second. Most of the network's
stages then pair whole registers, and only a few need a shuffle. `sorted_key` undoes that order,
which is cheaper than a transpose when only a few keys are read.
"""

from __future__ import annotations

from typing import Any

from daskproc.backends.simd import vector as v
from daskproc.backends.simd.compiler import helper, inlined
from daskproc.backends.simd.keying import Pointer, keyed, keys_or_padding

SMALL, LARGE = 64, 128


def _exchange(builder: Any, registers: list[Any], pattern: int) -> None:
    """One stage: order each key i with key i ^ pattern, the smaller at the lower number."""
    count, width = len(registers), registers[0].type.count
    lane_pattern, register_pattern = divmod(pattern, count)
    swap = [lane ^ lane_pattern for lane in range(width)]
    keep_small = [lane if lane < swap[lane] else width + lane for lane in range(width)]
    keep_large = [lane if lane > swap[lane] else width + lane for lane in range(width)]
    for this in range(count):
        that = this ^ register_pattern
        if that < this:
            continue
        partner = registers[that]
        if lane_pattern:
            partner = v.shuffle(builder, partner, partner, swap)
        small, large = v.emit_ordered(builder, registers[this], partner)
        if lane_pattern:
            registers[that] = v.shuffle(builder, small, large, [keep_large[i] for i in swap])
            registers[this] = v.shuffle(builder, small, large, keep_small)
        else:
            registers[this], registers[that] = small, large


def _network(size: int) -> Any:
    def sort(builder: Any, keys: Any) -> None:
        width = v.vector_of(keys).count
        starts = [v.I64(start) for start in range(0, size, width)]
        registers = [v.emit_load(builder, keys, start) for start in starts]
        for level in range(1, size.bit_length()):
            _exchange(builder, registers, (1 << level) - 1)
            for step in reversed(range(level - 1)):
                _exchange(builder, registers, 1 << step)
        for start, register in zip(starts, registers, strict=True):
            v.emit_store(builder, keys, start, register)

    return v.instruction(lambda keys: "none")(sort)


_sort_small, _sort_large = _network(SMALL), _network(LARGE)


@helper
def sort_keys(source: Pointer, size: int, flip: int, bias: int, out: Pointer) -> int:
    """Sort the keys of `size` <= LARGE elements into `out`; return the size with padding."""
    flips, biases = v.splat(source, flip), v.splat(source, bias)
    padded = SMALL if size <= SMALL else LARGE
    for index in range(0, padded, v.lanes(source)):
        if size == padded:
            v.store(out, index, keyed(v.load(source, index), flips, biases))
        else:
            v.store(out, index, keys_or_padding(source, index, size, flips, biases))
    if padded == SMALL:
        _sort_small(out)
    else:
        _sort_large(out)
    return padded


@inlined
def sorted_key(keys: Pointer, padded: int, rank: int) -> int:
    """The key at `rank` of what `sort_keys` wrote."""
    width = v.lanes(keys)
    lane = rank // (SMALL // width) if padded == SMALL else rank // (LARGE // width)
    key: int = keys[(rank * width & (padded - 1)) + lane]
    return key
