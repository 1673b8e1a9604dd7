"""Errors and warnings. Their messages quote names from files, and show them as plain text.

Each error is a `DaskprocError` and also the built-in that a NumPy user would catch.
"""

import re
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from types import FrameType
from typing import Any

# A warning is attributed to the first caller outside these packages, which run daskproc's code.
_GO_BETWEENS = {"daskproc", "dask", "xarray", "contextlib", "functools"}
_NOT_PLAIN = re.compile(r"[^\t\n -~]")


def inert(text: str) -> str:
    """Escape the characters that could steer a terminal, or hide or reorder what it shows."""
    return _NOT_PLAIN.sub(lambda c: c[0] if c[0].isprintable() else repr(c[0])[1:-1], text)


class DaskprocError(Exception):
    """Base of every error that daskproc raises on purpose."""

    def __str__(self) -> str:
        return inert(super().__str__())


class ArgumentError(DaskprocError, ValueError):
    """An argument or setting has a value that cannot be used."""


class ArgumentTypeError(DaskprocError, TypeError):
    """An argument, or an array's elements, are of a kind that cannot be used."""


class OutOfRangeError(DaskprocError, IndexError):
    """An index, frame number or record number lies outside the data."""


class LabelError(DaskprocError, KeyError):
    """A coordinate does not have the value that was asked for."""

    def __str__(self) -> str:
        return str(self.args[0])


class AxisError(ArgumentError, IndexError):
    """An axis does not exist. Like NumPy's, it is both a ValueError and an IndexError."""


class BudgetError(DaskprocError, ValueError):
    """The job cannot run within `daskproc.memory`."""


class DeviceError(DaskprocError, RuntimeError):
    """No OpenCL device can be used, or the chosen one cannot do what was asked."""


class ClusterError(DaskprocError, OSError):
    """A cluster did not start, or failed during a job."""


class ReadError(DaskprocError, OSError):
    """A file is damaged, or does not hold what was asked for."""


class MissingFileError(ReadError, FileNotFoundError):
    """An input file does not exist."""


class WriteError(DaskprocError, OSError):
    """An output cannot be written."""


class OutputExistsError(WriteError, FileExistsError):
    """An output exists, and the caller did not ask to replace it."""


class PluginError(DaskprocError, ImportError):
    """A plugin does not load, or its names clash with others."""


class MissingExtraError(DaskprocError, ImportError):
    """A feature needs a package that is not installed."""


class DaskprocWarning(UserWarning):
    """Something that the user should know about a job that still runs."""


def warn(message: str, category: type[Warning] = DaskprocWarning) -> None:
    """Warn at the caller's line: the nearest one that is outside daskproc."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _GO_BETWEENS:
        frame, level = frame.f_back, level + 1
    warnings.warn(inert(message), category, stacklevel=level)


@contextmanager
def warnings_ignored() -> Iterator[None]:
    """Ignore the warnings of this thread alone.

    `warnings.catch_warnings` swaps the filters of the whole process, so when two threads overlap,
    one of them leaves its own in force for good. This adds one filter, and takes just that away.
    """
    thread = threading.get_ident()

    class OnThisThread(type):
        def __subclasscheck__(cls, subclass: type) -> bool:
            return threading.get_ident() == thread

    any_warning: Any = OnThisThread("AnyWarning", (Warning,), {})
    warnings.simplefilter("ignore", any_warning)
    try:
        yield
    finally:
        with suppress(ValueError):  # the filters were reset meanwhile
            warnings.filters.remove(("ignore", None, any_warning, None, 0))  # type: ignore[attr-defined]


def require_extra(feature: str, extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise MissingExtraError(
            f'{feature} needs {" and ".join(missing)}; run `pip install "daskproc[{extra}]"`'
        )
