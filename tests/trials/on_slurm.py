"""The examples for Slurm, on two nodes that are hosts of their own: `make test-slurm`."""

import pytest

import daskproc as dp
from tests.cluster.launch import wait_until
from tests.support import ROOT, cli_here
from tests.trials import job
from tests.trials.slurm import Slurm

EXAMPLES = ROOT / "examples"
# The examples' 16 ranks would take minutes to start on a small machine.
SMALL = "--ntasks-per-node=2"
OPEN_MPI = {"MPI4PY_LIBMPI": "libmpi.so.40"}

# It leaves random bytes in the memory that MPI is about to get, as any real program may.
UNTIDY = """
import os
import daskproc as dp

kept = [os.urandom(4000 + n % 300) for n in range(8000)][::40]
with dp.scheduler("mpi", interface="ib0", timeout=40) as client:
    print("workers:", len(client.nthreads()))
"""

PIPELINE = """
daskproc: 1
plugins: [slow.py]
steps:
  - normalize: {minus_log: true}
  - slow
  - reconstruct: {center: 127.5}
  - save: volume.nxs
  - export: {path: train.mindrecord, shards: 4}
"""
# It counts its calls, and stands still after most of the sinograms while the file `stall` exists.
SLOW = """
import time
from pathlib import Path

import daskproc as dp

@dp.step(pattern="sinogram")
def slow(sinogram):
    calls = Path(__file__).with_name("calls")
    with calls.open("a") as file:
        file.write(".")
    while calls.stat().st_size > 96 and calls.with_name("stall").exists():
        time.sleep(1)
    return sinogram
"""


@pytest.fixture
def slurm(network):
    return Slurm(network)


@pytest.fixture(scope="module")
def exported(scan, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    flags = ["--normalize", "--pattern", "sinogram", "--sample", "random"]
    assert cli_here("export", scan, folder / "train.mindrecord", *flags).returncode == 0
    return job.shards(folder)


def export(slurm, *options, env=None):
    script = EXAMPLES / "slurm_export.sh"
    return slurm.submit(*options, script, "scan.nxs", "out/train.mindrecord", env=env)


@pytest.mark.parametrize("options", [[], *[[SMALL]] * 5])
def test_the_export_example_works_every_time(slurm, exported, options):
    assert slurm.outcome(export(slurm, *options)) == "COMPLETED"
    assert job.shards(slurm.shared / "out") == exported
    assert "error" not in slurm.log().lower()


def test_the_export_example_with_a_sites_open_mpi(slurm, exported):
    number = export(slurm, SMALL, env=OPEN_MPI | {"SLURM_MPI_TYPE": "pmix"})
    assert slurm.outcome(number) == "COMPLETED"
    assert job.shards(slurm.shared / "out") == exported


@pytest.mark.parametrize("launcher", ["srun --mpi=pmi2", "mpiexec"])
def test_the_start_does_not_depend_on_what_was_in_memory(slurm, launcher):
    (slurm.shared / "untidy.py").write_text(UNTIDY)
    number = slurm.submit("--nodes=2", SMALL, f"--wrap={launcher} python untidy.py")
    assert slurm.outcome(number) == "COMPLETED"
    assert "workers: 2" in slurm.log()


def test_a_start_that_hangs_is_ended(slurm):
    """This is the fault that daskproc avoids unless MPICH is told to use UCX."""
    (slurm.shared / "untidy.py").write_text(UNTIDY)
    command = "--wrap=srun --mpi=pmi2 python untidy.py"
    number = slurm.submit("--nodes=2", SMALL, command, env={"MPIR_CVAR_CH4_NETMOD": "ucx"})
    assert slurm.outcome(number, 120) == "FAILED"
    assert "error: MPI's ranks did not all meet in 40 s" in slurm.log()


@pytest.mark.parametrize(
    ("protocol", "words"),
    [("none", "use `srun --mpi=pmi2` for MPICH"), ("pmix", "unsupported PMI version PMIx")],
)
def test_a_protocol_that_mpich_does_not_speak_ends_the_job(slurm, protocol, words):
    assert slurm.outcome(export(slurm, SMALL, env={"SLURM_MPI_TYPE": protocol})) == "FAILED"
    assert words in slurm.log()


def test_a_pipeline_that_outlasts_its_time_limit_is_requeued(slurm, scan, tmp_path):
    shared = slurm.shared
    for folder in (shared, tmp_path):
        (folder / "recon.yaml").write_text(PIPELINE)
        (folder / "slow.py").write_text(SLOW)
    (shared / "stall").touch()
    # Slurm looks at its limits twice a minute, and may signal a minute early.
    limits = ["--time=3", "--signal=B:USR1@60"]
    script = EXAMPLES / "slurm_pipeline.sh"
    env = {"DASK_DASKPROC__MEMORY": "32MiB"}
    number = slurm.submit(SMALL, *limits, script, "recon.yaml", "out", "scan.nxs", env=env)
    wait_until(lambda: slurm.fact(number, "Restarts") != "0", 200, pause=1)
    before = len((shared / "calls").read_text())
    (shared / "stall").unlink()
    assert slurm.outcome(number) == "COMPLETED"
    assert "error: terminated" in slurm.log()
    assert 0 < before < job.SHAPE[1]
    assert len((shared / "calls").read_text()) - before < job.SHAPE[1]

    dp.run(tmp_path / "recon.yaml", [scan], tmp_path / "out")
    assert job.contents(shared / "out/scan") == job.contents(tmp_path / "out/scan")


@pytest.mark.parametrize("flags", [[], ["--adapt"]], ids=["fixed", "adaptive"])
def test_the_example_for_dask_jobqueue(slurm, scan, tmp_path, flags):
    script = EXAMPLES / "slurm_jobqueue.py"
    done = slurm.login.run("python", script, "scan.nxs", "volume.nxs", "--jobs", 2, *flags)
    print(done.stderr)
    assert "Traceback" not in done.stderr
    assert "Registered to" in "".join(log.read_text() for log in slurm.shared.glob("slurm-*.out"))
    clean = dp.tomo.normalize(dp.tomo.open_scan(scan), minus_log=True)
    dp.save(dp.tomo.reconstruct(clean), tmp_path / "volume.nxs")
    assert job.voxels(slurm.shared / "volume.nxs") == job.voxels(tmp_path / "volume.nxs")
    wait_until(lambda: not slurm.login.run("squeue", "--noheader").stdout, pause=1)
