"""What a volume's axes are called and how far apart its voxels lie; and what may go into one."""

import itertools

import h5py
import numpy as np
import pytest
import xarray

import daskproc as dp
from daskproc import tomo
from daskproc.tomo.phantom import lay_out
from tests.tomo.test_reconstruct import HALF_TURN, assert_shows_discs, sinogram


def projections(**places):
    """Eight equal rows. `places` gives a coordinate as (axis, spacing, units)."""
    values = np.repeat(sinogram(HALF_TURN, 64)[:, None], 8, 1)
    coords = {
        name: (dim, np.arange({"y": 8, "x": 128}[dim]) * step, {"units": units} if units else {})
        for name, (dim, step, units) in places.items()
    }
    array = xarray.DataArray(values, {"angle": HALF_TURN, **coords}, ("angle", "y", "x"))
    return dp.from_array(array)


def spacings(volume):
    return [np.diff(volume.coords[dim]).mean() for dim in volume.dims]


@pytest.mark.parametrize(
    "places",
    [
        {},
        {"y": ("y", 1, None)},
        {"pixel_x": ("x", 6.5, "um")},
        {"pixel_y": ("y", 6.5, "um")},
        {"pixel_y": ("y", 6.5, "um"), "pixel_x": ("x", 6.5, "um"), "y": ("y", 1, None)},
        {"y": ("y", 0.0065, "mm"), "x": ("x", 6.5, "microns")},
    ],
)
def test_a_given_pixel_size_makes_cubic_voxels(places):
    volume = tomo.reconstruct(projections(**places), 64, pixel_size=(0.65, "um"), filter="hann")
    assert spacings(volume) == pytest.approx([0.65] * 3)
    assert {volume.to_xarray()[dim].attrs["units"] for dim in volume.dims} == {"um"}
    assert volume.attrs["units"] == "1/um"
    assert_shows_discs(volume[0].compute(), scale=1 / 0.65)


def test_skipped_rows_stay_as_far_apart_under_a_given_pixel_size():
    data = projections(pixel_y=("y", 6.5, "um"), pixel_x=("x", 6.5, "um"))
    volume = tomo.reconstruct(data[:, 2::3], 64, pixel_size=0.5)
    assert volume.coords["voxel_y"] == pytest.approx([1, 2.5])
    assert "units" not in volume.attrs
    binned = tomo.reconstruct(data.bin(x=2), 32, pixel_size=[1.3, "um"])
    assert spacings(binned) == pytest.approx([0.65, 1.3, 1.3])


@pytest.mark.parametrize("given", [0, np.nan, True, "0.65", (0.65, "kg"), ("um", 1), (1, 2)])
def test_what_is_no_pixel_size(given):
    with pytest.raises(dp.DaskprocError, match="pixel_size is a number above 0"):
        tomo.reconstruct(projections(), 64, pixel_size=given)


def test_a_fourth_axis_keeps_its_name_wherever_it_stands():
    values = np.random.default_rng(0).random((30, 5, 16, 3), "f4")
    coords = {"angle": np.arange(30) * 6.0, "energy": [7.1, 8.0, 9.7], "y": np.arange(5) + 10}
    data = dp.from_array(values, dims=("angle", "y", "x", "energy"), coords=coords)
    wanted = tomo.reconstruct(values[:, 4, :, 1], 8, angles=coords["angle"])
    for dims in itertools.permutations(data.dims):
        volume = tomo.reconstruct(data.transpose(*dims), 8)
        assert volume.dims == ("energy", "voxel_y", "voxel_z", "voxel_x")
        assert np.array_equal(volume.sel(energy=8.0, voxel_y=14).compute(), wanted)


@pytest.fixture
def scan():
    counts = 1000 * np.exp(-projections())
    return tomo.Scan(counts, counts[:1] * 0 + 1000, counts[:1] * 0)


@pytest.mark.parametrize(
    "step",
    [
        lambda data: data,
        lambda data: tomo.remove_stripes(tomo.remove_zingers(data, 0.1)),
        lambda data: data.bin(y=2)[::2].astype("f8").clip(0.01, 1),
        lambda data: dp.median_filter(data, 3).where(data > 0).transpose("y", "angle", "x"),
        lambda data: dp.concat([data, data * 1.01], "y") / data.mean(),
    ],
)
def test_transmissions_are_refused_also_when_reopened(scan, step, tmp_path):
    transmissions = step(tomo.normalize(scan))
    path = dp.save(transmissions, tmp_path / "clean.nxs")
    for data in (transmissions, dp.open(path), tomo.open_scan(path).projections):
        with pytest.raises(dp.DaskprocError, match=r"transmissions.*minus_log=True"):
            tomo.reconstruct(data, 64)
    tomo.reconstruct(step(tomo.normalize(scan, minus_log=True)), 64)


@pytest.mark.parametrize(
    "logarithm",
    [
        lambda data: -np.log(data),
        lambda data: np.log(1 / data).bin(y=2),
        lambda data: (data * 0 + 1) * -np.log(data),
        lambda data: data.frames("projection").map(lambda frames: -np.log(frames)),
    ],
)
def test_a_logarithm_of_ones_own_is_accepted(scan, logarithm):
    volume = tomo.reconstruct(logarithm(tomo.normalize(scan)), 64, filter="hann")
    assert_shows_discs(volume[0].compute())


def test_a_pipeline_sizes_and_scales_a_whole_turn(tmp_path):
    degrees, keys = np.arange(360.0), np.array([1] + [0] * 360)
    attenuations = np.pad(sinogram(degrees, 50), ((1, 0), (0, 0)))
    with h5py.File(tmp_path / "scan.nxs", "w") as file:
        images = lay_out(file, keys, np.r_[0, degrees], (2, 128), {})
        images[...] = np.repeat(60000 * np.exp(-attenuations)[:, None], 2, 1).round()
    (tmp_path / "steps.yaml").write_text(
        """
        daskproc: 1
        steps:
          - normalize: {minus_log: true}
          - find_center: {name: center}
          - reconstruct: {center: $center, filter: hann, pixel_size: [0.5, um]}
          - save: volume.ome.zarr
        """
    )
    dp.run(tmp_path / "steps.yaml", tmp_path / "scan.nxs", tmp_path)
    volume = dp.open(tmp_path / "scan/volume.ome.zarr")
    assert volume.shape == (2, 156, 156)
    assert spacings(volume) == pytest.approx([0.5] * 3)
    assert_shows_discs(volume[0].compute(), scale=2)
    assert [entry["step"] for entry in volume.history][-3:] == [
        "find_center",
        "reconstruct",
        "open",
    ]
