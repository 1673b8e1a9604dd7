"""Selection in many short slices at once, with a slice in each lane. No step depends on the data.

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
from daskproc.backends.simd import deviations, networks
from daskproc.backends.simd import vector as v
from daskproc.backends.simd.compiler import aligned, compiled, inlined
from daskproc.backends.simd.keying import Lanes, Pointer, keyed, top_key, unkeyed

# `compiled` replaces these constants in each variant of the kernel.
RUN = 16  # vectors; two runs fill AVX-512's registers
IS_STACK = IS_MAD = False
_FEW_RANKS = 12
_STRETCH_BYTES = 768  # of each frame at a time; shorter reads from memory are slower
# the columns that are staged together, which must fit the second-level cache
_STAGED_BYTES = 512 << 10


class _Plan(NamedTuple):
    run: int
    depth: int  # vectors in a column, padding included
    steps: NDArray[np.int64]  # for each merge, the offsets of its two runs in a column
    columns: tuple[int, int]  # the shape of the buffer of staged columns
    ahead: NDArray[np.int64]  # cache lines to fetch in each step: (frame or row) << 32 | offset


def fills(slices: NDArray[Any]) -> bool:
    """Whether there is a slice for each lane."""
    return len(slices) * slices.itemsize >= v.TARGET.vector_bytes


def select(
    slices: NDArray[Any], ranks: NDArray[np.int64], members: NDArray[np.intp] | None = None
) -> NDArray[Any]:
    """`Backend.select` for slices that fill the lanes. Rows have 32 or 64 bits.

    Each row of `members` picks some frames of a stack, and gives results for all pixels in turn.
    """
    halves = 2 if ranks.ndim == 1 and len(ranks) <= _FEW_RANKS else 1
    return _run(slices, np.atleast_2d(ranks), members, halves, False).T


def mad(slices: NDArray[Any]) -> NDArray[Any]:
    """`backends.robust.mad` of such slices of float32 or float64, which need not be sorted."""
    return _run(slices, np.zeros((1, 1), np.int64), None, 1, True).ravel()


def _run(
    slices: NDArray[Any],
    ranks: NDArray[np.int64],
    members: NDArray[np.intp] | None,
    halves: int,
    is_mad: bool,
) -> NDArray[Any]:
    key, (across, along) = key_dtype(slices.dtype), (n // slices.itemsize for n in slices.strides)
    members = np.arange(slices.shape[1])[None] if members is None else members
    plan = _plan(len(slices), members.shape[1], across == 1, key.itemsize, halves)
    rows = np.arange(v.TARGET.vector_bytes // key.itemsize)[None]
    kernel = compiled(
        _select_lanewise,
        *(f"const {key}[:, :]", "const int64[:, ::1]", *("int64",) * 3, "const int64[:, :]"),
        *("const int64[:, ::1]", "const int64[:, ::1]", "int64", "int64"),
        *(f"{key}[:, ::1]", f"{key}[:, ::1]"),
        RUN=plan.run,
        IS_STACK=across == 1,
        IS_MAD=is_mad,
    )
    out = np.empty((ranks.shape[1], len(members) * len(slices)), key)
    kernel(
        slices.view(key), np.multiply(members, along, order="C") if across == 1 else rows * across,
        members.shape[1], *key_map(slices.dtype), ranks, plan.steps, plan.ahead, plan.depth,
        plan.depth // halves, aligned(plan.columns, key), out,
    )  # fmt: skip
    return out.view(slices.dtype)


@lru_cache(32)
def _plan(count: int, length: int, is_stack: bool, itemsize: int, halves: int) -> _Plan:
    width, line = v.TARGET.vector_bytes // itemsize, 64 // itemsize
    runs = math.ceil(length / halves / RUN)
    # Only even lengths are used, which halves the number of kernels to compile.
    run = 2 * math.ceil(length / halves / runs / 2)
    steps = np.vstack([networks.comparisons(runs) + half * runs for half in range(halves)])
    depth = halves * runs * run
    if is_stack:
        # A stack is read one stretch of each frame at a time. An odd pitch spreads the columns over
        # the sets of the cache.
        pitch = depth | 1
        vectors = min(_STRETCH_BYTES, _STAGED_BYTES // pitch) // v.TARGET.vector_bytes
        groups = min(count // width, max(2, vectors))
        lines = np.add.outer(np.arange(length) << 32, np.arange(0, groups * width, line))
    else:
        pitch, groups = depth + width, 1
        lines = np.add.outer(np.arange(width) << 32, np.arange(0, length, line))
    # The kernel asks for a few cache lines of the next stretch before each step of the sort, so
    # that they arrive while it computes.
    fetches = groups * (halves * runs + len(steps))
    lines += line - 1  # point to the end of each cache line, since a stretch may straddle lines
    ahead = np.resize(lines, (fetches, math.ceil(lines.size / fetches)))
    return _Plan(run, depth, steps * run * width, (groups, pitch * width), ahead)


@inlined
def _fetch(coming: Pointer, starts: Pointer, ahead: NDArray[np.int64], fetched: int) -> int:
    lines = v.advance(v.pointer_to(ahead), fetched * ahead.shape[1])
    for line in range(ahead.shape[1]):
        v.prefetch(coming, starts[lines[line] >> 32] + (lines[line] & 0xFFFFFFFF))
    return fetched + 1


@inlined
def _stage_stack(
    source: Pointer, starts: Pointer, length: int, flips: Lanes, biases: Lanes, columns: Any
) -> None:
    column = v.pointer_to(columns)
    width, (groups, pitch) = v.lanes(column), columns.shape
    for position in range(length):
        frame = v.advance(source, starts[position])
        for group in range(groups):
            keys = keyed(v.load(frame, group * width), flips, biases)
            v.store(column, group * pitch + position * width, keys)


@inlined
def _stage_rows(
    rows: Pointer, step: int, length: int, flips: Lanes, biases: Lanes, column: Pointer
) -> None:
    for position in range(0, length, v.lanes(column)):
        square = v.advance(column, position * v.lanes(column))
        present = v.first_lanes(column, length - position)  # padding later replaces the others
        networks.transpose(v.advance(rows, position), step, present, flips, biases, square)


@inlined
def _rank_of_halves(column: Pointer, half: int, rank: int) -> Lanes:
    """The key at `rank` of two sorted runs together.

    Each way to take `rank + 1` keys from the fronts of the runs has a greatest key. The answer is
    the least of those.
    """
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
    starts: NDArray[np.int64],
    length: int,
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

    `starts` has the offsets of the `length` frames of each stack, or of a vector's worth of rows.
    A column has `depth` vectors with padding, which `steps` sort as parts of `half` vectors.
    """
    like, count, across = v.pointer_to(columns), len(slices), slices.strides[0] // slices.itemsize
    flips, biases, tops = v.splat(like, flip), v.splat(like, bias), v.splat(like, top_key(like))
    width = v.lanes(like)
    stretch = len(columns) * width
    stack = start = 0
    while stack < len(starts):
        first = min(start, count - stretch)  # the last stretch overlaps the one before it
        source, done = v.advance(v.pointer_to(slices), first * across), stack * count + first
        if IS_STACK:
            _stage_stack(source, v.pointer_to(starts[stack]), length, flips, biases, columns)
        else:
            _stage_rows(source, across, length, flips, biases, like)
        stack, start = (stack, start + stretch) if start + stretch < count else (stack + 1, 0)
        coming = v.advance(v.pointer_to(slices), start * across)
        coming_starts, fetched = v.pointer_to(starts[min(stack, len(starts) - 1)]), 0
        for group in range(len(columns)):
            column, at = v.advance(like, group * columns.shape[1]), done + group * width
            for position in range(length, depth):
                v.store(column, position * width, tops)
            for position in range(0, depth, RUN):
                fetched = _fetch(coming, coming_starts, ahead, fetched)
                networks.sort_run(v.advance(column, position * width), RUN)
            for step in range(len(steps)):
                low, high = v.advance(column, steps[step, 0]), v.advance(column, steps[step, 1])
                fetched = _fetch(coming, coming_starts, ahead, fetched)
                networks.merge_runs(low, high, RUN)
            if IS_MAD:
                for position in range(0, length * width, width):
                    v.store(column, position, unkeyed(v.load(column, position), flips, biases))
                v.store(v.pointer_to(out), at, deviations.mad(column, length))
                continue
            for k in range(len(out)):
                target = v.advance(v.pointer_to(out), k * out.shape[1] + at)
                if half < depth:
                    keys = _rank_of_halves(column, half, ranks[0, k])
                elif len(ranks) == 1:
                    keys = v.load(column, ranks[0, k] * width)
                else:
                    for lane in range(width):
                        target[lane] = column[ranks[at + lane, k] * width + lane]
                    keys = v.load(target, 0)
                v.store(target, 0, unkeyed(keys, flips, biases))
