"""If the budget holds fewer tasks than there are threads, fewer run at once."""

import threading
import time

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_worker

import daskproc as dp
from daskproc.errors import BudgetError
from tests.support import LOOPBACK

VALUES = np.arange(24 * 256 * 256, dtype="f4").reshape(24, 256, 256)
# A call declares 20 MiB of temporaries, so this holds two tasks.
BUDGET = {"daskproc.memory": "56MiB"}

lock, running, most_running = threading.Lock(), 0, 0


def crowd(frame):
    """A frame of the most calls that this process has had running at once."""
    global running, most_running
    with lock:
        running += 1
        most_running = max(most_running, running)
    time.sleep(0.02)
    with lock:
        running -= 1
    return np.full(frame.shape, most_running, "i2")


def crowd_on_a_worker(frame):
    assert get_worker().state.nthreads == 6
    return crowd(frame)


def mapped(function, **options):
    frames = dp.from_array(VALUES).frames("projection", "single")
    return frames.map(function, temporaries=40, **options)


@pytest.mark.parametrize("way", ["compute", "dask array", "save", "delayed save"])
def test_fewer_tasks_run_at_once(way, tmp_path):
    global most_running
    with dask.config.set({**BUDGET, "num_workers": 8}):
        data = mapped(crowd)
        job = dp.save(data, tmp_path / "a.zarr", compute=False)
        most_running = 0
        if way == "compute":
            found = data.compute()
        elif way == "dask array":
            found = data.array.compute()
        else:
            found = dp.open(job.compute() if way == "save" else dask.compute(job)[0]).compute()
    assert found.dtype == "i2"
    assert found.max() == 2


def test_the_plans_say_so(tmp_path):
    with dask.config.set({**BUDGET, "num_workers": 8}):
        data = mapped(np.negative)
        plans = dp.save(data, tmp_path / "a.h5", compute=False).plan, data.frames("projection").plan
    for plan in plans:
        assert plan.peak_bytes <= 56 << 20
        assert "6 in each process, to stay within the budget" in str(plan)
    assert plans[0].to_dict()["workers"] == plans[1].workers == 2


def test_only_what_one_thread_cannot_do_is_refused():
    with dask.config.set({"daskproc.memory": "24MiB", "num_workers": 8}):
        np.testing.assert_array_equal(mapped(np.negative).compute(), -VALUES)
    with (
        dask.config.set({"daskproc.memory": "19MiB", "num_workers": 8}),
        pytest.raises(BudgetError, match=r"raise daskproc\.memory to 2\dMiB"),
    ):
        mapped(np.negative)


def test_each_worker_of_a_cluster_runs_fewer_tasks(tmp_path):
    global most_running
    options = {"n_workers": 1, "threads_per_worker": 6, "processes": False, **LOOPBACK}
    with LocalCluster(**options) as cluster, Client(cluster), dask.config.set(BUDGET):
        most_running = 0
        data = mapped(crowd_on_a_worker, dtype="i2", shape=(256, 256))
        assert dp.open(dp.save(data, tmp_path / "a.zarr")).compute().max() == 2
