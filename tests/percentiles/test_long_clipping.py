"""Sigma clipping of slices that span many chunks reads them once, and loses no digit."""

import dask
import numpy as np
import pytest
from astropy.stats import sigma_clipped_stats

import daskproc as dp
from tests.engine.fakes import CountingStore

pytestmark = pytest.mark.filterwarnings("ignore")

SHAPE = 24, 250, 256


def noisy(dtype, seed=0):
    noise = np.random.default_rng(seed).standard_t(2, SHAPE)
    return (
        (9 * noise + 100 * (np.dtype(dtype).kind == "u")).clip(-120, 120 + 5e3 * seed).astype(dtype)
    )


def clipped(data, folder, memory, *axis, **options):
    settings = {"daskproc.memory": memory, "num_workers": 2, "temporary-directory": str(folder)}
    with dask.config.set(settings):
        results = dp.concat(dp.sigma_clipped_stats(data, *axis, **options), "statistic")
        job = dp.save(results, folder / "out.h5", overwrite=True, compute=False)
    return dp.open(job.compute()).compute(), job.plan


@pytest.mark.parametrize("dtype", ["u2", ">i2", "i1", "f2", "i4", "f4", "f8"])
@pytest.mark.parametrize("options", [{}, {"maxiters": None, "stdfunc": "mad_std", "sigma": 2}])
def test_one_reading_gives_astropys_values_under_any_budget(dtype, options, tmp_path):
    values = noisy(dtype)
    store, is_narrow = CountingStore(values, (1, *SHAPE[1:])), values.itemsize <= 2
    found, plan = clipped(store.data(), tmp_path, "26MiB" if is_narrow else "12MiB", **options)
    assert len(store.decoded) == SHAPE[0]
    assert plan.read_bytes == values.nbytes
    assert (plan.scratch_bytes == 0) == is_narrow
    assert [path.name for path in tmp_path.iterdir()] == ["out.h5"]
    wanted = sigma_clipped_stats(values.astype("f8"), **options)
    np.testing.assert_allclose(found, np.array(wanted, found.dtype), 1e-10, 1e-13)
    np.testing.assert_array_equal(clipped(store.data(), tmp_path, "1GiB", **options)[0], found)


@pytest.mark.parametrize("scale", [1e-310, 1, 1e300])
def test_masks_infinities_and_extreme_sizes(scale, tmp_path):
    plain = np.stack([noisy("f8", seed) for seed in (1, 2)] + [np.ones(SHAPE)], 1)[:18]
    plain[0, :, 0, :3] = np.inf, -np.inf, np.nan
    values = np.ma.masked_where(plain == 1, plain * scale)
    values[3, 1] = np.ma.masked
    found, _ = clipped(dp.from_array(values), tmp_path, "24MiB", (0, 2, 3))
    wanted = sigma_clipped_stats(np.ma.masked_array(plain, values.mask)[:, :2], axis=(0, 2, 3))
    np.testing.assert_allclose(found[:, :2] / scale, wanted, 1e-9, 1e-11)
    assert found.mask[:, 2].all()
