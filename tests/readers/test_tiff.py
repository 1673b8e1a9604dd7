import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import daskproc as dp
from daskproc.errors import DaskprocWarning, ReadError
from tests.readers.build import STACK
from tests.readers.test_hdf5_values import sample


def write(path, values, **options):
    path.parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, values, **{"photometric": "minisblack", **options})
    return path


def series(folder, names):
    for name, image in zip(names.split(), STACK, strict=False):
        write(folder / name, image)
    return folder


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metadata": None},
        {"byteorder": ">"},
        {"bigtiff": True, "rowsperstrip": 3},
        {"compression": "zlib", "predictor": True},
        {"tile": (16, 16)},
        {"imagej": True},
        {"imagej": True, "truncate": True},
        {"ome": True},
    ],
    ids=str,
)
def test_a_multi_page_file(tmp_path, options):
    values = sample((5, 20, 33), "u2")
    data = dp.open(write(tmp_path / "a.tif", values, **options))
    assert_array_equal(data.compute(), values, strict=True)
    assert_array_equal(data[1::2, 7, 3::4].compute(), values[1::2, 7, 3::4])


@pytest.mark.parametrize("options", [{"imagej": True}, {"ome": True}])
def test_named_axes_over_the_pages(tmp_path, options):
    values = STACK.reshape(2, 3, 4, 5)
    data = dp.open(write(tmp_path / "a.tif", values, metadata={"axes": "TZYX"}, **options))
    assert data.dims == ("t", "z", "y", "x")
    assert_array_equal(data[1, 1:].compute(), values[1, 1:])


def test_colour_samples_are_an_axis(tmp_path):
    values = sample((2, 4, 5, 3), "u1")
    data = dp.open(write(tmp_path / "a.tif", values, photometric="rgb"))
    assert data.dims[1:] == ("y", "x", "sample")
    assert_array_equal(data.compute(), values)
    assert_array_equal(data.frames("projection")[0], values[0, :, :, 0])


@pytest.mark.parametrize("pattern", ["", "*.tif*", "IMG_*", "../r?w/img*"])
def test_natural_order_in_any_letter_case(tmp_path, pattern):
    folder = series(tmp_path / "raw", "img_8.tif IMG_9.TIF img_10.tiff Img_011.Tiff img_12.tif")
    (folder / "._img_8.tif").write_text("from macOS")
    (folder / "img_notes.txt").write_text("notes")
    assert_array_equal(dp.open(folder / pattern).compute(), STACK[:5])


def test_a_folder_of_multi_page_files(tmp_path):
    write(tmp_path / "a_9.tif", STACK[:4])
    write(tmp_path / "a_10.tif", STACK[4:])
    assert_array_equal(dp.open(tmp_path)[3:].compute(), STACK[3:])


def test_flats_in_the_folder_are_not_taken_for_frames(tmp_path):
    series(tmp_path, "tomo_1.tif tomo_2.tif flat_1.tif")
    with pytest.raises(ReadError, match=r"several series.*flat_\* \(1\), tomo_\* \(2\)"):
        dp.open(tmp_path)
    assert dp.open(tmp_path / "tomo_*").shape == (2, 4, 5)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("1.tif 2.tif 3.tif 5.tif 6.tif", r"5\.tif follows 3\.tif"),
        ("at_0.25.tif at_0.5.tif at_1.tif", "decimal points"),
        ("at_-2.tif at_-1.tif", "signs"),
    ],
)
def test_a_doubtful_order_is_pointed_out(tmp_path, names, message):
    with pytest.warns(DaskprocWarning, match=message):
        dp.open(series(tmp_path, names))


@pytest.mark.parametrize(
    ("odd", "message"),
    [(STACK[0].T, r"\(5, 4\)"), (STACK[0].astype("i2"), "int16"), (STACK[:2], "2 pages")],
)
def test_an_odd_file_in_a_stack_is_named(tmp_path, odd, message):
    series(tmp_path, "0.tif 1.tif 2.tif 3.tif")
    write(tmp_path / "2.tif", odd)
    data = dp.open(tmp_path)
    assert_array_equal(data[:2].compute(), STACK[:2])
    with pytest.raises(ReadError, match=rf"2\.tif .*{message}"):
        data.compute()


def test_thumbnails_are_not_frames(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for image in STACK:
            tiff.write(image, metadata=None)
            tiff.write(image[::2, ::2], subfiletype=1, metadata=None)
    assert_array_equal(dp.open(tmp_path / "a.tif").compute(), STACK)


def test_a_corrupt_page(tmp_path):
    path = write(tmp_path / "a.tif", STACK, compression="zlib")
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        file.seek(tiff.pages[3].dataoffsets[0] + 9)
        file.write(b"damage")
    with pytest.raises(ReadError, match=r"cannot read .*a\.tif"):
        dp.open(path).compute()


def test_a_glob_that_matches_nothing(tmp_path):
    with pytest.raises(FileNotFoundError, match="matches no TIFF file"):
        dp.open(tmp_path / "*.tif")


def test_bits_and_floats(tmp_path):
    for values in (STACK % 3 == 0, STACK.astype(np.float16)):
        path = write(tmp_path / f"{values.dtype}.tif", values)
        assert_array_equal(dp.open(path).compute(), values, strict=True)
