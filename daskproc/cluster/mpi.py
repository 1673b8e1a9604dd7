"""A cluster on the ranks of an MPI job, through dask-mpi.

A rank that fails alone would leave the others waiting for ever. So the ranks check together what
can be checked, and one that fails later aborts the job.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NoReturn

import dask.config
import distributed

from daskproc import settings
from daskproc.cluster import mpi_start, pages, signals, tls
from daskproc.cluster.allocation import (
    CLIENT,
    FIRST_WORKER,
    SCHEDULER,
    Seat,
    common_interface,
    worker_share,
)
from daskproc.cluster.errors import root_cause
from daskproc.cluster.session import connected, prepare_server
from daskproc.errors import ArgumentError, ClusterError

_SECONDS_TO_CLOSE = 20
_ranks_used = False


@contextmanager
def on_ranks(interface: str | None, timeout: float) -> Iterator[distributed.Client]:
    release_signals = signals.hold()  # a rank that left during the start would strand the others
    try:
        with mpi_start.ended_after(timeout):
            world, initialize = _claim_ranks()
            seats = world.allgather(Seat.here())
        interface = _checked_together(world, seats, interface)
        credentials = world.bcast(tls.credentials() if world.rank == CLIENT else None, CLIENT)
    except BaseException:
        release_signals()
        raise
    if world.rank != CLIENT:
        dask.config.set(credentials)
        signals.leave_to_client()
        prepare_server(timeout)
        # A new worker process would import the user's script, and so start MPI again.
        sys.modules["__main__"] = ModuleType("__main__")
    address = _take_role(world, initialize, seats, interface, timeout)
    if world.rank != CLIENT:
        _meet(world, float("inf"))
        sys.exit(0)

    ready = False
    try:
        release_signals()
        with (
            dask.config.set(credentials),
            connected(address, timeout, own_workers=world.size - FIRST_WORKER) as client,
        ):
            ready = True
            yield client
    finally:
        failure = sys.exception()
        # A worker that has not joined yet cannot be told to stop.
        is_early = isinstance(failure, KeyboardInterrupt) and not ready
        if is_early or not _meet(world, _SECONDS_TO_CLOSE):
            _abort(world, *_last_words(failure))


def _checked_together(world: Any, seats: Sequence[Seat], interface: str | None) -> str:
    """The interface to use. Every rank finds the same mistake, and one of them reports it."""
    try:
        if world.size <= FIRST_WORKER:
            raise ArgumentError(
                f"MPI needs at least 3 ranks (a scheduler, a client and a worker), not "
                f"{world.size}; start it with `mpiexec -n 4`, from the MPI that mpi4py uses"
            )
        settings.memory_setting()
        pages.dashboard_port()
        return common_interface(seats, interface)
    except ArgumentError:
        if world.rank == min(CLIENT, world.size - 1):
            raise
        sys.exit(0)  # the job's status is that of the rank that tells why


def _take_role(
    world: Any, initialize: Any, seats: Sequence[Seat], interface: str, timeout: float
) -> str:
    """The scheduler's address: at once on the client, and on other ranks when they have served."""
    threads, memory = worker_share(seats, world.rank) if world.rank >= FIRST_WORKER else (1, 0)
    with dask.config.set(scheduler_address=None):
        try:
            initialize(
                interface=interface,
                protocol="tls",
                nthreads=threads,
                memory_limit=memory,
                **pages.scheduler_options(),
                # With a nanny, the job outlives a worker's process.
                worker_class="distributed.Nanny",
                worker_options={"dashboard_address": pages.ANY_PORT, "death_timeout": timeout},
                comm=world,
                exit=False,
            )
        except Exception as error:
            # Workers tend to fail alike. The first ends the job before the rest repeat its message.
            time.sleep(min(max(0, world.rank - FIRST_WORKER) * 2, _SECONDS_TO_CLOSE / 2))
            role = {SCHEDULER: "the scheduler", CLIENT: "the client"}.get(world.rank, "the worker")
            where = f"rank {world.rank} ({seats[world.rank].host})"
            _abort(world, f"{role} did not start on {where}: {root_cause(error)}")
        return dask.config.get("scheduler_address")


def _claim_ranks() -> tuple[Any, Any]:
    """MPI's world, and dask-mpi's `initialize`."""
    global _ranks_used
    if _ranks_used:
        raise ClusterError("the other MPI ranks have ended; do all work in one scheduler block")
    try:
        from dask_mpi import initialize

        world = mpi_start.world()
    except (ImportError, RuntimeError) as error:
        raise ClusterError(
            f"MPI is not available ({str(error).splitlines()[0]}); run "
            '`pip install "daskproc[mpi]"`, and load your site\'s MPI or `pip install mpich`'
        ) from error
    _ranks_used = True
    return world, initialize


def _meet(world: Any, seconds: float) -> bool:
    """Whether all ranks get here in time. A blocking barrier would spin, and could not give up."""
    barrier, deadline = world.Ibarrier(), time.monotonic() + seconds
    while not barrier.Test():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def _last_words(failure: BaseException | None) -> tuple[str, int]:
    if isinstance(failure, KeyboardInterrupt):
        return signals.described(failure)
    if failure is None:
        return "the work is done, but some ranks did not stop", 1
    return str(failure) or type(failure).__name__, 1


def _abort(world: Any, message: str, status: int = 1) -> NoReturn:
    sys.stdout.flush()
    print(f"error: {message}\n", end="", file=sys.stderr, flush=True)
    time.sleep(0.5)  # the launcher drops output that it has not passed on yet
    world.Abort(status)
    sys.exit(status)
