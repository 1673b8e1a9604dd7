"""Shuffled 64 x 64 pairs from gzip scans, beside a loop, on two threads under 512 MiB."""

from __future__ import annotations

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import dask
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import daskproc as dp
from benchmarks.harness import hardware, peak_bytes, print_row

SCANS, SHAPE, SIDE, LOOPED_PATCHES = 4, (128, 1024, 1024), 64, 400
FIELDS = {"noisy": 100, "clean": 10_000}  # photons


def write_scan(path: Path) -> None:
    rng = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        for name, photons in FIELDS.items():
            images = file.create_dataset(
                name, SHAPE, "u2", chunks=(1, *SHAPE[1:]), compression=1, shuffle=True
            )
            noise = rng.poisson(photons, SHAPE[1:]).astype("u2")
            for frame in range(SHAPE[0]):
                images[frame] = np.roll(noise, frame)


def patches_of(scans: list[Path]):
    return dp.patches([{name: dp.open(scan, name) for name in FIELDS} for scan in scans], SIDE)


def ours(scans: list[Path], out: Path, count: int) -> tuple[float, int]:
    """Seconds, and the rise in memory, after a small run has loaded the libraries."""
    with dask.config.set({"num_workers": 2, "daskproc.memory": "512MiB"}):
        dp.write_records(out, patches_of(scans).random(9), mode="overwrite")
        started, patches = time.perf_counter(), patches_of(scans).random(count)
        peak = peak_bytes(lambda: dp.write_records(out, patches, mode="overwrite"))
    return time.perf_counter() - started, peak


def loop(scans: list[Path], out: Path) -> float:
    """Seconds for one record. MindRecord is written with our `Writer`, which beats MindSpore's."""
    files, rng, rows = list(map(h5py.File, scans)), np.random.default_rng(0), []
    datasets = [{name: file[name] for name in FIELDS} for file in files]
    started = time.perf_counter()
    for scan, frame, y, x in rng.integers(
        [SCANS, SHAPE[0], SHAPE[1] - SIDE, SHAPE[2] - SIDE], size=(LOOPED_PATCHES, 4)
    ):
        rows.append(
            {n: dataset[frame, y : y + SIDE, x : x + SIDE] for n, dataset in datasets[scan].items()}
        )
    if out.suffix == ".parquet":
        flat = {name: pa.array(np.ravel([row[name] for row in rows])) for name in FIELDS}
        lists = {
            n: pa.FixedSizeListArray.from_arrays(column, SIDE**2) for n, column in flat.items()
        }
        pq.write_table(pa.table(lists), out)
    else:
        with dp.records.Writer(out, mode="overwrite") as writer:
            writer.write(rows)
    return (time.perf_counter() - started) / LOOPED_PATCHES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="*", default=[20_000, 200_000])
    parser.add_argument("--formats", nargs="*", default=["mindrecord", "parquet"])
    parser.add_argument("--scans", type=Path, help="where to keep the scans for another run")
    options = parser.parse_args()
    print(f"{hardware()}\n")
    print_row(["Format", "Pairs", "daskproc", "The loop", "Speed-up", "Peak"], header=True)
    with tempfile.TemporaryDirectory() as folder:
        scans = [Path(options.scans or folder, f"pairs-{n}.h5") for n in range(SCANS)]
        for scan in scans:
            if not scan.exists():
                write_scan(scan)
        for suffix in options.formats:
            each = loop(scans, Path(folder, f"loop.{suffix}"))
            for count in options.counts:
                with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                    job = fresh.submit(ours, scans, Path(folder, f"set.{suffix}"), count)
                our_seconds, peak = job.result()
                times = (
                    f"{our_seconds:.1f} s",
                    f"{each * count:.0f} s",
                    f"{each * count / our_seconds:.0f}x",
                )
                print_row([suffix, f"{count:,}", *times, f"{peak >> 20} MiB"])


if __name__ == "__main__":
    main()
