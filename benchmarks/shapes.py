"""Awkward shapes, types and layouts on one thread. None may be slower than `np.percentile`.

python -m benchmarks.shapes prints the cases that come closest.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial

import dask
import numpy as np

import daskproc as dp
from benchmarks.harness import hardware, print_row, race

SIZE = 1 << 21
DTYPES = ("u1", "u2", "f2", "i4", "f4", ">f4", "i8", "f8")
LENGTHS = (2, 7, 100, 700, 10_000, SIZE // 3, SIZE)
QUERIES = {"median": 50, "quartiles": (0, 25, 50, 75, 100), "101 percentiles": range(101)}
SHOWN = 15


def layouts(values: np.ndarray) -> Iterator[tuple[str, np.ndarray, int]]:
    for length in LENGTHS:
        rows = values[: SIZE // length * length].reshape(-1, length)
        yield f"rows of {length}", rows, 1
        if length < SIZE:
            yield f"stack of {length}", rows.reshape(length, -1), 0
    yield "every other column", values.reshape(512, -1)[:, ::2], 1
    yield "middle axis", values.reshape(-1, 512, 4)[..., :3], 1
    yield "sorted rows", np.sort(values[:SIZE].reshape(512, -1)), 1
    yield "constant", np.ones(SIZE, values.dtype), 0


def main() -> None:
    rng, found = np.random.default_rng(0), []
    for dtype, (query, q) in itertools.product(DTYPES, QUERIES.items()):
        values = (rng.random(2 * SIZE) * (250 if dtype == "u1" else 60_000)).astype(dtype)
        for layout, array, axis in layouts(values):
            if np.size(q) > 10 * array.shape[axis]:  # the result would dwarf the input
                continue
            runs = {lib: partial(lib.percentile, array, q, axis) for lib in (dp, np)}
            np.testing.assert_allclose(runs[dp](), runs[np](), rtol=1e-6)
            seconds = race(runs, repeats=3)
            found.append((seconds[np] / seconds[dp], dtype, layout, query))
    found.sort()
    print(f"{hardware()}\n\n{len(found)} cases; the median is {found[len(found) // 2][0]:.1f}x.\n")
    print_row(["Times np.percentile", "Type", "Layout", "q"], header=True)
    for ratio, *case in found[:SHOWN]:
        print_row([f"{ratio:.2f}x", *case])


if __name__ == "__main__":
    with dask.config.set(num_workers=1):
        main()
