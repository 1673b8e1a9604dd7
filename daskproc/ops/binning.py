"""Means, medians or extremes of neighbouring elements. Masked values and NaN are left out."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from daskproc.chunking import Layout
from daskproc.ops.masks import Masked
from daskproc.sources import AxisDependency, Block, Source, compact, same, stretch
from daskproc.sources.picks import Box, Positions, as_array, is_run

METHODS = ("mean", "median", "min", "max")
# float32 adds up this many values with an error near that of rounding once.
_FEW = 16


def binned(given: Masked, factors: Sequence[int], method: str = "mean") -> Masked:
    """Each axis is a multiple of its factor long. `method` is one of `METHODS`."""
    dtype = np.mean(np.ones(1, given.values.dtype)).dtype
    values = given.values if given.mask is None else given.filled(np.nan, dtype)
    function = partial(_means, dtype) if method == "mean" else partial(_ranked, method, dtype)
    copies = 2 / max(factors) if method == "mean" else 5
    means = _Binned(function, values, factors, dtype, copies)
    if given.mask is None:
        return Masked(means)
    mask = compact(given.mask)
    mask_factors = [
        factor if size > 1 else 1 for factor, size in zip(factors, mask.shape, strict=True)
    ]
    return Masked(
        means, stretch(_Binned(_all, mask, mask_factors, bool, 2 / max(mask_factors)), means.shape)
    )


class _Binned(Source):
    title = "binning"
    is_costly = True

    def __init__(
        self,
        function: Callable[..., Block],
        source: Source,
        factors: Sequence[int],
        dtype: Any,
        copies: float,
    ) -> None:
        """`function` takes the memory of so many `copies` of its block."""
        self.function, self.factors = function, factors
        self.spare_bytes = copies * np.dtype(dtype).itemsize * math.prod(factors)
        follows = [
            AxisDependency((axis,), partial(members, factor), factor) if factor > 1 else same(axis)
            for axis, factor in enumerate(factors)
        ]
        shape = [size // factor for size, factor in zip(source.shape, factors, strict=True)]
        super().__init__(shape, dtype, [(source, follows)])

    def apply(self, box: Box, *blocks: Block) -> Block:
        return self.function(blocks[0], self.factors)

    def _estimate(self) -> Layout:
        pairs = zip(self.inputs[0].layout.storage_chunk, self.factors, self.shape, strict=True)
        storage_chunk = tuple(
            max(1, min(size, math.lcm(stored, n) // n)) for stored, n, size in pairs
        )
        return replace(super()._estimate(), storage_chunk=storage_chunk)


def members(factor: int, bins: Positions) -> Positions:
    if not len(bins):
        return bins
    if is_run(bins):
        return range(int(bins[0]) * factor, (int(bins[-1]) + 1) * factor)
    return (as_array(bins)[:, None] * factor + np.arange(factor)).ravel()


def _all(mask: Block, factors: Sequence[int]) -> Block:
    return _sums(~mask, factors, np.dtype(np.int64)) == 0


def _means(dtype: np.dtype[Any], block: Block, factors: Sequence[int]) -> Block:
    count: Any = math.prod(factors)
    wide = np.promote_types(dtype, np.float32 if count <= _FEW else np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        sums = _sums(block, factors, wide)
        if block.dtype.kind in "fc" and np.isnan(sums).any():
            is_number = ~np.isnan(block)
            sums = _sums(np.where(is_number, block, 0), factors, wide)
            count = _sums(is_number, factors, sums.real.dtype)
        sums /= count
    return sums.astype(dtype, copy=False)


def _ranked(method: str, dtype: np.dtype[Any], block: Block, factors: Sequence[int]) -> Block:
    """The least, the greatest or the median of each bin."""
    counts = [size // factor for size, factor in zip(block.shape, factors, strict=True)]
    bins = block.reshape([n for pair in zip(counts, factors, strict=True) for n in pair])
    bins = bins.transpose([*range(0, bins.ndim, 2), *range(1, bins.ndim, 2)]).astype(dtype, "C")
    ordered = bins.reshape(*counts, -1)
    ordered.sort()  # NaN comes last
    last = np.maximum(np.count_nonzero(ordered == ordered, axis=-1, keepdims=True) - 1, 0)
    ranks = {"min": [0 * last], "max": [last], "median": [last // 2, (last + 1) // 2]}[method]
    chosen = [np.take_along_axis(ordered, rank, -1)[..., 0] for rank in ranks]
    return (chosen[0] + chosen[1]) / 2 if chosen[1:] else chosen[0]


def _sums(block: Block, factors: Sequence[int], dtype: np.dtype[Any]) -> Block:
    """Always in the same order, so that no chunking changes a bit."""
    sums = block
    for axis, factor in enumerate(factors):
        if factor > 1:
            parts = [
                sums[(slice(None),) * axis + (slice(at, None, factor),)] for at in range(factor)
            ]
            sums = np.add(parts[0], parts[1], dtype=dtype)
            for part in parts[2:]:
                sums += part
    return block.astype(dtype) if sums is block else sums
