"""Distortion, against discorpy; and a tilted axis, against balls whose slices are known."""

import numpy as np
import pytest
from discorpy.losa.loadersaver import save_metadata_json, save_metadata_txt
from discorpy.post.postprocessing import unwarp_image_backward

import daskproc as dp
from daskproc import tomo

CENTER, FACTORS = (22.3, 10.6), [1.02, -3e-3, 2e-4]
HEIGHT, WIDTH, AXIS = 96, 128, 66.3
DEGREES = np.arange(120) * 1.5


@pytest.fixture
def coefficients(tmp_path):
    return save_metadata_txt(tmp_path / "coefficients.txt", *CENTER, FACTORS)


def unwarped(stack):
    return np.array([unwarp_image_backward(image, *CENTER, FACTORS) for image in np.float32(stack)])


def test_undistort_is_discorpys_for_the_whole_and_any_part(coefficients, tmp_path):
    values = np.random.default_rng(0).integers(1000, size=(3, 24, 40), dtype="u2")
    wanted, data = unwarped(values), dp.from_array(values, dims=("angle", "y", "x"))
    whole = tomo.undistort(values, coefficients)
    assert np.allclose(whole, wanted, atol=2e-3)
    as_json = save_metadata_json(tmp_path / "coefficients.json", *CENTER, FACTORS)
    for part in np.s_[:, 0], np.s_[1:, [3, 20], 5::3], np.s_[:, -2:]:
        assert np.array_equal(tomo.undistort(data, as_json)[part], whole[part])
    turned = tomo.undistort(data.transpose("x", "angle", "y"), FACTORS, center=CENTER)
    assert np.array_equal(turned.transpose("angle", "y", "x"), whole)


def test_a_file_that_was_edited(coefficients):
    values = np.random.default_rng(0).random((24, 40))
    wanted = tomo.undistort(values, coefficients)
    x, y, *factors = coefficients.read_text().replace(" = ", ":").splitlines()
    coefficients.write_text("\r\n".join(["# lens 2", y, x, "", *factors, "", ""]), "utf-8-sig")
    assert np.array_equal(tomo.undistort(values, coefficients), wanted)
    coefficients.write_text("xcenter = twelve")
    with pytest.raises(dp.DaskprocError, match="not a file of discorpy's"):
        tomo.undistort(values, coefficients)


def test_what_draws_on_a_masked_pixel_is_masked(coefficients):
    hidden = np.zeros((1, 24, 40), bool)
    hidden[0, 5, 30] = True
    found = tomo.undistort(np.ma.masked_array(np.where(hidden, 1e9, 1), hidden), coefficients)
    assert np.array_equal(found.mask, unwarped(hidden) > 0)
    assert np.allclose(found.compressed(), 1)


def test_a_preview_keeps_the_detectors_pixels(phantom, coefficients):
    whole = tomo.undistort(tomo.normalize(tomo.open_scan(phantom)), coefficients).compute()
    scan = tomo.open_scan(phantom, preview="0:end:2, 12:22, 4:end")
    found = tomo.undistort(tomo.normalize(scan), coefficients)
    assert np.allclose(found[:, 1:-2, 2:], whole[::2, 13:20, 6:], atol=1e-5)


def test_images_that_were_cropped_otherwise_are_refused(phantom, coefficients):
    plain, sized = (tomo.open_scan(phantom, pixel_size=size) for size in (None, (1, "um")))
    for data in plain.projections[:, 12:16], sized.projections[:, 2:], sized.projections.bin(y=2):
        with pytest.raises(dp.DaskprocError, match="pixels of the whole detector"):
            tomo.undistort(data, coefficients)


def balls(tilt):
    """Attenuations of 60 balls, seen by a camera that is turned by `tilt` degrees."""
    rng, (sine, cosine) = np.random.default_rng(1), (f(np.radians(tilt)) for f in (np.sin, np.cos))
    down, across = np.arange(HEIGHT)[:, None] - (HEIGHT - 1) / 2, np.arange(WIDTH) - AXIS
    along, beside = np.float32(down * cosine + across * sine), across * cosine - down * sine
    radians, total = np.radians(DEGREES)[:, None, None], 0
    for x, y, height, radius in rng.uniform([-34, -34, -45, 4], [34, 34, 45, 9], (60, 4)).tolist():
        miss = np.float32(beside) - np.float32(x * np.cos(radians) + y * np.sin(radians))
        total += 0.02 * np.sqrt(np.maximum(radius**2 - (along - height) ** 2 - miss**2, 0))
    return dp.from_array(total, dims=("angle", "y", "x"), coords={"angle": DEGREES})


@pytest.fixture(scope="module")
def leaning():
    return balls(-2)


@pytest.fixture(scope="module")
def error():
    """How far some slices of a volume are from those of the upright scan."""
    upright = tomo.reconstruct(balls(0), AXIS, filter="hann")[8:-8:10].compute()
    return lambda volume: np.std(volume[8:-8:10].compute() - upright) / upright.std()


def test_a_tilt_is_undone_whether_given_or_found(leaning, error):
    assert error(tomo.reconstruct(leaning, AXIS, filter="hann")) > 0.3
    for center, tilt in (AXIS, -2), (None, -2), (None, "auto"):
        volume = tomo.reconstruct(leaning, center, tilt=tilt, filter="hann")
        assert error(volume) < 0.08
        assert volume.history[-1]["arguments"]["tilt"] == pytest.approx(-2, abs=0.1)


def test_a_tilt_allows_for_binned_rows(leaning):
    places = {f"pixel_{d}": (d, np.arange(n), {"units": "um"}) for d, n in (("y", 96), ("x", 128))}
    volume = tomo.reconstruct(dp.from_array(leaning, coords=places).bin(y=2), tilt="auto")
    assert volume.history[-1]["arguments"]["tilt"] == pytest.approx(-2, abs=0.15)


def test_a_tilt_that_the_rows_do_not_show_is_refused(leaning):
    one_band = leaning * (np.abs(np.arange(HEIGHT) - 40) < 4)[:, None]
    with pytest.raises(dp.DaskprocError, match="tilt cannot be told"):
        tomo.reconstruct(one_band, tilt="auto")
    for data, tilt in (leaning, 20), (leaning, "some"), (leaning[:, 0], 1):
        with pytest.raises(dp.DaskprocError, match="tilt"):
            tomo.reconstruct(data, AXIS, tilt=tilt)
    wide = leaning[:, 40:43, np.arange(1000).clip(max=WIDTH - 1)]
    with pytest.raises(dp.DaskprocError, match="tilt cannot be told"):
        tomo.reconstruct(wide, tilt="auto")


def test_a_centre_for_each_row(leaning):
    found = tomo.reconstruct(leaning, {10: 60, 20: 62.5})[[0, 30]].compute()
    for image, row, center in zip(found, (0, 30), (57.5, 65), strict=True):
        assert np.allclose(image, tomo.reconstruct(leaning[:, row], center), atol=1e-6)
