"""What every output format does, and the two ways in which tasks put bytes on the disk."""

from __future__ import annotations

import math
import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.data import Data
from daskproc.errors import ArgumentTypeError
from daskproc.patterns import FrameAxes
from daskproc.readers import metadata
from daskproc.records.disk import flush, write_at
from daskproc.saving.pieces import Index, Pieces

Parts = Iterable[tuple[Index, NDArray[Any]]]


class Format(ABC):
    """One output in one format. It travels in the graph, so it keeps no hold on the data."""

    is_folder = False

    def __init__(self, data: Data, axes: FrameAxes) -> None:
        if data.dtype.char in "gG":
            raise ArgumentTypeError(f"{data.dtype} differs between machines; convert to 64 bits")
        self.shape, self.dims = data.shape, data.dims
        self.dtype = data.dtype.newbyteorder("<")
        self.description = metadata.describe(data)
        self.pieces = Pieces.for_reading(data._source.layout, axes)

    @property
    def least_bytes(self) -> int:
        """The room on the disk without which the job is sure to fail."""
        return math.prod(self.shape) * self.dtype.itemsize

    @abstractmethod
    def begin(self, path: Path) -> None:
        """Make the output, with everything in it but the values."""

    def places(self, path: Path) -> Any:
        """What `write` must know of the output that was begun."""
        return None

    @abstractmethod
    def write(self, path: Path, places: Any, parts: Parts) -> None:
        """Put some pieces on the disk. Doing it twice, even at the same time, does no harm."""


def write_in_place(path: Path, runs: Iterable[tuple[int, NDArray[Any]]]) -> None:
    """Write arrays at their offsets in a file that other tasks are writing too."""
    descriptor = os.open(path, os.O_WRONLY)
    try:
        for offset, values in runs:
            write_at(descriptor, offset, np.ascontiguousarray(values).reshape(-1).view(np.uint8))
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def new_file(folder: Path, name: str) -> Iterator[Path]:
    """A path to write at, outside `folder`. The finished file then moves in under `name`."""
    aside = folder.with_name(uuid.uuid4().hex)
    yield aside
    flush(aside)
    aside.replace(folder / name)
