"""Memory stays within the budget, and graphs grow with chunks."""

import tracemalloc

import dask
import numpy as np
import pytest

import daskproc as dp
from daskproc.frames import choosing
from daskproc.plan import Layout, plan_chunks
from daskproc.settings import Resources
from tests.frames.helpers import hollow

BUDGET = 16 << 20


def hungry(batch):
    wide = batch.astype(float)
    return (wide - np.sort(wide)).astype(np.float32)


def corrected(data):
    scan = dp.tomo.Scan(data, dp.from_array(np.ones((1, *data.shape[1:]))), data[:4])
    return dp.tomo.normalize(dp.tomo.remove_zingers(scan, 5), average="mean")


STEPS = {
    "growing": lambda data: data.frames("projection").map(hungry),
    "shrinking": lambda data: data.frames("projection").map(lambda b: hungry(b)[:, :2, :2]),
    "halo": lambda data: data.frames("projection").map(hungry, halo={0: 1, 1: 8}),
    "two results": lambda data: data.frames("projection").map(lambda b: (b * 1.5, b))[1],
    "two patterns": lambda data: corrected(data).frames("sinogram", "single").map(hungry),
}


@pytest.mark.parametrize("step", STEPS)
def test_peak_memory_is_within_the_budget(step, tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((320, 128, 256), np.uint16))
    with dask.config.set({"daskproc.memory": BUDGET, "temporary-directory": str(tmp_path)}):
        frames = STEPS[step](dp.open(tmp_path / "a.npy")).frames("projection")
        job = frames.array.max()
        frames.data[:1].array.max().compute()  # imports are not part of the job
        tracemalloc.start()
        try:
            job.compute()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert max(peak, frames.plan.peak_bytes) <= BUDGET


def test_a_billion_frames_make_few_tasks():
    frames = hollow(1000, 1000, 1000, 8).frames("spectrum", "single")
    assert frames.map(np.negative).array.npartitions <= 1000


def test_a_10_tb_scan_is_spread_evenly_over_1000_workers(monkeypatch):
    monkeypatch.setattr(choosing, "resources", lambda: Resources(4 << 30, 1, 1000))
    plan = hollow(10**6, 2160, 2560).frames("projection").plan
    assert (plan.tasks, plan.frames_per_worker) == (16_000, 1008)


def test_small_work_of_our_own_is_not_cut_up_for_every_worker():
    flats = Layout((20, 2160, 2560), 2, (1, 1, 1), 2)
    assert 100 < plan_chunks(flats, (0,), Resources(4 << 30, 1, 1000)).tasks <= 211  # 1 MiB each
