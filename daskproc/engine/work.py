"""The functions that the tasks of a graph call, beside those of a `Program`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from daskproc.engine.axis_chunks import Index
from daskproc.engine.scratch import files
from daskproc.engine.sinks import Boxes, Sink
from daskproc.engine.stage_chunks import StageChunks
from daskproc.sources import Block, Round
from daskproc.sources.picks import Box, take
from daskproc.storage.temporary import Folder


def wait(_values: Any) -> None:
    """A task that only waits for others."""


def join(stage_chunks: StageChunks, blocks: Iterable[Block]) -> Block:
    """All chunks, which come in C order, as one array."""
    chunks = dict(zip(itertools.product(*map(range, stage_chunks.counts)), blocks, strict=True))
    return stage_chunks.read(stage_chunks.region, lambda index, box: take(chunks[index], box))


def put_in_scratch(
    folder: Folder, name: str, chunks: StageChunks, index: Index, block: Block, is_checked: bool
) -> None:
    files.write(folder.path, name, chunks, index, block, is_checked)


# Reductions


def in_folder(step: Any, folder: Folder) -> Any:
    return step.in_folder(folder.path)


def tally(step: Round, index: Index, state: Any, blocks: list[Block]) -> Any:
    return step.chunk(index, state, *blocks)


def combine(step: Round, *partials: Any) -> Any:
    return step.combine(*partials)


def finalize(step: Round, state: Any, *partials: Any) -> Any:
    return step.finalize(state, step.combine(*partials))


# Sinks


def begin(sink: Sink, folder: Folder | None) -> Any:
    return sink.begin(folder and folder.path)


def write(sink: Sink, folder: Folder | None, begun: Any, index: Index, boxes: Boxes) -> Any:
    return sink.write(folder and folder.path, begun, index, boxes)


def finish(sink: Sink, folder: Folder | None, begun: Any, written: list[Any]) -> None:
    sink.finish(folder and folder.path, begun, written)


def publish(sink: Sink, folder: Folder | None, _finished: Any) -> Any:
    return sink.publish(folder and folder.path)


# Shared passes


@dataclass(frozen=True)
class Use:
    """What one member of a shared pass does with a chunk, and how that member sees the chunk."""

    result: int  # the number of the task's result that it goes into
    roots: slice  # its blocks among those of all members
    index: Index
    box: Box


def share(
    boxes: Boxes,
    uses: Sequence[Sequence[Use]],
    consumers: Sequence[Callable[..., Any]],
    results: list[Any],
    write_all: Callable[[Boxes], Any] | None,
    leaders_roots: int,
    _awaited: Any,
) -> list[Any]:
    """One task of a shared pass. It gives each chunk to its `uses`, and returns their results.

    A consumer gets its result so far and a chunk, and returns the new result. `write_all` is for
    a leader that takes a whole run of chunks in one call. Its result is the last.
    """
    results = list(results)

    def consumed() -> Boxes:
        for uses_of_chunk in uses:
            box, blocks = next(boxes)
            for use in uses_of_chunk:
                consume = consumers[use.result]
                results[use.result] = consume(results[use.result], use, blocks[use.roots])
            yield box, blocks[:leaders_roots]
            del blocks

    chunks = consumed()
    written = write_all and write_all(chunks)
    for _ in chunks:  # all of them, or those that the writer had no need for
        pass
    return [*results, written]


def add_to_total(step: Round, state: Any, total: Any, use: Use, blocks: list[Block]) -> Any:
    partial = step.chunk(use.index, state, *blocks)
    return partial if total is None else step.combine(total, partial)


def write_chunk(
    sink: Sink, folder: Folder | None, begun: Any, _: None, use: Use, blocks: list[Block]
) -> Any:
    return write(sink, folder, begun, use.index, iter([(use.box, blocks)]))


def keep_blocks(_: None, _use: Use, blocks: list[Block]) -> list[Block]:
    return blocks
