"""What a file says of its axes reaches each format in that format's own way, and comes back."""

import json
import warnings

import cftime
import h5py
import netCDF4
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import daskproc as dp

DESCRIBED = ["a.nc", "a.nxs", "a.zarr", "a.ome.zarr", "a.tif", "a/"]
MOVIE = np.arange(3 * 5 * 2 * 6 * 8, dtype="u2").reshape(3, 5, 2, 6, 8)
STEPS = {"t": 30, "z": 2.5, "y": 0.25, "x": 0.2}  # in seconds and micrometres


def climate():
    """On a rotated grid, with falling latitudes and a missing value."""
    time = xr.date_range("2095-12-27", periods=4, calendar="360_day")
    values = np.arange(4 * 5 * 6, dtype="f4").reshape(4, 5, 6)
    values[1, 2, 3] = np.nan
    coords = {
        "time": ("time", time, {"standard_name": "time"}),
        "rlat": ("rlat", -np.arange(5.0), {"units": "degrees", "axis": "Y"}),
        "rlon": ("rlon", np.arange(6) / 2, {"units": "degrees"}),
        "lat": (("rlat", "rlon"), values[0] / 2, {"units": "degrees_north"}),
        "lead": ("time", np.arange(4).astype("m8[h]").astype("m8[ns]")),
        "is_land": ("rlon", np.arange(6) > 2),
        "height": ((), 2.0, {"units": "m"}),
        "member": ((), "r1i1p1"),
        "pole": ((), 0, {"grid_mapping_name": "rotated_latitude_longitude", "origin": 39.25}),
    }
    attrs = {"units": "K", "grid_mapping": "pole", "cell_methods": "time: mean"}
    array = xr.DataArray(values, coords, ("time", "rlat", "rlon"), "tas", attrs)
    array.time.encoding["units"] = "days since 1850-01-01"
    return array


def through_every_pair(data, folder):
    """Each format's copy of each format's copy."""
    for first in DESCRIBED:
        opened = dp.open(dp.save(data, f"{folder}/{first}"))
        for second in DESCRIBED:
            yield second, dp.save(opened, f"{folder}/from {first.replace('/', '')} on/{second}")


def by_xarray(path):
    array = xr.load_dataarray(path)
    del array.attrs["daskproc"]
    return array


def multiscale(path):
    from ome_zarr_models.v05.image import Image

    return Image.from_zarr(zarr.open_group(path, mode="r")).ome_attributes.multiscales[0]


def test_the_labels_of_a_climate_file_survive_every_pair_of_formats(tmp_path):
    climate().to_netcdf(tmp_path / "model.nc")
    wanted, data = xr.load_dataarray(tmp_path / "model.nc"), dp.open(tmp_path / "model.nc")
    for name, path in through_every_pair(data, tmp_path):
        xr.testing.assert_identical(dp.open(path).to_xarray().rename("tas"), wanted)
        if name == "a.nc":
            xr.testing.assert_identical(by_xarray(path).rename("tas"), wanted)
            with netCDF4.Dataset(path) as file:
                time = file["time"]
                assert (time.units, time.calendar) == ("days since 1850-01-01", "360_day")
                assert cftime.num2date(time[-1], time.units, time.calendar).day == 30
                assert file["lat"].dimensions == ("rlat", "rlon")
        elif name == "a.nxs":
            with h5py.File(path) as file:
                time = file["entry/data/time"]
                assert (time[-1], time.attrs["calendar"]) == (b"2095-12-30T00:00:00", "360_day")
        elif name == "a.ome.zarr":
            assert [axis.type for axis in multiscale(path).axes] == ["time", "space", "space"]


@pytest.mark.parametrize("calendar", ["standard", "noleap", "julian"])
@pytest.mark.parametrize("units", [None, "days since 1850-01-01"])
def test_dates_between_whole_days_and_a_single_date(tmp_path, calendar, units):
    time = xr.date_range("2001-02-27", periods=9, freq="6h", calendar=calendar)
    array = xr.DataArray(np.ones((9, 2)), {"time": time}, ("time", "site"), "rain")
    array.time.encoding = {"units": units} if units else {}
    for number, part in enumerate([array, array[5]]):
        with warnings.catch_warnings(action="error"):
            path = dp.save(part, tmp_path / f"{number}.nc")
        xr.testing.assert_identical(by_xarray(path), part)


def test_netcdf_gets_no_attribute_that_would_change_its_values_or_name_nothing(tmp_path):
    attrs = {"scale_factor": 2, "grid_mapping": "lost", "nested": {"a": 1}, "range": [1, 2.5]}
    coords = {"x": (("y", "x"), np.eye(2), {"bounds": "x_bounds"})}
    data = dp.from_array(xr.DataArray(np.ones((2, 2)), coords, ("y", "x"), attrs=attrs))
    with netCDF4.Dataset(path := dp.save(data, tmp_path / "a.nc")) as file:
        assert set(file["data"].ncattrs()) == {"daskproc", "range", "coordinates"}
        assert_array_equal(file[file["data"].coordinates], np.eye(2))
    xr.testing.assert_identical(dp.open(path).to_xarray().rename(""), data.to_xarray().rename(""))


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"])
def test_netcdfs_default_fill_value_stays_a_value(tmp_path, dtype):
    default, top = netCDF4.default_fillvals[dtype], np.iinfo(dtype).max
    values = np.array([[default, top, top - 1, 0]], dtype)
    with netCDF4.Dataset(path := dp.save(values, tmp_path / "a.nc")) as file:
        assert file["data"][:].tolist() == values.tolist()
    assert dp.open(path).compute().tolist() == values.tolist()


def test_netcdf_of_every_16_bit_value(tmp_path):
    every = np.arange(1 << 16, dtype="u2").reshape(256, 256)
    scaled = dp.rescale(dp.from_array(every), (0, 100), dtype="uint16")
    with netCDF4.Dataset(path := dp.save(scaled, tmp_path / "a.nc")) as file:
        assert file["data"][:].tolist() == every.tolist()
    assert_array_equal(dp.open(path), every, strict=True)
    with pytest.raises(ValueError, match="every value of uint16"):
        dp.save(every, tmp_path / "b.nc")
    assert [file.name for file in tmp_path.iterdir()] == ["a.nc"]


def test_the_voxels_of_a_microscope_survive_every_pair_of_formats(tmp_path):
    said = {"axes": "TZCYX", "unit": "micron", "spacing": 2.5, "finterval": 30}
    tifffile.imwrite(tmp_path / "in.tif", MOVIE, imagej=True, resolution=(5, 4), metadata=said)
    data = dp.open(tmp_path / "in.tif")
    for name, path in through_every_pair(data, tmp_path):
        xr.testing.assert_identical(
            dp.open(path).to_xarray().rename(""), data.to_xarray().rename("")
        )
        if name == "a.ome.zarr":
            image = multiscale(path)
            assert [(axis.name, axis.type, axis.unit) for axis in image.axes] == [
                ("t", "time", "second"),
                ("c", "channel", None),
                *((dim, "space", "micrometer") for dim in "zyx"),
            ]
            assert image.datasets[0].coordinateTransformations[0].scale == [30, 1, 2.5, 0.25, 0.2]
            assert_array_equal(zarr.open(path)["0"], MOVIE.swapaxes(1, 2))
        elif name in ("a.tif", "a/"):
            with tifffile.TiffFile(path / "frame_00007.tif" if name == "a/" else path) as tiff:
                assert tiff.pages.first.resolution == (5, 4)
                wanted = {"unit": "um", "spacing": 2.5, "finterval": 30}
                wanted |= {"frames": 3, "slices": 5, "channels": 2} if name == "a.tif" else {}
                assert wanted.items() <= tiff.imagej_metadata.items()
                assert tiff.series[0].axes == ("TZCYX" if name == "a.tif" else "YX")
        elif name == "a.nc":
            found = xr.load_dataarray(path)
            assert_allclose([found[dim].diff(dim)[0] for dim in STEPS], list(STEPS.values()))


@pytest.mark.parametrize(
    ("size", "units", "wanted"),
    [(0.65, "µm", (0.65, "um")), (6.5e-7, "Metres", (0.65, "um")), (1.2, "Å", (1.2, "Angstrom"))],
)
def test_a_tiff_has_the_pixel_size_in_any_unit(tmp_path, size, units, wanted):
    places = {f"pixel_{dim}": (dim, np.arange(4) * size, {"units": units}) for dim in "yx"}
    scan = xr.DataArray(np.ones((5, 4, 4), "f4"), places, ("angle", "y", "x"))
    with tifffile.TiffFile(dp.save(scan, tmp_path / "a.tif")) as tiff:
        assert_allclose(np.reciprocal(tiff.pages.first.resolution), wanted[0])
        assert tiff.imagej_metadata["unit"] == wanted[1]
        assert "spacing" not in tiff.imagej_metadata
    with tifffile.TiffFile(dp.save(scan, tmp_path / "b.tif", pattern="sinogram")) as tiff:
        assert tiff.imagej_metadata["yunit"] == "pixel"
        assert_allclose(tiff.imagej_metadata["spacing"], wanted[0])


@pytest.mark.parametrize("shape", [(6, 8, 3), (2, 6, 8, 4)])
def test_a_colour_tiff_stays_one(tmp_path, shape):
    values = np.arange(np.prod(shape)).reshape(shape).astype("u1")
    tifffile.imwrite(tmp_path / "in.tif", values, photometric="rgb")
    for _ in range(2):
        path = dp.save(dp.open(tmp_path / "in.tif"), tmp_path / "a.tif", overwrite=True)
    with tifffile.TiffFile(path) as tiff:
        assert tiff.pages.first.photometric == tifffile.PHOTOMETRIC.RGB
        assert_array_equal(tiff.asarray(), values)
    assert_array_equal(dp.open(path), values)


@pytest.mark.parametrize(
    ("dims", "shape", "smaller"),
    [
        (("angle", "y", "x"), (6, 8, 10), (6, 4, 5)),
        (("y", "x", "time"), (6, 8, 10), (10, 3, 4)),
        (("voxel_y", "voxel_z", "voxel_x"), (6, 8, 10), (3, 4, 5)),
        (("angle", "x"), (6, 8), (3, 4)),
        (None, (6, 8, 10), (3, 4, 5)),
        (None, (6, 8, 3), (3, 3, 4)),
        (None, (3, 6, 8), (3, 3, 4)),
    ],
)
def test_a_pyramid_shrinks_only_space(tmp_path, dims, shape, smaller):
    data = dp.from_array(np.random.default_rng(0).random(shape), dims=dims)
    path = dp.save(data, tmp_path / "a.ome.zarr", levels=2)
    assert len(multiscale(path).datasets) == 2
    assert zarr.open(path)["1"].shape == smaller
    assert_array_equal(dp.open(path), data)
    level = dp.open(path, "1")
    windows = {d: n // m for d, n, m in zip(data.dims, shape, level.shape, strict=True)}
    assert_allclose(level, data.to_xarray().coarsen(windows).mean())


def test_a_declared_kind_of_axis_outweighs_its_name(tmp_path):
    coords = {"z": ("z", np.arange(6), {"axis_type": "channel"})}
    array = xr.DataArray(np.ones((6, 8, 8)), coords, ("z", "y", "x"))
    assert zarr.open(dp.save(array, tmp_path / "a.ome.zarr", levels=2))["1"].shape == (6, 4, 4)
    with pytest.raises(ValueError, match=r"z \(channel\), y \(space\), c \(channel\)"):
        dp.save(array.rename(x="c"), tmp_path / "b.ome.zarr")


def test_labels_are_never_averaged(tmp_path):
    labels = np.random.default_rng(0).choice([0, 10, 200], (9, 14)).astype("u2")
    marked = dp.from_array(xr.DataArray(labels, attrs={"image_label": True, "units": "class"}))
    given = [labels, labels > 0, marked, np.ma.masked_equal(labels, 10)]
    for number, data in enumerate(given):
        path = dp.save(data, tmp_path / f"{number}.ome.zarr", levels=3)
        wanted = dp.from_array(data)[::4, ::4] if data is not marked else marked[::4, ::4]
        assert dp.open(path, "2").compute().tolist() == wanted.compute().tolist()
        assert multiscale(path).type == "nearest"
        assert ("image-label" in zarr.open(path).attrs["ome"]) == (data is marked)
    for number, (data, how) in enumerate(
        [(labels, "mean"), (dp.rescale(dp.from_array(labels)), None)]
    ):
        path = dp.save(data, tmp_path / f"mean {number}.ome.zarr", levels=2, downsample=how)
        assert zarr.open(path)["1"][0, 0] == np.rint(np.asarray(data)[:2, :2].mean())
    with pytest.raises(ValueError, match="downsample is"):
        dp.save(labels, tmp_path / "a.ome.zarr", downsample="mode")


@pytest.mark.parametrize("method", ["mean", "nearest"])
@pytest.mark.parametrize("level", "01")
def test_a_falling_axis_lies_where_it_did(tmp_path, method, level):
    places = 7 - 2.0 * np.arange(8)
    array = xr.DataArray(np.ones((8, 8)), {"y": ("y", places, {"units": "mm"})}, ("y", "x"))
    path = dp.save(array, tmp_path / "a.ome.zarr", levels=2, downsample=method)
    assert multiscale(path).datasets[1].coordinateTransformations[0].scale == [4, 2]
    if level == "1":
        places = places[::2] - (method == "mean")
    assert_array_equal(dp.open(path, level).coords["y"], places)
    described = json.loads((file := path / level / "zarr.json").read_text())
    file.write_text(json.dumps(described | {"attributes": {}}))  # which leaves only OME's account
    assert_array_equal(dp.open(path, level).coords["y"], places)


EDITS = {
    "flipped": lambda dataset: dataset.isel(y=slice(None, None, -1)),
    "transposed": lambda dataset: dataset.transpose("y", "time"),
    "renamed": lambda dataset: dataset.rename(y="lat"),
    "later": lambda dataset: dataset.assign_coords(time=dataset.time + np.timedelta64(5, "D"), h=9),
}


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("method", ["to_netcdf", "to_zarr"])
def test_what_xarray_made_of_an_output_has_its_own_labels(tmp_path, edit, method):
    coords = {"time": xr.date_range("2000", periods=3), "y": [1.0, 2.0, 3.0], "h": 2}
    original = xr.DataArray(np.arange(9.0).reshape(3, 3), coords, ("time", "y"), name="v")
    edited = EDITS[edit](xr.load_dataset(dp.save(original, tmp_path / "a.nc")))
    getattr(edited, method)(path := tmp_path / ("b.nc" if method == "to_netcdf" else "b.zarr"))
    xr.testing.assert_equal(dp.open(path, "v").to_xarray(), edited.v)
    with pytest.raises(FileExistsError, match="never replaced"):
        dp.save(original, path, overwrite=True)


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_dates_and_grids_that_were_corrected_in_the_file_count(tmp_path, calendar):
    days = xr.date_range("2000-01-01", periods=2, calendar=calendar)
    coords = {"time": days, "lat": (("time", "x"), np.ones((2, 3))), "height": 2.0}
    path = dp.save(xr.DataArray(np.ones((2, 3)), coords, ["time", "x"], "tas"), tmp_path / "a.nc")
    with h5py.File(path, "r+") as file:
        for name in coords:
            file[name][...] = file[name][...] + 5
    found, wanted = dp.open(path).coords, xr.load_dataarray(path).coords
    assert wanted["time"].dt.day.values.tolist() == [6, 7]
    for name in coords:
        assert_array_equal(found[name], wanted[name].values)
