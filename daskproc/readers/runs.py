"""Reading boxes out of unfiltered blocks in a file, in few system calls."""

from __future__ import annotations

import math
import mmap
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.readers.handles import Handle, LocalHandle, RemoteHandle, Run
from daskproc.settings import machine

Offsets = NDArray[np.int64]


# Reading this many unwanted bytes takes about as long as another system call.
_CALL_BYTES = 16 << 10
# From a disk, shorter runs come far below its speed. This many of them are a strided read.
_WINDOW_BYTES, _MANY_RUNS = 256 << 10, 16
# The windows of one strided read take at most this share of the machine's memory, as page cache.
_CACHE_SHARE = 1 / 8


def read_runs(file: Handle, starts: Offsets, lengths: Offsets, out: memoryview) -> None:
    """Fill `out` with one run of bytes after another. Neighbours in the file share a call."""
    if len(starts) == 1 and not isinstance(file, RemoteHandle):
        file.read_into(out[: lengths[0]], int(starts[0]))
        return None
    ends = lengths.cumsum()
    is_last = np.append(starts[1:] != starts[:-1] + lengths[:-1], True)
    edges = np.append(0, ends[is_last])
    offsets = (starts + lengths - ends)[is_last] + edges[:-1]
    runs: Iterable[Run] = zip(
        offsets.tolist(), edges[:-1].tolist(), edges[1:].tolist(), strict=True
    )
    if isinstance(file, RemoteHandle):
        return file.read_runs(runs, out)
    if len(offsets) >= _MANY_RUNS and len(out) < len(offsets) * _WINDOW_BYTES:
        runs = file.read_cached(runs, out)
        _fetch_around(file, runs, int(machine.memory() * _CACHE_SHARE) // len(offsets))
    file.read_runs(runs, out)


def _fetch_around(file: LocalHandle, runs: Iterable[Run], most: int) -> None:
    """Ask the disk for all runs at once, and for their neighbours: those are the next sinograms.

    Else a change of pattern waits for each run in turn, and their number grows as the square of
    the file's size.
    """
    window = min(_WINDOW_BYTES, 1 << (max(most, mmap.PAGESIZE).bit_length() - 1))
    for offset, begin, end in runs:
        for start in range(offset - offset % window, offset + end - begin, window):
            file.fetch_soon(start, window)


def read_boxes(
    file: Handle, blocks: Offsets, shape: tuple[int, ...], box: tuple[range, ...], out: NDArray[Any]
) -> None:
    """Set `out[n]` to `box` of the C-ordered array of `shape` that starts at byte `blocks[n]`.

    Each `out[n]` is contiguous. One run is read for each position on the box's leading axes.
    """
    strides = [out.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    steps = [stride * part.step for stride, part in zip(strides, box, strict=True)]
    counts = [len(part) for part in box]
    reaches = [step * (count - 1) for step, count in zip(steps, counts, strict=True)]

    def span(axis: int) -> int:
        return out.itemsize + sum(reaches[axis:])

    split = min(range(len(box) + 1), key=lambda k: math.prod(counts[:k]) * (_CALL_BYTES + span(k)))
    first = sum(stride * part.start for stride, part in zip(strides, box, strict=True))
    length, block_bytes = span(split), out.itemsize * math.prod(shape)
    if split == 0 and block_bytes <= _CALL_BYTES:  # whole small blocks, so that neighbours join
        starts, length, skip = blocks, block_bytes, first
    else:
        starts, skip = blocks + first, 0
    for step, count in zip(steps[:split], counts[:split], strict=True):
        starts = (starts[:, None] + step * np.arange(count)).ravel()
    rows = out.reshape(len(starts), *counts[split:])
    if length * len(starts) == out.nbytes:
        read_runs(file, starts, np.full(len(starts), length), as_bytes(out).data)
    elif split < len(box):
        _read_and_pick(file, starts, length, skip, steps[split:], rows)
    else:
        _read_and_pick(file, starts, length, skip, [0], rows[:, None])


def _read_and_pick(
    file: Handle, starts: Offsets, length: int, skip: int, steps: list[int], out: NDArray[Any]
) -> None:
    """Read runs with gaps in them, and set `out[n]` to what lies at `steps` in run n."""
    if length > file.batch_bytes and out[0].size > 1:
        axis = next(axis for axis, count in enumerate(out.shape[1:]) if count > 1)
        count, step = out.shape[1 + axis], steps[axis]
        most = max(1, file.batch_bytes // step)
        for at in range(0, count, min(most, count - 1)):
            part = out[(slice(None),) * (1 + axis) + (slice(at, at + min(most, count - 1)),)]
            shorter = length - step * (count - part.shape[1 + axis])
            _read_and_pick(file, starts + step * at, shorter, skip, steps, part)
        return
    most = min(len(starts), max(1, file.batch_bytes // length))
    buffer = np.empty(most * length, np.uint8)
    wanted = np.ndarray((most, *out.shape[1:]), out.dtype, buffer, skip, (length, *steps))
    for at in range(0, len(starts), most):
        batch = starts[at : at + most]
        read_runs(file, batch, np.full(len(batch), length), buffer.data)
        out[at : at + most] = wanted[: len(batch)]


def as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """The memory of a contiguous array."""
    return array.reshape(-1, copy=False).view(np.uint8)
