"""Workers die, and tasks run twice. The result stays the same, and nothing is left behind."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import distributed
import psutil
import pytest
from dask.utils import key_split

from tests.cluster import jobs
from tests.cluster.launch import wait_until


class Killer(distributed.WorkerPlugin):
    """Kills a worker once for each of `kinds` of task: when one has run, but not yet reported."""

    name = "killer"

    def __init__(self, folder, kinds):
        self.folder, self.kinds = folder, kinds

    def transition(self, key, start, finish, **_):
        kind = key_split(key)
        if (start, finish) == ("executing", "memory") and kind in self.kinds:
            try:
                Path(self.folder, kind).touch(exist_ok=False)
            except FileExistsError:
                return
            psutil.Process().kill()


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("percentile", {"tally", "kept-state"}),
        pytest.param(
            "convert", {"write-scratch", "save-write", "save-commit"}, marks=pytest.mark.thorough
        ),
        ("export", {"scratch-folder", "write-scratch", "shards-write"}),
    ],
)
def test_a_job_outlives_its_workers(local, scan, expected, scratch, tmp_path, name, kinds):
    (deaths := tmp_path / "deaths").mkdir()
    local.wait_for_workers(2)
    local.register_plugin(Killer(deaths, kinds))
    try:
        assert jobs.result(name, scan, tmp_path / "out") == expected[name]
    finally:
        local.unregister_worker_plugin(Killer.name)
    assert {path.name for path in deaths.iterdir()} == kinds
    wait_until(lambda: not list(scratch.iterdir()), 30)


class Repeater(ThreadPoolExecutor):
    """Runs every task twice at once, and then again, as a cluster that lost touch with it may."""

    def submit(self, execute, batch):
        def thrice():
            with ThreadPoolExecutor(2) as pair:
                runs = [*pair.map(execute, [batch, batch]), execute(batch)]
            return max(runs, key=lambda run: any(failed for _, _, failed in run))

        return super().submit(thrice)


@pytest.mark.parametrize("name", ["export", "convert", "percentile"])
def test_a_repeated_task_harms_nothing(scan, expected, scratch, tmp_path, name):
    with Repeater(2) as pool, dask.config.set(scheduler="threads", pool=pool, num_workers=2):
        assert jobs.result(name, scan, tmp_path / "out") == expected[name]
    wait_until(lambda: not list(scratch.iterdir()), 30)
