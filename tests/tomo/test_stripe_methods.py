"""Each method of removing stripes, against algotom."""

import numpy as np
import pytest
from algotom.prep import removal

import daskproc as dp
from daskproc import tomo
from tests.tomo.test_reconstruct import HALF_TURN, sinogram


@pytest.fixture(scope="module")
def striped():
    """Noisy transmissions with a narrow, a wide, a dead and a fluctuating stripe."""
    rng = np.random.default_rng(0)
    values = np.exp(-sinogram(HALF_TURN, 64)) * rng.normal(1, 0.003, 128)
    values += rng.normal(0, 0.005, values.shape)
    values[:, 30] *= 1.05
    values[:, 50:57] *= 1.2
    values[:, 80], values[:, 100] = 0.4, rng.uniform(0.2, 1, len(values))
    return values.astype("f4")


@pytest.mark.parametrize(
    ("method", "function", "options"),
    [
        ("sorting", "remove_stripe_based_sorting", {"size": 8, "dim": 2}),
        ("all", "remove_all_stripe", {}),
        ("all", "remove_all_stripe", {"snr": 1.5, "la_size": 31, "sm_size": 7, "drop_ratio": 0.3}),
        ("large", "remove_large_stripe", {}),
        ("Large", "remove_large_stripe", {"norm": False, "size": 15}),
        ("dead", "remove_dead_stripe", {}),
        ("dead", "remove_dead_stripe", {"residual": False, "smooth_strength": 5}),
        ("interpolation", "remove_stripe_based_interpolation", {}),
        ("filtering", "remove_stripe_based_filtering", {"sigma": 2}),
        ("2d-filtering-sorting", "remove_stripe_based_2d_filtering_sorting", {}),
        ("fitting", "remove_stripe_based_fitting", {"order": 1}),
        ("normalisation", "remove_stripe_based_normalization", {"num_chunk": 2}),
        ("regularization", "remove_stripe_based_regularization", {"sort": False}),
        ("remove_stripe_based_fft", "remove_stripe_based_fft", {"u": 10}),
        ("wavelet_fft", "remove_stripe_based_wavelet_fft", {"size": 1.5}),
    ],
)
def test_a_method_gives_algotoms_result(striped, method, function, options):
    wanted = getattr(removal, function)(striped, **options)
    assert np.abs(wanted - striped).max() > 0.01
    assert np.abs(tomo.remove_stripes(striped, method=method, **options) - wanted).max() < 2e-6


def test_all_on_a_real_scan(shared):
    data = tomo.normalize(tomo.open_scan(shared / "data/aps_tooth/tooth.h5"), minus_log=True)
    wanted = removal.remove_all_stripe(data[:, 1].compute(), sm_size=9)
    assert np.allclose(tomo.remove_stripes(data, 9, method="all")[:, 1], wanted, atol=1e-6)


def test_the_default_size_takes_rings_from_a_narrow_scan_and_adds_few_streaks(shared):
    folder, angles = shared / "data/savu_tiff", np.linspace(-88.2, 91.8, 91)
    references = folder / "flat_00001.tiff", folder / "dark_00001.tiff"
    data = tomo.normalize(tomo.open_scan(folder / "tiffs", *references), minus_log=True).compute()
    air, pin = data[:, 40], data[:, 100]

    def harm(size):
        return tomo.reconstruct(tomo.remove_stripes(pin, size) - pin, 85.9, angles=angles).std()

    def stripes(values):
        return np.diff(values.mean(axis=0), 2).std()

    assert harm(None) < harm(21) / 2.5
    assert stripes(tomo.remove_stripes(air)) < stripes(air) / 3


def test_a_wide_scan_gets_algotoms_size():
    values = np.random.default_rng(0).random((20, 1280), "f4")
    assert np.array_equal(tomo.remove_stripes(values), removal.remove_stripe_based_sorting(values))


@pytest.mark.parametrize("method", ["all", "interpolation", "fitting"])
def test_a_blank_row_stops_no_job(striped, method):
    stack = np.stack([striped, striped * 0, striped * np.nan], axis=1)
    found = tomo.remove_stripes(stack, method=method)
    assert np.array_equal(found[:, 1:], stack[:, 1:], equal_nan=True)
    assert np.array_equal(found[:, 0], tomo.remove_stripes(striped, method=method))


def test_regularization_takes_no_second_logarithm(striped):
    attenuations = tomo.minus_log(dp.from_array(striped))
    found = tomo.remove_stripes(attenuations, method="regularization", sort=False)
    wanted = removal.remove_stripe_based_regularization(striped, sort=False)
    assert np.allclose(found, -np.log(wanted), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "best"}, "method is one of sorting, all"),
        ({"method": "all", "sigma": 2}, "no argument sigma; it has snr, la_size"),
        ({"method": "all", "la_size": 0}, "la_size is a whole number"),
        ({"method": "fft", "sort": "no"}, "sort is true or false"),
        ({"method": "regularization", "alpha": 1e6}, "not finite"),
    ],
)
def test_mistakes(striped, options, message):
    with pytest.raises(dp.DaskprocError, match=message):
        tomo.remove_stripes(striped, **options)
