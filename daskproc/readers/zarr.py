"""Zarr 2 and 3 arrays, groups and OME-Zarr images, in a folder or at an fsspec URL."""

from __future__ import annotations

import posixpath
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import fsspec
import numpy as np
import zarr
from numpy.typing import NDArray

from daskproc.data import Coordinate, Data
from daskproc.errors import MissingFileError, ReadError
from daskproc.readers import metadata
from daskproc.readers.contents import NUMERIC, Entry, absent, check_numeric, several
from daskproc.readers.files import Recent, Stamp, is_url, reading
from daskproc.sources import StoredSource

MAX_NODES = 10_000
MAX_DEPTH = 16
_OLD_OME_AXES = ("t", "c", "z", "y", "x")  # before version 0.3, which began to name them

Array = zarr.Array[Any]


@dataclass(frozen=True)
class ZarrStore:
    location: str
    name: str
    state: Stamp | str  # of the metadata file
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    grain: tuple[int, ...]

    @property
    def files(self) -> tuple[str, ...]:
        return () if is_url(self.location) else (self.location,)

    def read(self, box: tuple[slice, ...]) -> NDArray[Any]:
        guard = self.state.unchanged() if isinstance(self.state, Stamp) else nullcontext()
        with guard, reading(f"a chunk of {_joined(self.location, self.name)}"):
            return np.asarray(_arrays.get(self, self._open)[box], self.dtype)

    def _open(self) -> Array:
        array = zarr.open_array(_joined(self.location, self.name), mode="r")
        if (array.shape, array.dtype) != (self.shape, self.dtype):
            raise ReadError(f"{self.location} has changed since it was opened; open it again")
        return _without_pickle(array, self.location)


_arrays: Recent[ZarrStore, Array] = Recent(64)


def entries(location: str) -> list[Entry]:
    with reading(location):
        root = _root(location)
        return [
            _entry(a)
            for a in ([root] if isinstance(root, zarr.Array) else _arrays_in(root, location, True))
        ]


def open_data(location: str, dataset: str | None) -> Data:
    with reading(location):
        root = _root(location)
        array = _without_pickle(_choose(root, location, dataset), location)
        where = _joined(location, array.path)
        check_numeric(array.dtype, where)
        state = _state(f"{where}/{'zarr.json' if array.metadata.zarr_format == 3 else '.zarray'}")
        store = ZarrStore(location, array.path, state, array.shape, array.dtype, array.chunks)
        description = metadata.restore_for(array.shape, array.attrs.get(metadata.KEY), where)
        description = description or _describe(array, location)
        return description.of(StoredSource.whole(store), array.path or posixpath.basename(location))


def _joined(location: str, name: str) -> str:
    return f"{location}/{name}" if name else location


def _state(location: str) -> Stamp | str:
    if not is_url(location):
        return Stamp.of(location)
    system, path = fsspec.url_to_fs(location)
    return str(system.ukey(path))


def _root(location: str) -> Array | zarr.Group:
    try:
        return zarr.open(location, mode="r")
    except FileNotFoundError:
        raise MissingFileError(f"there is no Zarr array or group at {location}") from None


def _without_pickle(array: Array, location: str) -> Array:
    codecs = (*array.filters, *array.compressors)
    if any(getattr(codec, "codec_id", None) == "pickle" for codec in codecs):
        raise ReadError(f"{location} uses the pickle codec, which could run any code; refusing it")
    return array


def _entry(array: Array) -> Entry:
    return Entry(array.path or "/", array.shape, array.dtype)


def _choose(root: Array | zarr.Group, location: str, dataset: str | None) -> Array:
    node: Array | zarr.Group | None = root
    if name := (dataset or "").strip("/"):
        node = root.get(name) if isinstance(root, zarr.Group) else None
    if node is None:
        raise absent(location, name, entries(location))
    if isinstance(node, zarr.Array):
        return node
    arrays = _arrays_in(node, location, False)
    saved = [array for array in arrays if metadata.KEY in array.attrs]
    candidates = saved or [array for array in arrays if array.ndim > 1] or arrays
    if not candidates:
        raise ReadError(f"{_joined(location, node.path)} holds no array of numbers")
    if len(candidates) > 1:
        raise several(location, [_entry(array) for array in candidates])
    return candidates[0]


def _arrays_in(root: zarr.Group, location: str, every_level: bool) -> list[Array]:
    """The arrays below `root`. OME's own lists are followed, as a web server lists no folders."""
    arrays: list[Array] = []
    queue = [root]
    for group in queue:
        if len(queue) + len(arrays) > MAX_NODES or group.path.count("/") > MAX_DEPTH:
            raise ReadError(
                f"{location} has over {MAX_NODES} members or {MAX_DEPTH} levels, too many to "
                "search; name the array with dataset= or --dataset"
            )
        ome = _ome(group)
        listed = ome.get("plate", {}).get("wells") or ome.get("well", {}).get("images")
        if ome.get("multiscales"):  # from the largest level to the smallest
            listed = ome["multiscales"][0]["datasets"][: None if every_level else 1]
        names = [item["path"] for item in listed] if listed else sorted(group.keys())
        for name in names:
            member = group.get(name)
            if member is None:
                raise ReadError(f"{_joined(location, group.path)} lists {name}, which is missing")
            if isinstance(member, zarr.Group):
                queue.append(member)
            elif member.dtype.kind in NUMERIC:
                arrays.append(member)
    return arrays


def _ome(group: zarr.Group) -> Any:
    return group.attrs.get("ome", group.attrs)  # nested since version 0.5


def _describe(array: Array, location: str) -> metadata.Description:
    parent, name = _parent(_joined(location, array.path))
    for image in _ome(parent).get("multiscales", []) if parent is not None else []:
        for level in image["datasets"]:
            if level["path"] == name:
                return _describe_image(array.shape, image, level)
    names: Any = getattr(array.metadata, "dimension_names", None) or array.attrs.get(
        "_ARRAY_DIMENSIONS"
    )
    dims = metadata.axis_names(names if names and len(names) == array.ndim else [None] * array.ndim)
    coords = {}
    for dim, size in zip(dims, array.shape, strict=True):  # as xarray stores them
        scale = parent.get(dim) if parent is not None and names and dim != name else None
        if isinstance(scale, zarr.Array) and scale.shape == (size,) and scale.dtype.kind in NUMERIC:
            values, units = _without_pickle(scale, location)[:], scale.attrs.get("units")
            coords[dim] = Coordinate(dim, np.asarray(values), str(units) if units else None)
    return metadata.Description(array.shape, dims, coords)


def _parent(location: str) -> tuple[zarr.Group | None, str]:
    folder, name = posixpath.split(location)
    try:
        return zarr.open_group(folder, mode="r"), name
    except (OSError, ValueError):  # no group, or not ours to see
        return None, name


def _describe_image(shape: tuple[int, ...], image: Any, level: Any) -> metadata.Description:
    axes = [a if isinstance(a, dict) else {"name": a} for a in image.get("axes", _OLD_OME_AXES)]
    if len(axes) != len(shape):
        return metadata.Description(shape, metadata.axis_names([None] * len(shape)))
    dims = metadata.axis_names([axis["name"] for axis in axes])
    steps = [
        *level.get("coordinateTransformations", []),
        *image.get("coordinateTransformations", []),
    ]
    coords = {}
    for number, (dim, axis) in enumerate(zip(dims, axes, strict=True)):
        if axis.get("unit") and steps and all("scale" in s or "translation" in s for s in steps):
            values = np.arange(shape[number], dtype=float)
            for step in steps:
                values = (
                    values * step["scale"][number]
                    if "scale" in step
                    else values + step["translation"][number]
                )
            coords[dim] = Coordinate(dim, values, axis["unit"])
    return metadata.Description(shape, dims, coords)
