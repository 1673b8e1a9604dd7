"""Timing that the benchmarks share."""

from __future__ import annotations

import os
import platform
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path


def race(contenders: Mapping[str, Callable[[], object]], repeats: int = 5) -> dict[str, float]:
    """The best time of each contender, in seconds. They take turns, so noise hits all alike."""
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(repeats):
        for name, contender in contenders.items():
            started = time.perf_counter()
            contender()
            best[name] = min(best[name], time.perf_counter() - started)
    return best


def hardware() -> str:
    from llvmlite.binding import get_host_cpu_name

    from daskproc.backends.simd.target import target

    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", "dask"))
    return (
        f"{models[0] if models else platform.machine()} ({get_host_cpu_name()}, {target().name}), "
        f"{os.cpu_count()} cores; Python {platform.python_version()}, {libraries}"
    )


def print_row(cells: Sequence[object], header: bool = False) -> None:
    """Print one row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    if header:
        print("|" + "---|" * len(cells))
