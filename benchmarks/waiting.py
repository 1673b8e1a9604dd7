"""How long a user waits: for a new process, for a kernel, and for a call on a few values."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np

import daskproc as dp
from benchmarks.harness import hardware, print_row, race

JOB = "import numpy as np, {0} as lib; lib.percentile(np.random.rand(1_500_000), [25, 50, 75])"
# Prints the seconds of a first and a second call, and of a later one with the backend named.
CALLS = """
import time, numpy as np, daskproc as dp
rows = np.random.default_rng(0).random((2500, 4000), "f4")
for backend in ("auto", "auto", "numba"):
    started = time.process_time()
    dp.percentile(rows, [25, 50, 75], axis=1, backend=backend)
    print(time.process_time() - started)
"""


def run(*arguments: str, **settings: str) -> str:
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, env=os.environ | settings, text=True)


def on_a_new_install(*arguments: str) -> str:
    with tempfile.TemporaryDirectory() as empty:
        return run(*arguments, NUMBA_CACHE_DIR=empty)


def processes() -> None:
    commands = {
        "`daskproc --help`": partial(run, "-m", "daskproc", "--help"),
        "`import daskproc`": partial(run, "-c", "import daskproc"),
        "A percentile of 1.5 million values, by NumPy": partial(run, "-c", JOB.format("numpy")),
        "The same by daskproc": partial(run, "-c", JOB.format("daskproc")),
        "The same on a new install": partial(on_a_new_install, "-c", JOB.format("daskproc")),
    }
    print_row(["A new process", "Seconds"], header=True)
    for name, seconds in race(commands, repeats=3).items():
        print_row([name, f"{seconds:.2f}"])


def calls() -> None:
    print_row(["Quartiles of 10 million values, CPU ms", "First call", "Second", '"numba"'], True)
    for name, start in {"On a new install": on_a_new_install, "In a later process": run}.items():
        seconds = np.min([np.array(start("-c", CALLS).split(), float) for _ in range(3)], axis=0)
        print_row([name, *(f"{1e3 * taken:.0f}" for taken in seconds)])


def small_calls() -> None:
    rng = np.random.default_rng(0)
    same = [rng.random(100) for _ in range(1000)]
    groups = [rng.random(length) for length in rng.integers(10, 1000, 1000)]
    print_row(["Microseconds a call", "daskproc", "NumPy", "In times NumPy's"], header=True)
    for title, name, arrays, arguments in [
        ("`median` of 100 values", "median", same, ()),
        ("`nanmedian` of 100 values", "nanmedian", same, ()),
        ("Two percentiles of 100 values", "percentile", same, ([25, 75],)),
        ("`median` of 10 to 1000 values", "median", groups, ()),
    ]:

        def loop(function, arrays=arrays, arguments=arguments) -> list[np.ndarray]:
            return [function(array, *arguments) for array in arrays]

        loops = {library: partial(loop, getattr(library, name)) for library in (dp, np)}
        np.testing.assert_array_equal(loops[dp](), loops[np]())
        ours, numpys = race(loops, 9, time.thread_time).values()
        print_row([title, f"{1e3 * ours:.0f}", f"{1e3 * numpys:.0f}", f"{ours / numpys:.1f}"])


if __name__ == "__main__":
    print(hardware())
    for table in (processes, calls, small_calls):
        if table.__name__ in (sys.argv[1:] or [table.__name__]):
            print()
            table()
