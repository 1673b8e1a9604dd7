"""A client's time on any cluster: checks at the start, settings, plain errors, and the end."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

import dask.config
import distributed
import psutil
from distributed.scheduler import KilledWorker, NoWorkerError

from daskproc import settings
from daskproc.cluster import pages
from daskproc.cluster.errors import root_cause
from daskproc.compat.distributed_internals import AllExit
from daskproc.engine import outage
from daskproc.errors import ClusterError


class _Settings(distributed.WorkerPlugin):
    """Gives each worker the client's settings, also one that joins or restarts later."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values

    def setup(self, worker: distributed.Worker) -> None:
        self.undo = dask.config.set(self.values)

    def teardown(self, worker: distributed.Worker) -> None:
        self.undo.__exit__(None, None, None)


@contextmanager
def connected(address: str, timeout: float, own_workers: int = 0) -> Iterator[distributed.Client]:
    """A client that Dask computes on. A cluster of our `own_workers` ends with the block."""
    with (
        # A client sets this too, but does not always take it back.
        dask.config.set(scheduler="dask.distributed"),
        _without_cancellations_in_the_log(),
        _client(address) as client,
        _ending(client) if own_workers else _visiting(client),
    ):
        _wait_for_workers(client, address, own_workers or 1, timeout)
        if own_workers:
            # A nanny restarts its worker only after its own start, and it answers no sooner.
            client.run(os.getpid, nanny=True)
        _check_versions(client)
        values = {"daskproc": dask.config.get("daskproc", {})}
        client.register_plugin(_Settings(values), name=_plugin_name(client))
        settings.resources()  # refuses a budget above the workers' limit
        with _plain_errors(client), outage.watched(client, timeout, may_grow=False):
            yield client


def prepare_server(timeout: float) -> None:
    """Set up a process of ours that is about to run the scheduler or start workers."""
    pages.close_unless_wanted()
    dask.config.set(
        {
            "distributed.comm.require-encryption": True,
            # For workers that stay paused. Of those that are gone, the client tells sooner.
            "distributed.scheduler.no-workers-timeout": timeout + 10,
        }
    )
    if dask.config.get("logging", None):
        return
    # Errors reach the user through the client. Only that a worker was restarted would not.
    os.environ["DASK_LOGGING__DISTRIBUTED"] = "critical"  # for the workers' own processes
    for library in ("distributed", "tornado", "asyncio"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    nanny = logging.getLogger("distributed.nanny")
    nanny.setLevel(logging.WARNING)
    nanny.addFilter(lambda record: record.levelno == logging.WARNING)
    # A worker that is slow to close has no work left to lose.
    nanny.addFilter(lambda record: "still alive" not in record.getMessage())


def _client(address: str) -> distributed.Client:
    try:
        client = distributed.Client(address)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ClusterError(
            f"no scheduler answers at {address}: {root_cause(error)}; check the address, "
            "and that both ends use the same TLS settings"
        ) from error
    loop: Any = client.loop
    loop.asyncio_loop.set_exception_handler(_report_unless_cut_short)
    return client


def _report_unless_cut_short(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """After Ctrl-C, the client's loop would print a traceback for each result it waited for."""
    if not isinstance(context.get("exception"), AllExit):
        loop.default_exception_handler(context)


@contextmanager
def _without_cancellations_in_the_log() -> Iterator[None]:
    """A client that closes while it tries to reconnect would log a traceback before our error."""

    def is_news(record: logging.LogRecord) -> bool:
        return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))

    log = logging.getLogger("distributed.client")
    log.addFilter(is_news)
    try:
        yield
    finally:
        log.removeFilter(is_news)


def _plugin_name(client: distributed.Client) -> str:
    return f"daskproc-settings-{client.id}"


def _wait_for_workers(client: distributed.Client, address: str, count: int, timeout: float) -> None:
    try:
        client.wait_for_workers(count, timeout=timeout)
    except TimeoutError:
        raise ClusterError(
            f"only {len(client.nthreads())} of {count} workers joined {address} "
            f"in {timeout:g} s; check that they run and can reach that address"
        ) from None


def _check_versions(client: distributed.Client) -> None:
    def version() -> str:  # nested, so that it travels to where daskproc may be missing
        try:
            return f"daskproc {__import__('daskproc').__version__}"
        except ImportError:
            return "no daskproc"

    found = {"the scheduler": client.run_on_scheduler(version)}
    # A worker that cannot be reached is about to be dropped by the scheduler.
    answers = client.run(version, on_error="ignore")
    found |= {f"worker {address}": theirs for address, theirs in answers.items()}
    for who, theirs in found.items():
        if theirs != version():
            raise ClusterError(f"{who} has {theirs}; install {version()} there")


@contextmanager
def _plain_errors(client: distributed.Client) -> Iterator[None]:
    try:
        yield
    except KilledWorker as error:
        raise ClusterError(
            f"workers died {error.allowed_failures + 1} times in task {error.task}, most likely "
            "for lack of memory; lower daskproc.memory (--memory), or give them more"
        ) from error
    except NoWorkerError as error:
        raise ClusterError(
            f"no worker took a task for {error.timeout:g} s; all are gone, or paused for lack of "
            "memory"
        ) from error
    except (CancelledError, distributed.comm.CommClosedError) as error:
        if _is_connected(client):
            raise
        raise ClusterError("the connection to the scheduler was lost") from error


def _is_connected(client: distributed.Client) -> bool:
    comm = client.scheduler_comm
    return client.status == "running" and comm is not None and not comm.closed()


@contextmanager
def _visiting(client: distributed.Client) -> Iterator[None]:
    try:
        yield
    finally:
        if _is_connected(client):
            with suppress(ValueError, OSError):  # it was never registered, or a worker is cut off
                client.unregister_worker_plugin(_plugin_name(client))


@contextmanager
def _ending(client: distributed.Client) -> Iterator[None]:
    try:
        yield
    except BaseException:
        if _is_connected(client):
            client.run(_kill_worker, nanny=True, on_error="ignore")
        raise
    finally:
        if _is_connected(client):
            client.shutdown()


def _kill_worker(dask_worker: distributed.Nanny) -> None:
    """A worker that is asked to close would first finish its tasks, which nobody wants now."""
    dask_worker.close_gracefully()
    if dask_worker.pid:
        psutil.Process(dask_worker.pid).kill()
