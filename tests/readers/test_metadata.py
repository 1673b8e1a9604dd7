import json
from pathlib import Path

import numpy as np
import pytest

import daskproc as dp
from daskproc.errors import ReadError
from daskproc.readers import metadata
from tests.readers.build import STACK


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
    restored = metadata.restore(json.loads(text), "file").coords["label"]
    assert restored.dims == ("t",)
    np.testing.assert_array_equal(restored.values, values, strict=True)


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("name", ["saved.nxs", "saved.zarr", "saved.tif", "saved"])
def test_files_of_every_version_open(version, name):
    data = dp.open(Path(__file__).parent / f"format_{version}/{name}")
    np.testing.assert_array_equal(data.compute(), STACK, strict=True)
    assert data.dims == ("angle", "y", "x")
    assert data.coords["angle"].tolist() == [0, 30, 60, 90, 120, 150]
    assert data.patterns["trace"] == dp.Pattern("angle", ("y", "x"))


def test_a_saved_tiff_with_a_garbled_description_is_not_opened_in_another_order(tmp_path):
    saved = (Path(__file__).parent / "format_1/saved.tif").read_bytes()
    (tmp_path / "a.tif").write_bytes(saved.replace(b'"dims":', b'"dims";'))
    with pytest.raises(ReadError, match=r"a\.tif.*metadata is damaged"):
        dp.open(tmp_path / "a.tif")


def test_newer_or_damaged_metadata_is_refused():
    stored = {"version": 1, **metadata.describe(dp.from_array(np.zeros(3)))}
    with pytest.raises(ReadError, match=r"out\.zarr.*version 4.*upgrade"):
        metadata.unsealed({**stored, "version": 4}, "out.zarr")
    changes = {"coords": 3}, {"dims": ["other"]}, {"version": 2}, {"version": 0}, {"seal": "0"}
    for damaged in ("{", "[]", "[" * 100_000, *({**stored, **change} for change in changes)):
        with pytest.raises(ReadError, match=r"out\.zarr has damaged"):
            metadata.restore(metadata.unsealed(damaged, "out.zarr"), "out.zarr")
