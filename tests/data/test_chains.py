"""Random chains of steps, under random chunks and budgets, beside xarray and `np.ma`."""

import warnings
from collections import Counter

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import xarray as xr

import daskproc as dp
from daskproc.errors import BudgetError

DIMS = ("t", "y", "x")
TIGHT = ["300kB", "800kB", "2MB"]


def start(rng, folder, sides):
    """Whole numbers, so that no order of summing changes a bit. The oracle has NaN for a mask."""
    shape = tuple(rng.choice(sides, 3))
    values = rng.integers(0, 50, shape).astype(rng.choice(["u2", "i4", "f4", "f8"]))
    chunks = tuple(int(rng.integers(1 + n // 16, n + 1)) for n in shape)
    match rng.integers(3):
        case 0:
            given = values
        case 1:
            given = da.from_array(values, chunks)
        case _:
            with h5py.File(folder / "a.h5", "w") as file:
                file.create_dataset("a", data=values, chunks=chunks, compression="gzip")
            given = dp.open(folder / "a.h5")
    coords = {dim: 2.0 * np.arange(n) for dim, n in zip(DIMS, shape, strict=True)}
    return dp.from_array(given, dims=DIMS, coords=coords), xr.DataArray(values * 1.0, coords, DIMS)


def step(rng, data, twin):
    data, twin = data.astype(float), twin.astype(float)
    dim = str(rng.choice(data.dims))
    size, others = twin.sizes[dim], [name for name in data.dims if name != dim]
    match rng.integers(14):
        case 0:
            return abs(3 - data * 2), abs(3 - twin * 2)
        case 1:
            return np.maximum(data, data.T // 2).clip(2, 40), np.maximum(twin, twin // 2).clip(
                2, 40
            )
        case 2:
            order = rng.permutation(data.dims).tolist()
            return data.transpose(*order), twin.transpose(*order)
        case 3:
            pick = [slice(None, None, -1), slice(size // 3, None, 2), rng.permutation(size)[:3]]
            pick = pick[rng.integers(3)]
            return data[(*[slice(None)] * data.dims.index(dim), pick)], twin.isel({dim: pick})
        case 4 if dim in twin.coords:
            labels = twin[dim].values[: 1 + size // 2].tolist()
            if len(set(twin[dim].values)) == size:
                return data.sel({dim: labels}), twin.sel({dim: labels})
        case 5 if size % 2 == 0:
            return np.floor(data.bin({dim: 2})), np.floor(twin.coarsen({dim: 2}).mean())
        case 6 if size < 70:
            return dp.concat([data, data + 1], dim), xr.concat([twin, twin + 1], dim)
        case 7:
            name = str(rng.choice(["min", "max", "median"]))
            return data - getattr(data, name)(dim), twin - getattr(twin, name)(dim)
        case 8 if others:
            name = str(rng.choice(["sum", "max", "median"]))
            more = {"min_count": 1} if name == "sum" else {}
            return getattr(data, name)(dim), getattr(twin, name)(dim, **more)
        case 9:
            return data.where(data % 7 != 3), twin.where(twin % 7 != 3)
        case 10:
            valid = xr.DataArray(rng.random(size) < 0.8, dims=dim)
            return data.where(valid), twin.where(valid)
        case 11:
            frames = data.frames(dp.Pattern(dim))
            flipped = twin.copy(data=np.flip(twin.values, twin.dims.index(dim)))
            return frames.map(lambda batch: batch[:, ::-1]), flipped
        case 12:
            return data.filled(5), twin.fillna(5)
        case 13 if others:
            name, axes = str(rng.choice(["min", "max"])), data.dims[rng.integers(2) :]
            return data - getattr(data, name)(axes), twin - getattr(twin, name)(axes)
    return data.rename({dim: dim + "_"}), twin.rename({dim: dim + "_"})


def check_chain(seed, folder, sides, budgets):
    """Compare one random chain with xarray, and give the plan for saving it."""
    rng = np.random.default_rng(seed)
    settings = {"daskproc.memory": str(rng.choice(budgets)), "num_workers": int(rng.integers(1, 7))}
    with dask.config.set({**settings, "temporary-directory": str(folder)}):
        data, twin = start(rng, folder, sides)
        for _ in range(rng.integers(1, 8)):
            with warnings.catch_warnings(action="ignore"):
                data, twin = step(rng, data, twin)
        assert data.dims == twin.dims
        assert {k: v.tolist() for k, v in data.coords.items()} == {
            k: v.values.tolist() for k, v in twin.coords.items()
        }
        job = dp.save(data, folder / "out.zarr", compute=False)
        match seed % 3:
            case 0:
                found = data.compute()
            case 1:
                (found,) = dask.compute(data)
            case _:
                found = dp.open(job.compute()).compute()
    message = f"seed {seed}"
    np.testing.assert_array_equal(np.ma.getmaskarray(found), twin.isnull(), message)
    np.testing.assert_array_equal(np.ma.filled(found, np.nan), twin, message)
    return job.plan


@pytest.mark.parametrize("seed", range(100))
def test_a_chain_equals_xarrays(seed, tmp_path):
    check_chain(seed, tmp_path, [2, 4, 6, 12], ["200kB", "2MB", "1GB"])


def routes_of(plan):
    """The ways in which a plan moves data."""
    routes = {plan.route, *(stage.place.value for stage in plan.stages())}
    if any(each.round for each in plan.passes):
        routes.add("a reduction in rounds")
    if plan.has_dask_inputs:
        routes.add("the caller's Dask chunks")
    if plan.resources.idle_threads:
        routes.add("idle threads")
    return routes


def test_chains_under_tight_budgets_take_every_route(tmp_path):
    routes = Counter()
    for seed in range(2, 182, 3):  # these seeds run the very plan that is counted
        (folder := tmp_path / str(seed)).mkdir()
        try:
            routes.update(routes_of(check_chain(seed, folder, [16, 32, 48, 64], TIGHT)))
        except BudgetError:
            routes["refused"] += 1
    assert routes.pop("refused", 0) <= 3
    assert set(routes) == {
        *("direct reads", "a rechunk in memory", "scratch"),
        *("passed on in chunks", "kept in memory", "kept in scratch"),
        *("a reduction in rounds", "the caller's Dask chunks", "idle threads"),
    }


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "u4", "i8", "f2", "f4", "c8"])
@pytest.mark.parametrize(
    "formula",
    [
        lambda a: 1 - a,
        lambda a: a / 2,
        lambda a: a * np.float32(2),
        lambda a: a != 0,
        lambda a: a + np.arange(3, dtype="i1"),
        lambda a: np.arange(3.0) * a,
        lambda a: np.sqrt(abs(a)),
        lambda a: ~(a == 1) | (a == 0),
    ],
)
def test_values_and_dtypes_are_numpys(dtype, formula):
    values = np.arange(6).reshape(2, 3).astype(dtype)
    found = formula(dp.from_array(values))
    assert isinstance(found, dp.Data)
    np.testing.assert_array_equal(found.compute(), formula(values), strict=True)


@pytest.mark.parametrize("name", ["sum", "mean", "std", "min", "max"])
@pytest.mark.parametrize("axis", [None, 0, (0, 2), -1])
def test_reductions_of_masked_data_equal_numpys(name, axis):
    rng = np.random.default_rng(0)
    values = np.ma.masked_less(rng.integers(0, 60000, (4, 9, 3), "u2"), 30000)
    found = getattr(dp.from_array(da.from_array(values, (3, 4, 2))), name)(axis).compute()
    wanted = getattr(values, name)(axis)
    np.testing.assert_array_equal(np.ma.getmaskarray(found), np.ma.getmaskarray(wanted))
    np.testing.assert_allclose(np.ma.filled(found, 0), np.ma.filled(wanted, 0), 1e-12)


def test_float32_reductions_lose_no_digits_and_integers_do_not_wrap():
    values = (1e4 + np.random.default_rng(0).random((200_000, 2))).astype("f4")
    for name in ("sum", "mean", "std"):
        wanted = getattr(values.astype("f8"), name)(0).astype("f4")
        np.testing.assert_array_equal(getattr(dp.from_array(values), name)(0).compute(), wanted)
    assert dp.from_array(np.full(1000, 255, "u1")).sum().compute() == 255_000
    with pytest.raises(ValueError, match="beyond what int64 holds"):
        dp.from_array(np.full(4, 2**62)).sum().compute()


def test_a_chain_is_one_pass_with_no_stage(phantom, tmp_path):
    data = dp.open(phantom)
    plan = dp.save((-np.log(data / 2 + 1)).T.bin(x=2), tmp_path / "a.h5", compute=False).plan
    assert len(plan.to_dict()["stages"]) == 1
    assert plan.read_bytes == data.size * 2


def test_what_does_not_fit_is_named():
    data = dp.from_array(np.ones((2, 3)), dims=("y", "x"), coords={"x": [1, 2, 3]})
    with pytest.raises(ValueError, match="axis 'x' has length 3 in one operand and 2"):
        data + data[:, :2]
    with pytest.raises(ValueError, match="coordinate 'x'"):
        data + data[:, ::-1]
    with pytest.raises(ValueError, match="neither true nor false"):
        bool(data != 0)
    with pytest.raises(ValueError, match="bins of 2 do not fill"):
        data.bin(x=2)


def test_a_comparison_is_a_mask_for_a_median():
    values = np.array([0, 0, 0, 5, 6, 7])
    data = dp.from_array(values)
    assert dp.median(data, where=data != 0).compute() == 6
