"""Sorting networks and transposes on whole vectors, written out as straight-line code."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.simd import vector as v
from daskproc.backends.simd.keying import emit_keyed

Pairs = Iterator[tuple[int, int]]


def _merge(left: list[int], right: list[int]) -> Pairs:
    """Batcher's odd-even merge of two sorted runs of places, of any lengths."""
    if len(left) == len(right) == 1:
        yield left[0], right[0]
    elif left and right:
        # Splitting from the end of `left` keeps the merged order that of `left + right`.
        parity = len(left) % 2
        yield from _merge(left[parity::2], right[::2])
        yield from _merge(left[1 - parity :: 2], right[1::2])
        places = (left + right)[1 - parity :]
        yield from zip(places[::2], places[1::2], strict=False)


def _sort(places: list[int]) -> Pairs:
    if len(places) > 1:
        left, right = places[: len(places) // 2], places[len(places) // 2 :]
        yield from _sort(left)
        yield from _sort(right)
        yield from _merge(left, right)


@cache
def comparisons(size: int) -> NDArray[np.int64]:
    """The (lower place, higher place) steps of a network that sorts `size` places."""
    return np.array(list(_sort(list(range(size)))), np.int64).reshape(-1, 2)


def _as_needed(pairs: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Reorder a network's comparisons so that it finishes one place after another."""
    latest: dict[int, int] = {}
    needs: list[list[int]] = []
    done: dict[int, tuple[int, ...]] = {}
    for step, pair in enumerate(pairs):
        needs.append([latest[place] for place in pair if place in latest])
        latest |= dict.fromkeys(pair, step)

    def finish(step: int) -> None:
        if step not in done:
            for earlier in needs[step]:
                finish(earlier)
            done[step] = pairs[step]

    for place in sorted(latest):
        finish(latest[place])
    return list(done.values())


def _emit(builder: Any, runs: list[Any], size: int, pairs: Any) -> None:
    """Order each pair among `size` vectors behind each pointer of `runs`.

    A vector is loaded for its first pair and stored after its last, so that few are spilled.
    """
    width, pairs = v.vector_of(runs[0]).count, _as_needed([tuple(pair) for pair in pairs])
    places = [(run, v.I64(number * width)) for run in runs for number in range(size)]
    last = {place: step for step, pair in enumerate(pairs) for place in pair}
    held: dict[int, Any] = {}
    for step, pair in enumerate(pairs):
        given = (held.get(place) or v.emit_load(builder, *places[place]) for place in pair)
        for place, vector in zip(pair, v.emit_ordered(builder, *given), strict=True):
            held[place] = vector
            if last[place] == step:
                v.emit_store(builder, places[place][0], places[place][1], vector)


@v.instruction(lambda run, size: "none", constant=1)
def sort_run(builder: Any, run: Any, size: int) -> None:
    """Sort each lane of `size` vectors."""
    _emit(builder, [run], size, comparisons(size))


@v.instruction(lambda low, high, size: "none", constant=2)
def merge_runs(builder: Any, low: Any, high: Any, size: int) -> None:
    """Merge each lane of two sorted runs, leaving the smaller half in `low`."""
    _emit(builder, [low, high], size, _merge(list(range(size)), list(range(size, 2 * size))))


@v.instruction(lambda source, pitch, present, flip, bias, square: "none")
def transpose(
    builder: Any, source: Any, pitch: Any, present: Any, flip: Any, bias: Any, square: Any
) -> None:
    """Fill `square` with the keys in the `present` lanes of rows `pitch` apart, a row to a lane.

    It swaps ever smaller corners.
    """
    width = v.vector_of(square).count
    starts = [builder.mul(pitch, v.I64(row)) for row in range(width)]
    rows = [v.emit_load_masked(builder, source, start, present) for start in starts]
    for level in reversed(range(width.bit_length() - 1)):
        step = 1 << level
        upper = [width + lane - step if lane & step else lane for lane in range(width)]
        lower = [width + lane if lane & step else lane + step for lane in range(width)]
        for row in (row for row in range(width) if not row & step):
            both = rows[row], rows[row + step]
            rows[row] = v.shuffle(builder, *both, upper)
            rows[row + step] = v.shuffle(builder, *both, lower)
    for number, row in enumerate(rows):
        v.emit_store(builder, square, v.I64(number * width), emit_keyed(builder, row, flip, bias))
