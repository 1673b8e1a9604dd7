"""The caller's own Dask arrays. Nothing else in daskproc rewrites a graph.

A job may read such an array in several passes. Dask would make each chunk once, and hold it until
the last pass, so each phase gets a copy of the tasks, which waits for that phase's gate.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from functools import cache
from typing import Any

import dask.array as da
from dask.blockwise import Blockwise
from dask.highlevelgraph import HighLevelGraph, Layer, MaterializedLayer
from dask.task_spec import Alias, DataNode, GraphNode, Task, TaskRef
from dask.typing import Key

from daskproc.chunking import Chunks
from daskproc.compat.dask_internals import blockwise_token, clone_key, convert_legacy_graph, task
from daskproc.engine.axis_chunks import digest
from daskproc.engine.passes import Grid
from daskproc.engine.scratch import LAYER_PREFIX
from daskproc.sources import DaskInput, Memory

# Such an array may itself be one of our graphs. What that keeps is not made again.
GATE, KEPT = "gate-", "kept-"


def in_chunks(source: Memory, chunks: Chunks) -> DaskInput:
    """An array in memory as Dask's, so that each process gets only the chunks that it works on."""
    name = f"array-{digest(source.key, chunks)}"
    layer = {
        (name, *index): DataNode((name, *index), source.apply(box))
        for index, box in Grid.of(source, chunks).boxes()
    }
    return DaskInput(da.Array(layer, name, chunks, meta=source.values))


def made_after(
    array: da.Array, gate: str | None
) -> tuple[str, dict[str, Layer], dict[str, set[str]]]:
    """The name, the layers and the layers' inputs of a copy whose tasks all wait for `gate`.

    `dask.graph_manipulation.bind` would also repeat what is in memory or on a disk, and does not
    rename the inputs of tasks in layers that are not blockwise.
    """
    graph = array.dask
    repeated = _layers_to_repeat(graph, array.name) if gate else set()
    clone = cache(lambda name: clone_key(name, gate))

    def renamed(name: str) -> str:
        return clone(name) if name in repeated else name

    def new_key(key: Key) -> Key:
        return (clone(key[0]), *key[1:]) if isinstance(key, tuple) else clone(key)

    # What is not repeated keeps its own inputs, even those that the copy repeats.
    reached = {array.name}.union(*(graph.dependencies[name] for name in repeated))
    kept = graph.cull_layers(reached - repeated)
    layers, inputs = dict(kept.layers), dict(kept.dependencies)
    for name in repeated:
        layer, needs = graph.layers[name], graph.dependencies[name]
        keys = _keys_of(graph, {name} | (needs & repeated))
        if _is_plain_blockwise(layer):
            copy, waits = layer.clone(keys, gate, gate)
        else:
            nodes = convert_legacy_graph(layer, keys | _keys_of(graph, needs - repeated))
            copy, waits = _copy(nodes, keys, new_key, gate)
        layers[clone(name)] = copy
        inputs[clone(name)] = {*map(renamed, needs), *([str(gate)] if waits else [])}
    return renamed(array.name), layers, inputs


def _keys_of(graph: HighLevelGraph, names: set[str]) -> set[Key]:
    return set(itertools.chain.from_iterable(graph.layers[n].get_output_keys() for n in names))


def _layers_to_repeat(graph: HighLevelGraph, top: str) -> set[str]:
    found, queue = set(), [top]
    for name in queue:
        is_kept = name.startswith((LAYER_PREFIX, GATE, KEPT))
        if name not in found and not is_kept and _computes(graph, name):
            found.add(name)
            queue.extend(graph.dependencies[name])
    return found


def _computes(graph: HighLevelGraph, name: str) -> bool:
    """Whether a layer has plain tasks: not only arrays or futures, nor a cluster's own shuffle,
    which keeps its chunks on the workers' disks and knows its tasks by name."""
    layer = graph.layers[name]
    if type(layer).__module__.startswith("distributed."):
        return False
    if graph.dependencies[name] or not isinstance(layer, MaterializedLayer):
        return True
    return any(isinstance(node, Task) for node in convert_legacy_graph(layer).values())


def _is_plain_blockwise(layer: Mapping[Key, Any]) -> bool:
    """Whether Dask can copy a layer: it overlooks a lazy keyword, and one chunk of an array."""
    return (
        isinstance(layer, Blockwise)
        and layer.task.dependencies <= set(map(blockwise_token, range(len(layer.indices))))
        and all(isinstance(item.key, str) for item, _ in layer.indices if isinstance(item, TaskRef))
    )


def _copy(
    nodes: Mapping[Key, Any], repeated: set[Key], new_key: Any, after: Any
) -> tuple[MaterializedLayer, bool]:
    copies: dict[Key, GraphNode] = {}
    waits = False
    for key, node in nodes.items():
        name = new_key(key)
        swaps = {need: new_key(need) for need in node.dependencies & repeated}
        if isinstance(node, DataNode):
            copies[name] = DataNode(name, node.value)
        elif isinstance(node, Alias):
            copies[name] = Alias(name, swaps.get(node.target, node.target))
        elif any(not isinstance(nodes.get(need), DataNode) for need in swaps):
            copies[name] = node.substitute(swaps, key=name)
        else:
            inner, waits = node.substitute(swaps), True
            copies[name] = task(name, _first, inner, TaskRef(after), is_root=True)
    return MaterializedLayer(copies), waits


def _first(value: Any, _after: Any) -> Any:
    return value
