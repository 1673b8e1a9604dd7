"""Temporary folders that last just as long as the computation that needs them.

A graph may be computed twice, in part, or never, and a cluster may repeat any task, so no task can
know that it is the last. Dask knows: it keeps a result until nothing waits for it, and computes it
again if it is needed again. A folder is therefore the result of a task, and goes when Dask lets go
of that result.
"""

from __future__ import annotations

import sys
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask.config
from dask.callbacks import Callback
from dask.task_spec import Task

from daskproc.compat import dask_internals
from daskproc.settings.folders import require_shared
from daskproc.storage.temporary import Folder, FolderRequest

# Layers whose names start so stand for data on disk, which a second pass need not make again.
LAYER_PREFIX = "scratch-"
REMEDY = "set Dask's temporary-directory to a folder with room, which all workers share"


def room_for(nbytes: int) -> FolderRequest:
    """Room in Dask's `temporary-directory`, or else in the system's."""
    root = dask.config.get("temporary-directory", None) or tempfile.gettempdir()
    parent = Path(root).expanduser().absolute()
    require_shared(parent, scratch=True)
    return FolderRequest(parent, "daskproc-scratch-", nbytes, REMEDY)


def folder_task(room: FolderRequest, token: str) -> Task:
    """A task that makes a `Folder`. Each task that uses it must depend on this one directly."""
    return Task(f"{LAYER_PREFIX}folder-{token}", _make, room)


def watch_local_schedulers(tasks: Mapping[Any, Any]) -> None:
    """For a graph that Dask itself may run: have `CALLBACK` apply while the graph lives."""
    for task in tasks.values():
        if getattr(task, "func", None) is _make:
            _watched.add(number := id(task.args[0]))
            CALLBACK.register()
            weakref.finalize(task.args[0], _stop_watching, number)


def _stop_watching(number: int) -> None:
    _watched.discard(number)
    if not _watched:
        dask_internals.unregister(CALLBACK)


def _make(room: FolderRequest) -> Folder:
    worker = _cluster_worker()
    if worker is None:
        return room.granted(hand_over=True)
    from daskproc.engine.scratch.cluster import path_owned_by_scheduler

    path = path_owned_by_scheduler(worker, room.new_path())
    if not path.is_dir():  # else an earlier run of this task made it, on a worker that died
        room.create(path)
    return Folder(path)


def _cluster_worker() -> Any:
    """The `distributed` worker whose task this is, or None."""
    distributed = sys.modules.get("distributed")
    try:
        worker = distributed.get_worker() if distributed else None
    except ValueError:
        return None
    # A worker's task may be running a graph of its own, on a local scheduler.
    is_ours = worker is not None and LAYER_PREFIX in str(worker.get_current_task())
    return worker if is_ours else None


def _make_first(graph: Mapping[Any, Any], state: Mapping[str, Any]) -> None:
    """A local scheduler forgets the tasks that run when one fails, so none may make a folder."""
    for key in dask_internals.ready_keys(state):
        if getattr(graph[key], "func", None) is _make:
            dask_internals.give_result(graph, state, key, graph[key].args[0].granted())


def _remove_held(_graph: Any, state: Mapping[str, Any], failed: bool) -> None:
    """A traceback keeps a local scheduler's results alive, in a notebook for hours."""
    if failed:
        for result in dask_internals.held_results(state):
            if isinstance(result, Folder):
                result.remove()


@contextmanager
def folders_of_one_run() -> Iterator[Callback]:
    """A callback for a local scheduler. The folders that its run makes are gone afterwards, even
    if a cycle of references, such as a library's traceback, still holds one."""
    made: weakref.WeakSet[Folder] = weakref.WeakSet()

    def make_first(graph: Mapping[Any, Any], state: Mapping[str, Any]) -> None:
        try:
            _make_first(graph, state)
        finally:
            held = dask_internals.held_results(state)
            made.update(value for value in held if isinstance(value, Folder))

    try:
        yield Callback(start_state=make_first)
    finally:
        for folder in list(made):
            folder.remove()


CALLBACK = Callback(start_state=_make_first, finish=_remove_held)
_watched: set[int] = set()
