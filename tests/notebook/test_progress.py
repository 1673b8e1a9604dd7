import io
import sys
import time

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client

import daskproc as dp
from daskproc.engine import progress
from tests.support import LOOPBACK


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(scope="module")
def client():
    with Client(processes=False, threads_per_worker=1, set_as_default=False, **LOOPBACK) as client:
        yield client


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    where = request.getfixturevalue("client") if request.param == "cluster" else "threads"
    with dask.config.set(scheduler=where):
        yield


def slow(then=lambda block: block):
    blocks = da.ones(3, chunks=1).map_blocks(lambda b: time.sleep(0.15) or then(b), dtype=float)
    return dp.from_array(blocks)


def test_a_terminal_gets_a_bar_and_a_pipe_nothing(scheduler, monkeypatch, tmp_path):
    for stream in (Terminal(), io.StringIO()):
        monkeypatch.setattr(sys, "stderr", stream)
        dp.save(slow(), tmp_path / "a.zarr", overwrite=True)
        assert ("Saving" in stream.getvalue()) == stream.isatty()
    assert stream.getvalue() == ""


def test_a_notebook_gets_a_bar_that_is_emptied(scheduler, monkeypatch):
    shown = []
    monkeypatch.setattr(progress, "in_notebook", lambda: True)
    monkeypatch.setattr("IPython.display.display", lambda page, **_: shown.append(page))
    assert dp.stats(slow()).mean == 1
    assert "<progress" in shown[0]["text/html"]
    assert shown[-1] == {"text/plain": ""}


def test_a_terminal_gets_its_bar_while_the_first_task_runs(scheduler, monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())

    def wait_for_the_bar(block):
        deadline = time.monotonic() + 60
        while "statistics" not in sys.stderr.getvalue():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return block

    blocks = da.from_array([1.0]).map_blocks(wait_for_the_bar, meta=np.ones(0))
    assert dp.stats(blocks).mean == 1


def test_an_error_in_a_task_comes_through(scheduler, monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    with pytest.raises(ZeroDivisionError):
        dp.stats(slow(lambda block: block + 1 // 0 if block.size else block))


def test_a_report_can_stop_the_job(scheduler):
    def report(done, total):
        raise TimeoutError

    with pytest.raises(TimeoutError):
        slow().compute(report=report)


def test_statistics_with_a_bar_equal_those_without(scheduler, phantom, monkeypatch):
    data = dp.from_array(dp.open(phantom).array.rechunk(20))
    wanted = dp.stats(data.compute(), bins=9)
    monkeypatch.setattr(sys, "stderr", Terminal())
    assert dp.stats(data, bins=9) == wanted
    assert "statistics" in sys.stderr.getvalue()
