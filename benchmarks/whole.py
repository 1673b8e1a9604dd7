"""Percentiles of whole arrays on two threads, and how long a user waits for the first one.

python -m benchmarks.whole [GIB ...] measures arrays of these sizes on disk (1 and 10 by default).
"""

from __future__ import annotations

import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import dask
import dask.array as da
import numpy as np

import daskproc as dp
from benchmarks.harness import hardware, print_row, race

Q = [1, 5, 25, 50, 75, 99]
CHUNK = 8 << 20  # float32 elements: 32 chunks to the GiB
BUDGET = "512MiB"


def drifting_chunk(number: int) -> np.ndarray:
    """The scale drifts from chunk to chunk, as a beam's does."""
    return np.random.default_rng(number).standard_normal(CHUNK, np.float32) * (1 + number % 32)


def in_memory() -> None:
    values = np.concatenate([drifting_chunk(number) for number in range(32)])
    array, exact = da.from_array(values, CHUNK, name=False), np.percentile(values, Q)
    contenders = {
        "daskproc": lambda: dp.percentile(array, Q).compute(),
        "da.percentile": lambda: da.percentile(array, Q).compute(),
    }
    print("\nSix percentiles of 1 GiB of float32, in 32 chunks in memory.\n")
    print_row(["", "Seconds", "Worst error of q = 1, 5, 25, 75, 99"], header=True)
    np.testing.assert_array_equal(contenders["daskproc"](), exact)
    times = race(contenders)
    for name, contender in contenders.items():
        error = np.delete(abs(contender() / exact - 1), Q.index(50)).max()  # the median is near 0
        print_row([name, f"{times[name]:.2f}", f"{error:.0%}"])
    print(f"\n{times['da.percentile'] / times['daskproc']:.1f}x\n")

    print_row(["NumPy input", "Two threads over one"], header=True)
    for name, shape, axis in [
        ("rows of 4096", (16384, 4096), 1),
        ("frames", (16, 2048, 2048), (1, 2)),
        ("stack", (64, 1024, 1024), 0),
        ("whole", (1 << 28,), None),
    ]:
        part = values[: np.prod(shape)].reshape(shape)

        def on(threads: int, array: np.ndarray = part, axis: object = axis) -> None:
            with dask.config.set(num_workers=threads):
                dp.percentile(array, [25, 50, 75], axis, method="lower")

        times = race({"one": lambda: on(1), "two": lambda: on(2)}, repeats=9)
        print_row([name, f"{times['one'] / times['two']:.1f}x"])


def on_disk(path: str) -> None:
    """In a process of its own, so that its peak memory is the job's."""
    data = dp.open(path)
    dp.percentile(da.ones(1 << 24, dtype=data.dtype, chunks=1 << 18), Q).compute()  # loads kernels
    idle = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = race({"job": lambda: dp.percentile(data, Q).compute()}, repeats=2)["job"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps([f"{seconds:.1f}", idle >> 10, peak >> 10]))


def from_files(sizes: list[int]) -> None:
    import h5py

    print(f"\nThe same of an HDF5 file in the page cache, under a budget of {BUDGET}.\n")
    print_row(["GiB", "Type", "Seconds", "Idle MiB", "Peak MiB"], header=True)
    for size in sizes:
        for dtype in map(np.dtype, ("uint16", "float32", "float64")):
            with tempfile.TemporaryDirectory() as folder:
                path, base = Path(folder, "data.h5"), abs(drifting_chunk(0))
                with h5py.File(path, "w") as file:
                    chunks = (size << 30) // (CHUNK * dtype.itemsize)
                    dataset = file.create_dataset("data", (chunks, CHUNK), dtype)
                    for number in range(chunks):
                        dataset[number] = (base * (100 + number)).astype(dtype)
                command = [sys.executable, "-m", "benchmarks.whole", "--file", str(path)]
                print_row([size, dtype, *json.loads(subprocess.check_output(command))])


if __name__ == "__main__":
    with dask.config.set({"num_workers": 2, "daskproc.memory": BUDGET}):
        if sys.argv[1:2] == ["--file"]:
            on_disk(sys.argv[2])
        else:
            print(hardware())
            # First, while this process is small: a child inherits its peak memory.
            from_files([int(size) for size in sys.argv[1:]] or [1, 10])
            in_memory()
