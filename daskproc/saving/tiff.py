"""Uncompressed TIFF, with a frame on each page: one file of many pages, or a folder of files."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from daskproc.data import Data
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.patterns import FrameAxes
from daskproc.readers import metadata
from daskproc.saving.formats import Format, Parts, new_file, write_in_place
from daskproc.saving.pieces import Index, Pieces

# Plain TIFF, which more programs read, has 32-bit offsets. A page's tags take under 512 bytes.
_PLAIN_TIFF_BYTES, _TAG_BYTES = (4 << 30) - (64 << 20), 512


class _Tiff(Format):
    def __init__(self, data: Data, axes: FrameAxes) -> None:
        if len(axes.core) != 2:
            core = ", ".join(data.dims[axis] for axis in axes.core)
            raise ArgumentError(
                f"a TIFF page has two axes, but these frames have ({core}); "
                "choose another pattern, or save as .zarr or .nxs"
            )
        if data.dtype.kind == "b":
            raise ArgumentTypeError("TIFF does not hold bool; convert to uint8, or save as .zarr")
        super().__init__(data, axes)
        self.stored_shape = tuple(self.shape[axis] for axis in self.pieces.order)
        self.pages = math.prod(self.stored_shape[:-2])
        self.description = metadata.describe(data, self.pieces.order)

    def _write_file(self, path: Path, shape: Index, is_first: bool, **contents: Any) -> None:
        import tifffile

        # tifffile's own `metadata` would make it drop a last axis of length 1 from the pages.
        described = {"shape": shape, **({metadata.KEY: self.description} if is_first else {})}
        tifffile.imwrite(
            path,
            shape=shape,
            dtype=self.dtype,
            byteorder="<",
            photometric="minisblack",  # or a last axis of three would be taken for colours
            metadata=None,
            description=json.dumps(described),
            **contents,
        )


class TiffFile(_Tiff):
    """The pages' values lie end to end, so tasks can fill them in by offset."""

    def begin(self, path: Path) -> None:
        is_big = self.least_bytes + self.pages * _TAG_BYTES > _PLAIN_TIFF_BYTES
        self._write_file(path, self.stored_shape, is_first=True, bigtiff=is_big)

    def places(self, path: Path) -> int:
        """The offset of the first page."""
        import tifffile

        with tifffile.TiffFile(path) as tiff:
            return tiff.pages.first.dataoffsets[0]

    def write(self, path: Path, places: int, parts: Parts) -> None:
        def offset(index: Index) -> int:
            corner = [index[axis] * self.pieces.shape[axis] for axis in self.pieces.order]
            return (
                places + int(np.ravel_multi_index(corner, self.stored_shape)) * self.dtype.itemsize
            )

        write_in_place(
            path, ((offset(at), part.transpose(self.pieces.order)) for at, part in parts)
        )


class TiffFolder(_Tiff):
    is_folder = True

    def __init__(self, data: Data, axes: FrameAxes) -> None:
        super().__init__(data, axes)
        self.pieces = Pieces.of_frames(self.shape, axes)

    def begin(self, path: Path) -> None:
        path.mkdir()

    def write(self, path: Path, places: None, parts: Parts) -> None:
        order, digits = self.pieces.order, max(5, len(str(self.pages - 1)))
        page = self.stored_shape[-2:]
        for index, values in parts:
            place = [index[axis] for axis in order]
            number = int(np.ravel_multi_index(place, (*self.stored_shape[:-2], 1, 1)))
            with new_file(path, f"frame_{number:0{digits}}.tif") as file:
                self._write_file(file, page, is_first=number == 0, data=values.reshape(page))
