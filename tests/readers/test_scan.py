import h5py
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import daskproc as dp
from daskproc.errors import ArgumentError, DaskprocWarning, ReadError
from tests.readers.build import LOST, STACK, nx, nxtomo, plot
from tests.support import nothing_computed

KEY = [2, 1, 0, 3, 0, 1]


@pytest.mark.parametrize("key", [KEY, np.array(KEY, ">f4"), np.array(KEY)[:, None]])
def test_the_image_key_sorts_frames_and_drops_invalid_ones(h5, key):
    with nothing_computed():
        scan = dp.tomo.open_scan(h5(nxtomo(key)))
    assert_array_equal(scan.projections.compute(), STACK[[2, 4]])
    assert_array_equal(scan.flats.compute(), STACK[[1, 5]])
    assert_array_equal(scan.darks.compute(), STACK[[0]])
    assert scan.projections.dims == ("angle", "y", "x")
    assert scan.projections.coords["angle"].tolist() == [20, 40]


@pytest.mark.parametrize("is_linked", [True, False])
@pytest.mark.parametrize(
    ("key", "message"),
    [(KEY[:5], r"shape \(5,\).* 6 frames"), ([0.5] * 6, "holds 0.5"), (LOST, "broken link")],
)
def test_a_faulty_key_never_makes_all_frames_projections(h5, key, message, is_linked):
    tree = nxtomo(key)
    if not is_linked:
        tree["entry"]["data"] = plot()
    with pytest.raises(ReadError, match=message):
        dp.tomo.open_scan(h5(tree))
    with pytest.warns(DaskprocWarning, match=message):
        assert dp.open(h5(tree)).shape == STACK.shape


def test_alignment_frames_are_not_projections(h5):
    path = h5({"p": plot(image_key=[2, 1, 0, 0, 0, 0], image_key_control=[2, 1, 0, 0, -1, -1])})
    assert_array_equal(dp.tomo.open_scan(path).projections.compute(), STACK[2:4])


def test_each_detector_has_its_own_key(h5):
    entry = nx("entry", a=plot(image_key=KEY), b=plot(STACK + 1, image_key=[0] * 6), c=plot())
    path = h5({"entry": entry})
    assert dp.tomo.open_scan(path, dataset="entry/a").projections.shape[0] == 2
    assert dp.tomo.open_scan(path, dataset="entry/b").projections.shape[0] == 6
    with pytest.raises(ReadError, match="disagree"):
        dp.tomo.open_scan(path, dataset="entry/c")


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (1, 2, 0)])
def test_data_exchange_in_any_order_of_axes(h5, order):
    axes = ":".join(("theta", "y", "x")[axis] for axis in order)
    group = {"theta": np.arange(6.0), "data": STACK.transpose(order), "data@axes": axes}
    group["data_white"] = STACK[:2].transpose(order)
    group["data_white@axes"] = axes.replace("theta", "theta_white")
    scan = dp.tomo.open_scan(h5({"exchange": group}))
    assert_array_equal(scan.projections.compute(), STACK)
    assert_array_equal(scan.flats.compute(), STACK[:2])
    assert scan.darks.shape == (0, 4, 5)
    assert scan.projections.coords["angle"].tolist() == list(range(6))


def test_flats_from_anywhere(h5, tmp_path):
    path, image = h5(nxtomo(KEY)), STACK[3]
    tifffile.imwrite(tmp_path / "flat.tif", image)
    h5({"one": STACK, "two": image}, "two.h5")
    givens = [
        image,
        dp.from_array(image[None]),
        tmp_path / "flat.tif",
        f"{tmp_path}/two.h5::/two",
        h5(nxtomo([0, 0, 2, 1, 0, 0]), "whole_scan.h5"),
        h5(nxtomo([0], image[None]), "keyed_as_projections.h5"),
        h5({"exchange": {"data": STACK, "data_white": image[None]}}, "exchange.h5"),
    ]
    for given in givens:
        assert_array_equal(dp.tomo.open_scan(path, flats=given).flats.compute(), image[None])


def test_mistakes(h5):
    path = h5(nxtomo(KEY))
    with pytest.raises(ArgumentError, match=r"darks are \(5, 4\), but the images are \(4, 5\)"):
        dp.tomo.open_scan(path, darks=STACK[0].T)
    with pytest.raises(ArgumentError, match="a scan that has no flats"):
        dp.tomo.open_scan(path, flats=h5(nxtomo([2] * 6), "darks.h5"))
    with pytest.raises(ArgumentError, match="a scan has 3 axes"):
        dp.tomo.open_scan(h5({"x": STACK[0]}, "image.h5"))
    with pytest.raises(ReadError, match=r"data_white.*broken link"):
        dp.tomo.open_scan(h5({"exchange": {"data": STACK, "data_white": LOST}}, "lost.h5"))


def test_angles_for_each_projection_or_each_frame(h5, tmp_path):
    path = h5(nxtomo(KEY))
    (tmp_path / "angles.txt").write_text("angle (rad)\n0.5\n1.5\n")
    projections = dp.tomo.open_scan(path, angles=tmp_path / "angles.txt").projections
    assert projections.coords["angle"].tolist() == np.degrees([0.5, 1.5]).tolist()
    assert projections.to_xarray().angle.units == "degrees"
    assert dp.tomo.open_scan(path, angles=range(6)).projections.coords["angle"].tolist() == [2, 4]
    with pytest.raises(ArgumentError, match="3 angles, but the scan has 2 projections among 6"):
        dp.tomo.open_scan(path, angles=[1, 2, 3])


def test_frames_behind_a_virtual_dataset_as_the_esrf_writes_them(h5, tmp_path):
    layout = h5py.VirtualLayout(STACK.shape, STACK.dtype)
    for start, stop in ((0, 1), (1, 2), (2, 6)):
        h5({"data": STACK[start:stop]}, f"{start}.h5")
        layout[start:stop] = h5py.VirtualSource(f"./{start}.h5", "data", (stop - start, 4, 5))
    with h5py.File(h5(nxtomo(KEY)), "r+") as file:
        del file["entry/instrument/detector/data"]
        file.create_virtual_dataset("entry/instrument/detector/data", layout)
    assert_array_equal(dp.tomo.open_scan(tmp_path / "a.h5").flats.compute(), STACK[[1, 5]])


def exchange(**members):
    return {"exchange": {"data": STACK * 0 + 600, "data_white": STACK[:2] * 0 + 1100, **members}}


def test_darks_may_be_absent_or_one_number(h5):
    constant = {"process/acquisition/dark_fields/dark_field_value": [100]}
    for tree, darks, wanted in (({}, None, 6 / 11), ({}, 100, 0.5), (constant, None, 0.5)):
        scan = dp.tomo.open_scan(h5(exchange() | tree), darks=darks)
        np.testing.assert_allclose(dp.tomo.normalize(scan), wanted, 1e-6)


def test_flats_below_the_darks_that_were_given_are_refused(h5):
    with pytest.raises(ArgumentError, match="darker than the darks"):
        dp.tomo.normalize(dp.tomo.open_scan(h5(exchange()), darks=1101)).compute()


@pytest.mark.parametrize(
    "other",
    [exchange(), nxtomo([0] * 6), {"exchange": {"data": STACK, "theta": np.arange(6) * 30}}],
)
def test_another_scans_projections_are_never_darks(h5, other):
    path, other = h5(exchange()), h5(other, "other.h5")
    with pytest.raises(ArgumentError, match="a scan that has no darks"):
        dp.tomo.open_scan(path, darks=other)


def test_angles_come_from_anywhere_in_degrees(h5, tmp_path):
    degrees = np.arange(6) * 30.0
    path = h5(exchange(theta=np.radians(degrees), **{"theta@units": "rad"}) | {"stage": degrees})
    log = (
        f"Jun 02 09:1{n}:00  Image: {n}  Angle: {a}  Counts: 70{n}" for n, a in enumerate(degrees)
    )
    (tmp_path / "log").write_text("\n".join(log))
    table = (f"{n}.tif,{a},0.{n % 2}" for n, a in enumerate(np.radians(degrees)))
    (tmp_path / "table").write_text("\n".join(["file,angle,exposure", ",(rad),(s)", *table]))
    for angles in (None, f"{path}::/stage", tmp_path / "log", tmp_path / "table"):
        found = dp.tomo.open_scan(path, angles=angles).projections.coords["angle"]
        np.testing.assert_allclose(found, degrees)
    (tmp_path / "table").write_text("file,angle,exposure\na.tif,,1\nb.tif,1,1\nc.tif,2,1")
    with pytest.raises(ReadError, match="line 2"):
        dp.tomo.open_scan(path, angles=tmp_path / "table")


def test_a_wrong_count_of_angles_is_an_error_unless_others_are_given(h5):
    path = h5(exchange(theta=np.arange(7.0)))
    with pytest.raises(ReadError, match=r"theta .* 7 angles, but there are 6"):
        dp.tomo.open_scan(path)
    assert len(dp.tomo.open_scan(path, angles=range(6)).projections) == 6


def test_a_temperature_is_no_angle_and_sinograms_keep_their_key(h5):
    key, more = [2, 1, 0, 0, 0, 0], {"heat": np.arange(6.0), "heat@units": "degC"}
    tree = nxtomo(key)
    tree["entry"]["data"] |= {"@axes": ["heat", ".", "."], **more}
    assert dp.tomo.open_scan(h5(tree)).projections.coords["angle"].tolist() == [20, 30, 40, 50]
    tree["entry"]["data"] |= {"@axes": [".", "rotation_angle", "."]}
    detector = tree["entry"]["instrument"]["detector"]
    detector |= {"data": STACK.transpose(1, 0, 2), "image_key_control": [*key[:-1], -1]}
    np.testing.assert_array_equal(dp.tomo.open_scan(h5(tree)).projections, STACK[2:5])
