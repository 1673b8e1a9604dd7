import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import daskproc as dp
from daskproc.errors import ReadError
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
        ("1.tif 2.tif 3.tif 5.tif 6.tif", r"gap.*5\.tif follows 3\.tif"),
        ("a_0.tif a_1.tif a_3.tif", "gap"),
        ("a_0.tif a_1.tif a_180deg.tif", "several series"),
        ("a_0.tif a_1.tif a_1_dark.tif", "several series"),
        ("dark.tif flat.tif sample.tif", "several series"),
        ("s1_0.tif s1_1.tif s2_0.tif s2_1.tif", "may be several series"),
        ("v1.8.tif v1.9.tif v1.10.tif", "unclear"),
        ("a_1.tif a_01.tif", "may be several series"),
    ],
)
@pytest.mark.parametrize("glob", ["", "*.tif"])
def test_what_is_not_one_series_opens_only_as_a_list(tmp_path, names, message, glob):
    with pytest.raises(ReadError, match=message):
        dp.open(series(tmp_path, names) / glob)
    listed = [tmp_path / name for name in names.split()]
    assert_array_equal(dp.open(listed[::-1]), STACK[: len(listed)][::-1])


@pytest.mark.parametrize(
    "names",
    [
        "at_0.25.tif at_0.5.tif at_1.tif",
        "at_-2.tif at_-1.tif at_0.tif",
        "c1_-20.tif c1_-10.tif c1_+00.tif c1_+10.tif",
        "c-1.5.tif c+0.0.tif c+1.5.tif",
        "scan-8.tif scan-9.tif scan-10.tif",
        "a_0.tif a_2.tif a_4.tif",
        "90deg_1.tif 0deg_2.tif 45deg_3.tif",
    ],
)
def test_files_are_in_the_order_that_their_names_mean(tmp_path, names):
    assert_array_equal(dp.open(series(tmp_path, names)), STACK[: len(names.split())])


def test_a_glob_may_leave_out_files(tmp_path):
    series(tmp_path, "0.tif 1.tif 2.tif 3.tif 4.tif")
    assert_array_equal(dp.open(tmp_path / "[0124].tif"), STACK[[0, 1, 2, 4]])


@pytest.mark.parametrize("compression", ["lzw", "zlib", "zstd", "packbits", "jpeg", "jpeg2000"])
@pytest.mark.parametrize("storage", [{"rowsperstrip": 16}, {"tile": (16, 32)}])
@pytest.mark.parametrize("colour", [(), (3,)])
def test_parts_of_compressed_pages_equal_tifffiles(tmp_path, compression, storage, colour):
    values = np.random.default_rng(0).integers(0, 255, (2, 50, 70, *colour), "u1")
    kind = "rgb" if colour else "minisblack"
    tifffile.imwrite(
        tmp_path / "a.tif", values, compression=compression, photometric=kind, **storage
    )
    data, wanted = dp.open(tmp_path / "a.tif"), tifffile.imread(tmp_path / "a.tif")
    for index in (np.s_[:], np.s_[1, 17:49:3, 33:], np.s_[:, 49, 5:40:7]):
        assert_array_equal(data[index], wanted[index])


def test_series_axes_and_previews_are_tifffiles(tmp_path):
    stacks = np.arange(2 * 3 * 2 * 4 * 5, dtype="u2").reshape(2, 3, 2, 4, 5)
    options = {"photometric": "minisblack", "metadata": {"axes": "ZCYX"}}
    (folder := tmp_path / "times").mkdir()
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for time, stack in enumerate(stacks):
            file.write(stack, **options)
            tifffile.imwrite(folder / f"t{time}.ome.tif", stack, **options)
        file.write(stacks[0, 0, 0, ::2, ::2])
    for data in map(dp.open, (folder, tmp_path / "a.ome.tif")):
        assert data.dims[1:] == ("z", "c", "y", "x")
        assert_array_equal(data, stacks)
    text = "ImageJ=1.53t\nimages=6\nchannels=2\nslices=3\nhyperstack=true\norder=zct\n"
    write(tmp_path / "b.tif", STACK, description=text, metadata=None)
    assert dp.open(tmp_path / "b.tif").dims == ("c", "z", "y", "x")


def test_images_that_differ_are_chosen_by_number(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(STACK[0])
        file.write(STACK[1].astype("f4"))
    with pytest.raises(ReadError, match=r"candidates are: 0 .*, 1 "):
        dp.open(tmp_path / "a.tif")
    assert_array_equal(dp.open(tmp_path / "a.tif", "1"), STACK[1])


def test_one_file_of_an_ome_set_is_the_whole_image(tmp_path):
    ids = [f"urn:uuid:{z}" for z in range(3)]
    places = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="z{z}.tif">{file_id}</UUID></TiffData>'
        for z, file_id in enumerate(ids)
    )
    pixels = (
        'DimensionOrder="XYZCT" Type="uint16" SizeX="5" SizeY="4" SizeZ="3" SizeC="1" SizeT="1"'
    )
    for z, file_id in enumerate(ids):
        xml = f'<OME UUID="{file_id}"><Image><Pixels {pixels}>{places}</Pixels></Image></OME>'
        write(tmp_path / f"z{z}.tif", STACK[z], description=xml, metadata=None)
    assert_array_equal(dp.open(tmp_path / "z1.tif"), STACK[:3])
    assert_array_equal(dp.open(tmp_path), STACK[:3])
    (tmp_path / "z2.tif").unlink()
    with pytest.raises(ReadError, match="plane 2 is missing"):
        dp.open(tmp_path / "z0.tif")


@pytest.mark.parametrize(
    ("odd", "message"),
    [(STACK[0].T, r"\(5, 4\)"), (STACK[0].astype("i2"), "int16"), (STACK[:2], "2 pages")],
)
def test_an_odd_file_in_a_stack_is_named(tmp_path, odd, message):
    series(tmp_path, "0.tif 1.tif 2.tif 3.tif")
    write(tmp_path / "2.tif", odd)
    data = dp.open(tmp_path)
    assert_array_equal(data[:2].compute(), STACK[:2])
    with pytest.raises(ReadError, match=rf"2\.tif.*{message}"):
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
    with pytest.raises(FileNotFoundError, match="matches no file"):
        dp.open(tmp_path / "*.tif")


def test_bits_and_floats(tmp_path):
    for values in (STACK % 3 == 0, STACK.astype(np.float16)):
        path = write(tmp_path / f"{values.dtype}.tif", values)
        assert_array_equal(dp.open(path).compute(), values, strict=True)
