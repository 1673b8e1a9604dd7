"""Reading a contiguous or chunked dataset by offset, so that threads never wait for h5py."""

from __future__ import annotations

import array
import itertools
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from daskproc.backends import is_kernel_job
from daskproc.readers.handles import Handle
from daskproc.readers.hdf5.filters import Pipeline
from daskproc.readers.runs import as_bytes, read_boxes, read_runs

MAX_CHUNKS = 1 << 21  # the index takes 24 bytes for each
_UNWRITTEN = -1


class _Segment(NamedTuple):
    """Along one axis: chunks from which the same part is wanted, and where it all goes."""

    chunks: range
    part: range
    start: int


@dataclass(frozen=True, eq=False)
class DirectReader:
    """Where a dataset's chunks are, and how to decode them. Contiguous data is one chunk."""

    chunk: tuple[int, ...]
    index: NDArray[np.int64]  # offset, stored size and filter mask at each place in the grid
    pipeline: Pipeline
    fill: NDArray[Any]

    @classmethod
    def of(cls, dataset: h5py.Dataset) -> DirectReader | None:
        """A reader for `dataset`, or None if only h5py can be trusted with it."""
        creation = dataset.id.get_create_plist()
        pipeline, fill = Pipeline.of(creation), fill_value(dataset)
        if pipeline is None or fill is None or not dataset.ndim or not _is_plain(dataset):
            return None
        if creation.get_layout() == h5py.h5d.CONTIGUOUS:
            if creation.get_external_count() or dataset.id.get_storage_size() != dataset.nbytes:
                return None
            entry = np.array([dataset.id.get_offset(), dataset.nbytes, 0], np.int64)
            return cls(dataset.shape, entry.reshape(*[1] * dataset.ndim, 3), pipeline, fill)
        index = _chunk_index(dataset, pipeline) if dataset.chunks else None
        return None if index is None else cls(dataset.chunks, index, pipeline, fill)

    def past_checksums(self) -> DirectReader:
        """For chunks that have no filter but Fletcher-32, and get a faster and stronger check."""
        return replace(self, index=self.index - (0, 4, 0), pipeline=Pipeline(0, None, False))

    def read_into(self, file: Handle, box: tuple[range, ...], out: NDArray[Any]) -> None:
        rank = len(box)
        chunks_first = (*range(0, 2 * rank, 2), *range(1, 2 * rank, 2))
        for segments in itertools.product(*map(_segments, box, self.chunk)):
            grid, part, _ = zip(*segments, strict=True)
            place = tuple(slice(s.start, s.start + len(s.chunks) * len(s.part)) for s in segments)
            split = [size for s in segments for size in (len(s.chunks), len(s.part))]
            target = out[place].reshape(split, copy=False).transpose(chunks_first)
            entries = self.index[slices(grid)]
            most = self._most_at_once(target, rank, file.batch_bytes)
            for batch in _batches(entries.shape[:-1], most):
                self._read_batch(file, entries[batch].reshape(-1, 3), part, target[batch])

    def _most_at_once(self, target: NDArray[Any], rank: int, room: int) -> int:
        if not self.pipeline.is_empty:
            return room // (math.prod(self.chunk) * target.itemsize)
        if target.flags.c_contiguous:  # nothing passes through a buffer
            return target.size
        return room // (math.prod(target.shape[rank:]) * target.itemsize)

    def _read_batch(
        self, file: Handle, entries: NDArray[np.int64], part: tuple[range, ...], out: NDArray[Any]
    ) -> None:
        """Fill `out`, whose leading axes run over the chunks, with `part` of each chunk."""
        is_written = entries[:, 0] != _UNWRITTEN
        wanted = tuple(map(len, part))
        shape = wanted if self.pipeline.is_empty else self.chunk
        written = entries if is_written.all() else entries[is_written]
        in_place = written is entries and shape == wanted and out.flags.c_contiguous
        stack = out.reshape(-1, *shape) if in_place else np.empty((len(written), *shape), out.dtype)
        if len(written) and self.pipeline.is_empty:
            self._read_unfiltered(file, written, part, stack)
        elif len(written):
            self._read_filtered(file, written, as_bytes(stack).reshape(len(stack), -1))
        if in_place:
            return
        parts = stack if shape == wanted else stack[(slice(None), *slices(part))]
        if written is entries:
            out[...] = parts.reshape(out.shape)
        else:
            out[...] = self.fill
            out[is_written.reshape(out.shape[: len(part)])] = parts

    def _read_unfiltered(
        self, file: Handle, entries: NDArray[np.int64], part: tuple[range, ...], out: NDArray[Any]
    ) -> None:
        size = math.prod(self.chunk) * out.itemsize
        for offset, stored, _ in entries[entries[:, 1] != size]:
            raise _corrupt(offset, f"it holds {stored} bytes instead of {size}")
        read_boxes(file, entries[:, 0], self.chunk, part, out)

    def _read_filtered(self, file: Handle, entries: NDArray[np.int64], out: NDArray[Any]) -> None:
        offsets, sizes, masks = entries.T
        # No filter makes data twice as large, so a damaged index cannot make us allocate much.
        for offset, stored, _ in entries[(sizes < 0) | (sizes > 2 * out.shape[1] + 4096)]:
            raise _corrupt(offset, f"it is oversized, at {stored} bytes for {out.shape[1]}")
        edges = np.append(0, sizes.cumsum())
        buffer = np.empty(edges[-1], np.uint8)
        read_runs(file, offsets, sizes, (view := buffer.data))
        is_large = is_kernel_job(self.index[..., 0].size * out.shape[1])
        at_once = is_large and len(out) > 1 and not masks.any()
        if at_once and self.pipeline.decode_at_once(buffer, edges, out):
            return None
        chunks = [view[start:stop] for start, stop in itertools.pairwise(edges.tolist())]
        damage = (ValueError, RuntimeError, struct.error)
        if not masks.any():
            try:
                return self.pipeline.decode(chunks, out)
            except damage:
                pass  # go through them one by one, to name the culprit
        for n, chunk in enumerate(chunks):
            try:
                self.pipeline.without(int(masks[n])).decode([chunk], out[n : n + 1])
            except damage as error:
                raise _corrupt(offsets[n], str(error)) from error


def slices(box: tuple[range, ...]) -> tuple[slice, ...]:
    return tuple(slice(part.start, part.stop, part.step) for part in box)


def fill_value(dataset: h5py.Dataset) -> NDArray[Any] | None:
    """What h5py gives where nothing was written, if that is defined."""
    creation, value = dataset.id.get_create_plist(), np.zeros(1, dataset.dtype)
    if dataset.dtype.hasobject or creation.fill_value_defined() == h5py.h5d.FILL_VALUE_UNDEFINED:
        return None
    if dataset.is_virtual or creation.get_fill_time() != h5py.h5d.FILL_TIME_NEVER:
        creation.get_fill_value(value)
    return value.reshape(())


def _corrupt(offset: int, cause: str) -> OSError:
    return OSError(f"the chunk at byte {offset} is corrupt: {cause}")


def _is_plain(dataset: h5py.Dataset) -> bool:
    """Whether the bytes in the file are those of the NumPy type, and are all there yet."""
    is_being_written = dataset.file.mode != "r"  # by another handle in this process
    same_type = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True)
    return same_type and not is_being_written


def _chunk_index(dataset: h5py.Dataset, pipeline: Pipeline) -> NDArray[np.int64] | None:
    grid = [-(-size // side) for size, side in zip(dataset.shape, dataset.chunks, strict=True)]
    unlimited = [axis for axis, size in enumerate(dataset.maxshape) if size is None]
    if (
        math.prod(grid) > MAX_CHUNKS
        or not hasattr(dataset.id, "chunk_iter")
        # HDF5 reports wrong positions if the one unlimited axis is not the first,
        or (len(unlimited) == 1 and unlimited != [0])
        # and older releases leave the user block out of the offsets.
        or (dataset.file.userblock_size and h5py.version.hdf5_version_tuple < (2, 0))
    ):
        return None
    numbers = array.array("Q")
    dataset.id.chunk_iter(lambda c: numbers.extend((*c[0], c[2], c[3], c[1])))
    table = np.frombuffer(numbers, np.int64).reshape(-1, dataset.ndim + 3)
    table = table[(table[:, :-3] < dataset.shape).all(axis=1)]
    corners, entries = table[:, :-3], table[:, -3:]
    # A writer may leave the chunks at the edges unfiltered, which h5py has no way to tell us.
    at_edge = entries[(corners + dataset.chunks > dataset.shape).any(axis=1)]
    unfiltered = (math.prod(dataset.chunks) * dataset.dtype.itemsize, 0)
    if not pipeline.is_empty and len(at_edge) and (at_edge[:, 1:] == unfiltered).all():
        return None
    index = np.full((*grid, 3), _UNWRITTEN, np.int64)
    index[tuple((corners // dataset.chunks).T)] = entries
    return index


def _segments(wanted: range, side: int) -> Iterator[_Segment]:
    """Cut the positions `wanted` along an axis with chunks of length `side`."""
    done, step = 0, wanted.step
    while rest := wanted[done:]:
        number, first = divmod(rest[0], side)
        part = range(first, side, step)[: len(rest)]
        if step % side == 0:  # one position from each of evenly spaced chunks
            chunks = range(number, rest[-1] // side + 1, step // side)
        else:
            repeats = side % step == 0 and len(part) == side // step
            chunks = range(number, number + (len(rest) // len(part) if repeats else 1))
        yield _Segment(chunks, part, done)
        done += len(chunks) * len(part)


def _batches(grid: tuple[int, ...], most: int) -> Iterator[tuple[slice, ...]]:
    """Cut a grid into boxes of at least one cell, and otherwise at most `most`."""
    cuts = []
    for size in reversed(grid):
        side = max(1, min(size, most))
        cuts.append([slice(start, start + side) for start in range(0, size, side)])
        most //= size
    return itertools.product(*reversed(cuts))
