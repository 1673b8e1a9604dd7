"""A mask goes through every step, and what lies under it changes nothing."""

import dask
import numpy as np
import pytest

import daskproc as dp

SHAPE = 9, 6, 8


def masked(hidden, under):
    values = np.random.default_rng(0).integers(100, 1000, SHAPE).astype("u2")
    values[np.broadcast_to(hidden, SHAPE)] = under
    return dp.from_array(values, dims=("angle", "y", "x")).where(~hidden)


@pytest.fixture(params=[SHAPE, SHAPE[1:]], ids=["each element", "each pixel"])
def hidden(request):
    return np.random.default_rng(1).random(request.param) < 0.2


STEPS = {
    "arithmetic": lambda data: np.log(data / 2),
    "map": lambda data: data.frames("sinogram").map(lambda batch: batch - batch.min()),
    "normalize": lambda data: dp.tomo.normalize(dp.tomo.Scan(data, data * 2, data // 9)),
    "zingers": lambda data: dp.tomo.remove_zingers(data, 50, size={"y": 3, "x": 3}),
    "rescale": dp.rescale,
    "rescale each frame": lambda data: dp.rescale(data, axis=("y", "x")),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_step_keeps_the_mask_and_ignores_what_it_hides(hidden, name):
    one, other = (STEPS[name](masked(hidden, under)).compute() for under in (0, 60000))
    np.testing.assert_array_equal(one.mask, np.broadcast_to(hidden, SHAPE))
    np.testing.assert_array_equal(one.compressed(), other.compressed())


def test_statistics_leave_it_out(hidden):
    data = masked(hidden, 60000)
    left = data.compute().compressed()
    np.testing.assert_array_equal(dp.percentile(data, [1, 99]), np.percentile(left, [1, 99]))
    found = dp.stats(data)
    assert (found.max, found.mean) == (left.max(), pytest.approx(left.mean()))


@pytest.mark.parametrize("name", ["a.zarr", "a.nxs", "a.tif", "a/"])
@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_it_is_saved_and_comes_back(hidden, tmp_path, name, dtype):
    data = masked(hidden, 7).astype(dtype)
    found, wanted = dp.open(dp.save(data, f"{tmp_path}/{name}")).compute(), data.compute()
    np.testing.assert_array_equal(found.mask, wanted.mask)
    np.testing.assert_array_equal(found.compressed(), wanted.compressed(), strict=True)


def test_records_get_a_field_for_it(hidden, tmp_path):
    records = dp.write_records(tmp_path / "x", {"image": masked(hidden, 7).frames("projection")})
    batch = records.batch(range(SHAPE[0]))
    np.testing.assert_array_equal(batch["image_mask"], np.broadcast_to(hidden, SHAPE))


def test_a_plain_array_never_drops_it(hidden):
    data = masked(hidden, 7)
    assert np.isnan(np.asarray(data / 1)).sum() == np.broadcast_to(hidden, SHAPE).sum()
    with pytest.raises(ValueError, match="cannot show what is masked"):
        np.asarray(data)


def test_a_mask_for_each_pixel_stays_the_size_of_an_image(tmp_path):
    endless = dp.from_array(np.broadcast_to(np.uint8(1), (10**9, 4, 4))).where(np.eye(4) == 0)
    with dask.config.set({"daskproc.memory": "1MB"}):
        assert (endless + 1)[-1].compute().count() == 12
    assert (dp.from_array(np.ones(3)) + 1).mask is None


def test_a_masked_array_on_the_left_keeps_both_masks():
    left = np.ma.masked_greater(np.arange(5.0), 3)
    plain = dp.from_array(np.arange(5.0))
    assert (left + plain).tolist() == [0, 2, 4, 6, None]
    assert (left + plain.where(plain > 0)).tolist() == [None, 2, 4, 6, None]
    assert (left == plain.where(plain > 0)).tolist() == [None, True, True, True, None]
