"""The widget's side in Python: what it sends, and how it answers the browser."""

import io
import json
import threading
from base64 import b64decode

import cftime
import dask
import dask.array as da
import numpy as np
import pytest
from PIL import Image

import daskproc as dp
from daskproc.notebook import widget

MAGENTA, ORANGE, CYAN = (0xE5, 0x35, 0xAB), (0xFF, 0x5A, 0x1F), (0x00, 0xC2, 0xFF)
BROWN = (0x9A, 0x7B, 0x2D)


@pytest.fixture
def explore():
    made = []
    yield lambda *a, **k: made.append(dp.explore(*a, **k)) or made[-1]
    for explorer in made:
        settled(explorer).close()


def settled(explorer):
    if explorer._job:
        explorer._job.join()
    return explorer


def pixels(explorer):
    return np.asarray(Image.open(io.BytesIO(b64decode(explorer._drawing["png"]))).convert("RGB"))


def statistics(explorer):
    return {name: " | ".join(values) for name, *values in explorer._drawing["statistics"]}


def say(explorer, message):
    """Send `message` as the browser does, and return the answers."""
    answers = []
    explorer.send = answers.append
    explorer._handle_custom_msg(message, [])
    return answers


def noise(*shape):
    return np.random.default_rng(0).normal(100, 1, shape).astype("float32")


def test_patterns_frames_and_labels(explore):
    values = np.arange(24, dtype="uint8").reshape(2, 3, 4)
    explorer = explore(dp.from_array(values, dims="tyx", coords={"t": [0.5, 1.5]}), frame=-1)
    assert (explorer.pattern, explorer._drawing["place"]) == ("projection", "t[1] = 1.5")
    assert statistics(explorer)["mean"] == "17.5"
    assert explorer._drawing["histogram"] == {"counts": [[1] * 12], "range": [11.5, 23.5]}
    explorer.pattern = "sinogram"
    assert (explorer.frame, pixels(explorer).shape) == (1, (2, 4, 3))
    explorer.pattern = "spectrum"
    explorer.frame = 4
    assert explorer._drawing["least"] == values[1, 1].tolist()
    assert say(explorer, {"point": [2]}) == [{"value": "x[2]: 18"}]


def test_contrast_follows_the_percentiles_unless_it_is_held(explore):
    ramp = np.arange(101.0)[None]
    explorer = explore(np.stack([ramp, ramp + 40]), contrast=(10, 90))
    assert pixels(explorer)[0, [0, 10, 50, 90, 100], 0].tolist() == [0, 0, 128, 255, 255]
    explorer._hold, explorer.frame = True, 1
    assert explorer._drawing["limits"] == [10, 90]
    explorer._hold = False
    assert explorer._drawing["limits"] == [50, 130]


def test_a_large_frame_is_sent_small_and_keeps_its_faults(explore):
    image = noise(2048, 2048)
    image[5, 9], image[1001, 3], image[2047, 2047] = np.nan, np.inf, -np.inf
    explorer = explore(image)
    shown = pixels(explorer)
    assert shown.shape == (512, 512, 3)
    assert len(explorer._drawing["png"]) < 300_000
    assert [tuple(shown[at]) for at in [(1, 2), (250, 0), (511, 511)]] == [MAGENTA, ORANGE, CYAN]
    assert (shown[..., 0] != shown[..., 1]).sum() == 3
    assert say(explorer, {"point": [7, 8]}) == [{"value": f"dim_0[7], dim_1[8]: {image[7, 8]!s}"}]
    explorer._window = [[4, 8], [8, 14]]
    assert (pixels(explorer).shape, tuple(pixels(explorer)[1, 1])) == ((4, 6, 3), MAGENTA)


@pytest.mark.parametrize(
    "values",
    [
        np.full((2, 3, 3), np.nan),
        np.full((2, 3, 3), 2**64 - 1, "uint64"),
        np.full((2, 3, 3), np.finfo(float).max),
        np.array([[-1.7e308, 1.7e308], [0, np.inf]]),
        np.array([[[0, 5e-324]]] * 2),
        np.eye(3, dtype=bool)[None].repeat(2, 0),
        np.ones((2, 2, 2), ">f2"),
        np.array([[[1 + 1j, np.nan]]] * 2),
        np.ma.masked_less(np.arange(18).reshape(2, 3, 3), 10),
        np.array([1, np.nan, np.inf]),
    ],
)
@pytest.mark.parametrize("log", [False, True])
def test_awkward_data_is_drawn_from_valid_json(values, log, explore):
    explorer = settled(explore(values, log=log))
    assert explorer.error == ""
    assert "error" not in explorer._plot
    json.dumps([explorer._drawing, explorer._plot], allow_nan=False)


def test_a_step_reads_one_frame_and_the_plot_of_large_data_waits(explore, monkeypatch):
    monkeypatch.setattr(widget, "_READ_UNASKED_BYTES", 0)
    reads, values = [], noise(6, 4, 5)
    lazy = da.from_array(values, (1, 4, 5)).map_blocks(
        lambda block, block_id=None: reads.append(block_id[0]) or block, meta=values
    )
    explorer = explore(lazy)
    explorer.frame, explorer.colormap = 4, "viridis"
    assert (reads, explorer._plot) == ([0, 4], {"offer": "480 B"})
    say(explorer, {"measure": True})
    lower, upper = settled(explorer)._plot["band"]
    np.testing.assert_allclose([lower, upper], np.percentile(values, [25, 75], (1, 2)), 1e-6)


def test_one_bad_frame_among_thousands_is_seen_and_picked(explore):
    values = noise(5000, 4, 8)
    values[3217] -= 20
    values[1203, 0, 0], values[:, 1, 1], values[4000] = np.inf, np.nan, np.nan
    explorer = settled(explore(values))
    plot = explorer._plot
    assert len(plot["median"][0]) <= 800
    assert np.argmin(plot["median"][0]) == 3217 // plot["step"]
    assert plot["marked"] == [1203 // plot["step"], 4000 // plot["step"]]
    for clicked, meant in [(3230, 3217), (1190, 1203), (4010, 4000), (500, 500), (0, 0)]:
        say(explorer, {"pick": clicked, "reach": 22})
        assert explorer.frame == meant


def test_a_plot_for_an_earlier_pattern_is_dropped(explore):
    release, main = threading.Event(), threading.main_thread()

    def scheduler(graph, keys, **options):
        if threading.current_thread() is not main:
            assert release.wait(60)
        return da.Array.__dask_scheduler__(graph, keys, **options)

    with dask.config.set(scheduler=scheduler):
        explorer = explore(noise(3, 5, 4))
        first, explorer.pattern = explorer._job, "sinogram"
        release.set()
        settled(explorer), first.join()
    assert len(explorer._plot["band"][0]) == 5


def test_an_error_shows_in_the_widget_and_then_clears(explore):
    def read(block, block_id=None):
        if block_id[0] == 1:
            raise OSError("the disk is gone")
        return block

    explorer = explore(da.ones((3, 2, 2), chunks=(1, 2, 2)).map_blocks(read, meta=np.ones(0)))
    assert "the disk is gone" in settled(explorer)._plot["error"]
    for name, bad, good, message in [
        ("frame", 1, 2, "OSError: the disk is gone"),
        ("frame", 3, 0, "outside the 3 frames"),
        ("contrast", (60, 40), (1, 99), "the lower first"),
        ("colormap", "grau", "gray", "no colormap"),
        ("pattern", "volume", "projection", "choose from"),
    ]:
        setattr(explorer, name, bad)
        assert message in explorer.error
        assert explorer._drawing == {}
        setattr(explorer, name, good)
        assert (explorer.error, statistics(explorer)["max"]) == ("", "1")


def test_frames_and_differences(explore):
    data = dp.from_array(noise(3, 4, 5))
    assert explore(data.frames("sinogram")).pattern == "sinogram"
    assert pixels(explore(data.frames(dp.Pattern((0, 1))))).shape == (3, 4, 3)
    assert statistics(explore(dp.diff(data, data)))["zero"] == "20"


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (3.0, {}, "no frames"),
        (np.ones((0, 2)), {}, "no frames"),
        (np.ones((2, 2)), {"pattern": "sinogram"}, "choose from: image, spectrum"),
        (np.ones((2, 2)), {"contrast": (1, 101)}, "0 to 100"),
        (np.ones((2, 2)), {"labels": ("a", "b")}, "one for beside"),
        (np.ones((2, 2)), {"frame": 0.5}, "whole number"),
    ],
)
def test_bad_arguments(values, options, message):
    with pytest.raises(dp.DaskprocError, match=message):
        dp.explore(values, **options)


def test_a_click_on_a_dip_goes_there_though_a_marked_frame_is_near(explore):
    values = noise(2000, 4, 8)
    values[700], values[706] = 50, np.nan
    explorer = settled(explore(values))
    for clicked, meant in [(700, 700), (701, 700), (705, 706)]:
        say(explorer, {"pick": clicked, "reach": 9})
        assert explorer.frame == meant


def test_a_blank_frame_has_no_scale_to_hold(explore):
    values = noise(2, 4, 8)
    values[0] = np.nan
    explorer = explore(values)
    explorer._hold, explorer.frame = True, 1
    assert explorer._drawing["limits"][0] > 90


def test_masked_pixels_have_their_own_colour(explore):
    explorer = explore(np.ma.masked_equal([[1, 2], [np.nan, 4]], 2))
    assert (tuple(pixels(explorer)[0, 1]), tuple(pixels(explorer)[1, 0])) == (BROWN, MAGENTA)
    assert (statistics(explorer)["masked"], statistics(explorer)["NaN"]) == ("1", "1")


def test_two_arrays_share_a_slider_and_a_scale(explore):
    values = np.arange(24).reshape(2, 3, 4)
    explorer = explore(values, beside=values + 100, frame=1, contrast=(0, 100))
    assert (explorer._drawing["limits"], statistics(explorer)["min"]) == ([12, 123], "12 | 112")
    assert say(explorer, {"point": [0, 1]})[0]["value"].endswith(": 13 (data), 113 (beside)")
    with pytest.raises(dp.DaskprocError, match="axes differ"):
        dp.explore(values, beside=values[1:])


def test_a_volume_along_each_axis(explore):
    explorer = explore(dp.from_array(noise(2, 3, 4), dims=("voxel_y", "voxel_z", "voxel_x")))
    shapes = [pixels(explorer).shape[:2]]
    for name in explorer._about["patterns"][1:3]:
        explorer.pattern = name
        shapes.append(pixels(explorer).shape[:2])
    assert shapes == [(3, 4), (2, 4), (2, 3)]


@pytest.mark.parametrize(
    "values",
    [np.arange(120) * 1.5, 2458098.4567 + np.arange(120) / 8000, -np.geomspace(1e-9, 1e-7, 120)],
)
def test_ticks_stand_at_the_coordinates_values(explore, values):
    data = dp.from_array(noise(120, 2, 5), dims=("angle", "y", "x"), coords={"angle": values})
    axis = data.frames("sinogram").plot().axes[0].yaxis
    drawn = [(tick.get_position()[1], tick.get_text()) for tick in axis.get_ticklabels()]
    for ticks in (drawn, *explore(data, "sinogram")._drawing["ticks"][0][:2]):
        places, labels = zip(*ticks, strict=True)
        wanted = np.interp(places, np.arange(120), values)
        assert len(set(labels)) > 2
        np.testing.assert_allclose(np.array(labels, float), wanted, 0, np.ptp(values) / 1e4)


def test_the_still_picture_has_both_arrays_in_the_explorers_colours(explore, monkeypatch):
    figures = []
    monkeypatch.setattr(widget, "still_page", lambda figure, *_: figures.append(figure))
    monkeypatch.setattr("IPython.display.display", lambda *_, **__: None)
    values = np.arange(12.0).reshape(3, 4)
    options = {"labels": ("a", "b"), "contrast": (0, 100), "colormap": "magma", "log": True}
    explore(values, beside=10 * values, **options)._ipython_display_()
    for axes, label, last in zip(figures[0].axes, "ab", (11, 110), strict=False):
        image = axes.images[0]
        assert (axes.get_title(), image.get_array()[-1, -1]) == (label, last)
        assert (image.get_cmap().name, image.norm(110**0.5)) == ("magma", pytest.approx(0.5))


def test_a_zoom_chooses_the_frame_of_the_next_pattern_and_is_kept(explore):
    explorer = explore(noise(6, 40, 50), frame=5)
    explorer._window = [[2, 8], [10, 20]]
    explorer.pattern = "sinogram"
    assert (explorer.frame, explorer._drawing["window"]) == (5, [[0, 6], [10, 20]])
    explorer.frame = 30
    explorer.pattern = "projection"
    assert (explorer.frame, explorer._drawing["window"]) == (5, [[0, 40], [10, 20]])


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        (np.array(["2001-01-31", "2001-02-01"], "M8[ns]"), ["2001-01-31", "2001-02-01"]),
        (
            np.array(["2001-01-31", "2001-01-31T06"], "M8[s]"),
            ["2001-01-31 00:00", "2001-01-31 06:00"],
        ),
        (np.array(["NaT", "2001-01-31T06:00:00.25"], "M8[ns]"), ["NaT", "2001-01-31 06:00:00.250"]),
        (np.array([0, 90], "m8[m]").astype("m8[ns]"), ["0 minutes", "90 minutes"]),
        (
            [cftime.Datetime360Day(2095, 2, 30, hour) for hour in (0, 12)],
            ["2095-02-30 00:00:00", "2095-02-30 12:00:00"],
        ),
    ],
)
def test_times_are_written_as_precisely_as_they_need(explore, values, texts):
    data = dp.from_array(noise(2, 3), dims=("time", "x"), coords={"time": values})
    assert [text for _, text in explore(data)._drawing["ticks"][0][0]] == texts
    axis = data.frames(dp.Pattern("time")).plot().axes[0].xaxis
    assert [label.get_text() for label in axis.get_ticklabels()] == texts


def test_a_scan_that_is_binned_one_way_keeps_its_shape(explore, phantom):
    projections = dp.tomo.open_scan(phantom, pixel_size=(0.65, "um")).projections
    assert explore(projections.bin(y=4))._drawing["aspect"] == pytest.approx(24 / 40)
