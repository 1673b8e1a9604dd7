"""The two graphs that change chunks. Each has one task for each old and each new chunk."""

from __future__ import annotations

from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.blockwise import blockwise
from dask.core import flatten
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.layers import ArrayBlockIdDep
from dask.task_spec import DataNode, List, Task, TaskRef
from numpy.typing import NDArray

from daskproc import scratch
from daskproc.plan import Chunks
from daskproc.reslice.gating import reread, single
from daskproc.reslice.tiles import Index, Tiling
from daskproc.scratch.folder import Folder


def in_memory(array: da.Array, chunks: Chunks) -> da.Array:
    """Each new chunk is copied straight from the old ones that it overlaps."""
    token = tokenize(array.name, chunks)
    tiling, node = _tiling(array, chunks, token)
    name = f"regroup-{token}"
    layer: dict[Any, Task] = {}
    for index in np.ndindex(*map(len, chunks)):
        blocks = [TaskRef((array.name, *(s.other for s in tile))) for tile in tiling.of_new(index)]
        key = (name, *index)
        layer[key] = Task(key, Tiling.assemble, TaskRef(node.key), index, *blocks)
    inputs: list[Any] = [array, node]
    graph = HighLevelGraph.from_collections(name, layer, inputs)
    return da.Array(graph, name, chunks, meta=array._meta)


def through_scratch(array: da.Array, chunks: Chunks) -> da.Array:
    """All old chunks are written, and then each new chunk is read. No data passes between tasks."""
    request = scratch.scratch_request(int(array.nbytes))
    token = tokenize(array.name, chunks, str(request.parent))
    folder = scratch.lazy_folder(request, token)
    _, tiling = _tiling(array, chunks, token)
    # Chunks that were made before the folder, or for another reader too, would wait in memory.
    old = reread(array, folder)
    written = for_each_chunk(
        _write, f"write-scratch-{token}", old.chunks, array._meta, folder, tiling, old
    )
    name = f"{scratch.LAYER_PREFIX}ready-{token}"
    parts = List(*map(TaskRef, flatten(written.__dask_keys__())))
    ready = single(Task(name, _when_written, TaskRef(tiling.key), parts), tiling, written)
    return for_each_chunk(_read, f"read-scratch-{token}", chunks, array._meta, folder, ready)


def _tiling(array: da.Array, chunks: Chunks, token: str) -> tuple[Tiling, Delayed]:
    """The tiling, and its node in the graph: it is too large to travel with each task."""
    tiling = Tiling(array.chunks, chunks, array.dtype, np.ma.isMaskedArray(array._meta))
    return tiling, single(DataNode(f"tiling-{token}", tiling))


def for_each_chunk(
    function: Any, name: str, chunks: Chunks, meta: NDArray[Any], *inputs: Any
) -> da.Array:
    """`function(index, *inputs)` for each chunk. Unlike `map_blocks`, this can mark the tasks as
    sources of data, which a cluster starts only as fast as their results are used."""
    axes = tuple(range(len(chunks)))
    arguments: list[Any] = [ArrayBlockIdDep(chunks), axes]
    for item in inputs:
        arguments += [item.name, axes] if isinstance(item, da.Array) else [TaskRef(item.key), None]
    numblocks = {item.name: item.numblocks for item in inputs if isinstance(item, da.Array)}
    layer = blockwise(
        function, name, axes, *arguments, numblocks=numblocks, _data_producer=not numblocks
    )
    graph = HighLevelGraph.from_collections(name, layer, inputs)
    return da.Array(graph, name, chunks, meta=meta)


def _write(index: Index, folder: Folder, tiling: Tiling, block: NDArray[Any]) -> None:
    tiling.write(folder.path, index, block)


def _when_written(tiling: Tiling, _written: list[None]) -> Tiling:
    return tiling


def _read(index: Index, folder: Folder, tiling: Tiling) -> NDArray[Any]:
    return tiling.read(folder.path, index)
