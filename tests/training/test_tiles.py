"""Applying a model in tiles."""

import dask
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import daskproc as dp
from tests.support import examples, nothing_computed


def volume(shape=(37, 50, 43)):
    return np.random.default_rng(0).random(shape, "f4")


def pooling(tile):
    """As a U-Net does, it halves each axis twice, and adds what comes back to its input."""
    coarse = tile.reshape([n for length in tile.shape for n in (length // 4, 4)]).mean((1, 3, 5))
    return tile + np.kron(coarse, np.ones((4, 4, 4), "f4"))


@pytest.mark.parametrize("memory", ["1GiB", "2MiB"])
def test_a_model_that_pools_gets_each_tile_once_and_in_one_shape(memory, tmp_path):
    shapes = []

    def model(tile):
        shapes.append(tile.shape)
        return pooling(tile)

    with nothing_computed():
        result = dp.map_tiles(model, dp.from_array(volume((10, 50, 43))), tile=16, overlap=4)
    shapes.clear()
    with dask.config.set({"daskproc.memory": memory}):
        dp.save_all({tmp_path / "a.h5": result, f"{tmp_path}/slices/": result})
    assert shapes == [(16, 16, 16)] * (1 * 4 * 4)
    wanted = dp.map_tiles(pooling, volume((10, 50, 43)), tile=16, overlap=4)
    assert np.array_equal(dp.open(tmp_path / "slices").compute(), wanted)


def test_a_filter_that_reaches_a_quarter_of_the_overlap_is_as_on_the_whole():
    def smooth(tile):
        return ndimage.uniform_filter(tile, 5)

    assert np.allclose(dp.map_tiles(smooth, volume(), 24, 8), smooth(volume()), atol=1e-6)


def test_tiles_that_disagree_fade_into_each_other():
    ramp = np.arange(200.0)
    steps = np.diff(dp.map_tiles(lambda tile: np.full(64, tile[0]), ramp, 64, 16))
    assert steps.min() > -1e-9
    assert steps.sum() == pytest.approx(136)
    assert steps.max() < 48 / 4


@examples(60)
@given(st.data())
def test_any_part_of_any_tiling_gives_back_the_input(data):
    shape = data.draw(st.lists(st.integers(1, 12), min_size=1, max_size=3))
    tile = data.draw(st.lists(st.integers(1, 9), min_size=1, max_size=len(shape)))
    overlap = [data.draw(st.integers(0, length - 1)) for length in tile]
    values = (1000 * volume(shape)).astype(data.draw(st.sampled_from(["f8", "u2"])))
    part = tuple(data.draw(st.slices(length)) for length in shape)
    result = dp.map_tiles(np.copy, dp.from_array(values), tile, overlap)
    assert result.dtype == values.dtype
    assert np.allclose(result[part].compute(), values[part], rtol=1e-12)
    assert np.array_equal(result[part].compute(), result.compute()[part])


@pytest.mark.parametrize("place", [0, -1])
def test_channels_keep_labels_and_masks(place):
    values = np.ma.masked_greater(volume(), 0.99)
    data = dp.from_array(values, dims=("z", "y", "x"), coords={"y": np.arange(50) / 2})
    result = dp.map_tiles(lambda t: np.stack([t, -t, t * 0], place), data, {"z": 16, "x": 20}, 4)
    assert (result.dims[place], result.coords["y"][1]) == ("channel", 0.5)
    found, wanted = result.compute(), np.ma.stack([values, -values, values * 0], place)
    assert np.array_equal(found.mask, wanted.mask)
    assert np.ma.allclose(found, wanted, atol=1e-6)


def test_labels_are_not_blended():
    found = dp.map_tiles(lambda tile: np.full(10, 100 * tile[0]), np.arange(16), 10, 4)
    assert found.tolist() == [0] * 8 + [600] * 8


@pytest.mark.parametrize(
    ("model", "tile", "overlap", "message"),
    [
        (np.copy, 8, 8, "longer than its overlap"),
        (np.copy, (8, 8, 8, 8), 2, "4 lengths"),
        (lambda tile: tile[1:-1, 1:-1, 1:-1], 8, 2, r"made \(6, 6, 6\)"),
        (lambda tile: (tile, tile), 8, 2, "one array"),
    ],
)
def test_mistakes(model, tile, overlap, message):
    with pytest.raises(dp.DaskprocError, match=message):
        dp.map_tiles(model, volume(), tile, overlap)
