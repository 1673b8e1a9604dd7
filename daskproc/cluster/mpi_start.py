"""Joining the ranks of an MPI job. MPI itself would wait for ever for a rank that does not come."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from typing import Any

from daskproc.errors import ClusterError

# MPI's start holds the GIL, so only another process can end it.
_WATCHDOG = """
import os, select, signal, sys
rank_process, seconds, message = sys.argv[1:]
if not select.select([sys.stdin], [], [], float(seconds))[0]:
    sys.stderr.write(message)
    sys.stderr.flush()
    if not select.select([sys.stdin], [], [], 0.5)[0]:  # time for the launcher to pass it on
        os.kill(int(rank_process), signal.SIGKILL)
"""
_RANK_VARIABLES = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID")
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


def world() -> Any:
    """Start MPI, and return the communicator of all ranks."""
    _keep_addresses_short_for_slurm()
    from mpi4py import MPI

    launched = _from_launcher(_SIZE_VARIABLES)
    if MPI.COMM_WORLD.size == 1 and launched > 1:
        if _from_launcher(_RANK_VARIABLES):
            sys.exit(0)  # the job's status is that of the first process, which tells why
        raise ClusterError(
            f"{launched} processes were started, but MPI sees each of them alone; {_advice()}"
        )
    return MPI.COMM_WORLD


@contextmanager
def ended_after(seconds: float) -> Iterator[None]:
    """Kill this rank, with a message, if the block takes longer."""
    message = (
        f"error: MPI's ranks did not all meet in {seconds:g} s. Every rank must reach "
        f"dp.scheduler('mpi'), and the nodes must reach each other. If they do, {_advice()}\n"
    )
    # The first rank usually ends the job before the others repeat its message.
    limit = min(seconds + (5 if _from_launcher(_RANK_VARIABLES) else 0), 1e9)
    arguments = [str(os.getpid()), str(limit), message]
    with subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _WATCHDOG, *arguments], stdin=subprocess.PIPE
    ) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


def _advice() -> str:
    if "SLURM_STEP_ID" in os.environ:
        return (
            "srun probably does not speak this MPI's protocol: use `srun --mpi=pmi2` for MPICH "
            "and Intel MPI, `srun --mpi=pmix` for Open MPI, or that MPI's `mpiexec` in the "
            "batch script"
        )
    return (
        "the launcher probably belongs to another MPI: use the `mpiexec` of the one that "
        "`python -m mpi4py --mpi-lib-version` names"
    )


def _keep_addresses_short_for_slurm() -> None:
    """Have pip's MPICH use libfabric under Slurm, instead of UCX.

    With UCX, MPICH 5.0 announces each node's address in a buffer of 4 KiB whose unused end holds
    whatever was in memory. Unless that compresses well, a request exceeds the 1024 bytes that
    Slurm's PMI server reads at once, and the start hangs. A libfabric address is short.
    A site's MPICH may have been built without libfabric, so it is left alone.
    """
    is_from_pip = any(metadata.distributions(name="mpich")) and "MPI4PY_LIBMPI" not in os.environ
    if is_from_pip and "SLURM_JOB_ID" in os.environ:
        os.environ.setdefault("MPIR_CVAR_CH4_NETMOD", "ofi")


def _from_launcher(names: tuple[str, ...]) -> int:
    """The number in the first of these environment variables that has one, or 0."""
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), 0)
