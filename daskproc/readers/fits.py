"""FITS images. astropy reads the headers, and decompresses tiles."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.errors import require_extra, warnings_ignored
from daskproc.places import is_url
from daskproc.readers.contents import Entry, absent, several
from daskproc.readers.files import Stamp, reading
from daskproc.readers.handles import Stream
from daskproc.readers.metadata import axis_names
from daskproc.readers.raw import RawArray, WithMask
from daskproc.readers.registry import reader
from daskproc.readers.spacing import Spacing, spaced_axis

_TYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}  # by BITPIX
_STRUCTURE = re.compile(
    r"|SIMPLE|XTENSION|BITPIX|NAXIS\d*|EXTEND|[PG]COUNT|BZERO|BSCALE|BLANK|BUNIT|CHECKSUM|DATASUM"
    r"|COMMENT|HISTORY"
)
_MATRIX = re.compile(r"(PC|CD)0*(\d+)_0*(\d+)")


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    require_extra("reading FITS", "fits", "astropy")
    from astropy.io import fits

    # astropy maps a local file, and so loads only the compressed tiles that it needs.
    source = io.BufferedReader(Stream(Stamp.of(path))) if is_url(path) else path
    with reading(path), warnings_ignored(), fits.open(source, do_not_scale_image_data=True) as file:
        yield file


def _images(file: Any) -> dict[int, Entry]:
    """By the number of each. It is named by EXTNAME if that is enough, or else by that number."""
    names = [hdu.name for hdu in file]
    return {
        number: Entry(
            hdu.name if hdu.name and names.count(hdu.name) == 1 else str(number),
            hdu.shape,
            np.dtype(_TYPES[hdu.header["BITPIX"]]).newbyteorder("="),
        )
        for number, hdu in enumerate(file)
        if hdu.is_image and hdu.shape and not hdu.header.get("GROUPS")
    }


def _entries(path: Any) -> list[Entry]:
    with _opened(os.fspath(path)) as file:
        return list(_images(file).values())


@reader(
    accepts=lambda _, start: start.startswith(b"SIMPLE  ="),
    name="FITS",
    entries=_entries,
    takes_urls=True,
)
def open_fits(path: Any, dataset: str | None = None, decode: bool = True) -> Any:
    """`dataset` is an extension's name, its name and version as in "SCI,2", or its number."""
    path = os.fspath(path)
    with _opened(path) as file:
        number = _chosen(file, path, dataset)
        hdu = file[number]
        header, dtype = hdu.header, np.dtype(_TYPES[hdu.header["BITPIX"]])
        array = _stored_values(file, path, number)
        flags = _flags_of_ccddata(file, path) if decode and number == 0 else None
        for card in header.cards:
            card.verify("silentfix+ignore")
        attrs: dict[str, Any] = {
            key: value
            for key, value in header.items()
            if isinstance(value, str | int | float) and not _STRUCTURE.fullmatch(key)
        }
    if header.get("BUNIT"):
        attrs["units"] = header["BUNIT"]
    scale, zero = header.get("BSCALE", 1), header.get("BZERO", 0)
    if "BLANK" in header and dtype.kind != "f":
        attrs["_FillValue"] = header["BLANK"]
    shift = -128 if dtype.kind == "u" else 1 << 8 * dtype.itemsize - 1
    if decode and dtype.kind != "f" and (scale, zero) == (1, shift):
        array = _OtherSign(array)
        attrs |= {"_FillValue": attrs["_FillValue"] + shift} if "_FillValue" in attrs else {}
    elif (scale, zero) != (1, 0):
        number_type = np.promote_types(dtype, np.float32).type  # as in astropy
        attrs |= {"scale_factor": number_type(scale), "add_offset": number_type(zero)}
    if flags is not None:
        array = WithMask(array, lambda box, _: flags[box] != 0)
    name = f"{hdu.name},{hdu.ver}" if "EXTVER" in header else hdu.name
    return array, {"name": name if number else None, "attrs": attrs, **_axes(header, array.shape)}


def _stored_values(file: Any, path: str, number: int) -> Any:
    hdu = file[number]
    dtype = np.dtype(_TYPES[hdu.header["BITPIX"]])
    if hasattr(hdu, "tile_shape"):
        tile = tuple(map(int, hdu.tile_shape))
        return _Tiles(path, number, hdu.shape, dtype.newbyteorder("="), tile)
    return RawArray(Stamp.of(path), hdu.fileinfo()["datLoc"], hdu.shape, dtype)


def _flags_of_ccddata(file: Any, path: str) -> Any:
    """The mask of the primary image, as astropy's `CCDData` writes it, or None.

    Other programs' extensions named MASK have wider bit fields, not all of which mean a bad pixel.
    """
    for number, entry in _images(file).items():
        if (entry.name, entry.shape, entry.dtype) == (
            "MASK",
            file[0].shape,
            np.dtype("u1"),
        ) and number:
            return _stored_values(file, path, number)
    return None


def _chosen(file: Any, path: str, dataset: str | None) -> int:
    images, wanted = _images(file), str(dataset).upper().replace(", ", ",")
    if dataset is None:
        numbers = [0] if 0 in images else list(images)
    else:
        numbers = [
            number
            for number in images
            if wanted in (str(number), file[number].name, f"{file[number].name},{file[number].ver}")
        ]
    if len(numbers) > 1:
        raise several(path, [images[number] for number in numbers])
    if not numbers and dataset is not None:
        raise absent(path, dataset, list(images.values()))
    if not numbers:
        raise ValueError("it holds no image; astropy reads tables, and pyuvdata visibilities")
    return numbers[0]


def _axes(header: Any, shape: tuple[int, ...]) -> dict[str, Any]:
    """Only a linear axis has a coordinate. Those on the sky stay in the attributes."""
    numbers = range(len(shape), 0, -1)  # FITS counts from the fastest axis
    usual = {1: "x", 2: "y"}
    dims = axis_names([header.get(f"CNAME{number}") or usual.get(number) for number in numbers])
    coords = {}
    for dim, size, number in zip(dims, shape, numbers, strict=True):
        step, units = _step(header, number), header.get(f"CUNIT{number}")
        is_projected = re.match(r"....-\w|RA|DEC|[GE]L(ON|AT)", str(header.get(f"CTYPE{number}")))
        if step and (units or header.get(f"CNAME{number}")) and not is_projected:
            start = header.get(f"CRVAL{number}", 0) + (1 - header.get(f"CRPIX{number}", 0)) * step
            coords[dim] = spaced_axis(dim, size, Spacing(step, units, start), None)
    return {"dims": dims, "coords": coords}


def _step(header: Any, number: int) -> float | None:
    """How far apart the pixels along an axis are. None if other axes count too, or none is given.

    That is CDELT times the axis's entry in the matrix PC, or without PC its entry in the matrix CD.
    """
    entries = [found for key in header if (found := _MATRIX.fullmatch(key))]
    kind = "CD" if {found[1] for found in entries} == {"CD"} else "PC"
    row = {int(m[3]): header[m[0]] for m in entries if (m[1], int(m[2])) == (kind, number)}
    is_turned = number <= 2 and (header.get("CROTA1") or header.get("CROTA2"))
    if is_turned or any(value for column, value in row.items() if column != number):
        return None
    scale = 1 if kind == "CD" else header.get(f"CDELT{number}")
    entry = row.get(number, None if kind == "CD" else 1)
    if isinstance(scale, int | float) and isinstance(entry, int | float):
        return scale * entry
    return None


@dataclass(frozen=True)
class _Tiles:
    """A compressed image."""

    path: str
    number: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...]

    def __getitem__(self, box: tuple[slice, ...]) -> NDArray[Any]:
        with _opened(self.path) as file:
            return np.asarray(file[self.number].section[box], self.dtype)


class _OtherSign:
    """FITS has signed integers and unsigned bytes. The others have their top bit flipped."""

    def __init__(self, stored: Any) -> None:
        self._stored, self.shape = stored, stored.shape
        self.chunks = getattr(stored, "chunks", None)
        self.dtype = np.dtype("i1" if stored.dtype.kind == "u" else f"u{stored.dtype.itemsize}")

    def __getitem__(self, box: tuple[slice, ...]) -> NDArray[Any]:
        bits = self._stored[box].view(f"u{self.dtype.itemsize}")
        bits ^= 1 << 8 * self.dtype.itemsize - 1
        return bits.view(self.dtype)
