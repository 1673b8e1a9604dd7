import json

import numpy as np
import pytest

import daskproc as dp
from daskproc.errors import ReadError
from daskproc.readers import metadata


@pytest.mark.parametrize(
    "values",
    [
        np.array([0.1, np.nan, -np.inf], np.float32),
        np.array([0.1, 1e-300, 2459000.123456789]),
        np.array([0, 2**64 - 1, 5], np.uint64),
        np.array([True, False, True]),
        np.array([1 + 2j, 0.1j, -3], np.complex64),
        np.array(["xx", "é", ""]),
        np.array([b"a", b"bc", b""]),
        np.array(["2020-01-01T01:02:03", "NaT", "1969-01-01"], "datetime64[ns]"),
        np.array([1, -2, 3], "timedelta64[s]"),
    ],
    ids=lambda values: str(values.dtype),
)
def test_coordinates_come_back_exactly(values):
    data = dp.from_array(np.zeros((3, 2)), dims=("t", "x"), coords={"label": ("t", values)})
    text = json.dumps(metadata.describe(data), allow_nan=False)
    restored = metadata.restore(text, "file").coords["label"]
    assert restored.dim == "t"
    np.testing.assert_array_equal(restored.values, values, strict=True)


def test_newer_or_damaged_metadata_is_refused():
    stored = metadata.describe(dp.from_array(np.zeros(3)))
    with pytest.raises(ReadError, match=r"out\.zarr.*version 2.*upgrade"):
        metadata.restore({**stored, "version": 2}, "out.zarr")
    for damaged in ("{", "[]", {**stored, "coords": 3}):
        with pytest.raises(ReadError, match=r"out\.zarr has damaged"):
            metadata.restore(damaged, "out.zarr")
