"""The percentile kernels on one thread, beside the best NumPy recipe.

python -m benchmarks.kernels [WORD ...] runs the workloads whose names hold any of the words.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np

import daskproc as dp
from benchmarks.harness import hardware, print_row, race
from benchmarks.recipes import Array, recipes_for
from daskproc.backends.simd.target import target

REPEATS = 15
FIVE = (0, 25, 50, 75, 100)
Maker = Callable[[np.random.Generator, tuple[int, ...]], Array]


def normal(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return rng.standard_normal(shape, np.float32)


def with_nan(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return np.where(rng.random(shape, np.float32) < 0.05, np.nan, normal(rng, shape))


def visibilities(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return normal(rng, shape) + 1j * normal(rng, shape)


def counts(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return (30000 + 4000 * normal(rng, shape)).astype(np.uint16)


@dataclass(frozen=True)
class Workload:
    name: str
    shape: tuple[int, ...]
    make: Maker
    goal: float  # times the best recipe, with AVX-512; AVX2 is held to 60% of it
    q: tuple[float, ...] = FIVE
    method: str = "lower"  # or "linear", or "median" over the first axis
    skip_nan: bool = False

    def ours(self, data: Array) -> Array:
        if self.method == "median":
            return dp.median(data, axis=0)
        function = dp.nanpercentile if self.skip_nan else dp.percentile
        return function(data, self.q, tuple(range(1, data.ndim)), method=self.method)

    def numpy(self, data: Array) -> Array:
        data = np.abs(data) if data.dtype.kind == "c" else data
        if self.method == "median":
            return np.median(data, axis=0)
        function: Any = np.nanpercentile if self.skip_nan else np.percentile
        return function(data, self.q, tuple(range(1, data.ndim)), method=self.method)

    def recipes(self, data: Array) -> dict[str, Callable[[], Array]]:
        """The peers. They only select; interpolating is left off their clock."""
        slices = data.reshape(len(data), -1)
        return recipes_for(
            slices.T if self.method == "median" else slices, self.ranks, self.skip_nan
        )

    def ranks(self, count: Any) -> Array:
        q = (50,) if self.method == "median" else self.q
        index = np.multiply.outer(np.asarray(count) - 1, np.array(q) / 100)
        ends = [np.floor(index)] if self.method == "lower" else [np.floor(index), np.ceil(index)]
        return np.concatenate(ends, axis=-1).astype(int)


ROWS, FRAMES, STACK = (4096, 4096), (16, 2048, 2048), (41, 1024, 1024)
WORKLOADS = [
    Workload("float32 rows", ROWS, normal, 4),
    Workload("float32 rows", (5000, 3001), normal, 4),
    Workload("float32 rows, 5% NaN ignored", ROWS, with_nan, 6, skip_nan=True),
    Workload("complex64 rows", ROWS, visibilities, 2.5),
    Workload("float32 short rows", (262144, 64), normal, 3),
    Workload("float32 short rows", (300000, 50), normal, 3),
    Workload("uint16 frames", FRAMES, counts, 6),
    Workload("uint16 frames", (12, 2160, 2560), counts, 6),
    Workload("float32 frames", FRAMES, normal, 6),
    Workload("float32 frames", (12, 2160, 2560), normal, 6),
    *(
        Workload(f"{name} stack median", shape, make, goal, method="median")
        for name, make, goal in (("uint16", counts, 20), ("float32", normal, 12))
        for shape in (STACK, (20, 1080, 1280), (100, 600, 701))
    ),
    Workload("float64 rows", ROWS, lambda rng, shape: rng.standard_normal(shape), 2),
    Workload("int32 rows", ROWS, lambda rng, shape: rng.integers(-(2**31), 2**31, shape, "i4"), 2),
    Workload("float32 rows, q=[1, 99] linear", ROWS, normal, 2, (1, 99), "linear"),
    Workload("float32 rows of 300", (56000, 300), normal, 2),
    Workload("constant rows", ROWS, lambda rng, shape: np.ones(shape, "f4"), 1.5),
    Workload("sorted rows", ROWS, lambda rng, shape: np.sort(normal(rng, shape)), 1.5),
    Workload("four-valued rows", ROWS, lambda rng, s: rng.integers(0, 4, s).astype("f4"), 1.5),
]


def best_recipe(workload: Workload) -> dict[str, Any]:
    data = workload.make(np.random.default_rng(0), workload.shape)
    recipes = workload.recipes(data)
    trial = race(recipes, repeats=1)
    best = min(trial, key=trial.__getitem__)
    return {"name": best, "recipe": data.size / race({best: recipes[best]}, REPEATS)[best] / 1e6}


def measure(workload: Workload) -> dict[str, Any]:
    """Millions of elements a second for each contender, once all are seen to agree."""
    data = workload.make(np.random.default_rng(0), workload.shape)
    recipes = workload.recipes(data)
    answers = []
    slow = race({"numpy": lambda: answers.append(workload.numpy(data))}, repeats=1)
    np.testing.assert_array_equal(workload.ours(data), answers[0])
    trial = race({name: lambda r=r: answers.append(r()) for name, r in recipes.items()}, repeats=1)
    for answer in answers[1:]:
        if workload.method == "lower":
            np.testing.assert_array_equal(answer, answers[0])
        else:
            lower, upper = np.split(answer, 2)
            expected = answers[0].reshape(lower.shape)
            assert ((lower <= expected) & (expected <= upper)).all()
    close = {name: recipes[name] for name in recipes if trial[name] < 2 * min(trial.values())}
    real = data.view(data.real.dtype)
    times = race({"daskproc": lambda: workload.ours(data), "floor": real.max, **close}, REPEATS)
    best = min(close, key=times.__getitem__)
    times.update(slow, recipe=times[best])
    return {"name": best, **{key: data.size / seconds / 1e6 for key, seconds in times.items()}}


def recipe_without_avx512(number: int) -> dict[str, Any]:
    """On some processors NumPy's AVX2 sort is the faster, and only a new process can choose it."""
    environment = {**os.environ, "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR"}
    command = [sys.executable, "-m", "benchmarks.kernels", "--json", str(number)]
    return json.loads(subprocess.check_output(command, env=environment))


def main(words: list[str]) -> None:
    if words[:1] == ["--json"]:
        print(json.dumps(best_recipe(WORKLOADS[int(words[1])])))
        return
    print(f"{hardware()}\nOne thread, millions of elements a second, best of {REPEATS}.\n")
    columns = ["Workload", "Shape", "daskproc", "Best recipe", "np.percentile", "Floor"]
    print_row([*columns, "Ratio", "Goal"], header=True)
    for number, workload in enumerate(WORKLOADS):
        if words and not any(word in workload.name for word in words):
            continue
        rates = peer = measure(workload)
        if target().has_masks:
            peer = max(rates, recipe_without_avx512(number), key=lambda found: found["recipe"])
        goal = workload.goal * (1 if target().has_masks else 0.6)
        print_row(
            [
                workload.name,
                " x ".join(map(str, workload.shape)),
                round(rates["daskproc"]),
                f"{peer['recipe']:.0f} ({peer['name']})",
                round(rates["numpy"]),
                round(rates["floor"]),
                f"{rates['daskproc'] / peer['recipe']:.1f}x",
                f"{goal:.1f}x",
            ]
        )


if __name__ == "__main__":
    with dask.config.set(num_workers=1):
        main(sys.argv[1:])
