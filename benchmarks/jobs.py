"""Whole jobs through the library, on two threads, beside a plain loop and beside xarray."""

from __future__ import annotations

import argparse
import io
import os
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import dask
import dask.array as da
import h5py
import numpy as np
import psutil
import xarray as xr

import daskproc as dp
from benchmarks.harness import hardware, peak_bytes, print_row, race
from benchmarks.main_job import FRAME, SHARDS, write_scan
from daskproc.cli import daskproc

DIMS = ("angle", "y", "x")


def library(scan: Path, out: Path, count: int | None = None) -> None:
    """The README's job."""
    frames = dp.tomo.normalize(dp.tomo.open_scan(scan)).frames("projection")
    fields = {"image": frames, "quartiles": frames.percentile([25, 50, 75]).T}
    sampler = dp.samplers.Random(num_samples=count)
    dp.write_records(out / "train.mindrecord", fields, sampler=sampler, shards=SHARDS)


def command(scan: Path, out: Path) -> None:
    words = f"export {scan} {out}/train --normalize --sample random --shards {SHARDS}"
    with redirect_stdout(io.StringIO()) as unread, redirect_stderr(unread):
        daskproc.main(words.split(), standalone_mode=False)


def loop(scan: Path, out: Path) -> None:
    """Only reads, corrects, writes and flushes: no medians, quartiles, checksums or index."""
    with h5py.File(scan, rdcc_nbytes=0) as file, ThreadPoolExecutor(2) as pool:
        images, keys = file["entry/data/data"], file["entry/data/image_key"][:]
        flat, dark = (images[int(np.argmax(keys == key))].astype("f4") for key in (1, 2))
        beam, frames = flat - dark, np.flatnonzero(keys == 0)

        def write(number: int, ids: np.ndarray) -> None:
            with open(out / str(number), "wb") as shard:
                for frame in frames[ids]:
                    image = np.subtract(images[frame], dark)
                    shard.write(np.divide(image, beam, out=image))
                shard.flush()
                os.fsync(shard.fileno())

        shares = np.array_split(dp.samplers.Random().ids(len(frames)), SHARDS)
        with np.errstate(all="ignore"):
            list(pool.map(write, range(SHARDS), shares))


def ours(scan: Path, out: Path, formula) -> None:
    dp.save(formula(dp.open(scan), lambda data: data.bin(y=2, x=2)), out / "out.h5")


def xarrays(scan: Path, out: Path, formula) -> None:
    with h5py.File(scan, rdcc_nbytes=0) as file, h5py.File(out / "out.h5", "w") as target:
        data = xr.DataArray(da.from_array(file["entry/data/data"], (8, -1, -1)), dims=DIMS)
        result = formula(data, lambda data: data.coarsen(y=2, x=2).mean()).data
        result.store(target.create_dataset("entry/data/data", result.shape, result.dtype))
        target.flush()
        os.fsync(target.id.get_vfd_handle())


def attenuation(data, binned):
    dark, flat = data[0].astype("f4"), data[10].astype("f4")
    return binned(-np.log((data[40:] - dark) / (flat - dark)))


def residual(data, _):
    return data - data.median("angle")


def afresh(job, scan: Path, out: Path, *more):
    """Return a function that removes the job's output, which is not timed, and the job itself."""

    def tidy() -> None:
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()

    return tidy, lambda: job(scan, out, *more)


def exports(scan: Path, out: Path, repeats: int) -> None:
    best = race({job.__name__: afresh(job, scan, out) for job in (library, command, loop)}, repeats)
    for peer in ("command", "loop"):
        row(f"The README's export, beside the {peer}", best["library"], best[peer])
    tidy, sample = afresh(library, scan, out, len(dp.tomo.open_scan(scan).projections) // 10)
    tidy()
    before = psutil.Process().io_counters().read_chars
    sample()
    share = (psutil.Process().io_counters().read_chars - before) / scan.stat().st_size
    print_row(["A sample of a tenth", f"reads {share:.0%} of the file", "", ""])


def arithmetic(scan: Path, out: Path, repeats: int) -> None:
    for formula in (attenuation, residual):
        jobs = {job.__name__: afresh(job, scan, out, formula) for job in (ours, xarrays)}
        answers = []
        for tidy, job in jobs.values():
            tidy()
            answers.append(peak_bytes(job))
            with h5py.File(out / "out.h5") as file:
                answers.append(file["entry/data/data"][::37])
        np.testing.assert_allclose(answers[1], answers[3], 1e-5, 1e-6)
        best = race(jobs, repeats)
        peaks = f"{answers[0] >> 20} and {answers[2] >> 20} MiB"
        row(f"{formula.__name__.title()}, beside xarray ({peaks})", *best.values())


def masks(scan: Path, out: Path, repeats: int) -> None:
    """The peer is the same job without the mask."""
    data = dp.tomo.open_scan(scan).projections
    masked = data.where(np.random.default_rng(0).random(data.shape[1:]) > 0.05)
    for axis in (("y", "x"), "angle", None):
        jobs = {
            n: each.percentile([25, 50, 75], axis).compute for n, each in enumerate([masked, data])
        }
        row(f"Masked quartiles along {axis or 'all axes'}", *race(jobs, repeats).values())


def planning(scan: Path, out: Path, _: int) -> None:
    steps = {
        "sums": lambda data: data + 1,
        "maps": lambda data: data.frames("projection").map(abs, dtype="u2", shape=data.shape[1:]),
    }
    for name, step in steps.items():
        data, started = dp.open(scan), time.perf_counter()
        for _ in range(1000):
            data = step(data)
        dp.save(data, out / "unwritten.zarr", compute=False)
        print_row([f"Planning 1,000 {name}", f"{time.perf_counter() - started:.2f} s", "", ""])


def row(name: str, seconds: float, peer: float) -> None:
    print_row([name, f"{seconds:.2f} s", f"{peer:.2f} s", f"{peer / seconds:.2f}x"])


def main() -> None:
    parts = {part.__name__: part for part in (exports, arithmetic, masks, planning)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--gib", type=float, default=2, help="the size of the projections")
    parser.add_argument("--frame", type=int, nargs=2, default=FRAME, help="rows and columns")
    parser.add_argument("--scans", type=Path, help="where to keep the scan for another run")
    parser.add_argument("--out", type=Path, help="where to write, such as /dev/shm")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    count = round(options.gib * 2**30 / (2 * np.prod(options.frame)))
    print(f"{hardware()}\n{count} projections of {options.frame}, a budget of 512 MiB\n")
    print_row(["Job", "daskproc", "Peer", "Speed-up"], header=True)
    with (
        tempfile.TemporaryDirectory() as scans,
        tempfile.TemporaryDirectory(dir=options.out) as out,
        dask.config.set({"num_workers": 2, "daskproc.memory": "512MiB"}),
    ):
        if not (
            scan := Path(options.scans or scans, "plain-{}-{}x{}.nxs".format(count, *options.frame))
        ).exists():
            write_scan(scan, count, {}, tuple(options.frame))
        for name in options.parts:
            parts[name](scan, Path(out), options.repeats)


if __name__ == "__main__":
    main()
