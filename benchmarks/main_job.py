"""`daskproc export --normalize --sample random` beside today's way, in time and peak memory.

Each runs in a process of its own, on all cores. "Job" leaves out starting Python and importing
Dask, h5py and MindSpore; "process" does not. The peer needs `make mindspore`.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dask
import h5py
import numpy as np

import daskproc as dp
from benchmarks.harness import hardware, print_row
from daskproc.tomo.phantom import lay_out, write_phantom

MINDSPORE = Path(__file__).parent.parent / ".venv-mindspore/bin/python"
STORAGE = {"plain": {}, "gzip": {"compression": "gzip", "compression_opts": 1, "shuffle": True}}
FRAME = (1080, 1280)
SHARDS = 4
DISTINCT_PROJECTIONS = 61
DASKPROC = "import dask.array, distributed, h5py, daskproc.cli; daskproc.cli.main()"
# A child inherits its parent's peak memory, so a small process is started in between.
METER = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def write_scan(path: Path, count: int, storage: dict[str, object], shape: tuple = FRAME) -> None:
    """A phantom whose projections repeat, which spares most of the wait for it."""
    short = path.with_suffix(".short")
    write_phantom(short, (DISTINCT_PROJECTIONS, *shape), **storage)
    with h5py.File(short) as source, h5py.File(path, "w") as file:
        keys, images = source["entry/data/image_key"][()], source["entry/data/data"]
        frames = [*np.flatnonzero(keys != 0), *np.resize(np.flatnonzero(keys == 0), count)]
        copy = lay_out(file, keys[frames], np.linspace(0, 180, len(frames)), shape, storage)
        for number, frame in enumerate(frames):
            copy.id.write_direct_chunk(
                (number, 0, 0), images.id.read_direct_chunk((frame, 0, 0))[1]
            )
    short.unlink()


def measure(command: list[object]) -> np.ndarray:
    """Seconds of the job, seconds of the process, and its peak resident MiB."""
    started = time.perf_counter()
    metered = [sys.executable, "-c", METER, *map(str, command)]
    done = subprocess.run(metered, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if done.returncode:
        sys.exit(done.stderr)
    *report, peak = done.stdout.splitlines()
    mebibytes = int(peak) / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    return np.array([json.loads("".join(report))["seconds"], seconds, mebibytes])


def contents(out: Path) -> dict[int, str]:
    """A digest of each frame's record. `FileWriter` deals records to shards in its own order."""
    return {
        int(record["frame"]): hashlib.sha1(
            b"".join(np.asarray(record[name]).tobytes() for name in ("image", "quartiles", "angle"))
        ).hexdigest()
        for record in dp.read_records(f"{out}0")
    }


def plain_write(path: Path, nbytes: int) -> float:
    block, started = os.urandom(8 << 20), time.perf_counter()
    with path.open("wb") as file:
        for _ in range(nbytes // len(block)):
            file.write(block)
        file.flush()
        os.fsync(file.fileno())
    seconds = time.perf_counter() - started
    path.unlink()
    return seconds


def compare(scan: Path, ids: np.ndarray, folder: Path, repeats: int) -> dict[str, np.ndarray]:
    out = folder / "out/train.mindrecord"
    np.save(folder / "ids.npy", ids)
    commands = {
        "daskproc": [
            *(sys.executable, "-c", DASKPROC, "export", scan, out, "--normalize", "--json"),
            *("--sample", "random", "--num-samples", len(ids), "--shards", SHARDS),
        ],
        "peer": [
            *(MINDSPORE, Path(__file__).with_name("main_job_peer.py")),
            *(Path(dask.__file__).parent.parent, scan, out, folder / "ids.npy", SHARDS),
        ],
    }
    runs, answers = {name: [] for name in commands}, {}
    for _ in range(repeats):
        for name, command in commands.items():
            out.parent.mkdir()
            runs[name].append(measure(command))
            if name not in answers:
                answers[name] = contents(out)
            shutil.rmtree(out.parent)
    if answers["daskproc"] != answers["peer"] or len(answers["peer"]) != len(ids):
        sys.exit("the two outputs differ")
    return {n: np.array([*np.min(r, 0)[:2], np.max(r, 0)[2]]) for n, r in runs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=float, default=1, help="the size of the projections")
    parser.add_argument("--share", type=float, default=1, help="how much of them to export")
    parser.add_argument("--storage", nargs="*", choices=STORAGE, default=list(STORAGE))
    parser.add_argument("--scans", type=Path, help="where to keep the scans for another run")
    parser.add_argument("--out", type=Path, help="where to write, such as /dev/shm")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    count = round(options.gib * 2**30 / (2 * np.prod(FRAME)))
    ids = dp.samplers.Random(num_samples=max(SHARDS, round(count * options.share))).ids(count)
    print(f"{hardware()}\n{len(ids)} of {count} projections of {FRAME}\n")
    columns = [f"{who} {what}" for who in ("Our", "Peer's") for what in ("job", "process", "MiB")]
    print_row(["Input", *columns, "Speed-up of the job", "A plain write"], header=True)
    for storage in options.storage:
        with (
            tempfile.TemporaryDirectory() as scans,
            tempfile.TemporaryDirectory(dir=options.out) as folder,
        ):
            scan = Path(options.scans or scans, f"{storage}-{count}.nxs")
            if not scan.exists():
                write_scan(scan, count, STORAGE[storage])
            best = compare(scan, ids, Path(folder), options.repeats)
            floor = plain_write(Path(folder, "plain"), len(ids) * 4 * int(np.prod(FRAME)))
        cells = [c for j, p, m in best.values() for c in (f"{j:.2f} s", f"{p:.2f} s", f"{m:.0f}")]
        ratio = best["peer"][0] / best["daskproc"][0]
        print_row([storage, *cells, f"{ratio:.1f}x", f"{floor:.2f} s"])


if __name__ == "__main__":
    main()
