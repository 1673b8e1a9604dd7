"""Choosing where Dask computes: on threads, a local cluster, MPI ranks or a running scheduler."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import dask.config

from daskproc import settings
from daskproc.cluster import signals
from daskproc.engine import outage
from daskproc.errors import ArgumentError
from daskproc.settings import schedulers

if TYPE_CHECKING:
    from distributed import Client

_ADDRESS = re.compile(r"((tcp|tls|ucx|wss?)://)?[^\s/]+:\d+/?")


@contextmanager
def scheduler(
    where: str | None = None,
    *,
    interface: str | None = None,
    memory: str | int | None = None,
    timeout: float = 120,
) -> Iterator[Client | None]:
    """Choose where the jobs within a ``with`` block are computed.

    Under MPI, one rank runs the block and what follows it; the others serve it, and then exit.
    SIGTERM unwinds the block as Ctrl-C does, and then ends the process with status 143.

    Parameters
    ----------
    where : str, optional
        One of "threads", "local" for processes on this machine, "mpi" for the ranks that were
        started, or the address of a running scheduler. By default, Dask's choice stands.
    interface : str, optional
        The network that MPI's ranks use, such as "ib0". On one machine the default is loopback. On
        several it must be given.
    memory : str or int, optional
        The memory budget of each process, as a text such as "4GiB" or in bytes. By default, the
        setting ``daskproc.memory``, or else 40% of what the machine allows.
    timeout : float, default 120
        How many seconds to wait for workers, at the start and after all are lost.

    Yields
    ------
    distributed.Client or None
        The client, or None on threads.

    Examples
    --------
    >>> with dp.scheduler("threads", memory="512MiB"):
    ...     float(dp.from_array(np.arange(101)).percentile(99))
    99.0
    """
    with ExitStack() as stack:
        stack.enter_context(signals.termination_as_interrupt())
        stack.enter_context(dask.config.set({} if memory is None else {"daskproc.memory": memory}))
        yield stack.enter_context(_place(where, interface, timeout))


def _place(where: str | None, interface: str | None, timeout: float) -> AbstractContextManager[Any]:
    text = str(where).strip()
    name = text.lower()
    if name == "mpi":  # the ranks check their arguments together, so that only one complains
        from daskproc.cluster.mpi import on_ranks

        return on_ranks(interface, timeout)
    settings.memory_setting()
    if interface is not None:
        from daskproc.cluster.network import is_loopback

        if name != "local" or not is_loopback(interface):
            raise ArgumentError(
                f"interface {interface!r} needs the scheduler 'mpi'; 'local' stays on loopback"
            )
    if where is None:
        return _as_dask_chooses(timeout)
    if name == "threads":
        return _on_threads()
    if name == "local":
        from daskproc.cluster.local import on_processes

        return on_processes(timeout)
    if _ADDRESS.fullmatch(text):
        from daskproc.cluster.session import connected

        return connected(text.rstrip("/"), timeout)
    raise ArgumentError(
        f"the scheduler is {where!r}; give threads, local, mpi or an address such as "
        "tcp://node1:8786"
    )


@contextmanager
def _as_dask_chooses(timeout: float) -> Iterator[Any]:
    with ExitStack() as stack:
        if client := schedulers.active_client():
            stack.enter_context(outage.watched(client, timeout, may_grow=True))
        yield client


@contextmanager
def _on_threads() -> Iterator[None]:
    with dask.config.set(scheduler="threads"):
        yield
