"""Settings, which live in `dask.config` under `daskproc.`, and the resources that they describe."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import dask.config
import dask.system
import dask.utils
import psutil

from daskproc.errors import ArgumentError

# Below the 60% at which a Dask worker starts to spill, with room for the idle process.
_DEFAULT_SHARE = 0.4
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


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
        limit = min(worker["memory_limit"] or _machine_memory() for worker in workers)
        threads = max(worker["nthreads"] for worker in workers)
        return Resources(_budget(limit), threads, len(workers))
    scheduler = dask.config.get("scheduler", None)
    if scheduler in ("processes", "multiprocessing"):
        return Resources(_budget(_machine_memory() // local_workers()), 1, local_workers())
    return Resources(_budget(_machine_memory()), local_workers())


def local_workers() -> int:
    """How many tasks Dask's local schedulers run at once."""
    if dask.config.get("scheduler", None) in ("sync", "synchronous", "single-threaded"):
        return 1
    return int(dask.config.get("num_workers", None) or dask.system.CPU_COUNT)


def active_client() -> Any:
    """The `distributed` client that Dask would compute on, or None."""
    if dask.config.get("scheduler", None) not in ("dask.distributed", "distributed"):
        return None
    distributed = sys.modules.get("distributed")
    return distributed.get_client() if distributed else None


def _budget(limit: int) -> int:
    setting = dask.config.get("daskproc.memory", None)
    if setting is None:
        return int(limit * _DEFAULT_SHARE)
    try:
        size = dask.utils.parse_bytes(setting)
    except (ValueError, AttributeError):
        size = 0
    if size <= 0:
        raise ArgumentError(f"daskproc.memory is {setting!r}; give a size such as '2GiB'")
    return size


@cache
def _machine_memory() -> int:
    limits = [Path(name).read_text().strip() for name in _CGROUP_LIMITS if Path(name).exists()]
    return min([int(psutil.virtual_memory().total), *(int(n) for n in limits if n.isdigit())])
