"""Pixel sizes, frame intervals and the kinds of axes in ImageJ and OME files."""

import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import daskproc as dp
from daskproc.errors import DaskprocWarning
from tests.readers.build import STACK

MOVIE = np.arange(3 * 4 * 2 * 5 * 6, dtype="u2").reshape(3, 4, 2, 5, 6)


def axes_of(data):
    """The step, the unit and the kind of each axis that has a coordinate."""
    array = data.to_xarray()
    return {
        dim: (
            round(float(array[dim][1] - array[dim][0]), 9),
            array[dim].attrs.get("units"),
            array[dim].attrs.get("axis_type"),
        )
        for dim in data.dims
        if dim in data.coords
    }


def test_an_imagej_hyperstack(tmp_path):
    said = {"axes": "TZCYX", "unit": "\\u00B5m", "zunit": "nm", "spacing": 250, "finterval": 0.5}
    tifffile.imwrite(tmp_path / "a.tif", MOVIE, imagej=True, resolution=(5, 4), metadata=said)
    assert axes_of(dp.open(tmp_path / "a.tif")) == {
        "t": (0.5, "s", "time"),
        "z": (250, "nm", "space"),
        "c": (1, None, "channel"),
        "y": (0.25, "µm", "space"),
        "x": (0.2, "µm", "space"),
    }


@pytest.mark.parametrize(
    ("said", "wanted"),
    [
        ({"axes": "ZYX"}, {}),
        ({"axes": "ZYX", "unit": "pixel"}, {}),
        ({"axes": "ZYX", "unit": "mm", "spacing": 3}, {"z": 3, "y": 0.5, "x": 0.5}),
        ({"axes": "TYX", "finterval": 7}, {"t": 7}),
    ],
)
def test_a_plain_stack_has_only_what_was_calibrated(tmp_path, said, wanted):
    tifffile.imwrite(tmp_path / "a.tif", STACK, imagej=True, resolution=(2, 2), metadata=said)
    assert {dim: axis[0] for dim, axis in axes_of(dp.open(tmp_path / "a.tif")).items()} == wanted
    assert not dp.tomo.open_scan(tmp_path / "a.tif", 9).projections.coords


def test_each_image_of_an_ome_tiff(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for size, values in ((0.1, MOVIE), (0.3, MOVIE[:2])):
            said = {"axes": "TZCYX", "PhysicalSizeX": size, "Channel": {"Name": ["DAPI", "GFP"]}}
            file.write(values, metadata=said | {"TimeIncrement": 2, "TimeIncrementUnit": "min"})
    data = dp.open(tmp_path / "a.ome.tif", "1")
    assert axes_of(data) == {
        "t": (2, "min", "time"),
        "z": (1, None, "space"),
        "c": (1, None, "channel"),
        "y": (1, None, "space"),
        "x": (0.3, "µm", "space"),
    }
    assert_array_equal(data.sel(c="GFP"), MOVIE[:2, :, 1])


def test_colour_is_a_channel_and_dots_per_inch_are_no_pixel_size(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.ones((4, 5, 3), "u1"), resolution=(72, 72))
    assert axes_of(dp.open(tmp_path / "a.tif")) == {"sample": (1, None, "channel")}


def test_a_split_recording(tmp_path):
    for name, frames in {"part1.tif": STACK[:4], "part2.tif": STACK[4:]}.items():
        with tifffile.TiffWriter(tmp_path / name) as file:
            for frame in frames:
                said = "ImageJ=1.53\nimages=6\nframes=6\nfinterval=0.5\n"
                file.write(frame, description=said, metadata=None)
    whole = dp.open(tmp_path / "part*.tif")
    assert_array_equal(whole, STACK)
    assert_allclose(whole.coords["t"], np.arange(6) / 2)
    with pytest.warns(DaskprocWarning, match="2 of the 6 frames"):
        assert_array_equal(dp.open(tmp_path / "part2.tif"), STACK[4:])


def test_an_ome_zarr_label_image(tmp_path):
    axes = [{"name": "c", "type": "channel"}, {"name": "y", "type": "space", "unit": "meter"}]
    axes.append({"name": "x", "type": "space"})
    moves = [
        {"type": "scale", "scale": [1, 2, 3]},
        {"type": "translation", "translation": [0, 5, 0]},
    ]
    image = {"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": moves}]}
    image["coordinateTransformations"] = [{"type": "scale", "scale": [1, 10, 1]}]
    attrs = {"multiscales": [image], "image-label": {}}
    group = zarr.create_group(tmp_path / "a.zarr", zarr_format=2, attributes=attrs)
    group.create_array("0", data=STACK, fill_value=0).attrs["_ARRAY_DIMENSIONS"] = list("cyx")
    data = dp.open(tmp_path / "a.zarr")
    assert (data.mask, data.attrs, data.coords["y"][0]) == (None, {"image_label": True}, 50)
    wanted = {"c": (1, None, "channel"), "y": (20, "meter", "space"), "x": (3, None, "space")}
    assert axes_of(data) == wanted
