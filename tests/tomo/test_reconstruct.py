import dask
import h5py
import numpy as np
import pytest
from algotom.prep.removal import remove_stripe_based_sorting
from skimage.data import shepp_logan_phantom
from skimage.transform import iradon, radon, rescale

import daskproc as dp
from daskproc import tomo
from daskproc.tomo.phantom import lay_out

# (row, column, radius, attenuation), in pixels from the axis. Nothing about them is symmetric.
DISCS = [(0, 0, 40, 0.01), (-20, 10, 9, 0.03), (15, 22, 6, 0.05)]
HALF_TURN = np.arange(240) * 0.75
ANGLE_SETS = [
    HALF_TURN,
    np.linspace(0, 180, 241),
    np.linspace(90, -90, 240),
    np.arange(360.0),
    np.linspace(0, 360, 301),
    np.arange(300) * 137.508,
    np.r_[np.arange(0, 60, 0.2), np.arange(60, 180, 1.0)],
    np.arange(0, 250, 0.7),
]


def sinogram(degrees, center, width=128, discs=DISCS):
    turn, total = np.radians(degrees)[:, None], 0
    for row, column, radius, attenuation in discs:
        offset = np.arange(width) - center - column * np.cos(turn) + row * np.sin(turn)
        total = total + 2 * attenuation * np.sqrt(np.maximum(radius**2 - offset**2, 0))
    return total.astype("f4")


def stack(degrees, center, rows=3, **options):
    values = np.repeat(sinogram(degrees, center, **options)[:, None], rows, 1)
    return dp.from_array(values, dims=("angle", "y", "x"), coords={"angle": degrees})


def assert_shows_discs(image, scale=1, tolerance=3e-4):
    middle = len(image) // 2
    for (row, column), wanted in [((-20, 10), 0.04), ((15, 22), 0.06), ((10, -20), 0.01)]:
        patch = image[
            middle + row - 2 : middle + row + 3, middle + column - 2 : middle + column + 3
        ]
        assert patch.mean() / scale == pytest.approx(wanted, abs=tolerance)


@pytest.mark.parametrize("degrees", ANGLE_SETS)
@pytest.mark.parametrize("center", [64, 57.25])
def test_any_angles_give_the_attenuations_where_they_are(degrees, center):
    data = stack(degrees, center)
    assert_shows_discs(tomo.reconstruct(data, center, filter="hann")[1].compute())


@pytest.mark.parametrize("name", ["ramp", "shepp-logan", "cosine", "hamming", "hann"])
@pytest.mark.parametrize("scale", [0.32, 0.3175])
def test_slices_lie_as_scikit_images_do(name, scale):
    image = rescale(shepp_logan_phantom(), scale)
    given = radon(image, HALF_TURN)
    ours = tomo.reconstruct(given.T, len(image) // 2, angles=HALF_TURN, filter=name)
    theirs = iradon(given, HALF_TURN, filter_name=name)
    assert (type(ours), ours.dtype) == (np.ndarray, "f4")
    assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.992
    assert ours.mean() == pytest.approx(image.mean(), rel=0.01)


@pytest.mark.parametrize("center", [20.5, 105])
def test_a_whole_turn_about_an_axis_near_the_edge(center):
    image = tomo.reconstruct(stack(np.arange(0, 360, 0.5), center), center, size=200, filter="hann")
    assert_shows_discs(image[0].compute())


def test_a_sample_wider_than_the_view_has_no_bright_rim():
    data = stack(HALF_TURN, 64, discs=[(0, 0, 90, 0.01)])
    line = tomo.reconstruct(data, 64)[0, 64, 4:-4].compute()
    assert np.all((line > 0.007) & (line < 0.013))


def test_radians_with_and_without_units():
    xarray = pytest.importorskip("xarray")
    given, radians = sinogram(HALF_TURN, 64), np.radians(HALF_TURN)
    for angles in (radians, xarray.DataArray(radians * 1000, attrs={"units": "mrad"})):
        assert_shows_discs(tomo.reconstruct(given, 64, angles=angles, filter="hann"))


def test_labels_trials_and_saving(tmp_path):
    data = stack(HALF_TURN, 60)
    volume, trials = tomo.reconstruct(data), tomo.reconstruct(data[:, 1:2], [55, 60])
    assert volume.dims == ("voxel_y", "voxel_z", "voxel_x")
    assert volume.frames("VOLUME_YZ")[0].shape == (3, 128)
    assert (trials.dims[0], trials.shape) == ("center", (2, 1, 128, 128))
    assert np.array_equal(trials.sel(center=60)[0].compute(), volume[1].compute())
    dp.save(volume, f"{tmp_path}/slices/")
    assert len(list(tmp_path.glob("slices/*.tif"))) == 3
    turned = tomo.reconstruct(data.transpose("y", "x", "angle"), 60)
    assert np.array_equal(turned.compute(), volume.compute())


@pytest.mark.parametrize("step", [tomo.remove_stripes, lambda data: tomo.reconstruct(data, 64)])
def test_holes_do_not_spread(step):
    values = stack(HALF_TURN, 64).compute()
    spoilt, mask = values.copy(), np.zeros(values.shape, bool)
    spoilt[5, 0, 70], spoilt[9, 0], spoilt[:, 1, 50], mask[:, 1, 50] = np.inf, np.nan, 1e9, True
    mask[:, 2] = True
    labels = {"dims": ("angle", "y", "x"), "coords": {"angle": HALF_TURN}}
    clean, got = (
        step(dp.from_array(given, **labels)).compute()
        for given in (values, np.ma.masked_array(spoilt, mask))
    )
    if got.shape == values.shape:
        assert np.array_equal(got.mask, mask)
        assert np.array_equal(np.isfinite(got.data[:, 0]), np.isfinite(spoilt[:, 0]))
    else:
        assert got.mask.all(axis=(1, 2)).tolist() == got.mask.any(axis=(1, 2)).tolist() == [0, 0, 1]
    assert np.ma.masked_invalid(abs(got - clean)).max() < 0.1 * clean.max()


@pytest.mark.parametrize("size", [3, 8, 21])
@pytest.mark.parametrize("dtype", ["f4", "u2"])
def test_stripes_go_as_algotom_removes_them(size, dtype):
    values = np.random.default_rng(0).normal(50, 4, (70, 3, 45)).astype(dtype)
    wanted = np.stack(
        [remove_stripe_based_sorting(sinogram, size) for sinogram in values.swapaxes(0, 1)], 1
    )
    cleaned = tomo.remove_stripes(dp.from_array(values), size)
    assert np.array_equal(cleaned.compute(), wanted)
    assert np.array_equal(cleaned[5, 1:, ::3].compute(), wanted[5, 1:, ::3])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: tomo.reconstruct(d.compute(), 64), "no angles"),
        (lambda d: tomo.reconstruct(d, 128), "from 0 to 127"),
        (lambda d: tomo.reconstruct(d, 64, filter="box"), "hann"),
        (lambda d: tomo.reconstruct(d, 64, angles=[1, 2]), "240 projections"),
    ],
)
def test_what_is_refused(call, message):
    with pytest.raises(dp.DaskprocError, match=message):
        call(stack(HALF_TURN, 64))


@pytest.fixture
def drifting(tmp_path):
    """A scan with 5 um pixels, whose beam fades by a third."""
    keys = np.array([2] + [1] * 3 + [0] * 240 + [1] * 5)
    images = np.ones((len(keys), 2, 128))
    images[keys == 0] = np.exp(-sinogram(HALF_TURN, 64))[:, None]
    images *= np.linspace(60000, 40000, len(keys))[:, None, None] * (keys != 2)[:, None, None]
    with h5py.File(tmp_path / "scan.nxs", "w") as file:
        angles = np.pad(HALF_TURN, (4, 5), "edge")
        lay_out(file, keys, angles, (2, 128), {})[...] = images.round()
        for name in ("x_pixel_size", "y_pixel_size"):
            file[f"entry/instrument/detector/{name}"] = 0.005
            file[f"entry/instrument/detector/{name}"].attrs["units"] = "mm"
    return tmp_path / "scan.nxs"


def test_flats_follow_the_beam(drifting):
    scan, truth = tomo.open_scan(drifting), sinogram(HALF_TURN, 64)
    options = {"minus_log": True, "bad_flats": [0], "bad_projections": [7]}
    with dask.config.set({"daskproc.memory": "64MiB"}):
        followed = tomo.normalize(scan, interpolate_flats=True, **options).compute()
    assert abs(followed[:, 0] - np.delete(truth, 7, 0)).max() < 2e-4
    assert abs(tomo.normalize(scan, minus_log=True)[:, 0].compute() - truth).max() > 0.1
    with pytest.raises(dp.DaskprocError, match="when the flats were taken"):
        tomo.normalize(tomo.open_scan(drifting, flats=50000), interpolate_flats=True)
    with pytest.raises(dp.DaskprocError, match="flats or darks among"):
        tomo.reconstruct(dp.open(drifting), 64)


def test_the_pixel_size_scales_the_volume(drifting, tmp_path):
    clean = tomo.normalize(tomo.open_scan(drifting), minus_log=True, interpolate_flats=True)
    volume = tomo.reconstruct(dp.open(dp.save(clean, tmp_path / "clean.nxs")), 64, filter="hann")
    assert_shows_discs(volume[0].compute(), scale=200)
    assert volume.attrs["units"] == "1/mm"
    assert volume.coords["voxel_x"][[0, 64]] == pytest.approx([-0.32, 0])
    assert volume.coords["voxel_y"] == pytest.approx([0, 0.005])
    binned = tomo.reconstruct(clean.bin(x=2), 31.75)
    assert np.diff(binned.coords["voxel_z"]) == pytest.approx(0.01)
    assert binned[0, 35:39, 20:24].compute().mean() == pytest.approx(2, rel=0.03)


def test_angles_that_wrap_are_binned_round_the_circle():
    xarray = pytest.importorskip("xarray")
    angles = xarray.Variable("angle", [355, 357, 359, 1], {"units": "degrees"})
    data = dp.from_array(xarray.DataArray(np.ones(4), {"angle": angles}))
    assert data.bin(angle=2).coords["angle"].tolist() == [356, 360]
