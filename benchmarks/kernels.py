"""The percentile kernels on one thread and with default settings, beside the best NumPy recipe.

python -m benchmarks.kernels [WORD ...] runs the workloads whose names hold any of the words.
Times are the CPU time of the process, so other work on the machine counts for little.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import dask
import numpy as np

import daskproc as dp
from benchmarks import harness
from benchmarks.harness import hardware, print_row
from benchmarks.recipes import Array, by_polars, recipes_for
from daskproc.backends.simd.target import target

REPEATS = int(os.environ.get("REPEATS", 9))
FIVE = (0, 25, 50, 75, 100)
Maker = Callable[[np.random.Generator, tuple[int, ...]], Array]
race = partial(harness.race, clock=time.process_time)


def normal(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return rng.standard_normal(shape, np.float32)


def with_nan(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return np.where(rng.random(shape, np.float32) < 0.05, np.nan, normal(rng, shape))


def visibilities(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return normal(rng, shape) + 1j * normal(rng, shape)


def counts(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return (30000 + 4000 * normal(rng, shape)).astype(np.uint16)


def darks(dtype: str) -> Maker:
    return lambda rng, shape: np.rint(120 + 6 * normal(rng, shape)).astype(dtype)


def photons(dtype: str) -> Maker:
    return lambda rng, shape: rng.poisson(0.3, shape).astype(dtype)


def any_bytes(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return rng.integers(0, 256, shape, np.uint8)


@dataclass(frozen=True)
class Workload:
    name: str
    shape: tuple[int, ...]
    make: Maker
    q: tuple[float, ...] = FIVE
    method: str = "lower"  # or "linear", or "median" over the first axis
    skip_nan: bool = False

    def ours(self, data: Array) -> Array:
        if self.method == "median":
            return dp.median(data, axis=0)
        function = dp.nanpercentile if self.skip_nan else dp.percentile
        axes = tuple(range(1, data.ndim))
        return function(data, self.q, axes, method=self.method)

    def numpy(self, data: Array) -> Array:
        data = np.abs(data) if data.dtype.kind == "c" else data
        if self.method == "median":
            return np.median(data, axis=0)
        function: Any = np.nanpercentile if self.skip_nan else np.percentile
        return function(data, self.q, tuple(range(1, data.ndim)), method=self.method)

    def recipes(self, data: Array) -> dict[str, Callable[[], Array]]:
        """The peers. They only select; interpolating is left off their clock."""
        slices = data.reshape(len(data), -1)
        slices = slices.T if self.method == "median" else slices
        recipes = recipes_for(slices, self.ranks, self.skip_nan)
        if len(slices) == 1 and find_spec("polars"):
            recipes["Polars"] = partial(by_polars, slices[0], self.q)
        return recipes

    def ranks(self, count: Any) -> Array:
        q = (50,) if self.method == "median" else self.q
        index = np.multiply.outer(np.asarray(count) - 1, np.array(q) / 100)
        ends = [np.floor(index)] if self.method == "lower" else [np.floor(index), np.ceil(index)]
        return np.concatenate(ends, axis=-1).astype(int)


ROWS, FRAMES = (4096, 4096), (8, 2048, 2048)
STACKS = (20, 1080, 1280), (41, 1024, 1024), (100, 600, 701), (900, 64, 640)
WORKLOADS = [
    Workload("float32 rows", ROWS, normal),
    Workload("float32 rows", (5000, 3001), normal),
    Workload("float32 rows, 5% NaN ignored", ROWS, with_nan, skip_nan=True),
    Workload("complex64 rows", ROWS, visibilities),
    Workload("float32 short rows", (262144, 64), normal),
    Workload("float32 short rows", (300000, 50), normal),
    Workload("float32 frames", FRAMES, normal),
    Workload("float32, one median", (1, 50_000_000), normal, (50,)),
    Workload("uint16 frames", FRAMES, counts),
    Workload("uint16 frames", (6, 2160, 2560), counts),
    Workload("uint8 frames", FRAMES, any_bytes),
    *(
        Workload(f"{dtype} frames, {name}", FRAMES, make(dtype))
        for name, make in (("120 ± 6", darks), ("Poisson 0.3", photons))
        for dtype in ("uint8", "uint16", "uint32", "float32")
    ),
    Workload("uint16 rows", (6000, 2560), counts),
    Workload("uint16 rows, 120 ± 6", (6000, 2560), darks("uint16")),
    Workload("uint16 rows, Poisson 0.3", (6000, 2560), photons("uint16")),
    Workload("float32 rows, Poisson 0.3", ROWS, photons("float32")),
    *(
        Workload(f"{name} stack median of {shape[0]}", shape, make, method="median")
        for name, make in (("uint16", counts), ("float32", normal))
        for shape in STACKS
    ),
    Workload("uint16 stack median, 120 ± 6", STACKS[2], darks("uint16"), method="median"),
    Workload("uint16 stack median, Poisson 0.3", STACKS[3], photons("uint16"), method="median"),
    Workload("float64 rows", ROWS, lambda rng, shape: rng.standard_normal(shape)),
    Workload("float32 rows, q=[1, 99] linear", ROWS, normal, (1, 99), "linear"),
    Workload("float32 rows of 300", (56000, 300), normal),
    Workload("constant rows", ROWS, lambda rng, shape: np.ones(shape, "f4")),
    Workload("sorted rows", ROWS, lambda rng, shape: np.sort(normal(rng, shape))),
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
    print_row([*columns, "Ratio", "Share of the floor"], header=True)
    for number, workload in enumerate(WORKLOADS):
        if words and not any(word in workload.name for word in words):
            continue
        rates = peer = measure(workload)
        if target().has_masks:
            peer = max(rates, recipe_without_avx512(number), key=lambda found: found["recipe"])
        print_row(
            [
                workload.name,
                " x ".join(map(str, workload.shape)),
                round(rates["daskproc"]),
                f"{peer['recipe']:.0f} ({peer['name']})",
                round(rates["numpy"]),
                round(rates["floor"]),
                f"{rates['daskproc'] / peer['recipe']:.1f}x",
                f"{rates['daskproc'] / rates['floor']:.0%}",
            ]
        )


if __name__ == "__main__":
    with dask.config.set(num_workers=1):
        main(sys.argv[1:])
