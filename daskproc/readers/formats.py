"""daskproc's own input formats. Each is told by its contents, and loads when it is first needed."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

from daskproc.data import Data
from daskproc.places import is_file, joined
from daskproc.readers.contents import Entry, Opening
from daskproc.readers.files import ZARR_MARKERS, Stamp, reading
from daskproc.readers.handles import Stream
from daskproc.readers.registry import reader

_HDF5 = b"\x89HDF\r\n\x1a\n"
_NETCDF_3 = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def _is_zarr(path: Any, first_bytes: bytes) -> bool:
    if first_bytes:
        return first_bytes.startswith(b"PK\x03\x04")  # in a zip file
    return any(is_file(joined(os.fspath(path), marker)) for marker in ZARR_MARKERS)


def _is_tiff(path: Any, first_bytes: bytes) -> bool:
    """Any other folder, and a glob, may hold a stack of them."""
    return first_bytes.startswith(_TIFF) or not is_file(os.fspath(path))


def _is_hdf5(path: Any, first_bytes: bytes) -> bool:
    """Its signature may follow a block of the user's."""
    if first_bytes.startswith(_HDF5):
        return True
    with reading(os.fspath(path)), Stream(stamp := Stamp.of(os.fspath(path))) as file:
        for power in range(9, stamp.size.bit_length()):
            file.seek(1 << power)
            if file.read(len(_HDF5)) == _HDF5:
                return True
    return False


def _module(name: str) -> Any:
    return import_module(f"daskproc.readers.{name}")


def _entries_in(name: str) -> Any:
    def entries(path: Any) -> list[Entry]:
        return _module(name).entries(os.fspath(path))

    return entries


@reader(
    accepts=_is_zarr, name="Zarr", entries=_entries_in("zarr"), takes_urls=True, many="coordinates"
)
def open_zarr(path: Any, opening: Opening) -> Data:
    return _module("zarr").open_data(os.fspath(path), opening)


@reader(
    accepts=_is_tiff, name="TIFF", entries=_entries_in("tiff"), takes_urls=True, takes_lists=True
)
def open_tiff(path: Any, opening: Opening) -> Data:
    location = list(map(os.fspath, path)) if isinstance(path, list) else os.fspath(path)
    return _module("tiff").open_data(location, opening)


@reader(accepts=lambda _, start: start.startswith(b"\x93NUMPY"), name="NPY", takes_urls=True)
def open_npy(path: Any, opening: Opening) -> Data:
    return _module("npy").open_data(os.fspath(path), opening)


@reader(
    accepts=lambda _, start: start.startswith(_NETCDF_3),
    name="netCDF-3",
    entries=_entries_in("netcdf3"),
    takes_urls=True,
    many="coordinates",
)
def open_netcdf3(path: Any, opening: Opening) -> Data:
    return _module("netcdf3").open_data(os.fspath(path), opening)


@reader(
    accepts=_is_hdf5, name="HDF5", entries=_entries_in("nexus"), takes_urls=True, many="coordinates"
)
def open_hdf5(path: Any, opening: Opening) -> Data:
    return _module("nexus").open_data(os.fspath(path), opening)
