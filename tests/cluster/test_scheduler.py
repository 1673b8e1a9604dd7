"""`dp.scheduler`, within this process."""

import os
import signal
import socket
import sys

import dask
import distributed
import pytest

import daskproc as dp
from daskproc import settings
from daskproc.settings.folders import require_shared
from tests.support import LOOPBACK, only_on_linux


def setting_on_workers(client):
    return set(client.run(lambda: dask.config.get("daskproc.memory", None)).values())


def test_the_library_plans_for_whichever_scheduler_dask_would_use(local):
    on_cluster = settings.resources()
    assert (on_cluster.processes, on_cluster.threads) == (2, 1)
    with dp.scheduler("Threads") as client:
        assert client is None
        assert dask.delayed(os.getpid)().compute() == os.getpid()
        assert settings.resources().processes == 1
        with dask.config.set(scheduler=local):
            assert settings.resources() == on_cluster
    with dp.scheduler() as client:
        assert client is local


def test_settings_reach_a_running_cluster_and_are_taken_back(local):
    with dp.scheduler(local.scheduler.address, memory="300MiB") as client:
        assert dask.delayed(os.getpid)().compute() != os.getpid()
        assert setting_on_workers(client) == {"300MiB"}
        assert settings.resources().memory == 300 << 20
    assert setting_on_workers(local) == {None}
    assert settings.active_client() is local


def test_a_budget_above_the_workers_limit_is_refused(local):
    with pytest.raises(ValueError, match="a worker is limited to"):
        dp.scheduler(local.scheduler.address, memory="1PiB").__enter__()
    assert setting_on_workers(local) == {None}


def test_another_version_on_the_cluster_is_refused(local, monkeypatch):
    monkeypatch.setattr(dp, "__version__", "99")
    with pytest.raises(dp.DaskprocError, match="install daskproc 99 there"):
        dp.scheduler(local.scheduler.address).__enter__()


@only_on_linux
def test_a_folder_that_workers_do_not_share_is_found(local, tmp_path, monkeypatch):
    require_shared(tmp_path / "not/yet/made")
    # Like a node's own /tmp, this path names another folder in each process.
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OSError, match=r"\(and 1 more\) does not see the scratch folder"):
        require_shared("/proc/self/cwd", scratch=True)
    assert not list(tmp_path.iterdir())


def test_a_cluster_without_workers_is_not_waited_for_for_ever():
    with (
        distributed.LocalCluster(n_workers=0, **LOOPBACK) as cluster,
        pytest.raises(dp.DaskprocError, match="only 0 of 1 workers joined"),
    ):
        dp.scheduler(cluster.scheduler_address, timeout=0.2).__enter__()


def test_dasks_choice_of_scheduler_comes_back_also_when_none_answers(local):
    with socket.socket() as deaf, dask.config.set(scheduler="threads"):
        with dp.scheduler(local.scheduler.address):
            pass
        assert dask.config.get("scheduler") == "threads"
        deaf.bind(("127.0.0.1", 0))
        with (
            dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}),
            pytest.raises(dp.DaskprocError, match="no scheduler answers"),
        ):
            dp.scheduler(f"127.0.0.1:{deaf.getsockname()[1]}").__enter__()
        assert dask.config.get("scheduler") == "threads"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"where": "slurm"}, "give threads, local, mpi or an address"),
        ({"where": "threads", "interface": "lo"}, "needs the scheduler 'mpi'"),
        ({"where": "local", "interface": "ib0"}, "stays on loopback"),
        ({"memory": "plenty"}, "give a size"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        dp.scheduler(**arguments).__enter__()


def test_without_the_extra_mpi_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "dask_mpi", None)
    with pytest.raises(dp.DaskprocError, match=r'pip install "daskproc\[mpi\]"'):
        dp.scheduler("mpi").__enter__()


def test_signal_handlers_are_left_as_they_were():
    for handler in (print, signal.SIG_DFL):
        signal.signal(signal.SIGTERM, handler)
        with dp.scheduler("threads"):
            assert (signal.getsignal(signal.SIGTERM) is handler) == (handler is print)
        assert signal.getsignal(signal.SIGTERM) is handler
