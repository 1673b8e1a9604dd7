import tracemalloc

import numpy as np
import pytest

import daskproc as dp
from benchmarks.center import error_of
from benchmarks.center_phantoms import air, discs, phantom, textures
from daskproc import tomo
from daskproc.tomo.center import lazy_center
from daskproc.tomo.matching import sinogram_center
from tests.tomo.test_reconstruct import ANGLE_SETS, HALF_TURN, sinogram, stack


@pytest.mark.parametrize(
    "degrees",
    [
        *ANGLE_SETS,
        np.arange(0, 185, 0.7),
        (HALF_TURN + 270) % 360,
        np.arange(0, 720, 2.0),
        np.arange(30) * 6.0,
    ],
)
@pytest.mark.parametrize("center", [64, 57.25])
def test_any_angles(degrees, center):
    assert tomo.find_center(stack(degrees, center)) == pytest.approx(center, abs=0.25)


@pytest.mark.parametrize("center", [9.5, 118])
def test_a_whole_turn_with_a_small_overlap(center):
    assert tomo.find_center(stack(np.arange(360.0), center)) == pytest.approx(center, abs=0.25)


def test_a_sample_far_in_front_of_the_axis_moves_across_the_seam():
    degrees = np.arange(60) * 3.0
    given = sinogram(degrees, 140, 256, [(80, 0, 20, 0.02), (90, 8, 5, 0.05)])
    assert sinogram_center(given, degrees) == pytest.approx(140, abs=0.5)


@pytest.mark.parametrize(("family", "count"), [(discs, 40), (textures, 10)])
def test_phantoms_with_defects_get_the_right_centre_or_none(family, count):
    errors = np.array([error_of(phantom(seed, family, (128, 200))) for seed in range(count)])
    assert np.nanmax(errors) <= 1
    assert np.isfinite(errors).mean() >= 0.8


def test_air_has_no_centre():
    assert np.isnan([error_of(phantom(seed, air, (128, 200))) for seed in range(15)]).all()


@pytest.mark.parametrize("seed", [20041, 20102, 20126, 20232])
def test_stripes_side_by_side_are_no_sample(seed):
    assert np.isnan(error_of(phantom(seed, air)))


def test_a_stuck_column_in_a_drifting_beam_is_no_axis():
    given = np.random.default_rng(0).normal(0, 0.002, (240, 128)) + HALF_TURN[:, None] / 2000
    given[:, 40] = 0
    with pytest.raises(dp.DaskprocError, match="stands out"):
        tomo.find_center(given, angles=HALF_TURN)


def test_a_thin_sample_near_the_axis_is_no_stripe():
    given = sinogram(HALF_TURN, 80, discs=[(4, 1, 2.5, 0.2), (2, -3, 2, 0.1)])
    assert tomo.find_center(given, angles=HALF_TURN) == pytest.approx(80, abs=0.5)


def test_other_rows_are_tried_unless_one_is_named():
    data = stack(HALF_TURN, 70, rows=40) * (np.arange(40) < 8)[:, None]
    data = data + np.random.default_rng(0).normal(0, 0.01, data.shape)
    assert tomo.find_center(data) == pytest.approx(70, abs=0.25)
    with pytest.raises(dp.DaskprocError, match="only air"):
        tomo.find_center(data, row=20)


@pytest.mark.parametrize("degrees", [np.arange(60) * 3.0, np.arange(120) * 3.0])
def test_lost_projections_and_masked_columns_are_left_out(degrees):
    given = np.ma.masked_array(sinogram(degrees, 70, discs=[(30, 0, 20, 0.02), (35, 8, 5, 0.05)]))
    given[0], given[:, 60:62] = np.nan, 1e9
    given[:, 60:62] = np.ma.masked
    assert tomo.find_center(given, angles=degrees) == pytest.approx(70, abs=0.5)


@pytest.mark.parametrize("degrees", [HALF_TURN, np.linspace(0, 360, 700)])
def test_the_declared_memory_is_enough(degrees):
    data = stack(degrees, 500, width=1024)
    tomo.find_center(stack(degrees, 64))  # which imports what it needs
    (source,) = lazy_center(data)._source.inputs
    blocks = [np.asarray(dp.Data(given, data.dims)) for given in source.inputs]
    tracemalloc.start()
    assert source.apply((), *blocks) == pytest.approx(500, abs=0.25)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= source.fixed_bytes


def test_the_tooth(shared):
    clean = tomo.normalize(tomo.open_scan(shared / "data/aps_tooth/tooth.h5"), minus_log=True)
    center = tomo.find_center(clean)
    assert center == pytest.approx(295, abs=1)
    # The streaks of a wrong centre dip below zero.
    trials = tomo.reconstruct(clean, [center, center - 0.75, center + 0.75], filter="hann")
    assert np.square(np.minimum(trials.compute(), 0)).sum(axis=(1, 2, 3)).argmin() == 0
    with pytest.raises(dp.DaskprocError, match="limit"):
        tomo.find_center(clean, search=(305, 340))


def test_savus_scan(shared):
    folder = shared / "data/savu_tiff"
    (flat,), (dark,) = (list(folder.rglob(f"*{kind}*.tif*")) for kind in ("flat", "dark"))
    scan = tomo.open_scan(folder / "tiffs", flat, dark, angles=np.linspace(0, 180, 91))
    assert 85.5 <= tomo.find_center(tomo.normalize(scan, minus_log=True)) <= 86


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: tomo.find_center(d[:100]), "half turn"),
        (lambda d: tomo.find_center(d[::60]), "at least 6 angles"),
        (lambda d: tomo.find_center(d * 0), "stands out"),
        (lambda d: tomo.find_center(d * np.nan), "not finite"),
        (lambda d: tomo.find_center(d[..., :8]), "too few"),
        (lambda d: tomo.find_center(d[..., 70:]), "stands out"),
        (lambda d: tomo.find_center(d, search=(66, 90)), "at column 64, beyond the limits"),
        (lambda d: tomo.find_center(d, row=3), "outside the 3 rows"),
    ],
)
def test_what_is_refused(call, message):
    with pytest.raises(dp.DaskprocError, match=message):
        call(stack(HALF_TURN, 64))


@pytest.mark.parametrize(
    ("degrees", "unit", "factor"),
    [
        (np.arange(360) * 2.0, "radians", np.pi / 180),
        (np.arange(0, 360 * 40, 7.2), "rad", np.pi / 180),
        (np.arange(300) * 137.50776, "rad", np.pi / 180),
        (HALF_TURN, "mdeg", 1000),
    ],
)
def test_angles_whose_unit_cannot_be_told_need_one(degrees, unit, factor):
    given = sinogram(degrees, 60)
    with pytest.raises(dp.DaskprocError, match="have no unit"):
        tomo.find_center(given, angles=degrees * factor)
    assert tomo.find_center(given, angles=(degrees * factor, unit)) == pytest.approx(60, abs=0.25)
