"""Scaling a dataset to a fixed range by its exact percentiles."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike, NDArray

from daskproc.data import Data
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.frames import Frames
from daskproc.percentiles.api import nanpercentile
from daskproc.plan import Chunks, Layout, plan_chunks
from daskproc.reslice import Route, reread, through_scratch, when_done
from daskproc.reslice.route import SCRATCH
from daskproc.settings import resources
from daskproc.sources import Picks, Source, as_source

# The value that the upper percentile becomes. The lower becomes 0.
_TOPS = {"uint8": 255, "uint16": 65535, "float32": 1}
# Elements scaled at a time, so that their float64 copy stays in the processor's cache.
_TILE = 1 << 15


def rescale(
    a: Any,
    percentiles: tuple[float, float] = (1, 99),
    dtype: DTypeLike = "uint8",
    *,
    backend: str = "auto",
) -> Any:
    """Map two exact percentiles of all of `a` to 0 and 255, 65535 or 1.0, and clip the rest.

    `dtype` is uint8, uint16 or float32. The percentiles are those of the finite values. NaN stays
    NaN in float32, and becomes 0 in integers. If the two percentiles are equal, whatever lies
    above them becomes the top value, and all else 0. Complex numbers count by their amplitude.

    `Data` or `Frames` give lazy `Data`; any other array gives one of its own kind.
    """
    if isinstance(a, Frames):
        a = a.data
    if hasattr(a, "variable"):  # xarray; the attributes, such as units, would no longer be true
        return a.copy(data=rescale(a.data, percentiles, dtype, backend=backend)).drop_attrs(
            deep=False
        )
    source = as_source(a)
    if source.dtype.kind not in "biufc":
        raise ArgumentTypeError(f"only numbers can be rescaled, not {source.dtype}")
    scale = _Scale(_checked_percentiles(percentiles), _checked_dtype(dtype), backend)
    if isinstance(a, Data):
        return replace(a, _source=_RescaledSource(source, source, scale))
    if isinstance(a, da.Array):
        return scale.apply(a, a)
    chunks = plan_chunks(source.layout, (), resources()).chunks
    return _RescaledSource(source, source, scale).to_dask(chunks).compute()


def _checked_percentiles(percentiles: Any) -> tuple[float, float]:
    try:
        low, high = map(float, np.atleast_1d(percentiles))
    except (TypeError, ValueError):
        low = high = math.nan
    if not 0 <= low < high <= 100:
        raise ArgumentError(
            f"the percentiles are {percentiles!r}; give two from 0 to 100, the lower first"
        )
    return low, high


def _checked_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = str(dtype)
    if name not in _TOPS:
        raise ArgumentError(f"cannot rescale to {name}; choose one of {', '.join(_TOPS)}")
    return np.dtype(name)


@dataclass(frozen=True)
class _Scale:
    percentiles: tuple[float, float]
    dtype: np.dtype[Any]
    backend: str

    def apply(self, part: da.Array, whole: da.Array) -> da.Array:
        """Scale `part` by the percentiles of `whole`."""
        meta = np.empty((0,) * part.ndim, self.dtype)
        if not part.size:
            return da.empty(part.shape, chunks=part.chunks, dtype=self.dtype)
        ranked = whole.map_blocks(_finite, meta=_finite(whole._meta))
        limits = nanpercentile(ranked, self.percentiles, backend=self.backend)
        axes = tuple(range(part.ndim))
        return da.blockwise(
            _scale_block,
            axes,
            *(reread(part, when_done(limits)), axes),
            *(limits.rechunk(-1), (part.ndim,)),
            *(self.dtype, None),
            concatenate=True,
            meta=meta,
            token="rescale",
        )


@dataclass(frozen=True, eq=False)
class _RescaledSource(Source):
    part: Source
    whole: Source  # a selection keeps the scale of the data that it was taken from
    scale: _Scale

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.scale.dtype

    @property
    def layout(self) -> Layout:
        # The chunks also pass through the percentile, in their first dtype.
        layout = self.part.layout
        working = layout.working_bytes + 2 * layout.itemsize + self.dtype.itemsize
        return replace(layout, itemsize=self.dtype.itemsize, working_bytes=working)

    def select(self, picks: Picks) -> Source:
        pairs = zip(picks, self.shape, strict=True)
        if all(isinstance(pick, range) and len(pick) == size for pick, size in pairs):
            return self
        return replace(self, part=self.part.select(picks))

    def to_dask(self, chunks: Chunks) -> da.Array:
        part = self.part.to_dask(chunks)
        if self._is_worth_keeping(chunks):
            part = through_scratch(part, chunks)
        # In the same chunks, all passes share one trip through scratch, and what comes before it.
        whole = part if self.part is self.whole else self.whole.to_dask(self._whole_chunks())
        return self.scale.apply(part, whole)

    def route(self, chunks: Chunks) -> Route:
        route = self.part.route(chunks)
        if self._is_worth_keeping(chunks):
            return route.after(Route(SCRATCH, math.prod(self.shape) * self.part.dtype.itemsize))
        if self.part is self.whole:
            return route
        return route.after(self.whole.route(self._whole_chunks()))

    def recipe(self) -> tuple[Any, ...]:
        return self.part, self.whole, self.scale.percentiles, self.dtype.name

    def _is_worth_keeping(self, chunks: Chunks) -> bool:
        """Whether each pass would run a function of the user's again, which scratch spares it.

        Chunks that cut across the function's own are regrouped after it in any case.
        """
        layout = self.part.layout
        is_direct = all(max(c) >= grain for c, grain in zip(chunks, layout.grain, strict=True))
        return self.part is self.whole and layout.is_computed and is_direct and all(self.shape)

    def _whole_chunks(self) -> Chunks:
        return plan_chunks(replace(self, part=self.whole).layout, (), resources()).chunks


def _finite(block: NDArray[Any]) -> NDArray[Any]:
    """The real numbers to rank, with NaN in place of each infinity."""
    if block.dtype.kind == "b":
        return block.astype(np.uint8)
    block = np.abs(block) if block.dtype.kind == "c" else block
    if block.dtype.kind == "f" and (is_infinite := np.isinf(block)).any():
        block = block.copy()
        np.copyto(block, np.nan, where=is_infinite)
    return block


def _scale_block(block: NDArray[Any], limits: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    low, high = np.ma.filled(limits.astype(np.float64), np.nan).tolist()
    if math.isnan(low):  # nothing is finite
        low = high = 0.0
    # Halving is exact, and keeps the differences of huge numbers finite.
    shrink = 1 if math.isfinite(high - low) else 0.5
    top, result = _TOPS[dtype.name], np.empty(np.shape(block), dtype)
    source = np.abs(np.ma.getdata(block)) if block.dtype.kind == "c" else np.ma.getdata(block)
    with np.nditer(
        [source, result],
        ["external_loop", "buffered", "zerosize_ok"],
        [["readonly"], ["writeonly"]],
        [np.float64, dtype],
        casting="same_kind",
        buffersize=_TILE,
    ) as tiles:
        for values, out in tiles:
            if high > low:
                scaled = np.clip(values, low, high)
                if shrink != 1:
                    scaled *= shrink
                scaled -= low * shrink
                scaled /= high * shrink - low * shrink
            else:
                scaled = np.where(np.isnan(values), np.nan, values > high)
            if dtype.kind == "u":
                scaled *= top
                np.rint(np.fmax(scaled, 0, out=scaled), out=scaled)
            out[...] = scaled
    if np.ma.is_masked(block):
        result[np.ma.getmaskarray(block)] = 0 if dtype.kind == "u" else np.nan
    return result
