"""Finding the files and the code behind the caller's own arrays, functions and Dask graphs."""

from __future__ import annotations

import functools
import gc
import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import FunctionType, MethodType, ModuleType
from typing import Any

import h5py
import numpy as np
from dask.task_spec import GraphNode

from daskproc.fingerprints import encode
from daskproc.fingerprints.code import is_users
from daskproc.storage import system

_PLAIN = {str, bytes, int, float, bool, complex, slice, range, type(None)}
_CONTAINERS = (dict, list, tuple, set, frozenset, functools.partial, MethodType)
_ARRAY_PACKAGES = ("dask", "daskproc", "xarray", "zarr")


def files_behind(thing: Any) -> set[str]:
    """The files of every store and every memory-mapped, h5py or Zarr array that `thing` holds.

    It is something of the caller's, which may hold them in a graph, in a container, or in a
    function's arguments or variables.
    """
    return {path for item in _held_within(thing) for path in _files_of(item)}


def contents_of_graph(array: Any) -> tuple[list[str], list[str]]:
    """The fingerprints of the user's functions in a Dask array's graph, and of the arrays there."""
    held = list(_held_within(array))
    functions = [item for item in held if isinstance(item, FunctionType) and is_users(item)]
    arrays = [item for item in held if isinstance(item, np.ndarray) and item.size]
    return _sorted_digests(functions), _sorted_digests(arrays)


def _sorted_digests(items: Iterable[Any]) -> list[str]:
    """A graph's sets are in another order in each process."""
    return sorted({str(encode(item).fingerprint) for item in items})


def _held_within(thing: Any) -> Iterator[Any]:
    seen: dict[int, Any] = {}  # kept alive, so that no id is used twice
    waiting = [thing]
    while waiting:
        item = waiting.pop()
        kind: Any = type(item)
        if kind not in _PLAIN and id(item) not in seen:
            seen[id(item)] = item
            if _only_holds(kind):  # nearly all of a large graph
                waiting += gc.get_referents(item)
            else:
                yield item
                waiting += _held_by(item)


@functools.lru_cache(256)
def _only_holds(kind: Any) -> bool:
    return issubclass(kind, (*_CONTAINERS, GraphNode))


def _package(item: Any) -> str:
    return str(type(item).__module__).partition(".")[0]


def _files_of(item: Any) -> Iterable[str]:
    if isinstance(item, np.memmap):
        return [str(item.filename)] if item.filename else ()
    if isinstance(item, h5py.Dataset):
        return _of_dataset(item, set()) if item else ()
    if isinstance(item, h5py.Group):
        return [item.file.filename] if item else ()
    package = _package(item)
    if package == "daskproc":  # a source's store, or a field of records
        files = getattr(getattr(item, "store", item), "files", ())
        return () if callable(files) else map(os.fspath, files)
    if package == "zarr" and hasattr(item, "supports_listing"):  # a folder, archive or URL
        root = getattr(item, "root", None) or getattr(item, "path", None)
        return [str(root)] if root else ()
    if package == "xarray" and hasattr(item, "acquire"):  # the manager of a file
        return [
            os.fspath(a) for a in getattr(item, "_args", ()) if isinstance(a, str | os.PathLike)
        ]
    return ()


def _held_by(item: Any) -> Iterable[Any]:
    if isinstance(item, np.ndarray):
        return [item.base]
    if isinstance(item, FunctionType):
        return _variables(item)
    if isinstance(item, type | ModuleType | h5py.HLObject):
        return ()
    # Any other object may lead to the whole program, and so to files that are no inputs.
    if _package(item) in _ARRAY_PACKAGES or callable(item) or hasattr(type(item), "__getitem__"):
        return gc.get_referents(item)
    return ()


def _variables(function: FunctionType) -> Iterator[Any]:
    """Its defaults, its closure, and the global arrays and user's functions that it names."""
    yield from (function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        yield from gc.get_referents(cell)
    for value in map(function.__globals__.get, function.__code__.co_names):
        if hasattr(type(value), "shape") or (isinstance(value, FunctionType) and is_users(value)):
            yield value


def _of_dataset(dataset: h5py.Dataset, seen: set[tuple[str, str]]) -> Iterator[str]:
    """Its file, and every file in which HDF5 may look for its values."""
    path = dataset.file.filename
    yield path
    if dataset.file.driver == "sec2":  # the name may be relative to an earlier working folder
        yield system.path_of(dataset.file.id.get_vfd_handle()) or path
    for name, _, _ in dataset.external or ():
        yield from _candidates(name, path, "HDF5_EXTFILE_PREFIX")
    creation = dataset.id.get_create_plist()
    for number in range(creation.get_virtual_count() if dataset.is_virtual else 0):
        name, inner = creation.get_virtual_filename(number), creation.get_virtual_dsetname(number)
        for source in [path] if name == "." else _candidates(name, path, "HDF5_VDS_PREFIX"):
            if (key := (os.path.realpath(source), inner)) not in seen:
                seen.add(key)
                yield source
                with suppress(OSError, KeyError), h5py.File(source) as file:
                    if isinstance(member := file[inner], h5py.Dataset):
                        yield from _of_dataset(member, seen)


def _candidates(name: str, referrer: str, variable: str) -> Iterator[str]:
    folder = os.path.dirname(referrer)
    prefixes = os.environ.get(variable, "").replace("${ORIGIN}", folder).split(os.pathsep)
    name = os.path.basename(name) if os.path.isabs(name) and not _matches("", name) else name
    for root in {*prefixes, folder, os.path.dirname(os.path.realpath(referrer)), ""}:
        yield from _matches(root, name)


def _matches(root: str, name: str) -> list[str]:
    """In the name of a virtual dataset's source, `%b` stands for a number."""
    pattern = glob.escape(name).replace("%b", "[0-9]*").replace("%%", "%")
    return glob.glob(os.path.join(glob.escape(root), pattern))
