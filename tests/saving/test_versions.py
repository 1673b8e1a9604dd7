"""Pyramids, netCDF, calibrated TIFF and UVH5 of each version of the description open."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import daskproc as dp

VALUES = np.arange(48, dtype="u2").reshape(4, 6, 2)  # y, x and channels


@pytest.fixture(params=[2, 3])
def folder(request, tmp_path):
    kept = Path(__file__).parents[1] / f"readers/format_{request.param}"
    return shutil.copytree(kept, tmp_path / "copy")


@pytest.mark.parametrize("name", ["image.ome.zarr", "image.nc", "image.tif"])
def test_an_image_opens_and_is_replaced(folder, name):
    data = dp.open(folder / name)
    assert_array_equal(data.transpose("y", "x", "c"), VALUES, strict=True)
    assert_array_equal(data.coords["x"], np.arange(6) / 2)
    assert_array_equal(
        dp.open(dp.save(VALUES[..., 0], folder / name, overwrite=True)), VALUES[..., 0]
    )


def test_a_smaller_level_opens(folder):
    level = dp.open(folder / "image.ome.zarr", "1").transpose("y", "x", "c")
    assert_array_equal(level, VALUES.reshape(2, 2, 3, 2, 2).mean((1, 3)))
    assert_array_equal(level.coords["x"], [0.25, 1.25, 2.25])


def test_uvh5_opens_and_is_replaced(folder):
    like = shutil.copy(path := folder / "night.uvh5", folder / "like.uvh5")
    assert_array_equal(dp.open(path)[:, 0], VALUES)
    dp.save(dp.open(like) * 2, path, like=like, overwrite=True)
    assert_array_equal(dp.open(path)[:, 0], VALUES * 2)
