"""The public functions with `backend="opencl"`, against NumPy and the bits of Numba."""

from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import dask
import dask.array as da
import numpy as np
import pytest

import daskproc as dp
from daskproc.backends import BackendChoice
from tests.percentiles.samples import sample

Q = [0, 1, 25, 50, 99.5, 100]


@pytest.fixture
def launches(monkeypatch):
    """The names of the kernels that are launched."""
    from daskproc.backends.opencl.queues import Queue

    names, launch = set(), Queue.launch

    def recorded(queue, kernel, *arguments):
        names.add(kernel.function_name)
        launch(queue, kernel, *arguments)

    monkeypatch.setattr(Queue, "launch", recorded)
    return names


@pytest.mark.parametrize("axis", [0, 2, (1, 2), None])
def test_nan_and_masks(kernels, launches, axis):
    rng = np.random.default_rng(0)
    a = rng.standard_normal((9, 3, 700), np.float32)
    a[1:][rng.random(a[1:].shape) < 0.05] = np.nan
    where = rng.random(a.shape) < 0.9
    where[0] = True
    found = dp.nanpercentile(a, Q, axis, method="lower", where=where, backend="opencl")
    assert any(name.startswith(("select", "descend", "count_digits")) for name in launches)
    expected = np.nanpercentile(np.where(where, a, np.nan), Q, axis, method="lower")
    np.testing.assert_array_equal(found, expected, strict=True)


def test_the_same_bits_as_numba(kernels):
    a = sample("sprinkled", (50, 3001), "f4")
    a[::2] = sample("specials", (25, 3001), "f4")
    ours, numba = (dp.nanpercentile(a, Q, 1, backend=name) for name in ("opencl", "numba"))
    assert ours.tobytes() == numba.tobytes()


def test_percentile5_of_complex_columns(kernels):
    rows = (1e36 * sample("bell", (37, 2000), "f4")).view(np.complex64)
    expected = np.percentile(np.abs(rows[:, 3:900]), [0, 100, 25, 75, 50], 1, method="lower")
    found = dp.percentile5(rows, (3, 900), backend="opencl")
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    ("dtype", "kernel"), [("u2", "count_digits"), (">f4", "count_digits"), ("f8", "sieve")]
)
def test_a_whole_array_in_many_chunks(whole_install, kernels, launches, dtype, kernel):
    a = sample("bell", (40, 30_000), np.dtype(dtype).newbyteorder("=")).astype(dtype)
    with dask.config.set({"daskproc.memory": "16MiB"}):
        lazy = dp.percentile(da.from_array(a, (7, 20_000)), Q, method="lower", backend="opencl")
        assert not launches
        np.testing.assert_array_equal(lazy.compute(), np.percentile(a, Q, method="lower"))
    assert kernel in launches


def test_tasks_carry_the_settings_and_nothing_of_opencl(whole_install, launches):
    a = sample("bell", (20, 1000), "f4")
    with dask.config.set({"daskproc.opencl.kernels": "gpu"}):
        lazy = dp.median(da.from_array(a, (5, -1)), 1, backend="opencl")
        lazy.compute()
    pickled = cloudpickle.dumps(lazy)  # a context would refuse
    launches.clear()
    np.testing.assert_allclose(cloudpickle.loads(pickled).compute(), np.median(a, 1), rtol=1e-6)
    assert launches == {"select_by_radix"}


def test_threads_do_not_disturb_each_other(kernels):
    def work(seed):
        a = sample("any bits", (3 + seed % 5, (20, 600)[seed % 2] + seed % 7), "i4", seed)
        found = dp.percentile(a, seed % 100, 1, method="lower", backend="opencl")
        return np.array_equal(found, np.percentile(a, seed % 100, 1, method="lower"))

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(work, range(1000)))


@pytest.mark.skipif(np.dtype("g").itemsize == 8, reason="long double is double here")
def test_long_doubles_are_refused():
    with pytest.raises(TypeError, match="cannot rank"):
        dp.median(np.ones(3, "g"), backend="opencl")


def test_a_slice_too_long_to_count_is_refused():
    backend = BackendChoice("opencl", 1).resolve(np.dtype("f4"))
    with pytest.raises(dp.DaskprocError, match="at most 2147483647 elements"):
        backend.select(np.broadcast_to(np.float32(1), (1, 2**31)), np.array([0]))
