"""`reader`, the decorator that adds an input format, and finding the reader of a file."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

from daskproc import plugins
from daskproc.errors import ArgumentError, ArgumentTypeError, ReadError
from daskproc.places import Url, is_file
from daskproc.readers.contents import Entry
from daskproc.readers.files import reading
from daskproc.readers.handles import start_of

F = TypeVar("F", bound=Callable[..., Any])

_FIRST_BYTES = 4096
_AS_ARRAY = "and give its array to dp.from_array"
# Formats that users bring and that have no reader here, by their first bytes, and the way on.
_NOT_READ = {
    b"\x0e\x03\x13\x01": ("an HDF4 file", "convert it to HDF5 with the HDF Group's h4toh5"),
    b"GRIB": ("a GRIB file", f"open it with xarray and cfgrib, {_AS_ARRAY}"),
    b"MATLAB 5.0": ("a MATLAB file of version 5 to 7", "save it again with -v7.3, which is HDF5"),
    b"ZISRAWFILE": ("a Zeiss CZI file", "convert it to OME-Zarr with bioformats2raw"),
    b"\xda\xce\xbe\x0a": ("a Nikon ND2 file", "convert it to OME-Zarr with bioformats2raw"),
    b"NRRD": ("an NRRD file", f"open it with pynrrd, {_AS_ARRAY}"),
    b"\x89PNG": ("a PNG image", f"open it with imageio, {_AS_ARRAY}"),
    b"\xff\xd8\xff": ("a JPEG image", f"open it with imageio, {_AS_ARRAY}"),
    b"PAR1": ("a Parquet file", "dp.read_records opens records"),
    b"\x1f\x8b": ("compressed by gzip", "unpack it with gunzip"),
    b"BZh": ("compressed by bzip2", "unpack it with bunzip2"),
    b"version https://git-lfs": ("a pointer of Git LFS", "fetch the file with `git lfs pull`"),
}


@dataclass(frozen=True)
class Reader:
    """One input format. See `reader`."""

    function: Callable[..., Any]
    name: str
    suffixes: tuple[str, ...]
    accepts: Callable[[Any, bytes], bool] | None
    files: Callable[[Any], Sequence[Any]] | None
    entries: Callable[[Any], list[Entry]] | None
    takes_urls: bool
    takes_lists: bool
    many: str

    @cached_property
    def options(self) -> set[str]:
        """The options of `open` that its function has parameters for."""
        return set(list(inspect.signature(self.function).parameters)[1:])

    def claims(self, location: str, first_bytes: bytes) -> bool:
        if self.suffixes and not location.lower().rstrip("/").endswith(self.suffixes):
            return False
        return self.accepts is None or bool(self.accepts(as_given(location), first_bytes))


READERS: plugins.Registry[Reader] = plugins.Registry(
    *(f"daskproc.readers.{name}" for name in ("formats", "fits", "mrc", "edf", "cbf"))
)
# A reader may call `open` on its own file, which then goes to the next reader that claims it.
at_work: ContextVar[tuple[Reader, ...]] = ContextVar("readers at work", default=())


def reader(
    *suffixes: str,
    accepts: Callable[[Path, bytes], bool] | None = None,
    name: str | None = None,
    files: Callable[[Path], Sequence[str | os.PathLike[str]]] | None = None,
    entries: Callable[[Path], list[Entry]] | None = None,
    takes_urls: bool = False,
    takes_lists: bool = False,
    many: Literal["stack", "series", "coordinates"] = "stack",
) -> Callable[[F], F]:
    """Make a function the reader of a file format, for `open`, pipelines and the command line.

    The function gets a `Path`. It returns anything that `from_array` takes, a `DataArray` with its
    labels, or any object with a `shape`, a `dtype` and slicing. Such an object, or a memory map, is
    read in parts, and each worker calls the function itself to get its own. The function also gets
    `dataset`, `decode` and `partial` from `open`, if it has parameters of those names.

    To label such an object, return a pair of it and a dict with any of `dims`, `coords`, `attrs`
    and `name`, as for `from_array`. CF's attributes, such as `scale_factor` and `_FillValue`, then
    scale and mask its values, unless `decode` is False.

    The file is protected from the job's outputs, and a change to it is noticed.

    Parameters
    ----------
    *suffixes : str
        How the names of such files end, such as ".raw", in any letter case.
    accepts : callable, optional
        Gets a path and up to 4096 of the file's first bytes, which are empty for a folder, and says
        whether it is such a file. With `suffixes` as well, both must fit.
    name : str, optional
        What messages call the format. By default, its first suffix.
    files : callable, optional
        Gets the path, and gives those of further files that the reader needs, such as a header.
    entries : callable, optional
        Gets the path, and lists the arrays from which `dataset` chooses, for `daskproc info`.
    takes_urls : bool, default False
        The function also takes a URL, as a text.
    takes_lists : bool, default False
        The function joins the files of a list or of a glob itself.
    many : {"stack", "series", "coordinates"}, default "stack"
        How daskproc joins them otherwise. "stack" puts them along a new first axis, a glob's in
        natural number order. "series" also refuses a glob whose names are not one numbered series
        without gaps. "coordinates" joins them along the axis on whose coordinate they differ.

    Returns
    -------
    callable
        A decorator, which returns the function as it is.

    Examples
    --------
    >>> @dp.reader(".raw16")
    ... def open_raw(path):
    ...     return np.memmap(path, "<u2", "r").reshape(-1, 2, 2)
    >>> np.arange(8, dtype="<u2").tofile("frames.raw16")
    >>> dp.open("frames.raw16").shape
    (2, 2, 2)
    """
    if not all(isinstance(suffix, str) for suffix in suffixes):
        raise ArgumentTypeError('reader takes suffixes, as in @dp.reader(".raw")')
    if not suffixes and accepts is None:
        raise ArgumentError("a reader needs a suffix or accepts=, to tell which files are its own")
    if many not in ("stack", "series", "coordinates"):
        raise ArgumentError(f"many is 'stack', 'series' or 'coordinates', not {many!r}")
    endings = tuple("." + suffix.lower().lstrip(".") for suffix in suffixes)

    def register(function: F) -> F:
        title = name or next(iter(endings), function.__name__)
        described = Reader(
            function, title, endings, accepts, files, entries, takes_urls, takes_lists, many
        )
        READERS.add(described, function, function.__name__)
        return function

    return register


def reader_of(location: str) -> Reader:
    """The first that claims a file, a folder or a glob. Plugins come before daskproc's own."""
    with reading(location):
        first_bytes = start_of(location, _FIRST_BYTES) if is_file(location) else b""
    failures = []
    for candidate in READERS.everything():
        try:
            if candidate not in at_work.get() and candidate.claims(location, first_bytes):
                return candidate
        except Exception as error:
            if plugins.is_built_in(candidate.function.__module__):
                raise
            failures.append(f"; the reader of {candidate.name} failed to look at it: {error!r}")
    for signature, (name, remedy) in _NOT_READ.items():
        if first_bytes.startswith(signature):
            raise ReadError(f"{location} is {name}, which daskproc does not read; {remedy}")
    formats = ", ".join(dict.fromkeys(known.name for known in READERS.everything()))
    raise ReadError(
        f"{location} is not in a format that daskproc reads ({formats}){''.join(failures)}"
        f"{plugins.remark_on_broken_plugins()}"
    )


def as_given(location: Any) -> Any:
    """A path as a reader's function gets it."""
    if isinstance(location, list):
        return [as_given(one) for one in location]
    return location if isinstance(location, Url) else Path(location)
