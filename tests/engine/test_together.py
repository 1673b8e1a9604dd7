"""`dp.compute` plans everything as one job, and reads an input once where passes can be shared."""

import collections
import dataclasses
import math
import os
import sys

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
from distributed import Client, LocalCluster

import daskproc as dp
from daskproc import engine
from tests.engine.fakes import CUBE, Counted, CountingStore, leftovers
from tests.support import LOOPBACK, symlink

pytestmark = pytest.mark.filterwarnings("ignore::daskproc.DaskprocWarning")

SCAN = np.random.default_rng(1).integers(0, 4000, (96, 128, 256)).astype("uint16")
FRAME = (1, *SCAN.shape[1:])


def budget(memory, threads=2):
    return dask.config.set({"daskproc.memory": memory, "num_workers": threads})


def times_read(store):
    counts = np.ceil(np.divide(store.shape, store.storage_chunk))
    return len(store.decoded) / math.prod(counts)


def saving(data, path, **options):
    return dp.save(data, path, compute=False, **options)


def stored(path):
    with budget("1GB"):
        return dp.open(path).compute()


def bytes_read():
    with open("/proc/self/io") as file:
        return int(file.readline().split()[1])


@pytest.mark.parametrize("memory", ["24MB", "1GB"])
def test_a_mean_percentiles_and_a_save_read_a_file_once(tmp_path, memory):
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file["data"] = values = np.tile(SCAN, (6, 1, 1))
    data = dp.open(tmp_path / "scan.h5")

    def things(name):
        return data.mean(0), dp.percentile(data, [1, 99]), saving(data, tmp_path / name)

    with budget(memory):
        dp.compute(things("first.zarr"))  # which loads all the code
        before = bytes_read() if sys.platform == "linux" else None
        mean, limits, path = dp.compute(*things("a.zarr"))
    assert before is None or values.nbytes <= bytes_read() - before < 1.1 * values.nbytes
    np.testing.assert_array_equal(mean, values.mean(0))
    np.testing.assert_array_equal(limits, np.percentile(values, [1, 99]))
    np.testing.assert_array_equal(stored(path), values)


SHARING = {
    "extremes": lambda d, out: [d.min(), d.max(), d.max() - d.mean()],
    "other axes": lambda d, out: [d.mean(0), d.sum((1, 2)), d.max(1), dp.median(d, (1, 2))],
    "whole columns": lambda d, out: [d.mean(), dp.median(d, 0), d.max(0)],
    "saves": lambda d, out: [saving(d, out / "a.zarr"), saving(d / 2, out / "b.nxs"), d.max()],
    "records": lambda d, out: [
        d.mean(),
        dp.write_records(out / "x", {"image": d}, shards=3, compute=False),
        d.max((1, 2)),
    ],
    "values": lambda d, out: [d + 1, saving(d.where(d > 5) / 2, out / "a.h5"), d.sum(0)],
}


@pytest.mark.parametrize("things", SHARING)
def test_these_share_one_pass(tmp_path, things):
    store = CountingStore(SCAN, (1, 1, 256))
    with budget("64MB"):
        dp.compute(SHARING[things](store.data(), tmp_path))
    assert times_read(store) == 1


@pytest.mark.parametrize("threads", [1, 3])
def test_a_mean_of_few_large_frames_is_carried_from_task_to_task(tmp_path, threads):
    values = np.random.default_rng(2).random((40, 300, 400), "f4")
    store = CountingStore(values, (1, 300, 400))
    with budget(f"{64 * threads}MiB", threads):
        data = store.data()
        mean, top, path = dp.compute(data.mean(0), data.max(0), saving(data, tmp_path / "a.zarr"))
    assert times_read(store) == 1
    np.testing.assert_array_equal(mean, data.mean(0).compute())
    np.testing.assert_allclose(mean, values.mean(0, "f8"), rtol=1e-6)
    np.testing.assert_array_equal(top, values.max(0))
    np.testing.assert_array_equal(stored(path), values)


def test_a_reduction_of_several_rounds_shares_one_of_them(tmp_path):
    alone, together = (CountingStore(SCAN.astype("f8"), FRAME) for _ in range(2))
    with budget("16MB"):
        dp.percentile(alone.data(), [1, 99]).compute()
        data = together.data()
        dp.compute(dp.percentile(data, [1, 99]), data.std(), saving(data, tmp_path / "a.zarr"))
    assert 1 < times_read(together) <= times_read(alone)


@pytest.mark.parametrize("batch", ["single", 4])
def test_a_mapped_function_runs_once_and_needs_no_scratch(tmp_path, batch):
    store, function = CountingStore(SCAN, FRAME), Counted(np.sqrt)
    with budget("32MB"), dask.config.set({"temporary-directory": "/dev/null/no scratch"}):
        roots = function.over(store.data().frames("projection", batch), temporaries=0)
        top, total, path = dp.compute(
            roots.max(0), store.data().sum(), saving(roots, tmp_path / "a.nxs")
        )
    assert (sorted(function.frames), times_read(store)) == (list(range(96)), 1)
    np.testing.assert_array_equal(stored(path), np.sqrt(SCAN))
    np.testing.assert_array_equal(top, np.sqrt(SCAN).max(0))
    assert total == SCAN.sum()


PAIRS = {
    "arithmetic": lambda made: (made, made * 2),
    "reductions": lambda made: (made.mean(0), made.max()),
    "two passes": lambda made: (made.std(), made - made.median(0)),
    "arrays": lambda made: (made.array, dp.rescale(made).array),
}


@pytest.mark.parametrize("pair", PAIRS)
@pytest.mark.parametrize("memory", ["4MB", "1GB"])
def test_dask_compute_calls_a_mapped_function_once(scratch, pair, memory):
    function = Counted(np.sqrt)
    with budget(memory):
        made = function.over(dp.from_array(SCAN[:32, :64]).frames("projection", "single"))
        dask.compute(*PAIRS[pair](made))
    assert sorted(function.frames) == list(range(32))


def test_things_may_be_nested_and_mixed_as_for_dask(tmp_path):
    data = dp.from_array(CUBE)
    top, job = data.max(), dp.save_all({tmp_path / "a.zarr": data}, compute=False)
    Pair = collections.namedtuple("Pair", "low high")
    Held = dataclasses.make_dataclass("Held", ["value"], frozen=True)
    others = da.ones(2), dask.delayed(int)("5"), da.zeros(1)
    found = dp.compute(
        {"top": [top, "text"], "job": job}, Pair(data.min(), top), iter([job]), Held(top), *others
    )
    paths = {tmp_path / "a.zarr": tmp_path / "a.zarr"}
    assert found[0] == {"top": [CUBE.max(), "text"], "job": paths}
    assert (found[1].low, found[2], found[3].value) == (CUBE.min(), [paths], CUBE.max())
    assert [np.asarray(value).tolist() for value in found[4:]] == [[1, 1], 5, [0]]
    assert dp.compute() == ()
    assert dp.compute([top], 3, traverse=False)[0][0] is top


def test_dask_compute_keeps_the_order_of_data_and_jobs(tmp_path):
    data = dp.from_array(CUBE)
    found = dask.compute(data.min(), saving(data, tmp_path / "a.zarr"), data.max())
    assert found == (CUBE.min(), tmp_path / "a.zarr", CUBE.max())


@pytest.mark.parametrize("failing", ["a result", "a Dask array"])
def test_no_output_appears_unless_everything_is_ready(tmp_path, failing):
    data = dp.from_array(CUBE)
    bad = {
        "a result": dp.from_array(np.full((4, 4), np.nan)).argmax(0),
        "a Dask array": dask.delayed(int)("five"),
    }[failing]
    records = dp.write_records(tmp_path / "x", {"image": data}, compute=False)
    with pytest.raises(ValueError, match=r"nothing but NaN|five"):
        dp.compute(saving(data, tmp_path / "a.zarr"), records, bad)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("other", ["a.zarr", "link/a.zarr", "a.zarr/b.h5"])
def test_two_outputs_to_one_place_are_refused(tmp_path, other):
    if is_linked := other.startswith("link"):
        symlink(tmp_path, tmp_path / "link")
    data = dp.from_array(CUBE)
    with pytest.raises(ValueError, match="cannot both be saved"):
        dp.compute(saving(data, tmp_path / "a.zarr"), saving(data + 1, tmp_path / other))
    assert [path.name for path in tmp_path.iterdir()] == ["link"] * is_linked


@pytest.mark.parametrize("reader", ["data", "job", "dask"])
def test_no_output_replaces_an_input_of_another_thing(tmp_path, reader):
    old = dp.open(dp.save(CUBE, tmp_path / "a.nxs"))
    thing = {"data": old.max(), "job": saving(old, tmp_path / "b.zarr"), "dask": old.array}[reader]
    with pytest.raises(FileExistsError, match="would change the input"):
        dp.compute(saving(CUBE // 2, tmp_path / "a.nxs", overwrite=True), thing)
    np.testing.assert_array_equal(stored(tmp_path / "a.nxs"), CUBE)


def test_saves_that_share_a_pass_resume_together(tmp_path):
    np.save(tmp_path / "scan.npy", SCAN)
    log, stop = tmp_path / "log", tmp_path / "stop"
    folder = str(tmp_path)  # A function that held the paths would change with their files.

    def work(frame):
        with open(f"{folder}/log", "a") as file:
            file.write(".")
            if file.tell() == 90 and os.path.exists(f"{folder}/stop"):
                raise KeyboardInterrupt
        return frame.astype("f4")

    def run():
        frames = dp.open(tmp_path / "scan.npy").frames("projection", "single")
        made = frames.map(work, dtype="f4", shape=FRAME[1:])
        outputs = {tmp_path / "a.zarr": made, tmp_path / "b.nxs": made.astype("u2")}
        return dp.save_all(outputs, resume=True)

    stop.touch()
    with budget("32MB", threads=1):
        with pytest.raises(KeyboardInterrupt):
            run()
        log.unlink()
        stop.unlink()
        for path in run():
            np.testing.assert_array_equal(stored(path), SCAN)
    assert len(log.read_text()) <= 48


def test_a_job_is_planned_again_for_more_threads_than_it_expected(tmp_path):
    store = CountingStore(SCAN, FRAME)
    with budget("16MB", threads=1):
        job = saving(store.data() * 2.0, tmp_path / "a.zarr")
    planned = max(map(len, job.plan.targets[0].grid.chunk_positions[0])) * math.prod(FRAME)
    job.compute(num_workers=4)
    assert store.largest < planned
    np.testing.assert_array_equal(stored(tmp_path / "a.zarr"), SCAN * 2.0)


def random_things(rng, data, values, folder):
    """Pairs of a lazy thing and what NumPy says it is."""
    inputs = [(data, values), (data * 3, values * 3), (data.T, values.T), (data[5:], values[5:])]
    mapped = data.frames(rng.choice(["projection", "sinogram"]), int(rng.integers(1, 5)))
    inputs += [(mapped.map(np.negative, temporaries=0), -values)]
    inputs += [(data.where(data > 9), np.ma.masked_less_equal(values, 9))]
    for number in range(rng.integers(2, 6)):
        lazy, known = inputs[rng.integers(len(inputs)) * (rng.random() < 0.6)]
        axis = [None, 0, 1, (1, 2), (0, 2)][rng.integers(5)]
        kind = rng.choice(["sum", "max", "std", "median", "centred", "values", "save", "records"])
        if kind == "median":
            yield dp.median(lazy, axis), np.ma.median(known, axis)
        elif kind == "centred":
            yield saving(lazy - lazy.max(), folder / f"{number}.zarr"), known - known.max()
        elif kind == "values":
            yield lazy, known
        elif kind == "save":
            yield saving(lazy, f"{folder}/{number}{rng.choice(['.h5', '.zarr', '.tif'])}"), known
        elif kind == "records":
            fields, path = {"image": lazy.filled(0)}, folder / f"{number}.mindrecord"
            yield dp.write_records(path, fields, shards=2, compute=False), np.ma.filled(known, 0)
        else:
            yield getattr(lazy, kind)(axis), getattr(known.astype("f8"), kind)(axis)


def check_random_things(seed, folder):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 4000, rng.integers(40, 90, 3)).astype(rng.choice(["i2", "f8"]))
    storage_chunk = [(1, *values.shape[1:]), (1, 1, values.shape[2]), (8, 16, 32)][seed % 3]
    data = CountingStore(values, storage_chunk).data()
    if seed % 5 == 4:
        data = dp.from_array(da.from_array(values, (7, 30, -1)), dims=data.dims)
    with budget(rng.choice(["3MB", "8MB", "40MB"]).item(), int(rng.integers(1, 4))):
        things, wanted = zip(*random_things(rng, data, values, folder), strict=True)
        results = dp.compute(*things)
    for found, known in zip(results, wanted, strict=True):
        if isinstance(found, os.PathLike):
            found = stored(found)
        elif hasattr(found, "batch"):
            found = found.batch(slice(None))["image"]
        np.testing.assert_array_equal(np.ma.getmaskarray(found), np.ma.getmaskarray(known))
        np.testing.assert_allclose(np.ma.filled(found, 0), np.ma.filled(known, 0), rtol=1e-12)


@pytest.mark.parametrize(
    "seeds", [range(24), pytest.param(range(24, 300), marks=pytest.mark.thorough)]
)
def test_random_combinations_equal_numpy(scratch, tmp_path, monkeypatch, seeds):
    plans, build = [], engine.graph.Graph.__init__

    def noting(graph, plan, *rest):
        plans.append(plan)
        build(graph, plan, *rest)

    monkeypatch.setattr(engine.graph.Graph, "__init__", noting)
    for seed in seeds:
        (tmp_path / str(seed)).mkdir()
        check_random_things(seed, tmp_path / str(seed))
    shared = [each for plan in plans for each in plan.passes if len(each.members) > 1]
    assert len(shared) > len(seeds) / 4
    assert not leftovers(scratch)


@pytest.mark.parametrize("scheduler", ["cluster", "processes"])
def test_in_other_processes(tmp_path, scheduler):
    np.save(tmp_path / "scan.npy", SCAN)
    data = dp.open(tmp_path / "scan.npy")
    things = data.mean(0), dp.percentile(data, [1, 99]), saving(data, tmp_path / "a.zarr")
    with budget("24MB"):
        if scheduler == "processes":
            mean, limits, path = dp.compute(*things, scheduler="processes", num_workers=1)
        else:
            with (
                LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster,
                Client(cluster),
            ):
                mean, limits, path = dp.compute(*things)
    np.testing.assert_array_equal(mean, SCAN.mean(0))
    np.testing.assert_array_equal(limits, np.percentile(SCAN, [1, 99]))
    np.testing.assert_array_equal(stored(path), SCAN)
