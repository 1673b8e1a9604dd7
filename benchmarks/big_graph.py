"""Build, without running them, the graphs for 10 TB scans on 1000 workers.

The scans are HDF5 files whose images were never written. A time covers opening the file, planning,
and Dask's optimisation of the whole graph.
"""

from __future__ import annotations

import argparse
import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dask
import h5py
import numpy as np
from dask.base import collections_to_expr
from dask.core import get_deps

import daskproc as dp
from benchmarks.harness import hardware, print_row
from daskproc.export.frames import frame_fields

# A record holds at most 256 MiB, so the sinograms to export come from a tall, stitched scan.
LONG, CUBE, TALL = (904_500, 2160, 2560), (17_100, 17_100, 17_100), (12_000, 81_920, 5120)
REFERENCES = 20


def write_empty_scan(path: Path, shape: tuple[int, int, int], compressed: bool) -> None:
    keys = np.repeat([2, 1, 0], [REFERENCES, REFERENCES, shape[0]])
    storage = {"chunks": (1, *shape[1:]), "compression": "gzip"} if compressed else {}
    with h5py.File(path, "w") as file:
        file.create_group("entry").attrs["NX_class"] = "NXentry"
        plot = file.create_group("entry/data")
        plot.attrs.update(NX_class="NXdata", signal="data", axes=["rotation_angle", ".", "."])
        plot.create_dataset("data", (len(keys), *shape[1:]), np.uint16, **storage)
        plot["image_key"], plot["rotation_angle"] = keys, np.linspace(0, 180, len(keys))


def export(pattern: str) -> Callable[[dp.Data, Path], Any]:
    def job(data: dp.Data, folder: Path) -> Any:
        fields = frame_fields(data.frames(pattern), "auto")
        return dp.write_records(folder / "out", fields, sampler=dp.samplers.Random(), compute=False)

    return job


JOBS: dict[str, tuple[tuple[int, int, int], Callable[[dp.Data, Path], Any]]] = {
    "export by projection": (LONG, export("projection")),
    "export by sinogram": (TALL, export("sinogram")),
    "convert to sinograms": (
        CUBE,
        lambda data, folder: dp.save(data, folder / "out.zarr", pattern="sinogram", compute=False),
    ),
    "percentiles per sinogram": (CUBE, lambda data, _: data.frames("sinogram").percentile([1, 99])),
    "percentiles of the whole": (LONG, lambda data, _: dp.percentile(data, [1, 99])),
}


def measure(job: str, compressed: bool) -> tuple[float, int, int]:
    """Seconds, tasks, and links between tasks."""
    shape, build = JOBS[job]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_empty_scan(folder / "scan.nxs", shape, compressed)
        started = time.perf_counter()
        lazy = build(dp.tomo.normalize(dp.tomo.open_scan(folder / "scan.nxs")), folder)
        graph = dict(collections_to_expr([lazy]).optimize().__dask_graph__())
        seconds = time.perf_counter() - started
    return seconds, len(graph), sum(map(len, get_deps(graph)[0].values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory", default="12GiB", help="the budget of each worker")
    parser.add_argument("--only", default="", help="a part of a job's name")
    options = parser.parse_args()
    print(f"{hardware()}\n")
    print_row(["Job, normalized", "Scan", "Storage", "Time", "Tasks", "Links"], header=True)
    # A plan depends only on the number of processes and on their memory, so none has to be started.
    cluster = {"scheduler": "processes", "num_workers": 1000, "daskproc.memory": options.memory}
    with dask.config.set(cluster):
        for job, (shape, _) in JOBS.items():
            assert math.prod(shape) * 2 >= 10**13
            for storage in ("plain", "gzip") if options.only in job else ():
                seconds, tasks, links = measure(job, storage == "gzip")
                size = " x ".join(map(str, shape))
                print_row([job, size, storage, f"{seconds:.1f} s", f"{tasks:,}", f"{links:,}"])


if __name__ == "__main__":
    main()
