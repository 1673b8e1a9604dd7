"""Groups, the MAD, sigma clipping and weights, beside NumPy, SciPy, xarray and astropy."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from astropy.stats import sigma_clipped_stats
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import daskproc as dp
from tests.percentiles.samples import KINDS, sample

pytestmark = pytest.mark.filterwarnings("ignore")


def noisy(seed, dtype="f8"):
    """An array with outliers, the same in random chunks, and some axes."""
    rng = np.random.default_rng(seed)
    shape = rng.integers(2, [40, 9, 30])
    values = (100 + 9 * rng.standard_t(2, shape)).clip(0, 6e4).astype(dtype)
    if seed % 2 and values.dtype.kind == "f":
        values[rng.random(shape) < 0.1] = np.nan
    chunks = [int(rng.integers(n // 3 + 1, n + 1)) for n in shape]
    return values, da.from_array(values, chunks), [None, 0, 2, (0, 1)][seed % 4]


@pytest.fixture(params=["whole slices", "in passes"])
def way(request, monkeypatch):
    if request.param == "in passes":
        monkeypatch.setattr("daskproc.ops.robust.reduction._LONGEST_WHOLE", 0)
        monkeypatch.setattr("daskproc.ops.percentiles.weighted._LONGEST_SORTED", 0)


@pytest.mark.parametrize("seed", range(12))
def test_the_mad_equals_scipys(seed, way):
    values, lazy, axis = noisy(seed, ["f4", "f8", "u2"][seed % 3])
    wanted = stats.median_abs_deviation(values * 1.0, axis, scale="normal", nan_policy="omit")
    for a, backend in ((values, "numba"), (values, "auto"), (lazy, "auto")):
        assert_allclose(dp.mad(a, axis, scale="normal", backend=backend), wanted, 1e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("depth", [30, 31])
def test_the_mad_of_awkward_stacks_has_scipys_bits(kind, depth):
    values = sample(kind, (depth, 203), "f4")
    values[abs(values) > 1e37] *= 1e-3  # SciPy's mean of two would overflow
    values[:, :100][np.random.default_rng(0).random((depth, 100)) < np.arange(100) / 90] = np.nan
    centre = np.nanmedian(values, axis=0)
    wanted = [stats.median_abs_deviation(column[column == column]) for column in values.T]
    found = dp.mad(values, 0, backend="numba")
    assert_array_equal(found, np.where(np.isfinite(centre), wanted, np.nan))


@pytest.mark.parametrize("seed", range(12))
def test_sigma_clipping_equals_astropys(seed, way):
    sides = [{}, {"sigma_lower": 5, "sigma_upper": 1.5}, {"sigma_lower": 1, "sigma_upper": np.inf}]
    values, lazy, axis = noisy(seed)
    options = {
        "sigma": 2.5,
        "maxiters": [1, 3, None][seed % 3],
        "stdfunc": ["std", "mad_std"][seed // 6],
    } | sides[seed // 2 % 3]
    wanted = sigma_clipped_stats(values, axis=axis, **options)
    for a, backend in ((values, "numba"), (values, "auto"), (lazy, "auto")):
        found = dask.compute(*dp.sigma_clipped_stats(a, axis, backend=backend, **options))
        assert_allclose(found, wanted, 1e-10, 1e-10)


def test_what_is_masked_is_left_out_and_nothing_left_is_masked():
    values = np.ma.masked_greater([[1.0, 2, 4, 999], [999] * 4], 100)
    for a in (values, dp.from_array(values)):
        mad, (mean, *_) = dask.compute(dp.mad(a, 1), dp.sigma_clipped_stats(a, 1))
        assert (mad.tolist(), mean.tolist()) == ([1, None], [pytest.approx(7 / 3), None])


@pytest.mark.parametrize("seed", range(12))
def test_groups_equal_numpys(seed):
    values, lazy, _ = noisy(seed, "f4")
    axis, reach = seed % 3, seed % 4
    labels = np.random.default_rng(seed).choice(list("bca"), values.shape[axis])

    def of_group(label):
        members = np.add.outer(np.flatnonzero(labels == label), np.arange(-reach, reach + 1))
        members = members[(members >= 0) & (members < len(labels))]
        return np.nanpercentile(values.take(members, axis), [10, 90], axis)

    wanted = np.stack([of_group(label) for label in np.unique(labels)], 1 + axis)
    for a in (values, lazy):
        assert_allclose(
            dp.grouped_percentile(a, [10, 90], labels, axis, neighbors=reach), wanted, 1e-6
        )


@pytest.mark.parametrize("backend", ["auto", "numba"])
@pytest.mark.parametrize("hole", [None, np.nan, np.ma.masked])
def test_days_of_years_with_leap_days(monkeypatch, backend, hole):
    monkeypatch.setattr("daskproc.ops.percentiles.groups._RESULTS", 300)
    days = pd.date_range("2019-01-01", "2024-12-31").dayofyear.values // 4
    values = np.random.default_rng(0).random((len(days), 5, 67), "f4")[::-1, :3]
    values = np.ma.masked_array(values) if hole is np.ma.masked else values
    if hole is not None:
        values[700, 2, 5] = hole
    plain = np.ma.filled(values, np.nan)
    wanted = [np.nanpercentile(plain[days == day], [10, 90], 0) for day in np.unique(days)]
    found = dp.grouped_percentile(values, [10, 90], days, 0, backend=backend)
    assert_allclose(found, np.stack(wanted, 1), 1e-6)


def test_groups_by_name():
    times = pd.date_range("2019-01-01", periods=1100)
    given = xr.DataArray(np.random.default_rng(0).random((1100, 3)), {"time": times}, ("time", "x"))
    wanted = given.groupby("time.dayofyear").quantile(0.9).drop_vars("quantile")
    found = dp.grouped_percentile(given.chunk(100), 90, "time.dayofyear", "time")
    xr.testing.assert_allclose(found.drop_vars("percentile").compute(), wanted)
    data = dp.from_array(given, coords={"day": ("time", times.dayofyear.values)})
    assert dp.grouped_percentile(data, 90, "day", "time").dims == ("day", "x")
    with pytest.raises(ValueError, match=r"by has the shape \(2,\)"):
        dp.grouped_percentile(data, 90, [1, 2], "time")


@pytest.mark.parametrize("seed", range(16))
def test_weights_equal_numpys(seed, way):
    values, lazy, axis = noisy(seed, ["f4", "f8", "u2", "i1"][seed // 4])
    if isinstance(axis, int):
        values, lazy = (a[:, :2, :2] if axis == 0 else a[:2, :2] for a in (values, lazy))
    rng, is_flat = np.random.default_rng(seed), seed % 3 == 0 and isinstance(axis, int)
    weights = rng.integers(0, 9, values.shape[axis] if is_flat else values.shape) / 4 + (seed % 2)
    weights.flat[:8] += 1
    # NumPy's nanpercentile cannot take weights for one axis.
    full = (
        np.moveaxis(np.ones_like(np.moveaxis(values, axis, -1)) * weights, -1, axis)
        if is_flat
        else weights
    )
    arguments = [0, 30, 50, 100], axis, None, False, "inverted_cdf"
    for name in ("percentile", "nanpercentile"):
        wanted = getattr(np, name)(values, *arguments, weights=full)
        for a in (values, lazy):
            assert_array_equal(getattr(dp, name)(a, *arguments, weights=weights), wanted)


def test_weights_of_a_long_array_in_little_memory():
    rng = np.random.default_rng(0)
    values, weights = rng.standard_normal(6_000_000, "f4"), rng.random(6_000_000, "f4")
    wanted = np.quantile(values, [0.1, 0.5], method="inverted_cdf", weights=weights)
    with dask.config.set({"daskproc.memory": "64MiB", "num_workers": 2}):
        lazy = da.from_array(values, 200_000)
        assert_array_equal(
            dp.quantile(lazy, [0.1, 0.5], method="inverted_cdf", weights=weights), wanted
        )


@pytest.mark.parametrize(
    "weights", [[1, -1, 1], [0, 0, 0], [1, np.nan, 1], [1, 1], ["a", "b", "c"]], ids=str
)
def test_bad_weights_are_named(weights, way):
    with pytest.raises(dp.DaskprocError, match="weights"):
        dp.percentile([1.0, 2, 3], 50, method="inverted_cdf", weights=weights)


def test_numpys_positional_arguments():
    values, lazy, _ = noisy(0)
    for a in (values, lazy):
        out = np.empty((2, 1, *values.shape[1:]))
        assert dp.percentile(a, [5, 50], 0, out, True, "lower", True) is out
        assert_array_equal(out, np.percentile(values, [5, 50], 0, None, False, "lower", True))
    assert_array_equal(dp.median(values, 0, None, False, True), np.median(values, 0, keepdims=True))
    with pytest.raises(ValueError, match="out has shape"):
        dp.median(values, 0, np.empty(1))


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_frames_under_one_mask(dtype):
    rng = np.random.default_rng(0)
    frames, valid = (rng.random((3, 300, 301)) * 999).astype(dtype), rng.random((300, 301)) > 0.1
    for function, oracle in ((dp.percentile, np.percentile), (dp.nanpercentile, np.nanpercentile)):
        for special in (5, np.nan if dtype == "f4" else 0):
            frames[1, :2] = special
            found = function(frames, [1, 50], (1, 2), where=valid, backend="numba")
            assert_array_equal(found, oracle(frames[:, valid], [1, 50], 1))
