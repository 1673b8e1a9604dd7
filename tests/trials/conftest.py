import os
import shutil
import tempfile
from pathlib import Path

import pytest

from daskproc.tomo.phantom import write_phantom
from tests.trials import job
from tests.trials.network import Network


@pytest.fixture(scope="session")
def scan(tmp_path_factory):
    path = tmp_path_factory.mktemp("scan") / "scan.nxs"
    write_phantom(path, job.SHAPE, compression="gzip", compression_opts=1, shuffle=True)
    return path


@pytest.fixture(scope="session")
def expected(scan, tmp_path_factory):
    """What the job gives on this process's threads."""
    folder = tmp_path_factory.mktemp("expected")
    job.work(scan, folder / "out")
    return job.contents(folder / "out")


@pytest.fixture
def network(scan):
    """The shared folder is not under /tmp, of which each host has its own."""
    assert os.geteuid() == 0, "making hosts needs root"
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="daskproc-trial-") as name:
        shared = Path(name)
        shared.chmod(0o755)
        shutil.copy(scan, shared)
        with Network(shared) as network:
            yield network
        for log in sorted(shared.glob("*.log")):  # pytest shows them after a failure
            print(f"== {log.name}", *log.read_text().splitlines()[-40:], sep="\n")
