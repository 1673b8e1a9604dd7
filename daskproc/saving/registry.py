"""`writer`, the decorator that adds an output format, and finding the format of a name."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from daskproc import plugins
from daskproc.data import Data
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.patterns import FrameAxes
from daskproc.places import name_of, public
from daskproc.saving.converted import ByFunction, Converted
from daskproc.saving.formats import Format
from daskproc.sources import Source

F = TypeVar("F", bound=Callable[..., Any])

FOLDER = "/"  # the suffix of a name that is written as a folder's


@dataclass(frozen=True)
class Writer:
    """One output format: a function, or for one that tasks write in parallel, a `Format`."""

    maker: Any
    suffixes: tuple[str, ...]
    check: Callable[..., None] | None = None

    @property
    def options(self) -> tuple[str, ...]:
        """The further arguments of `save` that it takes."""
        if isinstance(self.maker, type):
            return self.maker.options  # type: ignore[attr-defined]
        return tuple(n for n in list(inspect.signature(self.maker).parameters)[2:] if n != "mark")

    def of(
        self, data: Data, axes: FrameAxes, place: str, options: Mapping[str, Any]
    ) -> tuple[Format, Source, Source | None]:
        """As `Format.of`."""
        if self.check:
            self.check(data, **options)
        if isinstance(self.maker, type):
            made = self.maker.of(data, axes, **options)  # type: ignore[attr-defined]
        else:
            made = ByFunction.of(data, axes, function=self.maker, given=options)
        if isinstance(made[0], Converted):
            made[0].file_name = name_of(place)
        return made


_MODULES = "zarr", "ome_zarr", "nexus", "netcdf", "tiff", "uvh5", "fits", "mrc"
WRITERS: plugins.Registry[Writer] = plugins.Registry(*(f"daskproc.saving.{m}" for m in _MODULES))


def writer(*suffixes: str, check: Callable[..., None] | None = None) -> Callable[[F], F]:
    """Make a function the writer of a file format, for `save`, pipelines and the command line.

    The function gets a `Path` to write at, and the finished `Data` with its labels, mask and
    history, which by then lies in a local file. It may be larger than memory, so take it a frame
    at a time, as in ``for frame in data``. daskproc then moves the file into place, or uploads it.

    Further keyword parameters of the function become options of `save`. If it has one named `mark`,
    that gets a line of up to 72 ASCII characters. Store it as it is within the first MiB of the
    file: only by that can daskproc tell its own output, which `overwrite` and `resume` need.

    Parameters
    ----------
    *suffixes : str
        How the names of such files end, such as ".raw", in any letter case.
    check : callable, optional
        Gets the lazy data and the options before the job starts. It raises an error for what the
        format cannot hold, so that nobody waits for a job that must fail.

    Returns
    -------
    callable
        A decorator, which returns the function as it is.

    Examples
    --------
    >>> @dp.writer(".txt")
    ... def write_text(path, data, *, mark):
    ...     with open(path, "w") as file:
    ...         print("#", mark, file=file)
    ...         for row in data:
    ...             print(*np.asarray(row), file=file)
    >>> np.loadtxt(dp.save(np.eye(2), "identity.txt"))
    array([[1., 0.],
           [0., 1.]])
    """
    if not suffixes or not all(isinstance(suffix, str) for suffix in suffixes):
        raise ArgumentTypeError('writer takes suffixes, as in @dp.writer(".raw")')
    endings = tuple(s if s == FOLDER else "." + s.lower().lstrip(".") for s in suffixes)

    def register(function: F) -> F:
        WRITERS.add(Writer(function, endings, check), function, function.__name__)
        return function

    return register


def writer_of(path: Any) -> Writer:
    """That of the longest suffix that fits. A package cannot take one of daskproc's own."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"give the array and then a path, not {type(path).__name__}")
    text = public(os.fspath(path)).replace(os.sep, FOLDER)
    known = [*WRITERS.from_files(), *WRITERS.built_in(), *WRITERS.from_packages()]
    by_suffix = {suffix: found for found in reversed(known) for suffix in found.suffixes}
    for suffix in sorted(by_suffix, key=len, reverse=True):
        if (text if suffix == FOLDER else text.rstrip(FOLDER).lower()).endswith(suffix):
            return by_suffix[suffix]
    raise ArgumentError(
        f"cannot tell a format from the name {text!r}; end it with "
        f"{', '.join(sorted(by_suffix.keys() - {FOLDER}))}, or with {FOLDER} for a folder of TIFF "
        f"files{plugins.remark_on_broken_plugins()}"
    )


def check_options(path: Any, names: Iterable[str]) -> Writer:
    """The writer of `path`, if it takes all of these options."""
    found = writer_of(path)
    if unused := set(names) - set(found.options):
        takes = f"; it takes {', '.join(found.options)}" if found.options else ""
        raise ArgumentError(
            f"{min(unused)} has no meaning for the format of {public(os.fspath(path))}{takes}"
        )
    return found
