"""The sink's graph: a task for each needed chunk, and a task for each shard."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
from dask.blockwise import BlockwiseDepDict, blockwise
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, Task, TaskRef
from dask.typing import Key

from daskproc.export.columns import Carried, Chunked, Column, Direct
from daskproc.export.pieces import Places, Table
from daskproc.export.tasks import ShardTask, put_aside
from daskproc.records.header import Settings
from daskproc.records.layout import Part
from daskproc.samplers.keyed import Ids

_WINDOW_BYTES, _WINDOW_ROWS = 1 << 20, 1 << 13
# With more links than this for each task, all shards wait for all pieces through one task.
_MOST_LINKS = 8


@dataclass(frozen=True)
class _Scatter:
    """A table's pieces: the tasks that write them, and what each shard takes from them."""

    graph: HighLevelGraph
    places: list[Places]
    needs: list[list[Key]]


def shards_graph(
    start: Delayed,
    settings: Settings,
    parts: Sequence[Part],
    columns: Sequence[Column],
    ids: Ids,
    record_bytes: int,
) -> tuple[dict[Key, Any], list[Key]]:
    """The graph that writes `parts`, and their keys. `start` gives the job's `Staging`."""
    spans = [slice(part.rows.start, part.rows.stop) for part in parts]
    carried = [column for column in columns if isinstance(column, Carried)]
    direct = [column for column in columns if isinstance(column, Direct)]
    tables = _tables([column for column in columns if isinstance(column, Chunked)])
    scatters = [_scatter(start, number, table, spans) for number, table in enumerate(tables)]
    operands = [[(a.name, *[0] * a.ndim) for a in column.operands] for column in direct]
    needs = [[key for s in scatters for key in s.needs[at]] for at in range(len(parts))]
    pieces = list(dict.fromkeys(itertools.chain.from_iterable(needs)))
    # A Delayed is not optimized as an array is, and this makes one task of a chunk's steps.
    graphs = [*(s.graph for s in scatters), *(a.dask for c in direct for a in c.operands)]
    wanted = [start.key, *pieces, *itertools.chain.from_iterable(operands)]
    graph = dict(da.optimize(HighLevelGraph.merge(start.dask, *graphs), wanted))
    if sum(map(len, needs)) > _MOST_LINKS * (len(pieces) + len(parts)):
        barrier = f"all-aside-{start.key}"
        graph[barrier] = Task(barrier, len, List(*map(TaskRef, pieces)))
        needs = [[barrier]] * len(parts)

    window = min(max(1, _WINDOW_BYTES // record_bytes), _WINDOW_ROWS)
    shared = TaskRef(start.key), List(*(List(*map(TaskRef, own)) for own in operands))
    keys: list[Key] = []
    for at, (part, span) in enumerate(zip(parts, spans, strict=True)):
        task = ShardTask(
            settings,
            part,
            ids[span],
            [replace(column, ids=column.ids[span]) for column in carried],
            [replace(column, ids=column.ids[span], operands=()) for column in direct],
            [scatter.places[at] for scatter in scatters],
            window,
        )
        key = (f"write-shard-{start.key}", part.shard_id)
        graph[key] = Task(key, ShardTask.write, task, *shared, *map(TaskRef, needs[at]))
        keys.append(key)
    return graph, keys


def _tables(columns: Sequence[Chunked]) -> list[list[Chunked]]:
    """Fields keep their own chunks: to align them, one would have to wait in memory."""
    tables: list[list[Chunked]] = []
    for column in columns:
        for table in tables:
            is_alike = table[0].array.chunks[0] == column.array.chunks[0]
            if is_alike and np.array_equal(table[0].ids, column.ids):
                table.append(column)
                break
        else:
            tables.append([column])
    return tables


def _scatter(
    start: Delayed, number: int, columns: Sequence[Chunked], spans: Sequence[slice]
) -> _Scatter:
    first, table, arrays = columns[0], Table.of(number, columns), [c.array for c in columns]
    lengths = first.array.chunks[0]
    edges = np.cumsum((0, *lengths))
    ids = np.concatenate([first.ids[:0], *(first.ids[span] for span in spans)])
    chunks = (np.searchsorted(edges, ids, side="right") - 1).astype(np.int32)
    order = np.argsort(chunks, kind="stable")
    counts = np.bincount(chunks, minlength=len(lengths))
    firsts = np.cumsum(counts) - counts
    slots = np.empty_like(order)
    slots[order] = np.arange(len(order)) - np.repeat(firsts, counts)
    rows = (ids - edges[chunks])[order]
    pieces = {
        (chunk,): (table, chunk, lengths[chunk], rows[firsts[chunk] :][: counts[chunk]])
        for chunk in np.flatnonzero(counts).tolist()
    }

    name, axes, arguments = f"put-aside-{start.key}-{number}", [0], []
    for array in arrays:
        core = range(len(axes), len(axes) + array.ndim - 1)
        axes += core
        arguments += [array.name, (0, *core)]
    layer = blockwise(
        put_aside,
        name,
        tuple(axes),
        *(TaskRef(start.key), None, _Pieces(pieces, len(lengths), name), (0,), *arguments),
        numblocks={array.name: array.numblocks for array in arrays},
    )
    inputs: list[Any] = [start, *arrays]
    graph = HighLevelGraph.from_collections(name, layer, inputs)

    needs: list[list[Key]] = []
    places, at = [], 0
    for span in spans:
        own, at = slice(at, at + span.stop - span.start), at + span.stop - span.start
        used, taken = np.unique(chunks[own], return_counts=True)
        places.append(Places(table, chunks[own], slots[own], used[taken == counts[used]].tolist()))
        needs.append([(name, chunk, *[0] * (len(axes) - 1)) for chunk in used.tolist()])
    return _Scatter(graph, places, needs)


class _Pieces(BlockwiseDepDict):
    """What each needed chunk's task is told. Its name saves Dask from hashing all of that."""

    def __init__(self, pieces: dict[Any, Any], chunks: int, name: str) -> None:
        super().__init__(pieces, (chunks,))
        self.name = name

    def __dask_tokenize__(self) -> str:
        return self.name
