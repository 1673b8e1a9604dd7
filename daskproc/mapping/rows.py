"""Frames in order along one axis, and back. Dask's own reshape would merge chunks without bound."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from daskproc.patterns import FrameAxes
from daskproc.plan import Chunks, Layout, plan_chunks
from daskproc.reslice import regroup
from daskproc.settings import resources
from daskproc.sources import ArraySource, Source


def consecutive_chunks(layout: Layout, axes: FrameAxes) -> Chunks:
    """Chunks of whole frames whose numbers follow each other."""
    chunks = plan_chunks(layout, axes.core, resources(), axes.slices).chunks
    if are_consecutive(chunks, axes):
        return chunks
    grain = tuple(1 if axis in axes.slices[:-1] else size for axis, size in enumerate(layout.grain))
    return plan_chunks(replace(layout, grain=grain), axes.core, resources(), axes.slices).chunks


def are_consecutive(chunks: Chunks, axes: FrameAxes) -> bool:
    rest = list(itertools.dropwhile(lambda axis: max(chunks[axis]) <= 1, axes.slices))
    return all(len(chunks[axis]) == 1 for axis in (*rest[1:], *axes.core))


def as_rows(array: da.Array, axes: FrameAxes) -> da.Array:
    """An array in consecutive chunks, with the shape (frames, *core)."""
    ordered = array.transpose(axes.slices + axes.core)
    return _relaid(ordered, _row_chunks(ordered.chunks, len(axes.slices)))


def with_slice_lengths(source: Source, axes: FrameAxes, lengths: tuple[int, ...]) -> Source:
    """The same frames in the same order, with the shape (*lengths, *core)."""
    old = consecutive_chunks(source.layout, axes)
    rows = as_rows(source.to_dask(old), axes)
    shape, itemsize = (*lengths, *rows.shape[1:]), rows.itemsize
    core = tuple(range(len(lengths), len(shape)))
    new = plan_chunks(
        Layout(shape, itemsize, (1,) * len(shape), itemsize), core, resources()
    ).chunks
    array = _relaid(regroup(rows, _row_chunks(new, len(lengths))), new)
    return ArraySource(array, (source, axes.slices, shape), source.route(old).scratch_bytes)


def _row_chunks(chunks: Chunks, slice_count: int) -> Chunks:
    counts = functools.reduce(np.multiply.outer, chunks[:slice_count], np.ones((), int))
    return (tuple(np.ravel(counts).tolist()), *chunks[slice_count:])


def _relaid(array: da.Array, chunks: Chunks) -> da.Array:
    """The chunks of `array`, in C order, each reshaped to the one of `chunks` in its place."""
    if chunks == array.chunks:
        return array
    if not array.size:
        return da.empty(tuple(map(sum, chunks)), dtype=array.dtype, chunks=chunks)
    assert math.prod(map(len, chunks)) == array.npartitions
    name = f"rows-{tokenize(array.name, chunks)}"
    keys = ((name, *index) for index in np.ndindex(*map(len, chunks)))
    blocks = zip(keys, flatten(array.__dask_keys__()), itertools.product(*chunks), strict=True)
    layer: dict[Any, Task] = {
        key: Task(key, np.reshape, TaskRef(old), shape) for key, old, shape in blocks
    }
    inputs: list[Any] = [array]
    graph = HighLevelGraph.from_collections(name, layer, inputs)
    return da.Array(graph, name, chunks, meta=array._meta)
