"""Making reads wait.

Dask starts any task whose inputs are there, and keeps its result until the last reader has run. So
chunks pile up in memory whenever their readers also wait for something slow.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

import dask.array as da
import numpy as np
from dask._task_spec import convert_legacy_graph
from dask.base import clone_key, tokenize
from dask.blockwise import Blockwise
from dask.core import flatten
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Alias, DataNode, GraphNode, List, Task, TaskRef
from dask.typing import Key

from daskproc.scratch import LAYER_PREFIX


def when_done(*arrays: da.Array) -> Delayed:
    """A task that runs once every chunk of `arrays` is computed, and receives none of them."""
    marks = [a.map_blocks(_nothing, meta=np.empty((0,) * a.ndim), token="done") for a in arrays]
    name = f"done-{tokenize([mark.name for mark in marks])}"
    keys = flatten([mark.__dask_keys__() for mark in marks])
    return single(Task(name, _nothing, List(*map(TaskRef, keys))), *marks)


def single(node: Any, *inputs: Any) -> Delayed:
    """One task or value, which may refer to the keys of the collections `inputs`."""
    return Delayed(node.key, HighLevelGraph.from_collections(node.key, {node.key: node}, inputs))


def reread(array: da.Array, after: Delayed) -> da.Array:
    """`array`, computed anew by tasks of its own, none of which starts before `after` is done.

    What is already in memory or in scratch is used again. `dask.graph_manipulation.bind` would
    repeat that too, and does not rename the inputs of tasks in layers that are not blockwise.
    """
    graph, seed = HighLevelGraph.merge(array.dask, after.dask), after.key
    layers, inputs = dict(graph.layers), dict(graph.dependencies)
    renamed = cache(lambda name: clone_key(name, seed))

    def new_key(key: Key) -> Key:
        return (renamed(key[0]), *key[1:]) if isinstance(key, tuple) else renamed(key)

    repeated = _layers_to_repeat(graph, array.name)
    if not repeated:
        return array
    for name in repeated:
        layer, needs = graph.layers[name], graph.dependencies[name]
        keys = {key for n in {name} | (needs & repeated) for key in layers[n].get_output_keys()}
        if _is_plain_blockwise(layer):
            copy, waits = layer.clone(keys, seed, after.key)
        else:
            known = keys.union(*(layers[n].get_output_keys() for n in needs - repeated))
            copy, waits = _copy(convert_legacy_graph(layer, known), keys, new_key, after.key)
        layers[renamed(name)] = copy
        inputs[renamed(name)] = {renamed(n) if n in repeated else n for n in needs}
        inputs[renamed(name)].update(after.__dask_layers__() if waits else ())
    result = HighLevelGraph(layers, inputs).cull_layers([renamed(array.name)])
    return da.Array(result, renamed(array.name), array.chunks, meta=array._meta)


def _layers_to_repeat(graph: HighLevelGraph, top: str) -> set[str]:
    found, queue = set(), [top]
    for name in queue:
        if name not in found and not name.startswith(LAYER_PREFIX) and _computes(graph, name):
            found.add(name)
            queue.extend(graph.dependencies[name])
    return found


def _computes(graph: HighLevelGraph, name: str) -> bool:
    """Whether a layer has tasks, rather than only arrays or a cluster's futures."""
    layer = graph.layers[name]
    if graph.dependencies[name] or not isinstance(layer, MaterializedLayer):
        return True
    return any(isinstance(node, Task) for node in convert_legacy_graph(layer).values())


def _is_plain_blockwise(layer: Mapping[Key, Any]) -> bool:
    """Whether Dask can copy a layer: it overlooks an argument that is one chunk of an array."""
    return isinstance(layer, Blockwise) and all(
        isinstance(item.key, str) for item, _ in layer.indices if isinstance(item, TaskRef)
    )


def _copy(
    nodes: Mapping[Key, Any], repeated: set[Key], new_key: Any, after: Key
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
            copies[name] = Task(name, _first, inner, TaskRef(after), _data_producer=True)
    return MaterializedLayer(copies), waits


def _first(value: Any, _after: Any) -> Any:
    return value


def _nothing(_value: Any) -> None:
    return None
