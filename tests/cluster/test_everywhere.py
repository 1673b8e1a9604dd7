"""Export, convert, percentile and stats give one result on every scheduler and back end."""

import multiprocessing
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor

import dask
import distributed
import h5py
import numpy as np
import pytest

import daskproc as dp
from tests.cluster import jobs
from tests.cluster.launch import mpiexec, run
from tests.support import LOOPBACK


@pytest.fixture(params=["numba", "opencl"])
def backend(request):
    if request.param == "opencl":
        request.getfixturevalue("opencl")
    return request.param


def test_the_result_on_threads_is_that_of_numpy(scan, expected, tmp_path):
    with h5py.File(scan) as file:
        images, keys = file["entry/data/data"][()], file["entry/data/image_key"][()]
    flat, dark = (np.median(images[keys == key], axis=0).astype(np.float32) for key in (1, 2))
    clean = (images[keys == 0] - dark) / (flat - dark)
    for name, data in expected["export"].items():
        (tmp_path / name).write_bytes(data)
    records = dp.read_records(tmp_path / "train.mindrecord")
    order = dp.samplers.Random(num_samples=100).ids(jobs.SHAPE[1])
    np.testing.assert_array_equal([r["image"] for r in records], clean.swapaxes(0, 1)[order])
    found, stats = expected["percentile"], expected["stats"]
    np.testing.assert_allclose(found["values"], np.percentile(clean, found["q"]), rtol=1e-7)
    assert (stats["count"], stats["max"]) == (clean.size, clean.max())
    assert stats["std"] == pytest.approx(clean.std(dtype=float), rel=1e-12)
    shape, dtype, data = expected["convert"]
    low, high = np.percentile(clean, [1, 99])
    scaled = np.clip((clean - low) / (high - low), 0, 1) * 255
    np.testing.assert_allclose(np.frombuffer(data, dtype).reshape(shape), scaled, atol=0.501)


def test_one_thread(scan, expected, backend, tmp_path):
    with dask.config.set(num_workers=1):
        assert jobs.results(scan, tmp_path, backend) == expected


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


def test_processes(scan, expected, backend, pool, tmp_path):
    with dask.config.set(scheduler="processes", pool=pool, num_workers=2):
        assert jobs.results(scan, tmp_path, backend) == expected


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(n_workers=2, threads_per_worker=2, **LOOPBACK) as cluster:
        yield cluster


def test_a_local_cluster_of_the_users_own(scan, expected, backend, cluster, tmp_path):
    with distributed.Client(cluster):
        before = cluster.scheduler.n_tasks
        assert jobs.results(scan, tmp_path, backend) == expected
        assert cluster.scheduler.n_tasks > before


def test_mpi(scan, expected, opencl, tmp_path):
    script = [sys.executable, jobs.__file__, scan, tmp_path, "numba", "opencl"]
    env = {"DASK_DASKPROC__OPENCL__CACHE": dask.config.get("daskproc.opencl.cache")}
    env["SLURM_CPUS_PER_TASK"] = "1"  # the budget is too small for many threads
    done = run(*mpiexec(4), *script, cwd=tmp_path, env=env)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    found = pickle.loads((tmp_path / "results").read_bytes())  # noqa: S301
    assert found == {"numba": expected, "opencl": expected}
