"""HDF5's dimension scales, with which netCDF-4 names axes and ties coordinates to them."""

from __future__ import annotations

import math
import posixpath
from functools import partial
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
from numpy.typing import NDArray

from daskproc.errors import ReadError, warn
from daskproc.readers import cf, limits, metadata
from daskproc.readers.contents import NUMERIC
from daskproc.readers.files import Stamp
from daskproc.readers.hdf5.tree import Node
from daskproc.readers.hdf5.written import has_own_fill, read_all

if TYPE_CHECKING:
    from xarray import Variable

NO_VALUES = "This is a netCDF dimension but not a netCDF variable"
_TEXT_BYTES = 32  # of memory for each text, however short


def is_scale(node: Node) -> bool:
    return node.text("CLASS") == "DIMENSION_SCALE"


def has_values(scale: Node) -> bool:
    return not (scale.text("NAME") or "").startswith(NO_VALUES)


def dimension_scales(node: Node) -> list[tuple[Node | None, str | None]]:
    """For each axis, its scale and its label."""
    dataset, root = node.h5, _root(node)
    if is_scale(node) and node.ndim == 1:
        return [(node, None)]
    if "DIMENSION_LIST" not in dataset.attrs and "DIMENSION_LABELS" not in dataset.attrs:
        return [(None, None)] * node.ndim
    return [(root.dataset(dim[0].name) if len(dim) else None, dim.label) for dim in dataset.dims]


def default_fill(node: Node) -> dict[str, Any]:
    """The `_FillValue` that netCDF implies. What `save` wrote has all its masks declared."""
    implied = cf.default_fill(node.attrs, node.dtype)
    if not implied or not node.shape or h5py.h5a.exists(node.h5.id, metadata.KEY.encode()):
        return {}
    is_in_use = has_own_fill(node.h5) and node.h5.fillvalue == implied["_FillValue"]
    return implied if is_in_use or is_by_netcdf_library(_root(node)) else {}


def coordinates(
    signal: Node, group: Node, dims: tuple[str, ...], decode: bool
) -> dict[str, Variable]:
    """The scales of `signal`, whose axes are `dims`, and the coordinates that it lists."""
    along = [scale for scale, _ in dimension_scales(signal)]
    axis_of = {scale.identity: dim for scale, dim in zip(along, dims, strict=True) if scale}
    attached = {scale.basename: scale for scale in along if scale}
    sizes = dict(zip(dims, signal.shape, strict=True))

    def find(name: str) -> cf.Field | None:
        node = attached.get(name) or _nearest(group, name)
        if node is None or node.identity == signal.identity or not has_values(node):
            return None
        if node.dtype.kind not in NUMERIC and not h5py.check_string_dtype(node.dtype):
            return None
        if node.identity in axis_of:
            axes: tuple[str, ...] = (axis_of[node.identity],)
        else:
            scales = dimension_scales(node)
            axes = tuple(axis_of.get(scale.identity, "") if scale else "" for scale, _ in scales)
        if name in sizes and not any(axes):
            return None
        if len(axes) < node.ndim and node.dtype == "S1":
            axes += ("",)  # the characters of each text
        shape = node.shape
        if node.tree.is_partial and axes[:1] == dims[:1] and node.is_array:
            shape = (signal.shape[0], *shape[1:])
        return cf.Field(axes, shape, node.dtype, node.attrs, partial(_values, node, shape))

    return cf.coordinates(sizes, signal.attrs, group.attrs, find, decode)


def _root(node: Node) -> Node:
    return node.tree.node("/", node.files, "/")


def _nearest(group: Node, name: str) -> Node | None:
    """CF seeks a name in the variable's own group, and then in those above it."""
    folder, root = group.name, _root(group)
    while not (found := root.dataset(posixpath.normpath(posixpath.join(folder, name)))):
        if folder == posixpath.dirname(folder):
            break
        folder = posixpath.dirname(folder)
    return found


def _values(node: Node, shape: tuple[int, ...]) -> NDArray[Any] | None:
    """They are NaN where an unfinished scan has none yet."""
    if node.dtype.kind not in NUMERIC:
        size = math.prod(shape) * max(node.dtype.itemsize, _TEXT_BYTES)
        limits.check_declared(size, lambda: Stamp.of(node.files[-1]).size, node.path)
        return np.asarray(node.h5[()])
    try:
        values = read_all(node)
    except ReadError as error:  # as NeXus's axes are
        warn(f"the coordinate {node.basename} is left out: {error}")
        return None
    if values.shape == shape:
        return values
    lacking = np.full((max(0, shape[0] - len(values)), *shape[1:]), np.nan)
    return np.concatenate([values, lacking])[: shape[0]]


def is_by_netcdf_library(root: Node) -> bool:
    """Whether a netCDF library has made the file, which `save` does without one."""
    return bool(root.attribute("_NCProperties"))
