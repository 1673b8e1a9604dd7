"""Filters, beside SciPy and pandas."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import daskproc as dp

PADDING = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap"}
MODES = [*PADDING, "constant"]


def image(rng, shape, dtype):
    return (rng.random(shape) * rng.choice([4, 120])).astype(dtype)


def by_hand(values, q, size, mode):
    """SciPy's rank among what is not NaN. SciPy itself goes wrong for very long windows."""
    widths = [(length // 2, (length - 1) // 2) for length in size]
    more = {"constant_values": 3} if mode == "constant" else {}
    padded = np.pad(values.astype(float), widths, PADDING.get(mode, mode), **more)
    windows = np.lib.stride_tricks.sliding_window_view(padded, size).reshape(*values.shape, -1)
    counts = (~np.isnan(windows)).sum(-1, keepdims=True)
    ranks = np.minimum((counts * q / 100).astype(int), counts - 1).clip(0)
    return np.take_along_axis(np.sort(windows), ranks, -1)[..., 0]


def chunked(rng, values):
    return da.from_array(values, [int(rng.integers(1, n + 1)) for n in values.shape])


@pytest.mark.parametrize("seed", range(120))
def test_any_window_in_any_chunks(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, [300, 40, 12][seed % 3], 1 + seed % 3)
    size = tuple(rng.integers(1, [400, 24, 7][seed % 3], len(shape)).tolist())
    backend = "numba" if seed % 2 else "auto"
    values = image(rng, shape, rng.choice(["u2", "i4", "f4"] if seed % 2 else list("bBhIlefdg")))
    q, mode = float(rng.choice([50, 0, 100, 13, 90])), str(rng.choice(MODES))
    given = np.ma.masked_array(values, rng.random(shape) < rng.choice([0.05, 0.9]))
    given = values if seed % 5 < 2 else given
    wanted = by_hand(np.ma.filled(given.astype(float), np.nan), q, size, mode)
    with dask.config.set({"daskproc.memory": "60MB", "num_workers": 2}):
        for a in (given, chunked(rng, given)):
            (found,) = dask.compute(
                dp.percentile_filter(a, q, size, mode=mode, cval=3, backend=backend)
            )
            assert found.dtype == values.dtype
            assert_array_equal(np.ma.filled(found.astype(float), np.nan), wanted)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("size", "dtype"), [(3, "u2"), ((4, 3), "f4"), (9, "f4"), ((1, 21), "u2"), ((45, 40), "f4")]
)
def test_each_kernel_equals_scipy(monkeypatch, size, dtype, mode):
    monkeypatch.setattr("daskproc.backends.KERNEL_JOB", 0)
    rng = np.random.default_rng(0)
    values = image(rng, (50, 2100 if size == 3 else 131), dtype)
    found = dp.median_filter(values, size, mode=mode, cval=3, backend="numba")
    assert_array_equal(found, ndimage.median_filter(values, size, mode=mode, cval=3), strict=True)
    if size != (45, 40):
        valid = rng.random(values.shape) > 0.05
        found = dp.median_filter(values, size, mode=mode, cval=3, where=valid, backend="numba")
        window = tuple(np.broadcast_to(size, 2))
        assert_array_equal(found, by_hand(np.where(valid, values, np.nan), 50, window, mode))


@pytest.mark.parametrize(
    ("shape", "size", "dtype"),
    [
        ((230, 117), (16, 21), "f4"),
        ((120, 2, 110), (30, 1, 29), "u1"),
        ((100, 40, 3), (14, 15, 1), "f8"),
        ((97, 12), (160, 40), "i2"),
        ((70, 70), (2, 3), "i4"),
    ],
)
def test_windows_with_two_axes_over_several_tiles(shape, size, dtype):
    rng = np.random.default_rng(0)
    values = image(rng, shape, dtype) + (np.indices(shape)[0] // 2).astype(dtype)
    for q, hidden in ((50, 0), (100, 0.1)):
        given = np.ma.masked_array(values, rng.random(shape) < hidden)
        found = dp.percentile_filter(given, q, size, backend="numba").astype(float).filled(np.nan)
        assert_array_equal(found, by_hand(given.astype(float).filled(np.nan), q, size, "reflect"))


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_a_small_window_with_nothing_left(monkeypatch, dtype):
    monkeypatch.setattr("daskproc.backends.KERNEL_JOB", 0)
    values = np.ma.masked_array(image(np.random.default_rng(0), (50, 131), dtype), False)
    values[20:24, -3:] = np.ma.masked
    size = 3 if dtype == "u2" else (4, 3)
    found = dp.median_filter(values, size, backend="numba")
    assert_array_equal(found.mask, ndimage.minimum_filter(values.mask, size))
    assert found.mask.any()


def test_nan_is_left_out_and_complex_numbers_count_by_amplitude(monkeypatch):
    monkeypatch.setattr("daskproc.backends.KERNEL_JOB", 0)
    values = image(np.random.default_rng(0), (20, 200), "f4") - 2
    values[5, 100] = values[9:14, 190:] = np.nan
    wanted = by_hand(values, 50, (4, 3), "reflect")
    assert_array_equal(dp.median_filter(values, (4, 3), backend="numba"), wanted)
    assert_array_equal(dp.median_filter(1j * values, 3), dp.median_filter(abs(values), 3))


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
def test_opencl_gives_the_same_bits(opencl, dtype):
    rng = np.random.default_rng(0)
    values = np.ma.masked_less(image(rng, (5, 30, 41), dtype), 1) - np.array(2, dtype)
    for size in (3, (1, 4, 9)):
        ours, theirs = (dp.median_filter(values, size, backend=b) for b in ("auto", "opencl"))
        assert ours.filled(0).tobytes() == theirs.filled(0).tobytes()


def test_names_kinds_and_selections():
    values = image(np.random.default_rng(0), (8, 9, 10), "f4")
    wanted, labelled = (
        ndimage.median_filter(values, (1, 5, 3)),
        xr.DataArray(values, dims=list("tyx")),
    )
    xr.testing.assert_equal(
        dp.median_filter(labelled, {"y": 5, "x": 3}), labelled.copy(data=wanted)
    )
    data = dp.median_filter(dp.from_array(labelled), {"y": 5, "x": 3})
    assert_array_equal(data[2, [8, 0], ::-3], wanted[2, [8, 0], ::-3])


@pytest.mark.parametrize("seed", range(40))
def test_rolling_equals_pandas(seed):
    rng = np.random.default_rng(seed)
    values = image(rng, (int(rng.integers(1, 200)), 3), rng.choice(["f8", "f4"]))
    values[rng.random(values.shape) < rng.choice([0, 0.2])] = np.nan
    window, q, center = int(rng.integers(1, 70)), float(rng.choice([0, 25, 50, 93])), seed % 2 == 0
    least = int(rng.integers(0, window + 1)) if seed % 3 else None
    method = str(rng.choice(["linear", "lower", "higher", "midpoint"]))
    wanted = pd.DataFrame(values).rolling(window, least, center).quantile(q / 100, method)
    for a in (values, chunked(rng, values)):
        found = dp.rolling_percentile(
            a, q, window, 0, center=center, min_count=least, method=method
        )
        assert_allclose(found, wanted, 1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: dp.median_filter(a, 0), "size"),
        (lambda a: dp.median_filter(a, (3, 3, 3)), "size has 3 lengths"),
        (lambda a: dp.median_filter(a, {"z": 3}), "'z'"),
        (lambda a: dp.median_filter(a, 10**5), "the limit is"),
        (lambda a: dp.median_filter(a, 3, mode="edge"), "unknown mode"),
        (lambda a: dp.median_filter(a, 3, mode="constant", cval=-1), "cval"),
        (lambda a: dp.percentile_filter(a, 101, 3), "q must"),
        (lambda a: dp.rolling_percentile(a, 50, 3, 0, min_count=4), "min_count"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(dp.DaskprocError, match=message):
        call(np.ones((4, 5), "u1"))


@pytest.mark.parametrize(
    ("shape", "size", "dtype"),
    [
        ((40, 600), (11, 13), "u1"),
        ((300, 9), (255, 2), "i1"),
        ((2, 20, 30, 2), (1, 5, 140, 1), "i1"),
        ((3, 4), (255, 255), "u1"),
        ((30, 30), (12, 12), "?"),
    ],
)
def test_large_windows_of_bytes(shape, size, dtype):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 2 if dtype == "?" else 256, shape).astype(dtype)
    for q, hidden in ((50, 0), (0, 0), (100, 0), (30, 0.2)):
        given = np.ma.masked_array(values, rng.random(shape) < hidden)
        found = dp.percentile_filter(given, q, size, backend="numba").astype(float).filled(np.nan)
        assert_array_equal(found, by_hand(given.astype(float).filled(np.nan), q, size, "reflect"))
