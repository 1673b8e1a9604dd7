"""An OME-Zarr 0.5 image: a pyramid of arrays, each half as long in space as the one before.

A chunk of each level is made from one chunk of the first, so that one pass writes them all. Every
level is a saved Zarr array with a description and checksums of its own.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from daskproc.data import Data
from daskproc.errors import ArgumentError
from daskproc.patterns import FrameAxes, whole_number
from daskproc.readers import metadata, stored_coords
from daskproc.readers.checked import Checks as Checksums
from daskproc.readers.checked import checksum, grid
from daskproc.saving.axes import SPACE, TIME, Axis, Scale
from daskproc.saving.formats import Chunks, complete_table
from daskproc.saving.pieces import Index, Pieces
from daskproc.saving.pyramids import Pyramid, image_axes, method_for
from daskproc.saving.registry import writer
from daskproc.saving.sink import Checks
from daskproc.saving.zarr import Zarr, chunk_file
from daskproc.sources import Source
from daskproc.storage import Tree
from daskproc.storage.destination import names_in
from daskproc.units import METRES, SECONDS, unit_name

_MOST_LEVELS, _OVERVIEW_SIDE, _LEAST_DEPTH = 8, 512, 16
_CHUNK_SIZE = 1 << 20  # elements


@writer(".ome.zarr")
class OmeZarr(Zarr):
    options = ("levels", "downsample")

    @classmethod
    def of(cls, data: Data, axes: FrameAxes, **options: Any) -> tuple[Self, Source, Source | None]:
        """The axes are stored in OME's order, and `open` gives them back in the data's."""
        ordered = image_axes(data)
        order = [data.dims.index(axis.name) for axis in ordered]
        method = method_for(data, options.get("downsample"))
        is_in_order = order == sorted(order)
        stored = data if is_in_order else data.transpose(*order)
        made = super().of(stored, axes, image=ordered, method=method, levels=options.get("levels"))
        if not is_in_order:
            made[0].description |= metadata.describe(data, order)
        return made

    def __init__(
        self, data: Data, axes: FrameAxes, image: list[Axis], method: str, levels: int | None
    ) -> None:
        super().__init__(data, axes)
        space = [axis.size for axis in image if axis.kind == SPACE]
        if levels is None:
            levels = min(6, max(1, 1 + math.ceil(math.log2(max(space) / _OVERVIEW_SIDE))))
        if (levels := whole_number(levels, "levels", 1)) > _MOST_LEVELS:
            raise ArgumentError(f"levels is {levels}, and may be up to {_MOST_LEVELS}")
        self.pyramid = Pyramid(levels, tuple(axis.kind == SPACE for axis in image), method)
        step = 1 << levels - 1
        sides = [1] * (data.ndim - len(space)) + [max(step, _LEAST_DEPTH)] * (len(space) - 2)
        sides += [max(step, 1 << int(math.log2(_CHUNK_SIZE / math.prod(sides))) // 2)] * 2
        sides = [
            min(side, -(-size // step) * step) for side, size in zip(sides, data.shape, strict=True)
        ]
        self.pieces = Pieces(data.shape, tuple(sides), tuple(range(data.ndim)))
        self.smaller_coords = [
            {name: stored_coords.encoded(c) for name, c in self.pyramid.coords(data, level).items()}
            for level in range(1, levels)
        ]
        self.ome: dict[str, Any] = {
            "version": "0.5",
            "multiscales": [_multiscale(image, self.pyramid)],
        }
        if data.attrs.get("image_label") and data.dtype.kind in "iu":
            self.ome["image-label"] = {}

    def facts(self) -> Any:
        return super().facts(), self.pyramid.method

    def foreign(self, path: Path) -> str | None:
        levels = [name for name in names_in(path) if name != "zarr.json"]
        for name in levels:
            if not (name.isdecimal() and (path / name).is_dir()):
                return name
            if (found := super().foreign(path / name)) and (name == "0" or found != "an array"):
                return f"{name}: {found}"
        return None if "0" in levels else "a group"

    def is_own_file(self, name: str) -> bool:
        return super().is_own_file(re.sub(r"^\d+/", "", name))

    def begin(self, tree: Tree, places: None) -> None:
        for level in range(self.pyramid.levels):
            tree.make_folder(str(level))

    def _stored_chunks(self, index: Index, chunk: NDArray[Any]) -> Chunks:
        """One for each level, whose number leads its index."""
        for level, values in enumerate(self.pyramid.values(chunk, self.fill_value)):
            yield (level, *index), np.ascontiguousarray(values)

    def _checksums(self, index: Index, chunk: NDArray[Any]) -> Iterator[tuple[int, int]]:
        number = np.ravel_multi_index(index, (self.pyramid.levels, *self.pieces.grid))
        yield int(number), checksum(chunk)

    def _write(self, tree: Tree, places: None, chunks: Chunks) -> None:
        levels = list(map(self._pieces_of, range(self.pyramid.levels)))
        tree.put(
            chunk_file(index[1:], levels[index[0]].padded(values), f"{index[0]}/")
            for index, values in chunks
        )

    def finish(self, tree: Tree, places: None, checks: Checks) -> None:
        count = self.pyramid.levels
        tables = complete_table(checks, count * self._cell_count).reshape(count, -1)
        first = self.sealed(tables[0].tobytes())
        files = []
        for level, table in enumerate(tables):
            pieces = self._pieces_of(level)
            stored = self._smaller(level, table.tobytes(), first["seal"]) if level else first
            array = self._metadata(pieces.array_shape, pieces.shape, {metadata.KEY: stored})
            files.append((f"{level}/zarr.json", array))
        group = {"zarr_format": 3, "node_type": "group", "attributes": {"ome": self.ome}}
        tree.put([*files, ("zarr.json", json.dumps(group).encode())])

    def _smaller(self, level: int, table: bytes, first_seal: str) -> dict[str, Any]:
        """A smaller level's description. The seal of the first ties it to this very pyramid."""
        pieces = self._pieces_of(level)
        description = {key: v for key, v in self.description.items() if key != "fingerprint"} | {
            "shape": list(pieces.array_shape),
            "coords": self.smaller_coords[level - 1],
            "first_level": first_seal,
        }
        return metadata.sealed(description, Checksums(self.dtype.str, pieces.shape, table))

    def _pieces_of(self, level: int) -> Pieces:
        factors = self.pyramid.factors(level)
        shape, sides = grid(self.shape, factors), grid(self.pieces.shape, factors)
        return replace(self.pieces, array_shape=shape, shape=sides)


def _multiscale(axes: list[Axis], pyramid: Pyramid) -> dict[str, Any]:
    """The scales of the levels must grow, so a falling axis gets its sign from the whole image."""
    scales = [axis.scale or Scale(0, 1, None) for axis in axes]
    starts, steps = np.array([scale[:2] for scale in scales], float).T
    signs = np.sign(steps)
    datasets = []
    for level in range(pyramid.levels):
        factors = pyramid.factors(level)
        first_pixel = starts + steps * [pyramid.centre(factor) for factor in factors]
        moves = [
            {"type": "scale", "scale": (signs * steps * factors).tolist()},
            {"type": "translation", "translation": (signs * first_pixel + 0.0).tolist()},
        ]
        datasets.append({"path": str(level), "coordinateTransformations": moves})
    image = {"axes": list(map(_described, axes)), "datasets": datasets, "type": pyramid.method}
    if signs.min() < 0:
        image["coordinateTransformations"] = [{"type": "scale", "scale": signs.tolist()}]
    return image


def _described(axis: Axis) -> dict[str, str]:
    described = {"name": axis.name, "type": axis.kind or "other"}
    unit = unit_name(axis.scale.units) if axis.scale else None
    if unit and unit in {SPACE: METRES, TIME: SECONDS}.get(axis.kind or "", ()):
        described["unit"] = unit
    return described
