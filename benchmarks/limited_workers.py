"""The main job by sinogram, on two workers that are limited to 1 GiB each. None may restart.

python -m benchmarks.limited_workers [GIB] needs room for 4 times that size, 8 GiB by default.
"""

from __future__ import annotations

import math
import sys
import tempfile
import time
from pathlib import Path

import distributed
import h5py
import numpy as np

import daskproc as dp
from benchmarks.harness import hardware
from benchmarks.main_job import FRAME, STORAGE, write_scan
from benchmarks.reslice import resident_bytes
from daskproc.cli import daskproc

SAMPLES = 250


def check(scan: Path, record: dict[str, np.ndarray]) -> None:
    with h5py.File(scan) as file:
        keys, images = file["entry/data/image_key"][()], file["entry/data/data"]
        flat, dark = (np.median(images[keys == key, record["frame"]], axis=0) for key in (1, 2))
        some = images[np.flatnonzero(keys == 0)[::100], record["frame"]]
    np.testing.assert_allclose(record["image"][::100], (some - dark) / (flat - dark), rtol=1e-6)
    quartiles = np.percentile(record["image"], [0, 25, 50, 75, 100], method="lower")
    np.testing.assert_array_equal(record["quartiles"], quartiles)


def main() -> None:
    count = round(float(sys.argv[1] if sys.argv[1:] else 8) * 2**30 / (2 * math.prod(FRAME)))
    print(f"{hardware()}\n{count} projections of {FRAME}, gzip + shuffle")
    workers = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1GiB"}
    listening = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with (
        tempfile.TemporaryDirectory() as folder,
        distributed.LocalCluster(**workers, **listening) as cluster,
        distributed.Client(cluster) as client,
    ):
        scan, out = Path(folder, "scan.nxs"), Path(folder, "out/train.mindrecord")
        write_scan(scan, count, STORAGE["gzip"])
        before, started = set(client.nthreads()), time.perf_counter()
        flags = f"--normalize --pattern sinogram --sample random --num-samples {SAMPLES} --shards 4"
        daskproc.main(["export", str(scan), str(out), *flags.split()], standalone_mode=False)
        seconds, sizes = time.perf_counter() - started, client.run(resident_bytes)
        assert set(sizes) == before, "a worker was restarted"
        check(scan, dp.read_records(out)[SAMPLES - 1])
    peak = max(most for _, most in sizes.values())
    print(f"{seconds:.0f} s, no restart; the larger worker peaked at {peak >> 20} MiB")


if __name__ == "__main__":
    main()
