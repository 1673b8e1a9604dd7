"""Virtual datasets give what h5py gives, except that a missing source is an error."""

import os

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import daskproc as dp
from daskproc.errors import ReadError
from daskproc.readers.hdf5 import store
from tests.readers.build import LOST, STACK, write
from tests.readers.test_hdf5_values import boxes, sample
from tests.support import examples


def virtual(path, shape, dtype, *mappings):
    """Each mapping is (place, file, the source's shape)."""
    layout = h5py.VirtualLayout(shape, dtype)
    for place, file, source_shape in mappings:
        layout[place] = h5py.VirtualSource(file, "x", source_shape)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout)
    return path


@pytest.fixture(params=["plain", "reshaped"])
def halves(request, tmp_path):
    """STACK from two files. Only h5py can read sources that have another shape."""
    shape = (3, 4, 5) if request.param == "plain" else (12, 5)
    write(tmp_path / "one.h5", {"x": STACK[:3].reshape(shape)})
    write(tmp_path / "two.h5", {"x": STACK[3:].reshape(shape)})
    parts = (slice(3), "one.h5", shape), (slice(3, 6), "two.h5", shape)
    return virtual(tmp_path / "v.h5", STACK.shape, "u2", *parts)


@examples(80)
@given(st.data())
def test_any_plain_mosaic_equals_h5py(tmp_path_factory, no_h5py_reads, data):
    folder, draw = tmp_path_factory.mktemp("mosaic"), data.draw
    shape = tuple(draw(st.lists(st.integers(1, 9), min_size=1, max_size=3)))
    layout = h5py.VirtualLayout(shape, "i4")
    for number in range(draw(st.integers(1, 3))):
        place = draw(boxes(shape))
        sides = np.empty(shape)[place].shape
        step, extra = draw(st.integers(1, 2)), (0,) * draw(st.integers(0, 1))
        whole = (2,) * len(extra) + tuple(1 + step * side for side in sides)
        with h5py.File(folder / f"{number}.h5", "w") as file:
            values = sample(whole, draw(st.sampled_from(["i4", ">i4", "u2"])), number)
            file.create_dataset("x", data=values, compression=draw(st.sampled_from([None, 1])))
        source = h5py.VirtualSource(f"{number}.h5", "x", whole)
        layout[place] = source[(*extra, *[slice(1, None, step)] * len(sides))]
    with h5py.File(folder / "v.h5", "w") as file:
        file.create_virtual_dataset("x", layout, fillvalue=-7)
    with h5py.File(folder / "v.h5") as file:
        expected = file["x"][()]
    ours, box = dp.open(folder / "v.h5"), draw(boxes(shape))
    assert_array_equal(ours.compute(), expected, strict=True)
    assert_array_equal(ours[box].compute(), expected[box])


def test_sources_are_found_from_any_working_folder(halves, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    write("two.h5", {"x": STACK[:3]})
    assert_array_equal(dp.open(halves).compute(), STACK)


@pytest.mark.parametrize(
    ("tree", "cause"),
    [
        (None, r"two\.h5 is missing"),
        ({"y": STACK}, "has no x"),
        ({"x": LOST}, r"lost\.h5 is missing"),
        ({"x": STACK[:2]}, "shape"),
    ],
)
def test_a_missing_source_is_named(halves, tree, cause):
    (halves.parent / "two.h5").unlink()
    if tree:
        write(halves.parent / "two.h5", tree)
    with pytest.raises(ReadError, match=rf"v\.h5 needs x in two\.h5, but .*{cause}"):
        dp.open(halves)
    outer = virtual(halves.parent / "outer.h5", STACK.shape, "u2", (..., "v.h5", STACK.shape))
    with pytest.raises(ReadError, match=r"two\.h5"):
        dp.open(outer)


@pytest.mark.parametrize("is_other_process", [False, True])
def test_a_source_lost_after_opening_is_named(halves, is_other_process):
    data = dp.open(halves)
    (halves.parent / "two.h5").unlink()
    if is_other_process:
        store.Hdf5Store._mosaic.cache_clear()
    with pytest.raises(ReadError, match=r"two\.h5"):
        data.compute()


def test_a_dataset_that_is_its_own_source(tmp_path):
    with pytest.raises(ReadError, match="its own source"):
        dp.open(virtual(tmp_path / "v.h5", (3,), "u2", (..., ".", (3,))))


def test_a_gap_in_numbered_sources_does_not_shorten_the_data(tmp_path):
    for number, frame in enumerate(STACK):
        write(tmp_path / f"{number}.h5", {"x": frame})
    space = h5py.h5s.create_simple((0, 4, 5), (h5py.h5s.UNLIMITED, 4, 5))
    space.select_hyperslab((0, 0, 0), (h5py.h5s.UNLIMITED, 1, 1), block=(1, 4, 5))
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_virtual(space, b"%b.h5", b"x", h5py.h5s.create_simple((4, 5)))
    with h5py.File(tmp_path / "v.h5", "w") as file:
        h5py.h5d.create(file.id, b"x", h5py.h5t.STD_U16LE, space, dcpl=creation)
    assert_array_equal(dp.open(tmp_path / "v.h5").compute(), STACK)
    (tmp_path / "3.h5").unlink()
    with pytest.raises(ReadError, match=r"3\.h5 is missing"):
        dp.open(tmp_path / "v.h5")


def test_more_sources_than_the_process_may_open(tmp_path):
    resource = pytest.importorskip("resource", reason="Windows has no limits to set")
    count = max(map(int, os.listdir("/dev/fd"))) + 120
    for number in range(count):
        write(tmp_path / f"{number}.h5", {"x": np.full((2, 3), number)})
    parts = [(number, f"{number}.h5", (2, 3)) for number in range(count)]
    plain = virtual(tmp_path / "plain.h5", (count, 2, 3), "f8", *parts)
    reshaped = virtual(tmp_path / "reshaped.h5", (count, 6), "i8", *parts)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (count, limits[1]))
    try:
        assert_array_equal(dp.open(plain).compute()[:, 0, 0], range(count))
        with pytest.raises(ReadError, match="ulimit -n"):
            dp.open(reshaped).compute()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
