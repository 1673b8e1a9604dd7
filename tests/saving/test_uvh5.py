"""A saved UVH5 file is compressed as its model is, and guarded as other outputs are."""

import h5py
import hdf5plugin
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import daskproc as dp
from benchmarks.faults_saving import flip

STORED = (np.random.default_rng(0).random((12, 512, 2)) * (1 + 1j)).astype("c8")
TIMES = np.repeat(2459000.5 + np.arange(6) / 7, 2)


def night(path, **storage):
    hdf5plugin.register(force=True)  # in place of netCDF4's filters
    with h5py.File(path, "w") as file:
        header = {"time_array": TIMES, "ant_1_array": [0] * 12, "ant_2_array": [1, 2] * 6}
        header |= {"freq_array": np.arange(512.0), "polarization_array": [-5, -6]}
        file.create_group("Header").update(header | {"extra_keywords/note": "windy"})
        arrays = {"visdata": STORED, "flags": STORED.real > 0.9, "nsamples": STORED.real + 1}
        for name, values in arrays.items():
            file.create_dataset(f"Data/{name}", data=values, **storage)
    return path


def filters(dataset):
    creation = dataset.id.get_create_plist()
    return [creation.get_filter(number)[::2] for number in range(creation.get_nfilters())]


@pytest.mark.parametrize(
    "storage",
    [
        hdf5plugin.Bitshuffle(),
        hdf5plugin.Bitshuffle(cname="zstd"),
        hdf5plugin.Blosc(),
        hdf5plugin.Zstd(),
        hdf5plugin.LZ4(),
        {"compression": "gzip", "shuffle": True},
        {"compression": "lzf"},
    ],
)
def test_the_compression_of_the_model_is_kept(tmp_path, storage):
    like = night(tmp_path / "in.uvh5", chunks=(5, 512, 1), **storage)
    data = dp.open(like) * 2
    with (
        h5py.File(path := dp.save(data, tmp_path / "a.uvh5", like=like)) as file,
        h5py.File(like) as old,
    ):
        assert_array_equal(file["Data/visdata"], STORED * 2)
        for name in ("visdata", "flags", "nsamples"):
            assert filters(file["Data"][name]) == filters(old["Data"][name])
    assert dp.open(path).compute().tolist() == data.compute().tolist()


@pytest.mark.parametrize("is_of_flags", [False, True])
def test_a_flipped_bit_is_found_and_is_not_copied(tmp_path, is_of_flags):
    like = night(tmp_path / "in.uvh5")
    flags = dp.open(like).mask
    path = dp.save(flags if is_of_flags else dp.open(like), tmp_path / "a.uvh5", like=like)
    parts = [STORED[7], STORED[7].real > 0.9, STORED[7].real + 1, TIMES, np.bytes_("history")]
    for part in parts:
        flip(path, bit := 8 * path.read_bytes().index(part.tobytes()))
        with pytest.raises(dp.DaskprocError):
            dp.open(path).compute(), dp.open(path, "Data/nsamples").compute()
        flip(path, bit)
    flip(path, 8 * path.read_bytes().index(STORED[7].tobytes()))
    with pytest.raises(dp.DaskprocError, match="checksum"):
        dp.save(flags, tmp_path / "b.uvh5", like=path)


@pytest.mark.parametrize("added", ["gains/x", "Header/extra_keywords/mine", "Data/model"])
def test_an_output_with_added_members_is_never_replaced(tmp_path, added):
    like = night(tmp_path / "in.uvh5")
    for _ in range(2):
        path = dp.save(dp.open(like), tmp_path / "a.uvh5", like=like, overwrite=True)
    with h5py.File(path, "a") as file:
        file[added] = [1, 2]
    with pytest.raises(FileExistsError, match=added.removesuffix("/x")):
        dp.save(dp.open(like), path, like=like, overwrite=True)
    assert_array_equal(dp.open(path).filled(0), dp.open(like).filled(0))
