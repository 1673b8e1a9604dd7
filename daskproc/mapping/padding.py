"""Halos beyond the ends of the data, with the values that `numpy.pad` gives the whole array."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.errors import ArgumentError
from daskproc.mapping.positions import Positions, Track, as_array
from daskproc.plan import plan_chunks
from daskproc.settings import resources
from daskproc.sources import ArraySource, Source

# By what they need of an axis: its last element, others that are read too, or all of it.
_EDGE_MODES = ("edge", "constant", "linear_ramp", "empty")
_FOLDING_MODES = ("reflect", "symmetric", "wrap")
_STATISTIC_MODES = ("maximum", "mean", "median", "minimum")

Widths = Sequence[tuple[int, int]]


@dataclass(frozen=True)
class Padding:
    mode: str
    value: Any  # of the mode "constant"

    def __post_init__(self) -> None:
        modes = _EDGE_MODES + _FOLDING_MODES + _STATISTIC_MODES
        if self.mode not in modes:
            raise ArgumentError(f"unknown pad_mode {self.mode!r}; use one of {', '.join(modes)}")
        if self.value != 0 and self.mode != "constant":
            raise ArgumentError(f"pad_value needs pad_mode='constant', not {self.mode!r}")

    @property
    def needs_only_the_edge(self) -> bool:
        return self.mode in _EDGE_MODES

    @property
    def is_statistic(self) -> bool:
        return self.mode in _STATISTIC_MODES

    def check_fits(self, dtype: np.dtype[Any]) -> None:
        with np.errstate(invalid="ignore"):
            if dtype.kind in "biu" and np.array(self.value).astype(dtype) != self.value:
                raise ArgumentError(f"{dtype} frames cannot hold the pad_value {self.value!r}")

    def pad(self, array: NDArray[Any], widths: Widths) -> NDArray[Any]:
        if self.mode in ("constant", "empty"):  # a result must not depend on stale memory
            return np.pad(array, widths, constant_values=self.value)
        return np.pad(array, widths, self.mode)  # type: ignore[call-overload]

    def complete(self, piece: NDArray[Any], missing: Widths, halos: Widths) -> NDArray[Any]:
        """Add what is `missing` of the `halos`. A ramp's slope follows from the whole halo."""
        widths = [
            (h[0] * bool(m[0]), h[1] * bool(m[1])) for m, h in zip(missing, halos, strict=True)
        ]
        kept = (
            slice(width[0] - lack[0], width[0] + length + lack[1])
            for width, lack, length in zip(widths, missing, piece.shape, strict=True)
        )
        return self.pad(piece, widths)[tuple(kept)]

    def readable(self, source: Source, halos: Widths) -> Source:
        """The source in which `stored` positions are found."""
        if not self.is_statistic:
            return source
        for axis, halo in enumerate(halos):
            if any(halo):
                source = self._extended(source, axis, halo)
        return source

    def stored(self, track: Track, positions: Positions) -> Positions:
        """Where the source holds the `positions` of a track, which may lie beyond its ends."""
        if track.padded_by == "call" or not any(track.halo):
            return positions
        shifted = as_array(positions) + track.halo[0]
        return (
            shifted
            if self.is_statistic
            else self.pad(np.arange(track.length), [track.halo])[shifted]
        )

    def _extended(self, source: Source, axis: int, halo: tuple[int, int]) -> Source:
        chunks = plan_chunks(source.layout, (axis,), resources()).chunks
        longer = (*chunks[:axis], (source.shape[axis] + sum(halo),), *chunks[axis + 1 :])
        array = source.to_dask(chunks)
        extend = partial(self._pad_along, axis=axis, halo=halo)
        return ArraySource(
            array.map_blocks(extend, chunks=longer, meta=array._meta, token="pad"),
            made_from=(self.mode, axis, halo, source),
            scratch_bytes=source.route(chunks).scratch_bytes,
        )

    def _pad_along(self, block: NDArray[Any], axis: int, halo: tuple[int, int]) -> NDArray[Any]:
        # In contiguous rows, a mean is summed in the same order whatever the chunk's shape.
        rows = np.ascontiguousarray(np.moveaxis(block, axis, -1))
        return np.moveaxis(self.pad(rows, [*[(0, 0)] * (block.ndim - 1), halo]), -1, axis)
