"""The vector loops of the bracket kernel. Each reads `size` elements of `source`, once.

A bracket is an inclusive range of keys. The last, partial vector is padded with the top key, so a
bracket that reaches the top may count and keep a few extra; they change no rank. A buffer holds
`capacity` keys and has SLACK more. Past its capacity a pass drops keys but goes on counting.
Sources are shorter than 2**31, so that counts fit a lane.
"""

from __future__ import annotations

from daskproc.backends.simd import vector as v
from daskproc.backends.simd.compiler import helper, inlined
from daskproc.backends.simd.keying import Lanes, Pointer, keyed, keys_or_padding, top_key

_STRETCH = 4096  # elements between two checks of the buffers' capacity
SLACK = _STRETCH + 64
_PREFETCH = 4096  # elements
_GLANCE = 1024  # `is_constant` checks for a difference after each run of this many elements
_HAS_MASKS = v.TARGET.has_masks

Triple = tuple[int, int, int]


@inlined
def _sift(
    keys: Lanes, low: Lanes, high: Lanes, counts: Lanes, out: Pointer, end: int
) -> tuple[Lanes, int]:
    """Count the keys below one bracket, and append those inside it."""
    is_below = keys < low
    # With mask registers, the second comparison can use the inverse of the first at no cost.
    counts = v.tally(counts, ~is_below if _HAS_MASKS else is_below)
    return counts, v.compress(out, end, keys, ~is_below & ~(high < keys))


@inlined
def _below(counts: Lanes, sifted: int) -> int:
    """How many of `sifted` keys were below the bracket, given the counts from `_sift`."""
    total: int = v.lane_sum(counts)
    return sifted - total if _HAS_MASKS else total


@helper
def collect(
    source: Pointer,
    size: int,
    flip: int,
    bias: int,
    low: int,
    high: int,
    out: Pointer,
    capacity: int,
) -> tuple[int, int]:
    """Copy the keys in one bracket to `out`. Return how many are below it and inside it."""
    width = v.lanes(source)
    flips, biases = v.splat(source, flip), v.splat(source, bias)
    lows, highs = v.splat(source, low), v.splat(source, high)
    below, end, dropped = v.splat(source, 0), 0, 0
    index, whole = 0, size & -width
    while index < whole:
        stop = min(index + _STRETCH, whole)
        while index < stop:
            keys = keyed(v.load(source, index), flips, biases)
            below, end = _sift(keys, lows, highs, below, out, end)
            index += width
        dropped, end = dropped + max(end - capacity, 0), min(end, capacity)
    keys = keys_or_padding(source, whole, size, flips, biases)
    below, end = _sift(keys, lows, highs, below, out, end)
    return _below(below, whole + width), end + dropped


@helper
def collect_three(
    source: Pointer,
    size: int,
    flip: int,
    bias: int,
    lows: Triple,
    highs: Triple,
    out: Pointer,
    capacity: int,
) -> tuple[Triple, Triple, int, int]:
    """`collect` for three brackets, into buffers laid end to end, with the least and greatest key.

    Three is what fits AVX2's registers, and is what quartiles need. `size` is at least a vector.
    """
    width = v.lanes(source)
    flips, biases = v.splat(source, flip), v.splat(source, bias)
    low_a, low_b, low_c = v.splat(out, lows[0]), v.splat(out, lows[1]), v.splat(out, lows[2])
    high_a, high_b, high_c = v.splat(out, highs[0]), v.splat(out, highs[1]), v.splat(out, highs[2])
    out_b, out_c = v.advance(out, capacity + SLACK), v.advance(out, 2 * (capacity + SLACK))
    below_a = below_b = below_c = v.splat(out, 0)
    end_a = end_b = end_c = dropped_a = dropped_b = dropped_c = 0
    # The extremes start from the last whole vector, since the padding of the tail would be taken
    # for the greatest key.
    least = greatest = keyed(v.load(source, size - width), flips, biases)
    index, whole = 0, size & -width
    while index < whole:
        stop = min(index + _STRETCH, whole)
        while index < stop:
            v.prefetch(source, index + _PREFETCH)
            keys = keyed(v.load(source, index), flips, biases)
            least, greatest = v.minimum(least, keys), v.maximum(greatest, keys)
            below_a, end_a = _sift(keys, low_a, high_a, below_a, out, end_a)
            below_b, end_b = _sift(keys, low_b, high_b, below_b, out_b, end_b)
            below_c, end_c = _sift(keys, low_c, high_c, below_c, out_c, end_c)
            index += width
        dropped_a, end_a = dropped_a + max(end_a - capacity, 0), min(end_a, capacity)
        dropped_b, end_b = dropped_b + max(end_b - capacity, 0), min(end_b, capacity)
        dropped_c, end_c = dropped_c + max(end_c - capacity, 0), min(end_c, capacity)
    keys = keys_or_padding(source, whole, size, flips, biases)
    below_a, end_a = _sift(keys, low_a, high_a, below_a, out, end_a)
    below_b, end_b = _sift(keys, low_b, high_b, below_b, out_b, end_b)
    below_c, end_c = _sift(keys, low_c, high_c, below_c, out_c, end_c)
    sifted = whole + width
    below = _below(below_a, sifted), _below(below_b, sifted), _below(below_c, sifted)
    inside = end_a + dropped_a, end_b + dropped_b, end_c + dropped_c
    return below, inside, v.lane_min(least), v.lane_max(greatest)


@helper
def is_constant(source: Pointer, size: int) -> bool:
    """Whether all elements have the same bits. `size` is at least a vector."""
    width, first = v.lanes(source), v.splat(source, source[0])
    differences, whole = v.load(source, size - width) ^ first, size & -width
    for start in range(0, whole, _GLANCE):
        for index in range(start, min(start + _GLANCE, whole), width):
            v.prefetch(source, index + _PREFETCH)
            differences = differences | (v.load(source, index) ^ first)
        if v.lane_min(differences) or v.lane_max(differences):
            return False
    return True


@helper
def count_numbers(source: Pointer, size: int, flip: int, bias: int) -> tuple[int, int]:
    """How many floats are not NaN, and the greatest key among those."""
    width, top = v.lanes(source), top_key(source)
    flips, biases = v.splat(source, flip), v.splat(source, bias)
    first_nan = v.splat(source, top - 2 * bias + 1)
    whole = size & -width
    keys = keys_or_padding(source, whole, size, flips, biases)  # the top key is a NaN's
    count = v.tally(v.splat(source, 0), keys < first_nan)
    greatest = v.where(keys < first_nan, keys, v.splat(source, ~top))
    for index in range(0, whole, width):
        keys = keyed(v.load(source, index), flips, biases)
        is_number = keys < first_nan
        count = v.tally(count, is_number)
        greatest = v.where(is_number, v.maximum(greatest, keys), greatest)
    return v.lane_sum(count), v.lane_max(greatest)


@helper
def split(source: Pointer, size: int, flip: int, bias: int, pivot: int) -> Triple:
    """Count the keys up to `pivot`, and find the nearest key on each side of that threshold.

    `pivot` is below the top key, and `size` is at least a vector.
    """
    width, top = v.lanes(source), top_key(source)
    flips, biases = v.splat(source, flip), v.splat(source, bias)
    threshold = v.splat(source, pivot + 1)
    # With the threshold moved to the bottom of the range, the left side wraps round to the top: the
    # greatest shifted key is the last on the left, and the least is the first on the right.
    shift = v.splat(source, pivot - top)
    left = right = keyed(v.load(source, size - width), flips, biases) - shift
    index, whole = 0, size & -width
    count = v.tally(
        v.splat(source, 0), keys_or_padding(source, whole, size, flips, biases) < threshold
    )
    while index < whole:
        keys = keyed(v.load(source, index), flips, biases)
        count = v.tally(count, keys < threshold)
        left, right = v.maximum(left, keys - shift), v.minimum(right, keys - shift)
        index += width
    # The other lanes are spread first, so that the sums wrap at the keys' own width.
    last_left = v.lane_max(v.splat(source, v.lane_max(left)) + shift)
    first_right = v.lane_min(v.splat(source, v.lane_min(right)) + shift)
    return v.lane_sum(count), last_left, first_right
