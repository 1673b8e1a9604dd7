"""Changing pattern within a memory budget: time and peak memory as the scan grows.

Each job runs in a process of its own, and its answer is checked. The folder needs room for about
2.5 times the largest size.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dask
import h5py
import numpy as np
import psutil

import daskproc as dp
from benchmarks.harness import hardware, print_row

FRAME = (1080, 1280)
STORAGE = {"plain": {}, "gzip": {"compression": "gzip", "compression_opts": 1, "shuffle": True}}
# Each job's storage, and the patterns that it goes through.
JOBS = {
    "plain": ("plain", ["sinogram"]),
    "gzip": ("gzip", ["sinogram"]),
    "and-back": ("gzip", ["sinogram", "projection"]),
}
DISTINCT_FRAMES = 31
MIB = 1 << 20


def write_scan(path: Path, gibibytes: float, storage: str) -> np.ndarray:
    """Write noisy uint16 projections, and give the sum of each row of each.

    A few frames are compressed once and then repeated at random, which spares most of the wait.
    """
    rng = np.random.default_rng(0)
    count = max(DISTINCT_FRAMES, round(gibibytes * (1 << 30) / (2 * FRAME[0] * FRAME[1])))
    frames = rng.integers(2048, 2112, (DISTINCT_FRAMES, *FRAME), np.uint16)
    choice = rng.integers(DISTINCT_FRAMES, size=count)
    with h5py.File(path, "w") as file:
        options = {"dtype": np.uint16, "chunks": (1, *FRAME), **STORAGE[storage]}
        data = file.create_dataset("data", (count, *FRAME), **options)
        data[:DISTINCT_FRAMES] = frames
        stored = [data.id.read_direct_chunk((n, 0, 0))[1] for n in range(DISTINCT_FRAMES)]
        choice[:DISTINCT_FRAMES] = range(DISTINCT_FRAMES)
        for number in range(DISTINCT_FRAMES, count):
            data.id.write_direct_chunk((number, 0, 0), stored[choice[number]])
    return frames.sum(axis=2, dtype=np.uint32)[choice]


def forget(path: Path) -> None:
    """Drop a file from the page cache, which would hold a small scan but not a large one."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def turn_over(sinograms: np.ndarray) -> np.ndarray:
    """A step that needs whole sinograms, and costs next to nothing."""
    return sinograms[:, ::-1]


def row_sums(block: np.ndarray) -> np.ndarray:
    return block.sum(axis=2, dtype=np.uint32)


def resident_bytes() -> tuple[int, int]:
    """This process's memory now, and at its peak."""
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, `getrusage` starts from the parent's peak
        peak = int(status.read_text().split("VmHWM:")[1].split()[0]) << 10
    else:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return psutil.Process().memory_info().rss, peak


def sums_by(data: dp.Data, patterns: list[str]) -> tuple[np.ndarray, dp.Frames]:
    for pattern in patterns[:-1]:
        data = data.frames(pattern).map(turn_over)
    frames = data.frames(patterns[-1])
    return frames.array.map_blocks(row_sums, drop_axis=2, dtype=np.uint32).compute(), frames


def run_job(path: Path, job: str, scheduler: str, memory: str) -> None:
    """Print the job's figures as JSON. On a cluster, memory is that of the hungriest worker."""
    patterns = JOBS[job][1]
    dask.config.set({"temporary-directory": str(path.parent)})
    with dp.scheduler(scheduler, memory=memory) as client:

        def meter() -> list[tuple[int, int]]:
            return list(client.run(resident_bytes).values()) if client else [resident_bytes()]

        sums_by(dp.open(path)[:4, :4], patterns)  # so that the idle size has all code loaded
        idle = min(now for now, _ in meter())
        forget(path)
        started = time.perf_counter()
        sums, frames = sums_by(dp.open(path), patterns)
        seconds = time.perf_counter() - started
        peak = max(most for _, most in meter())
    np.save(path.with_name("sums.npy"), sums[::-1] if len(patterns) > 1 else sums)
    print(json.dumps([frames.plan.route, frames.plan.peak_bytes, seconds, idle, peak]))


def measure(path: Path, job: str, scheduler: str, memory: str, wanted: np.ndarray) -> list[object]:
    command = [sys.executable, "-m", "benchmarks.reslice", "--run", path, job, scheduler, memory]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True)
    np.testing.assert_array_equal(np.load(path.with_name("sums.npy")), wanted)
    route, planned, seconds, idle, peak = json.loads(done.stdout)
    gibibytes = wanted.size * FRAME[1] * 2 / (1 << 30)
    times = f"{seconds:.1f}", f"{seconds / gibibytes:.2f}"
    return [route, *times, planned // MIB, (peak - idle) // MIB, idle // MIB]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=float, default=[4, 16], help="in GiB")
    parser.add_argument("--memory", default="512MiB", help="daskproc.memory")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--schedulers", nargs="+", default=["threads", "local"])
    parser.add_argument("--folder", help="for the scan and scratch; not a RAM disk")
    parser.add_argument("--run", nargs=4, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.run:
        return run_job(Path(given.run[0]), *given.run[1:])
    print(f"{hardware()}; a budget of {given.memory}\n")
    header = "Job | GiB | Scheduler | Route | s | s/GiB | Planned MiB | Peak over idle | Idle"
    print_row(header.split(" | "), header=True)
    for storage in dict.fromkeys(JOBS[job][0] for job in given.jobs):
        for size in given.sizes:
            with tempfile.TemporaryDirectory(dir=given.folder) as folder:
                path = Path(folder, "scan.h5")
                wanted = write_scan(path, size, storage)
                for job in (job for job in given.jobs if JOBS[job][0] == storage):
                    for scheduler in given.schedulers:
                        figures = measure(path, job, scheduler, given.memory, wanted)
                        print_row([job, f"{size:g}", scheduler, *figures])


if __name__ == "__main__":
    main()
