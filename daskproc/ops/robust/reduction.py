"""The MAD and sigma clipping of sources: by whole slices, or for long ones in passes."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from daskproc.backends import BackendChoice
from daskproc.ops import slices
from daskproc.ops.masks import Masked
from daskproc.ops.percentiles.reduction import percentiles
from daskproc.ops.percentiles.request import make_request
from daskproc.ops.robust.block import Statistic, as_floats
from daskproc.ops.robust.clipping import LongClipping
from daskproc.settings import resources
from daskproc.sources import Block, Reduced, Reduction, Source, elementwise
from daskproc.sources.reduced import in_place_of

# The length alone chooses the way, so that no budget or chunking changes the last bit of a sum.
_LONGEST_WHOLE = 1 << 20
# NumPy's temporaries for each element of a tile of whole slices, and for each of those slices.
_MAD_BYTES, _CLIPPING_BYTES, _SLICE_BYTES = 48, 96, 128
# Compiling a kernel takes about this much, so under a smaller budget `auto` keeps to NumPy.
_COMPILER_BYTES = 128 << 20


def statistic(given: Masked, how: Statistic) -> Source:
    """The results, with the shape (width, *the other axes). NaN where nothing is left."""
    length = math.prod(given.values.shape[axis] for axis in how.axes)
    if how.choice.name == "auto" and resources().memory < _COMPILER_BYTES:
        how = replace(how, choice=BackendChoice("auto", job_size=0))
    if length <= _LONGEST_WHOLE:
        each = (_CLIPPING_BYTES if how.clipping else _MAD_BYTES) + _SLICE_BYTES // max(1, length)
        fixed_bytes = slices.most_bytes(length, given.values.itemsize + 1, each)
        return Reduced(_WholeSlices(how), given.inputs, fixed_bytes)
    if how.clipping:
        clipping = LongClipping(how)
        return Reduced(clipping, given.inputs, clipping.slice_bytes(length))
    values = elementwise(partial(as_floats, how.working), given.inputs, how.working, 8)
    centre = in_place_of(_median(values, how), how.axes)
    distances = elementwise(_distances, [values, centre], how.working, how.working.itemsize)
    return elementwise(how.scaled, [_median(distances, how)], how.dtype)


class _WholeSlices(Reduction):
    def __init__(self, how: Statistic) -> None:
        self.how, self.axes, self.width, self.dtype = how, how.axes, how.width, how.dtype
        self.title = "sigma clipping" if how.clipping else "the MAD"

    def at_once(self, *blocks: Block) -> Block:
        return self.how.of(blocks[0], blocks[1] if blocks[1:] else None)


def _median(values: Source, how: Statistic) -> Source:
    request = make_request(values.dtype, None, 1, "median", skip_nan=True)
    medians = percentiles(Masked(values), how.axes, request, how.choice.name, True)
    return medians.filled(np.nan, how.working)


def _distances(values: Block, centre: Block) -> Block:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.abs(values - np.where(np.isfinite(centre), centre, np.nan))
