from importlib.util import find_spec

import dask
import pytest

from tests.support import need


@pytest.fixture(autouse=True)
def _needs_a_device(opencl):
    pass


@pytest.fixture
def whole_install():
    """Lazy arrays need all of daskproc's dependencies, which `make check-gpu` may lack."""
    need(find_spec("h5py"), "daskproc's other dependencies are not installed")


@pytest.fixture(params=["cpu", "gpu"])
def kernels(request):
    """Run the test with each shape of kernel, whatever the device."""
    with dask.config.set({"daskproc.opencl.kernels": request.param}):
        yield request.param


@pytest.fixture
def afresh(monkeypatch, tmp_path):
    """A function that forgets what the process has built and measured. It runs before the test.

    Given `edit`, it makes later programs from the edited source: a real miscompilation.
    """
    from daskproc.backends.opencl import auto, backend, devices, template, tuning

    source = template.program_source

    def forget(edit=lambda text: text):
        for cached in (tuning._tuned, backend._first_working, auto._with_gpu):
            cached.cache_clear()
        for device in devices.all_devices():
            device.fault = None
        monkeypatch.setattr(template, "_templates", {})
        monkeypatch.setattr(template, "program_source", lambda *kind: edit(source(*kind)))
        monkeypatch.setattr(tuning, "unasked", tuning.Allowance())

    with dask.config.set({"daskproc.opencl.cache": str(tmp_path / "cache")}):
        forget()
        yield forget
        forget()
