"""The Dask scheduler that runs a job.

A forked process, such as a worker of PyTorch's `DataLoader`, has its parent's thread pool and
client, but none of their threads. Work that was given to either would hang.
"""

from __future__ import annotations

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import dask.base
import dask.config
import dask.local
import dask.system
import dask.threaded

from daskproc.storage import system


class _Parent:
    """What this process has from the one that forked it."""

    exists = False
    client: Any = None

    @classmethod
    def remember(cls) -> None:
        cls.exists = True
        if distributed := sys.modules.get("distributed"):
            with suppress(ValueError):  # there is no client
                cls.client = distributed.default_client()


system.after_fork(_Parent.remember)


def scheduler(chosen: Any = None) -> Any:
    """The function that computes a graph on the `chosen` scheduler, or else on Dask's setting."""
    get = dask.base.get_scheduler(scheduler=chosen)
    if _Parent.client and getattr(get, "__self__", None) is _Parent.client:
        return dask.local.get_sync
    return on_threads if get in (None, dask.threaded.get) else get


def on_threads(graph: Any, keys: Any, num_workers: int | None = None, **options: Any) -> Any:
    """Dask's threaded scheduler, which in a forked process gets new threads."""
    if not _Parent.exists:
        return dask.threaded.get(graph, keys, num_workers=num_workers, **options)
    with ThreadPoolExecutor(num_workers or local_workers()) as pool:
        return dask.threaded.get(graph, keys, **{"pool": pool, **options})


def local_workers() -> int:
    """How many tasks Dask's local schedulers run at once."""
    if dask.config.get("scheduler", None) in ("sync", "synchronous", "single-threaded"):
        return 1
    return int(dask.config.get("num_workers", None) or dask.system.CPU_COUNT)


def active_client() -> Any:
    """The `distributed` client that a job would be computed on, or None."""
    distributed = sys.modules.get("distributed")
    if distributed is None:
        return None
    client = getattr(scheduler(), "__self__", None)
    return client if isinstance(client, distributed.Client) else None
