"""Zarr 2 and 3 arrays, groups and OME-Zarr images, in a folder or at an fsspec URL."""

from __future__ import annotations

import base64
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from threading import Condition
from typing import Any

import numpy as np
import zarr
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from daskproc.data import Data, coordinate
from daskproc.errors import MissingFileError, ReadError
from daskproc.fingerprints import Files
from daskproc.ops.masks import Masked
from daskproc.places import Url, folder_of, is_file, joined, name_of
from daskproc.readers import cf, limits, metadata
from daskproc.readers.checked import CheckedStore, Checks
from daskproc.readers.contents import NUMERIC, Entry, Opening, absent, check_numeric, several
from daskproc.readers.decoding import Coding
from daskproc.readers.files import Stamp, reading
from daskproc.readers.reordered import in_saved_order
from daskproc.readers.spacing import AXIS_TYPES, Spacing, spaced_axis
from daskproc.readers.zarr_files import GuardedStore, LocalChunks
from daskproc.sources import Store, Stored

MAX_NODES = 10_000
MAX_DEPTH = 16
_LOCAL = ("file", "local")
_MOST_PARTS_OF_A_LEVEL = 3  # of its path in an OME image, such as "scale0/image"
_OLD_OME_AXES = ("t", "c", "z", "y", "x")  # before version 0.3, which began to name them

Array = zarr.Array[Any]


@dataclass(frozen=True)
class ZarrStore:
    location: str
    name: str
    state: Stamp  # of the metadata file
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    storage_chunk: tuple[int, ...]
    is_complete: bool  # as `save` writes every chunk, one that is missing was lost

    @property
    def files(self) -> tuple[str, ...]:
        if not isinstance(self.location, Url):
            return self.location, _joined(self.location, self.name)  # which may be a link
        parts = (part.partition("://") for part in self.location.split("::"))
        paths = [path or kind for kind, _, path in parts if kind in _LOCAL or "/" in kind]
        return self.location, *(os.path.abspath(os.path.expanduser(path)) for path in paths)

    def __fingerprint__(self) -> object:
        """A chunk can be written anew while the metadata stays as it is."""
        return self.state, self.name, Files([_joined(self.location, self.name)])

    def read(self, box: tuple[slice, ...]) -> NDArray[Any]:
        with reading(f"a chunk of {_joined(self.location, self.name)}"), self.state.unchanged():
            try:
                return np.asarray(self._quickest()[box], self.dtype)
            except MemoryError as error:  # a codec allocates what a chunk's header declares
                raise OSError("it is corrupt, or there is no memory for it") from error

    def checks(self) -> Checks | None:
        with reading(self.location):
            return metadata.checks_in(_stored(self._open(), self.location), self.location)

    @cached(LRUCache(64), condition=Condition())
    def _quickest(self) -> Array | LocalChunks:
        array, where = self._open(), _joined(self.location, self.name)
        chunks = None if isinstance(where, Url) else LocalChunks.of(array, where, self.is_complete)
        return chunks or array

    def _open(self) -> Array:
        files = GuardedStore.at(_joined(self.location, self.name), self.is_complete)
        array = zarr.open_array(files, mode="r")
        if (array.shape, array.dtype) != (self.shape, self.dtype):
            raise ReadError(f"{self.location} has changed since it was opened; open it again")
        return _without_pickle(array, self.location)


def entries(location: str) -> list[Entry]:
    location = _inside(location)
    with reading(location):
        root = _root(location)
        arrays = [root] if isinstance(root, zarr.Array) else _arrays_in(root, location, True)
        return [_entry(array) for array in arrays]


def open_data(location: str, opening: Opening) -> Data:
    name, location = name_of(location), _inside(location)
    with reading(location):
        root = _root(location)
        array = _without_pickle(_choose(root, location, opening.dataset), location)
        where = _joined(location, array.path)
        check_numeric(array.dtype, where)
        marker = _joined(where, "zarr.json" if array.metadata.zarr_format == 3 else ".zarray")
        state = Stamp.of(marker)
        stored = _stored(array, where)
        is_saved = stored is not None and _has_our_codec(array)
        checks = metadata.checks_in(stored, where) if is_saved else None
        if stored and checks and list(array.shape) != stored["shape"]:
            raise ReadError(f"{where} is damaged: it was saved with shape {stored['shape']}")
        description = metadata.restore_for(array.shape, stored, where)
        form = array.shape, array.dtype, array.chunks
        is_complete = (is_saved and bool(description)) or "daskproc_level" in array.attrs
        store: Store = ZarrStore(location, array.path, state, *form, is_complete)
        if checks:
            store = CheckedStore.of(store, checks, where, ZarrStore.checks, store)
        if stored and description:
            _check_first_level(stored, where)
            store, description = in_saved_order(store, description, stored.get("order"), where)
        image = None if description else _describe_image(array, where)
        description = description or image or _describe(array, where, opening.decode)
        description = description.with_attrs(array.attrs, opening.decode)
        attrs = _cf_attrs(array, is_image=image is not None)
        coding = Coding.of(attrs, array.dtype, where) if opening.decode else None
        given = Masked(Stored(store, isinstance(location, Url)))
        return description.of(given, array.path or name, coding)


def _inside(location: str) -> str:
    """The store in a zip file, at its top or in its only folder."""
    if not is_file(location):
        return location
    if isinstance(location, Url):
        top = Url(f"zip://::{location.full}", {location.split(":")[0]: location.options})
    else:
        top = Url("zip://::file://" + location)
    names = [name for name in top.names() if name != "__MACOSX"]
    return top / names[0] if len(names) == 1 and not is_file(top / names[0]) else top


def _cf_attrs(array: Array, is_image: bool = False) -> dict[str, Any]:
    """xarray keeps `_FillValue` as the fill value of Zarr 2, and for floats in Zarr 3 as bytes.

    In an OME image, the fill value is a value like any other.
    """
    attrs: dict[str, Any] = dict(array.attrs)
    if (
        "_ARRAY_DIMENSIONS" in attrs
        and not is_image
        and array.metadata.zarr_format == 2
        and array.fill_value is not None
    ):
        attrs.setdefault("_FillValue", array.fill_value)
    parts = np.ravel(attrs.get("_FillValue", [])).tolist()
    if parts and all(isinstance(part, str) and part[11:] == "=" for part in parts):
        numbers = [struct.unpack("<d", base64.b64decode(part))[0] for part in parts]
        attrs["_FillValue"] = complex(*numbers) if numbers[1:] else numbers[0]
    return attrs


def _stored(array: Array, where: str) -> dict[str, Any] | None:
    if isinstance(array.attrs.get(metadata.KEY), str):
        return None  # that of a netCDF file, which xarray has carried along
    if metadata.KEY in array.attrs:
        return metadata.unsealed(array.attrs[metadata.KEY], where)
    for key, value in array.attrs.items():
        is_ours = isinstance(value, dict) and {"version", "coords", "patterns"} <= value.keys()
        if is_ours and len(key) == len(metadata.KEY):
            raise ReadError(f"{where} has damaged daskproc metadata: its name is {key!r}")
    return None


def _check_first_level(stored: dict[str, Any], where: str) -> None:
    """A smaller level of a saved pyramid has the seal of the first, which may lie beside it."""
    if "first_level" not in stored:
        return
    group, _ = next(_parents(where), (None, ""))
    first = group.get("0") if group is not None and _ome(group).get("multiscales") else None
    described = _stored(first, where) if isinstance(first, zarr.Array) else None
    if described and described.get("seal") != stored["first_level"]:
        raise ReadError(f"{where} is of another save than its first level; save the pyramid again")


def _has_our_codec(array: Array) -> bool:
    """Whether the array is as `save` made it, and not one that only got its attributes."""
    codecs = array.compressors
    return not array.shards and len(codecs) == 1 and getattr(codecs[0], "checksum", False)


def _joined(location: str, name: str) -> str:
    return joined(location, name) if name else location


def _root(location: str) -> Array | zarr.Group:
    try:
        return zarr.open(GuardedStore.at(location), mode="r")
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
    holders: list[Array | zarr.Group] = [node, *arrays]
    helpers = cf.referenced(one.attrs.get(key, "") for one in holders for key in cf.REFERENCES)
    arrays = [array for array in arrays if array.basename not in helpers] or arrays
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


def _axis_names(array: Array) -> tuple[str, ...] | None:
    names: Any = getattr(array.metadata, "dimension_names", None)
    names = names or array.attrs.get("_ARRAY_DIMENSIONS", ())
    return tuple(names) if len(names) == array.ndim else None


def _describe(array: Array, where: str, decode: bool) -> metadata.Description:
    """With the coordinates that xarray stores beside it."""
    names = _axis_names(array)
    dims = metadata.axis_names(names or [None] * array.ndim)
    group, own_name = next(_parents(where), (None, ""))
    if group is None or names is None:
        return metadata.Description(array.shape, dims)

    def find(name: str) -> cf.Field | None:
        found = group.get(name) if name != own_name and ".." not in name else None
        if not isinstance(found, zarr.Array):
            return None

        def load() -> NDArray[Any]:
            limits.check_declared(found.nbytes, found.nbytes_stored, f"{name} beside {where}")
            return np.asarray(found[...])

        axes = _axis_names(_without_pickle(found, where))
        return cf.Field(
            (name,) if axes is None else axes, found.shape, found.dtype, _cf_attrs(found), load
        )

    sizes = dict(zip(dims, array.shape, strict=True))
    coords = cf.coordinates(sizes, array.attrs, group.attrs, find, decode)
    return metadata.Description(array.shape, dims, coords)


def _parents(location: str) -> Iterator[tuple[zarr.Group, str]]:
    """The nearest groups above `location`, each with the path from it."""
    names: list[str] = []
    while len(names) < _MOST_PARTS_OF_A_LEVEL and name_of(location):
        location, names = folder_of(location), [name_of(location), *names]
        if isinstance(location, Url) and location.endswith("://"):  # above a server or a bucket
            return
        try:
            yield zarr.open_group(GuardedStore.at(location), mode="r"), "/".join(names)
        except (OSError, ValueError):  # no group, or not ours to see
            return


def _describe_image(array: Array, where: str) -> metadata.Description | None:
    """The description of a level of an OME image, if the array is one."""
    for group, path in _parents(where):
        for image in _ome(group).get("multiscales", []):
            for level in image["datasets"]:
                if level["path"] == path:
                    return _describe_level(array.shape, _ome(group), image, level)
    return None


def _describe_level(
    shape: tuple[int, ...], ome: Any, image: Any, level: Any
) -> metadata.Description:
    axes = [
        axis if isinstance(axis, dict) else {"name": axis, "type": AXIS_TYPES.get(axis)}
        for axis in image.get("axes", _OLD_OME_AXES)
    ]
    attrs = {"image_label": True} if "image-label" in ome else {}
    if len(axes) != len(shape):
        return metadata.Description(shape, metadata.axis_names([None] * len(shape)), attrs=attrs)
    dims = metadata.axis_names([axis["name"] for axis in axes])
    moves = [
        *level.get("coordinateTransformations", []),
        *image.get("coordinateTransformations", []),
    ]
    is_known = moves and all("scale" in move or "translation" in move for move in moves)
    steps, starts = np.ones(len(shape)), np.zeros(len(shape))
    for move in moves if is_known else ():
        scale = move.get("scale", 1)
        steps, starts = steps * scale, starts * scale + move.get("translation", 0)
    labels = [channel.get("label") for channel in ome.get("omero", {}).get("channels", [])]
    coords = {}
    for dim, size, axis, step, start in zip(dims, shape, axes, steps, starts, strict=True):
        axis_type = axis.get("type") if axis.get("type") in AXIS_TYPES.values() else None
        spacing = Spacing(step, axis.get("unit"), start) if is_known else Spacing()
        if axis_type or spacing != Spacing():
            coords[dim] = spaced_axis(dim, size, spacing, axis_type)
        if axis_type == "channel" and len(labels) == size and all(labels):
            coords[f"{dim}_name"] = coordinate(dim, list(map(str, labels)))
    return metadata.Description(shape, dims, coords, attrs=attrs)
