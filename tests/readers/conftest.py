import warnings

import pytest

from daskproc.errors import DaskprocWarning
from daskproc.readers.hdf5.store import Hdf5Store
from tests.readers.build import write


@pytest.fixture
def no_h5py_reads(monkeypatch):
    """Fail if values are read through h5py, and so under its lock."""

    def refuse(store, box):
        pytest.fail(f"{store.dataset} was read through h5py")

    monkeypatch.setattr(Hdf5Store, "_read_by_h5py", refuse)


@pytest.fixture(scope="session")
def public(shared):
    return shared / "data"


@pytest.fixture
def h5(tmp_path):
    """A function that writes a nested dict as an HDF5 file, and gives its path."""
    return lambda tree, name="a.h5": write(tmp_path / name, tree)


@pytest.fixture(autouse=True)
def _no_stray_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error", DaskprocWarning)
        yield
