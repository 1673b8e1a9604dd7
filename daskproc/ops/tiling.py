"""Cutting an array into overlapping tiles of one shape, and blending tiles into an array again.

Tiles lie along the array's own axes, which then count them. Their own axes come after those.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.sources import AxisDependency, Block, Source, same
from daskproc.sources.picks import (
    Box,
    Positions,
    as_array,
    distinct,
    lengths,
    places,
    simplest,
    take,
)

Numbers = NDArray[np.intp]


@dataclass(frozen=True)
class Tiling:
    """The tiles along one axis. The last is moved inwards, so that it ends where the axis does."""

    size: int
    length: int
    overlap: int

    @property
    def starts(self) -> Numbers:
        last = max(0, self.size - self.length)
        return np.append(np.arange(0, last, self.length - self.overlap), last)

    def positions(self, tiles: Positions, within: Positions) -> Numbers:
        """Where some elements of some tiles lie. An axis shorter than a tile is mirrored."""
        beyond = max(0, self.length - self.size)
        mirrored = np.pad(np.arange(self.size), (0, beyond), "reflect")
        return mirrored[self.starts[as_array(tiles), None] + as_array(within)]

    def needed(self, tiles: Positions, within: Positions) -> Positions:
        return distinct(self.positions(tiles, within).ravel())

    def shares(self, wanted: Positions, is_blended: bool) -> list[Share]:
        """What each tile adds to some positions. Unblended, each is the weightiest tile's alone."""
        if not len(wanted):
            return []
        starts, positions = self.starts, as_array(wanted)
        near = np.flatnonzero((starts <= positions[-1]) & (starts + self.length > positions[0]))
        within = positions - starts[near, None]
        # How far each position is from the nearest side of the tile that is not the array's.
        depth = np.minimum(
            np.where(starts[near, None] > 0, within, np.inf),
            np.where(starts[near, None] < starts[-1], self.length - 1 - within, np.inf),
        )
        depth[(within < 0) | (within >= self.length)] = -np.inf
        if is_blended:
            margin = self.overlap // 4
            rise = np.clip((depth + 0.5 - margin) / max(0.5, self.overlap - 2 * margin), 0, 1)
            weights = np.sin(np.pi / 2 * rise) ** 2
            weights /= sum(weights)
        else:
            weights = np.arange(len(near))[:, None] == depth.argmax(axis=0)
        return [
            Share(int(tile), np.flatnonzero(row), inside[row > 0], row[row > 0])
            for tile, inside, row in zip(near, within, weights, strict=True)
            if row.any()
        ]

    def tiles_for(self, is_blended: bool, wanted: Positions) -> Positions:
        return simplest(np.array([s.tile for s in self.shares(wanted, is_blended)], np.intp))

    def within_for(self, is_blended: bool, wanted: Positions) -> Positions:
        parts = [share.within for share in self.shares(wanted, is_blended)]
        return distinct(np.concatenate(parts)) if parts else range(0)


@dataclass(frozen=True)
class Share:
    """What one tile adds along one axis."""

    tile: int
    targets: Numbers  # counted among the wanted positions, in which they are neighbours
    within: Numbers  # the same elements, counted in the tile
    weights: NDArray[Any]


class Tiles(Source):
    title = "cutting tiles"

    def __init__(self, source: Source, tilings: Mapping[int, Tiling]) -> None:
        """`tilings` is for some axes, in ascending order."""
        self.tilings = dict(tilings)
        shape, follows = list(source.shape), list(map(same, range(source.ndim)))
        for axis, tiling in self.tilings.items():
            follows[axis] = AxisDependency((axis, len(shape)), tiling.needed)
            shape[axis] = len(tiling.starts)
            shape.append(tiling.length)
        self.core = tuple(range(source.ndim, len(shape)))
        self.fixed_bytes = 2 * source.itemsize * math.prod(shape[source.ndim :])
        super().__init__(shape, source.dtype, [(source, follows)])

    def apply(self, box: Box, *blocks: Block) -> Block:
        result, ndim = np.empty(lengths(box), self.dtype), blocks[0].ndim
        picks: list[list[Any]] = [list(range(len(positions))) for positions in box[:ndim]]
        for (axis, tiling), within in zip(self.tilings.items(), box[ndim:], strict=True):
            held = as_array(tiling.needed(box[axis], within))
            found = np.searchsorted(held, tiling.positions(box[axis], within))
            picks[axis] = [simplest(positions) for positions in found]
        for index, pick in zip(
            np.ndindex(result.shape[:ndim]), itertools.product(*picks), strict=True
        ):
            result[index] = take(blocks[0], pick)
        return result


class Blended(Source):
    """Floating-point tiles are blended. Others, such as labels, are cut where they meet."""

    title = "blending tiles"
    is_costly = True

    def __init__(self, tiles: Source, tilings: Mapping[int, Tiling]) -> None:
        self.tilings, self.is_blended = dict(tilings), tiles.dtype.kind in "fc"
        ndim = tiles.ndim - len(tilings)
        shape, follows = list(tiles.shape[:ndim]), list(map(same, range(ndim)))
        for axis, tiling in self.tilings.items():
            shape[axis] = tiling.size
            counted = partial(tiling.tiles_for, self.is_blended)
            follows[axis] = AxisDependency((axis,), counted, 1 / (tiling.length - tiling.overlap))
            within = partial(tiling.within_for, self.is_blended)
            follows.append(AxisDependency((axis,), within, tiling.length))
        self.spare_bytes = 2 * tiles.itemsize
        super().__init__(shape, tiles.dtype, [(tiles, follows)])

    def apply(self, box: Box, *blocks: Block) -> Block:
        result = np.zeros(lengths(box), self.dtype)
        along = self.tilings.items()
        held = {axis: tiling.within_for(self.is_blended, box[axis]) for axis, tiling in along}
        shares = [enumerate(tiling.shares(box[axis], self.is_blended)) for axis, tiling in along]
        for meeting in itertools.product(*shares):
            tile: list[int | slice] = [slice(None)] * result.ndim
            target = [slice(None)] * result.ndim
            picks, weights = [], np.ones((), self.dtype)
            for axis, (number, share) in zip(self.tilings, meeting, strict=True):
                tile[axis] = number
                target[axis] = slice(share.targets[0], share.targets[-1] + 1)
                picks.append(places(simplest(share.within), held[axis]))
                weights = np.multiply.outer(weights, share.weights.astype(self.dtype))
            part = blocks[0][tuple(tile)]
            others = part.shape[: -len(picks)]
            part = take(part, [*map(range, others), *picks]) * weights
            result[tuple(target)] += np.moveaxis(part, range(len(others), part.ndim), list(held))
        return result
