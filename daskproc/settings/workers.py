"""What a cluster's workers are like: those that are there, and those that it has asked for."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any, NamedTuple

from daskproc.settings import machine


class Workers(NamedTuple):
    count: int  # type: ignore[assignment]
    threads: int  # the most that any worker has
    memory: int  # the least that any worker has, in bytes
    is_limited: bool = True  # False if `memory` is no real limit, but only a share of the machine's


# Workers about which nothing is known are assumed to be this small.
SMALL = Workers(1, 1, 2 << 30, is_limited=False)


def present(client: Any) -> Workers | None:
    found = list(client.scheduler_info(n_workers=-1)["workers"].values())
    if not found:
        return None
    on_host = Counter(worker["host"] for worker in found)
    memory, is_free = min(
        (w["memory_limit"] or machine.memory() // on_host[w["host"]], not w["memory_limit"])
        for w in found
    )
    return Workers(len(found), max(w["nthreads"] for w in found), memory, not is_free)


def expected(cluster: Any) -> Workers | None:
    """The workers that a cluster of `distributed` or dask-jobqueue will start, if it can tell."""
    if not getattr(cluster, "new_spec", None):
        return None
    from daskproc.compat import distributed_internals

    most = distributed_internals.adaptive_maximum(cluster)
    count = max(1, len(cluster.plan), int(most) if math.isfinite(most) else 0)
    if threads_and_bytes := distributed_internals.worker_of_batch_job(cluster):
        return Workers(count, *threads_and_bytes)
    options = cluster.new_spec.get("options", {})
    threads = options.get("nthreads") or machine.cores()
    limit = distributed_internals.memory_limit(options.get("memory_limit", "auto"), threads)
    return Workers(count, threads, limit or machine.memory() // count, bool(limit))
