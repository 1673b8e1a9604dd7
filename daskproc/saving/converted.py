"""Formats that a library writes in one go. Tasks fill a plain file, and the last converts that."""

from __future__ import annotations

import inspect
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc import engine, plugins
from daskproc.data import Data
from daskproc.errors import ReadError, WriteError
from daskproc.fingerprints import Borrowed
from daskproc.ops.masks import Masked
from daskproc.ops.percentiles.tiles import boxes
from daskproc.patterns import FrameAxes
from daskproc.places import is_file, locate
from daskproc.readers import metadata
from daskproc.readers.decoding import Coding
from daskproc.readers.files import Stamp
from daskproc.readers.handles import start_of
from daskproc.readers.npy import NpyStore
from daskproc.saving.formats import Chunks, Format
from daskproc.sources import Stored
from daskproc.storage import LocalTree
from daskproc.storage.staging import OUTPUT

_VALUES = "values"
_MARK = re.compile(rb"daskproc \d+ ([0-9a-f-]*)\.")
_MARK_VERSION, _MARKED_BYTES = 1, 1 << 20
_BLOCK_SIZE = 1 << 19  # elements; a writer holds a few copies of a block, which no plan counts


def in_blocks(data: Data) -> Iterator[NDArray[Any]]:
    """For a function that writes a file: all values, in C order and a few MiB at a time."""
    for box in boxes(data.shape, _BLOCK_SIZE):
        yield data[box].compute()


class Converted(Format):
    def __init__(self, data: Data, axes: FrameAxes) -> None:
        """The plain file is in C order, whatever the pattern."""
        every = tuple(range(data.ndim))
        super().__init__(data, FrameAxes(every[-2:], every[:-2]))

    @abstractmethod
    def _convert(self, values: Path, output: Path, stored: dict[str, Any]) -> None:
        """Write the file `output`."""

    @property
    def least_bytes(self) -> int:
        return 2 * super().least_bytes

    def begin(self, tree: Any, places: None) -> None:
        tree.reserve(_VALUES, super().least_bytes)

    def _write(self, tree: LocalTree, places: None, chunks: Chunks) -> None:
        def offset(index: tuple[int, ...]) -> int:
            corner = np.multiply(index, self.pieces.shape)
            return int(np.ravel_multi_index(tuple(corner), self.shape)) * self.dtype.itemsize

        tree.write_runs(_VALUES, ((offset(index), values) for index, values in chunks))

    def _describe(self, tree: LocalTree, places: None, stored: dict[str, Any]) -> None:
        with tree.workshop() as folder:
            # Libraries go by the suffix, so the file has the output's own name.
            self._convert(tree.place(_VALUES), folder / self.file_name, stored)
            if not (folder / self.file_name).is_file():
                raise WriteError(f"the writer of {self.file_name} has made no such file")
            if others := sorted({file.name for file in folder.iterdir()} - {self.file_name}):
                raise WriteError(
                    f"the writer of {self.file_name} has also made {', '.join(others)}, which "
                    "would be lost; an output format must be a single file"
                )
            tree.add(OUTPUT, folder / self.file_name)

    file_name = OUTPUT


class ByFunction(Converted):
    """The format of a function that `writer` has decorated."""

    def __init__(
        self, data: Data, axes: FrameAxes, function: Callable[..., Any], given: Mapping[str, Any]
    ) -> None:
        super().__init__(data, axes)
        self.function, self.given, self.data_name = function, given, data.name

    def facts(self) -> Any:
        is_ours = plugins.is_built_in(self.function.__module__)
        code = self.function if is_ours else Borrowed(self.function, "code")
        return super().facts(), code, self.data_name

    def foreign(self, path: Path) -> str | None:
        if not self._takes_mark:
            return "the writer of this format stores no mark by which to tell"
        return None if self._mark_at(path) else "a file"

    def fingerprint_at(self, place: Any) -> str | None:
        if not (mark := self._mark_at(place)):
            raise ReadError(f"{place} has no mark of daskproc's")
        return mark[1].decode()

    def _convert(self, values: Path, output: Path, stored: dict[str, Any]) -> None:
        source = Stored(NpyStore(Stamp.of(str(values)), 0, self.shape, self.dtype))
        description = metadata.restore({**stored, "fingerprint": None}, output.name)
        data = description.of(
            Masked(source), self.data_name, Coding.of({}, self.dtype, output.name)
        )
        mark = f"daskproc {_MARK_VERSION} {stored.get('fingerprint', '')}."
        with engine.in_this_thread():
            self.function(
                output, data, **self.given, **({"mark": mark} if self._takes_mark else {})
            )

    @property
    def _takes_mark(self) -> bool:
        return "mark" in inspect.signature(self.function).parameters

    @staticmethod
    def _mark_at(path: Any) -> re.Match[bytes] | None:
        return (
            _MARK.search(start_of(place, _MARKED_BYTES)) if is_file(place := locate(path)) else None
        )
