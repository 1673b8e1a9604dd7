"""The backend itself: finding a device that works, and cutting tiles to fit it."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.opencl.cpu import CPU
from daskproc.backends.opencl.devices import Device, candidates
from daskproc.backends.opencl.driver import require_unforked
from daskproc.backends.opencl.gpu import GPU, HISTOGRAM_BYTES
from daskproc.backends.opencl.launch import Array, Shape, Sieved
from daskproc.backends.opencl.options import Options
from daskproc.backends.opencl.template import Template, template_for
from daskproc.backends.opencl.tuning import group_size_for
from daskproc.backends.sorting import DIGITS
from daskproc.errors import DeviceError, warn

_LONGEST_SLICE = 2**31 - 1  # the kernels count in 32 bits
_MOST_RANKS = 1 << 18  # in one launch; GPUs limit the second dimension of a grid
_choosing = threading.Lock()


def shape_for(device: Device, options: Options) -> Shape:
    return CPU if (options.kernels or device.kind) == "cpu" else GPU


def working_template(options: Options, itemsize: int) -> Template:
    """Return the template of the first of this process's candidate devices that can build it."""
    require_unforked()
    with _choosing:
        return _first_working(options, itemsize)


@cache
def _first_working(options: Options, itemsize: int) -> Template:
    faults: list[str] = []
    for device in candidates(options.device):
        try:
            template = template_for(device, shape_for(device, options), itemsize)
        except DeviceError as error:
            faults.append(str(error))
            continue
        if faults:
            warn(f"using {device}; {'; '.join(faults)}")
        return template
    raise DeviceError("; ".join(faults))


class OpenCLBackend:
    """The backend for dtypes of one width.

    It has no state for each thread, so threads may share it.
    """

    def __init__(self, options: Options, itemsize: int, job_size: int = 0) -> None:
        self.template = working_template(options, itemsize)
        self.tile_bytes = self.template.shape.tile_bytes
        self._options, self._job_size = options, job_size
        self._room = min(self.template.device.max_buffer, options.max_buffer or 1 << 62)

    def select(self, slices: Array, ranks: NDArray[np.int64]) -> Array:
        (count, length), wanted = slices.shape, ranks.shape[-1]
        if length > _LONGEST_SLICE:
            raise DeviceError(
                f"OpenCL takes at most {_LONGEST_SLICE} elements a slice, not {length}"
            )
        if ranks.min() < 0 or ranks.max() >= length:  # a kernel would read outside its buffers
            raise IndexError(f"a rank is outside 0 to {length - 1}")
        template = self.template
        operation = template.shape.size_class(length, wanted)
        slice_bytes = length * slices.itemsize * (2 if operation == "many" else 1)
        if slice_bytes > self._room:  # only these kernels can take a slice in blocks
            template, operation = template_for(template.device, GPU, slices.itemsize), "frames"
        rank_bytes = HISTOGRAM_BYTES if (template.shape, operation) == (GPU, "frames") else 8
        columns = min(wanted, self._room // rank_bytes, _MOST_RANKS)
        rows = max(1, self._room // max(slice_bytes, columns * rank_bytes))
        if rows >= count and columns == wanted:
            return self._run(operation, slices, ranks, template=template)

        chosen = np.empty((count, wanted), slices.dtype)
        for tile in _tiles(count, rows):
            for some in _tiles(wanted, columns):
                these = ranks[some] if ranks.ndim == 1 else ranks[tile, some]
                chosen[tile, some] = self._run(operation, slices[tile], these, template=template)
        return chosen

    def count_nan(self, slices: Array) -> NDArray[np.int64]:
        counts = np.zeros(len(slices), np.int64)
        columns = min(slices.shape[1], self._room // slices.itemsize)
        for tile in _tiles(len(slices), self._room // max(columns * slices.itemsize, 4)):
            for some in _tiles(slices.shape[1], columns):
                counts[tile] += self._run("nan", slices[tile, some])
        return counts

    def count_digits(self, values: Array, prefixes: NDArray[np.int64] | None) -> NDArray[np.int64]:
        counts = np.zeros((1 if prefixes is None else len(prefixes), DIGITS), np.int64)
        for some in _tiles(len(counts), self._room // (4 * DIGITS)):
            for tile in _tiles(len(values), self._room // values.itemsize):
                these = None if prefixes is None else prefixes[some]
                counts[some] += self._run("digits", values[tile], these)
        return counts

    def sieve(self, values: Array, bounds: NDArray[np.int64]) -> Sieved:
        tiles = _tiles(len(values), self._room // values.itemsize)
        counts, kept = zip(*(self._run("sieve", values[p], bounds) for p in tiles), strict=True)
        return np.sum(counts, axis=0), [np.concatenate(keys) for keys in zip(*kept, strict=True)]

    def _run(self, operation: str, *arguments: Any, template: Template | None = None) -> Any:
        template = template or self.template
        group_size = group_size_for(template, operation, self._options, self._job_size)
        return template.run(operation, group_size, self._room, *arguments)


def _tiles(length: int, step: int) -> Iterator[slice]:
    return (slice(start, start + step) for start in range(0, length, step))
