"""The private names of Dask that daskproc uses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from dask._task_spec import convert_legacy_graph
from dask.base import clone_key
from dask.blockwise import blockwise_token
from dask.callbacks import Callback
from dask.local import finish_task
from dask.task_spec import Task
from dask.typing import Key

__all__ = ["blockwise_token", "clone_key", "convert_legacy_graph"]

# The state of a run on one of Dask's local schedulers, as a callback gets it.
LocalState = Mapping[str, Any]


def task(key: Key, function: Callable[..., Any], *arguments: Any, is_root: bool) -> Task:
    """A task. A cluster starts those that are roots only as fast as their results are used."""
    return Task(key, function, *arguments, _data_producer=is_root)


def with_active_callbacks(callbacks: Iterable[Callback]) -> list[Any]:
    """The `callbacks` argument of a local scheduler: these, and all that are registered."""
    return list({*Callback.active, *(callback._callback for callback in callbacks)})


def unregister(callback: Callback) -> None:
    """Unregister a callback, which may be gone already."""
    Callback.active.discard(callback._callback)


def count_tasks(state: LocalState) -> tuple[int, int]:
    """The number of tasks that are done, and that of all tasks."""
    done = len(state["finished"])
    return done, done + sum(len(state[kind]) for kind in ("ready", "waiting", "running"))


def ready_keys(state: LocalState) -> list[Key]:
    """The tasks that could start now."""
    return list(state["ready"])


def held_results(state: LocalState) -> Iterator[Any]:
    """The results that the scheduler holds."""
    return iter(state.get("cache", {}).values())


def give_result(graph: Mapping[Key, Any], state: LocalState, key: Key, result: Any) -> None:
    """Finish a task that is ready, without running it."""
    state["ready"].remove(key)
    state["running"].add(key)
    state["cache"][key] = result
    finish_task(graph, key, state, set(), str)
