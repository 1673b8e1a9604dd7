"""Independent calls that need no plan, such as checks of files, on whichever scheduler is set."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from dask.task_spec import Task

from daskproc.engine import progress
from daskproc.settings.schedulers import scheduler

T = TypeVar("T")

_MOST_TASKS = 1000


def run_each(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """`function` of each of the `items`."""
    if not items:
        return []
    size, name = -(-len(items) // _MOST_TASKS), f"check-{uuid.uuid4().hex}"
    tasks = {
        (name, start): Task((name, start), _of_each, function, _Items(items[start : start + size]))
        for start in range(0, len(items), size)
    }
    with progress.bar("Checking earlier work") as report:
        batches = progress.run(scheduler(), tasks, list(tasks), report)
    return [result for batch in batches for result in batch]


class _Items(list[Any]):
    """Dask would search a plain list for tasks."""


def _of_each(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    return [function(item) for item in items]
