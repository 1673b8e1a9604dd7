import pytest

from daskproc.readers.hdf5.store import Hdf5Store


@pytest.fixture
def no_h5py_reads(monkeypatch):
    """Fail if values are read through h5py, and so under its lock."""

    def refuse(store, box):
        pytest.fail(f"{store.dataset} was read through h5py")

    monkeypatch.setattr(Hdf5Store, "_read_by_h5py", refuse)


@pytest.fixture(scope="session")
def public(shared):
    return shared / "data"
