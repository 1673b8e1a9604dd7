"""An HDF5 file that holds one chunked dataset with Fletcher-32 checksums.

HDF5 allows a single writer. So it only lays the file out, in memory, and tasks fill the chunks by
offset. The rest of the file is written last, when the checksums are known.
"""

from __future__ import annotations

import json
import math
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
from numpy.typing import NDArray

from daskproc.data import Data
from daskproc.errors import ReadError, WriteError
from daskproc.patterns import FrameAxes
from daskproc.places import locate
from daskproc.readers import metadata
from daskproc.readers.cf import REFERENCES
from daskproc.readers.contents import NUMERIC
from daskproc.readers.decoding import CODING
from daskproc.readers.hdf5.filters import fletcher32
from daskproc.readers.hdf5.heap import MARK, is_marked
from daskproc.readers.hdf5.tree import Node, open_tree
from daskproc.saving.formats import Chunks, Format
from daskproc.saving.sketch import Sketch
from daskproc.storage import LocalTree
from daskproc.storage.staging import OUTPUT

if TYPE_CHECKING:
    from xarray import Variable

MakeSignal = Callable[[h5py.Group, str], h5py.Dataset]

# Attributes that stay in the description alone. In the file they would change how the values are
# read, or name variables that are not there.
_NOT_FOR_THE_FILE = {
    *CODING,
    *REFERENCES,
    *metadata.OF_THE_FORMAT,
    "offset",
    "least_significant_digit",
}
_NOT_FOR_THE_FILE |= {"ancillary_variables", "cell_measures", "DIMENSION_LIST", "REFERENCE_LIST"}
_ATTRIBUTE_NAME = re.compile(r"[A-Za-z][\w .:+-]{0,200}(?<! )")  # within what netCDF allows


class Hdf5(Format):
    def __init__(self, data: Data, axes: FrameAxes) -> None:
        super().__init__(data, axes)
        self.coords = dict(data._coords)
        self.attrs = _storable(data.attrs) | self.labels

    @abstractmethod
    def arrange(self, file: h5py.File, make_signal: MakeSignal) -> None:
        """Make the groups, the signal and the coordinates."""

    @staticmethod
    @abstractmethod
    def foreign_member(root: Node) -> str | None:
        """As `foreign`."""

    def foreign(self, path: Path) -> str | None:
        try:
            with open_tree(locate(path)) as root:
                return self.foreign_member(root) if root.text("creator") == "daskproc" else "a file"
        except ReadError:
            return None if is_marked(locate(path)) else "a file"  # ours, though damaged

    def places(self) -> NDArray[np.int64]:
        """The offset of each chunk."""
        return self._sketch(self.sealed(None))[1]

    def begin(self, tree: Any, places: NDArray[np.int64]) -> None:
        tree.reserve(OUTPUT, int(places.max()))

    def _write(self, tree: LocalTree, places: NDArray[np.int64], chunks: Chunks) -> None:
        def runs() -> Iterator[tuple[int, NDArray[Any]]]:
            for index, values in chunks:
                chunk = self.pieces.padded(values).reshape(-1).view(np.uint8)
                yield int(places[index]), chunk
                yield int(places[index]) + len(chunk), np.frombuffer(fletcher32(chunk.data), "u1")

        tree.write_runs(OUTPUT, runs())

    def _describe(self, tree: LocalTree, places: NDArray[np.int64], stored: dict[str, Any]) -> None:
        sketch, offsets = self._sketch(stored)
        if not np.array_equal(offsets, places):
            raise WriteError("HDF5 has laid the file out in two ways; give all workers one version")
        tree.reserve(OUTPUT, sketch.size)
        tree.write_runs(OUTPUT, sketch.runs)

    def _sketch(self, stored: dict[str, Any]) -> tuple[Sketch, NDArray[np.int64]]:
        # Ctrl-C reaches only the main thread, where HDF5 would take it for a failed write.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(self._lay_out, stored).result()

    def _lay_out(self, stored: dict[str, Any]) -> tuple[Sketch, NDArray[np.int64]]:
        sketch, sides = Sketch(), self.pieces.shape
        offsets = np.full(self.pieces.grid, -1, "<i8")

        def note(chunk: Any) -> None:
            corner = zip(chunk.chunk_offset, sides, strict=True)
            offsets[tuple(at // side for at, side in corner)] = chunk.byte_offset

        def make_signal(group: h5py.Group, name: str) -> h5py.Dataset:
            creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            creation.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            sketch.blank_size = math.prod(sides) * self.dtype.itemsize + 4
            signal = group.create_dataset(
                name, self.shape, self.dtype, chunks=sides, dcpl=creation, fletcher32=True
            )
            sketch.blank_size = None
            signal.id.chunk_iter(note)
            signal.attrs[metadata.KEY] = np.bytes_(json.dumps(stored))
            _set_attributes(signal, self.attrs)
            signal.attrs.update({} if self.fill_value is None else {"_FillValue": self.fill_value})
            return signal

        # From HDF5 1.10 on, headers and chunk indices have checksums of their own.
        with h5py.File(sketch, "w", libver=("v110", "v110")) as file:
            file.attrs["comment"] = np.bytes_(MARK)
            file.attrs["creator"] = "daskproc"
            self.arrange(file, make_signal)
        return sketch, offsets


def add_coordinate(group: h5py.Group, name: str, coord: Variable) -> None:
    """Store a coordinate of numbers or of texts, with its attributes."""
    if coord.dtype.kind in NUMERIC:
        field = group.create_dataset(name, data=coord.values, fletcher32=coord.ndim > 0)
    else:
        texts = coord.values.astype(str).astype(object)
        field = group.create_dataset(name, data=texts, dtype=h5py.string_dtype())
    # By `dtype` xarray tells durations and truth values from numbers.
    marks = {"dtype": str(coord.attrs["dtype"])} if "dtype" in coord.attrs else {}
    _set_attributes(field, _storable(coord.attrs) | marks)


def _storable(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """The attributes that are one text or some numbers, which HDF5 and netCDF both hold."""
    found: dict[str, Any] = {}
    for key, value in attrs.items():
        if key in _NOT_FOR_THE_FILE or not _ATTRIBUTE_NAME.fullmatch(str(key)):
            continue
        items = list(value) if isinstance(value, list | tuple) else [value]
        if isinstance(value, str):
            found[str(key)] = str(value)
        elif isinstance(value, np.ndarray) or all(isinstance(i, Real | np.bool_) for i in items):
            numbers = np.asarray(value)
            if numbers.size and numbers.ndim < 2 and numbers.dtype.char in "?bBhHiIlLqQfd":
                found[str(key)] = numbers.astype("i1") if numbers.dtype == bool else numbers
    return found


def _set_attributes(dataset: h5py.Dataset, attrs: Mapping[str, Any]) -> None:
    for key, value in attrs.items():
        if isinstance(value, str):  # HDF5's texts are UTF-8, and end at the first null
            value = value.replace("\0", "").encode(errors="replace").decode()
        dataset.attrs[key] = value


def is_own_signal(signal: Node | None) -> bool:
    return signal is not None and len(signal.files) == 1 and metadata.KEY in signal.h5.attrs
