"""A raw scan of 1801 x 540 x 2560 to 8-bit slices, by one command under 2 GiB. Linux only.

It needs about 35 GiB of disk, and also prints the plan for a scan of 2160 rows.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import tifffile
from scipy.ndimage import maximum_filter, minimum_filter

from benchmarks.harness import hardware, print_row
from daskproc.tomo.phantom import lay_out, true_slice, write_phantom

ANGLES, WIDTH, AXIS_OFFSET = 1801, 2560, 17.5
PIPELINE = """
daskproc: 1
steps:
  - remove_zingers: {threshold: 3000}
  - normalize: {minus_log: true}
  - remove_stripes: {size: 21}
  - find_center: {name: center}
  - reconstruct: {center: $center, filter: hann}
  - rescale: {percentiles: [0.1, 99.9], dtype: uint8}
  - save: slices/
"""


def true_center(width: int) -> float:
    return (width - 1) / 2 + AXIS_OFFSET


def made_scan(folder: Path, shape: tuple[int, int, int]) -> Path:
    """A phantom with noise, zingers and stripes, unless the folder has it already."""
    path = folder / f"scan-{'x'.join(map(str, shape))}.nxs"
    if not path.exists():
        write_phantom(path, shape, axis_offset=AXIS_OFFSET, has_artefacts=True)
    return path


def check_slices(folder: Path, shape: tuple[int, int, int]) -> float:
    """Hold nine slices to the phantom. Return the least correlation."""
    paths = sorted(folder.glob("*.tif"))
    assert len(paths) == shape[1]
    correlations = []
    for row in np.linspace(0, shape[1] - 1, 9).astype(int):
        image, truth = tifffile.imread(paths[row]), true_slice(shape, row)
        assert (image.dtype, image.shape) == (np.uint8, truth.shape)
        correlations.append(np.corrcoef(image.ravel(), truth.ravel())[0, 1])
        # A wrong centre blurs the edges, which a correlation hardly shows. So the pixels that are
        # 2 to 4 from an edge must be on their own side of it.
        low, high = minimum_filter(truth, 9), maximum_filter(truth, 9)
        is_near = (low < high) & (minimum_filter(truth, 3) == maximum_filter(truth, 3))
        levels = np.unique(truth)
        greys = np.array([np.median(image[truth == level]) for level in levels])
        low, high, same_side = (
            greys[np.searchsorted(levels, a[is_near])] for a in (low, high, truth)
        )
        is_right = (image[is_near] > (low + high) / 2) == (same_side == high)
        assert is_right.mean() > 0.9, (row, is_right.mean())
    assert min(correlations) > 0.9, correlations
    return min(correlations)


def command(scan: Path, out: Path, *more: str) -> list[str | Path]:
    (pipeline := out / "recon.yaml").write_text(PIPELINE)
    run = [sys.executable, "-m", "daskproc", "run"]
    return [*run, pipeline, scan, "-o", out, "--memory", "2GiB", *more]


def measured_run(scan: Path, out: Path) -> tuple[float, int, int]:
    """The seconds, and the peak bytes of the whole process and of its scratch."""
    (scratch := out / "scratch").mkdir(exist_ok=True)
    started, scratch_bytes = time.perf_counter(), 0
    settings = {"DASK_TEMPORARY_DIRECTORY": str(scratch), "DASK_NUM_WORKERS": "2"}
    process = subprocess.Popen(command(scan, out, "--overwrite"), env=os.environ | settings)
    peak_bytes = 0
    while process.poll() is None:
        with suppress(OSError, IndexError):  # files come and go, and so does the process
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak_bytes = int(status.split("VmHWM:")[1].split()[0]) << 10
            used = sum(path.stat().st_size for path in scratch.rglob("*"))
            scratch_bytes = max(scratch_bytes, used)
        time.sleep(0.5)
    assert process.returncode == 0
    return time.perf_counter() - started, peak_bytes, scratch_bytes


def print_plan(rows: int, out: Path) -> None:
    """A plan reads no images, so a sparse file serves."""
    keys = np.array([2] * 20 + [1] * 20 + [0] * ANGLES)
    angles = np.pad(np.linspace(0, 180, ANGLES, endpoint=False), (40, 0))
    allocated = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    allocated.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    with h5py.File(scan := out / f"empty-{rows}.nxs", "w") as file:
        lay_out(file, keys, angles, (rows, WIDTH), {"dcpl": allocated, "fill_time": "never"})
    subprocess.run(command(scan, out, "--dry-run"), check=True)
    scan.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=540)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the scan and the slices")
    options = parser.parse_args()
    shape = ANGLES, options.rows, WIDTH
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        scan = made_scan(folder, shape)
        seconds, peak_bytes, scratch_bytes = measured_run(scan, folder)
        correlation = check_slices(folder / scan.stem / "slices", shape)
        print(f"{hardware()}\n")
        print_row(["Scan", "Time", "Peak memory", "Scratch", "Least correlation"], header=True)
        sizes = f"{peak_bytes >> 20} MiB", f"{scratch_bytes / 2**30:.1f} GiB"
        print_row([" x ".join(map(str, shape)), f"{seconds:.0f} s", *sizes, f"{correlation:.3f}"])
        print_plan(2160, folder)


if __name__ == "__main__":
    main()
