"""Finding an array, its axes and its image key in a NeXus or plain HDF5 file."""

from __future__ import annotations

import posixpath
from pathlib import Path

import h5py
import numpy as np

from daskproc.data import Coordinate, Data, default_dims
from daskproc.errors import ReadError
from daskproc.readers.hdf5 import Hdf5Store, open_file
from daskproc.sources import StoredSource

IMAGE_KEY = "image_key"
TOMO_DIMS = ("angle", "y", "x")
_ANGLE_WORDS = ("rotation", "theta", "angle")


def open_nexus(path: Path, dataset: str | None) -> Data:
    with open_file(path) as file:
        links = _datasets(file)
        name = _choose(path, links, dataset)
        signal = file[name]
        store = Hdf5Store.describe(signal)
        groups = [file[posixpath.dirname(n)] for n, found in links.items() if found == signal]
        key = _beside(groups, signal, (IMAGE_KEY,)) if signal.ndim == 3 else None
        if key is None:
            return Data(StoredSource.whole(store), default_dims(signal.ndim), name=name)
        coords = {IMAGE_KEY: Coordinate("angle", key[()].astype(np.int64))}
        if (angles := _beside(groups, signal, _ANGLE_WORDS)) is not None:
            coords["angle"] = Coordinate("angle", angles[()])
        return Data(StoredSource.whole(store), TOMO_DIMS, coords, name=name)


def _datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    """Every readable dataset, under each of its names. Broken links are passed over."""
    found, seen, queue = {}, {file["/"]}, [("/", file["/"])]
    for prefix, group in queue:
        for name in group:
            node = group.get(name)
            if isinstance(node, h5py.Dataset):
                found[posixpath.join(prefix, name)] = node
            elif isinstance(node, h5py.Group) and node not in seen:
                seen.add(node)
                queue.append((posixpath.join(prefix, name), node))
    return found


def _choose(path: Path, links: dict[str, h5py.Dataset], dataset: str | None) -> str:
    candidates: dict[h5py.Dataset, str] = {}
    for name, node in links.items():
        if node.ndim >= 2 and node.dtype.kind in "biufc":
            candidates.setdefault(node, name)
    listing = ", ".join(f"{name} {node.shape}" for node, name in candidates.items()) or "none"
    if dataset is None:
        if len(candidates) == 1:
            return next(iter(candidates.values()))
        raise ReadError(f"say which dataset of {path} to open; the candidates are: {listing}")
    name = posixpath.normpath("/" + dataset.lstrip("/"))
    if name not in links:
        raise ReadError(f"{path} has no readable dataset {dataset}; the candidates are: {listing}")
    return name


def _beside(
    groups: list[h5py.Group], signal: h5py.Dataset, words: tuple[str, ...]
) -> h5py.Dataset | None:
    """A dataset with one value for each frame, next to any link to `signal`, named by `words`."""
    for group in groups:
        for name in group:
            node = group.get(name) if any(word in name.lower() for word in words) else None
            if isinstance(node, h5py.Dataset) and node.shape == signal.shape[:1]:
                return node
    return None
