"""What every format of arrays does: storage chunks with checksums, and a description."""

from __future__ import annotations

import copy
import hashlib
import json
import math
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from daskproc import engine, readers
from daskproc.data import Data
from daskproc.data.findings import Place, with_found
from daskproc.errors import (
    ArgumentError,
    ArgumentTypeError,
    ReadError,
    WriteError,
    warnings_ignored,
)
from daskproc.ops.masks import Masked
from daskproc.patterns import FrameAxes
from daskproc.places import is_file, locate
from daskproc.readers import limits, metadata
from daskproc.readers.checked import Checks as Checksums
from daskproc.readers.checked import checksum, grid
from daskproc.readers.contents import Opening
from daskproc.readers.handles import start_of
from daskproc.saving.masks import with_fill_value
from daskproc.saving.pieces import Index, Pieces
from daskproc.saving.sink import Checks, Contents, Receipt
from daskproc.sources import Block, Source
from daskproc.storage import Tree

# Storage chunks: the place of each in their grid, and its values.
Chunks = Iterable[tuple[Index, NDArray[Any]]]

_DESCRIBED = re.compile(rb'"%s":\s*\{\s*"version"' % metadata.KEY.encode())
_LABELS = ("units", "long_name", "standard_name")
_FORMAT_BYTES = 1 << 16  # what a format adds to the description is less than this


class Format(Contents):
    """One array in one format."""

    name = "save"
    options: tuple[str, ...] = ()  # further arguments of `save` that `of` takes
    fill_value: Any = None  # what stands for a masked element
    found_at: Sequence[Place] = ()  # where the values that the job finds go in the history

    def __init__(self, data: Data, axes: FrameAxes) -> None:
        if data.dtype.char in "gG":
            raise ArgumentTypeError(f"{data.dtype} differs between machines; convert to 64 bits")
        self.shape, self.dims = data.shape, data.dims
        self.dtype = data.dtype.newbyteorder("<")
        self.description = metadata.describe(data)
        # The attributes that other programs look for.
        self.labels = {key: str(data.attrs[key]) for key in _LABELS if data.attrs.get(key)}
        self.pieces = Pieces.for_reading(data._source.layout, axes)

    @classmethod
    def of(cls, data: Data, axes: FrameAxes, **options: Any) -> tuple[Self, Source, Source | None]:
        """The output, the values to store, and the one that stands for any mask."""
        values, fill_value = with_fill_value(data._masked)
        output = cls(data._with(Masked(values)), axes, **options)
        output.description |= {"is_bool": True} if values.dtype.kind != data.dtype.kind else {}
        return output, values, fill_value

    def facts(self) -> Any:
        """What the output depends on beside its values and its options, for its fingerprint."""
        labels = {key: value for key, value in self.description.items() if key != "history"}
        return type(self).__name__, json.dumps(labels), self.pieces.order

    def settled(self, *known: Block) -> Self:
        """`known` has the values that the job has found, and then that for any mask."""
        found, fill = known[: len(self.found_at)], known[len(self.found_at) :]
        output = copy.copy(self)
        history = with_found(self.description["history"], self.found_at, found)
        output.description = {**self.description, "history": history}
        if fill:
            output.fill_value = value = fill[0][0]
            output.description["fill_value"] = int(value) if value.dtype.kind in "iu" else "nan"
        return output

    @property
    def least_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @abstractmethod
    def foreign(self, path: Path) -> str | None:
        """What `save` did not write, in the file or folder at `path`. None if it wrote it all."""

    def is_own_file(self, name: str) -> bool:
        """Whether a folder in this format may have a file of this name."""
        return False

    def fingerprint_at(self, place: Any) -> str | None:
        """That of the output at `place`, if it has one. `ReadError` if it does not open."""
        with warnings_ignored():
            return readers.open_data(place, Opening()).history[-1].get("fingerprint")

    def is_at(self, place: Any) -> bool:
        try:
            return self.description.get("fingerprint", "") == self.fingerprint_at(place)
        except ReadError:
            return False

    def check_description(self) -> None:
        """Refuse now what `open` would refuse."""
        try:
            metadata.restore(self.description, "it")
            size = len(json.dumps(self.sealed(None))) + _FORMAT_BYTES
            limits.check_text(size, "its description")
        except ReadError as error:
            raise ArgumentError(
                f"the output could not be opened: {error}; leave out the largest coordinates"
            ) from None

    def digest(self, places: Any) -> str:
        history = self.description["history"]
        found = [history[number].get("found") for number, _ in self.found_at]
        facts = json.dumps([found, self.description.get("fill_value"), self.pieces.shape])
        return hashlib.sha256(facts.encode() + np.asarray(places, float).tobytes()).hexdigest()

    def write(self, tree: Tree, places: Any, task: int, boxes: engine.Boxes) -> Receipt:
        ((box, (block,)),) = boxes
        corner, block = tuple(int(along[0]) for along in box), block.astype(self.dtype, copy=False)
        numbers, rows = [], list[tuple[int, int]]()

        def noted() -> Chunks:
            for index, values in self.pieces.within(corner, block):
                chunk = np.ascontiguousarray(values)
                numbers.append(int(np.ravel_multi_index(index, self.pieces.grid)))
                for stored in self._stored_chunks(index, chunk):
                    rows.extend(self._checksums(*stored))
                    yield stored

        self._write(tree, places, noted())
        return Receipt(numbers, np.array(rows, np.int64).reshape(-1, 2))

    def finish(self, tree: Tree, places: Any, checks: Checks) -> None:
        """Add the description, with the checksums of all chunks."""
        table = complete_table(checks, self._cell_count)
        self._describe(tree, places, self.sealed(table.tobytes()))

    def sealed(self, table: bytes | None) -> dict[str, Any]:
        """The description to store. Without a table, it is a stand-in of the same length."""
        checks = Checksums(self.dtype.str, self._cell, table or bytes(4 * self._cell_count))
        return metadata.sealed(self.description, checks)

    @property
    def _cell(self) -> Index:
        """The box of values that has one checksum."""
        return self.pieces.shape

    @property
    def _cell_count(self) -> int:
        return math.prod(grid(self.description["shape"], self._cell))

    def _stored_chunks(self, index: Index, chunk: NDArray[Any]) -> Chunks:
        """What is stored for one chunk of the data."""
        yield index, chunk

    def _checksums(self, index: Index, chunk: NDArray[Any]) -> Iterator[tuple[int, int]]:
        yield int(np.ravel_multi_index(index, self.pieces.grid)), checksum(chunk)

    @abstractmethod
    def _write(self, tree: Any, places: Any, chunks: Chunks) -> None:
        """Store some chunks. The tree of a format that is one file is a `LocalTree`."""

    @abstractmethod
    def _describe(self, tree: Any, places: Any, stored: dict[str, Any]) -> None: ...


def complete_table(checks: Checks, count: int) -> NDArray[np.uint32]:
    """The checksums that the tasks have sent, in the order of their numbers."""
    table = np.full(count, -1, np.int64)
    table[checks[:, 0]] = checks[:, 1]
    if missing := np.count_nonzero(table < 0):
        raise WriteError(f"{missing} of the output's {count} parts were not written")
    return table.astype("<u4")


def is_rescaled(data: Data) -> bool:
    """Whether its integers are brightnesses that span the whole range of their type."""
    return data._history is not None and data._history.name == "rescale"


def is_described(path: Path | str) -> bool:
    """Whether our description starts near the start of a file. The rest may be damaged."""
    return is_file(place := locate(path)) and bool(_DESCRIBED.search(start_of(place, 4096)))
