"""Coordinates of any rank and calendar follow each step as they do in xarray."""

import numpy as np
import pytest
import xarray
from numpy.testing import assert_array_equal

import daskproc as dp
from tests.support import python

CALENDARS = ["standard", "noleap", "360_day"]


def climate(calendar="360_day", start="2095-01-01"):
    rng = np.random.default_rng(0)
    times = xarray.date_range(start, periods=73, freq="10D", calendar=calendar)
    coords = {
        "time": times,
        "y": ("y", np.arange(4) * 0.5, {"units": "km", "long_name": "northing"}),
        "lat": (("y", "x"), rng.random((4, 6)), {"units": "degrees_north"}),
        "height": ((), 2.0, {"units": "m"}),
    }
    return xarray.DataArray(rng.random((73, 4, 6)), coords, ("time", "y", "x"), "tas")


# The same expression works on both, but for the spelling of a selection by position.
STEPS = {
    "years": lambda a: a.sel(time=slice("2095-03", "2096-02")),
    "a month": lambda a: a.sel(time="2096-02"),
    "nearest": lambda a: a.sel(y=0.6, method="nearest"),
    "positions": lambda a: a[5, ::-1, [4, 1]],
    "mean": lambda a: a.mean("time"),
    "mean over space": lambda a: a.mean(("y", "x")),
    "anomaly": lambda a: a - a.mean("time"),
    "transpose": lambda a: a.transpose("x", "time", "y"),
    "rename": lambda a: a.rename(y="north"),
    "drop": lambda a: a.drop_vars("lat"),
}


@pytest.mark.parametrize("calendar", CALENDARS)
@pytest.mark.parametrize("name", STEPS)
def test_a_step_labels_its_result_as_xarray_does(name, calendar):
    array = climate(calendar)
    found, wanted = STEPS[name](dp.from_array(array)).to_xarray(), STEPS[name](array)
    xarray.testing.assert_allclose(found, wanted)
    assert {n: c.attrs for n, c in found.coords.items()} == {
        n: c.attrs for n, c in wanted.coords.items()
    }


@pytest.mark.parametrize("calendar", CALENDARS)
@pytest.mark.parametrize("name", ["out.zarr", "out.nxs", "out.tif", "out/"])
def test_saved_labels_come_back(tmp_path, name, calendar):
    array = climate(calendar)
    found = dp.open(dp.save(array, f"{tmp_path}/{name}")).to_xarray()
    xarray.testing.assert_identical(found.coords.to_dataset(), array.coords.to_dataset())


@pytest.mark.parametrize("calendar", CALENDARS)
def test_groups_of_dates(calendar):
    array = climate(calendar)
    found = dp.grouped_percentile(dp.from_array(array), 90, "time.month", "time")
    wanted = array.groupby("time.month").quantile(0.9)
    np.testing.assert_allclose(found.compute(), wanted)
    assert_array_equal(found.coords["month"], wanted["month"])


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (climate("noleap"), "time"),
        (climate(start="2095-01-02"), "time"),
        (climate().assign_coords(lat=climate().lat + 1), "lat"),
        (climate().assign_coords(y=("y", np.arange(4) * 0.5, {"units": "m"})), "y"),
    ],
)
def test_coordinates_that_do_not_fit_are_an_error_and_never_a_join(other, words):
    with pytest.raises(dp.DaskprocError, match=words):
        dp.from_array(climate()) - dp.from_array(other)


def test_calendars_are_not_joined():
    with pytest.raises(dp.DaskprocError, match="calendar"):
        dp.concat([climate("noleap"), climate("360_day", "2099-01-01")], "time")


def test_scalars_that_differ_become_the_coordinate_of_a_new_axis():
    array = climate()
    joined = dp.concat([dp.from_array(array)[n] for n in (3, 1)], "time")
    xarray.testing.assert_allclose(joined.to_xarray(), array[[3, 1]])


def test_calls_on_numpy_arrays_do_not_load_xarray():
    script = """
import sys, numpy as np, daskproc as dp
values = np.random.default_rng(0).random((40, 3, 16))
dp.percentile(values, [5, 50], 0), dp.mad(values), dp.sigma_clipped_stats(values, 0)
dp.median_filter(values, 3), dp.rescale(values), dp.rolling_percentile(values, 50, 3, 0)
dp.grouped_percentile(values, 50, np.arange(40) % 2, 0), dp.tomo.remove_stripes(values, 3)
dp.tomo.reconstruct(values, [7, 8], angles=np.arange(40) * 4.5, pixel_size=(2, "um"))
print("xarray" in sys.modules)
"""
    done = python("-c", script)
    assert done.stdout.strip() == "False", done.stderr
