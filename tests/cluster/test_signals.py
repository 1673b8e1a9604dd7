"""Ctrl-C and SIGTERM stop a job, clean up scratch, and leave an export that resumes."""

import os
import signal
import sys
from pathlib import Path

import dask
import pytest

import daskproc as dp
from tests.cluster import jobs
from tests.cluster.launch import family, is_gone, mpiexec, run, started, wait_until
from tests.support import not_on_windows

# Every process of the job imports this. One shard is written, and the others never finish.
STALL = """
import fnmatch, os, sys, time

def stall(event, arguments):
    if event == "os.rename" and fnmatch.fnmatch(arguments[1], "*/train.mindrecord?/data"):
        try:
            os.mkdir("first")
        except FileExistsError:
            open("stalled", "w").close()
            time.sleep(600)

sys.addaudithook(stall)
"""
CONSOLE_SCRIPT = Path(sys.executable).with_name("daskproc")


def command(where, scan, folder):
    start = [*mpiexec(4), CONSOLE_SCRIPT] if where == "mpi" else [CONSOLE_SCRIPT]
    flags = ["--scheduler", where, *(["--interface", "lo"] if where == "mpi" else [])]
    return [*start, *jobs.arguments("export", scan, folder), *flags, "--mode", "resume"]


@not_on_windows("signals that one process can send to another")
@pytest.mark.parametrize(
    ("where", "number", "word"),
    [
        ("threads", signal.SIGINT, "interrupted"),
        ("threads", signal.SIGTERM, "terminated"),
        ("local", signal.SIGINT, "interrupted"),
        pytest.param("mpi", signal.SIGTERM, "terminated", marks=pytest.mark.thorough),
    ],
)
def test_a_stopped_export_resumes(scan, expected, scratch, tmp_path, where, number, word):
    out, stalled = tmp_path / "out", tmp_path / "stalled"
    (tmp_path / "sitecustomize.py").write_text(STALL)
    env = {"DASK_TEMPORARY_DIRECTORY": str(scratch)}
    env |= {"DASK_NUM_WORKERS": "2", "SLURM_CPUS_PER_TASK": "1"}

    def first_shard():
        is_done = any(out.glob(".daskproc-saving-*/receipts/*"))
        return is_done and next(out.glob(".daskproc-saving-*/*/output/train.mindrecord?/data"))

    with started(*command(where, scan, out), cwd=tmp_path, env=env, path=[tmp_path]) as job:
        wait_until(lambda: job.poll() is not None or (stalled.exists() and first_shard()))
        assert job.poll() is None, job.stderr.read()
        processes, kept = family(job), first_shard().stat().st_ino
        if number == signal.SIGINT:  # a terminal signals one group, a batch system every process
            os.killpg(job.pid, number)
        else:
            for process in processes:
                process.send_signal(number)
        _, stderr = job.communicate(timeout=60)
    assert (job.returncode, stderr.splitlines()[-1]) == (128 + number, f"error: {word}")
    assert "Traceback" not in stderr
    wait_until(lambda: all(map(is_gone, processes)), 30)
    assert not list(scratch.glob("daskproc-*"))
    assert not list(out.glob(".daskproc-saving-*/attempt-*"))
    with pytest.raises(dp.DaskprocError):
        dp.read_records(out / "train.mindrecord")

    if where == "mpi":
        done = run(*command(where, scan, out), cwd=tmp_path, env=env)
        assert (done.returncode, done.stdout.count("Wrote")) == (0, 1), done.stderr
        assert done.stderr.count("Using the 48 projections") == 1
        assert "distributed" not in done.stderr
    else:  # on another scheduler
        with dask.config.set(num_workers=1):
            jobs.result("export", scan, out, "--mode", "resume")
    assert jobs.output("export", out) == expected["export"]
    assert kept in [path.stat().st_ino for path in out.iterdir()]


def test_a_signal_while_the_ranks_start_ends_them_all(tmp_path):
    (tmp_path / "job.py").write_text(
        """
import os, signal, daskproc as dp
from daskproc.cluster import allocation

here = allocation.Seat.here
allocation.Seat.here = lambda: os.kill(os.getpid(), signal.SIGTERM) or here()
with dp.scheduler("mpi"):
    print("started")
"""
    )
    done = run(*mpiexec(3), sys.executable, "job.py", cwd=tmp_path, timeout=100)
    assert (done.returncode, done.stdout) == (143, "")
    assert done.stderr.count("error: terminated") == 1
