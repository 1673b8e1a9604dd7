"""However a job on a cluster of ours fails, it ends, and says why once."""

import sys

import pytest

from tests.cluster.launch import DASKPROC, family, is_gone, mpiexec, run, started, wait_until

BROKEN_WORKERS = {"DASK_DISTRIBUTED__WORKER__PRELOAD": "['no_such_module']"}


def errors(done):
    assert done.returncode != 0
    assert done.stdout == ""
    assert "Traceback" not in done.stderr
    return [line for line in done.stderr.splitlines() if line.startswith("error:")]


@pytest.mark.parametrize(
    ("ranks", "flags", "env", "message"),
    [
        (2, [], {}, "at least 3 ranks"),
        (3, ["--shards", "many"], {}, "not a valid integer"),
        (3, ["--dataset", "/missing"], {}, "/missing"),
        (3, [], BROKEN_WORKERS, "the worker did not start on rank 2"),
    ],
    ids=["too few ranks", "flag", "input", "worker"],
)
def test_a_command_under_mpi(phantom, tmp_path, ranks, flags, env, message):
    command = [*DASKPROC, "export", phantom, "out", "--scheduler", "mpi", *flags]
    (error,) = errors(run(*mpiexec(ranks), *command, cwd=tmp_path, env=env))
    assert message in error
    assert not list(tmp_path.iterdir())


def test_a_rank_that_never_joins_ends_the_job(tmp_path):
    (tmp_path / "job.py").write_text(
        """
import os, time

if os.environ["PMI_RANK"] == "2":
    time.sleep(600)
import daskproc as dp

with dp.scheduler("mpi", timeout=1):
    print("ran")
"""
    )
    done = run(*mpiexec(3), sys.executable, "job.py", cwd=tmp_path, timeout=100)
    assert done.returncode != 0
    assert "error: MPI's ranks did not all meet in 1 s" in done.stderr
    assert "ran" not in done.stdout.split()


@pytest.mark.parametrize("task", [0, 3])
def test_an_srun_that_gives_mpi_no_ranks_is_explained_once(phantom, tmp_path, task):
    mpiexec(1)  # or skip
    slurm = {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": str(task)}
    done = run(*DASKPROC, "stats", phantom, "--scheduler", "mpi", cwd=tmp_path, env=slurm)
    if task:
        assert (done.returncode, done.stderr) == (0, "")
    else:
        (error,) = errors(done)
        assert "srun --mpi=pmi2" in error


def test_local_workers_that_cannot_start(phantom, tmp_path):
    command = [*DASKPROC, "export", phantom, "out", "--scheduler", "local"]
    assert errors(run(*command, cwd=tmp_path, env=BROKEN_WORKERS)) == [
        "error: the local cluster did not start: No module named 'no_such_module'"
    ]


def test_a_script_under_mpi_outlives_a_worker_but_not_its_own_exception(tmp_path):
    (tmp_path / "job.py").write_text(
        """
import os, dask, distributed, daskproc as dp

# The scheduler hears of the worker well before its nanny does.
distributed.nanny.WorkerProcess._init_msg_interval *= 80

def die_once():
    if not os.path.exists("died"):
        open("died", "w").close()
        os.kill(os.getpid(), 9)
    return dask.config.get("daskproc.memory")

with dp.scheduler("mpi", memory="200MiB"):
    print(dask.delayed(die_once)().compute())
    dask.delayed(divmod)(1, 0).compute()
"""
    )
    done = run(*mpiexec(3), sys.executable, "job.py", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "200MiB\n")
    assert done.stderr.count("Restarting worker") == done.stderr.count("ZeroDivisionError") == 1


def test_a_local_cluster_explains_a_deadly_task_and_ends_with_its_client(tmp_path):
    (tmp_path / "job.py").write_text(
        """
import os, time, dask, daskproc as dp

with dp.scheduler("local") as client:
    try:
        with dp.scheduler(client.scheduler.address):
            dask.delayed(os._exit)(1).compute()
    except dp.DaskprocError as error:
        print(error, flush=True)
    dask.delayed(lambda: (open("busy", "w"), time.sleep(600)))().compute()
"""
    )
    env = {"DASK_NUM_WORKERS": "1", "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"}
    with started(sys.executable, "job.py", cwd=tmp_path, env=env) as job:
        assert "most likely for lack of memory" in job.stdout.readline()
        wait_until((tmp_path / "busy").exists)
        processes = family(job)
        job.kill()
        assert len(processes) >= 3
        wait_until(lambda: all(map(is_gone, processes)), 30)
