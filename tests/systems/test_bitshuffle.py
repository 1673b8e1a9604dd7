"""Bitshuffle where hdf5plugin exports no functions, as on Windows."""

import h5py
import hdf5plugin
import numpy as np
import pytest

import daskproc as dp
from daskproc.readers.hdf5 import native


@pytest.mark.parametrize("compressor", ["lz4", "zstd"])
@pytest.mark.parametrize(("dtype", "block"), [("u1", 0), ("<u2", 64), (">f4", 8), ("<c16", 0)])
@pytest.mark.parametrize("size", [5, 64, 1003, 20_001])
def test_values_come_back_and_a_wrong_size_is_refused(
    tmp_path, monkeypatch, compressor, dtype, block, size
):
    monkeypatch.setattr(native, "bitshuffle_decompress", lambda _: None)
    values = np.random.default_rng(0).integers(0, 200, size).astype(dtype)
    options = dict(hdf5plugin.Bitshuffle(block, compressor))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        sound = file.create_dataset("sound", data=values, chunks=size, **options)
        longer = file.create_dataset("longer", size + 8, dtype, chunks=size + 8, **options)
        longer.id.write_direct_chunk((0,), sound.id.read_direct_chunk((0,))[1])
    np.testing.assert_array_equal(dp.open(tmp_path / "a.h5", "sound"), values)
    with pytest.raises(dp.DaskprocError, match="corrupt"):
        dp.open(tmp_path / "a.h5", "longer").compute()
