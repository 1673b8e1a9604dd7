"""Scratch is checked first, is never misread, and is removed however a job ends."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from dask.callbacks import Callback
from distributed import Client, LocalCluster

import daskproc as dp
from daskproc.engine import costs
from tests.engine.fakes import CUBE, PROJECTIONS, Census, leftovers, wait_until
from tests.support import LOOPBACK, ROOT, not_on_windows


def sinograms(array=None):
    with dask.config.set({"daskproc.memory": "200kB", "num_workers": 2}):
        array = da.from_array(CUBE, PROJECTIONS) if array is None else array
        frames = dp.from_array(array).frames("sinogram")
    assert frames.plan.route == "scratch"
    return frames.array


def changed(array, function, *arguments):
    return array.map_blocks(function, *arguments, meta=CUBE[:0, :0, :0])


def fail(block, block_id=None):
    if sum(block_id) == 5:
        raise ZeroDivisionError
    return block


def test_computed_never_twice_or_in_part(scratch):
    array = sinograms()
    assert not leftovers(scratch)
    for index in (np.s_[:], np.s_[:], np.s_[:, 7]):
        np.testing.assert_array_equal(array[index].compute(), CUBE[index])
        assert not leftovers(scratch)


def test_on_processes(scratch):
    np.testing.assert_array_equal(sinograms().compute(scheduler="processes"), CUBE)
    assert not leftovers(scratch)


@pytest.mark.parametrize("when", ["writing", "reading"])
def test_removed_after_a_failure_whose_traceback_is_kept(scratch, when):
    failing = sinograms(changed(da.from_array(CUBE, PROJECTIONS), fail))
    array = failing if when == "writing" else changed(sinograms(), fail)
    with pytest.raises(ZeroDivisionError) as kept:
        array.compute()
    assert kept.tb is not None
    assert not leftovers(scratch)


@pytest.mark.parametrize("is_killed", [pytest.param(False, marks=not_on_windows("signals")), True])
def test_removed_after_a_signal(scratch, is_killed):
    script = f"""
import signal, time, dask, dask.array as da, daskproc as dp
signal.signal(signal.SIGINT, signal.default_int_handler)
dask.config.set({{"temporary-directory": {str(scratch)!r}, "daskproc.memory": "400kB"}})
slow = da.ones((400, 400), chunks=(1, 400)).map_blocks(lambda b: time.sleep(0.2) or b, dtype=float)
dp.from_array(slow).frames(dp.Pattern(0)).array.sum().compute()
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as job:
        wait_until(lambda: list(scratch.glob("*/*")))
        job.kill() if is_killed else job.send_signal(signal.SIGINT)
    assert job.returncode != 0
    wait_until(lambda: not leftovers(scratch), 5)


def test_space_is_checked_before_anything_is_read(scratch, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    census = Census()
    with pytest.raises(OSError, match=r"240.00 kiB is needed.*temporary-directory") as error:
        sinograms(census.array(PROJECTIONS)).compute()
    assert isinstance(error.value, dp.DaskprocError)
    assert not census.made


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: os.truncate(path, 100)])
def test_a_lost_chunk_is_an_error(scratch, damage):
    def after(*_):
        if len(files := list(scratch.glob("*/(*"))) == 12:
            damage(files[0])

    with Callback(posttask=after), pytest.raises(dp.DaskprocError, match="scratch file"):
        sinograms().compute(scheduler="sync")


def test_masks_survive(scratch):
    masked = np.ma.masked_less(CUBE, 9000)
    result = sinograms(da.from_array(masked, PROJECTIONS)).compute()
    np.testing.assert_array_equal(result.filled(0), masked.filled(0))


def test_many_small_overlaps_take_two_trips(scratch, monkeypatch):
    monkeypatch.setattr(costs, "_FEW_OVERLAPS", 100)
    values = np.arange(100 * 100 * 4.0).reshape(100, 100, 4)
    with dask.config.set({"daskproc.memory": "40kB", "num_workers": 2}):
        frames = dp.from_array(da.from_array(values, (1, 100, 4))).frames("sinogram")
    assert frames.plan.scratch_bytes == 2 * values.nbytes
    np.testing.assert_array_equal(frames.array, values)


def test_tasks_and_their_inputs_grow_with_the_chunks_alone(scratch):
    with dask.config.set({"daskproc.memory": "1GB", "num_workers": 2}):
        frames = dp.from_array(da.zeros((2000, 2000, 4096), chunks=(1, -1, -1))).frames("sinogram")
    tasks = dict(dask.optimize(frames.array)[0].dask)
    assert len(tasks) < 6010
    assert sum(len(task.dependencies) for task in tasks.values()) < 4 * 6010


def test_on_a_cluster(scratch, tmp_path, monkeypatch):
    def die_once(block, mark, block_id=None):
        if sum(block_id) == 5 and not mark.exists():
            mark.touch()
            psutil.Process().kill()
        return block

    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster, Client(cluster):
        array, given = sinograms(), da.from_array(CUBE, PROJECTIONS)
        for job in (array, array, sinograms(given.persist())):
            np.testing.assert_array_equal(job.compute(), CUBE)
        np.testing.assert_array_equal(array[:, 3].compute(), CUBE[:, 3])
        killed = sinograms(changed(given, die_once, tmp_path / "writing"))
        np.testing.assert_array_equal(changed(killed, die_once, tmp_path / "reading"), CUBE)
        assert (tmp_path / "writing").exists()
        assert (tmp_path / "reading").exists()
        with pytest.raises(ZeroDivisionError):
            sinograms(changed(given, fail)).compute()
        shuffled = (given * 1).rechunk((48, 8, 64), method="p2p")
        np.testing.assert_array_equal(dp.open(dp.save(shuffled, tmp_path / "a.h5")), CUBE)
        wait_until(lambda: not leftovers(scratch))
