"""A little of a giant array costs little, and what cannot fit is refused with the reason."""

import tracemalloc

import numpy as np
import pytest
import zarr

import daskproc as dp
from daskproc.errors import BudgetError
from tests.frames.helpers import hollow
from tests.support import cli_here


@pytest.mark.parametrize("out", ["a.mindrecord", "a.parquet"])
@pytest.mark.parametrize("scans", [1, 2])
def test_five_records_of_a_billion_frames(tmp_path, out, scans):
    path = tmp_path / "long.zarr"
    zarr.create_array(path, shape=(10**9, 4, 4), chunks=(1000, 4, 4), dtype="u1", fill_value=7)
    # Compiling a kernel would be traced too.
    cli_here("export", path, tmp_path / "first", "--num-samples", "1")
    tracemalloc.start()
    try:
        cli_here(
            "export", *[path] * scans, tmp_path / out, "--sample", "random", "--num-samples", "5"
        )
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()
    found = dp.read_records(tmp_path / out).batch(slice(None))
    ids = dp.samplers.Random(num_samples=5).ids(scans * 10**9)
    np.testing.assert_array_equal(found["frame"] + found.get("scan", 0) * 10**9, ids)
    assert (found["image"] == 7).all()


def test_the_order_of_too_many_records_is_refused(tmp_path):
    with pytest.raises(BudgetError, match=r"order of 1,000,000,000,000 records.*num_samples"):
        dp.write_records(tmp_path / "a", {"image": hollow(10**12, 4, 4)})


def test_a_result_larger_than_the_machine_is_refused():
    with pytest.raises(BudgetError, match=r"the result needs .* this machine allows"):
        hollow(10**7, 2160, 2560).compute()
