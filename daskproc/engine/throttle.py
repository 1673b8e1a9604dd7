"""Running fewer tasks at once than a process has threads, whichever scheduler starts them.

Each task hands its work to a small pool, and waits. A semaphore would limit the tasks too, but not
their memory: the C library keeps tens of MiB of freed blocks for each thread that has ever worked.
"""

from __future__ import annotations

import contextvars
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from dask.task_spec import Task, TaskRef
from dask.typing import Key

# A pool, and its threads, last only while some task works or waits in it.
_pools: WeakValueDictionary[str, ThreadPoolExecutor] = WeakValueDictionary()
_pools_lock = threading.Lock()


def throttled(task: Task, pool_name: str, threads: int) -> Task:
    """`task`, on one of the `threads` that each process has for all tasks with this `pool_name`."""
    keys = tuple(sorted(task.dependencies, key=str))
    return Task(None, _InPool(task, keys, pool_name, threads), *map(TaskRef, keys))


@dataclass(frozen=True, eq=False)
class _InPool:
    task: Task
    keys: tuple[Key, ...]
    pool_name: str
    threads: int

    def __call__(self, *values: Any) -> Any:
        with _pools_lock:
            pool = _pools.setdefault(self.pool_name, ThreadPoolExecutor(self.threads, "daskproc"))
        inputs = dict(zip(self.keys, values, strict=True))
        context, worker_state = contextvars.copy_context(), dict(_worker_state())

        def run() -> Any:
            _worker_state().update(worker_state)
            return context.run(self.task, inputs)

        return pool.submit(run).result()


def _worker_state() -> dict[str, Any]:
    """What `distributed` notes on a thread, without which `get_worker` fails in a function."""
    utils = sys.modules.get("distributed.utils")
    return vars(utils.thread_state) if utils else {}
