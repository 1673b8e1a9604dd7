import daskproc as dp
from tests.support import python


def test_import_and_help_load_nothing_heavy():
    code = "import sys, daskproc.cli; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = set(python("-c", code).stdout.split())
    assert "click" in loaded
    assert not loaded & {"numpy", "dask", "distributed", "numba", "h5py", "zarr", "pyopencl"}


def test_every_public_name_loads():
    for name in dp.__all__:
        assert getattr(dp, name).__doc__, name
