import pytest

from daskproc.backends import binning, tally


@pytest.fixture(params=["numpy", "kernel"])
def engine(request, monkeypatch):
    """Each way to tally. Small inputs would otherwise never reach the kernel."""
    if request.param == "kernel":
        monkeypatch.setattr(tally, "SMALL_JOB", -1)
        monkeypatch.setattr(binning, "SMALL_JOB", -1)
