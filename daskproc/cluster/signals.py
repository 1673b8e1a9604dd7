"""SIGTERM, which a batch system sends at its time limit, handled as Ctrl-C is."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

TERMINATED = 128 + signal.SIGTERM


class _Terminated(KeyboardInterrupt):
    """Whatever cleans up after Ctrl-C does so after this too."""


@contextmanager
def termination_as_interrupt() -> Iterator[None]:
    """Unwind the block on SIGTERM, and then exit. A handler of the program's own is respected."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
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


def leave_to_client() -> None:
    """Ignore both signals, here and in child processes, so that the client stops us in order."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


def _interrupt(*_: object) -> NoReturn:
    # The batch system signals every process, and mpiexec passes its own signal on as well.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise _Terminated
