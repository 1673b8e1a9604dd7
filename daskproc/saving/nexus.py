"""A NeXus file, whose `NXdata` group holds one chunked, uncompressed dataset.

HDF5 allows a single writer. So it only lays the file out, and tasks fill the chunks by offset.
"""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from daskproc.data import Data
from daskproc.patterns import FrameAxes, frame_axes
from daskproc.readers import metadata
from daskproc.saving.formats import Format, Parts, write_in_place

_SIGNAL = "/entry/data/data"


class Nexus(Format):
    def __init__(self, data: Data, axes: FrameAxes) -> None:
        super().__init__(data, axes)
        self.coords = dict(data._coords)
        self.patterns = {name: frame_axes(p, data.dims) for name, p in data.patterns.items()}

    def begin(self, path: Path) -> None:
        creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        creation.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        # No other process knows this file, and many cluster file systems have no locks.
        with h5py.File(path, "x", locking=False) as file:
            signal = file.create_dataset(
                _SIGNAL,
                self.shape,
                self.dtype,
                chunks=self.pieces.shape,
                dcpl=creation,
                fill_time="never",
            )
            signal.attrs[metadata.KEY] = json.dumps(self.description)
            file.attrs.update(default="entry", creator="daskproc")
            file["entry"].attrs.update(NX_class="NXentry", default="data")
            signal.parent.attrs.update(NX_class="NXdata", signal="data")
            self._add_patterns(signal.parent)
            self._add_axes(signal.parent)

    def places(self, path: Path) -> NDArray[np.int64]:
        """The offset of each chunk."""
        offsets = np.full(self.pieces.grid, -1, np.int64)

        def note(chunk: Any) -> None:
            offsets[tuple(np.floor_divide(chunk.chunk_offset, self.pieces.shape))] = (
                chunk.byte_offset
            )

        with h5py.File(path, locking=False) as file:
            file[_SIGNAL].id.chunk_iter(note)
        return offsets

    def write(self, path: Path, places: NDArray[np.int64], parts: Parts) -> None:
        write_in_place(path, ((int(places[at]), self.pieces.padded(part)) for at, part in parts))

    def _add_axes(self, group: h5py.Group) -> None:
        """The coordinates, for other programs. Ours reads them from the description."""
        axes = ["."] * len(self.shape)
        for name, coord in self.coords.items():
            field, axis = _free_name(group, name), self.dims.index(coord.dim)
            is_number = coord.values.dtype.kind in "biufc"
            group[field] = coord.values if is_number else coord.values.astype(str).astype(object)
            group[field].attrs.update({"units": coord.units} if coord.units else {})
            group.attrs[f"{field}_indices"] = axis
            if name == coord.dim:
                axes[axis] = field
        group.attrs["axes"] = axes

    def _add_patterns(self, group: h5py.Group) -> None:
        """The patterns, as Savu stores them."""
        patterns = group.create_group("patterns")
        patterns.attrs["NX_class"] = "NXcollection"
        for name, axes in self.patterns.items():
            stored = patterns.create_group(_free_name(patterns, name.upper()))
            stored.attrs["NX_class"] = "NXparameters"
            stored["core_dims"] = np.array(axes.core, np.int64)
            stored["slice_dims"] = np.array(axes.slices[::-1], np.int64)


def _free_name(group: h5py.Group, wanted: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]", "_", wanted) or "_"
    while name in group:
        name += "_"
    return name
