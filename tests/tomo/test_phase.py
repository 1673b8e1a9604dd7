"""Paganin's filter, against a sample whose projections were propagated as waves."""

import dask
import h5py
import numpy as np
import pytest

import daskproc as dp
from daskproc import tomo
from daskproc.tomo.phantom import lay_out

GEOMETRY = {"energy": 25, "distance": 0.05, "pixel_size": (1, "um")}
DELTA_BETA, WAVELENGTH = 250, 1.23984198e-9 / 25


def ball(shape=(96, 128)):
    """The transmissions right behind a ball with a soft edge, and those at the detector."""
    y, x = np.ogrid[: shape[0], : shape[1]]
    attenuation = 0.02 * np.maximum(1 - ((y - 44) ** 2 + (x - 70) ** 2) / 30**2, 0) ** 1.5
    wave = np.exp(-attenuation / 2 * (1 + 1j * DELTA_BETA))
    squares = np.add.outer(*(np.fft.fftfreq(length, 1e-6) ** 2 for length in shape))
    fresnel = np.exp(-1j * np.pi * WAVELENGTH * GEOMETRY["distance"] * squares)
    return np.exp(-attenuation), np.abs(np.fft.ifft2(np.fft.fft2(wave) * fresnel)) ** 2


def by_numpy(image, padding, mode="edge", row_spacing=1):
    padded = np.pad(image, [(n, n) for n in padding], mode)
    pairs = zip(padded.shape, (row_spacing * 1e-6, 1e-6), strict=True)
    squares = np.add.outer(*(np.fft.fftfreq(*pair) ** 2 for pair in pairs))
    divisor = 1 + np.pi * WAVELENGTH * GEOMETRY["distance"] * DELTA_BETA * squares
    result = np.fft.ifft2(np.fft.fft2(padded) / divisor).real
    return result[padding[0] :, padding[1] :][: image.shape[0], : image.shape[1]]


def test_a_propagated_ball_comes_back():
    truth, recorded = ball()
    assert np.abs(recorded - truth).max() > 0.02
    assert np.abs(tomo.retrieve_phase(recorded, DELTA_BETA, **GEOMETRY) - truth).max() < 3e-4


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap", "mean", "constant"])
def test_a_given_padding(mode):
    image = np.random.default_rng(0).random((37, 70))
    found = tomo.retrieve_phase(image, DELTA_BETA, **GEOMETRY, padding=(3, 8), pad_mode=mode)
    assert np.allclose(found, by_numpy(image, (3, 8), mode), atol=1e-6)


def test_by_default_opposite_edges_do_not_meet():
    image = np.add.outer(np.linspace(0, 0.5, 60), np.linspace(0.2, 0.5, 90))
    found = tomo.retrieve_phase(image, DELTA_BETA, **GEOMETRY)
    assert np.allclose(found, by_numpy(image, (300, 300)), atol=1e-4)


def test_any_part_is_that_of_the_whole_in_any_order_of_axes():
    values = np.random.default_rng(0).random((6, 40, 50), "f4")
    data = dp.from_array(values, dims=("angle", "y", "x"))
    clean = tomo.retrieve_phase(data, DELTA_BETA, **GEOMETRY)
    whole = clean.compute()
    assert np.array_equal(clean[::2, 17:19, 5:].compute(), whole[::2, 17:19, 5:])
    turned = tomo.retrieve_phase(data.transpose("x", "angle", "y"), DELTA_BETA, **GEOMETRY)
    assert np.array_equal(turned.transpose("angle", "y", "x").compute(), whole)


def test_one_slice_of_a_full_scan_fits_the_budget(tmp_path):
    counts = dp.from_array(np.broadcast_to(np.float32(1), (1801, 2160, 2560)))
    clean = tomo.minus_log(tomo.retrieve_phase(counts, DELTA_BETA, **GEOMETRY))
    image = tomo.reconstruct(clean, 1280, angles=np.linspace(0, 180, 1801))[1000]
    with dask.config.set({"daskproc.memory": "1GiB"}):
        plan = dp.save(image, tmp_path / "slice.h5", compute=False).plan
    assert plan.scratch_bytes < 100 << 20


def test_holes_stay_and_harm_no_neighbour():
    image = np.ma.masked_array(np.full((20, 30), 0.5))
    image[3, 4], image[10, 10] = np.nan, 1e9
    image[10, 10] = np.ma.masked
    found = tomo.retrieve_phase(image, DELTA_BETA, **GEOMETRY)
    assert np.argwhere(found.mask).tolist() == [[10, 10]]
    assert np.allclose(found.filled(0.5), image.filled(0.5), equal_nan=True)


def scan_with(path, **fields):
    counts = (30000 * ball()[1]).round()
    with h5py.File(path, "w") as file:
        images = lay_out(file, np.array([1, 0, 0]), np.array([0, 0, 90.0]), counts.shape, {})
        images[...] = [np.full(counts.shape, 30000), counts, counts]
        for name, (value, units) in fields.items():
            file[f"entry/{name}"] = value
            file[f"entry/{name}"].attrs.update({"units": units} if units else {})
    return tomo.normalize(tomo.open_scan(path))


PIXELS = {f"instrument/detector/{axis}_pixel_size": (0.001, "mm") for axis in "xy"}


@pytest.mark.parametrize(
    "fields",
    [
        {
            "instrument/beam/incident_energy": (25, "keV"),
            "instrument/detector/distance": (50, "mm"),
        },
        {
            "instrument/monochromator/energy": ([25000, 25001, 25000], "eV"),
            "sample/propagation_distance": (0.05, "m"),
            "instrument/detector/distance": (2, "m"),
        },
        {
            "beam/incident_wavelength": (WAVELENGTH * 1e10, "Angstrom"),
            "instrument/detector/distance": (5, "cm"),
        },
    ],
)
def test_the_file_gives_the_geometry_also_after_saving_and_binning(fields, tmp_path):
    data = scan_with(tmp_path / "scan.nxs", **PIXELS, **fields)
    data = dp.open(dp.save(data, tmp_path / "clean.nxs"))
    assert np.abs(tomo.retrieve_phase(data, DELTA_BETA)[0].compute() - ball()[0]).max() < 3e-4
    binned = data.bin(y=2)
    wanted = by_numpy(binned[0].compute(), (100, 100), row_spacing=2)
    assert np.allclose(tomo.retrieve_phase(binned, DELTA_BETA)[0].compute(), wanted, atol=1e-5)


def test_a_missing_quantity_is_never_guessed(tmp_path):
    fields = {"instrument/source/energy": (3, "keV"), "instrument/detector/distance": (50, None)}
    data = scan_with(tmp_path / "scan.nxs", **fields)
    with pytest.raises(dp.DaskprocError, match="needs energy and distance and pixel_size"):
        tomo.retrieve_phase(data, DELTA_BETA)


@pytest.mark.parametrize(
    "wrong",
    [{"energy": 25000}, {"distance": -1}, {"pixel_size": 0.65}, {"padding": -1}, {"pad_mode": "x"}],
)
def test_what_cannot_be_meant(wrong):
    with pytest.raises(dp.DaskprocError, match=next(iter(wrong))):
        tomo.retrieve_phase(np.ones((4, 4)), DELTA_BETA, **GEOMETRY | wrong)


def test_each_step_knows_transmissions_from_attenuations(phantom):
    scan = tomo.open_scan(phantom)
    clean = tomo.undistort(tomo.normalize(scan), [1.0], center=(20, 12))
    clean = tomo.retrieve_phase(clean, DELTA_BETA, **GEOMETRY)
    with pytest.raises(dp.DaskprocError, match="holds transmissions"):
        tomo.reconstruct(clean, 19.5)
    attenuations = tomo.minus_log(clean)
    assert np.allclose(attenuations.compute(), -np.log(clean.compute()))
    for data in (attenuations, tomo.normalize(scan, minus_log=True)):
        with pytest.raises(dp.DaskprocError, match="holds attenuations"):
            tomo.minus_log(data)
        with pytest.raises(dp.DaskprocError, match="holds attenuations"):
            tomo.retrieve_phase(data, DELTA_BETA, **GEOMETRY)
    # xarray keeps attributes through a logarithm.
    assert tomo.reconstruct(-np.log(clean.to_xarray()), 19.5).shape == (24, 40, 40)
