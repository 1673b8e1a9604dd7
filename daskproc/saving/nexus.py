"""A NeXus file with one `NXdata` group."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import h5py
import numpy as np

from daskproc.data import Data
from daskproc.data.labels import calendar_of
from daskproc.patterns import FrameAxes, frame_axes
from daskproc.readers.hdf5.tree import Node
from daskproc.readers.nexus.axes import field_name
from daskproc.saving.hdf5 import Hdf5, MakeSignal, add_coordinate, is_own_signal
from daskproc.saving.registry import writer

if TYPE_CHECKING:
    from xarray import Variable

# NXdata gives these names a meaning of their own.
_RESERVED = re.compile(r"title|(.*_)?(offset|scaling_factor|errors)|.*_(mask|weights|indices)")


@writer(".nxs", ".nx", ".h5", ".hdf5", ".hdf")
class Nexus(Hdf5):
    def __init__(self, data: Data, axes: FrameAxes) -> None:
        super().__init__(data, axes)
        self.patterns = {name: frame_axes(p, data.dims) for name, p in data.patterns.items()}
        fields: dict[str, str] = self.description.setdefault("fields", {})
        for name in self.coords:
            wanted = name + "_" * bool(_RESERVED.fullmatch(field_name(name, ())))
            fields[name] = field_name(wanted, {"data", "patterns", *fields.values()})

    @staticmethod
    def foreign_member(root: Node) -> str | None:
        entry, group = root.find("entry"), root.find("entry/data")
        if not (
            isinstance(entry, Node)
            and isinstance(group, Node)
            and is_own_signal(group.dataset("data"))
        ):
            return "a file"
        ours = {"data", "patterns"} | {name.removesuffix("_indices") for name in group.h5.attrs}
        members = (root, {"entry"}), (entry, {"data"}), (group, ours)
        added = (
            f"{g.path.rstrip('/')}/{n}" for g, known in members for n in g.names if n not in known
        )
        return next(added, None)

    def arrange(self, file: h5py.File, make_signal: MakeSignal) -> None:
        file.attrs["default"] = "entry"
        file.create_group("entry").attrs.update(NX_class="NXentry", default="data")
        group = file["entry"].create_group("data")
        group.attrs.update(NX_class="NXdata", signal="data")
        make_signal(group, "data")
        self._add_patterns(group)
        self._add_axes(group)

    def _add_axes(self, group: h5py.Group) -> None:
        axes = ["."] * len(self.shape)
        for name, coord in self.coords.items():
            field = self.description["fields"][name]
            along = [self.dims.index(str(dim)) for dim in coord.dims]
            add_coordinate(group, field, _encoded(coord))
            group.attrs[f"{field}_indices"] = along[0] if len(along) == 1 else np.array(along, int)
            if coord.dims == (name,):
                axes[along[0]] = field
        group.attrs["axes"] = axes

    def _add_patterns(self, group: h5py.Group) -> None:
        """The patterns, as Savu stores them."""
        patterns = group.create_group("patterns")
        patterns.attrs["NX_class"] = "NXcollection"
        for name, axes in self.patterns.items():
            stored = patterns.create_group(field_name(name.upper(), patterns))
            stored.attrs["NX_class"] = "NXparameters"
            stored["core_dims"] = np.array(axes.core, np.int64)
            stored["slice_dims"] = np.array(axes.slices[::-1], np.int64)


def _encoded(coord: Variable) -> Variable:
    """NeXus has dates as texts of ISO 8601, and durations as numbers with a unit."""
    from xarray import Variable

    values, attrs = coord.values, dict(coord.attrs)
    if values.dtype.kind == "m":
        values, attrs["units"] = values / np.timedelta64(1, "s"), "s"
    elif values.dtype.hasobject and (calendar := calendar_of(coord)):
        texts = [date.isoformat() for date in values.flat]
        values, attrs["calendar"] = np.reshape(texts, values.shape), calendar
    return Variable(coord.dims, values, attrs)
