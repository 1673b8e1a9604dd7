"""A cluster of processes on this machine, on loopback.

It runs in a process and session of its own. Its workers therefore never import the user's script
again, Ctrl-C reaches the client alone, and it ends when the client does, however that happens.
The client writes one line of settings to its standard input, and reads one line of answer from its
standard output. The end of that input ends the cluster.
"""

from __future__ import annotations

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import IO, Any

import dask.config
import distributed
import psutil

from daskproc.cluster import network, pages, signals, tls
from daskproc.cluster.errors import root_cause
from daskproc.cluster.session import connected, prepare_server
from daskproc.compat.distributed_internals import nprocesses_nthreads
from daskproc.errors import ClusterError
from daskproc.settings import machine

_SERVE = f"import {__name__}; {__name__}.serve()"
_ANSWER = b"daskproc answers: "  # Python's start may print lines of its own
_SECONDS_TO_CLOSE = 15


@contextmanager
def on_processes(timeout: float) -> Iterator[distributed.Client]:
    pages.dashboard_port()
    with dask.config.set(tls.credentials()), _started(timeout) as client:
        yield client


@contextmanager
def _started(timeout: float) -> Iterator[distributed.Client]:
    """The settings, and the key among them, go through a pipe, which no other user can read."""
    cores = int(dask.config.get("num_workers", None) or machine.cores())
    workers, threads = nprocesses_nthreads(cores)
    config = {k: v for k, v in dask.config.config.items() if k not in ("scheduler", "pool")}
    server = subprocess.Popen(
        [sys.executable, "-P", "-c", _SERVE],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        start_new_session=True,
        # The same on Windows. Unlike a new console, it leaves what workers print in sight.
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
    assert server.stdin is not None
    request = json.dumps([config, workers, threads, timeout], default=str).encode() + b"\n"
    with ThreadPoolExecutor(1) as thread:  # Windows cannot wait for a pipe with a time limit
        try:
            try:
                answer = thread.submit(_ask, server, request).result(timeout)
            except TimeoutError:
                answer = {"fault": f"{timeout:g} s went by"}
                _kill_with_children(server)
            if "fault" in answer:
                raise ClusterError(f"the local cluster did not start: {answer['fault']}")
            with connected(answer["address"], timeout, own_workers=workers) as client:
                yield client
        finally:
            with suppress(OSError):  # it has ended already
                server.stdin.close()
            try:
                server.wait(_SECONDS_TO_CLOSE)
            except subprocess.TimeoutExpired:
                _kill_with_children(server)


def _ask(server: subprocess.Popen[bytes], request: bytes) -> dict[str, str]:
    """The cluster's `address`, or the `fault` that kept it from starting."""
    assert server.stdin is not None
    assert server.stdout is not None
    with server.stdout, suppress(OSError):
        server.stdin.write(request)
        server.stdin.flush()
        for line in server.stdout:
            if _ANSWER in line:
                return json.loads(line.partition(_ANSWER)[2])
    return {"fault": "its process ended"}


def _kill_with_children(server: subprocess.Popen[bytes]) -> None:
    children = []
    with suppress(psutil.NoSuchProcess):
        children = psutil.Process(server.pid).children(recursive=True)
    server.kill()
    for child in children:
        with suppress(psutil.NoSuchProcess):
            child.kill()
    server.wait()


def serve() -> None:
    """Run the cluster until standard input ends."""
    signals.leave_to_client()
    with open(os.dup(0), "rb") as requests, open(os.dup(1), "wb", buffering=0) as answers:
        # Workers must not inherit the pipes. What they print goes to standard error.
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        try:
            config, workers, threads, timeout = json.loads(requests.readline())
            dask.config.update(dask.config.config, config)
            prepare_server(timeout)
            asyncio.run(_run(requests, answers, workers, threads))
        except Exception as error:
            _answer(answers, fault=root_cause(error))


def _answer(answers: IO[bytes], **facts: str) -> None:
    with suppress(OSError):  # the client has gone
        answers.write(_ANSWER + json.dumps(facts).encode() + b"\n")


async def _run(requests: IO[bytes], answers: IO[bytes], workers: int, threads: int) -> None:
    listening: dict[str, Any] = {"host": network.LOOPBACK, "port": 0, "protocol": "tls"}
    share = {"nthreads": threads, "memory_limit": machine.memory() // workers}
    async with distributed.Scheduler(**listening, **pages.scheduler_options()) as scheduler:
        nannies = [
            distributed.Nanny(
                scheduler.address,
                name=number,
                dashboard_address=pages.ANY_PORT,
                **listening,
                **share,
            )
            for number in range(workers)
        ]
        try:
            for started in await asyncio.gather(*nannies, return_exceptions=True):
                if isinstance(started, BaseException):
                    raise started
            _answer(answers, address=scheduler.address)
            await asyncio.to_thread(requests.read)
        finally:
            await asyncio.gather(*(nanny.close(timeout=2) for nanny in nannies))
