"""Reading a process list: a NeXus file with a group for each plugin."""

from __future__ import annotations

import json
import os
from typing import Any, NamedTuple

import h5py
import numpy as np

from daskproc.errors import MissingFileError
from daskproc.pipelines.document import MOST_BYTES, PipelineError
from daskproc.places import is_file
from daskproc.readers.hdf5.tree import Node, open_tree, texts
from daskproc.readers.hdf5.written import read_all

_MOST_PLUGINS = 500


class Listed(NamedTuple):
    """One plugin of a list."""

    number: int
    name: str
    is_active: bool
    parameters: dict[str, Any]


def is_process_list(path: str) -> bool:
    """Whether a local file is HDF5, as no pipeline is."""
    return bool(h5py.is_hdf5(os.path.expanduser(path)))


def read_process_list(path: str) -> tuple[list[Listed], bool]:
    """The plugins in their order, and whether the list repeats some of them in a loop."""
    if not is_file(path):
        raise MissingFileError(f"the process list {path} does not exist")
    with open_tree(path) as root:
        group, loops = root.find("entry/plugin"), root.find("entry/iterate_plugin_groups")
        if not (isinstance(group, Node) and group.is_group and group.names):
            raise PipelineError(
                f"{path} is no process list, which has its plugins in /entry/plugin; the list "
                "comes before the scans"
            )
        if len(group.names) > _MOST_PLUGINS:
            raise PipelineError(f"{path} has over {_MOST_PLUGINS} plugins")
        plugins = [_listed(group, name, path) for name in group.names]
        has_loops = isinstance(loops, Node) and loops.is_group and bool(loops.names)
    return sorted(plugins, key=lambda plugin: plugin.number), has_loops


def _listed(group: Node, key: str, path: str) -> Listed:
    def field(name: str) -> Any:
        found = group.dataset(f"{key}/{name}")
        if found is None or np.prod(found.shape) != 1 or found.dtype.itemsize > MOST_BYTES:
            raise ValueError(f"it has no single {name}")
        return np.ravel(read_all(found))[0]

    try:
        parameters = json.loads(texts(field("data"))[0])
        if not isinstance(parameters, dict):
            raise ValueError("its data is no JSON object")
        active = field("active") if group.dataset(f"{key}/active") else True
        is_active = "".join(texts(active) or str(active)).lower() not in ("false", "0")
        return Listed(int(key), texts(field("name"))[0].strip(), is_active, parameters)
    except (ValueError, IndexError, RecursionError) as error:
        raise PipelineError(f"{path}: plugin {key.strip()} cannot be read: {error}") from None
