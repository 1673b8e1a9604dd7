"""The registries of steps, readers and output formats, and the plugins that add to them.

daskproc's own register in the same way as another package's, or those in a file beside a pipeline.
"""

from __future__ import annotations

import functools
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, Generic, TypeVar

from daskproc.errors import PluginError

T = TypeVar("T")

ENTRY_POINT_GROUP = "daskproc.plugins"
# No module has such a name, so Dask sends the functions of a file to its workers by value.
_FILE_PREFIX = "daskproc_plugin_"


@dataclass
class _Files:
    """What the files of one pipeline have defined."""

    items: list[tuple[Registry[Any], Any]] = field(default_factory=list)
    variables: dict[str, Mapping[str, Any]] = field(default_factory=dict)  # by each file's stem


_files: ContextVar[_Files | None] = ContextVar("plugin files", default=None)
_registries: list[Registry[Any]] = []


class Registry(Generic[T]):
    """Things that a decorator has made of functions."""

    def __init__(self, *modules: str) -> None:
        """Importing the `modules` registers daskproc's own."""
        self._modules = modules
        self._items: dict[tuple[str, str], T] = {}
        _registries.append(self)

    def add(self, item: T, function: Callable[..., Any], name: str) -> None:
        """A later definition in the same module replaces an earlier, as in a notebook."""
        if not is_from_file(function):
            self._items[function.__module__, name] = item
        elif files := _files.get():
            files.items.append((self, item))

    def built_in(self) -> list[T]:
        for module in self._modules:
            import_module(module)
        return [item for (module, _), item in self._items.items() if is_built_in(module)]

    def from_files(self) -> list[T]:
        """Those of the pipeline that is running."""
        files = _files.get() or _Files()
        return [item for registry, item in files.items if registry is self]

    def from_packages(self) -> list[T]:
        """Those of the installed plugins that load, and of any module that has been imported."""
        broken_plugins()
        return [item for (module, _), item in self._items.items() if not is_built_in(module)]

    def everything(self) -> list[T]:
        """The most specific first: a pipeline's own, other packages', and then daskproc's."""
        return [*self.from_files(), *self.from_packages(), *self.built_in()]


def is_built_in(module: str) -> bool:
    return module.partition(".")[0] == "daskproc"


def is_from_file(function: Callable[..., Any]) -> bool:
    return function.__module__.startswith(_FILE_PREFIX)


def broken_plugins() -> Mapping[str, str]:
    """Load the installed plugins, and give the error of each that does not load."""
    return _load_installed(tuple(sys.path))


def remark_on_broken_plugins() -> str:
    """What to add to the message for a step or a format that was not found."""
    return "".join(
        f"; it may be in the plugin {name}, which did not load: {error}"
        for name, error in broken_plugins().items()
    )


@functools.lru_cache(1)
def _load_installed(_search_path: tuple[str, ...]) -> dict[str, str]:
    from importlib.metadata import entry_points

    broken = {}
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry.load()
        except (Exception, SystemExit) as error:
            broken[f"{entry.name} ({entry.module})"] = f"{type(error).__name__}: {error}"
            _forget(entry.module)
    return broken


def _forget(module: str) -> None:
    """What a module registered before it failed may rely on the rest of it."""
    for registry in _registries:
        for key in [key for key in registry._items if key[0] == module]:
            del registry._items[key]


@contextmanager
def loaded_from(paths: Sequence[Path]) -> Iterator[None]:
    """Run some Python files. What they register is known inside this context alone."""
    files = _Files()
    token = _files.set(files)
    try:
        for path in paths:
            try:
                variables = runpy.run_path(str(path), run_name=_FILE_PREFIX + path.stem)
            except (Exception, SystemExit) as error:
                raise PluginError(
                    f"the plugin {path} did not load: {type(error).__name__}: {error}"
                ) from error
            files.variables[path.stem] = variables
        yield
    finally:
        _files.reset(token)


def variables_of_file(stem: str) -> Mapping[str, Any] | None:
    """What the running pipeline's file of this name has defined, if it has such a file."""
    return (_files.get() or _Files()).variables.get(stem)
