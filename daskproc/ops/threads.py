"""Sharing the work on an array in memory among threads."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORTH_THREADS = 1 << 22  # elementary operations; starting threads takes about a millisecond
_TASKS_PER_THREAD = 4  # to even out cores of unequal speed


def is_on_main_thread() -> bool:
    """On any other thread, the caller is most likely a Dask task, which has just one core."""
    return threading.current_thread() is threading.main_thread()


def threads_for(work: int) -> int:
    if work < _WORTH_THREADS or not is_on_main_thread():
        return 1
    from daskproc.settings.schedulers import local_workers

    return local_workers()


def for_each(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """The results of `function` for all items, in their order."""
    if threads == 1 or len(items) < 2:
        return [function(item) for item in items]
    from daskproc.settings.schedulers import on_threads

    results: list[Any] = [None] * len(items)
    tasks = min(len(items), _TASKS_PER_THREAD * threads)

    def run(first: int) -> None:
        results[first::tasks] = [function(item) for item in items[first::tasks]]

    graph = {f"items-{number}": (partial(run, number),) for number in range(tasks)}
    on_threads(graph, list(graph), num_workers=threads)
    return results
