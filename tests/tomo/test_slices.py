"""The values of slices: at every size, against sums and phantoms, and within the planned memory."""

import tracemalloc

import dask
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from skimage.transform import iradon

import daskproc as dp
from daskproc import tomo
from tests.tomo.test_reconstruct import HALF_TURN, assert_shows_discs, sinogram, stack

# (row, column, radius, attenuation), in widths of the detector.
DISCS = np.array([(0, 0, 0.45, 1), (-0.2, 0.1, 0.06, 3), (0.15, 0.3, 0.04, 5)])


def wide_sinogram(degrees, center, width):
    return sinogram(degrees, center, width, DISCS * [width, width, width, 1 / width])


def summed_directly(projections, degrees, center, size):
    """Filtered back-projection by its definition, with band-limited interpolation."""
    offsets = np.arange(size) - size // 2
    image = np.zeros((size, size))
    for projection, angle in zip(projections, np.radians(degrees), strict=True):
        rays = center + offsets * np.cos(angle) - offsets[:, None] * np.sin(angle)
        distances = rays[..., None] - np.arange(len(projection))
        image += (np.sinc(distances) / 2 - np.sinc(distances / 2) ** 2 / 4) @ projection
    inside = np.hypot(offsets, offsets[:, None]) <= size // 2
    return image * inside * np.pi / len(degrees)


@pytest.mark.parametrize("seed", range(12))
def test_a_slice_is_the_direct_sum(seed):
    rng = np.random.default_rng(seed)
    count, width = rng.integers(20, 70), rng.integers(24, 48)
    size, center = [1, 2, 3, *rng.integers(4, 60, 9)][seed], rng.uniform(0.4, 0.6) * width
    degrees = rng.permutation(np.arange(count) * 180 / count) + rng.uniform(-400, 400)
    projections = rng.random((count, width)) * np.hanning(width)
    projections = (projections[:, 1:] + projections[:, :-1]) * np.hanning(width - 1)
    wanted = summed_directly(projections, degrees, center, size)
    image = tomo.reconstruct(projections, center, angles=degrees, size=size)
    assert abs(image - wanted).max() < 0.01 * abs(wanted).max()


@pytest.mark.parametrize(
    "width", [1695, 2048, 2560, 4097, pytest.param(8192, marks=pytest.mark.thorough)]
)
def test_wide_detectors_show_the_phantom(width):
    degrees, center = np.arange(600) * 0.3, width / 2 + 10.25
    image = tomo.reconstruct(wide_sinogram(degrees, center, width), center, angles=degrees) * width
    assert image.shape == (width, width)
    offsets = (np.arange(width) - width // 2) / width
    for row, column, radius, attenuation in DISCS[1:]:
        rows, columns = (np.flatnonzero(abs(offsets - at) < 1.2 * radius) for at in (row, column))
        patch = image[np.ix_(rows, columns)] - 1
        distances = np.hypot(offsets[rows, None] - row, offsets[columns] - column)
        assert patch[distances < 0.8 * radius].mean() == pytest.approx(attenuation, rel=0.003)
        disc = patch > attenuation / 2
        found = np.average(rows, weights=disc.sum(1)), np.average(columns, weights=disc.sum(0))
        assert found == pytest.approx(np.array([row, column]) * width + width // 2, abs=0.1)


@pytest.mark.parametrize("width", [1801, 2048])
def test_wide_slices_are_scikit_images(width):
    degrees = np.arange(24) * 7.5
    # Smooth edges, since scikit-image interpolates in straight lines.
    given = gaussian_filter1d(wide_sinogram(degrees, width // 2, width), 4)
    ours = tomo.reconstruct(given, width // 2, angles=degrees, filter="cosine")
    theirs = iradon(given.T, degrees, filter_name="cosine")
    assert np.std(ours - theirs) < 0.005 * np.std(theirs)


def test_slices_do_not_depend_on_their_neighbours_or_the_budget():
    values = np.random.default_rng(0).random((240, 11, 75), "f4")
    alone = np.stack([tomo.reconstruct(values[:, n], 40.5, angles=HALF_TURN) for n in range(11)])
    for memory, workers in [("1GiB", 1), ("8MiB", 2)]:
        with dask.config.set({"daskproc.memory": memory, "num_workers": workers}):
            volume = tomo.reconstruct(dp.from_array(values), 40.5, angles=HALF_TURN)
            assert volume.compute().tobytes() == alone.tobytes()
            assert np.array_equal(volume[3:, 5, ::2].compute(), alone[3:, 5, ::2])


@pytest.mark.parametrize(
    ("step", "shape"),
    [
        (lambda data, angles: tomo.reconstruct(data, 1280, angles=angles), (1801, 2, 2560)),
        (lambda data, angles: tomo.reconstruct(data, 0, angles=angles, size=1500), (40, 2, 90)),
        (lambda data, angles: tomo.reconstruct(data, 0, angles=angles, size=8), (33, 3, 9000)),
        (lambda data, angles: tomo.reconstruct(data, 9, angles=angles)[:, 7], (9000, 9, 200)),
        (lambda data, angles: tomo.remove_stripes(data), (1801, 2, 2560)),
        (lambda data, angles: tomo.remove_stripes(data, 301), (50, 3, 900)),
    ],
)
def test_a_step_takes_no_more_memory_than_it_declares(step, shape):
    values = np.random.default_rng(0).random(shape, "f4")
    values[3, :, 5] = np.nan
    result = step(dp.from_array(values), np.linspace(0, 180, shape[0]))
    source = result._source
    while not source.is_costly:
        source = source.inputs[0]
    box = [range(length) for length in source.shape]
    box[-2] = box[-2] if result.ndim == 3 else range(7, 8)
    blocks = [np.zeros(1)] * (source.ndim == 4) + [values.swapaxes(0, 1)]
    source.apply(box, *blocks)  # loads the kernels
    tracemalloc.start()
    made = source.apply(box, *blocks)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak <= made.nbytes + made.size * source.spare_bytes + source.fixed_bytes


@pytest.mark.parametrize(("center", "size"), [(20.5, 214), (105, 212), (63, 128)])
def test_a_whole_turn_gets_a_size_that_holds_its_sample(center, size):
    degrees = np.arange(0, 360, 0.5)
    radius = max(center, 127 - center) - 4
    image = tomo.reconstruct(stack(degrees, center, discs=[(0, 0, radius, 0.01)]), center)[0]
    assert image.shape == (size, size)
    assert image.compute().sum() == pytest.approx(0.01 * np.pi * radius**2, rel=0.01)


def test_a_whole_turn_finds_its_centre_for_its_size():
    degrees = np.arange(360.0)
    volume = tomo.reconstruct(stack(degrees, 50), filter="hann")
    assert volume.shape == (3, 156, 156)
    assert_shows_discs(volume[1].compute())
    assert tomo.reconstruct(stack(degrees, 50), [50, 40]).shape == (2, 3, 176, 176)
    assert tomo.reconstruct(stack(HALF_TURN, 50)).shape == (3, 128, 128)


def test_sizes_past_the_limit_or_the_budget_are_refused(tmp_path):
    data = stack(HALF_TURN, 64)
    with pytest.raises(dp.DaskprocError, match="100000 pixels, but the limit is 16384"):
        tomo.reconstruct(data, 64, size=10**5)
    with pytest.raises(dp.DaskprocError, match="16385 columns, but the limit is 16384"):
        tomo.reconstruct(np.zeros((2, 16385)), 64, angles=[0, 90], size=10)
    volume = tomo.reconstruct(data, 64, size=16000)
    with dask.config.set({"daskproc.memory": "256MiB"}):
        with pytest.raises(dp.DaskprocError, match="budget"):
            dp.save(volume, tmp_path / "volume.nxs")
        with pytest.raises(dp.DaskprocError, match="budget"):
            volume[0, 0].compute()
