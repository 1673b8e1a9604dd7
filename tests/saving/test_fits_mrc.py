"""FITS and MRC outputs, as astropy and mrcfile read them."""

import io

import mrcfile
import numpy as np
import pytest
import xarray as xr
from astropy.io import fits
from astropy.wcs import WCS
from numpy.testing import assert_allclose, assert_array_equal

import daskproc as dp

SKY = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 83.6, "CRVAL2": 22.0}
SKY |= {"CRPIX1": 3.0, "CRPIX2": 2.0, "CDELT1": -0.001, "CDELT2": 0.001}


@pytest.fixture(autouse=True)
def in_several_blocks(monkeypatch):
    monkeypatch.setattr("daskproc.saving.converted._BLOCK_SIZE", 50)


def extremes(dtype):
    values = np.arange(3 * 5 * 7).reshape(3, 5, 7).astype(dtype)
    if values.dtype.kind in "iu":
        values[0, 0, :2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    return values


def volume(first="z"):
    steps = {first: (3, 0.4), "y": (5, 0.2), "x": (7, 0.1)}
    coords = {
        dim: (dim, 1 + np.arange(n) * step, {"units": "nm"}) for dim, (n, step) in steps.items()
    }
    return xr.DataArray(extremes("f4"), coords, tuple(steps), attrs={"units": "electron/s"})


@pytest.mark.parametrize(
    "dtype", ["?", "u1", "i1", "u2", ">i2", "u4", "i4", "u8", "i8", "f2", "f8"]
)
def test_astropy_reads_every_type(tmp_path, dtype):
    values = extremes(dtype)
    with fits.open(dp.save(values, tmp_path / "a.fits")) as file:
        file.verify("exception")
        assert file[0].data.tolist() == values.tolist()


@pytest.mark.parametrize("dtype", ["u2", "i4", "f4"])
def test_fits_has_a_mask_as_nan(tmp_path, dtype):
    values = np.ma.masked_equal(extremes(dtype), 9)
    found = fits.getdata(dp.save(values, tmp_path / "a.fits"))
    assert_array_equal(found, values.astype(float).filled(np.nan))


def test_a_fits_output_in_the_working_folder_is_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for value in (1.0, 2.0):
        assert fits.getdata(dp.save(np.full(3, value), "a.fits", overwrite=True))[0] == value


def test_fits_has_even_axes_as_world_coordinates(tmp_path):
    header = fits.getheader(dp.save(volume(), tmp_path / "a.fits"))
    assert_allclose(WCS(header).pixel_to_world_values(6, 4, 2), [1.6, 1.8, 1.8])
    assert (header["CUNIT1"], header["CNAME3"], header["BUNIT"]) == ("nm", "z", "electron/s")


@pytest.mark.parametrize("is_extension", [False, True])
def test_like_keeps_a_header_but_not_how_its_values_were_stored(tmp_path, is_extension):
    image = (fits.ImageHDU if is_extension else fits.PrimaryHDU)(extremes("u2")[0])
    image.header.update(SKY | {"BUNIT": "adu", "HIERARCH DET CHIP GAIN": 1.5})
    file = fits.HDUList([fits.PrimaryHDU(), image] if is_extension else [image])
    file[0].header["OBJECT"] = "M 1", "the target"
    file[0].header.add_history("bias subtracted")
    file.writeto(like := tmp_path / "raw.fits", checksum=True)
    values = extremes("f4")[1] / 3
    first = dp.save(values, tmp_path / "a.fits", like=like)
    for _ in range(2):
        path = dp.save(values, tmp_path / "b.fits", like=first, resume=True)
    found, header = fits.getdata(path, header=True)
    assert_array_equal(found, values)
    assert_allclose(WCS(header).pixel_to_world_values(2, 1), [83.6, 22])
    assert (header["OBJECT"], header.comments["OBJECT"]) == ("M 1", "the target")
    assert (header["DET CHIP GAIN"], list(header["HISTORY"])) == (1.5, ["bias subtracted"])
    assert not {"BZERO", "CHECKSUM", "BUNIT", "XTENSION"} & set(header)
    assert str(header).count("daskproc") == 1
    with pytest.raises(ValueError, match="world coordinates"):
        dp.save(values[::2], tmp_path / "c.fits", like=like)
    with pytest.raises(FileExistsError):
        dp.save(values, like, overwrite=True)


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", ">i2", "f2", "f4", "c8"])
def test_mrcfile_reads_every_type(tmp_path, dtype):
    values = extremes(dtype)
    for number, part in enumerate([values, values[0], np.stack([values, values])]):
        path = dp.save(part, tmp_path / f"{number}.mrc")
        assert_array_equal(mrcfile.read(path), part)
        if dtype != "f2":  # whose statistics overflow in mrcfile's validator
            assert mrcfile.validate(path, said := io.StringIO()), said.getvalue()


@pytest.mark.parametrize("name", ["a.mrc", "a.mrcs"])
def test_mrc_has_the_voxel_size_and_the_statistics(tmp_path, name):
    for _ in range(2):
        path = dp.save(volume(), tmp_path / name, overwrite=True)
    with mrcfile.open(path) as file:
        assert_allclose(file.voxel_size.item(), [1, 2, 4], 1e-6)
        assert_allclose(file.header.origin.item(), [10, 10, 10], 1e-6)
        assert_allclose([file.header.dmax, file.header.rms], [104, volume().std()], 1e-6)
        assert file.is_volume() == (name == "a.mrc")


@pytest.mark.parametrize("name", ["a.mrc", "a.fits"])
def test_a_coordinate_that_is_left_out_is_named(tmp_path, name):
    with pytest.warns(dp.DaskprocWarning, match="coordinates dose, so"):
        dp.save(volume().assign_coords(dose=("z", [1, 2, 9])), tmp_path / name)


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("a.mrc", np.ma.masked_equal(extremes("f4"), 9), "mask"),
        ("a.mrc", extremes("f8"), "float64"),
        ("a.mrc", np.ones(4, "f4"), "axes"),
        ("a.fits", extremes("c8"), "complex64"),
        ("a.fits", np.ma.masked_equal(extremes("i8"), 9), "mask"),
    ],
)
def test_what_cannot_be_held_is_refused_before_any_work(tmp_path, name, values, cause):
    with pytest.raises(dp.DaskprocError, match=cause):
        dp.save(values, tmp_path / name, compute=False)


@pytest.mark.parametrize("name", ["a.fits", "a.mrc"])
def test_the_axes_come_back(tmp_path, name):
    found = dp.open(dp.save(volume(), tmp_path / name)).to_xarray()
    assert_array_equal(found, volume())
    for dim in "zyx":
        assert_allclose(found[dim], volume()[dim] * {"nm": 1, "angstrom": 10}[found[dim].units])
    other = dp.save(found, tmp_path / ("b.fits" if name == "a.mrc" else "b.mrc"))
    assert_allclose(np.diff(dp.open(other).coords["z"]), 4)


def test_like_takes_the_header_of_the_extension_that_was_opened(tmp_path):
    chips = [fits.ImageHDU(extremes("f4")[n], name="SCI", ver=n + 1) for n in (0, 1)]
    for number, chip in enumerate(chips):
        chip.header.update(SKY | {"CRVAL2": number})
    fits.HDUList([fits.PrimaryHDU(), *chips]).writeto(like := tmp_path / "raw.fits")
    data = dp.open(like, "SCI,2") * 2
    assert fits.getheader(dp.save(data, tmp_path / "a.fits", like=like))["CRVAL2"] == 1
    with pytest.raises(ValueError, match="several images"):
        dp.save(data.compute(), tmp_path / "b.fits", like=like)
    with pytest.warns(dp.DaskprocWarning, match="sky coordinates"):
        dp.save(data, tmp_path / "b.fits")


def test_like_refuses_a_cube_whose_channels_were_cut(tmp_path):
    spectrum = {"CTYPE3": "FREQ", "CRVAL3": 1e9, "CDELT3": 1e6, "CUNIT3": "Hz"}
    fits.writeto(like := tmp_path / "raw.fits", np.ones((6, 4, 5)), fits.Header(SKY | spectrum))
    cube = dp.open(like)
    with pytest.raises(ValueError, match=r"would be wrong for \(4, 4, 5\)"):
        dp.save(cube[2:], tmp_path / "a.fits", like=like)
    assert fits.getheader(dp.save(cube.mean(0), tmp_path / "a.fits", like=like))["CRVAL2"] == 22
