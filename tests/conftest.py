import os
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import ROOT, SECRET, examples, need

if find_spec("hypothesis"):  # `make check-gpu` runs without it
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
    )
    settings.load_profile("seeded")
    settings.register_profile("counted", examples(100))
    settings.load_profile("counted")

# Processes take whole files in this order. The long ones go first, so that all end together.
LONGEST = (
    "test_processors",
    "opencl/",
    "cluster/",
    "test_tour",
    "test_lab",
    "percentiles/",
    "mindspore",
)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [name not in item.nodeid.split("::")[0] for name in LONGEST])


@pytest.fixture(scope="session")
def shared():
    """The folder that holds the public `data/` and `reference/`."""
    folder = os.environ.get("DASKPROC_TEST_DATA")
    need(folder and Path(folder, "data").is_dir(), "DASKPROC_TEST_DATA names no public data")
    return Path(folder).absolute()


@pytest.fixture(scope="session")
def k11(shared):
    return shared / "data/k11_diad/k11-18014.nxs"


@pytest.fixture(scope="session")
def mindspore():
    """A function that runs a script of `tests/peers/` under real MindSpore."""
    interpreter = ROOT / ".venv-mindspore/bin/python"
    need(interpreter.exists(), "MindSpore is not installed; run `make mindspore`")

    def run(script, *arguments):
        command = [interpreter, ROOT / "tests/peers" / script, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def phantom(tmp_path_factory):
    """A small synthetic NXtomo scan: 60 projections of 24 x 40.

    Each test gets its own file, since a job reuses the flats that an earlier one made from it.
    """
    from daskproc.tomo.phantom import write_phantom

    path = tmp_path_factory.mktemp("phantom") / "phantom.nxs"
    write_phantom(path, (60, 24, 40))
    return path


@pytest.fixture(scope="session")
def opencl(tmp_path_factory):
    """Needs an OpenCL device that works. What the tuner measures is kept out of the home folder."""
    import dask

    import daskproc as dp

    cache = str(tmp_path_factory.mktemp("tuning"))
    with dask.config.set({"daskproc.opencl.cache": cache}):
        try:
            dp.median([1.0], backend="opencl")
        except dp.DaskprocError as error:
            need("wrong answers" in str(error), str(error))
            raise
        yield


@pytest.fixture(scope="session")
def s3():
    """The keyword arguments that reach a mock of S3, which has a bucket named "bucket"."""
    import s3fs
    from moto.server import ThreadedMotoServer

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        address = "http://{}:{}".format(*server.get_host_and_port())
        options = {"key": "tester", "secret": SECRET, "endpoint_url": address}
        s3fs.S3FileSystem(**options).mkdir("bucket")
        yield {"storage_options": options}
        server.stop()
