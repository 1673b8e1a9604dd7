"""Reading by offset gives what h5py gives."""

import errno
import itertools
import os
import pickle
import zlib

import h5py
import hdf5plugin
import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numcodecs.fletcher32 import Fletcher32

import daskproc as dp
from daskproc.readers import handles, runs
from daskproc.readers.hdf5 import direct, filters, native
from daskproc.readers.hdf5.store import Hdf5Store
from daskproc.readers.hdf5.tree import open_tree
from daskproc.storage import system
from tests.support import examples, not_on_windows

DTYPES = ["u1", "i1", "?", "<u2", ">u2", ">i4", "<i8", "<f2", "<f4", ">f4", ">f8", "<c8", ">c16"]
COMPRESSORS = {
    "none": {},
    "gzip": {"compression": "gzip"},
    "zstd": dict(hdf5plugin.Zstd()),
    "lzf": {"compression": "lzf"},
    "lz4": dict(hdf5plugin.LZ4()),
    "lz4-blocks": dict(hdf5plugin.LZ4(nbytes=200)),
    "blosc": dict(hdf5plugin.Blosc(cname="lz4")),
    "blosc-zstd-bits": dict(hdf5plugin.Blosc(cname="zstd", shuffle=hdf5plugin.Blosc.BITSHUFFLE)),
    "bitshuffle-lz4": dict(hdf5plugin.Bitshuffle(cname="lz4")),
    "bitshuffle-zstd": dict(hdf5plugin.Bitshuffle(nelems=16, cname="zstd")),
}
OTHER_FILTERS = {
    "bzip2": dict(hdf5plugin.BZip2()),
    "snappy": dict(hdf5plugin.Blosc(cname="snappy")),
    "scaleoffset": {"scaleoffset": 0},
}


def sample(shape, dtype, seed=0):
    """Values that compress, and that use more than one byte."""
    numbers = np.random.default_rng(seed).integers(0, 5, shape) * 259
    return (numbers + 1j * numbers[::-1] if np.dtype(dtype).kind == "c" else numbers).astype(dtype)


@st.composite
def boxes(draw, shape):
    starts = [draw(st.just(0) | st.integers(0, size - 1)) for size in shape]
    stops = [draw(st.just(n) | st.integers(at + 1, n)) for at, n in zip(starts, shape, strict=True)]
    steps = [draw(st.sampled_from([1, 1, 1, 2, 3, 4, 7])) for _ in shape]
    return tuple(map(slice, starts, stops, steps))


@examples(400)
@given(st.data())
def test_any_dataset_equals_h5py(tmp_path, monkeypatch, data):
    draw = data.draw
    shape = tuple(draw(st.lists(st.integers(1, 13), min_size=1, max_size=4)))
    values = sample(shape, draw(st.sampled_from(DTYPES)))
    storage = {"fillvalue": values.dtype.type(draw(st.sampled_from([0, 1])))}
    if draw(st.integers(0, 4)):
        storage.update(
            COMPRESSORS[draw(st.sampled_from(sorted(COMPRESSORS)))],
            chunks=tuple(draw(st.integers(1, size)) for size in shape),
            maxshape=tuple(draw(st.sampled_from([size, size, size + 9, None])) for size in shape),
            shuffle=draw(st.booleans()),
            fletcher32=draw(st.booleans()),
            fill_time=draw(st.sampled_from(["ifset", "ifset", "never", "alloc"])),
        )
    # Small limits, so that small arrays take every way of reading.
    monkeypatch.setattr(runs, "_CALL_BYTES", draw(st.sampled_from([0, 40, 1 << 14])))
    batch = draw(st.sampled_from([16, 300, 1 << 20]))
    monkeypatch.setattr(handles.LocalHandle, "batch_bytes", batch)
    monkeypatch.setattr("daskproc.backends.KERNEL_JOB", draw(st.sampled_from([0, 1 << 26])))
    path = tmp_path / f"{len(list(tmp_path.iterdir()))}.h5"
    version, block = draw(st.sampled_from(["earliest", "latest"])), draw(st.sampled_from([0, 1024]))
    with h5py.File(path, "w", libver=version, userblock_size=block) as file:
        dataset = file.create_dataset("x", shape, values.dtype, **storage)
        written = draw(st.just(()) | st.just((slice(0),)) | boxes(shape))
        dataset[written] = values[written]
        if dataset.chunks and draw(st.booleans()):  # a chunk that skipped every filter
            raw = sample(dataset.chunks, values.dtype, 1).tobytes()
            skipped = 2 ** dataset.id.get_create_plist().get_nfilters() - 1
            dataset.id.write_direct_chunk((0,) * len(shape), raw, skipped)
    with open_tree(str(path)) as root:  # `open` would refuse what was never written
        store = Hdf5Store.describe(root.dataset("x"))
    with h5py.File(path) as file:
        for box in (tuple(slice(0, n, 1) for n in shape), draw(boxes(shape)), draw(boxes(shape))):
            np.testing.assert_array_equal(store.read(box), file["x"][box], strict=True)


@pytest.mark.parametrize("name", COMPRESSORS)
@pytest.mark.parametrize("dtype", ["<u2", ">f4", "?", "<c8"])
def test_common_filters_are_decoded_outside_h5py(tmp_path, no_h5py_reads, name, dtype):
    values = sample((3, 301, 203), dtype)
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        options = {"shuffle": name == "gzip", "fletcher32": name == "zstd", **COMPRESSORS[name]}
        file.create_dataset("x", data=values, chunks=(2, 301, 203), **options)
        file["contiguous"] = values
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file["linked"] = h5py.ExternalLink("a.h5", "x")
        file["x"] = h5py.SoftLink("linked")
    for data in (dp.open(tmp_path / "b.h5", "x"), dp.open(tmp_path / "a.h5", "contiguous")):
        np.testing.assert_array_equal(data.compute(), values, strict=True)
        np.testing.assert_array_equal(data[1:, 7, ::2].compute(), values[1:, 7, ::2])


@pytest.mark.parametrize("dtype", ["<u2", ">f4", "<i8", "<c16"])
@pytest.mark.parametrize("is_exported", [True, False])
def test_large_shuffled_chunks_with_and_without_the_c_function(
    tmp_path, monkeypatch, no_h5py_reads, dtype, is_exported
):
    if not is_exported:
        monkeypatch.setattr(native, "unshuffle", lambda: None)
    values = np.frombuffer(np.random.default_rng(0).bytes(3 * 16411 * 16), dtype).reshape(3, -1)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=(1, 16411), shuffle=True)
    assert dp.open(tmp_path / "a.h5").compute().tobytes() == values.tobytes()


@not_on_windows("wheel of deflate that exports its C functions")
@pytest.mark.parametrize("dtype", ["u1", "<u2", ">f4", "<i8", "<c16"])
@pytest.mark.parametrize("shuffle", [True, False])
def test_many_small_gzip_chunks_are_inflated_in_one_call(tmp_path, monkeypatch, dtype, shuffle):
    monkeypatch.setattr("daskproc.backends.KERNEL_JOB", 0)
    monkeypatch.setattr(filters.Pipeline, "decode", None)
    values = sample((8, 301), dtype)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=(1, 301), shuffle=shuffle, compression=1)
    np.testing.assert_array_equal(dp.open(tmp_path / "a.h5").compute(), values, strict=True)


@pytest.mark.parametrize("size", [1, 4096, *range(2**19 - 1, 2**19 + 3), 300_001])
@pytest.mark.parametrize("kernel_job", [10**9, 0], ids=["NumPy", "kernel"])
def test_our_checksum_is_fletchers(size, kernel_job, monkeypatch):
    monkeypatch.setattr("daskproc.backends.KERNEL_JOB", kernel_job)
    for data in (np.random.default_rng(size).bytes(size), b"\xff" * size, bytes(size)):
        assert filters.fletcher32(memoryview(data)) == bytes(Fletcher32().encode(data))[-4:]


@pytest.mark.parametrize("name", OTHER_FILTERS)
def test_other_filters_go_through_h5py(tmp_path, name):
    values = sample((5, 30, 20), "i4")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=(2, 30, 20), **OTHER_FILTERS[name])
    np.testing.assert_array_equal(dp.open(tmp_path / "a.h5")[1:, ::3].compute(), values[1:, ::3])


def test_each_bit_of_a_filter_mask_skips_one_filter(tmp_path, no_h5py_reads):
    values = sample((4, 50), "u2")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        x = file.create_dataset("x", (4, 50), "u2", chunks=(1, 50), shuffle=True, compression=4)
        for mask, row in enumerate(values):
            raw = row.tobytes() if mask & 1 else row.view("u1").reshape(-1, 2).T.tobytes()
            x.id.write_direct_chunk((mask, 0), raw if mask & 2 else zlib.compress(raw), mask)
    np.testing.assert_array_equal(dp.open(tmp_path / "a.h5").compute(), values)


def test_a_type_with_padding_bits_is_converted_by_h5py(tmp_path):
    twelve_bits = h5py.h5t.STD_U16LE.copy()
    twelve_bits.set_precision(12)
    twelve_bits.set_offset(4)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        h5py.h5d.create(file.id, b"x", twelve_bits, h5py.h5s.create_simple((2, 2)))
        file["x"][...] = [[1, 2], [3, 4095]]
    assert dp.open(tmp_path / "a.h5").compute().tolist() == [[1, 2], [3, 4095]]


def test_the_callers_own_handles_do_not_clash_with_ours(tmp_path):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        x = file.create_dataset("x", data=np.zeros((4, 4)))
        x[1] = 7  # still in HDF5's buffer
        assert dp.open(path).compute()[1, 0] == 7
    with h5py.File(path, locking=False):
        assert dp.open(path).compute()[1, 0] == 7
    with h5py.File(path, "r+") as file:
        file["x"][1] = 8
    assert dp.open(path).compute()[1, 0] == 8


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_slice_reads_only_its_chunks(tmp_path, monkeypatch, compression):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        values = sample((40, 64, 64), "u2")
        x = file.create_dataset("x", data=values, chunks=(1, 32, 64), compression=compression)
        needed = [x.id.get_chunk_info_by_coord((n, 32, 0)) for n in (3, 13, 23)]
    seen, read_into = [], system.read_into

    def spy(descriptor, offset, buffer):
        seen.append(range(offset, offset + len(buffer)))
        return read_into(descriptor, offset, buffer)

    data = dp.open(tmp_path / "a.h5")
    monkeypatch.setattr(system, "read_into", spy)
    part = data.preview("3:24:10, 40:50, :").compute()
    np.testing.assert_array_equal(part, values[3:24:10, 40:50])
    allowed = {at for c in needed for at in range(c.byte_offset, c.byte_offset + c.size)}
    assert seen
    assert set(itertools.chain(*seen)) <= allowed


def test_opening_reads_no_chunk_index_and_tasks_carry_none(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (100_000, 600, 600), "u2", chunks=(1, 600, 600), fillvalue=0)[
            77_777
        ] = 5
    with monkeypatch.context() as patch:
        patch.setattr(direct, "_chunk_index", None)
        data = dp.open(tmp_path / "a.h5")
    assert data[77_776:77_779, 9, 9].compute().tolist() == [0, 5, 0]
    assert len(pickle.dumps(data._source.store)) < 1000


@not_on_windows("way to delete an open file, so none stays open")
def test_open_files_are_few_and_deleted_ones_are_let_go(tmp_path):
    def held():
        return [f.path for f in psutil.Process().open_files() if f.path.startswith(str(tmp_path))]

    for number in range(handles.MAX_OPEN_FILES + 10):
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file["x"] = [number]
        assert dp.open(tmp_path / f"{number}.h5").compute() == number
    assert len(held()) == handles.MAX_OPEN_FILES
    before = psutil.Process().num_fds()
    for path in held():
        tmp_path.joinpath(path).unlink()
    dp.open(tmp_path / "0.h5").compute()
    assert psutil.Process().num_fds() == before - handles.MAX_OPEN_FILES + 1


@pytest.mark.skipif(not hasattr(os, "RWF_NOWAIT"), reason="only Linux tells what is cached")
@pytest.mark.parametrize("answer", ["cold", "partly cached", "cannot tell"])
def test_strided_runs_that_are_not_cached_are_fetched_together(tmp_path, monkeypatch, answer):
    def read(descriptor, buffers, offset, flags=0):
        if flags and answer == "partly cached":
            return preadv(descriptor, [buffers[0][:10]], offset)
        if flags:
            raise OSError(errno.EAGAIN if answer == "cold" else errno.EOPNOTSUPP, "")
        events.append("read")
        return preadv(descriptor, buffers, offset)

    values = sample((20, 64, 512), "u2")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = values
    data, events, preadv = dp.open(tmp_path / "a.h5"), [], os.preadv
    monkeypatch.setattr(os, "preadv", read)
    monkeypatch.setattr(os, "posix_fadvise", lambda *_: events.append("fetch"))
    np.testing.assert_array_equal(data[:, 5], values[:, 5])
    assert events == ["fetch"] * (0 if answer == "cannot tell" else 20) + ["read"] * 20
