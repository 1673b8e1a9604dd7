import dask
import pytest


@pytest.fixture(autouse=True)
def _two_workers():
    """Plans, and their warnings, follow the number of workers. Keep the machine's out of it."""
    with dask.config.set(num_workers=2):
        yield
