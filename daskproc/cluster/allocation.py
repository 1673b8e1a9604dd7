"""What MPI ranks can agree on before any of them listens: the network, and each worker's share."""

from __future__ import annotations

import os
import socket
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from daskproc.cluster import network
from daskproc.errors import ArgumentError
from daskproc.settings import machine

# dask-mpi's roles. Every later rank is a worker.
SCHEDULER, CLIENT, FIRST_WORKER = 0, 1, 2


@dataclass(frozen=True)
class Seat:
    """Where one rank runs."""

    host: str
    cpus: frozenset[int]  # those it is bound to, which other ranks may share
    cores: int  # how many it may keep busy
    memory: int  # for all ranks on the host
    interfaces: dict[str, str]

    @classmethod
    def here(cls) -> Seat:
        bound = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
        cpus = frozenset(bound or range(machine.cores()))
        return cls(
            socket.gethostname(), cpus, machine.cores(), machine.memory(), network.interfaces()
        )


def worker_share(seats: Sequence[Seat], rank: int) -> tuple[int, int]:
    """A worker's threads and memory limit. The scheduler and the client need memory too."""
    seat = seats[rank]
    workers = [other for other in seats[FIRST_WORKER:] if other.host == seat.host]
    users = Counter(cpu for worker in workers for cpu in worker.cpus)
    threads = min(seat.cores, int(sum(Fraction(1, users[cpu]) for cpu in seat.cpus)))
    return max(1, threads), seat.memory // sum(other.host == seat.host for other in seats)


def common_interface(seats: Sequence[Seat], wanted: str | None) -> str:
    """The interface to listen on. Only the user can open a port to other machines."""
    hosts = len({seat.host for seat in seats})
    shared = [name for name in seats[0].interfaces if all(name in s.interfaces for s in seats)]
    loopback = [name for name in shared if seats[0].interfaces[name].startswith("127.")]
    usable = shared if hosts == 1 else [name for name in shared if name not in loopback]
    if wanted is None and hosts == 1 and loopback:
        return loopback[0]
    if wanted is not None and wanted in usable:
        return wanted
    if wanted is None:
        problem = f"the ranks run on {hosts} machine(s), so they need an interface"
    elif wanted in shared:
        problem = f"interface {wanted!r} cannot join ranks on {hosts} machines"
    else:
        host = next(seat.host for seat in seats if wanted not in seat.interfaces)
        problem = f"{host} has no interface {wanted!r} with an IPv4 address"
    choices = ", ".join(usable) or "none, so give it one name on all machines"
    raise ArgumentError(f"{problem}; those that all ranks can use are: {choices}")
