"""What the engine needs of an output."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from daskproc.engine.axis_chunks import Index
from daskproc.engine.passes import Grid, Target
from daskproc.sources import Block, Memory, Source
from daskproc.sources.picks import Box
from daskproc.storage import Destination, Protected
from daskproc.storage.temporary import FolderRequest

# What one task gets: boxes, one after the other, each with a block of every source.
Boxes = Iterator[tuple[Box, list[Block]]]


class Sink(ABC):
    """An output on its way. It travels in the graph, so it holds no source and no handle.

    A cluster may run any of its steps twice, even at the same time. Each step gets the path of the
    folder that `folder_request` asks for, or else None.
    """

    name: str  # of its tasks

    def folder_request(self) -> FolderRequest | None:
        """A folder that it wants for as long as the job runs."""
        return None

    def settled(self, *known: Block) -> Sink:
        """The sink that goes on, once the values that it had to wait for are known."""
        raise NotImplementedError

    def begin(self, folder: Any) -> Any:
        """Runs before the job reads anything, but for what `settled` needs.

        `write` and `finish` get what it gives.
        """
        return None

    def write(self, folder: Any, begun: Any, index: Index, boxes: Boxes) -> Any:
        """One task's share. `finish` gets what it gives."""
        return None

    def finish(self, folder: Any, begun: Any, written: Sequence[Any]) -> None:  # noqa: B027
        """Complete the output, out of sight."""

    @abstractmethod
    def publish(self, folder: Any) -> Any:
        """Make the output appear, and give it. All outputs of the job have finished by now."""

    def guard(self) -> AbstractContextManager[object]:
        """Surrounds `Job.compute` in the caller's process."""
        return nullcontext()


@dataclass(frozen=True)
class Output:
    """A sink, and what it is to write."""

    sink: Sink
    target: Target
    destination: Destination
    inputs: Protected  # the files that it is made from
    # Small sources that the sink has to know before it begins. They go to `Sink.settled`, and once
    # the job has ended, to `remember` in the caller's process.
    known: Sequence[Source] = ()
    remember: Callable[..., None] | None = None
    # For a job that can be resumed: the folder in which it may keep its stages.
    checkpoints: Path | None = None
    # For a job that starts later: gives this output anew if its inputs have changed meanwhile.
    renewed: Callable[[], Output | None] | None = None

    @classmethod
    def finished(cls, result: Callable[[], Any], destination: Destination) -> Output:
        """One that is there already, and that `result` gives."""
        nothing = Grid([(Memory(np.empty(0)), (0,))], [[range(0)]], runs=[])
        return cls(
            _Finished(result), Target("nothing", lambda _: nothing), destination, Protected([])
        )

    @property
    def is_finished(self) -> bool:
        return isinstance(self.sink, _Finished)


@dataclass(frozen=True)
class _Finished(Sink):
    result: Callable[[], Any]
    name = "finished"

    def publish(self, folder: None) -> Any:
        return self.result()
