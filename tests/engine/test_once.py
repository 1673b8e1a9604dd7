"""Within a job a user's function runs once for each frame. Flats and limits outlast the job."""

import multiprocessing

import dask
import h5py
import numpy as np
import pytest

import daskproc as dp
from daskproc.samplers import Random
from tests.engine.fakes import CUBE, Counted, CountingStore
from tests.support import not_on_windows, nothing_computed

VALUES = CUBE.astype("f4")


def export(result, folder):
    frames = result.frames("projection")
    fields = {
        "image": frames,
        "quartiles": frames.percentile([25, 75]).T,
        "top": result.max((1, 2)),
    }
    return dp.write_records(folder / "x", fields, sampler=Random(replacement=True, num_samples=400))


JOBS = {
    "rescale": lambda result, folder: dp.save(dp.rescale(result), folder / "a.zarr"),
    "stats": lambda result, _: dp.stats(result, bins=8, percentiles=[1, 99]),
    "frame stats": lambda result, _: dp.stats(
        result.frames("projection"), bins=8, percentiles=[50]
    ),
    "less its median": lambda result, _: (result - result.median(0)).compute(),
    "std": lambda result, _: result.std().compute(),
    "neighbours": lambda result, _: (result[:, 1:] - result[:, :-1]).array.compute(),
    "halo": lambda r, _: (
        r.frames("sinogram", 2).map(abs, halo={1: 1}, temporaries=0).array.compute()
    ),
    "diff": lambda result, _: dp.diff(result, result * 2, 0.1).stats,
    "export": export,
    "save_all": lambda result, folder: dp.save_all(
        {folder / "a.nxs": result, f"{folder}/b/": dp.rescale(result).frames("sinogram")}
    ),
}


@pytest.mark.parametrize("memory", ["800kB", "1GB"])
@pytest.mark.parametrize("batch", ["single", 3])
@pytest.mark.parametrize("job", JOBS)
@pytest.mark.filterwarnings("ignore::daskproc.DaskprocWarning")
def test_a_function_runs_once_for_each_frame(scratch, tmp_path, job, batch, memory):
    with dask.config.set({"daskproc.memory": memory, "num_workers": 2}):
        function = Counted(np.sqrt)
        JOBS[job](
            function.over(dp.from_array(VALUES).frames("sinogram", batch), temporaries=0), tmp_path
        )
    assert sorted(function.frames) == list(range(40))


def augmented(batch):
    shift = np.random.default_rng().random(len(batch)).astype("f4")
    return batch + shift[:, None, None], shift


@pytest.mark.parametrize("memory", ["600kB", "1GB"])
@pytest.mark.parametrize("sampler", [None, Random(), Random(replacement=True)])
@pytest.mark.parametrize("as_dask", [False, True])
def test_the_results_of_one_map_come_from_one_call(scratch, tmp_path, memory, sampler, as_dask):
    with dask.config.set({"daskproc.memory": memory, "num_workers": 2}):
        pair = dp.from_array(np.zeros_like(VALUES)).frames("projection").map(augmented)
        image, label = (result.array if as_dask else result for result in pair)
        records = dp.write_records(
            tmp_path / "x", {"image": image, "label": label}, sampler=sampler
        )
        together = dask.compute(image, label)
    batch = records.batch(slice(None))
    np.testing.assert_array_equal(batch["image"][:, 0, 0], batch["label"])
    np.testing.assert_array_equal(together[0][:, 0, 0], together[1])


def scan():
    stores = [
        CountingStore(CUBE[:n] // scale, (1, 40, 64)) for n, scale in [(48, 2), (9, 1), (5, 99)]
    ]
    return stores, dp.tomo.Scan(*(store.data() for store in stores))


def test_flats_and_limits_are_computed_once_and_kept():
    stores, raw = scan()
    clean = dp.tomo.normalize(raw)
    frames = dp.rescale(clean).frames("projection")
    with nothing_computed():
        first = frames[7]
        for store in stores:
            store.decoded.clear()
        np.testing.assert_array_equal(frames[7], first)
        clean[3:5].compute()
    assert [len(store.decoded) for store in stores] == [3, 0, 0]
    dp.stats(clean)
    assert [len(store.decoded) for store in stores] == [51, 0, 0]


def test_a_part_of_the_flats_is_made_until_all_of_them_would_cost_less():
    flats = CountingStore(CUBE[:9], (1, 1, 64))
    darks = CountingStore(CUBE[:1] * 0, (1, 1, 64))
    raw = dp.tomo.Scan(dp.from_array(CUBE // 2), flats.data(), darks.data())
    sinograms = dp.tomo.normalize(raw).frames("sinogram")
    sinograms[0]
    assert len(flats.decoded) == 9 * 40 + 9  # the check for a beam looks at every row
    for number in range(120):
        sinograms[number % 40]
    assert len(flats.decoded) <= 3 * 9 * 40


@not_on_windows("fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_reads_after_its_parent_has(tmp_path):
    np.save(tmp_path / "a.npy", VALUES)
    data = dp.open(tmp_path / "a.npy")
    data.array.sum().compute()  # which leaves a pool of threads

    def child():
        assert (data.frames("projection")[1] == VALUES[1]).all()
        assert data.max().compute(scheduler="threads") == VALUES.max()
        assert dp.save(data, tmp_path / "b.zarr").exists()

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_the_readmes_job_reads_its_sample_once(tmp_path):
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        for name, count in [("data", 400), ("data_white", 4), ("data_dark", 4)]:
            file[f"exchange/{name}"] = np.full((count, 128, 256), name != "data_dark", "u2")
    frames = dp.tomo.normalize(dp.tomo.open_scan(tmp_path / "scan.h5")).frames("projection")
    fields = {"image": frames, "quartiles": frames.percentile([25, 50, 75]).T}
    job = dp.write_records(tmp_path / "x", fields, sampler=Random(num_samples=40), compute=False)
    # The check for a beam reads every fourth column of the 8 flats and darks again.
    assert (job.plan.read_bytes, job.plan.scratch_bytes) == ((48 + 2) * 128 * 256 * 2, 0)
    assert len(job.compute()) == 40


def test_a_kept_value_as_large_as_a_detector_is_whole():
    from daskproc.sources import Cached, Memory

    values = np.random.default_rng(0).random((1100, 2000), "f4").T
    kept = Cached(Memory(values), "the flat field").keep(values)
    np.testing.assert_array_equal(kept, values, strict=True)
    assert not np.shares_memory(kept, values)
