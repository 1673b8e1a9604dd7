"""What `resume=True` costs a job that is never stopped, on frames of a real detector's size.

    python -m benchmarks.resume_cost [--frames N] [--repeats N] [--folder FOLDER]

Each figure is the least of some runs, which take turns with and without `resume`.
"""

from __future__ import annotations

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import dask
import numpy as np

import daskproc as dp
from benchmarks.harness import hardware

HEIGHT, WIDTH, ANGLES = 2160, 2560, 1801


def corrected(folder: Path, shape: tuple[int, ...]) -> dp.Data:
    counts = np.random.default_rng(0).integers(9000, 30_000, (2, *shape[1:]), "u2")
    np.save(path := folder / f"scan-{shape[0]}.npy", np.resize(counts, shape))
    angles = np.linspace(0, 180, shape[0]), "degrees"
    return dp.tomo.normalize(dp.tomo.open_scan(path, 40_000, 100, angles=angles), minus_log=True)


def seconds(data: dp.Data, folder: Path, name: str, resume: bool) -> tuple[float, float]:
    """By the clock, and of the processors."""
    started = time.perf_counter(), time.process_time()
    # Limits are kept between jobs, but not for an array that may have changed meanwhile.
    data = dp.rescale(data * np.ones(1, "f4")) if "voxel_x" in data.dims else data
    dp.save(data, f"{folder}/out/{name}", resume=resume)
    taken = time.perf_counter() - started[0], time.process_time() - started[1]
    shutil.rmtree(folder / "out")
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=32)
    parser.add_argument("--repeats", type=int, default=4)
    parser.add_argument("--folder")
    options = parser.parse_args()
    print(hardware())
    print("| Job | Without, s | With, s | Ratio | Ratio of processor time |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        dask.config.set({"daskproc.memory": "512MiB", "temporary-directory": name})
        frames = corrected(folder, (options.frames, HEIGHT, WIDTH))
        volume = dp.tomo.reconstruct(corrected(folder, (ANGLES, 16, WIDTH)), WIDTH / 2)
        jobs = [("normalize", frames, output) for output in ("a.nxs", "a.zarr", "tiffs/")]
        for title, data, output in [*jobs, ("reconstruct and rescale", volume, "tiffs/")]:
            runs = [
                [seconds(data, folder, output, resume) for resume in (False, True)]
                for _ in range(options.repeats)
            ]
            without, with_resume = np.min(runs, axis=0)
            figures = without[0], with_resume[0], *(with_resume / without)
            print(f"| {title}, to {output} | {' | '.join(f'{x:.2f}' for x in figures)} |")


if __name__ == "__main__":
    main()
