"""The three steps of a save, in a folder beside the output. A cluster may repeat any of them."""

from __future__ import annotations

import itertools
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import locket
import numpy as np
from numpy.typing import NDArray

from daskproc.errors import ArgumentError
from daskproc.plan import Chunks
from daskproc.records.disk import flush, writing
from daskproc.reslice.tiles import checked_chunk
from daskproc.saving.destination import Destination
from daskproc.saving.formats import Format
from daskproc.saving.pieces import Index
from daskproc.scratch.folder import Folder


class Job:
    """What all tasks of one save share."""

    def __init__(self, output: Format, destination: Destination, chunks: Chunks) -> None:
        self.output, self.destination = output, destination
        self.edges = [[0, *itertools.accumulate(sizes)] for sizes in chunks]

    def begin(self, folder: Folder) -> Any:
        """Make the output without its values, unless an earlier run has, and give its `places`."""
        with writing(self.destination.path), _alone(folder):
            if _is_committed(folder):
                return None
            staged = _staged(folder)
            if not staged.exists():
                self.destination.check_free()
                attempt = folder.path / uuid.uuid4().hex
                attempt.mkdir()
                self.output.begin(attempt / staged.name)
                for path in (attempt, *attempt.rglob("*")):
                    flush(path)
                attempt.rename(staged.parent)  # which never replaces a folder that is in use
            return self.output.places(staged)

    def commit(self, folder: Folder, _written: list[None]) -> Path:
        with writing(self.destination.path), _alone(folder):
            if not _is_committed(folder):
                staged = _staged(folder)
                flush(staged)
                _commit_mark(folder).touch()
                self.destination.receive(staged, folder.path)
        return self.destination.path


def write(index: Index, job: Job, folder: Folder, places: Any, block: NDArray[Any]) -> None:
    if np.ma.is_masked(block):
        raise ArgumentError("a mask cannot be saved; fill the masked values, or save it apart")
    corner, end = (
        [edges[at + n] for edges, at in zip(job.edges, index, strict=True)] for n in (0, 1)
    )
    shape = tuple(np.subtract(end, corner).tolist())
    values = np.ma.getdata(checked_chunk(block, shape, job.output.dtype))
    with writing(job.destination.path):
        if not _is_committed(folder):
            job.output.write(
                _staged(folder), places, job.output.pieces.within(tuple(corner), values)
            )


def _alone(folder: Folder) -> ExitStack:
    """Two runs of one step take turns, on a file system that has locks."""
    held = ExitStack()
    with suppress(OSError):
        held.enter_context(locket.lock_file(str(folder.path / "lock")))
    return held


def _staged(folder: Folder) -> Path:
    return folder.path / "begun" / "output"


def _commit_mark(folder: Folder) -> Path:
    return folder.path / "begun" / "written"


def _is_committed(folder: Folder) -> bool:
    return _commit_mark(folder).exists() and not _staged(folder).exists()
