"""An output appears whole or not at all, and replaces only what it may."""

import errno
import os
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import tifffile
import zarr
from dask.callbacks import Callback

import daskproc as dp
from tests.engine.fakes import CUBE, PROJECTIONS, Census
from tests.saving.support import NAMES, read_plainly
from tests.support import HOME, nothing_computed, other_name, snapshot, symlink

SMALL = {"daskproc.memory": "200kB", "num_workers": 2}


def failing():
    def fail(block, block_id=None):
        if block_id[0] == 9:
            raise ZeroDivisionError
        return block + 1

    return da.from_array(CUBE, PROJECTIONS).map_blocks(fail, meta=CUBE[:0, :0, :0])


@pytest.mark.parametrize("name", NAMES)
def test_replaced_only_on_request_and_only_by_a_whole_output(tmp_path, name):
    path = f"{tmp_path}/{name}"
    with dask.config.set(SMALL):
        with pytest.raises(ZeroDivisionError):
            dp.save(failing(), path)
        assert not snapshot(tmp_path)
        dp.save(CUBE, path)
        before = snapshot(tmp_path)
        with nothing_computed(), pytest.raises(FileExistsError, match="overwrite=True"):
            dp.save(CUBE[:5], path)
        with pytest.raises(ZeroDivisionError):
            dp.save(failing(), path, overwrite=True)
        assert snapshot(tmp_path) == before
        dp.save(CUBE[5:8], path, overwrite=True)
    np.testing.assert_array_equal(read_plainly(path), CUBE[5:8])
    assert os.listdir(tmp_path) == [name.rstrip("/")]


@pytest.mark.parametrize("name", NAMES)
def test_a_failure_of_the_disk_at_any_step_leaves_a_whole_output(tmp_path, monkeypatch, name):
    def failing_once(function):
        def call(*arguments):
            calls.append(function)
            if len(calls) == step:
                raise OSError(errno.ENOSPC, "No space left on device")
            return function(*arguments)

        return call

    path, old, new = f"{tmp_path}/{name}", CUBE[:2], CUBE[2:5]
    dp.save(old, path)
    for function in (
        "fsync",
        "rename",
        "replace",
        "pwritev" if hasattr(os, "pwritev") else "write",
    ):
        monkeypatch.setattr(os, function, failing_once(getattr(os, function)))
    step, calls, seen = 0, [], set()
    while len(calls) >= step:
        step, calls = step + 1, []
        try:
            dp.save(new, path, overwrite=True, compute=False).compute(scheduler="sync")
        except dp.DaskprocError as error:
            seen.add(error.errno)
        found = read_plainly(path)
        np.testing.assert_array_equal(found, old if len(found) == len(old) else new)
    assert seen == {errno.ENOSPC}
    np.testing.assert_array_equal(found, new)


@pytest.mark.parametrize("name", NAMES)
def test_every_task_can_run_again_even_after_the_commit(tmp_path, name):
    def before(key, graph, state):
        needs = {need: state["cache"][need] for need in state["dependencies"][key]}
        if "folder" not in str(key):
            done.append(lambda: graph[key](needs))

    def after(*_):
        for task in done:
            task()

    done, path = [], f"{tmp_path}/{name}"
    with dask.config.set({"daskproc.memory": "60kB", "scheduler": "sync"}):
        job = dp.save(CUBE[:12], path, overwrite=True, compute=False)
        with Callback(pretask=before, posttask=after):
            job.compute()
    assert len(done) > 4
    np.testing.assert_array_equal(read_plainly(path), CUBE[:12])


def test_a_delayed_save_does_nothing_yet_and_yields_to_a_newcomer(tmp_path):
    with nothing_computed():
        first, second = (dp.save(CUBE + n, tmp_path / "a/b.h5", compute=False) for n in (0, 1))
    assert not snapshot(tmp_path)
    assert first.compute() == tmp_path / "a/b.h5"
    with pytest.raises(FileExistsError):
        second.compute()
    np.testing.assert_array_equal(read_plainly(tmp_path / "a/b.h5"), CUBE)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "step",
    [
        lambda data: data[::2],
        lambda data: data.array + 1,
        lambda data: data[[3, 1, 2]].to_xarray(),
        lambda data: dp.rescale(data.frames("sinogram").map(np.negative)),
        lambda data: (
            dp.from_array(CUBE).frames("projection").map(np.add, data.frames("projection"))
        ),
    ],
)
def test_the_input_is_never_replaced(tmp_path, name, step):
    saved = dp.save(CUBE, f"{tmp_path}/{name}")
    with pytest.raises(FileExistsError, match="would change the input"):
        dp.save(step(dp.open(saved)), f"{other_name(tmp_path)}/{name}", overwrite=True)


def test_nor_is_an_input_that_is_linked_to_or_opened_elsewhere(tmp_path):
    inner, store, stack = (dp.save(CUBE, tmp_path / name) for name in NAMES[1::-1] + NAMES[2:3])
    with h5py.File(tmp_path / "outer.h5", "w") as file:
        file["data"] = h5py.ExternalLink(inner.name, "/entry/data/data")
    with h5py.File(inner) as file:
        for array, path in [
            (dp.open(tmp_path / "outer.h5"), inner),
            (dp.open(tmp_path / "outer.h5"), tmp_path / "outer.h5"),
            (dp.open(store), store / "inside.zarr"),
            (da.from_zarr(store), store),
            (zarr.open(store), store),
            (da.from_array(file["entry/data/data"]) * 2, inner),
            (file["entry/data/data"], inner),
            (tifffile.memmap(stack, mode="r")[1:], stack),
        ]:
            with pytest.raises(FileExistsError, match="would change the input"):
                dp.save(array, path, overwrite=True)


@pytest.mark.parametrize("name", NAMES)
def test_a_folder_of_other_files_is_never_replaced(tmp_path, name):
    (tmp_path / name).mkdir()
    (tmp_path / name / "raw_00000.tif").write_text("precious")
    with pytest.raises(FileExistsError, match="choose another name"):
        dp.save(CUBE, f"{tmp_path}/{name}", overwrite=True)


def test_an_empty_folder_is_filled_and_a_link_is_followed(tmp_path, monkeypatch):
    (tmp_path / "real").mkdir()
    symlink("real", tmp_path / "link")
    monkeypatch.setenv(HOME, str(tmp_path))
    assert dp.save(CUBE, "~/link/") == tmp_path / "real"
    np.testing.assert_array_equal(read_plainly(tmp_path / "link"), CUBE)


def test_space_is_checked_before_anything_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    census = Census()
    with pytest.raises(OSError, match=r"240.00 kiB is needed"):
        dp.save(census.array(PROJECTIONS), tmp_path / "out.h5")
    assert not census.made


def test_chunks_do_not_pile_up(tmp_path):
    census = Census()
    with dask.config.set(SMALL):
        dp.save(census.array(((1,) * 60, (80,), (64,))), tmp_path / "out.zarr")
    assert len(census.made) == 60
    assert census.most <= 12


@pytest.mark.parametrize(
    ("array", "name", "options", "message"),
    [
        (CUBE, "out.npz", {}, r"end it with .*\.zarr"),
        (CUBE, "out", {}, "folder of TIFF"),
        (CUBE, "http://127.0.0.1:9/out.zarr", {}, "URL"),
        ("out.zarr", CUBE, {}, "the array and then a path"),
        (CUBE, "out.zarr", {"pattern": "slab"}, "sinogram"),
        (CUBE, "out.tif", {"pattern": "spectrum"}, "two axes"),
        (CUBE > 0, "out.tif", {}, "uint8"),
        (CUBE[:0], "out.h5", {}, "no frame"),
        (np.array(["a"]), "out.h5", {}, "only numbers"),
        (
            np.ma.masked_array(np.arange(257).astype("u1"), np.arange(257) > 255),
            "out.h5",
            {},
            "mask",
        ),
        (da.ones(4).map_blocks(lambda b: b / 3, dtype="u1"), "out.h5", {}, "its Dask array says"),
        (CUBE, f"{os.devnull}/out.h5", {}, "cannot write"),
    ],
)
def test_bad_arguments(tmp_path, monkeypatch, array, name, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(dp.DaskprocError, match=message):
        dp.save(array, name, **options)
    assert not snapshot(Path())


def test_a_job_that_fails_at_once_leaves_no_folder_however_slow_the_disk(tmp_path, monkeypatch):
    make, made = Path.mkdir, []

    def slowly(path, *arguments, **options):
        make(path, *arguments, **options)
        if path.name.startswith(".daskproc-saving"):
            made.append(path)
            time.sleep(0.5)

    monkeypatch.setattr(Path, "mkdir", slowly)
    full = np.ma.masked_array(np.arange(257).astype("u1"), np.arange(257) > 255)
    with dask.config.set(num_workers=2), pytest.raises(dp.DaskprocError, match="mask"):
        dp.save(full, tmp_path / "out.h5")
    assert made
    assert not snapshot(tmp_path)
