"""Kills, write errors and flipped bits, over every format of `dp.save`.

    python -m benchmarks.faults_saving [--trials N] [--seed N]

A save survives a kill or a write error if its path opens as the old or the new array, and a rerun
leaves only the output. A flipped bit is survived if reading raises a `DaskprocError`, or gives just
what was saved, as it does for a bit of padding. Each trial runs in a forked process.
"""

from __future__ import annotations

import argparse
import errno
import itertools
import os
import random
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import dask
import numpy as np
import psutil

import daskproc as dp

NAMES = ("out.nxs", "out.zarr", "out.tif", "out/")
KINDS = ("SIGKILL", "SIGINT", "write error", "size limit", "flipped bit")
SETTINGS = {"scheduler": "synchronous", "daskproc.memory": "40kB"}  # for several chunks
_EVENTS = ("open", "os.rename", "os.link", "os.mkdir", "os.remove", "os.rmdir", "os.truncate")
_CALLS = ("pwritev", "fsync")  # which have no audit event
_SECONDS = 60  # a trial that takes longer hangs


def sample(seed: int) -> dp.Data:
    values = np.random.default_rng(seed).integers(0, 4000, (5, 32, 48), "u2")
    return dp.from_array(values, dims=("angle", "y", "x"), coords={"angle": np.arange(5.0) + seed})


def is_same(found: dp.Data, wanted: dp.Data) -> bool:
    def facts(data: dp.Data) -> Any:
        coords = {name: values.tolist() for name, values in data.coords.items()}
        return data.dims, data.dtype, data.patterns, coords, data.compute().tolist()

    return facts(found) == facts(wanted)


def forked(work: Callable[[], int]) -> int:
    """The exit code of `work` in a process of its own, or the negated signal that ended it."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    code = 255
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.alarm(_SECONDS)
        code = work()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


def at_each_step(folder: str, action: Callable[[], None]) -> None:
    """From now on, call `action` before each write, and each use of a name in `folder`."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and folder in str(arguments[0]):
            action()

    def preceded(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: action() or function(*arguments)

    sys.addaudithook(hook)
    for name in _CALLS:
        setattr(os, name, preceded(getattr(os, name)))


def strike(kind: str) -> None:
    if kind == "write error":
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if kind == "SIGKILL":  # as a batch system does: no process of the job is left to tidy up
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
    signal.raise_signal(getattr(signal, kind))


def troubled_save(path: str, kind: str, step: int) -> int:
    """Replace the output, with a fault at one step. Return 0 if that ends in a permitted way."""
    steps = itertools.count()
    if kind == "size limit":
        import resource  # which Windows lacks; its tests use the rest of this module

        resource.setrlimit(resource.RLIMIT_FSIZE, (step, step))
    else:
        folder = os.path.dirname(path.rstrip("/"))
        at_each_step(folder, lambda: strike(kind) if next(steps) == step else None)
    expected = KeyboardInterrupt if kind == "SIGINT" else dp.DaskprocError
    try:
        dp.save(sample(2), path, overwrite=True)
    except expected:
        return 0
    return 0 if is_same(dp.open(path), sample(2)) else 1


@cache
def step_count(name: str) -> int:
    def count() -> int:
        steps = itertools.count()
        at_each_step(folder, lambda: next(steps) and None)
        dp.save(sample(2), f"{folder}/{name}", overwrite=True)
        return min(next(steps), 254)

    with tempfile.TemporaryDirectory() as folder:
        dp.save(sample(1), f"{folder}/{name}")
        dp.open(f"{folder}/{name}").compute()  # so that no trial has to import a reader
        return forked(count)


def survives_fault(folder: str, name: str, kind: str, step: int) -> bool:
    path = f"{folder}/{name}"
    dp.save(sample(1), path)
    if forked(lambda: troubled_save(path, kind, step)) not in (0, -signal.SIGKILL):
        return False
    try:
        found = dp.open(path)
        is_whole = is_same(found, sample(1)) or is_same(found, sample(2))
        dp.save(sample(3), path, overwrite=True)
    except dp.DaskprocError:
        traceback.print_exc()
        return False
    for _ in range(100):  # a process that removes a folder may outlive an interrupted job
        if is_tidy := os.listdir(folder) == [name.rstrip("/")]:
            break
        time.sleep(0.01)
    return is_whole and is_tidy and is_same(dp.open(path), sample(3))


def flip(file: Path, bit: int) -> None:
    contents = bytearray(file.read_bytes())
    contents[bit // 8] ^= 1 << bit % 8
    file.write_bytes(contents)


def read_damaged(path: Path, wanted: dp.Data) -> int:
    """0 for an error, 1 for the right data, and 2 for other data."""
    warnings.simplefilter("ignore")
    try:
        return 1 if is_same(dp.open(path), wanted) else 2
    except dp.DaskprocError:
        return 0


def survives_flip(folder: str, name: str, chance: random.Random) -> tuple[bool, bool]:
    """Flip a bit, and return whether that is survived, and whether by an error.

    Half of the flipped bits are near the metadata.
    """
    path = dp.save(sample(1), f"{folder}/{name}")
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    file, end = chance.choice(files), None
    if chance.random() < 0.5:
        file, end = files[-1 if name == "out.zarr" else 0], 8 * 1024
    size = 8 * file.stat().st_size
    flip(file, chance.randrange(min(size, end or size)))
    code = forked(lambda: read_damaged(path, sample(1)))
    return code in (0, 1), code == 0


def run(trials: int, seed: int) -> tuple[Counter[Any], Counter[Any], int]:
    """Count the trials and the survivals for each kind and format, and the flipped bits that
    raised.
    """
    chance, raised = random.Random(seed), 0
    tried: Counter[Any] = Counter()
    survived: Counter[Any] = Counter()
    with dask.config.set(SETTINGS):
        for key in itertools.islice(itertools.cycle(itertools.product(KINDS, NAMES)), trials):
            kind, name = key
            steps = step_count(name)
            with tempfile.TemporaryDirectory() as folder:
                if kind == "flipped bit":
                    is_well, by_error = survives_flip(folder, name, chance)
                    raised += by_error
                else:
                    limit = 3000 if name in ("out.zarr", "out/") else 15_000
                    step = chance.randrange(limit if kind == "size limit" else steps)
                    is_well = survives_fault(os.path.realpath(folder), name, kind, step)
            tried[key] += 1
            survived[key] += is_well
    return tried, survived, raised


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    tried, survived, raised = run(options.trials, options.seed)
    print(f"| Survived of tried | {' | '.join(NAMES)} |\n|---|{'---|' * len(NAMES)}")
    for kind in KINDS:
        counts = (f"{survived[kind, name]} of {tried[kind, name]}" for name in NAMES)
        print(f"| {kind} | {' | '.join(counts)} |")
    print(f"Tried {tried.total()}, survived {survived.total()}; {raised} flipped bits raised.")
    sys.exit(tried != survived)


if __name__ == "__main__":
    main()
