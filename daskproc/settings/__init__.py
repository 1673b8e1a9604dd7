"""Settings, which live in `dask.config` under `daskproc.`, and the resources that they describe."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from typing import Any

import dask.base
import dask.config
import dask.system
import dask.utils

from daskproc.errors import ArgumentError, BudgetError
from daskproc.settings import machine, workers
from daskproc.settings.schedulers import active_client, local_workers

# Below the 60% at which a Dask worker starts to spill, with room for the idle process.
_DEFAULT_SHARE = 0.4


@dataclass(frozen=True)
class Resources:
    """What a job may use: `processes`, each with `threads` that share `memory` bytes."""

    memory: int
    threads: int = 1
    processes: int = 1
    # The fraction of the usual chunk size to use. The planner lowers it until the job fits.
    share: float = 1
    is_remote: bool = False  # tasks run in other processes
    idle_threads: int = 0  # that each process has beside `threads`, but cannot afford to use

    @property
    def slots(self) -> int:
        """How many tasks run at once."""
        return self.threads * self.processes

    @property
    def task_memory(self) -> int:
        """The bytes that one running task may use."""
        return self.memory // self.threads

    def with_threads(self, most: int) -> Resources:
        """The same, but each process runs at most so many tasks at once, and at least one."""
        threads = max(1, min(self.threads, most))
        return replace(
            self, threads=threads, idle_threads=self.idle_threads + self.threads - threads
        )

    def with_room_for(self, task_bytes: int) -> Resources:
        """The same, with no more threads than the budget holds tasks of this size."""
        return self.with_threads(self.memory // max(1, task_bytes))


def resources(wait: bool = False) -> Resources:
    """The resources of the scheduler that Dask would use now.

    A cluster counts with the workers that it has asked for. If it has none and cannot say what
    they will be like, `wait` waits for the first, and otherwise small ones are assumed.
    """
    if client := active_client():
        return _cluster_resources(client, wait)
    if str(dask.config.get("scheduler", None)).lower() in ("processes", "multiprocessing"):
        count = local_workers()
        return Resources(_budget(machine.memory() // count), 1, count, is_remote=True)
    return local_resources()


def local_resources() -> Resources:
    """The resources of this process's threads."""
    return Resources(_budget(machine.memory()), local_workers())


def memory_setting() -> int | None:
    """`daskproc.memory` in bytes, if it is set."""
    setting = dask.config.get("daskproc.memory", None)
    if setting is None:
        return None
    try:
        size = dask.utils.parse_bytes(setting)
    except (ValueError, AttributeError, OverflowError):
        size = 0
    if size <= 0:
        raise ArgumentError(f"daskproc.memory is {setting!r}; give a size such as '2GiB'")
    return size


def require_memory(nbytes: int, what: str, remedy: str) -> None:
    """Refuse what this process must hold whole, outside the budget, if the machine cannot."""
    if nbytes > machine.memory():
        raise BudgetError(
            f"{what} needs {dask.utils.format_bytes(nbytes)} of memory, but this machine allows "
            f"{dask.utils.format_bytes(machine.memory())}; {remedy}"
        )


def _cluster_resources(client: Any, wait: bool) -> Resources:
    """Describe a cluster by its most limited worker, since any task may run on any worker."""
    coming = workers.expected(client.cluster)
    found = workers.present(client)
    if not found and not coming and wait:
        logging.getLogger("daskproc").warning("waiting for the cluster's first worker")
        # This waits for a worker, and makes an adaptive cluster start one.
        client.submit(int, pure=False).result()
        found = workers.present(client)
    known = found or coming or workers.SMALL
    budget = _budget(known.memory)
    if known.is_limited and known.memory < budget:
        raise BudgetError(
            f"daskproc.memory is {dask.utils.format_bytes(budget)}, but a worker is limited to "
            f"{dask.utils.format_bytes(known.memory)}; lower it, or leave it unset"
        )
    count = max(known.count, coming.count if coming else 1)
    return Resources(budget, known.threads, count, is_remote=True)


def _budget(limit: int) -> int:
    return memory_setting() or int(limit * _DEFAULT_SHARE)
