"""The same bytes on every scheduler, and nothing left behind by a job, however it ends."""

import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import distributed
import numpy as np
import pytest

import daskproc as dp
from daskproc.storage import OnDisk
from daskproc.storage.temporary import Folder
from tests.engine.fakes import CUBE, wait_until
from tests.saving.support import NAMES, contents, labelled, read_plainly
from tests.support import LOOPBACK, snapshot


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


def test_a_save_on_a_cluster_returns_once_its_folder_is_gone(tmp_path, monkeypatch):
    remove = Folder.remove
    monkeypatch.setattr(Folder, "remove", lambda folder: time.sleep(1) or remove(folder))
    with distributed.Client(n_workers=1, processes=False, **LOOPBACK):
        path = dp.save(CUBE, tmp_path / "out.h5")
        assert list(tmp_path.iterdir()) == [path]


def test_a_worker_removes_the_folder_that_the_scheduler_cannot_see(tmp_path, monkeypatch):
    # The scheduler runs in this process, and the worker in one that is not patched.
    monkeypatch.setattr("daskproc.storage.temporary.remove_folder", lambda path: None)
    exists = Path.exists
    monkeypatch.setattr(Path, "exists", lambda path: ".daskproc-" not in path.name and exists(path))
    with distributed.Client(n_workers=1, **LOOPBACK):
        path = dp.save(CUBE, tmp_path / "out.h5")
        assert list(tmp_path.iterdir()) == [path]
    np.testing.assert_array_equal(read_plainly(path), CUBE)


def test_a_job_that_stops_as_it_commits_brings_no_half_removed_output(tmp_path, monkeypatch):
    def receive_late(*arguments, receive=OnDisk._receive):
        (tmp_path / "committing").touch()
        wait_until((tmp_path / "halfway").exists)
        try:
            receive(*arguments)
        finally:
            (tmp_path / "tried").touch()

    def remove_slowly(folder, remove=shutil.rmtree, **options):
        for chunk in list(Path(folder).rglob("c.*")):
            chunk.unlink()
            (tmp_path / "halfway").touch()
            wait_until((tmp_path / "tried").exists)
        remove(folder, **options)

    def stop():
        wait_until((tmp_path / "committing").exists)
        raise ZeroDivisionError

    path = dp.save(CUBE, tmp_path / "out/out.zarr")
    monkeypatch.setattr(shutil, "rmtree", remove_slowly)
    monkeypatch.setattr(OnDisk, "_receive", receive_late)
    job = dp.save(CUBE + 1, path, overwrite=True, compute=False)
    with ThreadPoolExecutor(2) as pool, pytest.raises(ZeroDivisionError):
        dask.compute(job, dask.delayed(stop)(), scheduler="threads", pool=pool)
    np.testing.assert_array_equal(read_plainly(path), CUBE)
    assert list(path.parent.iterdir()) == [path]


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
