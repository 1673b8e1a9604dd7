"""SIGTERM, which a batch system sends at its time limit, handled as Ctrl-C is."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

TERMINATED = 128 + signal.SIGTERM
_STOPPING = (signal.SIGINT, signal.SIGTERM)


class _Terminated(KeyboardInterrupt):
    """Whatever cleans up after Ctrl-C does so after this too."""


@contextmanager
def termination_as_interrupt() -> Iterator[None]:
    """Unwind the block on SIGTERM, and then exit. A handler of the program's own is respected."""
    if not _in_main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, _interrupt)
    try:
        yield
    except _Terminated:
        raise SystemExit(TERMINATED) from None
    finally:
        if signal.getsignal(signal.SIGTERM) is _interrupt:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def described(interrupt: KeyboardInterrupt) -> tuple[str, int]:
    """A word for what happened, and the exit status that a shell would report."""
    if isinstance(interrupt, _Terminated):
        return "terminated", TERMINATED
    return "interrupted", 128 + signal.SIGINT


def hold() -> Callable[[], None]:
    """Keep both signals back until the result is called."""
    if not _in_main_thread():
        return lambda: None
    arrived: list[int] = []
    before = {n: signal.signal(n, lambda number, _: arrived.append(number)) for n in _STOPPING}

    def release() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)
        if arrived:
            signal.raise_signal(arrived[0])

    return release


def leave_to_client() -> None:
    """Ignore both signals, here and in child processes, so that the client stops us in order."""
    for number in _STOPPING if _in_main_thread() else ():
        signal.signal(number, signal.SIG_IGN)


def _in_main_thread() -> bool:
    """No other thread may set a handler."""
    return threading.current_thread() is threading.main_thread()


def _interrupt(*_: object) -> NoReturn:
    # The batch system signals every process, and mpiexec passes its own signal on as well.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise _Terminated
