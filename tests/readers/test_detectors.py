"""FITS, MRC, EDF and CBF. astropy, mrcfile and fabio write the files, and say what they hold."""

import copy
import zlib

import fabio
import mrcfile
import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from numpy.testing import assert_allclose, assert_array_equal

import daskproc as dp
from daskproc.errors import ReadError
from tests.readers.build import STACK
from tests.servers import serving
from tests.support import cli_here

PARTS = np.s_[...], np.s_[1::2, 1:, ::3]
PILATUS = "# Detector: PILATUS 100K\r\n# Pixel_size 172e-6 m x 172e-6 m\r\n# Start_angle {} deg."


def write_cbf(path, frame, angle=0):
    header = {"_array_data.header_convention": "PILATUS_1.2"}
    header["_array_data.header_contents"] = PILATUS.format(angle)
    fabio.cbfimage.CbfImage(frame.astype("i4"), header).write(str(path))


WRITERS = {
    "fits": fits.writeto,
    "fits.fz": lambda path, values: fits.CompImageHDU(values).writeto(path),
    "mrc": mrcfile.write,
    "edf": lambda path, values: fabio.edfimage.EdfImage(values).write(str(path)),
    "cbf": write_cbf,
    "npy": np.save,
}


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_fits_types(tmp_path, dtype):
    values = STACK.astype(dtype)
    if values.dtype.kind != "f":
        values[0, 0, :2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    fits.writeto(tmp_path / "a.fits", values)
    for part in PARTS:
        assert_array_equal(dp.open(tmp_path / "a.fits")[part], values[part], strict=True)


@pytest.mark.parametrize("kind", [fits.ImageHDU, fits.CompImageHDU])
def test_fits_scales_and_blanks(tmp_path, kind):
    hdu = kind(STACK.astype("i2"), name="SCI")
    hdu.header.update(BSCALE=0.1, BZERO=7, BLANK=8, BUNIT="adu", EXPTIME=30)
    hdu.writeto(tmp_path / "a.fits")
    data, wanted = dp.open(tmp_path / "a.fits"), fits.getdata(tmp_path / "a.fits")
    assert data.attrs == {"EXTNAME": "SCI", "EXPTIME": 30, "units": "adu"}
    assert data.dtype == wanted.dtype
    for part in PARTS:
        assert_array_equal(data[part].filled(np.nan), wanted[part])
    assert_array_equal(dp.open(tmp_path / "a.fits", decode=False), STACK)


def test_fits_extensions(tmp_path):
    images = [fits.ImageHDU(STACK[n], name="SCI", ver=n) for n in (1, 2)]
    table = fits.BinTableHDU(np.zeros(3, [("flux", "f4")]))
    hdus = [fits.PrimaryHDU(), table, *images, fits.ImageHDU(STACK[3], name="ERR")]
    fits.HDUList(hdus).writeto(path := tmp_path / "a.fits")
    for name, frame in {"sci,2": 2, "2": 1, "err": 3}.items():
        assert_array_equal(dp.open(path, name), STACK[frame])
    for name in (None, "SCI", "1"):
        with pytest.raises(ReadError, match=r"candidates are: 2 \(4, 5\), 3"):
            dp.open(path, name)
    assert "ERR" in cli_here("info", path).stdout


def test_only_linear_fits_axes_have_coordinates(tmp_path):
    world = WCS(naxis=3)
    world.wcs.ctype, world.wcs.cunit = ["RA---TAN", "DEC--TAN", "FREQ"], ["deg", "deg", "Hz"]
    world.wcs.cdelt, world.wcs.crpix, world.wcs.crval = [1, 1, 5e3], [1, 1, 3], [9, 9, 1e9]
    fits.writeto(tmp_path / "a.fits", STACK, world.to_header())
    coords = dp.open(tmp_path / "a.fits").coords
    assert list(coords) == ["dim_0"]
    assert_allclose(coords["dim_0"], world.spectral.pixel_to_world_values(range(6)), 1e-12)


@pytest.mark.parametrize(
    "cards",
    [
        {"CD1_1": 1, "CD1_2": 0.1, "CD2_2": 1, "CD3_3": 1.25},
        {"PC1_2": 0.1, "PC3_3": 2, "PC3_1": 0, "CDELT3": 0.5},
        {"CROTA2": 30, "CDELT3": 0.5},
        {"PC3_1": 0.1, "CDELT3": 0.5},
    ],
)
def test_a_fits_axis_is_linear_unless_a_matrix_mixes_it_with_another(tmp_path, cards):
    header = fits.Header({"CUNIT3": "m", "CRVAL3": 4750, "CRPIX3": 2} | cards)
    fits.writeto(tmp_path / "a.fits", STACK, header)
    coords = dp.open(tmp_path / "a.fits").coords
    assert list(coords) == ([] if cards.get("PC3_1") else ["dim_0"])
    for values in coords.values():
        assert_allclose(values, WCS(header).pixel_to_world_values(0, 0, range(6))[2])


@pytest.mark.parametrize("dtype", ["i1", "<i2", ">u2", "f2", ">f4", "c8"])
def test_mrc_volumes(tmp_path, dtype):
    with mrcfile.new(tmp_path / "a.map", STACK.astype(dtype)) as file:
        file.voxel_size, file.header.nxstart = (1.35, 2, 3), -2
        file.set_extended_header(np.zeros(10, "u1"))
    data = dp.open(tmp_path / "a.map")
    assert_array_equal(data[PARTS[1]], STACK[PARTS[1]])
    assert (data.dims, data.dtype) == (("z", "y", "x"), np.dtype(dtype).newbyteorder("="))
    assert_allclose(data.coords["x"], 1.35 * np.arange(-2, 3), 1e-12)
    assert data.to_xarray().z.attrs == {"units": "angstrom", "axis_type": "space"}


def test_a_stack_of_imods_unsigned_bytes(tmp_path):
    with mrcfile.new(tmp_path / "a.st", (2 * STACK).astype("i1")) as file:
        file.set_image_stack()
    contents = bytearray((tmp_path / "a.st").read_bytes())
    contents[152:156], contents[208:216] = b"IMOD", bytes(8)
    (tmp_path / "a.st").write_bytes(contents)
    data = dp.open(tmp_path / "a.st")
    assert (data.dims, data.coords) == (("dim_0", "y", "x"), {})
    assert_array_equal(data, 2 * STACK)


def test_an_edf_file_of_many_frames(tmp_path):
    header = {"Dummy": "7", "PSize_1": "5e-05", "title": "bone"}
    image = fabio.edfimage.EdfImage(STACK[0], header)
    for number, frame in enumerate(STACK[1:]):
        image.append_frame(data=frame, header=header | {"note": "long " * 200 * number})
    image.write(str(tmp_path / "a.edf"))
    data = dp.open(tmp_path / "a.edf")
    assert (data.attrs, data.coords["x"][1]) == (header, 5e-5)
    for part in PARTS:
        assert_array_equal(data[part].filled(999), np.where(STACK == 7, 999, STACK)[part])


@pytest.mark.parametrize("compression", ["None", "ZCompression"])
def test_a_big_endian_edf_file(tmp_path, compression):
    stored = STACK[1].astype(">f4").tobytes()
    stored = stored if compression == "None" else zlib.compress(stored)
    cards = {"ByteOrder": "HighByteFirst", "DataType": "FloatValue", "Dim_1": 5, "Dim_2": 4}
    cards |= {"Size": len(stored), "Compression": compression}
    text = "{\n" + "".join(f"{key} = {value} ;\n" for key, value in cards.items())
    (tmp_path / "a.edf").write_bytes(text.ljust(1022).encode() + b"}\n" + stored)
    assert_array_equal(dp.open(tmp_path / "a.edf")[1:], fabio.open(tmp_path / "a.edf").data[1:])


def test_a_pilatus_scan(tmp_path):
    counts = STACK.astype("i4") - 2
    for number, frame in enumerate(counts):
        write_cbf(tmp_path / f"scan_{number:05}.cbf", frame, 30 * number)
    assert dp.open(tmp_path / "scan_00001.cbf").coords["y"][1] == 172e-6
    scan = dp.tomo.open_scan(tmp_path / "scan_*.cbf", 200)
    assert_array_equal(scan.projections.mask, counts < 0)
    assert_array_equal(scan.projections.coords["angle"], 30 * np.arange(6))
    (tmp_path / "scan_00002.cbf").unlink()
    with pytest.raises(ReadError, match="gap in the numbers"):
        dp.open(tmp_path / "scan_*.cbf")


def test_a_changed_byte_in_a_cbf_file(tmp_path):
    write_cbf(path := tmp_path / "a.cbf", STACK[0])
    path.write_bytes(path.read_bytes().replace(b"\x01\x01\x01", b"\x01\x02\x01", 1))
    with pytest.raises(ReadError, match="checksum"):
        dp.open(path).compute()


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_glob_of_images_is_a_stack(tmp_path, suffix):
    for number, frame in enumerate(STACK, 8):
        WRITERS[suffix](tmp_path / f"frame_{number}.{suffix}", frame)
    data = dp.open(tmp_path / f"*.{suffix.upper()}")
    assert_array_equal(copy.deepcopy(data)[PARTS[1]], STACK[PARTS[1]])
    with serving(tmp_path) as server:
        urls = [f"{server.url}/frame_{number}.{suffix}" for number in (10, 9)]
        assert_array_equal(dp.open(urls), STACK[[2, 1]])
    WRITERS[suffix](tmp_path / f"frame_14.{suffix}", STACK[0, 1:])
    with pytest.raises(ReadError, match=r"frame_14.* shape \(3, 5\)"):
        dp.open(tmp_path / f"*.{suffix}")


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_truncated_file(tmp_path, suffix):
    values = np.random.default_rng(0).integers(0, 30000, (100, 100), "i2")
    WRITERS[suffix](path := tmp_path / f"a.{suffix}", values)
    whole = path.read_bytes()
    for end in (300, 700, len(whole) // 2):
        path.write_bytes(whole[:end])
        with pytest.raises(ReadError, match=r"a\." + suffix):
            dp.open(path).compute()


@pytest.mark.parametrize(("suffix", "extra"), [("fits", "fits"), ("mrc", "mrc"), ("cbf", "fabio")])
def test_a_missing_extra_is_named(tmp_path, monkeypatch, suffix, extra):
    WRITERS[suffix](tmp_path / f"a.{suffix}", STACK[0])
    monkeypatch.setattr("daskproc.errors.find_spec", lambda _: None)
    with pytest.raises(dp.DaskprocError, match=rf'pip install "daskproc\[{extra}\]"'):
        dp.open(tmp_path / f"a.{suffix}")


def test_a_format_that_is_known_but_not_read(tmp_path):
    (tmp_path / "run.nxs").write_bytes(b"\x0e\x03\x13\x01" + bytes(300))
    with pytest.raises(ReadError, match=r"HDF4.*h4toh5"):
        dp.open(tmp_path / "run.nxs")


def test_the_mask_of_ccddata(tmp_path):
    from astropy.nddata import CCDData

    frames = np.ma.masked_greater(STACK.astype("u2"), 25)
    for number, frame in enumerate(frames):
        mask = frame.mask if frame.mask.any() else None
        CCDData(frame.data, unit="adu", mask=mask).write(tmp_path / f"{number}.fits")
    assert 0 < frames.count() < frames.size
    assert dp.open(tmp_path / "*.fits").compute().tolist() == frames.tolist()
    assert dp.open(tmp_path / "*.fits", decode=False).mask is None


def test_values_near_the_dummy_of_edf(tmp_path):
    from fabio.edfimage import EdfImage

    for number in range(2):
        image = EdfImage(np.float32([[-1, -1.05, -1.2, number]]), {"Dummy": "-1", "DDummy": "0.1"})
        image.write(tmp_path / f"a_{number}.edf")
    masked = [[True, True, False, False]]
    assert dp.open(tmp_path / "a_0.edf").compute().mask.tolist() == masked
    assert dp.open(tmp_path / "a_*.edf").compute().mask.tolist() == [masked] * 2
