import numpy as np
import pytest

import daskproc as dp
from tests.frames.helpers import batches_of, counting

SCAN = ("rotation_angle", "detector_y", "detector_x", "scan")
VOLUME = ("voxel_x", "voxel_y", "voxel_z", "time")


@pytest.mark.parametrize(
    ("dims", "name", "second_frame"),
    [
        (SCAN[:3], "PROJECTION", np.s_[1]),
        (SCAN[:3], "SINOGRAM", np.s_[:, 1]),
        (SCAN[:3], "TANGENTOGRAM", np.s_[:, :, 1]),
        (SCAN, "TANGENTOGRAM", np.s_[:, :, 1, 0]),
        (SCAN, "SINOGRAM", np.s_[:, 0, :, 1]),
        (SCAN, "SINOMOVIE", np.s_[:, 1]),
        (SCAN, "PROJECTION_STACK", np.s_[0, :, :, 1]),
        (SCAN, "SINOGRAM_STACK", np.s_[:, 0, :, 1]),
        (SCAN, "4D_SCAN", np.s_[1]),
        (VOLUME, "VOLUME_XZ", np.s_[:, 1, :, 0]),
        (VOLUME, "VOLUME_YZ", np.s_[1, :, :, 0]),
        (VOLUME, "VOLUME_XY", np.s_[:, :, 1, 0]),
        (VOLUME, "VOLUME_3D", np.s_[..., 1]),
        (tuple("abcd"), "SPECTRUM", np.s_[0, 0, 1]),
        (tuple("abcd"), "CHANNEL", np.s_[0, 0, 1]),
        (tuple("abcd"), "DIFFRACTION", np.s_[0, 1]),
        (tuple("abcd"), "projection", np.s_[0, 1]),
        (tuple("abcd"), "sinogram", np.s_[:, 0, 1]),
        (tuple("ab"), "METADATA", np.s_[1]),
    ],
)
def test_standard_patterns(dims, name, second_frame):
    values, data = counting(*(2, 3, 4, 5)[: len(dims)], dims=dims)
    frames = data.frames(name)
    np.testing.assert_array_equal(frames[1], values[second_frame])
    assert len(frames) == values.size // values[second_frame].size


def test_own_patterns_by_name_or_number_never_transpose():
    patterns = {"TimeSeries": dp.Pattern(("x", 0))}
    values, data = counting(2, 3, 4, dims=("t", "y", "x"), patterns=patterns)
    for pattern in "timeseries", dp.Pattern((-1, "t")), dp.Pattern(np.array([0, 2])):
        np.testing.assert_array_equal(data.frames(pattern)[2], values[:, 2])
    assert data[:, 1:].patterns["timeseries"] == dp.Pattern(("t", "x"))
    assert "timeseries" not in data[0].patterns


@pytest.mark.filterwarnings("ignore:6 frames cannot be spread")
def test_slice_axis_is_the_one_that_batches_run_along():
    _, data = counting(3, 2, 1, dims=("t", "y", "x"))
    assert batches_of(data.frames("spectrum", 3)) == [[0, 1], [2, 3], [4, 5]]
    assert batches_of(data.frames("spectrum", 3, slice_axis="t")) == [[0, 2, 4], [1, 3, 5]]


def test_fixed_axes_keep_one_position_and_its_coordinate():
    values, data = counting(3, 4, 5, dims=("t", "y", "x"), coords={"t": [10, 20, 30]})
    frames = data.frames("spectrum", fixed={"t": -2})
    result = frames.map(np.negative)
    assert (len(frames), list(result.coords["t"])) == (4, [20])
    np.testing.assert_array_equal(result, -values[1:2])


def test_getall_acts_only_when_the_pattern_is_missing():
    values, data = counting(3, 4, 5, 2, dims=SCAN)
    np.testing.assert_array_equal(data.frames("cube", getall=("sinogram", 1))[1], values[..., 1])
    assert data.frames("projection", getall=("sinogram", 1))[0].shape == (4, 5)


def test_percentiles_are_of_whole_frames_also_when_split():
    values, data = counting(3, 8, 6)
    found = data.frames("projection", split={1: 3}).percentile([10, 50])
    np.testing.assert_allclose(found, np.percentile(values, [10, 50], (1, 2)))


@pytest.mark.parametrize("shape", [(0, 3, 4), (3, 0, 4)])
def test_data_with_no_elements(shape):
    assert dp.from_array(np.ones(shape)).frames("projection").array.compute().shape == shape


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"pattern": "sino"}, "unknown pattern 'sino'; this data has: .*projection, sinogram"),
        ({"pattern": 3}, "a name or a dp.Pattern"),
        ({"pattern": dp.Pattern("z")}, "the axes are t, y, x"),
        ({"pattern": dp.Pattern(3)}, "out of bounds"),
        ({"pattern": dp.Pattern("x", slices=-1)}, "repeated"),
        ({"max_frames": 0}, "at least 1"),
        ({"max_frames": 2.5}, "whole number"),
        ({"max_frames": True}, "whole number"),
        ({"limit": 0}, "at least 1"),
        ({"slice_axis": "x"}, "'x' is a core axis"),
        ({"fixed": {"y": 0}}, "'y' is a core axis"),
        ({"fixed": {"t": 2}}, "index 2 is outside"),
        ({"fixed": [0]}, "a dict"),
        ({"split": {"t": 2}}, "use max_frames"),
        ({"getall": "t"}, "a pair"),
    ],
)
def test_bad_arguments(arguments, message):
    _, data = counting(2, 3, 4, dims=("t", "y", "x"))
    with pytest.raises(dp.DaskprocError, match=message):
        data.frames(**{"pattern": "projection", **arguments})
