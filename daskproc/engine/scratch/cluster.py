"""On a cluster the scheduler owns a task's folder: workers die, and spill or copy their results."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from dask.typing import Key
from distributed import Client, Scheduler, SchedulerPlugin, Worker

from daskproc.compat.distributed_internals import is_waited_for, run_on_a_worker, run_on_scheduler
from daskproc.errors import WriteError
from daskproc.storage.temporary import Folder

_removals: WeakKeyDictionary[Scheduler, set[asyncio.Task[None]]] = WeakKeyDictionary()


def path_owned_by_scheduler(worker: Worker, proposal: Path) -> Path:
    """The path for the running task's folder. A repeated task gets its first path back."""
    return run_on_scheduler(worker, _watch, worker.get_current_task(), proposal)


def wait_for_removals(client: Client) -> None:
    """A job's folders start to go when its last task ends, which is when its result is sent."""
    client.run_on_scheduler(_removed)


async def _removed(dask_scheduler: Scheduler) -> None:
    if under_way := _removals.get(dask_scheduler):
        await asyncio.wait(under_way)


def _watch(key: Key, proposal: Path, dask_scheduler: Scheduler) -> Path:
    if not is_waited_for(dask_scheduler, key):
        raise WriteError("the job was cancelled")
    name = f"daskproc-{key!s}"
    watcher = dask_scheduler.plugins.get(name)
    if not isinstance(watcher, _Watcher):
        watcher = _Watcher(dask_scheduler, name, key, Folder(proposal, owner=True))
        dask_scheduler.add_plugin(watcher, name=name)
    return watcher.folder.path


class _Watcher(SchedulerPlugin):
    """Removes a folder once no task waits for the one that made it."""

    def __init__(self, scheduler: Scheduler, name: str, key: Key, folder: Folder) -> None:
        self.scheduler, self.name, self.key, self.folder = scheduler, name, key, folder

    def transition(self, key: Key, *_args: Any, **_kwargs: Any) -> None:
        if key == self.key and not is_waited_for(self.scheduler, key):
            self._retire()

    def restart(self, scheduler: Scheduler) -> None:
        self.scheduler.loop.add_callback(self._retire)

    async def before_close(self) -> None:
        await self._remove()

    def _retire(self) -> None:
        if self.scheduler.plugins.get(self.name) is self:
            self.scheduler.remove_plugin(self.name)
            under_way = _removals.setdefault(self.scheduler, set())
            under_way.add(removal := asyncio.create_task(self._remove()))
            removal.add_done_callback(under_way.discard)

    async def _remove(self) -> None:
        if not self.folder.path.exists():  # the scheduler may not see the workers' disk
            await run_on_a_worker(self.scheduler, _remove_here, self.folder.path)
        await asyncio.to_thread(self.folder.remove)


async def _remove_here(path: Path) -> None:
    await asyncio.to_thread(Folder(path, owner=True).remove)
