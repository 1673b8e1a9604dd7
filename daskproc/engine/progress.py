"""Running a graph, with a progress bar."""

from __future__ import annotations

import contextvars
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from html import escape
from importlib import import_module
from typing import Any

import dask.config
from dask.callbacks import Callback
from dask.core import flatten

from daskproc.compat import dask_internals
from daskproc.display import in_notebook
from daskproc.engine import scratch
from daskproc.engine.outage import watched_job

Report = Callable[[int, int], None]  # gets the number of tasks that are done, and of all tasks

_QUIET_SECONDS = 0.5  # a job that ends sooner shows nothing
_SECONDS_BETWEEN_DRAWS = 0.25


@contextmanager
def bar(label: str) -> Iterator[Report | None]:
    """A progress bar, if there is a terminal or a notebook to show it in."""
    if in_notebook():
        with closing(_NotebookBar(label)) as page, _redrawing(page.draw) as report:
            yield report
    elif sys.stderr and sys.stderr.isatty():
        from tqdm import tqdm

        options = {"leave": False, "delay": _QUIET_SECONDS, "mininterval": 0, "miniters": 0}
        with (
            tqdm(desc=label, unit="task", smoothing=0, **options) as line,
            _redrawing(partial(_draw_in_terminal, line)) as report,
        ):
            yield report
    else:
        yield None


@contextmanager
def _redrawing(draw: Report) -> Iterator[Report]:
    """Draw the latest report from a thread, so that the bar shows while a long task is running."""
    latest, has_ended = (0, 0), threading.Event()

    def report(done: int, total: int) -> None:
        nonlocal latest
        latest = done, total

    def redraw() -> None:
        seconds = _QUIET_SECONDS
        while not has_ended.wait(seconds):
            draw(*latest)
            seconds = _SECONDS_BETWEEN_DRAWS

    # Jupyter knows from the context which cell an output belongs to.
    thread = threading.Thread(target=contextvars.copy_context().run, args=[redraw], daemon=True)
    thread.start()
    try:
        yield report
    finally:
        has_ended.set()
        thread.join()


def run(
    get: Any, graph: Mapping[Any, Any], keys: list[Any], report: Report | None, **options: Any
) -> Any:
    """Have the scheduler `get` compute `keys`, and call `report(done, total)` meanwhile. If that
    raises, the job stops. On every scheduler, its temporary folders are gone when this returns."""
    client = getattr(get, "__self__", None)
    if hasattr(client, "run_on_scheduler"):
        with watched_job(client):
            return _on_cluster(client, graph, keys, report, options)

    def before_tasks(_graph: Any, state: Any) -> None:
        count_tasks(state)

    def after_task(_key: Any, _result: Any, _graph: Any, state: Any, _worker: Any) -> None:
        count_tasks(state)

    def count_tasks(state: Any) -> None:
        assert report is not None
        report(*dask_internals.count_tasks(state))

    # Entering a callback as a context would attach it to other threads' computations too.
    with scratch.folders_of_one_run() as folders:
        counter = Callback(start_state=before_tasks, posttask=after_task)
        ours = [folders, counter] if report else [folders]
        return get(graph, keys, callbacks=dask_internals.with_active_callbacks(ours), **options)


class _NotebookBar:
    """Plain HTML that is emptied at the end. A widget would be an error in a saved notebook."""

    def __init__(self, label: str) -> None:
        self.label, self.start = escape(label), time.monotonic()
        self.name, self.is_shown = uuid.uuid4().hex, False

    def draw(self, done: int, total: int) -> None:
        progress = f'<progress value="{done}" max="{total}"></progress> {done}/{total} tasks'
        seconds = time.monotonic() - self.start
        self._show({"text/html": f"{self.label} {progress}, {seconds:.0f} s"})

    def close(self) -> None:
        if self.is_shown:
            self._show({"text/plain": ""})

    def _show(self, content: dict[str, str]) -> None:
        display = import_module("IPython.display").display
        display(content, raw=True, display_id=self.name, update=self.is_shown)
        self.is_shown = True


def _draw_in_terminal(line: Any, done: int, total: int) -> None:
    line.total = total
    line.update(done - line.n)


def _on_cluster(
    client: Any, graph: Any, keys: list[Any], report: Report | None, options: Mapping[str, Any]
) -> Any:
    from daskproc.compat.distributed_internals import follow_progress
    from daskproc.engine.scratch.cluster import wait_for_removals

    # Flats that were kept, and arrays in memory, have to travel with the graph.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
        futures = client.get(graph, keys, sync=False, **options)
    try:
        if report is not None:
            follow_progress(client, flatten(futures), report)
        results = client.gather(futures)
    finally:
        # A traceback would keep the futures, and with them the job, alive after Ctrl-C.
        for future in flatten(futures):
            future.release()
    wait_for_removals(client)
    return results
