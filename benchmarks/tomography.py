"""Slices and a whole job beside TomoPy's gridrec, and stripes beside algotom, at real sizes.

gridrec is built from the folder `peers/gridrec` of DASKPROC_TEST_DATA, which needs g++.
"""

from __future__ import annotations

import argparse
import os
import runpy
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import dask
import numpy as np
from algotom.prep.removal import remove_all_stripe, remove_stripe_based_sorting

import daskproc as dp
from benchmarks.harness import hardware, print_row, race
from benchmarks.large_scan import ANGLES, PIPELINE, WIDTH, check_slices, made_scan, true_center

SINOGRAMS = [(900, 1024), (1800, 2048), (ANGLES, WIDTH)]
ROWS = 8  # for each call of gridrec, which makes two slices at once and shares its set-up

Gridrec = Callable[[np.ndarray, np.ndarray, float], np.ndarray]


def built_gridrec(folder: Path) -> Gridrec:
    if "DASKPROC_TEST_DATA" not in os.environ:
        raise SystemExit("set DASKPROC_TEST_DATA to the folder that holds peers/gridrec")
    peer = Path(os.environ["DASKPROC_TEST_DATA"], "peers", "gridrec")
    library = folder / "gridrec" / "libgridrec.so"
    if not library.exists():
        subprocess.run([peer / "build", library.parent], check=True)
    return partial(runpy.run_path(str(peer / "gridrec.py"))["gridrec"], library)


def sinograms_of(scan: Path) -> dp.Data:
    """The scan's attenuations in memory, with the axes (y, angle, x)."""
    clean = dp.tomo.normalize(dp.tomo.open_scan(scan), minus_log=True).transpose("y", "angle", "x")
    values = np.ascontiguousarray(clean.compute())
    return dp.from_array(values, dims=clean.dims, coords=clean.coords)


def report(job: str, peer: str, best: dict[str, float], count: int = 1) -> None:
    ours, theirs = best["ours"] / count, best["theirs"] / count
    print_row([job, f"{ours:.3g} s", f"{peer}: {theirs:.3g} s", f"{theirs / ours:.2f}x"])


def time_slices(data: dp.Data, gridrec: Gridrec, repeats: int) -> None:
    values, (rows, angles, width) = data.compute(), data.shape
    radians, center = np.radians(data.coords["angle"]), true_center(width)

    def ours() -> np.ndarray:
        return dp.tomo.reconstruct(data, center).compute(scheduler="sync")

    theirs = partial(gridrec, values, radians, center)
    # gridrec fills the corners too, and its slices lie a pixel apart from ours, so blur both.
    middle = slice(width // 4, 3 * width // 4)
    blurred = [
        dp.from_array(way()[0, middle, middle], dims=("z", "x")).bin(z=16, x=16).compute().ravel()
        for way in (ours, theirs)
    ]
    assert np.corrcoef(*blurred)[0, 1] > 0.99
    best = race({"ours": ours, "theirs": theirs}, repeats)
    report(f"A slice from {angles} x {width}, one core", "gridrec", best, rows)


def time_tilt(data: dp.Data, repeats: int) -> None:
    rows, _, width = data.shape
    ways = {
        name: partial(
            dp.tomo.reconstruct(data, true_center(width), tilt=tilt).compute, scheduler="sync"
        )
        for name, tilt in (("ours", 0.1), ("theirs", 0))
    }
    best = race(ways, repeats, time.process_time)
    report("A slice about a tilted axis, one core", "upright", best, rows)


def time_stripes(data: dp.Data, repeats: int) -> None:
    sinogram = data[0].compute()
    for method, peer in ("sorting", remove_stripe_based_sorting), ("all", remove_all_stripe):
        ours = partial(dp.tomo.remove_stripes(data[0], method=method).compute, scheduler="sync")
        theirs = partial(peer, sinogram)
        assert np.mean(np.abs(ours() - theirs()) < 1e-6) > 0.9999
        best = race({"ours": ours, "theirs": theirs}, repeats, time.process_time)
        report(f"Stripes of {ANGLES} x {WIDTH} by {method!r}, one core", "algotom", best)


def time_job(scan: Path, gridrec: Gridrec, repeats: int) -> None:
    """We read, correct, reconstruct and write. gridrec only reconstructs, from memory."""
    data = sinograms_of(scan)
    values, radians = data.compute(), np.radians(data.coords["angle"])

    def some_slices(start: int) -> None:
        gridrec(values[start : start + ROWS], radians, true_center(WIDTH))

    def theirs() -> None:
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(some_slices, range(0, len(values), ROWS)))

    with (
        tempfile.TemporaryDirectory() as out,
        dask.config.set({"num_workers": 2, "daskproc.memory": "2GiB"}),
    ):
        (pipeline := Path(out, "recon.yaml")).write_text(PIPELINE)
        ours = partial(dp.run, pipeline, scan, out, overwrite=True)
        best = race({"ours": ours, "theirs": theirs}, repeats)
        check_slices(Path(out, scan.stem, "slices"), (ANGLES, len(values), WIDTH))
    report(f"Raw {ANGLES} x {len(values)} x {WIDTH} to slices, two cores", "gridrec alone", best)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=96, help="of the whole job's scan")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["steps", "job"])
    parser.add_argument("--keep", type=Path, help="a folder that keeps gridrec and the scans")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        gridrec = built_gridrec(folder)
        print(f"{hardware()}\n")
        print_row(["Job", "daskproc", "Peer", "Speed-up"], header=True)
        if options.only != "job":
            for angles, width in SINOGRAMS:
                data = sinograms_of(made_scan(folder, (angles, ROWS, width)))
                time_slices(data, gridrec, options.repeats)
            time_tilt(data, options.repeats)
            time_stripes(data, options.repeats)
        if options.only != "steps":
            time_job(made_scan(folder, (ANGLES, options.rows, WIDTH)), gridrec, options.repeats)


if __name__ == "__main__":
    main()
