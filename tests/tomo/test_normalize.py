import dask
import h5py
import numpy as np
import pytest
import tifffile

import daskproc as dp
from tests.support import nothing_computed
from tests.tomo.test_reconstruct import HALF_TURN, sinogram

AVERAGES = {"median": np.median, "mean": np.mean}


def stacks(dtype="uint16"):
    rng = np.random.default_rng(0)
    ranges = ((9, 50, 30000), (6, 30000, 40000), (4, 40, 200))
    return [rng.uniform(low, high, (count, 5, 7)).astype(dtype) for count, low, high in ranges]


def scan_of(*arrays):
    return dp.tomo.Scan(*map(dp.from_array, arrays))


def by_numpy(projections, flats, darks, average=np.median):
    flat, dark = (average(np.asarray(stack, float), axis=0) for stack in (flats, darks))
    return (projections - dark) / (flat - dark)


def assert_close(data, expected):
    assert data.dtype == np.float32
    np.testing.assert_allclose(data.compute(), expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("average", AVERAGES)
@pytest.mark.parametrize("dtype", ["uint16", ">u2", "int32", "float32", "float64"])
def test_equals_numpy(average, dtype):
    arrays = stacks(dtype)
    with nothing_computed():
        clean = dp.tomo.normalize(scan_of(*arrays), average=average)
    assert_close(clean, by_numpy(*arrays, AVERAGES[average]))


@pytest.mark.parametrize("average", AVERAGES)
def test_a_part_has_the_same_bits_as_the_whole(average):
    clean = dp.tomo.normalize(scan_of(*stacks("float32")), average=average, minus_log=True)
    whole = clean.compute()
    for index in np.s_[3], np.s_[:, 2], np.s_[2, 3, 4], np.s_[::-2, [4, 0], 1:2], np.s_[:, :0]:
        np.testing.assert_array_equal(clean[index].compute(), whole[index], strict=True)
    with dask.config.set(num_workers=5):
        np.testing.assert_array_equal(clean.frames("sinogram").array, whole)


def test_bad_frames_are_left_out(phantom):
    scan = dp.tomo.open_scan(phantom)
    bad = {"projections": [0, 7], "flats": range(10, 20), "darks": [-1, 3, 3]}
    clean = dp.tomo.normalize(scan, average="mean", **{f"bad_{k}": v for k, v in bad.items()})
    kept = [np.delete(getattr(scan, kind).compute(), list(bad[kind]), 0) for kind in bad]
    assert_close(clean, by_numpy(*kept, np.mean))
    assert list(clean.coords["angle"]) == list(np.delete(scan.projections.coords["angle"], [0, 7]))


@pytest.mark.parametrize("average", AVERAGES)
def test_results_are_finite_where_nothing_was_measured(average):
    projections, flats, darks = stacks()
    flats[:, 0, 0] = darks[:, 0, 0] = projections[0, 0, 0] = 100
    projections[1, 2, 2], projections[2, 2, 2], darks[:, 2, 2] = 0, 70, 70
    scan = scan_of(projections, flats, darks)
    with np.errstate(all="ignore"):
        expected = by_numpy(projections, flats, darks, AVERAGES[average])
    expected[:, 0, 0] = expected[:, 0, 1]
    assert_close(dp.tomo.normalize(scan, average=average), expected)
    attenuation = dp.tomo.normalize(scan, average=average, minus_log=True).compute()
    np.testing.assert_allclose(attenuation, -np.log(np.maximum(expected, 1e-6)), atol=1e-4)


def test_a_weak_beam_over_a_high_dark_keeps_its_digits():
    darks, flats = (np.full((3, 1, 1), 60000, np.uint16) for _ in range(2))
    flats[0] += 1
    clean = dp.tomo.normalize(scan_of(darks + 1, flats, darks), average="mean")
    assert_close(clean, np.full((3, 1, 1), 3))


def test_one_image_and_a_stack_in_files_of_their_own(tmp_path):
    projections, flats, darks = stacks()
    np.save(tmp_path / "scan.npy", projections)
    tifffile.imwrite(tmp_path / "flat.tif", flats[0])
    with h5py.File(tmp_path / "darks.h5", "w") as file:
        file["images"] = darks
    scan = dp.tomo.open_scan(tmp_path / "scan.npy", tmp_path / "flat.tif", tmp_path / "darks.h5")
    assert_close(dp.tomo.normalize(scan), by_numpy(projections, flats[:1], darks))


def test_the_k11_scan_gives_its_reference_values(k11):
    clean = dp.tomo.normalize(dp.tomo.open_scan(k11, dataset="/entry/imaging/data")).compute()
    found = np.percentile(clean, [0, 1, 50, 99, 100])
    np.testing.assert_allclose(found, [0.36141, 0.57484, 0.85138, 1.06916, 1.30821], atol=1e-5)


def test_a_flat_with_zeros(shared):
    folder = shared / "data/savu_tiff"
    (flat,), (dark,) = (list(folder.rglob(f"*{kind}*.tif*")) for kind in ("flat", "dark"))
    scan = dp.tomo.open_scan(folder / "tiffs", flat, dark)
    assert np.isfinite(dp.tomo.normalize(scan, minus_log=True).compute()).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"average": "mode"}, "'median' or 'mean'"),
        ({"bad_flats": [6]}, "lists 6, but there are 6 flats"),
        ({"bad_darks": range(4)}, "leaves none of the 4 darks"),
        ({"bad_flats": 3}, "list of frame numbers"),
        ({"bad_flats": [False, True]}, "whole number"),
        ({"bad_projections": [1.5]}, "whole number"),
        ({"backend": "cuda"}, "cuda"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(dp.DaskprocError, match=message):
        dp.tomo.normalize(scan_of(*stacks()), **arguments)


def test_bad_scans():
    projections, flats, darks = stacks()
    for scan, message in [
        (dp.from_array(projections), "tomo.open_scan"),
        (scan_of(projections, flats[:0], darks), "no flats"),
        (scan_of(projections, flats, darks[:, :1]), "the darks are"),
        (scan_of(projections * 1j, flats, darks), "real numbers"),
    ]:
        with pytest.raises(dp.DaskprocError, match=message):
            dp.tomo.normalize(scan)


@pytest.mark.parametrize("minus_log", [False, True])
@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_the_kernel_for_large_scans_gives_the_same_bits(dtype, minus_log, monkeypatch):
    projections, flats, darks = (np.tile(stack, (1, 1, 11)) for stack in stacks(dtype))
    flats[:, 1, 2] = darks[:, 1, 2] = 100
    if dtype == "float32":
        projections[3, 1, 2:6] = np.nan, np.inf, -np.inf, 1e-44
    scan = scan_of(projections, flats, darks)
    plain = dp.tomo.normalize(scan, minus_log=minus_log).compute()
    monkeypatch.setattr("daskproc.tomo.correction.is_kernel_job", lambda size: True)
    large = dp.tomo.normalize(scan, minus_log=minus_log)
    for part in (np.s_[:], np.s_[3], np.s_[:, 1], np.s_[::2, ::-1, 1:9], np.s_[:, 1, 2], np.s_[:0]):
        assert large[part].compute().tobytes() == plain[part].tobytes()


def test_swapped_flats_and_darks_are_refused():
    rng = np.random.default_rng(0)
    images, flats, darks = (
        dp.from_array(rng.poisson(mean, (3, 20, 30)).astype("u2")) for mean in (500, 900, 100)
    )
    with pytest.raises(dp.DaskprocError, match="swapped"):
        dp.tomo.normalize(dp.tomo.Scan(images, darks, flats)).compute()


def detector(beam, frames=(6, 5, 5), read_noise=4, seed=0):
    """Projections of a ramp of transmissions, flats and darks, with noise; and that ramp."""
    rng = np.random.default_rng(seed)
    ramp = np.linspace(0.3, 0.7, beam.shape[1])
    return [
        (100 + light + rng.normal(0, read_noise, (count, *beam.shape))).round().astype("u2")
        for count, light in zip(frames, (beam * ramp, beam, 0), strict=True)
    ], ramp


@pytest.mark.parametrize("frames", [(6, 5, 5), (6, 1, 1)])
@pytest.mark.parametrize(
    "dead", [np.s_[2, 50], np.s_[:, 50], np.s_[1:4, 40:47], np.s_[:, 100:137], np.s_[:, [0, -1]]]
)
def test_dead_pixels_are_filled_from_their_row(dead, frames):
    beam = np.full((6, 200), 20000.0)
    beam[dead] = 0
    arrays, ramp = detector(beam, frames)
    clean = dp.tomo.normalize(scan_of(*arrays))
    whole = clean.compute()
    assert type(whole) is np.ndarray
    assert abs(whole - ramp).max() < 0.004
    for index in np.s_[:, 2, 50], np.s_[3, :, 42:120:7], np.s_[:, 1], np.s_[..., :1]:
        np.testing.assert_array_equal(clean[index].compute(), whole[index], strict=True)


def test_a_stuck_pixel_is_found_without_darks():
    (projections, flats, darks), _ = detector(np.full((3, 50), 20000.0))
    projections[:, 1, 20] = flats[:, 1, 20] = 100
    clean = dp.tomo.normalize(scan_of(projections, flats, darks[:0])).compute()
    np.testing.assert_allclose(clean[:, 1, 20], clean[:, 0, 20], atol=0.002)


def test_a_masked_neighbour_does_not_fill_a_dead_pixel():
    beam = np.full((3, 200), 20000.0)
    beam[1, 20] = 0
    (projections, flats, darks), ramp = detector(beam)
    projections[2, 1, 21] = 65535
    clean = dp.tomo.normalize(scan_of(np.ma.masked_equal(projections, 65535), flats, darks))
    assert clean.compute().mask.sum() == 1
    assert abs(clean.compute() - ramp).max() < 0.004


def test_a_pixel_that_dies_during_the_scan_is_filled_with_interpolated_flats():
    (projections, flats, darks), ramp = detector(np.full((3, 200), 20000.0), (6, 4, 3))
    projections[3:, 1, 20] = flats[2:, 1, 20] = 101
    times = np.arange(2, 8), np.array([0, 1, 8, 9])
    scan = dp.tomo.Scan(*map(dp.from_array, (projections, flats, darks)), times=times)
    assert abs(dp.tomo.normalize(scan, interpolate_flats=True).compute() - ramp).max() < 0.002


def test_a_dead_column_leaves_no_ring_and_does_not_move_the_centre():
    counts = np.repeat(100 + 20000 * np.exp(-sinogram(HALF_TURN, 60))[:, None], 2, 1)
    flats, darks = np.full((2, 2, 128), 20100.0), np.full((2, 2, 128), 100.0)

    def volume():
        labels = {"dims": ("angle", "y", "x"), "coords": {"angle": HALF_TURN}}
        scan = dp.tomo.Scan(dp.from_array(counts, **labels), *map(dp.from_array, (flats, darks)))
        clean = dp.tomo.remove_stripes(dp.tomo.normalize(scan, minus_log=True), 3)
        assert dp.tomo.find_center(clean) == pytest.approx(60, abs=0.25)
        return dp.tomo.reconstruct(clean, 60, filter="hann").compute()

    sound = volume()
    counts[..., 47:50] = flats[..., 47:50] = 100
    assert abs(volume() - sound).max() < 0.1 * sound.max()


@pytest.mark.parametrize("frames", [(6, 5, 5), (6, 1, 1)])
def test_a_beam_may_light_a_small_part_of_the_detector(frames):
    beam = np.zeros((60, 200))
    beam[20:26, 80:120] = 20000
    arrays, ramp = detector(beam, frames)
    clean = dp.tomo.normalize(scan_of(*arrays), minus_log=True)
    assert abs(clean.compute() - np.where(beam, -np.log(ramp), 0)).max() < 0.005
    assert not np.signbit(clean[:, 0].compute()).any()


def test_a_few_photons_are_a_beam():
    rng = np.random.default_rng(0)
    projections, flats = (rng.poisson(mean, (50, 20, 30)).astype("u2") for mean in (0.4, 0.8))
    clean = dp.tomo.normalize(scan_of(projections, flats, flats[:0]), average="mean")
    assert_close(clean, projections / flats.mean(axis=0))


@pytest.mark.parametrize("frames", [(6, 5, 5), (6, 1, 1), (6, 40, 2)])
@pytest.mark.parametrize("read_noise", [0, 4])
def test_flats_without_a_beam_are_refused(frames, read_noise):
    (projections, flats, darks), _ = detector(np.zeros((20, 30)), frames, read_noise)
    flats[:, 3, 4] = 60000  # a zinger is no beam
    with pytest.raises(dp.DaskprocError, match=r"no beam.*shutter"):
        dp.tomo.normalize(scan_of(projections, flats, darks))[:, 7].compute()


def test_some_flats_without_a_beam_are_named_if_they_matter():
    (projections, flats, darks), ramp = detector(np.full((20, 30), 20000.0))
    flats[3:] = darks[3:]
    scan = scan_of(projections, flats, darks)
    for options in ({}, {"average": "mean", "bad_flats": [3, 4]}):
        assert abs(dp.tomo.normalize(scan, **options).compute() - ramp).max() < 0.002
    for options in ({"average": "mean"}, {"bad_flats": [0]}):
        with pytest.raises(dp.DaskprocError, match=r"bad_flats. They are: 3, 4"):
            dp.tomo.normalize(scan, **options).compute()
