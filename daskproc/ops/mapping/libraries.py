"""Keeping the libraries that a user's function calls to one thread: Dask has the others."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import Any

from threadpoolctl import ThreadpoolController

from daskproc.storage import system


class _Process:
    def __init__(self) -> None:
        self.turn, self.counting = threading.RLock(), threading.Lock()
        self.tasks, self.blas_limit = 0, ExitStack()
        self.blas: Any = None  # those under the limit; tasks would race to restore a later one
        self.has_run: set[Any] = set()


_process = _Process()
system.after_fork(_process.__init__)  # type: ignore[misc]


@contextmanager
def one_thread(function: Callable[..., Any]) -> Iterator[None]:
    """Surrounds a task's calls of `function`."""
    pools = _pools(len(sys.modules))
    with ExitStack() as stack:
        stack.enter_context(_blas_limited(pools))
        stack.enter_context(pools.select(user_api="openmp").limit(limits=1))  # for this thread
        # Numba's workqueue aborts the process if two threads start parallel kernels. It begins
        # with the first such kernel, so where it may, a function's first calls run alone too.
        code = getattr(function, "__code__", type(function))
        if _numba_layer() == "workqueue" or (code not in _process.has_run and _may_be_workqueue()):
            _process.turn.acquire()
            if _numba_layer() == "workqueue" or code not in _process.has_run:
                stack.callback(_process.turn.release)
            else:
                _process.turn.release()
        if _numba_layer() not in (None, "workqueue"):  # whose one task at a time needs them all
            numba = sys.modules["numba"]
            stack.callback(numba.set_num_threads, numba.get_num_threads())
            numba.set_num_threads(1)
        yield
        _process.has_run.add(code)


@functools.lru_cache(1)
def _pools(_modules: int) -> Any:
    """Finding them takes milliseconds, and only an import brings a new one."""
    return ThreadpoolController()


@contextmanager
def _blas_limited(pools: Any) -> Iterator[None]:
    """Most have one limit for the process: the first task sets it, and the last lifts it."""
    with _process.counting:
        if not _process.tasks:
            _process.blas = blas = pools.select(user_api="blas")
            _aside(lambda: _process.blas_limit.enter_context(blas.limit(limits=1)))
        _process.tasks += 1
    try:
        with _process.blas.limit(limits=1):  # MKL, and OpenBLAS on OpenMP, have one for each thread
            yield
    finally:
        with _process.counting:
            _process.tasks -= 1
            if not _process.tasks:
                _aside(_process.blas_limit.close)


def _aside(change: Callable[[], object]) -> None:
    """threadpoolctl ignores all other threads for as long as the one that set a limit lives."""
    thread = threading.Thread(target=change)
    thread.start()
    thread.join()


def _numba_layer() -> str | None:
    """None until a parallel kernel has been loaded."""
    with suppress(KeyError, AttributeError, ValueError):
        return sys.modules["numba"].threading_layer()
    return None


def _may_be_workqueue() -> bool:
    config = getattr(sys.modules.get("numba"), "config", None)
    chosen = config.THREADING_LAYER if config else os.environ.get("NUMBA_THREADING_LAYER", "")
    if _numba_layer() or not config or chosen.lower() in ("workqueue", "omp", "tbb"):
        return chosen.lower() == "workqueue"
    return chosen != "default" or config.THREADING_LAYER_PRIORITY[0] == "workqueue" or _lacks_omp()


@functools.cache
def _lacks_omp() -> bool:
    with suppress(ImportError):
        return not import_module("numba.np.ufunc.omppool")
    return True
