"""A FITS file with one image. astropy makes the header, and streams the values after it."""

from __future__ import annotations

import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from daskproc.data import Data
from daskproc.errors import ArgumentError, ArgumentTypeError, require_extra, warn, warnings_ignored
from daskproc.places import Url
from daskproc.readers.files import Stamp, reading
from daskproc.readers.handles import Stream
from daskproc.saving.axes import axes_of, warn_of_lost_coordinates
from daskproc.saving.converted import in_blocks
from daskproc.saving.registry import writer
from daskproc.units import SYMBOLS, unit_name

# The cards that say how another file's values were stored, or what they were.
_OF_THE_OLD_FILE = re.compile(
    r"BLANK|BZERO|BSCALE|CHECKSUM|DATASUM|DATAM(IN|AX)|BUNIT|EXT(NAME|VER|LEVEL)|NEXTEND|INHERIT"
)
_OLD_MARK = re.compile(r"daskproc \d+ ")
_WORLD_COORDINATES = re.compile(r"(CTYPE|CRVAL|CRPIX|CDELT|CUNIT|CD\d_|PC\d_)\d")
_PROJECTION = re.compile(r"....-\w{3}.*")  # such as RA---TAN
_DISTORTION_TABLES = ("WCSDVARR", "D2IMARR")  # extensions that world coordinates refer to


def _check(data: Data, like: str | None = None) -> None:
    require_extra("writing FITS", "fits", "astropy")
    _stored_dtype(data)
    if like and _has_world(_kept_parts(like, data)[0]):
        return
    warn_of_lost_coordinates(data, _linear_axes(data)[1], "FITS")
    if _PROJECTION.fullmatch(str(data.attrs.get("CTYPE1"))):
        warn("the sky coordinates are left out; if no pixel has moved, give their file as like=")


@writer(".fits", ".fit", ".fts", check=_check)
def write_fits(path: Path, data: Data, *, like: str | None = None, mark: str) -> None:
    """With `like`, that file's header is kept, and with it the world coordinates."""
    from astropy.io import fits

    dtype = _stored_dtype(data)
    # astropy gives the cards for the shape and the type, without a look at the values.
    header = fits.PrimaryHDU(np.broadcast_to(np.zeros((), dtype), data.shape)).header
    header["EXTEND"] = True
    header.add_comment(mark)
    cards, tables = _kept_parts(like, data) if like else ([], [])
    cards += [] if _has_world(cards) else _linear_axes(data)[0]
    header.extend(cards, strip=False, bottom=False, end=True)
    if units := data.attrs.get("units"):
        header["BUNIT"] = _as_ascii(str(units))
    # The integers that FITS lacks are stored less BZERO, which is to flip their first bit.
    stored_kind = "f" if dtype.kind == "f" else "u" if dtype.itemsize == 1 else "i"
    # Given a Path, astropy would look for a file of its last name in the working folder.
    with fits.StreamingHDU(str(path), header) as stream:
        for block in in_blocks(data):
            values = np.ma.filled(block.astype(dtype), np.nan if dtype.kind == "f" else 0)
            values = values.view(f"{stored_kind}{dtype.itemsize}")
            if stored_kind != dtype.kind:
                values = values ^ (values.dtype.type(1) << (8 * dtype.itemsize - 1))
            stream.write(values)
    for table in tables:
        fits.append(path, table.data, table.header)


def _stored_dtype(data: Data) -> np.dtype[Any]:
    """Not all programs honour BLANK, so masked integers become floats that hold them exactly."""
    dtype = data.dtype.newbyteorder("=")
    if dtype.kind == "c":
        raise ArgumentTypeError(f"a FITS image does not hold {dtype}; save its parts, or as .zarr")
    if data.mask is None and dtype.kind != "f":
        return np.promote_types(dtype, np.uint8) if dtype.kind == "b" else dtype
    if dtype.kind != "f" and dtype.itemsize == 8:
        raise ArgumentTypeError(
            f"FITS shows a mask as NaN, which {dtype} lacks; convert with astype('float64'), or "
            "save filled(value) (--fill)"
        )
    return np.promote_types(dtype, np.float32)


def _linear_axes(data: Data) -> tuple[list[tuple[str, Any]], list[str | None]]:
    """The cards for the evenly spaced axes, and the names of the coordinates that they hold."""
    cards, kept = list[tuple[str, Any]](), []
    for number, axis in enumerate(reversed(axes_of(data)), 1):
        if axis.scale:
            units = SYMBOLS.get(unit_name(axis.scale.units) or "", axis.scale.units)
            found = {"CNAME": _as_ascii(axis.name), "CRPIX": 1.0, "CRVAL": axis.scale.start}
            found |= {"CDELT": axis.scale.step} | ({"CUNIT": _as_ascii(units)} if units else {})
            cards += [(f"{key}{number}", value) for key, value in found.items()]
            if data._coords[str(axis.coordinate)].dtype.kind in "iuf":  # dates lose their start
                kept.append(axis.coordinate)
    return cards, kept


def _kept_parts(like: str, data: Data) -> tuple[list[Any], list[Any]]:
    """The cards of the primary header and of the image's own, and any tables of distortion."""
    from astropy.io import fits

    source = io.BufferedReader(Stream(Stamp.of(like))) if isinstance(like, Url) else like
    with reading(like), warnings_ignored(), fits.open(source) as file:
        tables = [hdu.copy() for hdu in file if hdu.name in _DISTORTION_TABLES]
        images = [hdu for hdu in file if hdu.is_image and hdu.shape]
        images = [hdu for hdu in images if hdu.name not in _DISTORTION_TABLES]
        header, image = file[0].header.copy(strip=True), _model(images, data, like)
        if image is not None and image is not file[0]:
            header.extend(image.header, update=True)
        for card in header.cards:
            card.verify("silentfix+ignore")
    return [card for card in header.cards if not _is_outdated(card)], tables


def _model(images: list[Any], data: Data, like: str) -> Any:
    """The image that the data was made from, if one can tell. Its pixels must be the data's."""
    if not images:
        return None
    extension = (data.name or "").upper()
    named = [hdu for hdu in images if extension in (hdu.name, f"{hdu.name},{hdu.ver}")] or images
    fitting = [hdu for hdu in named if _has_pixels_of(hdu, data)]
    model = (fitting or named)[0]
    if not fitting and _world_of(model):
        raise ArgumentError(
            f"the world coordinates of {like} are for images of {model.shape} pixels, and "
            f"would be wrong for {data.shape}; save without like="
        )
    if any(_world_of(hdu) != _world_of(model) for hdu in fitting if hdu.name == model.name):
        raise ArgumentError(
            f"{like} has several images named {model.name!r} with different world coordinates; "
            "give like= a file that holds only the right one"
        )
    return model


def _has_pixels_of(hdu: Any, data: Data) -> bool:
    """Whether the sizes agree along x, y and any further axis that has world coordinates."""
    sizes = enumerate(zip(reversed(hdu.shape), reversed(data.shape), strict=False), 1)
    differing = [number for number, (theirs, ours) in sizes if theirs != ours]
    is_moved = any(key.endswith(str(number)) for key in _world_of(hdu) for number in differing)
    return hdu.shape[-2:] == data.shape[-2:] and not is_moved


def _has_world(cards: list[Any]) -> bool:
    return any(_WORLD_COORDINATES.fullmatch(card.keyword) for card in cards)


def _world_of(hdu: Any) -> dict[str, Any]:
    return {key: hdu.header[key] for key in hdu.header if _WORLD_COORDINATES.fullmatch(key)}


def _is_outdated(card: Any) -> bool:
    is_mark = card.keyword == "COMMENT" and _OLD_MARK.match(card.value)
    return bool(is_mark or _OF_THE_OLD_FILE.fullmatch(card.keyword))


def _as_ascii(text: str) -> str:
    return text.encode("unicode_escape").decode()
