"""The private names of `distributed` and dask-jobqueue that daskproc uses."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable
from typing import Any

from dask.typing import Key
from distributed import Client, Scheduler, Worker
from distributed.client import AllExit
from distributed.core import clean_exception
from distributed.deploy.utils import nprocesses_nthreads
from distributed.diagnostics.progressbar import ProgressBar
from distributed.protocol.pickle import dumps
from distributed.utils import sync
from distributed.worker_memory import parse_memory_limit

__all__ = ["AllExit", "nprocesses_nthreads"]


def adaptive_maximum(cluster: Any) -> float:
    """The most workers that an adaptive cluster may start, or 0 if it is not adaptive."""
    return getattr(getattr(cluster, "_adaptive", None), "maximum", 0)


def worker_of_batch_job(cluster: Any) -> tuple[int, int] | None:
    """The threads and bytes of each worker of a dask-jobqueue cluster. None for any other."""
    job = getattr(cluster, "_dummy_job", None)
    return job and (job.worker_process_threads, job.worker_memory // job.worker_processes)


def memory_limit(setting: Any, threads: int) -> int | None:
    """The bytes that a worker's `memory_limit` stands for, or None if there is no limit."""
    return parse_memory_limit(setting, threads, logger=logging.getLogger("daskproc"))


def has_had_workers(scheduler: Scheduler | None) -> bool:
    return any(threads for _, threads in getattr(scheduler, "total_nthreads_history", ()))


def is_waited_for(scheduler: Scheduler, key: Key) -> bool:
    """Whether other tasks still need the result of a task."""
    task = scheduler.tasks.get(key)
    return task is not None and task.state not in ("forgotten", "erred") and bool(task.waiters)


def fail_waiting_tasks(client_id: str, error: bytes, dask_scheduler: Any) -> None:
    """What Dask's `no-workers-timeout` does, but for one client's tasks and with our error."""
    needed, unseen = set(), list(dask_scheduler.clients[client_id].wants_what)
    while unseen:
        if (task := unseen.pop()) not in needed:
            needed.add(task)
            unseen += task.dependencies
    stimulus = f"daskproc-no-workers-{time.time()}"
    consequences: dict[Any, str] = {}
    for task in needed:
        if task.state in ("queued", "no-worker"):
            consequences |= dask_scheduler.transition(
                task.key, "erred", exception=error, cause=task.key, stimulus_id=stimulus
            )
    dask_scheduler.transitions(consequences, stimulus)


def run_on_scheduler(worker: Worker, function: Callable[..., Any], *arguments: Any) -> Any:
    """`Client.run_on_scheduler` for a worker, which may have no client's certificate."""
    call = {"function": dumps(function), "args": dumps(arguments), "kwargs": dumps({})}
    reply = sync(worker.loop, worker.scheduler.run_function, **call, wait=True)
    if reply["status"] == "error":
        _, error, _ = clean_exception(**reply)
        raise error or RuntimeError(reply["exception_text"])
    return reply["result"]


async def run_on_a_worker(
    scheduler: Scheduler, function: Callable[..., Any], *arguments: Any
) -> None:
    """Have one worker call `function`, if there is any. Errors are ignored."""
    if workers := list(scheduler.workers):
        call = {"function": dumps(function), "args": dumps(arguments), "kwargs": dumps({})}
        message = {"op": "run", "wait": True, **call}
        await scheduler.broadcast(msg=message, workers=workers[:1], on_error="ignore")


def follow_progress(
    client: Client, futures: Iterable[Any], report: Callable[[int, int], None]
) -> None:
    """Until the `futures` have ended, call `report` with the tasks that are done, and all tasks."""

    class Feed(ProgressBar):
        def _draw_bar(self, remaining: int, all: int, **_: Any) -> None:
            report(all - remaining, all)

    assert client.scheduler is not None
    feed = Feed(list(futures), client.scheduler.address, "200ms")  # type: ignore[no-untyped-call]
    client.sync(feed.listen)
