"""A file opens as what it means. xarray, netCDF4 and pyuvdata say what that is."""

import h5py
import numpy as np
import pytest
import tifffile
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import daskproc as dp
from tests.readers.build import STACK, nx, plot
from tests.support import cli_here

ENCODINGS = [
    {"_FillValue": 1e20, "dtype": "f4"},
    {"missing_value": -999.0, "_FillValue": None},
    {"dtype": "i2", "scale_factor": 0.01, "add_offset": 273.0, "_FillValue": -32768},
    {"dtype": "i2", "scale_factor": np.float32(-0.5), "_FillValue": 7},
    {"dtype": "i1", "_Unsigned": "true", "scale_factor": 2.0, "_FillValue": -1},
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("kind", ["nc", 2, 3])
def test_xarrays_files(tmp_path, encoding, kind):
    values = np.where(STACK % 7, 200.0 + STACK, np.nan)
    coords = {"lat": 40 + np.arange(4) / 4, "time": np.arange(6), "height": ("lat", [1, 2, 3, 4])}
    given = xr.DataArray(values, coords, ("time", "lat", "lon"), "t", {"units": "K"})
    encodings = {"t": encoding, "lat": {"dtype": "i2", "scale_factor": 0.25, "_FillValue": -1}}
    if kind == "nc":
        given.to_netcdf(path := tmp_path / "a.nc", encoding=encodings)
    else:
        given.to_zarr(path := tmp_path / "a.zarr", encoding=encodings, zarr_format=kind)
    engine = None if kind == "nc" else "zarr"  # on Windows, xarray fails to guess it for a folder
    data, wanted = dp.open(path), xr.load_dataarray(path, engine=engine)
    assert (data.dims, data.attrs) == (wanted.dims, {"units": "K"})
    assert_array_equal(data, wanted, strict=True)
    assert_array_equal(data.coords["lat"], wanted.lat)
    part = data[1:].T
    assert_array_equal(part.percentile([3, 50], "time"), np.nanpercentile(wanted[1:].T, [3, 50], 2))
    assert_array_equal(part.median(), np.nanmedian(wanted[1:]))
    raw = dp.open(path, decode=False)
    assert raw.mask is None
    assert_array_equal(
        raw, xr.load_dataarray(path, engine=engine, mask_and_scale=False), strict=True
    )


@pytest.mark.parametrize(
    "attrs",
    [
        {"valid_range": np.array([10, 100], "u2")},
        {"valid_min": 10, "valid_max": 100},
        {"scale_factor": 0.5, "valid_range": [10.0, 100.0]},
        {"scale_factor": 0.25, "valid_range": [2.5, 25.0]},
        {"scale_factor": 0.5, "valid_range": [5.0, 50.0], "actual_range": [5.0, 49.5]},
    ],
)
def test_a_valid_range(h5, attrs):
    data = dp.open(h5({"x": STACK} | {f"x@{key}": value for key, value in attrs.items()}))
    assert_array_equal(data.mask, (STACK < 10) | (STACK > 100))


def test_what_netcdf_never_wrote_is_masked(tmp_path):
    import netCDF4

    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("y", 3)
        file.createDimension("x", 2)
        file.createVariable("v", "f4", ("y", "x"))[0] = 5
    data = dp.open(tmp_path / "a.nc")
    assert (data.dims, data.coords, data.compute().count()) == (("y", "x"), {}, 2)


@pytest.mark.parametrize(
    ("members", "wanted"),
    [
        ({"scaling_factor": 0.5, "offset": 3}, (STACK + 3) * 0.5),
        ({"data_offset": [3]}, STACK + 3),
        ({"data@scaling_factor": 2.0}, STACK * 2),
        ({"data_scaling_factor": np.arange(6.0)}, STACK * np.arange(6)[:, None, None]),
        ({"data_scaling_factor": STACK[1], "data_offset": -1.0}, (STACK - 1.0) * STACK[1]),
        ({"offset": [7], "@offset_indices": 0}, STACK),
    ],
)
def test_nexus_adds_and_then_scales(h5, members, wanted):
    assert_allclose(dp.open(h5({"p": plot(STACK, members)})), wanted)


def test_nexus_scales_axes_and_refuses_what_it_cannot_apply(h5):
    axes = {"@axes": ["omega", ".", "."], "omega": np.arange(6), "omega_scaling_factor": 0.5}
    assert dp.open(h5({"p": plot(STACK, axes)})).coords["omega"][-1] == 2.5
    for members in ({"data_scaling_factor": [1, 2]}, {"data@scale_factor": "half"}):
        with pytest.raises(dp.DaskprocError, match="decode=False"):
            dp.open(h5({"p": plot(STACK, members)}))


def test_a_detectors_bad_pixels(h5):
    bits = np.zeros((4, 5), "u4")
    bits[1], bits[2, 2], bits[3] = 1, 1 << 8, 1 << 31  # the last is only a note
    detector = nx("detector", pixel_mask=bits, saturation_value=110)
    path = h5({"entry": nx("entry", data=plot(), instrument=nx("instrument", eiger=detector))})
    assert_array_equal(dp.open(path).mask, (bits & 0xFFFF != 0) | (STACK > 110))
    assert cli_here("percentile", path, "-q", 100).stdout.split()[-1] == "110.0"
    assert cli_here("percentile", path, "-q", 100, "--raw").stdout.split()[-1] == "119.0"


@pytest.mark.parametrize("signal", [{}, {"@signal": "data_000001"}])
def test_all_blocks_of_a_dectris_master(h5, tmp_path, signal):
    frames, links = np.where(STACK == 50, 65535, STACK), {}
    for n, block in enumerate(np.split(frames, [2, 4]), 1):
        links[f"data_{n:06}"] = h5py.ExternalLink(h5({"d": block}, f"{n}.h5").name, "/d")
    path = h5({"entry": nx("entry", data=nx("data", links | signal))})
    assert_array_equal(dp.open(path).filled(50), STACK)
    (tmp_path / "3.h5").unlink()
    with pytest.raises(dp.DaskprocError, match=r"block 3 .* partial=True"):
        dp.open(path)
    assert len(dp.open(path, partial=True)) == 4


def test_the_gaps_of_the_public_eiger_frame(public):
    data = dp.open(public / "eiger_bitshuffle/bitshuffle.h5")
    assert data.percentile([1, 50, 99]).compute().tolist() == [5, 27, 106]


def test_a_tiffs_nodata(tmp_path):
    nodata = [(42113, "s", 0, "-3.4028234663852886e+38", True)]
    values = np.where(STACK[0] % 3, STACK[0], np.finfo("f4").min).astype("f4")
    tifffile.imwrite(tmp_path / "a.tif", values, extratags=nodata)
    assert_array_equal(dp.open(tmp_path / "a.tif").mask, STACK[0] % 3 == 0)
