"""Backends: given a block and ranks, each returns the elements at those ranks, and no more."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from daskproc.backends.masks import SharedMask
from daskproc.backends.opencl import may_have_gpu
from daskproc.backends.opencl.options import Options
from daskproc.backends.simd.target import PORTABLE, target
from daskproc.backends.sorting import SortingBackend
from daskproc.backends.threads import Threads
from daskproc.errors import ArgumentError, ArgumentTypeError, DeviceError

NAMES = ("auto", "numba", "opencl")

# From this many values in a job, `auto` means a kernel. NumPy is done with fewer in milliseconds.
KERNEL_JOB = 1_000_000
# A job with fewer elements than this takes Numba less than the second that a GPU needs to start.
GPU_JOB = 1 << 30


def is_kernel_job(size: int) -> bool:
    """Whether a job of `size` values gets a compiled kernel by default."""
    return size >= KERNEL_JOB


class Backend(Protocol):
    """Selection in the order of `daskproc.backends.keys`; every backend gives the same bits.

    Arrays are native-endian, aligned, non-empty integers or floats of up to 64 bits, and are
    never written to. `slices` has shape (slices, length), and one of its two axes is contiguous:
    the last for rows and frames, the first for the pixels of a stack.
    """

    # How much input to hand over at a time.
    tile_bytes: int

    def select(self, slices: NDArray[Any], ranks: NDArray[np.int64]) -> NDArray[Any]:
        """Return the (slices, k) elements at `ranks`.

        `ranks` has shape (k,), ascending and distinct, or (slices, k), in any order.
        """

    def count_nan(self, slices: NDArray[Any]) -> NDArray[np.int64]:
        """Return the number of NaNs in each slice of floats."""

    def count_digits(
        self, values: NDArray[Any], prefixes: NDArray[np.int64] | None
    ) -> NDArray[np.integer]:
        """Histogram the keys of contiguous 1-D `values`, of up to 32 bits, by 16-bit digit.

        Keys count up from zero here: the least key of the width is 0. Without `prefixes`, return
        (1, 65536) counts of the leading digit, which for narrow types is the whole key. With
        them (ascending, distinct), return for each the counts of the trailing digit, among the
        32-bit keys that have that leading digit.
        """

    def sieve(
        self, values: NDArray[Any], bounds: NDArray[np.int64]
    ) -> tuple[NDArray[np.int64], list[NDArray[np.int64]]]:
        """Test contiguous 1-D 64-bit `values` against each (low, high) row of keys in `bounds`.

        Return (len(bounds), 3) counts of the keys below low, up to low and up to high; and for
        each row the keys strictly between the two, in any order.
        """


@runtime_checkable
class SkipsNan(Protocol):
    """A backend that can count NaNs and select with one trip to memory."""

    def skips_nan(self, length: int, dtype: np.dtype[Any], wanted: int) -> bool:
        """Whether `select_numbers` can take rows of this length and dtype, with `wanted` ranks
        each.
        """

    def select_numbers(
        self, rows: NDArray[Any], ranks: NDArray[np.int64]
    ) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """Select among the values that are not NaN, in contiguous rows.

        For a row with `n` such values, return the elements at `ranks[n]`. Also return each row's
        `n`.
        """


@runtime_checkable
class SkipsMasked(Protocol):
    """A backend that can select in frames under one mask, with no copy."""

    def skips_masked(self, mask: SharedMask) -> bool: ...

    def select_valid(
        self, rows: NDArray[Any], ranks: NDArray[np.int64], mask: SharedMask
    ) -> NDArray[Any]:
        """`select` among the valid elements of contiguous rows."""


@runtime_checkable
class SharesRow(Protocol):
    """A backend that can share one long, contiguous row among threads."""

    def with_threads(self, threads: Threads) -> Backend: ...


@dataclass(frozen=True)
class BackendChoice:
    """The back end that the caller asked for.

    Each task resolves it in the process where it runs.
    """

    name: str
    job_size: int  # elements in the whole job, of which a task sees only a few
    opencl: Options = field(default_factory=Options)

    def __post_init__(self) -> None:
        if self.name not in NAMES:
            raise ArgumentError(f"unknown backend {self.name!r}; use one of {', '.join(NAMES)}")
        if self.name == "opencl" or (self.name == "auto" and self.job_size >= GPU_JOB):
            # They are read where the job is described, as a worker may have other settings.
            object.__setattr__(self, "opencl", Options.from_config())

    @property
    def uses_kernels(self) -> bool:
        """Whether the work on the host goes to vector kernels rather than to NumPy."""
        return self.name != "auto" or (is_kernel_job(self.job_size) and target() is not PORTABLE)

    def resolve(self, dtype: np.dtype[Any]) -> Backend:
        if dtype.itemsize > 8:  # a long double has no key
            if self.name != "auto":
                raise ArgumentTypeError(f"backend {self.name!r} cannot rank {dtype}; use 'auto'")
            return SortingBackend()
        if self.name == "opencl":
            from daskproc.backends.opencl.backend import OpenCLBackend

            return OpenCLBackend(self.opencl, dtype.itemsize, self.job_size)
        host: type[Backend] = SortingBackend
        if self.uses_kernels:
            from daskproc.backends.simd.backend import NumbaBackend

            host = NumbaBackend
        if self.name == "auto" and self.job_size >= GPU_JOB and may_have_gpu(self.opencl):
            with suppress(DeviceError):  # pyopencl is not installed
                from daskproc.backends.opencl.auto import with_gpu

                return with_gpu(host, self.opencl, dtype.itemsize)
        return host()

    def only_valid(self, values: NDArray[Any], valid: NDArray[np.bool_]) -> NDArray[Any]:
        """`values[valid]`, for contiguous 1-D arrays."""
        if values.itemsize == 1 or not self.uses_kernels:
            return values[valid]
        from daskproc.backends.simd import masking

        return masking.only_valid(values, valid)

    def select_in_groups(
        self, stack: NDArray[Any], ranks: NDArray[np.int64], members: NDArray[np.intp]
    ) -> NDArray[Any]:
        """Do `Backend.select` for each group of frames that a row of `members` lists, and join
        them.
        """
        if self.name == "opencl" or not self.uses_kernels:
            backend = self.resolve(stack.dtype)
            return np.concatenate([backend.select(stack.T[group].T, ranks) for group in members])
        from daskproc.backends.simd import lanewise

        return lanewise.select(stack, ranks, members)

    def plugged(
        self, slices: NDArray[Any], valid: NDArray[np.bool_], plug: Any, skips_nan: bool
    ) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """Copy slices with the value `plug` in place of invalid elements,
        and count the valid ones."""
        if slices.itemsize > 8 or not self.uses_kernels:
            counted = valid & ~np.isnan(slices) if skips_nan else valid
            copy = np.where(valid, slices, slices.dtype.type(plug))
            return copy, np.count_nonzero(counted, axis=1)
        from daskproc.backends.simd import masking

        is_stack = slices.strides[1] != slices.itemsize
        lines, flags = (slices.T, valid.T) if is_stack else (slices, valid)
        flags = flags if flags.strides[1] == 1 else flags.copy()
        lines, counts = masking.plugged(lines, flags, plug, is_stack, skips_nan)
        return lines.T if is_stack else lines, counts
