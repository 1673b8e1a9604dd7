"""A damaged or changed file gives an error that names it, and never wrong values."""

import os
import zlib

import h5py
import hdf5plugin
import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal

import daskproc as dp
from daskproc.errors import ReadError
from tests.readers.build import STACK, write
from tests.readers.test_hdf5_values import COMPRESSORS, sample

WRITERS = {
    "a.h5": lambda path, values: write(path, {"x": values}),
    "a.npy": np.save,
    "a.tif": lambda path, values: tifffile.imwrite(path, values, photometric="minisblack"),
    "a.zarr": lambda path, values: zarr.create_array(path, data=values, overwrite=True),
}
COMPRESSED = [name for name in COMPRESSORS if name != "none"]


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_replaced_since_it_was_opened(tmp_path, name):
    WRITERS[name](tmp_path / name, STACK)
    for path in (tmp_path / name, *tmp_path.rglob("zarr.json")):
        os.utime(path, (1, 1))  # clocks of file systems tick slowly
    data = dp.open(tmp_path / name)
    assert_array_equal(data.compute(), STACK)
    WRITERS[name](tmp_path / name, STACK + 1)
    with pytest.raises(ReadError, match=f"{name}.* has changed since it was opened"):
        data.compute()
    assert_array_equal(dp.open(tmp_path / name).compute(), STACK + 1)


def test_a_file_swapped_for_one_of_the_same_size_and_time(h5):
    path, other = h5({"x": STACK}), h5({"x": STACK + 1}, "b.h5")
    data = dp.open(path)
    os.utime(other, ns=(0, path.stat().st_mtime_ns))
    other.replace(path)
    with pytest.raises(ReadError, match=r"a\.h5 has changed"):
        data.compute()


@pytest.mark.parametrize("name", ["a.h5", "a.npy", "a.tif"])
def test_a_truncated_file(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path, sample((6, 40, 50), "u2"))
    data, size = dp.open(path), path.stat().st_size
    for kept in (size * 9 // 10, size // 2, 300):
        os.truncate(path, kept)
        for attempt in (data.compute, lambda: dp.open(path).compute()):
            with pytest.raises(ReadError, match=f"{name}.*truncated"):
                attempt()
    for kept in (20, 7, 0):
        os.truncate(path, kept)
        with pytest.raises(ReadError, match=name):
            dp.open(path)


def with_chunk(path, options, rows, change=bytes):
    """A dataset of 100 rows, whose chunk is that of one with `rows` rows."""
    with h5py.File(path, "w") as file:
        values = sample((rows, 40), "u2")
        donor = file.create_dataset("donor", data=values, chunks=values.shape, **options)
        mask, chunk = donor.id.read_direct_chunk((0, 0))
        target = file.create_dataset("x", (100, 40), "u2", chunks=(100, 40), **options)
        target.id.write_direct_chunk((0, 0), change(chunk), mask)
    return dp.open(path, "x")


@pytest.mark.parametrize("name", COMPRESSED)
@pytest.mark.parametrize(
    ("rows", "change"),
    [(99, bytes), (101, bytes), (5000, bytes), (100, lambda c: c[:-30]), (100, lambda c: c[:3])],
    ids=["short", "long", "huge", "cut", "stump"],
)
def test_a_chunk_of_the_wrong_size(tmp_path, name, rows, change):
    with pytest.raises(ReadError, match=r"/x in .*a\.h5: the chunk at byte \d+ is corrupt"):
        with_chunk(tmp_path / "a.h5", COMPRESSORS[name], rows, change).compute()


@pytest.mark.parametrize("stored", [b"x" * 30, *map(zlib.compress, (bytes(39), bytes(41)))])
def test_one_bad_chunk_among_many_is_named(tmp_path, monkeypatch, stored):
    monkeypatch.setattr("daskproc.backends.KERNEL_JOB", 0)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        x = file.create_dataset("x", data=STACK, chunks=(1, 4, 5), shuffle=True, compression=1)
        x.id.write_direct_chunk((3, 0, 0), stored)
        offset = x.id.get_chunk_info_by_coord((3, 0, 0)).byte_offset
    with pytest.raises(ReadError, match=f"chunk at byte {offset} is corrupt"):
        dp.open(tmp_path / "a.h5").compute()


@pytest.mark.parametrize(
    "options", [{"compression": "gzip"}, {"fletcher32": True}, hdf5plugin.BZip2()], ids=str
)
def test_a_flipped_bit_under_a_checksum(tmp_path, options):
    def flip(chunk):
        return chunk[:99] + bytes([chunk[99] ^ 4]) + chunk[100:]

    with pytest.raises(ReadError, match=r"a\.h5.*corrupt"):
        with_chunk(tmp_path / "a.h5", options, 100, flip).compute()


@pytest.mark.parametrize("name", COMPRESSED)
def test_random_damage_never_crashes_a_decoder(tmp_path, name):
    random, refused = np.random.default_rng(0), 0

    def damage(chunk):
        changed = bytearray(chunk)
        changed[int(len(chunk) ** random.random()) - 1] = random.integers(256)
        return changed

    for number in range(15):
        try:
            with_chunk(tmp_path / f"{number}.h5", COMPRESSORS[name], 100, damage).compute()
        except ReadError:
            refused += 1
    assert refused


def test_a_missing_filter(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        x = file.create_dataset("x", (2, 2), "u1", compression=45678, allow_unknown_filter=True)
        x.id.write_direct_chunk((0, 0), b"1234")
    with pytest.raises(ReadError, match=r"a\.h5: HDF5 filter 45678 is missing"):
        dp.open(tmp_path / "a.h5").compute()


def test_external_storage_is_beside_the_file_and_whole(tmp_path, monkeypatch):
    STACK.tofile(tmp_path / "raw.bin")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", STACK.shape, "u2", external="raw.bin")
    monkeypatch.chdir("/")
    data = dp.open(tmp_path / "a.h5")
    assert_array_equal(data.compute(), STACK)
    os.truncate(tmp_path / "raw.bin", 100)
    for attempt in (data.compute, lambda: dp.open(tmp_path / "a.h5")):
        with pytest.raises(ReadError, match=r"raw\.bin.* truncated"):
            attempt()


@pytest.mark.parametrize("compressors", ["auto", None])
@pytest.mark.parametrize("size", [0, 30])
def test_a_truncated_zarr_chunk(tmp_path, compressors, size):
    zarr.create_array(tmp_path / "a.zarr", data=STACK, chunks=(3, 4, 5), compressors=compressors)
    os.truncate(tmp_path / "a.zarr/c/1/0/0", size)
    data = dp.open(tmp_path / "a.zarr")
    assert_array_equal(data[:3].compute(), STACK[:3])
    with pytest.raises(ReadError, match=r"a chunk of .*a\.zarr"):
        data.compute()
