import pytest

from daskproc.backends import binning, tally


@pytest.fixture(params=["numpy", "kernel"])
def engine(request, monkeypatch):
    """Each way to tally. Small inputs would otherwise never reach the kernel."""
    if request.param == "kernel":
        for module in (tally, binning):
            monkeypatch.setattr(module, "is_kernel_job", lambda size: True)
