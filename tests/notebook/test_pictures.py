import io

import numpy as np
import pytest
import xarray
from PIL import Image

import daskproc as dp
from daskproc.pictures import reduction


def colours(figure):
    """The colours inside the first axes, as saved."""
    saved = Image.open(io.BytesIO(figure._repr_png_()[0])).convert("RGB")
    left, bottom, right, top = figure.axes[0].get_window_extent().extents
    inside = saved.crop((left, saved.height - top, right, saved.height - bottom))
    return {f"#{bytes(colour).hex()}" for _, colour in inside.getcolors(1 << 24)}


@pytest.mark.parametrize("shape", [(1500, 1301), (700, 5000), (4000, 30), (100_000,)])
def test_single_bad_values_survive_drawing(shape):
    frame = np.ones(shape, "float32")
    for share, value in [(0.21, np.nan), (0.53, np.inf), (0.87, -np.inf)]:
        frame[tuple(int(share * size) for size in shape)] = value
    pattern = dp.Pattern(range(len(shape)))
    figure = dp.from_array(frame, dims=["$y", r"$\x$"][: len(shape)]).frames(pattern).plot()
    assert {reduction.MARKS[name] for name in ("NaN", "+inf", "-inf")} <= colours(figure)


def test_the_scale_runs_between_percentiles():
    figure = dp.from_array(np.arange(101).reshape(1, 1, 101)).frames("projection").plot(0)
    assert figure.axes[0].images[0].get_clim() == (1, 99)


def test_binning_averages_short_boxes_too():
    image = np.arange(35.0).reshape(5, 7)
    wanted = [[image[r : r + 2, c : c + 3].mean() for c in (0, 3, 6)] for r in (0, 2, 4)]
    np.testing.assert_allclose(reduction.binned(image, (2, 3)), wanted)


def test_a_volume_is_refused():
    with pytest.raises(dp.DaskprocError, match="one or two core axes"):
        dp.from_array(np.ones((2, 2, 2))).frames(dp.Pattern((0, 1, 2))).plot()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("daskproc.errors.find_spec", lambda _: None)
    with pytest.raises(ImportError, match=r'pip install "daskproc\[notebook\]"'):
        dp.explore(np.ones(3))


def drawn(values, coords=None, units=None, dims=("y", "x")):
    """The height over the width of the picture, and the heading above it."""
    labels = {
        dim: (dim, coords[dim], {"units": (units or {}).get(dim, "")}) for dim in coords or {}
    }
    data = dp.from_array(xarray.DataArray(values, dims=dims, coords=labels))
    figure = data.frames(dp.Pattern((0, 1))).plot()
    figure.draw_without_rendering()
    box = figure.axes[0].get_window_extent()
    return pytest.approx(box.height / box.width), figure.get_suptitle().partition("\n")[2]


def test_a_picture_is_true_to_its_coordinates_or_says_that_it_is_not():
    values, steps = np.ones((10, 100)), {"y": np.arange(10) * -3.0, "x": np.arange(100) * 0.5}
    assert drawn(values) == (0.1, "")
    assert drawn(values, steps) == (0.6, "")
    assert drawn(values, steps | {"x": steps["x"] / 1000}, {"y": "micron", "x": "mm"}) == (0.6, "")
    assert drawn(values, steps, {"y": "degrees_north", "x": "degrees_east"}) == (0.6, "")
    assert drawn(values, steps, {"y": "s", "x": "Hz"}) == (0.25, "height stretched 2.5 times")
    assert drawn(np.ones((640, 2))) == (2, "width stretched 160 times")
    uneven = steps | {"y": np.r_[:9, 27.0]}
    assert drawn(values, uneven) == (0.6, "uneven steps of y are drawn evenly")
