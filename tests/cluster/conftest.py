import dask
import pytest

import daskproc as dp
from daskproc.tomo.phantom import write_phantom
from tests.cluster import jobs


@pytest.fixture(scope="module")
def local():
    """The client of `dp.scheduler("local")`, with two workers of one thread."""
    config = {"num_workers": 2, "distributed.scheduler.allowed-failures": 100}
    with dask.config.set(config), dp.scheduler("local") as client:
        yield client


@pytest.fixture(scope="session")
def scan(tmp_path_factory):
    path = tmp_path_factory.mktemp("scan") / "scan.nxs"
    write_phantom(path, jobs.SHAPE, compression="gzip", compression_opts=1, shuffle=True)
    return path


@pytest.fixture(scope="session")
def expected(scan, tmp_path_factory):
    """Each command's result on threads."""
    folder = tmp_path_factory.mktemp("expected")
    with dask.config.set(num_workers=2):
        return jobs.results(scan, folder, "numba", "--scheduler", "threads")


@pytest.fixture
def scratch(tmp_path):
    folder = tmp_path / "scratch"
    folder.mkdir()
    with dask.config.set({"temporary-directory": str(folder)}):
        yield folder
