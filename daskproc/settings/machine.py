"""The memory and cores that this machine, its container and a batch system allow."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import dask.system

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


@cache
def memory() -> int:
    """The bytes that this job's processes on this machine may use together."""
    import psutil

    return min([int(psutil.virtual_memory().total), *_cgroup_limits(), *_slurm_limits()])


def cores() -> int:
    """How many cores this process may keep busy."""
    return min(dask.system.CPU_COUNT, _slurm("CPUS_PER_TASK") or dask.system.CPU_COUNT)


def _cgroup_limits() -> Iterator[int]:
    """Yield the memory limit of each cgroup from this process's up to the root.

    A container sets its limit at the root, and a batch system further down.
    """
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, group_path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # versions 1 and 2
        group = Path(group_path.lstrip("/"))
        for level in (group, *group.parents):
            limit = _CGROUPS / controllers / level / name
            if os.access(limit, os.R_OK) and (text := limit.read_text().strip()).isdigit():
                yield int(text)


def _slurm_limits() -> Iterator[int]:
    if mebibytes := _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * _slurm("CPUS_ON_NODE"):
        yield mebibytes << 20


def _slurm(name: str) -> int:
    text = os.environ.get(f"SLURM_{name}", "")
    return int(text) if text.isdigit() else 0
