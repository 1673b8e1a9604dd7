"""A job fails when its cluster has lost all workers, and waits while they are still to come."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import distributed
import pytest

import daskproc as dp
from daskproc.engine import outage
from tests.cluster.launch import wait_until
from tests.support import LOOPBACK

LOST = "has lost all its workers"


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setattr(outage, "_POLL_SECONDS", 0.02)
    monkeypatch.setattr(outage, "_QUIET_SECONDS", 0.05)
    options = {"n_workers": 1, "threads_per_worker": 1, "processes": False, **LOOPBACK}
    with distributed.LocalCluster(**options) as cluster:
        yield cluster


def resize(cluster, workers):
    cluster.scale(workers)
    wait_until(lambda: len(cluster.scheduler.workers) == workers)


def slow_job():
    return da.ones(200, chunks=1).map_blocks(lambda x: time.sleep(0.05) or x, dtype=float).sum()


def watched(job):
    return (dp.from_array(job) + 1).compute(report=lambda *_: None)


@pytest.mark.parametrize("run", [dask.compute, watched])
@pytest.mark.parametrize("by_address", [True, False])
def test_a_running_job_says_so(cluster, caplog, run, by_address):
    with (
        distributed.Client(cluster),
        dp.scheduler(cluster.scheduler_address if by_address else None, timeout=0.5),
        ThreadPoolExecutor(1) as thread,
    ):
        job = thread.submit(run, slow_job())
        wait_until(lambda: cluster.scheduler.n_tasks > 3)
        resize(cluster, 0)
        with pytest.raises(dp.DaskprocError, match=LOST):
            job.result(60)
    assert caplog.text.count("waiting up to 0.5 s") == 1


def test_other_clients_go_on_waiting_and_the_cluster_can_be_used_again(cluster):
    with (
        distributed.Client(cluster, set_as_default=False) as other,
        dp.scheduler(cluster.scheduler_address, timeout=0.5) as client,
    ):
        resize(cluster, 0)
        theirs = other.submit(abs, -2)
        with pytest.raises(dp.DaskprocError, match=LOST):
            dask.delayed(abs)(-1).compute()
        resize(cluster, 1)
        assert (theirs.result(), client.submit(abs, -3).result()) == (2, 3)


def test_workers_that_are_still_to_come_are_waited_for(cluster, caplog):
    resize(cluster, 0)
    with distributed.Client(cluster) as client, dp.scheduler(timeout=0.05):
        future = client.submit(abs, -1)
        wait_until(lambda: "waiting for the cluster's first worker" in caplog.text)
        time.sleep(0.2)
        resize(cluster, 1)
        assert future.result() == 1


def test_a_local_cluster_that_has_lost_its_workers(monkeypatch):
    # The block's timeout is also for the start, which needs longer.
    monkeypatch.setattr(outage, "_Terms", lambda _, may_grow: (0.5, may_grow))
    with dask.config.set(num_workers=1), dp.scheduler("local") as client:
        client.run(lambda dask_worker: dask_worker.close_gracefully(), nanny=True)
        with pytest.raises(dp.DaskprocError, match=LOST):
            dask.delayed(os._exit)(1).compute()


@pytest.mark.parametrize("by_address", [True, False])
def test_a_job_is_still_watched_when_an_earlier_one_has_ended(cluster, monkeypatch, by_address):
    monkeypatch.setattr(outage, "_LOCAL_SECONDS", 0.5)
    monkeypatch.setattr(outage, "_REMOTE_SECONDS", 0.5)
    began = [threading.Event(), threading.Event()]

    def first_report(*_):
        began[0].set()
        if began[1].is_set():
            raise InterruptedError

    def start(report):
        return thread.submit((dp.from_array(slow_job()) + 1).compute, report=report)

    with (
        ThreadPoolExecutor(2) as thread,
        distributed.Client(cluster.scheduler_address if by_address else cluster),
    ):
        first = start(first_report)
        assert began[0].wait(60)
        second = start(lambda *_: began[1].set())
        with pytest.raises(InterruptedError):
            first.result(60)
        resize(cluster, 0)
        with pytest.raises(dp.DaskprocError, match=LOST):
            second.result(20)
