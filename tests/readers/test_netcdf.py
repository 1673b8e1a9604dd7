"""The labels and masks of netCDF files and xarray's Zarr stores. xarray and netCDF4 are right."""

import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import daskproc as dp
from daskproc.errors import DaskprocWarning, ReadError
from tests.servers import serving
from tests.support import cli_here

KINDS = ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT", 2, 3]
pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore:.*Zarr V3")


def climate(start="1961-01-01", days=5, calendar="noleap"):
    time = xr.date_range(start, periods=days, calendar=calendar, use_cftime=True)
    coords = {
        "time": ("time", time, {"axis": "T"}),
        "x": ("x", np.float32([1, 2, 4]), {"units": "km"}),
        "lat": (("y", "x"), np.arange(6.0).reshape(2, 3), {"units": "degrees_north"}),
        "row": ("y", ["north", "süd"]),
        "height": ((), 2.0, {"units": "m"}),
    }
    values = np.random.default_rng(int(start[:4])).normal(size=(days, 2, 3)).astype("f4")
    return xr.DataArray(values, coords, ("time", "y", "x"), "tas", {"units": "K"})


def write(array, path, kind="NETCDF4"):
    if isinstance(kind, int):
        array.to_zarr(path, zarr_format=kind)
    else:
        array.to_netcdf(path, format=kind, unlimited_dims={"time"} & set(array.dims))
    return path


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("calendar", ["360_day", "standard"])
def test_labels_are_xarrays(tmp_path, kind, calendar):
    dataset = climate(calendar=calendar).assign_attrs(grid_mapping="crs").to_dataset()
    dataset["crs"] = (), np.int32(0), {"grid_mapping_name": "mercator", "false_easting": 3.0}
    dataset["time_bounds"] = ("time", "end"), np.stack([dataset.time.values] * 2, 1)
    dataset.time.attrs["bounds"], dataset.time.encoding["units"] = (
        "time_bounds",
        "days since 1850-1-1",
    )
    path = write(dataset, tmp_path / ("a.zarr" if kind in (2, 3) else "a.nc"), kind)
    engine = "zarr" if kind in (2, 3) else "netcdf4"
    wanted = xr.load_dataset(path, engine=engine, decode_coords="all").tas
    found = dp.open(path).to_xarray()
    xr.testing.assert_identical(found.rename("tas"), wanted.assign_attrs(grid_mapping="crs"))
    assert found.time.encoding["calendar"] == calendar
    assert dp.open(path, decode=False).coords["time"][1] == dp.open(path, "time")[1].compute() > 1e4


def test_selecting_and_grouping_by_dates(tmp_path):
    tas = climate(days=800)
    data = dp.open(write(tas, tmp_path / "a.nc")).sel(time=slice("1961", "1962"))
    found = dp.grouped_percentile(data, 90, "time.dayofyear", "time")
    wanted = np.percentile(tas.values[:730].reshape(2, 365, 2, 3), 90, 0)
    np.testing.assert_allclose(found, wanted, 1e-5, 1e-6)
    assert_array_equal(found.coords["dayofyear"], np.arange(1, 366))


def test_times_that_are_no_dates_stay_numbers(tmp_path):
    time = "time", [0, 1], {"units": "months since 1961-01-01"}
    path = write(xr.DataArray(np.ones((2, 3)), {"time": time}, ("time", "x")), tmp_path / "a.nc")
    with pytest.warns(DaskprocWarning, match="stays numbers"):
        assert dp.open(path).coords["time"].tolist() == [0, 1]


def test_coordinates_in_a_group_above(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("x", 2)
        file.createVariable("x", "f4", "x")[:] = 3, 4
        file.createVariable("depth", "f4", "x")[:] = 5, 6
        signal = file.createGroup("ocean").createVariable("v", "f4", "x")
        signal[:], signal.coordinates = 1, "depth absent"
    coords = dp.open(tmp_path / "a.nc", "ocean/v").coords
    assert {name: list(coords[name]) for name in coords} == {"x": [3, 4], "depth": [5, 6]}


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize("count", [1, 10])
def test_values_and_masks_are_netcdf4s(tmp_path, kind, count):
    """Records are padded only if there are several variables in them."""
    dtypes = ["i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8", "i1", "u1"][:count]
    with netCDF4.Dataset(tmp_path / "a.nc", "w", format=kind) as file:
        for dim, size in {"t": None, "y": 3, "x": 5}.items():
            file.createDimension(dim, size)
        for dtype in dtypes:
            file.createVariable(dtype, dtype, ("t", "y", "x"))[:4, :2] = np.arange(40).reshape(
                4, 2, 5
            )
        file.createVariable("fixed", "i2", ("y", "x"))[1:] = np.arange(10).reshape(2, 5)
    with netCDF4.Dataset(tmp_path / "a.nc") as file:
        for name in [*dtypes, "fixed"]:
            for part in (np.s_[...], np.s_[1::2, ..., 1:4], np.s_[2, 1]):
                found, wanted = dp.open(tmp_path / "a.nc", name)[part].compute(), file[name][part]
                assert_array_equal(np.ma.getdata(found), np.ma.getdata(wanted), strict=True)
                is_masked = np.ma.getmaskarray(wanted) & (name[1] != "1")  # by CF, no byte is
                assert_array_equal(np.ma.getmaskarray(found), is_masked)


def test_a_damaged_classic_file(tmp_path):
    whole = write(climate(), tmp_path / "a.nc", "NETCDF3_CLASSIC").read_bytes()
    for end in [*range(5, len(whole) - 4, 37), len(whole) - 4]:
        (tmp_path / "cut.nc").write_bytes(whole[:end])
        with pytest.raises(ReadError, match="truncated"):
            dp.open(tmp_path / "cut.nc")


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC", 3])
def test_files_are_joined_in_the_order_of_their_dates(tmp_path, kind):
    years = [climate(f"{year}-01-01").assign_attrs(run=year) for year in (1961, 1962, 1963)]
    paths = [
        write(year, tmp_path / f"tas_{name}", kind) for year, name in zip(years, "cab", strict=True)
    ]
    wanted = xr.concat(years, "time", combine_attrs="drop_conflicts")
    for given in (tmp_path / "tas_*", paths[::-1]):
        xr.testing.assert_identical(dp.open(given, "tas").to_xarray().rename("tas"), wanted)
    assert "(15, 2, 3)" in cli_here("info", tmp_path / "tas_*").stdout


def test_a_grid_that_is_too_large_stays_in_its_files(tmp_path, monkeypatch):
    for year in (1961, 1962, 1963):
        tas = climate(f"{year}-01-01")
        write(tas.assign_coords(level=tas.variable + 1), tmp_path / f"{year}.nc")
    for limit, files in {250: "*.nc", 100: "1961.nc"}.items():
        monkeypatch.setattr("daskproc.readers.limits.MAX_GRID_BYTES", limit)
        with pytest.warns(DaskprocWarning, match="level is left out"):
            assert set(dp.open(tmp_path / files).coords) == set(tas.coords)
        assert dp.open(tmp_path / files, "level").shape[1:] == (2, 3)


def test_files_at_urls(tmp_path):
    years = [climate(f"{year}-01-01") for year in (1961, 1962)]
    write(years[0], tmp_path / "a.nc", "NETCDF3_CLASSIC"), write(years[1], tmp_path / "b.nc")
    with serving(tmp_path) as server:
        found = dp.open([f"{server.url}/b.nc", f"{server.url}/a.nc"]).to_xarray()
        xr.testing.assert_equal(found, xr.concat(years, "time"))


def test_joining_scalars_falling_axes_and_dates_beyond_numpys(tmp_path):
    tas = climate().assign_coords(x=[4, 2, 1]).drop_vars("lat")
    for name, parts in {"day": list(tas), "strip": [tas[..., 2:], tas[..., :2]]}.items():
        paths = [write(part, tmp_path / f"{name}{n}.nc") for n, part in enumerate(parts)]
        xr.testing.assert_equal(dp.open(paths[::-1]).to_xarray(), tas)
    years = [climate(f"{year}-01-01", calendar="standard") for year in (2100, 2300)]
    paths = [write(year, tmp_path / f"{n}.nc") for n, year in enumerate(years)]
    xr.testing.assert_equal(dp.open(paths).to_xarray(), xr.concat(years, "time"))
    with pytest.raises(dp.DaskprocError, match="NumPy's dates"):
        dp.concat([dp.open(path) for path in paths], "time")


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: climate("1961-01-05"), "overlap"),
        (lambda: climate(), "no coordinate tells the order"),
        (lambda: climate("1962-01-01", calendar="360_day"), "calendar"),
        (lambda: climate("1962-01-01").assign_coords(x=[5, 6, 7]), "only one"),
        (lambda: climate("1962-01-01").rename("pr"), "one variable"),
        (lambda: climate("1962-01-01").assign_attrs(units="degC"), "different units"),
    ],
)
def test_files_that_do_not_fit(tmp_path, other, message):
    write(climate(), tmp_path / "a.nc"), write(other(), tmp_path / "b.nc")
    with pytest.raises(ReadError, match=message):
        dp.open(tmp_path / "*.nc")
