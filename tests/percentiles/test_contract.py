"""The public functions against NumPy's, with the kernel forced."""

import warnings

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask.callbacks import Callback
from hypothesis import given
from hypothesis import strategies as st

import daskproc as dp
from daskproc.ops.percentiles.request import METHODS
from tests.percentiles.samples import DTYPES, KINDS, chunkings, sample
from tests.support import examples, nothing_computed

NAMES = ["percentile", "quantile", "median", "nanpercentile", "nanquantile", "nanmedian"]
LAYOUTS = [
    lambda a: a,
    np.asfortranarray,
    lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    lambda a: a[::-1].copy()[::-1],
    lambda a: a.astype(a.dtype.newbyteorder(">")),
    lambda a: np.frombuffer(b"." + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
]
SHARES = st.sampled_from([0, 0.25, 0.5, 1]) | st.floats(0, 1)


def quietly(function, *arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return np.asanyarray(function(*arguments, **options))


@st.composite
def calls(draw):
    """A function's name, an array that NumPy interpolates without overflow, and arguments."""
    name = draw(st.sampled_from(NAMES))
    shape = draw(st.lists(st.integers(1, 14), min_size=1, max_size=3).map(tuple))
    dtype = np.dtype(draw(st.sampled_from(DTYPES)))
    kind = draw(st.sampled_from(["bell", "four values", "mostly zero", "sorted"]))
    values = sample(kind, shape, dtype, draw(st.integers(0, 999)))
    if dtype.kind == "f" and draw(st.booleans()):
        values[sample("bell", shape, "f4", seed=1) > 1] = np.nan
    axes = st.integers(-len(shape), len(shape) - 1)
    axis = draw(st.none() | axes | st.sets(st.integers(0, len(shape) - 1), min_size=1).map(tuple))
    options = {"axis": axis, "keepdims": draw(st.booleans())}
    if "median" not in name:
        q = draw(SHARES | st.lists(SHARES, min_size=1, max_size=6).map(np.array))
        options["q"] = q * 100 if "percentile" in name else q
        options["method"] = draw(st.sampled_from(METHODS))
    return name, draw(st.sampled_from(LAYOUTS))(values), options


def assert_agrees(result, expected):
    assert result.shape == expected.shape
    assert result.dtype.newbyteorder("=") == expected.dtype.newbyteorder("=")
    np.testing.assert_array_equal(result, expected)


@examples(1500)
@given(calls())
def test_arrays_in_memory(call):
    name, values, options = call
    before = values.tobytes()
    result = quietly(getattr(dp, name), values, **options, backend="numba")
    assert values.tobytes() == before
    assert_agrees(result, quietly(getattr(np, name), values, **options))


@examples(150)
@given(calls(), st.data())
def test_chunks_change_no_bit(call, draws):
    name, values, options = call
    lazy = da.from_array(values, draws.draw(chunkings(values.shape)))
    with nothing_computed():
        result = getattr(dp, name)(lazy, **options, backend="numba")
    expected = quietly(getattr(dp, name), values, **options)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(quietly(result.compute), expected)


@pytest.mark.parametrize("method", ["lower", "higher", "nearest", "inverted_cdf"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_selected_elements_are_exact(dtype, method):
    for kind in KINDS:
        values = sample(kind, (5, 333), dtype)
        arguments = values, [0, 3, 50, 97.5, 100], 1
        result = quietly(dp.nanpercentile, *arguments, method=method, backend="numba")
        expected = quietly(np.nanpercentile, *arguments, method=method)
        np.testing.assert_array_equal(result, expected, strict=True)


def test_interpolation_does_not_overflow():
    assert dp.percentile(np.int8([-128, 127]), 50) == -0.5
    assert dp.percentile(np.int64([-(2**63), 2**63 - 1]), 75) == 2.0**62
    assert dp.percentile(np.float32([-3e38, 3e38]), 50) == 0
    assert dp.median(np.float32([3e38, 3e38])) == np.float32(3e38)
    assert dp.median(np.float16([60000, 60000])) == 60000


def test_complex_numbers_are_ranked_by_amplitude():
    values = (sample("bell", (9, 500), "f4") + 1j * sample("bell", (9, 500), "f4", 1)) * 1e36
    result = dp.percentile(values, [0, 50, 100], 1, backend="numba")
    np.testing.assert_array_equal(result, np.percentile(abs(values), [0, 50, 100], 1), strict=True)


@pytest.mark.parametrize("name", ["percentile", "nanpercentile", "median", "nanmedian"])
@pytest.mark.parametrize(("shape", "axis"), [((0,), None), ((3, 0), 1), ((0, 3), 1)])
@pytest.mark.parametrize("wrap", [np.asarray, da.from_array, xr.DataArray])
def test_an_empty_array_gives_the_axes_and_type_of_a_full_one(name, shape, axis, wrap):
    values, q = wrap(np.zeros(shape, "f4")), [] if "median" in name else [[5, 50]]
    if name == "percentile" and not shape[-1]:
        with pytest.raises(IndexError, match="no elements"):
            dp.percentile(values, *q, axis)
        return
    dtype = "f8" if q else "f4"
    expected = np.full((*np.shape(q)[1:], *shape[:-1]), np.nan, dtype)
    assert_agrees(quietly(getattr(dp, name), values, *q, axis), expected)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("q", "method"), [([0, 25, 50, 100], "lower"), ([99, 1, 1.01], "linear"), (100, "higher")]
)
def test_many_long_rows_with_any_share_of_nan(dtype, q, method):
    rows = np.concatenate([sample(kind, (30, 701), dtype) for kind in KINDS])
    shares = np.resize([0, 0.002, 0.05, 0.5, 0.9, 0.998, 1], (len(rows), 1))
    rows[np.random.default_rng(0).random(rows.shape) < shares] = -np.nan
    result = quietly(dp.nanpercentile, rows, q, 1, method=method, backend="numba")
    one_by_one = [quietly(dp.nanpercentile, row, q, method=method) for row in rows]
    np.testing.assert_array_equal(result, np.transpose(one_by_one))
    if method != "linear":  # where NumPy overflows
        np.testing.assert_array_equal(result, quietly(np.nanpercentile, rows, q, 1, method=method))


def test_an_all_nan_slice_warns():
    with pytest.warns(RuntimeWarning, match="All-NaN slice") as caught:
        result = dp.nanmedian([[np.nan, np.nan], [1, np.nan]], axis=1)
    assert caught[0].filename == __file__
    np.testing.assert_array_equal(result, [np.nan, 1])


def test_a_scalar_comes_back_as_a_scalar(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(5, dtype="u4") + (2**32 - 5))
    result = dp.percentile(np.load(tmp_path / "a.npy", mmap_mode="r"), 100, method="lower")
    assert (type(result), result) == (np.uint32, 4294967295)


@pytest.mark.parametrize("dtype", ["f4", "u2", "i8"])
@pytest.mark.parametrize("axis", [0, 1, None])
def test_masks_leave_elements_out(dtype, axis):
    values, keep = sample("bell", (40, 300), dtype), sample("bell", (40, 300), "f4", 1) > -0.7
    expected = np.nanpercentile(np.where(keep, values.astype("f8"), np.nan), [0, 30, 100], axis)
    for array, where in [
        (values, keep),
        (values, da.from_array(keep, 25)),
        (np.ma.array(values, mask=~keep), None),
        (dp.from_array(values), dp.from_array(keep)),
    ]:
        result = dp.percentile(array, [0, 30, 100], axis, where=where, backend="numba")
        np.testing.assert_allclose(result, expected, rtol=1e-6)


@examples(400)
@given(calls(), st.data())
def test_each_masked_slice_gives_what_numpy_does_of_the_rest(call, draws):
    name, values, options = call
    keep = np.random.default_rng(draws.draw(st.integers(0, 99))).random(values.shape) < 0.4
    options = {key: options[key] for key in options.keys() & {"q", "method"}}
    ours, theirs = getattr(dp, name), getattr(np, name)
    expected = quietly(theirs, values, axis=-1, **options).copy()
    keep[..., 0] |= expected.dtype.kind != "f"
    for at in np.ndindex(values.shape[:-1]):
        rest = values[at][keep[at]]
        expected[..., *at] = quietly(theirs, rest, **options) if rest.size else np.nan
    if draws.draw(st.booleans()):
        values = da.from_array(values, draws.draw(chunkings(values.shape)))
    result = quietly(ours, values, axis=-1, **options, where=keep, backend="numba")
    assert_agrees(result, expected)


@pytest.mark.parametrize("dtype", ["u1", "u2", "i8", "f4"])
@pytest.mark.parametrize("length", [3, 4])
def test_a_median_is_nan_where_a_pixel_is_masked_in_every_frame(dtype, length):
    frames = np.arange(2 * length, dtype=dtype).reshape(length, 2)
    with pytest.warns(RuntimeWarning, match="All-NaN slice"):
        result = dp.median(frames, axis=0, where=[True, False])
    np.testing.assert_array_equal(result, [length - 1, np.nan])


def test_integers_cannot_say_that_a_slice_is_all_masked():
    with pytest.raises(ValueError, match="no unmasked elements"):
        dp.percentile(np.ones((2, 3), int), 50, 1, method="lower", where=[[True], [False]])


@pytest.mark.parametrize("lazy", [False, True])
def test_a_data_array_keeps_its_labels(lazy):
    values = sample("bell", (4, 5, 5), "f8")
    array = xr.DataArray(values, {"t": [3, 4, 5, 6], "x": np.arange(5)}, ("t", "y", "x"), "counts")
    keep = xr.DataArray([True, False, True, True, True], dims="y")
    given = array.chunk({"y": 2}) if lazy else array
    with nothing_computed():
        result = dp.quantile(given, [0.1, 0.5], ("y", "x"), where=keep)
    assert isinstance(result.data, da.Array) == lazy
    xr.testing.assert_allclose(result, array.where(keep).quantile([0.1, 0.5], ("y", "x")))
    xr.testing.assert_allclose(dp.median(given, "t"), array.median("t"))


def test_data_accepts_axis_names():
    values = sample("bell", (4, 5, 5), "f4")
    data = dp.from_array(values, dims=("t", "y", "x"))
    np.testing.assert_array_equal(dp.median(data, "y"), np.median(values, 1))
    rows = dp.from_array(np.arange(5) < 2, dims=["y"])
    assert dp.median(data, where=rows).compute() == np.median(values[:, :2])


@pytest.mark.parametrize("axis", [None, 0, 2, (1, 2)])
def test_large_arrays_are_shared_among_threads(monkeypatch, axis):
    monkeypatch.setattr("daskproc.ops.threads._WORTH_THREADS", 1)
    monkeypatch.setattr("daskproc.ops.percentiles.block._LONGEST_COPIED", 10_000)
    monkeypatch.setattr("daskproc.sources.reduced._LARGE_SLICE_BYTES", 40_000)
    values = sample("bell", (300, 41, 70), "f4")
    tasks = []
    with dask.config.set(num_workers=3), Callback(pretask=lambda key, *_: tasks.append(key)):
        result = dp.percentile(values, [5, 50], axis, method="lower")
    assert len(tasks) >= 3
    assert type(result) is np.ndarray
    np.testing.assert_array_equal(result, np.percentile(values, [5, 50], axis, method="lower"))


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"q": 101}, ValueError),
        ({"q": np.nan}, ValueError),
        ({"q": "50"}, TypeError),
        ({"axis": 2}, IndexError),
        ({"axis": (0, 0)}, ValueError),
        ({"axis": "x"}, ValueError),
        ({"method": "best"}, ValueError),
        ({"backend": "cuda"}, ValueError),
        ({"where": np.ones(3)}, TypeError),
        ({"where": np.ones(2, bool)}, ValueError),
        ({"a": np.array(["a"])}, TypeError),
        ({"a": np.ones(3, "m8[s]")}, TypeError),
        ({"a": dp.from_array(np.ones((2, 3))).frames("spectrum")}, TypeError),
    ],
)
def test_bad_arguments(arguments, error):
    with pytest.raises(error) as caught:
        dp.percentile(**{"a": np.ones((2, 3)), "q": 50, **arguments})
    assert isinstance(caught.value, dp.DaskprocError)


@pytest.mark.parametrize("name", ["interpolation", "axes"])
def test_unsupported_arguments_raise(name):
    with pytest.raises(TypeError, match=name):
        dp.percentile(np.ones(3), 50, **{name: None})


@pytest.mark.parametrize("dtype", ["f4", "c8"])
@pytest.mark.parametrize("columns", [None, (8, 301)])
def test_percentile5(dtype, columns):
    values = sample("bell", (7, 400), "f4").astype(dtype)
    part = values[:, slice(*columns or (None,))]
    part = abs(part) if dtype == "c8" else part
    expected = np.percentile(part, [0, 100, 25, 75, 50], 1, method="lower")
    for array in (values, da.from_array(values, (3, 150))):
        result = dp.percentile5(array, columns, backend="numba")
        np.testing.assert_array_equal(np.asarray(result), expected, strict=True)


@pytest.mark.parametrize(
    ("columns", "error"), [((3, 3), ValueError), ((-1, 2), IndexError), ((0, 5), IndexError)]
)
def test_percentile5_checks_its_columns(columns, error):
    with pytest.raises(error, match="column range"):
        dp.percentile5(np.ones((2, 4), "f4"), columns)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["f4", "u2"])
def test_one_long_slice_is_shared_among_threads(monkeypatch, dtype, kind):
    monkeypatch.setattr("daskproc.ops.threads._WORTH_THREADS", 1)
    monkeypatch.setattr("daskproc.backends.simd.thinning._LEAST_SHARED", 1)
    values, q = sample(kind, (200_003,), dtype), [0, 2, 25, 50, 90, 100]
    with dask.config.set(num_workers=5):
        found = dp.nanpercentile(values, q, method="lower", backend="numba")
    np.testing.assert_array_equal(found, np.nanpercentile(values, q, method="lower"))
