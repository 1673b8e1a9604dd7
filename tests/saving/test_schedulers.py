"""The same bytes on every scheduler, and nothing left behind by a job that is killed."""

import subprocess
import sys

import dask
import numpy as np

import daskproc as dp
from tests.reslice.fakes import CUBE, wait_until
from tests.saving.support import NAMES, contents, labelled, read_plainly
from tests.support import snapshot


def test_the_same_bytes_on_threads_processes_and_a_cluster(tmp_path):
    def save_all(folder):
        jobs = [
            dp.save(data, f"{tmp_path}/{folder}/{name}", pattern="sinogram", compute=False)
            for name in NAMES
        ]
        paths = dask.compute(*jobs)
        wait_until(lambda: len(list((tmp_path / folder).iterdir())) == len(NAMES))
        return list(map(contents, paths))

    data = labelled(np.tile(CUBE[:, :10], (5, 1, 8)))  # three stored chunks
    with dask.config.set(scheduler="sync"):
        wanted = save_all("sync")
    with dask.config.set(num_workers=2):
        assert save_all("threads") == wanted
        with dask.config.set(scheduler="processes"):
            assert save_all("processes") == wanted
        with dp.scheduler("local"):
            assert save_all("cluster") == wanted


def test_a_killed_job_leaves_what_was_there(tmp_path):
    script = """
import sys, time, dask, dask.array as da, daskproc as dp
ones = da.ones((400, 50, 50), chunks=(1, 50, 50))
slow = ones.map_blocks(lambda b: time.sleep(0.2) or b, dtype=float)
with dask.config.set({"daskproc.memory": "1MB", "num_workers": 2}):
    dp.save(slow, sys.argv[1], overwrite=True)
"""
    path = dp.save(CUBE, tmp_path / "out.zarr")
    before = snapshot(tmp_path)
    with subprocess.Popen([sys.executable, "-c", script, path]) as job:
        wait_until(lambda: list(tmp_path.glob(".daskproc-*/begun/output/c.*")), 120)
        job.kill()
    wait_until(lambda: list(tmp_path.iterdir()) == [path])
    assert snapshot(tmp_path) == before
    np.testing.assert_array_equal(read_plainly(path), CUBE)
