"""What `overwrite` may replace, two writers to one path, and what a stopped save leaves."""

import functools
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import tifffile
import xarray
import zarr

import daskproc as dp
from benchmarks import faults_saving as faults
from daskproc.errors import OutputExistsError
from daskproc.storage import system
from tests.saving.support import NAMES, read_plainly
from tests.support import not_on_windows, snapshot

VERSION_1 = Path(__file__).parents[1] / "readers/format_1"
X = np.arange(4 * 6 * 8, dtype="u2").reshape(4, 6, 8)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dask.config.set(scheduler="sync"):
        yield


def refused(array, path, match):
    before = snapshot(Path())
    with pytest.raises(OutputExistsError, match=match):
        dp.save(array, path, overwrite=True)
    assert snapshot(Path()) == before


def test_what_other_programs_wrote_is_never_replaced():
    with h5py.File("raw.nxs", "w") as file:
        file["entry/data/data"] = X
    Path("text.h5").write_text("precious")
    tifffile.imwrite("raw.tif", X[0])
    zarr.create_array("raw.zarr", data=X, chunk_key_encoding={"name": "default", "separator": "."})
    zarr.open_group("group.zarr", mode="w")["raw"] = X
    os.mkdir("raw")
    tifffile.imwrite("raw/frame_00000.tif", X[0])
    for path in ("raw.nxs", "text.h5", "raw.tif", "raw.zarr", "group.zarr", "raw/"):
        refused(X, path, "never replaced")


def test_nor_is_an_output_that_has_been_added_to_nor_a_part_of_one():
    with h5py.File(dp.save(X, "a.nxs"), "r+") as file:
        file["entry/labels"] = X
    (dp.save(X, "a.zarr") / "notes.txt").write_text("mine")
    tifffile.imwrite(dp.save(X, "a/") / "frame_00004.tif", X[0])
    tifffile.imwrite(shutil.copytree(VERSION_1 / "saved", "old") + "/frame_00004.tif", X[0])
    tifffile.imwrite(dp.save(X, "a.tif"), X[0], append=True)
    frames = "a/frame_00000.tif", "a/frame_00001.tif", "old/frame_00000.tif"
    for path in ("a.nxs", "a.zarr", "a/", "old/", "a.tif", *frames):
        refused(X, path, "never replaced")


@pytest.mark.parametrize("name", ["saved.nxs", "saved.zarr", "saved.tif", "saved/"])
def test_outputs_of_version_1_and_damaged_ones_are_ours(name):
    shutil.copytree(VERSION_1, "copy")
    path = dp.save(X, f"copy/{name}", overwrite=True)
    if path.is_dir():
        min(path.iterdir()).unlink()
        (path / ".DS_Store").touch()
    else:
        os.truncate(path, path.stat().st_size // 2)
    np.testing.assert_array_equal(
        read_plainly(dp.save(X + 1, f"copy/{name}", overwrite=True)), X + 1
    )


def adding(other):
    return lambda block: add(block, other)


def add(block, other=None):
    return block + np.asarray(other[:1])


@pytest.mark.parametrize("name", NAMES[:3])
def test_an_input_that_a_function_or_an_optimized_graph_holds(name):
    dp.save(X, name)
    opener = {"out.zarr": zarr.open, "out.tif": functools.partial(tifffile.memmap, mode="r")}
    theirs = opener.get(name, lambda path: h5py.File(path)["entry/data/data"])(name)
    frames, ones = dp.from_array(X).frames("projection"), da.ones_like(X)
    for held in (dp.open(name), dp.open(name).array, theirs):
        for array in (
            frames.map(add, other=theirs),
            frames.map(functools.partial(add, other=held)),
            frames.map(lambda block, held=held: add(block, held)),
            frames.map(adding(held)),
            ones.map_blocks(functools.partial(add, other=held), meta=X[:0, :0, :0]),
            da.from_delayed(dask.delayed(np.asarray)(held), X.shape, X.dtype),
        ):
            refused(array, name, "would change the input")
    refused(dask.optimize(dp.open(name).array[:2] * 2)[0], name, "would change the input")
    refused(xarray.DataArray(dp.open(name).array), name, "would change the input")
    scan = dp.tomo.open_scan(dp.save(X, "scan.nxs"), flats=name, darks=X[0] * 0)
    refused(dp.tomo.normalize(scan), name, "would change the input")


def test_an_input_behind_virtual_datasets_hard_links_or_urls():
    source = dp.save(X, "raw.h5").name, "entry/data/data"
    for name in ("inner.h5", "outer.h5"):
        with h5py.File(name, "w") as file:
            layout = h5py.VirtualLayout(X.shape, X.dtype)
            layout[:] = h5py.VirtualSource(*source, X.shape)
            source = name, file.create_virtual_dataset("data", layout).name
    os.link("raw.h5", "twin.h5")
    os.link(dp.save(X, "frames/") / "frame_00001.tif", "one.tif")
    store = dp.save(X, "a.zarr")
    with h5py.File("outer.h5") as file:
        for array, path in [
            (da.from_array(file["data"])[:2], "raw.h5"),
            (dp.open("outer.h5"), "raw.h5"),
            (dp.open("twin.h5"), "raw.h5"),
            (dp.open("one.tif"), "frames/"),
            (dp.open(f"local://{store}"), store),
            (zarr.open(f"local://{store}"), store),
            (dp.open("frames"), "frames/frame_00004.tif"),
            (dp.open("frames/frame_*"), "frames/frame_9.TIFF"),
        ]:
            refused(array, path, "would change the input")
    dp.save(dp.open("frames/frame_*"), "frames/all.tif")
    dp.save(dp.open("frames/frame_*"), "frames/frame_all.zarr")


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_of_two_writers_one_is_refused(name, overwrite):
    def save(value):
        def meet(block):
            both.wait(60)
            return block + value

        array = da.from_array(X).map_blocks(meet, meta=X[:0, :0, :0])
        try:
            dp.save(array, name, overwrite=overwrite)
        except OutputExistsError:
            return None
        return value

    if overwrite:
        dp.save(X, name)
    both = Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        (winner,) = filter(None, pool.map(save, (1, 2)))
    np.testing.assert_array_equal(dp.open(name), X + winner)
    assert os.listdir() == [name.rstrip("/")]


def test_a_file_that_appears_at_the_last_moment_is_kept(monkeypatch):
    def move(source, target, move=system.move_if_free):
        Path(target).write_text("precious")
        move(source, target)

    monkeypatch.setattr(system, "move_if_free", move)
    with pytest.raises(OutputExistsError):
        dp.save(X, "a.tif")
    assert Path("a.tif").read_text() == "precious"


@not_on_windows("fork")
@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_kill_at_each_rename_of_a_folder(monkeypatch, can_exchange):
    def save_until(last):
        def hook(event, _):
            if event == "os.rename" and next(renames) == last:
                faults.strike("SIGKILL")

        renames = iter(range(99))
        sys.addaudithook(hook)
        dp.save(X + 1, "a.zarr", overwrite=True)
        return 0

    if not can_exchange:
        monkeypatch.setattr(system, "exchange", lambda *_: False)
    dp.save(X, "a.zarr")
    last, was_absent = 0, False
    while (code := faults.forked(functools.partial(save_until, last))) == -signal.SIGKILL:
        was_absent |= not os.path.exists("a.zarr")
        assert np.unique(dp.open("a.zarr").compute() - X).tolist() in ([0], [1])
        with pytest.raises(OutputExistsError):  # which tidies up all the same
            dp.save(X, "a.zarr")
        assert os.listdir() == ["a.zarr"]
        last += 1
    assert code == 0
    assert was_absent != can_exchange


@not_on_windows("fork")
def test_seeded_kills_write_errors_and_flipped_bits():
    tried, survived, _ = faults.run(20, seed=1)
    assert len(tried) == 20
    assert survived == tried


@not_on_windows("limit on the size of files")
@pytest.mark.parametrize("name", NAMES)
def test_a_limit_on_the_size_of_files(tmp_path, name):
    assert faults.survives_fault(str(tmp_path), name, "size limit", 2000)
    assert faults.forked(lambda: faults.troubled_save(name, "size limit", 2000)) == 0
    assert faults.is_same(dp.open(name), faults.sample(3))
