"""Settings, which live in `dask.config` under `daskproc.`, and the resources that they describe."""

from __future__ import annotations

import sys
from collections import Counter
from dataclasses import dataclass
from typing import Any

import dask.base
import dask.config
import dask.system
import dask.utils

from daskproc.errors import ArgumentError, BudgetError
from daskproc.settings import machine

# Below the 60% at which a Dask worker starts to spill, with room for the idle process.
_DEFAULT_SHARE = 0.4


@dataclass(frozen=True)
class Resources:
    """What a job may use: `processes`, each with `threads` that share `memory` bytes."""

    memory: int
    threads: int = 1
    processes: int = 1

    @property
    def slots(self) -> int:
        """How many tasks run at once."""
        return self.threads * self.processes

    @property
    def task_memory(self) -> int:
        return self.memory // self.threads


def resources() -> Resources:
    """The resources of the scheduler that Dask would use now."""
    client = active_client()
    workers = list(client.scheduler_info(n_workers=-1)["workers"].values()) if client else []
    if workers:
        return _cluster_resources(workers)
    if str(dask.config.get("scheduler", None)).lower() in ("processes", "multiprocessing"):
        return Resources(_budget(machine.memory() // local_workers()), 1, local_workers())
    return Resources(_budget(machine.memory()), local_workers())


def local_workers() -> int:
    """How many tasks Dask's local schedulers run at once."""
    if dask.config.get("scheduler", None) in ("sync", "synchronous", "single-threaded"):
        return 1
    return int(dask.config.get("num_workers", None) or dask.system.CPU_COUNT)


def active_client() -> Any:
    """The `distributed` client that Dask would compute on, or None."""
    distributed = sys.modules.get("distributed")
    if distributed is None:
        return None
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return client if isinstance(client, distributed.Client) else None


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


def _cluster_resources(workers: list[dict[str, Any]]) -> Resources:
    """Any task may land on any worker, so plans follow the tightest."""
    on_host = Counter(worker["host"] for worker in workers)
    limit = min(w["memory_limit"] or machine.memory() // on_host[w["host"]] for w in workers)
    budget = _budget(limit)
    if any(0 < (worker["memory_limit"] or 0) < budget for worker in workers):
        raise BudgetError(
            f"daskproc.memory is {dask.utils.format_bytes(budget)}, but a worker is limited to "
            f"{dask.utils.format_bytes(limit)}; lower it, or leave it unset"
        )
    return Resources(budget, max(worker["nthreads"] for worker in workers), len(workers))


def _budget(limit: int) -> int:
    return memory_setting() or int(limit * _DEFAULT_SHARE)
