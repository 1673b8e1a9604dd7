import dask
import pytest

import daskproc as dp


@pytest.fixture(scope="module")
def local():
    """The client of `dp.scheduler("local")`, with two workers of one thread."""
    with dask.config.set(num_workers=2), dp.scheduler("local") as client:
        yield client
