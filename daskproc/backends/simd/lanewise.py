"""Selection in many short slices at once, with a slice in each lane. The data plays no part in it.

A group of slices is copied to a *column*: one vector of keys for each position. Runs of up to 16
vectors are sorted in registers. A sorting network still sorts when its elements are runs and its
comparisons are merges, so a table of steps does the rest, and one kernel serves many lengths.
For a few ranks, the two halves of a column are never merged: any rank can be read from them.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.keys import key_dtype, key_map
from daskproc.backends.simd import networks
from daskproc.backends.simd import vector as v
from daskproc.backends.simd.compiler import aligned, compiled, inlined
from daskproc.backends.simd.keying import Lanes, Pointer, keyed, top_key, unkeyed

RUN = 16  # vectors; two runs fill AVX-512's registers. Each kernel is compiled with its own.
IS_STACK = False  # likewise
_FEW_RANKS = 12
_STRETCH_BYTES = 768  # of each frame at a time; memory is slower to give shorter pieces
_STAGED_BYTES = 512 << 10  # of columns, to stay in the second-level cache


class _Plan(NamedTuple):
    run: int
    depth: int  # vectors in a column, padding included
    steps: NDArray[np.int64]  # the offsets in a column of each two runs to merge
    columns: tuple[int, int]  # the shape of those that are staged together
    ahead: NDArray[np.int64]


def select(slices: NDArray[Any], ranks: NDArray[np.int64]) -> NDArray[Any]:
    """`Backend.select` for at least a vector's worth of slices. Rows have 32 or 64 bits."""
    key, (across, along) = key_dtype(slices.dtype), (n // slices.itemsize for n in slices.strides)
    halves = 2 if ranks.ndim == 1 and len(ranks) <= _FEW_RANKS else 1
    plan = _plan(*slices.shape, across, along, key.itemsize, halves)
    kernel = compiled(
        _select_lanewise,
        *(f"const {key}[:, :]", "int64", "int64", "const int64[:, :]"),
        *("const int64[:, ::1]", "const int64[:, ::1]", "int64", "int64"),
        *(f"{key}[:, ::1]", f"{key}[:, ::1]"),
        RUN=plan.run,
        IS_STACK=across == 1,
    )
    out = np.empty((ranks.shape[-1], len(slices)), key)
    kernel(
        slices.view(key), *key_map(slices.dtype), np.atleast_2d(ranks), plan.steps, plan.ahead,
        plan.depth, plan.depth // halves, aligned(plan.columns, key), out,
    )  # fmt: skip
    return out.view(slices.dtype).T


@lru_cache(32)
def _plan(count: int, length: int, across: int, along: int, itemsize: int, halves: int) -> _Plan:
    """For `count` slices that lie `across` elements apart, with their own `along` apart."""
    width, line = v.TARGET.vector_bytes // itemsize, 64 // itemsize
    runs = math.ceil(length / halves / RUN)
    run = 2 * math.ceil(length / halves / runs / 2)  # even, to halve the kernels to compile
    steps = np.vstack([networks.comparisons(runs) + half * runs for half in range(halves)])
    depth = halves * runs * run
    if across == 1:
        # A stack is read a stretch of each frame at a time. An odd pitch spreads over cache sets.
        pitch = depth | 1
        vectors = min(_STRETCH_BYTES, _STAGED_BYTES // pitch) // v.TARGET.vector_bytes
        groups = min(count // width, max(2, vectors))
        lines = np.add.outer(np.arange(length) * along, np.arange(0, groups * width, line))
    else:
        pitch, groups = depth + width, 1
        lines = np.add.outer(np.arange(width) * across, np.arange(0, length, line))
    # The cache lines of the next stretch. Asked for a few at a time, between the steps of the
    # sort, they arrive while it computes.
    turns = groups * (halves * runs + len(steps))
    lines += groups * width * across + line - 1  # a line's end, as stretches may straddle lines
    ahead = np.resize(lines, (turns, math.ceil(lines.size / turns)))
    return _Plan(run, depth, steps * run * width, (groups, pitch * width), ahead)


@inlined
def _fetch(source: Pointer, ahead: NDArray[np.int64], turn: int) -> int:
    offsets = v.advance(v.pointer_to(ahead), turn * ahead.shape[1])
    for line in range(ahead.shape[1]):
        v.prefetch(source, offsets[line])
    return turn + 1


@inlined
def _stage_stack(
    slices: NDArray[Any], first: int, flips: Lanes, biases: Lanes, columns: NDArray[Any]
) -> None:
    column = v.pointer_to(columns)
    width, (groups, pitch) = v.lanes(column), columns.shape
    frame, step = v.advance(v.pointer_to(slices), first), slices.strides[1] // slices.itemsize
    for position in range(slices.shape[1]):
        for group in range(groups):
            keys = keyed(v.load(frame, group * width), flips, biases)
            v.store(column, group * pitch + position * width, keys)
        frame = v.advance(frame, step)


@inlined
def _stage_rows(
    slices: NDArray[Any], first: int, flips: Lanes, biases: Lanes, columns: NDArray[Any]
) -> None:
    column, length = v.pointer_to(columns), slices.shape[1]
    width, step = v.lanes(column), slices.strides[0] // slices.itemsize
    rows = v.advance(v.pointer_to(slices), first * step)
    for position in range(0, length, width):
        square = v.advance(column, position * width)
        present = v.first_lanes(column, length - position)  # padding later replaces the others
        networks.transpose(v.advance(rows, position), step, present, flips, biases, square)


@inlined
def _rank_of_halves(column: Pointer, half: int, rank: int) -> Lanes:
    """Of all ways to take `rank + 1` keys from the fronts of two runs, the least greatest."""
    width = v.lanes(column)
    other = v.advance(column, half * width)
    best = v.splat(column, top_key(column))
    if rank < half:
        best = v.minimum(v.load(column, rank * width), v.load(other, rank * width))
    for taken in range(max(0, rank - half), min(half, rank)):
        last = v.maximum(v.load(column, taken * width), v.load(other, (rank - 1 - taken) * width))
        best = v.minimum(best, last)
    return best


def _select_lanewise(
    slices: NDArray[Any],
    flip: int,
    bias: int,
    ranks: NDArray[np.int64],
    steps: NDArray[np.int64],
    ahead: NDArray[np.int64],
    depth: int,
    half: int,
    columns: NDArray[Any],
    out: NDArray[Any],
) -> None:
    """Kernel: `out[k, i]` gets the element at `ranks[i, k]`, or at `ranks[0, k]` of every slice.

    A column has `depth` vectors with padding, which `steps` sort as parts of `half` vectors.
    """
    like = v.pointer_to(columns)
    width, (count, length) = v.lanes(like), slices.shape
    flips, biases, tops = v.splat(like, flip), v.splat(like, bias), v.splat(like, top_key(like))
    stretch = len(columns) * width
    for start in range(0, count, stretch):
        first = min(start, count - stretch)  # the last stretch overlaps the one before it
        if IS_STACK:
            _stage_stack(slices, first, flips, biases, columns)
        else:
            _stage_rows(slices, first, flips, biases, columns)
        source = v.advance(v.pointer_to(slices), first * (slices.strides[0] // slices.itemsize))
        turn = 0
        for group in range(len(columns)):
            column, at = v.advance(like, group * columns.shape[1]), first + group * width
            for position in range(length, depth):
                v.store(column, position * width, tops)
            for position in range(0, depth, RUN):
                turn = _fetch(source, ahead, turn)
                networks.sort_run(v.advance(column, position * width), RUN)
            for step in range(len(steps)):
                low, high = v.advance(column, steps[step, 0]), v.advance(column, steps[step, 1])
                turn = _fetch(source, ahead, turn)
                networks.merge_runs(low, high, RUN)
            for k in range(len(out)):
                target = v.advance(v.pointer_to(out), k * count + at)
                if half < depth:
                    keys = _rank_of_halves(column, half, ranks[0, k])
                elif len(ranks) == 1:
                    keys = v.load(column, ranks[0, k] * width)
                else:
                    for lane in range(width):
                        target[lane] = column[ranks[at + lane, k] * width + lane]
                    keys = v.load(target, 0)
                v.store(target, 0, unkeyed(keys, flips, biases))
