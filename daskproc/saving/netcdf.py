"""A netCDF-4 file with one variable. xarray encodes its coordinates by the CF conventions."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import h5py
import numpy as np
from numpy.typing import NDArray

from daskproc.data import Data
from daskproc.data.labels import calendar_of
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.patterns import FrameAxes
from daskproc.readers.cf import default_fill
from daskproc.readers.hdf5.scales import NO_VALUES, is_by_netcdf_library
from daskproc.readers.hdf5.tree import Node
from daskproc.readers.nexus.axes import field_name
from daskproc.saving.formats import is_rescaled
from daskproc.saving.hdf5 import Hdf5, MakeSignal, add_coordinate, is_own_signal
from daskproc.saving.masks import free_value
from daskproc.saving.pieces import Index
from daskproc.saving.registry import writer
from daskproc.saving.sink import Checks
from daskproc.sources import Source
from daskproc.storage import Tree
from daskproc.storage.staging import OUTPUT

if TYPE_CHECKING:
    from xarray import Variable

# Among the checksums, a row with this number says that a chunk holds netCDF's default fill value.
_HAS_DEFAULT_FILL = -1


@writer(".nc", ".nc4")
class NetCdf(Hdf5):
    """Programs take one integer of each type for missing, unless another `_FillValue` is declared.

    So if the data has that integer, the file declares one that the data does not have.
    """

    @classmethod
    def of(cls, data: Data, axes: FrameAxes, **options: Any) -> tuple[Self, Source, Source | None]:
        if data.dtype.kind in "bc" or data.dtype.char == "e":
            raise ArgumentTypeError(
                f"netCDF does not hold {data.dtype}; convert it with astype, or save as .zarr"
            )
        if not (data.dtype == np.uint16 and is_rescaled(data)):
            return super().of(data, axes)
        made = super().of(data.astype(np.int32), axes)  # as it may leave no value free
        made[0].description["narrower_dtype"] = "uint16"
        return made

    def __init__(self, data: Data, axes: FrameAxes) -> None:
        super().__init__(data, axes)
        self.dim_names: dict[str, str] = {}
        for dim in self.dims:
            self.dim_names[dim] = field_name(dim, self.dim_names.values())
        self.fields: dict[str, str] = self.description.setdefault("fields", {})
        for name, coord in self.coords.items():
            taken = {*self.dim_names.values(), *self.fields.values()}
            is_axis = coord.dims == (name,)
            self.fields[name] = self.dim_names[name] if is_axis else field_name(name, taken)
        self.variable = field_name(
            (data.name or "").rpartition("/")[2].partition(".")[0] or "data",
            {*self.dim_names.values(), *self.fields.values()},
        )
        self.coords = {name: _encoded(coord) for name, coord in self.coords.items()}
        # It is a name, or pairs such as "crs: x y".
        words = str(data.attrs.get("grid_mapping", "")).split()
        if words and all(word.rstrip(":") in self.fields for word in words):
            self.attrs["grid_mapping"] = " ".join(
                self.fields[word.rstrip(":")] + ":" * word.endswith(":") for word in words
            )

    @staticmethod
    def foreign_member(root: Node) -> str | None:
        signal = next(
            (child for child in root.children if not child.is_group and is_own_signal(child)), None
        )
        if signal is None or is_by_netcdf_library(root):
            return "a file"
        ours = {signal.basename, *(signal.text("coordinates") or "").split()}
        ours |= {dim[0].name[1:] for dim in signal.h5.dims if len(dim)}
        return next((name for name in root.names if name not in ours), None)

    def arrange(self, file: h5py.File, make_signal: MakeSignal) -> None:
        file.attrs["Conventions"] = np.bytes_("CF-1.9")
        signal = make_signal(file, self.variable)
        for name, coord in self.coords.items():
            add_coordinate(file, self.fields[name], coord)
        for name, size in zip(self.dim_names.values(), self.shape, strict=True):
            if name in file:
                file[name].make_scale(name)
            else:
                file.create_dataset(name, (size,), "f4").make_scale(f"{NO_VALUES}.{size:10}")
        others = {self.fields[n]: c.dims for n, c in self.coords.items() if c.dims != (n,)}
        for name, dims in {self.variable: self.dims, **others}.items():
            for axis, dim in enumerate(dims):
                file[name].dims[axis].attach_scale(file[self.dim_names[str(dim)]])
        if others:
            signal.attrs["coordinates"] = np.bytes_(" ".join(others))

    def _checksums(self, index: Index, chunk: NDArray[Any]) -> Iterator[tuple[int, int]]:
        yield from super()._checksums(index, chunk)
        if self.fill_value is None and self.dtype.kind in "iu":
            default = default_fill({}, self.dtype).get("_FillValue")
            if default is not None and (chunk == default).any():
                yield _HAS_DEFAULT_FILL, 0

    def finish(self, tree: Tree, places: NDArray[np.int64], checks: Checks) -> None:
        is_note, output = checks[:, 0] == _HAS_DEFAULT_FILL, copy.copy(self)
        if is_note.any():
            output.fill_value = self._free_value(tree, places)
        Hdf5.finish(output, tree, places, checks[~is_note])

    def _free_value(self, tree: Tree, places: NDArray[np.int64]) -> Any:
        size = math.prod(self.pieces.shape) * self.dtype.itemsize
        chunks = (np.frombuffer(tree.read(OUTPUT, int(at), size), self.dtype) for at in places.flat)
        if (value := free_value(chunks, self.dtype)) is None:
            raise ArgumentError(
                f"the data uses every value of {self.dtype}, and netCDF takes one for missing; "
                "save it in a wider type (astype), or as .nxs or .zarr"
            )
        return value


def _encoded(coord: Variable) -> Variable:
    """With dates and durations as numbers, in the units and the calendar that they were read in."""
    from xarray import Variable, conventions

    values, attrs = coord.values, dict(coord.attrs)
    is_time = values.dtype.kind in "mM" or (values.dtype.hasobject and calendar_of(coord))
    if not is_time and values.dtype.kind not in "biuf":
        return Variable(coord.dims, values.astype(str), attrs)
    encoding: dict[str, Any] = {"_FillValue": None}
    if is_time:
        attrs = {key: attrs[key] for key in attrs if key not in ("units", "calendar", "dtype")}
        if "units" in coord.encoding:
            encoding |= {"units": coord.encoding["units"], "dtype": np.float64}
        if values.dtype.kind == "M" and coord.encoding.get("calendar") in ("standard", "gregorian"):
            encoding["calendar"] = coord.encoding["calendar"]
    elif values.dtype.char == "e":
        values = values.astype(np.float32)
    return conventions.encode_cf_variable(Variable(coord.dims, values, attrs, encoding))
