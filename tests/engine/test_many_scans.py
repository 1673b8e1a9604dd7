"""The work and the memory of a job grow with the number of joined scans, and no faster."""

import dask
import dask.array as da
import numpy as np
import pytest

import daskproc as dp
from daskproc.samplers import Random
from tests.support import python_calls


@pytest.fixture(autouse=True)
def _small_budget(scratch):
    with dask.config.set({"daskproc.memory": "1MiB"}):
        yield


def scans(count, folder):
    """Normalized scans, each with a flat and a dark of its own, and NumPy's values for them."""
    folder.mkdir()
    lazy, wanted = [], []
    for number in range(count):
        raw = np.random.default_rng(number).integers(0, 1000, (10, 64, 64), "u2")
        raw[:2] += 2000
        np.save(folder / f"{number}.npy", raw)
        data = dp.open(folder / f"{number}.npy", dims=("angle", "y", "x"))
        lazy.append(dp.tomo.normalize(dp.tomo.Scan(data[4:], data[:2], data[2:4])))
        flat, dark = np.median(raw[:2], 0), np.median(raw[2:4], 0)
        wanted.append((raw[4:] - dark) / (flat - dark))
    return lazy, np.concatenate(wanted)


def saved(joined, path):
    job = dp.save(joined, path / "out.h5", compute=False)
    return job, dp.open(job.compute(scheduler="sync")).compute(), slice(None)


def shuffled(joined, path):
    job = dp.write_records(path / "out", {"image": joined}, sampler=Random(), compute=False)
    records = job.compute(scheduler="sync")
    return job, records.batch(slice(None))["image"], Random().ids(joined.shape[0])


@pytest.mark.parametrize("write", [saved, shuffled])
def test_four_times_the_scans_take_four_times_the_work_and_no_more_memory(write, tmp_path):
    work, links = [], []
    for count in (20, 80):
        folder = tmp_path / str(count)
        lazy, wanted = scans(count, folder)
        (job, found, order), calls = python_calls(lambda: write(dp.concat(lazy, "angle"), folder))  # noqa: B023
        np.testing.assert_allclose(found, wanted[order], atol=1e-6)
        assert job.plan.peak_bytes <= 1 << 20
        assert job.plan.resources.threads == 2
        assert sum(str(key).startswith("scratch-folder") for key in job.dask) <= 9
        work.append(calls)
        links.append(sum(len(task.dependencies) for task in job.dask.values()))
    assert work[1] < 5.5 * work[0]
    assert links[1] < 5.5 * links[0]


@pytest.mark.parametrize("seed", range(12))
def test_many_inputs_of_any_kind_and_length_join_as_numpy_joins_them(seed):
    rng = np.random.default_rng(seed)
    axis, arrays, inputs = seed % 3, [], []
    for _ in range(rng.integers(9, 100)):
        shape = [6, 5, 40]
        shape[axis] = rng.integers(0, 5)
        arrays.append(rng.integers(0, 100, shape).astype(rng.choice(["u1", "i1", "f2"])))
        data = dp.from_array(da.from_array(arrays[-1], 3) if rng.random() < 0.2 else arrays[-1])
        is_mapped = arrays[-1].size and rng.random() < 0.2
        inputs.append(data.frames("projection").map(np.abs) if is_mapped else data)
    joined, wanted = dp.concat(inputs, axis), np.concatenate(arrays, axis)
    picked = rng.permutation(wanted.shape[axis])[:30]
    with dask.config.set({"daskproc.memory": "150kB"}):
        for pattern in ("projection", "sinogram"):
            found = joined.frames(pattern).array.compute()
            np.testing.assert_array_equal(found, wanted, strict=True)
        found = joined[(*[slice(None)] * axis, picked)].compute()
    np.testing.assert_array_equal(found, wanted.take(picked, axis))
