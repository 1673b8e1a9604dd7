"""Running a graph with a progress bar."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import dask
from dask.callbacks import Callback

from daskproc.settings import active_client

Report = Callable[[int, int], None]

_QUIET_SECONDS = 0.5  # a job that ends sooner shows nothing


def compute(collection: Any, label: str, *, local: bool = False) -> Any:
    """Compute `collection`, or a tuple of them. A terminal or a notebook gets a progress bar.

    `local` keeps the work in this process, where its data is, even if there is a cluster.
    On every scheduler, the job's temporary folders are gone when this returns.
    """
    if (bar := _new_bar(label)) is None:
        result = watch(collection, None, local=local)
    else:
        with bar:
            result = watch(collection, partial(_advance, bar), local=local)
    if not local and (client := active_client()):
        from daskproc.scratch.cluster import wait_for_removals

        wait_for_removals(client)
    return result


def watch(collection: Any, report: Report | None, *, local: bool = False) -> Any:
    """`compute`, with calls to `report(done, total)` for a bar. If that raises, the job stops."""
    client = active_client()
    scheduler = "threads" if local and client else None
    if report is None:
        return dask.compute(collection, scheduler=scheduler)[0]
    if client and not local:
        return _on_cluster(collection, client, report)
    return _locally(collection, scheduler, report)


def _new_bar(label: str) -> Any:
    in_notebook = _in_notebook()
    if not (in_notebook or (sys.stderr and sys.stderr.isatty())):
        return None
    from tqdm import tqdm

    options = {"desc": label, "unit": "task", "leave": False, "delay": _QUIET_SECONDS, "total": 1}
    if in_notebook and find_spec("ipywidgets"):
        from tqdm.notebook import tqdm_notebook

        return tqdm_notebook(**options)
    return tqdm(**options)


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _advance(bar: Any, done: int, total: int) -> None:
    if total != bar.total:
        bar.total = total
        if hasattr(bar, "container"):  # the notebook's widget keeps a maximum of its own
            bar.container.children[1].max = total
    bar.update(done - bar.n)


def _locally(collection: Any, scheduler: str | None, report: Report) -> Any:
    def after_task(_key: Any, _result: Any, _graph: Any, state: Any, _worker: Any) -> None:
        done = len(state["finished"])
        report(done, done + sum(len(state[k]) for k in ("ready", "waiting", "running")))

    # Entering the callback as a context would attach it to other threads' computations too.
    callbacks = [*Callback.active, Callback(posttask=after_task)._callback]
    return dask.compute(collection, scheduler=scheduler, callbacks=callbacks)[0]


def _on_cluster(collection: Any, client: Any, report: Report) -> Any:
    from distributed import futures_of
    from distributed.diagnostics.progressbar import ProgressBar

    class Feed(ProgressBar):
        def _draw_bar(self, remaining: int, all: int, **_: Any) -> None:
            report(all - remaining, all)

    (started,) = dask.persist(collection)
    futures = futures_of(started)
    try:
        if futures:
            feed = Feed(futures, client.scheduler.address, "200ms")  # type: ignore[no-untyped-call]
            client.sync(feed.listen)
        return dask.compute(started)[0]
    finally:
        # A traceback would keep the futures, and with them the job, alive after Ctrl-C.
        for future in futures:
            future.release()
