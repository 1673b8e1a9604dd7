"""A detector's flips and the size of its pixels."""

import numpy as np
import pytest
import yaml
from numpy.testing import assert_array_equal

import daskproc as dp
from daskproc.pipelines.replay import as_pipeline
from tests.readers.build import STACK, nx, nxtomo, write

KEY = [2, 0, 0, 0, 1, 1]
X, Y, Z = np.eye(3, dtype=int)
FLIPPED = {"": np.s_[:], "x": np.s_[..., ::-1], "y": np.s_[:, ::-1], "xy": np.s_[:, ::-1, ::-1]}


def rotations(*turns):
    group = nx("transformations")
    for number, (vector, value, units) in enumerate(turns):
        name = f"turn_{number}"
        group |= {name: value, f"{name}@transformation_type": "rotation"}
        group |= {f"{name}@vector": vector, f"{name}@units": units}
    return {"transformations": group}


def scan_file(path, detector=(), entry=(), key=KEY, values=STACK):
    tree = nxtomo(key, values, **dict(entry))
    tree["entry"]["instrument"]["detector"].update(detector)
    return write(path, tree)


@pytest.mark.parametrize(
    ("detector", "entry", "axes"),
    [
        ({"x_flipped": True, "y_flipped": False}, {}, "x"),
        ({"y_flipped": [1]}, {}, "y"),
        ({"x_flipped": "True", "y_flipped": True}, {}, "xy"),
        ({"x_flipped": "False"}, {}, ""),
        (rotations((Y, 180, "degree"), (X, 0, "degree")), {"@version": 2.0}, "x"),
        (rotations((X, np.pi, "rad")), {}, "y"),
        (rotations((Z, -180, "deg")), {"@NeXus_Coordinate_System": "McStas"}, "xy"),
        (rotations((Z, 180, "degree")), {"@version": 1.4}, "x"),
        (rotations((Y, 180, "degree")), {"@version": 1.3}, "y"),
        (rotations((Y, 180, "degree"), (Y, 180, "degree")), {}, ""),
        (rotations((Y, 180, "degree")) | {"x_flipped": True}, {}, "x"),
    ],
)
@pytest.mark.parametrize("decode", [True, False])
def test_flipped_images_come_the_right_way_round(tmp_path, detector, entry, axes, decode):
    path = scan_file(tmp_path / "scan.nxs", detector, entry)
    scan, upright = dp.tomo.open_scan(path, decode=decode), STACK[FLIPPED[axes]]
    assert_array_equal(scan.projections.compute(), upright[1:4])
    assert_array_equal(scan.flats.compute(), upright[4:])
    assert_array_equal(dp.open(path).compute(), STACK)


def test_a_flip_that_is_neither_true_nor_false_is_an_error(tmp_path):
    with pytest.raises(dp.DaskprocError, match=r"x_flipped.*neither true nor false"):
        dp.tomo.open_scan(scan_file(tmp_path / "scan.nxs", {"x_flipped": "maybe"}))


def test_separate_flats_lie_as_the_projections_do(tmp_path):
    path, stored = scan_file(tmp_path / "scan.nxs", {"x_flipped": True}), STACK[4:]
    upright, own_flats = stored[..., ::-1], dp.tomo.open_scan(path).flats
    np.save(tmp_path / "flats.npy", stored)
    for flats in [
        stored,
        tmp_path / "flats.npy",
        dp.open(path)[4:],
        own_flats,
        dp.open(dp.save(own_flats, tmp_path / "saved.nxs")),
        scan_file(tmp_path / "silent.nxs"),
        scan_file(tmp_path / "flipped.nxs", {"x_flipped": True}),
        scan_file(tmp_path / "upright.nxs", {"x_flipped": False}, values=STACK[..., ::-1]),
    ]:
        assert_array_equal(dp.tomo.open_scan(path, flats).flats.compute(), upright)
    for made in (own_flats.mean(0), dp.median(own_flats, 0), own_flats * 0.5 + own_flats * 0.5):
        assert_array_equal(dp.tomo.open_scan(path, made).flats.mean(0).compute(), upright.mean(0))
    assert_array_equal(dp.tomo.open_scan(tmp_path / "flats.npy", path).flats.compute(), stored)


def test_a_saved_scan_is_not_flipped_again(tmp_path):
    sizes = {"x_pixel_size": 2.0, "x_pixel_size@units": "um"}
    scan = dp.tomo.open_scan(scan_file(tmp_path / "scan.nxs", {"x_flipped": True} | sizes))
    assert scan.projections.coords["pixel_x"].tolist() == [0, 2, 4, 6, 8]
    again = dp.tomo.open_scan(dp.save(scan.projections, tmp_path / "saved.nxs"))
    assert_array_equal(again.projections.compute(), STACK[1:4, :, ::-1])


def test_a_pixel_size_reaches_the_volume_and_is_replayed(tmp_path):
    sizes = {"x_pixel_size": 6.5, "x_pixel_size@units": "mm"}
    path = scan_file(tmp_path / "scan.nxs", sizes)
    scan = dp.tomo.open_scan(path, pixel_size=(0.65, "um"), angles=([0, 1, 2], "rad"))
    volume = dp.tomo.reconstruct(dp.tomo.normalize(scan, minus_log=True), 2)
    pipeline = as_pipeline(volume.history, "again.nxs")
    assert yaml.safe_load(pipeline)["open"]["pixel_size"] == [0.65, "um"]
    (tmp_path / "again.yaml").write_text(pipeline)
    dp.run(tmp_path / "again.yaml", path, tmp_path / "out")
    again = dp.open(*(tmp_path / "out").rglob("again.nxs"))
    assert_array_equal(again.compute(), volume.compute())
    for made in (volume, again):
        assert made.attrs["units"] == "1/um"
        assert [np.diff(made.coords[dim])[0] for dim in made.dims] == pytest.approx([0.65] * 3)


@pytest.mark.parametrize("given", [0.65, (0.65, "s"), (0, "um"), (0.65, 0.65)])
def test_a_pixel_size_needs_a_length(tmp_path, given):
    with pytest.raises(dp.DaskprocError, match="unit of length"):
        dp.tomo.open_scan(scan_file(tmp_path / "scan.nxs"), pixel_size=given)
