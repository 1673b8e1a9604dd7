"""Ending a client's jobs when its cluster has lost all workers. Dask would wait for ever.

Dask's `no-workers-timeout` cannot do this on a cluster that is not ours. It is one setting for the
whole scheduler, so it would fail other clients' tasks, and those that wait for a first batch job.
"""

from __future__ import annotations

import asyncio
import logging
import pickle
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, NamedTuple

from daskproc.errors import ClusterError

_POLL_SECONDS = 0.5
_QUIET_SECONDS = 10  # a worker's restart takes less, and needs no word
_LOCAL_SECONDS, _REMOTE_SECONDS, _ADAPTIVE_SECONDS = 15, 120, 24 * 3600


class _Terms(NamedTuple):
    timeout: float  # the seconds for which work may be without any worker
    may_grow: bool  # whether work that finds no worker at its start waits for the first


# By client: its one watch, and the terms of each open block that needs it, oldest first.
_watches: dict[str, tuple[Future[None], dict[object, _Terms]]] = {}
_lock = threading.Lock()


@contextmanager
def watched(client: Any, timeout: float, *, may_grow: bool) -> Iterator[None]:
    """Within the block, work that has been without any worker for `timeout` seconds fails.

    On a cluster that `may_grow`, work that finds no worker at its start waits for the first.
    Blocks may nest, or overlap on several threads. The oldest one that is still open counts.
    """
    block, name = object(), client.id
    with _lock:
        if name not in _watches:
            blocks: dict[object, _Terms] = {}
            loop = client.loop.asyncio_loop
            _watches[name] = asyncio.run_coroutine_threadsafe(_watch(client, blocks), loop), blocks
        watching, blocks = _watches[name]
        blocks[block] = _Terms(timeout, may_grow)
    try:
        yield
    finally:
        with _lock:
            del blocks[block]
            if not blocks:
                del _watches[name]
                with suppress(RuntimeError):  # the client's loop is closed already
                    watching.cancel()


def watched_job(client: Any) -> AbstractContextManager[None]:
    """The watch over one job, which may run outside any `dp.scheduler` block."""
    from distributed import LocalCluster

    from daskproc.compat.distributed_internals import adaptive_maximum, has_had_workers

    cluster = client.cluster
    if adaptive_maximum(cluster):  # it replaces its workers, which may have to queue
        return watched(client, _ADAPTIVE_SECONDS, may_grow=True)
    if isinstance(cluster, LocalCluster):  # an interrupt in a notebook also ends its processes
        return watched(client, _LOCAL_SECONDS, may_grow=not has_had_workers(cluster.scheduler))
    return watched(client, _REMOTE_SECONDS, may_grow=True)


async def _watch(client: Any, blocks: dict[object, _Terms]) -> None:
    from daskproc.compat.distributed_internals import fail_waiting_tasks

    is_owed_workers, has_told, last_well = False, False, time.monotonic()
    while client.status == "running":
        with _lock:
            if not blocks:
                return
            timeout, may_grow = next(iter(blocks.values()))
        with suppress(OSError):  # the client reports a lost scheduler by itself
            workers = (await client.scheduler.identity(n_workers=0))["n_workers"]
            has_work = any(f.status in ("pending", "lost") for f in list(client.futures.values()))
            is_owed_workers = bool(workers) or not may_grow or (is_owed_workers and has_work)
            waited = time.monotonic() - last_well
            if workers or not has_work:
                has_told, last_well = False, time.monotonic()
            elif is_owed_workers and waited > timeout:
                error = ClusterError(
                    f"the cluster at {client.scheduler.address} has lost all its workers, and "
                    f"no workers came back in {timeout:g} s; start it again. To wait longer, "
                    "use dp.scheduler(..., timeout=seconds)"
                )
                await client.run_on_scheduler(fail_waiting_tasks, client.id, pickle.dumps(error))
            elif waited > _QUIET_SECONDS and not has_told:
                has_told = True
                logging.getLogger("daskproc").warning(
                    f"the cluster has lost all its workers; waiting up to {timeout:g} s for one"
                    if is_owed_workers
                    else "waiting for the cluster's first worker"
                )
        await asyncio.sleep(_POLL_SECONDS)
