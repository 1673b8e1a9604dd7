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
import pytest
from dask.callbacks import Callback
from distributed import Client, LocalCluster

import daskproc as dp
from daskproc.reslice import choose_route, regroup, reread, route, when_done
from tests.reslice.fakes import CUBE, PROJECTIONS, SINOGRAMS, Census, leftovers, slowly, wait_until
from tests.support import LOOPBACK, ROOT


def sinograms(before=None):
    array = da.from_array(CUBE, PROJECTIONS)
    assert choose_route(PROJECTIONS, SINOGRAMS, 2).method == "scratch"
    return regroup(array.map_blocks(before, meta=array._meta) if before else array, SINOGRAMS)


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
    array = sinograms(fail) if when == "writing" else sinograms().map_blocks(fail, dtype="u2")
    with pytest.raises(ZeroDivisionError) as kept:
        array.compute()
    assert kept.tb is not None
    assert not leftovers(scratch)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_removed_after_a_signal(scratch, number):
    script = f"""
import signal, time, dask, dask.array as da
from daskproc.reslice import regroup
signal.signal(signal.SIGINT, signal.default_int_handler)
dask.config.set({{"temporary-directory": {str(scratch)!r}, "daskproc.memory": "100kB"}})
slow = da.ones((400, 400), chunks=(1, 400)).map_blocks(lambda b: time.sleep(0.2) or b, dtype=float)
regroup(slow, ((400,), (4,) * 100)).sum().compute()
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as job:
        wait_until(lambda: list(scratch.glob("*/*")))
        job.send_signal(number)
    assert job.returncode != 0
    wait_until(lambda: not leftovers(scratch), 5)


def test_space_is_checked_before_anything_is_read(scratch, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    census = Census()
    with pytest.raises(OSError, match=r"240.00 kiB is needed.*temporary-directory") as error:
        regroup(census.array(PROJECTIONS), SINOGRAMS).compute()
    assert isinstance(error.value, dp.DaskprocError)
    assert not census.made


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: os.truncate(path, 100)])
def test_a_lost_piece_is_an_error(scratch, damage):
    def after(key, *_):
        if "ready" in str(key):
            damage(next(scratch.glob("*/*")))

    with Callback(posttask=after), pytest.raises(dp.DaskprocError, match="scratch file"):
        sinograms().compute()


def test_every_task_can_run_twice(scratch):
    def again(key, _result, graph, state, _thread):
        if "write-scratch" in str(key):
            graph[key](inputs[key])
            repeated.append(key)

    def before(key, _graph, state):
        inputs[key] = {need: state["cache"][need] for need in state["dependencies"][key]}

    inputs, repeated = {}, []
    with Callback(pretask=before, posttask=again):
        np.testing.assert_array_equal(sinograms().compute(), CUBE)
    assert len(repeated) == 12


@pytest.mark.parametrize("memory", ["200kB", "10MB"])
def test_masks_survive_and_false_claims_are_refused(scratch, memory):
    masked = np.ma.masked_less(CUBE, 9000)
    with dask.config.set({"daskproc.memory": memory}):
        result = regroup(da.from_array(masked, PROJECTIONS), SINOGRAMS).compute()
        np.testing.assert_array_equal(result.filled(0), masked.filled(0))
        with pytest.raises(ValueError, match=r"float64 \(4, 40, 64\), but its Dask array says"):
            regroup(
                da.from_array(CUBE, PROJECTIONS).map_blocks(lambda b: b / 2, dtype="u2"), SINOGRAMS
            ).compute()


def test_input_is_not_held_for_another_reader(scratch):
    census = Census()
    array = census.array(((1,) * 48, (40,), (64,)))
    back = regroup(regroup(array, SINOGRAMS), array.chunks)
    assert (back + reread(array, when_done(back))).sum().compute() == 2 * array.size
    assert census.most <= 6


def test_a_second_pass_reads_the_same_scratch(scratch):
    census = Census()
    array = regroup(census.array(PROJECTIONS), SINOGRAMS)
    total = array.sum()
    assert (reread(array, when_done(total)) + total).max().compute() == array.size + 1
    assert len(census.made) == 12


@pytest.mark.parametrize(
    "step",
    [
        lambda a: a + 1,
        lambda a: a[::2, 1:].rechunk((2, 3)),
        lambda a: a.map_overlap(np.negative, 1, boundary="reflect"),
        lambda a: da.concatenate([a, da.from_array(np.ones((1, 8), "u2"))])[[5, 1, 40]],
        lambda a: a.map_blocks(np.add, a[:2].to_delayed(optimize_graph=False)[0, 0], dtype="u2"),
    ],
)
def test_reread_repeats_any_graph_after_its_gate(step):
    census = Census()
    array = step(census.array(((2,) * 20, (8,))))
    values, once = array.compute(), len(census.made)
    gate = dask.delayed(lambda: slowly(None) or census.made.append("gate"))()
    np.testing.assert_array_equal(reread(array, gate).compute(num_workers=2), values)
    assert census.made.index("gate") == once
    assert len(census.made) == 2 * once + 1


def test_many_small_tiles_take_two_trips(scratch, monkeypatch):
    monkeypatch.setattr(route, "_FEW_TILES", 100)
    values = np.arange(100 * 100 * 4.0).reshape(100, 100, 4)
    array, chunks = da.from_array(values, (1, 100, 4)), ((100,), (1,) * 100, (4,))
    assert route.stages(array.chunks, chunks, 8) == [((10,) * 10, (10,) * 10, (4,)), chunks]
    assert choose_route(array.chunks, chunks, 8).scratch_bytes == 2 * values.nbytes
    np.testing.assert_array_equal(regroup(array, chunks), values)


def test_tasks_and_their_inputs_grow_with_the_chunks_alone(scratch):
    array = da.zeros((2000, 2000, 4096), chunks=(1, -1, -1))
    (result,) = dask.optimize(regroup(array, ((2000,), (1,) * 2000, (4096,))))
    tasks = dict(result.dask)
    assert len(tasks) < 4010
    assert sum(len(task.dependencies) for task in tasks.values()) < 3 * 4010


def test_on_a_cluster(scratch, tmp_path, monkeypatch):
    def die_once(block, mark, block_id=None):
        if sum(block_id) == 5 and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster,
        Client(cluster),
    ):
        array = sinograms()
        persisted = regroup(da.from_array(CUBE, PROJECTIONS).persist(), SINOGRAMS)
        killed = sinograms(lambda b, block_id=None: die_once(b, tmp_path / "writing", block_id))
        killed = killed.map_blocks(die_once, tmp_path / "reading", meta=array._meta)
        for job in (array, array, persisted):
            np.testing.assert_array_equal(job.compute(), CUBE)
        np.testing.assert_array_equal(array[:, 3].compute(), CUBE[:, 3])
        np.testing.assert_array_equal(killed.compute(), CUBE)
        assert (tmp_path / "writing").exists()
        assert (tmp_path / "reading").exists()
        with pytest.raises(ZeroDivisionError):
            sinograms(fail).compute()
        wait_until(lambda: not leftovers(scratch))
