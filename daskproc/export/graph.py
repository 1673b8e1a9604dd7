"""The sink's graph: a task for each needed chunk, and a task for each shard."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from dask.blockwise import BlockwiseDepDict, blockwise
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, Task, TaskRef
from dask.typing import Key

from daskproc.export.fields import Column
from daskproc.export.pieces import Places, Table
from daskproc.export.tasks import ShardTask, put_aside
from daskproc.records.header import Settings
from daskproc.records.layout import Part
from daskproc.samplers.keyed import Ids

_WINDOW_BYTES, _WINDOW_ROWS = 2 << 20, 1 << 13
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
    columns: Mapping[str, Column],
    ids: Ids,
    record_bytes: int,
) -> tuple[dict[Key, Any], list[Key]]:
    """The graph that writes `parts`, and their keys. `start` gives the job's `Staging`."""
    spans = [slice(part.rows.start, part.rows.stop) for part in parts]
    lazy = {n: column for n, column in columns.items() if isinstance(column.values, da.Array)}
    scatters = [_scatter(start, n, group, spans) for n, group in enumerate(_tables(lazy))]
    needs = [[key for s in scatters for key in s.needs[at]] for at in range(len(parts))]
    pieces = list(dict.fromkeys(itertools.chain.from_iterable(needs)))
    # A Delayed is not optimized as an array is, and this makes one task of a chunk's steps.
    merged = HighLevelGraph.merge(start.dask, *(scatter.graph for scatter in scatters))
    graph = dict(da.optimize(merged, [start.key, *pieces]))
    if sum(map(len, needs)) > _MOST_LINKS * (len(pieces) + len(parts)):
        barrier = f"all-aside-{start.key}"
        graph[barrier] = Task(barrier, len, List(*map(TaskRef, pieces)))
        needs = [[barrier]] * len(parts)

    window = min(max(1, _WINDOW_BYTES // record_bytes), _WINDOW_ROWS)
    keys: list[Key] = []
    for at, (part, span) in enumerate(zip(parts, spans, strict=True)):
        in_memory = {n: Column(c.values, c.ids[span]) for n, c in columns.items() if n not in lazy}
        aside = [scatter.places[at] for scatter in scatters]
        task = ShardTask(settings, part, ids[span], in_memory, aside, window)
        key = (f"write-shard-{start.key}", part.shard_id)
        graph[key] = Task(key, ShardTask.write, task, *map(TaskRef, [start.key, *needs[at]]))
        keys.append(key)
    return graph, keys


def _tables(lazy: Mapping[str, Column]) -> list[dict[str, Column]]:
    """Fields keep their own chunks: to align them, one would have to wait in memory."""
    tables: list[dict[str, Column]] = []
    for name, column in lazy.items():
        for table in tables:
            other = next(iter(table.values()))
            is_alike = other.values.chunks[0] == column.values.chunks[0]
            if is_alike and np.array_equal(other.ids, column.ids):
                table[name] = column
                break
        else:
            tables.append({name: column})
    return tables


def _scatter(
    start: Delayed, number: int, columns: Mapping[str, Column], spans: Sequence[slice]
) -> _Scatter:
    arrays = {name: column.values for name, column in columns.items()}
    first, table = next(iter(columns.values())), Table.of(number, arrays)
    lengths = first.values.chunks[0]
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
    for array in arrays.values():
        core = range(len(axes), len(axes) + array.ndim - 1)
        axes += core
        arguments += [array.name, (0, *core)]
    layer = blockwise(
        put_aside,
        name,
        tuple(axes),
        *(TaskRef(start.key), None, _Pieces(pieces, len(lengths), name), (0,), *arguments),
        numblocks={array.name: array.numblocks for array in arrays.values()},
    )
    inputs: list[Any] = [start, *arrays.values()]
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
