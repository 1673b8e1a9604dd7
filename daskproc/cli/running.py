"""The flags that say where a command runs, and with how much memory."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any, NoReturn

import click

from daskproc.cli.options import Command, say

_RANK_VARIABLES = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID")


class Terminated(click.Abort):
    """SIGTERM stopped the command."""


def resource_options(command: Command) -> Command:
    """Add the flags that say where a command runs, and run it there."""

    @click.option("--memory", metavar="SIZE", help="Memory for each process, such as 2GiB.")
    @click.option(
        "--scheduler",
        "where",
        metavar="WHERE",
        help="threads, local (processes), mpi, or a scheduler's address.  [default: threads]",
    )
    @click.option("--interface", metavar="NAME", help="The network of MPI's ranks, such as ib0.")
    @functools.wraps(command)
    def with_resources(
        memory: str | None, where: str | None, interface: str | None, **flags: Any
    ) -> None:
        from daskproc.cluster import scheduler, signals

        try:
            with scheduler(where, interface=interface, memory=memory):
                command(**flags)
        except SystemExit as stop:
            if stop.code == signals.TERMINATED:
                raise Terminated from None
            raise

    return with_resources


def stop_now(reason: str, status: int) -> NoReturn:
    """Exit at once, after a job has cleaned up. A normal exit would wait for the running tasks."""
    say(f"error: {reason}")
    if "mpi4py.MPI" in sys.modules:  # no task runs on this rank, and MPI has to be finalized
        sys.exit(status)
    os._exit(status)


def is_spare_rank() -> bool:
    """Whether another MPI rank reads the same command line, and will report a mistake in it."""
    rank = next((os.environ[name] for name in _RANK_VARIABLES if name in os.environ), "0")
    asks_for_mpi = any(word.lower().removeprefix("--scheduler=") == "mpi" for word in sys.argv)
    # Once MPI has started, only the client is left to report anything.
    return rank != "0" and asks_for_mpi and "mpi4py.MPI" not in sys.modules
