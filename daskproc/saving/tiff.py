"""Uncompressed TIFF, with a frame on each page: one file of many pages, or a folder of files."""

from __future__ import annotations

import io
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.data import Data
from daskproc.errors import ArgumentError, ArgumentTypeError, ReadError, WriteError
from daskproc.patterns import FrameAxes
from daskproc.places import locate
from daskproc.readers import metadata
from daskproc.readers.checked import Checks, cells, checksum, grid
from daskproc.readers.files import Stamp, reading
from daskproc.saving.axes import CHANNEL, Axis, axes_of
from daskproc.saving.formats import Chunks, Format, is_described
from daskproc.saving.imagej import Calibration
from daskproc.saving.pieces import Index, Pieces
from daskproc.saving.registry import FOLDER, writer
from daskproc.saving.sketch import Sketch
from daskproc.storage import LocalTree, Tree
from daskproc.storage.destination import names_in
from daskproc.storage.staging import OUTPUT

# Plain TIFF, which more programs read, has 32-bit offsets. A page's tags take under 512 bytes.
_PLAIN_TIFF_BYTES, _TAG_BYTES = (4 << 30) - (64 << 20), 512
_GDAL_NODATA = 42113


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
        every = axes_of(data)
        stored_axes = [every[axis] for axis in self.pieces.order]
        # Colours that come last lie as those of an RGB page do, and that page has one more axis.
        self.is_rgb = not self.is_folder and data.ndim > 2 and _is_colour(stored_axes[-1])
        self.pages = math.prod(self.stored_shape[: -3 if self.is_rgb else -2])
        self.calibration = Calibration.of(stored_axes, self.is_rgb, is_one_page=self.is_folder)
        self.description = metadata.describe(data, self.pieces.order)
        self.description |= {"pages": self.pages} if self.is_rgb else {}

    @property
    def _cell(self) -> Index:
        """No more than a page, so that any stack of pages has the checksums of its files."""
        sides = [self.pieces.shape[axis] for axis in self.pieces.order]
        return (*(1 for _ in sides[:-2]), *sides[-2:])

    def _corner(self, index: Index) -> Index:
        return tuple(index[axis] * self.pieces.shape[axis] for axis in self.pieces.order)

    def _checksums(self, index: Index, piece: NDArray[Any]) -> Iterator[tuple[int, int]]:
        stored, counts = piece.transpose(self.pieces.order), grid(self.stored_shape, self._cell)
        for cell, box in cells(self._corner(index), stored.shape, self._cell):
            yield int(np.ravel_multi_index(cell, counts)), checksum(stored[box])

    def _lay_out(self, file: Any, shape: Index, stored: dict[str, Any]) -> int:
        """Write all but the values, and give the offset at which those go."""
        import tifffile

        from daskproc.readers.tiff.saved import SOFTWARE

        nbytes = math.prod(shape) * self.dtype.itemsize + math.prod(shape[:-2]) * _TAG_BYTES
        fill = self.description.get("fill_value")
        axes = {"axes": self.calibration.letters} if self.calibration else {}
        is_big = nbytes > _PLAIN_TIFF_BYTES
        with tifffile.TiffWriter(file, byteorder="<", bigtiff=is_big) as tiff:
            place: Any = tiff.write(
                shape=shape,
                dtype=self.dtype,
                photometric="rgb" if self.is_rgb else "minisblack",
                planarconfig="contig" if self.is_rgb else None,
                resolution=self.calibration.resolution if self.calibration else None,
                resolutionunit="none",  # ImageJ's description has the unit
                description=json.dumps({"shape": shape, **axes, metadata.KEY: stored}),
                metadata={} if self.calibration else None,  # which adds a second description
                software=SOFTWARE,
                extratags=[] if fill is None else [(_GDAL_NODATA, "s", 0, str(fill), True)],
                returnoffset=True,
            )
            if self.calibration:  # ImageJ reads the last description, and tifffile both
                tiff.overwrite_description(self.calibration.description)
        return int(place[0])


def _is_colour(axis: Axis) -> bool:
    has_alpha = axis.size == 4 and axis.name.lower() in ("sample", "rgba")
    return axis.kind == CHANNEL and (axis.size == 3 or has_alpha)


def _description(path: Path) -> tuple[int, dict[str, Any]]:
    """How many pages a file has, and its description with the `pages` that were saved."""
    from daskproc.readers.tiff import image

    try:
        with reading(str(path)):
            tiff = image.open_tiff(Stamp.of(locate(path)))
            stored = image.json_description(tiff.pages.first)[metadata.KEY]
            return len(tiff.pages), {"pages": math.prod(stored.get("shape", ())[:-2]), **stored}
    except ReadError:  # it is damaged
        return 0, {}


@writer(".tif", ".tiff")
class TiffFile(_Tiff):
    """The pages' values lie end to end, so tasks can fill them in by offset."""

    def foreign(self, path: Path) -> str | None:
        if not is_described(path):
            return "a file"
        count, stored = _description(path)
        if "frame" in stored or count < stored.get("pages", 0):
            return "a frame of a folder"
        return "pages that were added" if count > stored.get("pages", 0) else None

    def places(self) -> int:
        """The offset of the first page."""
        return self._lay_out(Sketch(), self.stored_shape, self.sealed(None))

    def begin(self, tree: Any, places: int) -> None:
        tree.reserve(OUTPUT, places + self.least_bytes)

    def _describe(self, tree: LocalTree, places: int, stored: dict[str, Any]) -> None:
        if self._lay_out(sketch := Sketch(), self.stored_shape, stored) != places:
            raise WriteError(
                "tifffile has laid the file out in two ways; give all workers one version"
            )
        # It makes room for the values by writing their last byte.
        values = range(places, places + self.least_bytes)
        tree.write_runs(
            OUTPUT, [(offset, run) for offset, run in sketch.runs if offset not in values]
        )

    def _write(self, tree: LocalTree, places: int, chunks: Chunks) -> None:
        def offset(index: Index) -> int:
            first = np.ravel_multi_index(self._corner(index), self.stored_shape)
            return places + int(first) * self.dtype.itemsize

        runs = ((offset(index), values.transpose(self.pieces.order)) for index, values in chunks)
        tree.write_runs(OUTPUT, runs)


@writer(FOLDER)
class TiffFolder(_Tiff):
    is_folder = True

    def __init__(self, data: Data, axes: FrameAxes) -> None:
        super().__init__(data, axes)
        self.pieces = Pieces.of_frames(self.shape, axes)
        self.description |= {"frame": 0, "frames": self.pages}
        self.last_file = _name(0, self.pages)

    def foreign(self, path: Path) -> str | None:
        names = names_in(path)
        for name in names:
            if not (self.is_own_file(name) and (path / name).is_file()):
                return name
        unmarked = [name for name in names if not is_described(path / name)]
        stored = _description(path / names[0])[1] if unmarked[:1] != names[:1] else {}
        if stored.get("version") == 1:  # which marked only the first frame
            unmarked = [name for name in unmarked if not _is_frame_of(name, stored["pages"])]
        return next(iter(unmarked), None)

    def is_own_file(self, name: str) -> bool:
        return bool(re.fullmatch(r"frame_\d{5,}\.tif", name))

    def _describe(self, tree: Tree, places: None, stored: dict[str, Any]) -> None:
        """The first frame has a stand-in of the same length so far."""
        contents, values = self._frame_file(stored)
        contents[values] = tree.read(self.last_file, values.start, values.stop - values.start)
        tree.put([(self.last_file, contents)])

    def _write(self, tree: Tree, places: None, chunks: Chunks) -> None:
        def files() -> Iterator[tuple[str, memoryview]]:
            for index, frame in chunks:
                ((number, crc),) = self._checksums(index, frame)
                checks = Checks(self.dtype.str, self.stored_shape[-2:], crc.to_bytes(4, "little"))
                stored = metadata.sealed({"frame": number, "frames": self.pages}, checks)
                contents, values = self._frame_file(stored if number else self.sealed(None))
                contents[values] = frame.reshape(-1).view(np.uint8).data
                yield _name(number, self.pages), contents

        tree.put(files())

    def _frame_file(self, stored: dict[str, Any]) -> tuple[memoryview, slice]:
        """The bytes of one frame's file, and the part of them that its values are to fill."""
        file, page = io.BytesIO(), self.stored_shape[-2:]
        start = self._lay_out(file, page, stored)
        return file.getbuffer(), slice(start, start + math.prod(page) * self.dtype.itemsize)


def _name(number: int, pages: int) -> str:
    return f"frame_{number:0{max(5, len(str(pages - 1)))}}.tif"


def _is_frame_of(name: str, pages: int) -> bool:
    number = int(name.removeprefix("frame_").removesuffix(".tif"))
    return number < pages and name == _name(number, pages)
