"""Plans grow as the steps do, tell the truth, and are made for the workers that will run them."""

import json

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster

import daskproc as dp
from tests.engine.fakes import CUBE, CountingStore
from tests.frames.helpers import hollow
from tests.support import LOOPBACK, cli_here, python_calls, snapshot


def feedback(data):
    frames = data.frames("projection")
    return frames.map(np.add, frames.map(np.negative).frames("projection"))


STEPS = {
    "feedback": feedback,
    "rescale": lambda data: dp.rescale(data, dtype="float32"),
    "halo": lambda data: data.frames("projection").map(np.negative, halo={0: 1}),
    "centring": lambda data: data - data.mean(0),
    "neighbours": lambda data: dp.concat([data[:1], data[1:] + data[:-1]], 0),
}


def calls_to_plan(step, count):
    def count_tasks():
        data = dp.from_array(np.ones((16, 8, 8), "f4"))
        for _ in range(count):
            data = step(data)
        return len(data.array.dask)

    return python_calls(count_tasks)


@pytest.mark.parametrize("step", STEPS)
def test_planning_is_linear_in_the_steps(step):
    with dask.config.set(num_workers=2):
        few, many = (calls_to_plan(STEPS[step], count) for count in (30, 90))
    assert many[0] <= 4 * few[0]
    assert many[1] <= 4 * few[1]


def test_the_plan_tells_what_is_read(scratch, tmp_path):
    store = CountingStore(CUBE, (1, 40, 64))
    with dask.config.set({"daskproc.memory": "400kB", "num_workers": 2}):
        data = store.data()
        job = dp.save(data - data.min(), tmp_path / "a.nxs", compute=False)
    assert not store.decoded
    job.compute()
    assert job.plan.read_bytes == len(store.decoded) * CUBE[0].nbytes == 2 * CUBE.nbytes


@pytest.mark.parametrize(("command", "out"), [("export", "x"), ("convert", "x.zarr")])
def test_a_dry_run_prints_the_plan_and_writes_nothing(phantom, tmp_path, command, out):
    words = command, phantom, tmp_path / out, "--normalize", "--clip", "1,99", "--dry-run"
    text = cli_here(*words).stdout
    for fact in ("flat field", "limits", "bytes read", "scratch", "peak"):
        assert fact in text
    facts = json.loads(cli_here(*words, "--json").stdout)
    assert 0 < facts["peak_bytes"] <= facts["budget_bytes"]
    assert facts["read_bytes"] >= 2 * 60 * 24 * 40 * 2
    assert snapshot(tmp_path) == {}


def test_many_results_that_wait_at_once_shrink_the_chunks_or_are_refused():
    def tangled(data):
        parts = [data + number for number in range(30)]
        return sum(part * sum(parts) for part in parts[:1]) + sum(parts[::-1])

    with dask.config.set({"daskproc.memory": "256MiB", "num_workers": 2}):
        assert tangled(hollow(400, 512, 512)).frames("projection").plan.peak_bytes <= 256 << 20
        with pytest.raises(dp.DaskprocError, match="budget is 256"):
            _ = tangled(hollow(400, 2048, 2048)).frames("projection").plan


def test_a_job_is_planned_for_workers_that_have_not_come_yet():
    with (
        LocalCluster(n_workers=0, threads_per_worker=3, memory_limit="1GiB", **LOOPBACK) as cluster,
        Client(cluster),
    ):
        plan = hollow(1000, 1000, 1000).frames("sinogram").plan
        assert (plan.workers, plan.budget_bytes) == (3, int(0.4 * 2**30))
        cluster.adapt(maximum=5)
        assert hollow(1000, 1000, 1000).frames("sinogram").plan.workers == 15
        with Client(cluster.scheduler_address):  # which knows nothing of what is to come
            assert hollow(1000, 1000, 1000).frames("sinogram").plan.budget_bytes < 1 << 30


def test_two_streams_are_read_in_step():
    stores = [CountingStore(np.zeros((96, 32, 32), "f4"), (1, 32, 32)) for _ in range(2)]
    order = []

    def noted(frames, name):
        order.append(name)
        return frames

    with dask.config.set({"daskproc.memory": "400kB", "scheduler": "sync"}):
        one, other = (
            store.data().frames("projection", 4).map(noted, name=n, dtype="f4", shape=(32, 32))
            for n, store in enumerate(stores)
        )
        total = (one + other).frames("projection").map(abs, halo={0: 1})
        assert (
            str(total.frames("projection")._planned(is_open=False)).count("passed on in chunks")
            == 2
        )
        total.compute()
    assert abs(np.cumsum(2 * np.array(order) - 1)).max() < 12
