"""Damage to a saved array is an error, and never other values or other axes."""

import json
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st

import daskproc as dp
from benchmarks import faults_saving as faults
from daskproc.errors import ReadError
from daskproc.readers import checked
from tests.readers.test_hdf5_values import boxes
from tests.saving.support import NAMES, in_small_pieces
from tests.support import examples, not_on_windows

VERSION_1 = Path(__file__).parents[1] / "readers/format_1"
DATA = faults.sample(1)
VALUES = DATA.compute()


def save(path, data=DATA, **options):
    with in_small_pieces():
        return dp.save(data, path, **options)


def file_with(path, text):
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return next(file for file in files if text in file.read_bytes())


def refused(path, match=None):
    with pytest.raises(ReadError, match=match):
        dp.open(path).compute()


@pytest.mark.parametrize("name", ["out.nxs", "out.tif", "out/"])
def test_a_flipped_value_is_found_by_any_read_of_its_piece(tmp_path, name):
    path, row = save(f"{tmp_path}/{name}"), VALUES[3, 7].tobytes()
    file = file_with(path, row)
    faults.flip(file, 8 * file.read_bytes().index(row))
    for part in (..., 3, (slice(None), 7), (3, 7, 0), [4, 3], (slice(1, None, 2), slice(7, 9))):
        with pytest.raises(ReadError, match="do not match their checksum"):
            dp.open(path)[part].compute()
    np.testing.assert_array_equal(dp.open(path)[0], VALUES[0])


def test_h5py_checks_a_nexus_file_too(tmp_path):
    path = save(tmp_path / "out.nxs")
    faults.flip(path, 8 * path.read_bytes().index(VALUES[3, 7].tobytes()))
    with h5py.File(path) as file, pytest.raises(OSError, match="filter"):
        file["entry/data/data"][:]


def test_a_nexus_chunk_of_zeros_passes_fletcher_but_not_us(tmp_path):
    path = save(tmp_path / "out.nxs")
    with h5py.File(path) as file:
        chunk = file["entry/data/data"].id.get_chunk_info(1)
    with path.open("r+b") as file:
        file.seek(chunk.byte_offset)
        file.write(bytes(chunk.size))
    refused(path, "checksum")


@pytest.mark.parametrize("text", [b'"daskproc"', b'"version": 3', b'"angle": {', b"3.0, 4.0"])
@pytest.mark.parametrize("name", NAMES)
def test_a_flipped_bit_in_the_description(tmp_path, name, text):
    path = save(f"{tmp_path}/{name}")
    text = b"daskproc\0" if (name, text) == ("out.nxs", b'"daskproc"') else text
    file = file_with(path, text)
    start = 8 * file.read_bytes().rindex(text)
    for bit in range(start, start + 8 * len(text), 5):
        faults.flip(file, bit)
        refused(path)
        faults.flip(file, bit)


@not_on_windows("fork")
def test_a_wrong_size_in_the_heap_of_a_nexus_file_does_not_hang_hdf5(tmp_path):
    def read_each():
        for bit in range(start, start + 8 * 260, 29):
            faults.flip(path, bit)
            assert faults.read_damaged(path, DATA) in (0, 1)
            faults.flip(path, bit)
        return 0

    path = save(tmp_path / "out.nxs")
    start = 8 * path.read_bytes().index(b"GCOL")
    with in_small_pieces():
        assert faults.forked(read_each) == 0


@pytest.mark.parametrize("name", ["out.zarr", "out/"])
def test_any_file_that_is_lost_swapped_or_of_another_save(tmp_path, name):
    path, other = save(f"{tmp_path}/{name}"), save(f"{tmp_path}/b/{name}", faults.sample(2))
    files = sorted(path.iterdir())
    assert len(files) > 3
    for file, neighbour in zip(files, files[1:] + files[:1], strict=True):
        kept = file.rename(tmp_path / "kept")
        refused(path)
        for stranger in (other / file.name, neighbour):
            shutil.copy(stranger, file)
            refused(path)
            file.unlink()
        kept.rename(file)
    assert faults.is_same(dp.open(path), DATA)


def test_some_frames_or_several_outputs_open_as_a_checked_stack(tmp_path):
    folder = save(f"{tmp_path}/frames/")
    both = [dp.save(VALUES + n, tmp_path / f"both/{n}.tif") for n in (0, 1)]
    stacks = {
        folder / "frame_00000.tif": VALUES[0],
        folder / "frame_0000[01].tif": VALUES[:2],
        folder / "frame_0000[024].tif": VALUES[::2],
        folder / "*.tif": VALUES,
        tmp_path / "both": np.concatenate([VALUES, VALUES + 1]),
    }
    for path, values in stacks.items():
        np.testing.assert_array_equal(dp.open(path).compute(), values, strict=True)
    for file in (folder / "frame_00000.tif", both[0]):
        faults.flip(file, 8 * file.read_bytes().index(VALUES[0, 1].tobytes()))
    for path in stacks:
        refused(path, "checksum")
    (folder / "frame_00004.tif").unlink()
    refused(folder / "*.tif", "5 frames were saved")


@pytest.mark.parametrize("lost", ["saved.zarr/c.0.0.0", "saved/frame_00003.tif"])
def test_an_output_of_version_1_that_lost_a_file(tmp_path, lost):
    shutil.copytree(VERSION_1, tmp_path / "copy")
    (tmp_path / "copy" / lost).unlink()
    refused((tmp_path / "copy" / lost).parent, "restore it")


def test_other_programs_may_rewrite_metadata_or_copy_the_attributes(tmp_path):
    store = save(tmp_path / "out.zarr")
    zarr.open(store, mode="r+").attrs["note"] = "mine"
    text = json.dumps(json.loads((store / "zarr.json").read_text()), sort_keys=True, indent=1)
    (store / "zarr.json").write_text(text)
    assert faults.is_same(dp.open(store), DATA)
    zarr.create_array(tmp_path / "b.zarr", data=VALUES + 1, attributes=dict(zarr.open(store).attrs))
    with h5py.File(save(tmp_path / "out.h5")) as old, h5py.File(tmp_path / "b.h5", "w") as new:
        new.create_dataset("x", data=VALUES + 1).attrs.update(old["entry/data/data"].attrs)
    for name in ("b.zarr", "b.h5"):
        np.testing.assert_array_equal(dp.open(tmp_path / name), VALUES + 1)


def test_an_edited_array_opens_once_its_description_is_deleted(tmp_path):
    array = zarr.open(store := save(tmp_path / "out.zarr"), mode="r+")
    with h5py.File(nexus := save(tmp_path / "out.h5"), "r+") as file:
        array[0, 0, 0] = file["entry/data/data"][0, 0, 0] = 9999
    for path in (store, nexus):
        refused(path, "changed after it was saved")
    with h5py.File(nexus, "r+") as file:
        del array.attrs["daskproc"], file["entry/data/data"].attrs["daskproc"]
    assert dp.open(store)[0, 0, 0].compute() == dp.open(nexus)[0, 0, 0].compute() == 9999


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    return [save(f"{folder}/{p}/{n}", pattern=p) for n in NAMES for p in ("projection", "sinogram")]


@examples(60)
@given(st.data())
def test_any_part_comes_back_in_a_process_that_has_no_table(saved, monkeypatch, data):
    monkeypatch.setattr(checked, "BATCH_BYTES", data.draw(st.sampled_from([1, 7000, 1 << 20])))
    box = data.draw(boxes(VALUES.shape))
    part = pickle.dumps(dp.open(data.draw(st.sampled_from(saved)))[box].array)
    checked._table_of.cache_clear()
    np.testing.assert_array_equal(pickle.loads(part).compute(), VALUES[box])  # noqa: S301


def test_a_folder_that_was_restored_with_its_times_opens_again(tmp_path):
    (tmp_path / "a").mkdir()
    for number, frame in enumerate(VALUES):
        tifffile.imwrite(tmp_path / f"a/p_{number}.tif", frame)
    dp.open(tmp_path / "a").compute()
    shutil.copytree((tmp_path / "a").rename(tmp_path / "old"), tmp_path / "a")
    np.testing.assert_array_equal(dp.open(tmp_path / "a"), VALUES)


@not_on_windows("names with a colon or a star")
@pytest.mark.parametrize("name", NAMES)
def test_a_path_is_text(tmp_path, name):
    assert faults.is_same(dp.open(save(f"{tmp_path}/run::1/*::{name}")), DATA)


@pytest.mark.parametrize("files", ["c.*", "zarr.json", "*"])
def test_a_smaller_level_of_another_pyramid(tmp_path, files):
    one, other = (dp.save(VALUES + n, tmp_path / f"{n}.ome.zarr", levels=2) for n in (1, 2))
    for file in (other / "1").glob(files):
        shutil.copy(file, one / "1")
    refused(one / "1", "save")
    np.testing.assert_array_equal(dp.open(one), VALUES + 1)
