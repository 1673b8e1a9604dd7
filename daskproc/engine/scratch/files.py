"""A stage's chunks in scratch: a file of bare values for each.

A file appears whole, by a rename, so a task can run twice, and a chunk that is missing is an error
and never zeros.
"""

from __future__ import annotations

import itertools
import math
import uuid
from pathlib import Path

import numpy as np

from daskproc.checksums import crc32
from daskproc.engine.axis_chunks import Index
from daskproc.engine.scratch import REMEDY
from daskproc.engine.stage_chunks import StageChunks
from daskproc.errors import ReadError, WriteError
from daskproc.sources import Block
from daskproc.sources.picks import Box, Positions, as_array, as_index, is_run, shifted, take
from daskproc.storage import system

# Values are reordered in slabs of this size, which stay in the processor's cache.
_SLAB_BYTES = 256 << 10
# Reading and dropping this much takes less time than another read does.
_GAP_BYTES = 8 << 10
_CRC_BYTES = 4


def path_of(folder: Path, name: str, chunk: Index) -> Path:
    return folder / f"{chunk} {name}"


def write(
    folder: Path, name: str, stage_chunks: StageChunks, chunk: Index, block: Block, is_checked: bool
) -> None:
    """If it `is_checked`, the file ends in a checksum, by which a later job can trust it."""
    ordered = np.atleast_1d(block.transpose(stage_chunks.order))
    rows = None if stage_chunks.slots is None else np.argsort(_slots(stage_chunks, chunk))
    step, aside = max(1, _SLAB_BYTES // ordered[0:1].nbytes), folder / uuid.uuid4().hex
    path = path_of(folder, name, chunk)
    crc = crc32(path.name.encode())
    try:
        with aside.open("xb") as file:
            for start in range(0, len(ordered), step):
                slab = slice(start, start + step)
                file.write(stored := _bytes(ordered[slab if rows is None else rows[slab]]))
                crc = crc32(stored, crc) if is_checked else crc
            file.write(crc.to_bytes(_CRC_BYTES, "little") if is_checked else b"")
        system.rename(aside, path)
    except OSError as error:
        raise WriteError(f"cannot write scratch in {folder}: {error.strerror}; {REMEDY}") from error


def is_sound(path: Path) -> bool:
    """Whether a file that was written with a checksum still matches it."""
    crc, left = crc32(path.name.encode()), path.stat().st_size - _CRC_BYTES
    with path.open("rb") as file:
        while left > 0 and (slab := file.read(min(left, 4 * _SLAB_BYTES))):
            crc, left = crc32(slab, crc), left - len(slab)
        return file.read() == crc.to_bytes(_CRC_BYTES, "little")


def read(folder: Path, name: str, stage_chunks: StageChunks, chunk: Index, box: Box) -> Block:
    """The values at the places `box` of a chunk."""
    if not chunk:  # a single number
        number = np.empty((), stage_chunks.dtype)
        _fill(_bytes(number.reshape(1)), str(path_of(folder, name, chunk)), [(0, number.nbytes)])
        return number
    sizes = stage_chunks.shape(chunk)
    shape, picks = (
        [sizes[axis] for axis in stage_chunks.order],
        [box[axis] for axis in stage_chunks.order],
    )
    if stage_chunks.slots is not None:
        picks[0] = _slots(stage_chunks, chunk)[as_index(picks[0])]
    # The last axes are read whole, as far as that costs less than more reads would.
    axis, inner = len(shape) - 1, stage_chunks.dtype.itemsize
    while axis and (shape[axis] - len(picks[axis])) * inner <= _GAP_BYTES * len(_runs(picks[axis])):
        axis, inner = axis - 1, inner * shape[axis]
    runs, kept = _runs(picks[axis]), range(len(picks[axis]))
    wanted: list[Positions] = [
        *(range(len(pick)) for pick in picks[:axis]),
        kept,
        *picks[axis + 1 :],
    ]
    cover = range(min(run.start for run in runs), max(run.stop for run in runs))
    if len(runs) > 1 and (len(cover) - len(kept)) * inner <= _GAP_BYTES * len(runs):
        runs, wanted[axis] = [cover], shifted(picks[axis], -cover.start)

    stored = [*map(len, picks[:axis]), sum(map(len, runs)), *shape[axis + 1 :]]
    values, path = np.empty(stored, stage_chunks.dtype), f"{folder}/{chunk} {name}"
    strides = [inner * math.prod(shape[at + 1 : axis + 1]) for at in range(axis)]
    starts = itertools.product(*(as_array(p) * s for p, s in zip(picks, strides, strict=False)))
    _fill(
        _bytes(values),
        path,
        [(sum(s) + r[0] * inner, len(r) * inner) for s in starts for r in runs],
    )
    return take(values, wanted).transpose(np.argsort(stage_chunks.order))


def _slots(stage_chunks: StageChunks, chunk: Index) -> Block:
    """Where a chunk's file has each position of its first axis."""
    assert stage_chunks.slots is not None
    edges, number = stage_chunks.axes[stage_chunks.order[0]].edges, chunk[stage_chunks.order[0]]
    return stage_chunks.slots[edges[number] : edges[number + 1]]


def _runs(positions: Positions) -> list[range]:
    if is_run(positions):
        return [range(positions[0], positions[-1] + 1)]
    listed = as_array(positions)
    edges = [0, *(np.flatnonzero(np.diff(listed) != 1) + 1).tolist(), len(listed)]
    return [range(listed[start], listed[stop - 1] + 1) for start, stop in itertools.pairwise(edges)]


def _bytes(values: Block) -> memoryview:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data


def _fill(buffer: memoryview, path: str, stretches: list[tuple[int, int]]) -> None:
    try:
        with open(path, "rb", buffering=0) as file:
            for offset, size in stretches:
                buffer = buffer[system.read_into(file.fileno(), offset, buffer[:size]) :]
        cause = "it is cut short" if len(buffer) else None
    except OSError as error:
        cause = error.strerror
    if cause:
        raise ReadError(
            f"cannot read the scratch file {path}: {cause}; scratch must be shared by all workers, "
            "and left alone until the job ends"
        )
