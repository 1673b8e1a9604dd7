"""`mode="resume"` never mixes old and new records, and never refuses a job that has not changed."""

import os

import dask.array as da
import h5py
import numpy as np
import pytest
import zarr

import daskproc as dp
from tests.support import snapshot

IMAGES = np.random.default_rng(0).integers(1, 1000, (80, 6, 5)).astype("u2")


def half_lost(path, fields):
    dp.write_records(path, fields, shards=4)
    for name in ("2", "2.db", "3", "3.db"):
        os.remove(f"{path}{name}")


def resume(path, fields):
    return dp.write_records(path, fields, shards=4, mode="resume")


@pytest.fixture
def stored(tmp_path):
    np.save(tmp_path / "a.npy", IMAGES)
    zarr.create_array(tmp_path / "a.zarr", data=IMAGES, chunks=(1, 6, 5))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["images"] = IMAGES
    return tmp_path


INPUTS = {
    "dp.open": lambda folder: dp.open(folder / "a.zarr"),
    "zarr": lambda folder: zarr.open(folder / "a.zarr"),
    "from_zarr": lambda folder: da.from_zarr(folder / "a.zarr"),
    "h5py": lambda folder: h5py.File(folder / "a.h5")["images"],
    "steps": lambda folder: dp.tomo.remove_zingers(dp.open(folder / "a.npy"), 5000) + 0,
    "a new lambda": lambda folder: dp.open(folder / "a.npy").frames("projection").map(lambda b: b),
}


@pytest.mark.parametrize("kind", INPUTS)
def test_an_unchanged_job_goes_on(stored, kind):
    half_lost(stored / "out/x", {"image": INPUTS[kind](stored)})
    kept = (stored / "out/x0").stat().st_ino
    records = resume(stored / "out/x", {"image": INPUTS[kind](stored)})
    np.testing.assert_array_equal(records.array("image"), IMAGES)
    assert (stored / "out/x0").stat().st_ino == kept


@pytest.mark.parametrize("kind", ["dp.open", "zarr", "from_zarr"])
def test_one_changed_value_in_the_input_is_found(stored, kind):
    half_lost(stored / "out/x", {"image": INPUTS[kind](stored)})
    zarr.open(stored / "a.zarr")[3, 0, 0] = 0
    before = snapshot(stored / "out")
    with pytest.raises(dp.DaskprocError, match="an input has changed"):
        resume(stored / "out/x", {"image": INPUTS[kind](stored)})
    assert snapshot(stored / "out") == before


def test_changed_code_is_found(stored):
    def fields(gain):
        return {"image": dp.open(stored / "a.npy").frames("projection").map(lambda b: b * gain)}

    half_lost(stored / "x", fields(2))
    with pytest.raises(dp.DaskprocError, match="a function has changed"):
        resume(stored / "x", fields(3))
    np.testing.assert_array_equal(resume(stored / "x", fields(2)).array("image"), 2 * IMAGES)


def test_another_type_is_refused_though_the_values_are_equal(stored):
    half_lost(stored / "x", {"image": IMAGES})
    with pytest.raises(dp.DaskprocError, match="an input has changed"):
        resume(stored / "x", {"image": IMAGES.astype("i4")})


def test_a_random_function_is_left_alone_once_done(stored):
    def fields():
        frames = dp.open(stored / "a.npy").frames("projection")
        return {"noise": frames.map(lambda batch: np.random.default_rng().random(len(batch)))}

    done = resume(stored / "x", fields()).array("noise").compute()
    np.testing.assert_array_equal(resume(stored / "x", fields()).array("noise"), done)


def test_records_that_were_made_of_other_records_notice_a_change_to_those(stored):
    def fields():
        return {"image": dp.read_records(stored / "first").array("image")}

    dp.write_records(stored / "first", {"image": IMAGES})
    resume(stored / "x", fields())
    dp.write_records(stored / "first", {"image": IMAGES + 1}, mode="overwrite")
    with pytest.raises(dp.DaskprocError, match="an input has changed"):
        resume(stored / "x", fields())
