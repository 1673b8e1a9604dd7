"""Changing a Dask array's chunks, such as projections to sinograms, within the memory budget."""

from __future__ import annotations

import dask.array as da

from daskproc.plan import Chunks
from daskproc.reslice.gating import reread, single, when_done
from daskproc.reslice.moves import for_each_chunk, in_memory, through_scratch
from daskproc.reslice.route import SCRATCH, Route, choose_route, stages

__all__ = [
    "Route",
    "choose_route",
    "for_each_chunk",
    "regroup",
    "reread",
    "single",
    "through_scratch",
    "when_done",
]


def regroup(array: da.Array, chunks: Chunks) -> da.Array:
    """`array.rechunk(chunks)`, which would hold all of the array, within `daskproc.memory`."""
    if array.chunks == chunks or not array.size or array.dtype.hasobject:
        return array.rechunk(chunks, method="tasks")
    if choose_route(array.chunks, chunks, array.itemsize).method != SCRATCH:
        return in_memory(array, chunks)
    for stage in stages(array.chunks, chunks, array.itemsize):
        array = through_scratch(array, stage)
    return array
