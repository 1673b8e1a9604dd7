import dask
import pytest


@pytest.fixture(autouse=True)
def _needs_a_device(opencl):
    pass


@pytest.fixture(params=["cpu", "gpu"])
def kernels(request):
    """Run the test with each shape of kernel, whatever the device."""
    with dask.config.set({"daskproc.opencl.kernels": request.param}):
        yield request.param
