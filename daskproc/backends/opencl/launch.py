"""What the two shapes of kernel have in common: binding a program to a tile, and launching it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.keys import key_dtype, key_map
from daskproc.backends.opencl.network import network_for
from daskproc.backends.opencl.queues import Queue
from daskproc.backends.sorting import DIGITS

Array = NDArray[Any]
Sieved = tuple[NDArray[np.int64], list[Array]]

FRAME_LENGTH = 1 << 16  # a slice this long is a frame


@dataclass(frozen=True)
class Shape:
    """One way to lay the work out on a device: the kernels in one folder of `kernels/`."""

    name: str
    sources: tuple[str, ...]
    defines: Mapping[str, int]
    # Each operation takes a `Launch`, and then the arguments of the backend's method.
    operations: Mapping[str, Callable[..., Any]]
    # Chooses the operation for a slice's length and a number of ranks.
    size_class: Callable[[int, int], str]
    group_sizes: tuple[int, ...]  # for the tuner; the first that fits is the default
    upload: Callable[[Queue, Array], Any]
    # The local memory needed, given the operation, the size of a key and that of a work-group.
    local_bytes: Callable[[str, int, int], int]
    tile_bytes: int


@dataclass(frozen=True)
class Launch:
    """A program bound to a thread's queue, a dtype and a work-group size. Cheap to make."""

    shape: Shape
    program: Any
    queue: Queue
    dtype: np.dtype[Any]
    group_size: int
    compute_units: int
    max_buffer: int

    @property
    def key_type(self) -> np.dtype[Any]:
        """The kernels' `Key`. It is unsigned, and narrow keys are widened to it."""
        return np.dtype(f"u{max(4, self.dtype.itemsize)}")

    @property
    def key_map(self) -> tuple[Any, Any]:
        flip, bias = key_map(self.dtype)
        return self.key_type.type(flip), self.key(bias)

    def key(self, signed: int) -> Any:
        """The kernels' key for one of `daskproc.backends.keys`: the same order, but from zero."""
        return self.key_type.type(int(signed) - np.iinfo(key_dtype(self.dtype)).min)

    def groups(self, name: str, groups: int, *arguments: Any, layers: int = 1) -> None:
        """Run a kernel in `groups` x `layers` work-groups. Python integers go as `uint`."""
        typed = [np.uint32(a) if isinstance(a, int) else a for a in arguments]
        kernel = self.queue.kernel(self.program, name)
        self.queue.launch(kernel, (groups, layers), self.group_size, *typed)

    def items(self, name: str, items: int, *arguments: Any) -> None:
        """Run a kernel in at least `items` work-items."""
        self.groups(name, -(-items // self.group_size), *arguments)

    def upload(self, slices: Array) -> Any:
        """Copy `slices` to the device in the order in which they lie in memory, without
        transposing.
        """
        return self.shape.upload(self.queue, slices.T if is_stack(slices) else slices)

    def selection(self, values: Any, slices: Array, ranks: Array) -> tuple[Any, ...]:
        """The arguments that `SELECTION` stands for in the kernels."""
        wanted = ranks.shape[-1]
        table = self.queue.copied(ranks.astype(np.uint32))
        out = self.queue.buffer("out", wanted * len(slices) * slices.itemsize)
        pitch = wanted if ranks.ndim == 2 else 0
        return values, *slices.shape, *self.key_map, table, pitch, wanted, out

    def network(self, slices: Array, ranks: Array) -> tuple[Any, ...]:
        """The arguments of `select_by_network`."""
        pairs = network_for(slices.shape[1], ranks)
        table = self.queue.copied(pairs) if len(pairs) else None
        selection = self.selection(self.upload(slices), slices, ranks)
        return *selection, is_stack(slices), table, len(pairs)

    def selected(self, slices: Array, ranks: Array) -> Array:
        """Fetch the result of a selection."""
        shape = ranks.shape[-1], len(slices)
        return self.queue.download(self.queue.buffer("out", 0), shape, self.dtype).T

    def nan_counting(self, slices: Array) -> tuple[Any, ...]:
        """Make the arguments with which `count_above` counts NaN,
        whose keys are above infinity's."""
        infinity = np.array(np.inf, self.dtype).view(key_dtype(self.dtype))
        limit = self.key(int(infinity) - key_map(self.dtype).bias)
        counts = self.queue.zeros("counts", len(slices))
        return self.upload(slices), *slices.shape, *self.key_map, limit, is_stack(slices), counts

    def counts(self, *shape: int) -> NDArray[np.int64]:
        """Fetch the result of a counting pass."""
        buffer = self.queue.buffer("counts", 0)
        return self.queue.download(buffer, shape, np.uint32).astype(np.int64)

    def count_digits(self, items: int, values: Array, prefixes: Array | None) -> NDArray[np.int64]:
        tables, count = None, 1
        if prefixes is not None:
            count = len(prefixes)
            numbers = np.full(DIGITS, -1, np.int32)
            numbers[prefixes] = np.arange(count)
            tables = self.queue.copied(numbers)
        counts = self.queue.zeros("counts", count * DIGITS)
        source = self.upload(values[None]), len(values), *self.key_map
        self.items("count_digits", items, *source, prefixes is not None, tables, counts)
        return self.counts(count, DIGITS)

    def sieve(self, items: int, values: Array, bounds: Array) -> Sieved:
        source = self.upload(values[None]), len(values), *self.key_map
        between = self.queue.buffer("out", values.nbytes)
        signed = key_dtype(self.dtype)
        counts, kept = np.empty((len(bounds), 3), np.int64), []
        for row, (low, high) in zip(counts, bounds, strict=True):
            totals = self.queue.zeros("counts", 4)
            self.items("sieve", items, *source, self.key(low), self.key(high), totals, between)
            row[:], size = np.split(self.counts(4), [3])
            kept.append(self.queue.download(between, tuple(size), signed) ^ np.iinfo(signed).min)
        return counts, kept


def is_stack(slices: Array) -> bool:
    return min(slices.shape) > 1 and slices.strides[1] != slices.itemsize
