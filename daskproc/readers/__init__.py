"""Opening files as `Data`. `formats.py` registers the readers of daskproc's own formats."""

from __future__ import annotations

import glob
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from daskproc.data import Data, renamed
from daskproc.docstrings import documented
from daskproc.errors import ArgumentError, MissingFileError, ReadError
from daskproc.patterns import Pattern
from daskproc.places import Url, folder_of, is_file, locate, name_of
from daskproc.readers import joining, limits, series
from daskproc.readers.contents import Entry, Opening
from daskproc.readers.decoding import without_values
from daskproc.readers.registry import Reader, as_given, reader_of
from daskproc.readers.wrapping import opened_by
from daskproc.steps import HistoryEntry, recorded
from daskproc.steps.recording import NOTE
from daskproc.storage.system import set_aside

PathLike = str | os.PathLike[str]


@documented
def open(
    path: PathLike | Sequence[PathLike],
    dataset: str | None = None,
    *,
    dims: Sequence[str] | None = None,
    patterns: Mapping[str, Pattern] | None = None,
    decode: bool = True,
    mask_value: float | Sequence[float] | None = None,
    partial: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Data:
    """Open an array in a file, without reading its values.

    The format is told from the content: NeXus, HDF5, netCDF, UVH5, Zarr, OME-Zarr, TIFF, FITS,
    MRC, EDF, CBF, ``.npy``, or that of a plugin. To have the projections, flats and darks of a scan
    sorted, use `tomo.open_scan`.

    Parameters
    ----------
    path : str, PathLike or a sequence of them
        A file, a URL, a folder of TIFF files, or a glob or a list of files. Images are stacked, and
        netCDF files are joined along the axis on which they differ.
    dataset : str, optional
        The path inside the file of an array, or of a group to search. By default, the file's
        signal.
    dims : sequence of str, optional
        A name for each axis, in place of the file's.
    patterns : dict of str to Pattern, optional
        Patterns to add to those of the file and the standard ones, or to take their place.
    decode : bool, default True
        Apply the file's scale and offset, and mask what it declares to be no measurement. With
        False, the values come as they are stored.
    mask_value : number or sequence of numbers, optional
        Stored values to mask as well, such as a detector's value for its gaps.
    partial : bool, default False
        Open what a stopped or running scan has so far. Frames that are missing at the end are left
        off, and other missing ones are masked. By default, missing frames are an error.
    storage_options

    Returns
    -------
    Data
        The lazy array, with the file's axis names, coordinates, patterns, attributes and mask.

    Examples
    --------
    >>> np.save("stack.npy", np.zeros((3, 4, 5), "uint16"))
    >>> data = dp.open("stack.npy", dims=["angle", "y", "x"])
    >>> data.shape, data.dtype
    ((3, 4, 5), dtype('uint16'))
    """
    data = open_data(path, Opening(dataset, decode, partial), storage_options)
    data = without_values(data, mask_value)
    if dims is not None:
        data = renamed(data, dims)
    history = opened_with(data, "open", dims=dims, patterns=patterns, mask_value=mask_value)
    return replace(data, _patterns={**data.patterns, **(patterns or {})}, _history=history)


def opened_with(data: Data, name: str, **arguments: Any) -> HistoryEntry:
    """The history that `open_data` began, with those of the further arguments that are set."""
    begun = data._history
    assert begun is not None
    more = recorded(name, **{key: value for key, value in arguments.items() if value is not None})
    details = {**begun.details, "abridged": begun.details["abridged"] + more.details["abridged"]}
    return replace(
        begun, name=name, arguments={**begun.arguments, **more.arguments}, details=details
    )


def open_data(path: Any, opening: Opening, storage_options: Any = None) -> Data:
    location: Any
    if isinstance(path, list | tuple):
        location = [locate(one, storage_options) for one in path]
        data = _open_list(location, opening)
    elif files := _files_to_join(location := locate(path, storage_options)):
        is_series = reader_of(files[0]).many == "series"
        data = _open_list(series.one_series(location, files) if is_series else files, opening)
    else:
        location, reader = identify(location)
        data = opened_by(reader, location, opening)
    limits.check_array(data.shape, data.dtype.itemsize, str(location))
    given = {"decode": False} if not opening.decode else {}
    given |= {"partial": True} if opening.partial else {}
    earlier, notes = data._history, dict[str, Any]()
    if earlier and earlier.name == NOTE:  # what `save` has stored beside the history
        notes = dict(earlier.arguments)
        earlier = next(iter(earlier.inputs), None)
    history = recorded("open", [earlier], path=location, dataset=opening.dataset, **given)
    return data._recorded(replace(history, details={**history.details, **notes}))


def _files_to_join(location: str) -> list[str]:
    """The files of a glob, unless their reader takes the glob itself."""
    if not series.is_glob(location):
        return []
    files = series.matching(folder_of(location), name_of(location))
    if not files or any(map(series.is_tiff_name, files)):
        return []
    reader = reader_of(files[0])
    return [] if reader.takes_lists and reader.suffixes else files


def _open_list(paths: list[str], opening: Opening) -> Data:
    if not paths:
        raise ArgumentError("the list of files is empty")
    reader = identify(paths[0])[1]
    if reader.takes_lists:
        if not is_file(paths[0]):
            raise ArgumentError("a list names files; open folders one by one, and use concat")
        return opened_by(reader, paths, opening)
    parts = (opened_by(found, location, opening) for location, found in map(identify, paths))
    join = joining.joined_by_coordinates if reader.many == "coordinates" else joining.stacked
    return join(paths, parts)


def entries(path: PathLike) -> list[Entry]:
    """The arrays that `dataset` can choose from."""
    location, reader = identify(path)
    location = next(iter(_files_to_join(location)), location)
    return reader.entries(as_given(location)) if reader.entries else []


def identify(path: PathLike) -> tuple[str, Reader]:
    """Where `path` leads, and the reader of its format."""
    location = locate(path)
    if not isinstance(location, Url):
        if not os.path.exists(location):
            old = set_aside(Path(os.path.realpath(location)))  # by a save that was then killed
            location = str(old) if os.path.isdir(old) else location
        if not os.path.exists(location) and not glob.has_magic(location):
            raise MissingFileError(f"{path} does not exist; check the path")
        if os.path.exists(location) and not (os.path.isdir(location) or is_file(location)):
            raise ReadError(f"{path} is not a regular file")
    return location, reader_of(next(iter(_files_to_join(location)), location))
