"""Run every kernel on data between two unreadable pages, and print the processor's name."""

import ctypes
import mmap
import sys
import warnings
from unittest import mock

import numpy as np

import daskproc as dp
from daskproc.backends.keys import to_keys
from daskproc.backends.masks import SharedMask
from daskproc.backends.simd import gridding
from daskproc.backends.simd.backend import NumbaBackend
from daskproc.backends.simd.target import target
from daskproc.backends.sorting import SortingBackend
from tests.percentiles.samples import KINDS, sample

ROOM = 1 << 20


def fenced_room():
    memory = np.frombuffer(mmap.mmap(-1, ROOM + 2 * mmap.PAGESIZE), np.uint8)
    for page in (memory, memory[-mmap.PAGESIZE :]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page.ctypes.data), mmap.PAGESIZE, 0) == 0
    return memory[mmap.PAGESIZE : -mmap.PAGESIZE]


def against_each_fence(room, shape, dtype):
    for kind in KINDS:
        values = sample(kind, shape, dtype)
        for part in (room[: values.nbytes], room[-values.nbytes :]):
            placed = part.view(dtype).reshape(shape)
            placed[...] = values
            yield placed


def check_selection(ours, plain, slices):
    shared = np.unique((slices.shape[1] - 1) * np.arange(5) // 4)
    many = np.unique((slices.shape[1] - 1) * np.arange(41) // 40)
    for ranks in (shared, np.minimum(shared, np.arange(len(slices))[:, None] * 7), many):
        assert ours.select(slices, ranks).tobytes() == plain.select(slices, ranks).tobytes()
    if slices.dtype.kind == "f":
        np.testing.assert_equal(ours.count_nan(slices), plain.count_nan(slices))
    if slices.dtype == "u2" and slices.shape[1] == 70001:
        mask = SharedMask.of(np.arange(70001) % 11 > 0)
        ranks = (mask.size - 1) * np.arange(5) // 4
        expected = plain.select(slices[:, mask.valid], ranks)
        np.testing.assert_array_equal(ours.select_valid(slices, ranks, mask), expected)
    if slices.dtype == "f4" and slices.shape[1] == 3001:
        by_count = np.outer(np.arange(-1, 3001).clip(0), range(5)) // 4
        chosen, counts = ours.select_numbers(slices, by_count)
        np.testing.assert_equal(counts, 3001 - plain.count_nan(slices))
        assert chosen.tobytes() == plain.select(slices, by_count[counts]).tobytes()


def check_counting(ours, plain, values):
    if values.itemsize == 8:
        bounds = np.sort(to_keys(values[:4].reshape(2, 2)))
        np.testing.assert_equal(ours.sieve(values, bounds), plain.sieve(values, bounds))
        return
    prefixes = np.flatnonzero(plain.count_digits(values, None))[:3]
    for given in (None, prefixes) if values.itemsize == 4 else (None,):
        np.testing.assert_equal(ours.count_digits(values, given), plain.count_digits(values, given))


def check_functions(values):
    """Filters and robust statistics. For so few values, `auto` uses NumPy."""
    hidden = np.arange(values.size).reshape(values.shape) % 11 == 0
    for given in (values, np.ma.masked_array(values, hidden)):
        for function, *arguments in [
            (dp.median_filter, 3),
            (dp.median_filter, (2, 40)),
            (dp.median_filter, (1, 40)),
            (dp.mad, 0),
            (dp.nanmedian, 0),
            (dp.grouped_percentile, 50, np.arange(len(values)) % 2, 0),
        ]:
            plain = function(given, *arguments)
            with mock.patch("daskproc.backends.KERNEL_JOB", 0):
                ours = function(given, *arguments, backend="numba")
            np.testing.assert_array_equal(np.ma.filled(ours, 0), np.ma.filled(plain, 0))


def check_gridding(room):
    """Lines that run into each corner of the grid, as near to its edges as they may."""
    lines, steps = np.ones((4, 33), "c8"), np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)]) * 0.75
    for grid in against_each_fence(room, (65, 2 * 65), "f4"):
        grid[...] = 0
        gridding.spread(lines, steps, (32, 32), grid.view("c8"))
        wanted = lines.size * gridding.response(np.zeros(1)) ** 2
        np.testing.assert_allclose(grid.view("c8").sum(), wanted, rtol=1e-3)


def main(dtypes):
    warnings.simplefilter("ignore", RuntimeWarning)
    room, backends = fenced_room(), (NumbaBackend(), SortingBackend())
    for dtype in dtypes:
        for shape in [(1, 3), (3, 131), (37, 63), (2, 3001), (1, 70001)]:
            for rows in against_each_fence(room, shape, dtype):
                check_selection(*backends, rows)
        for shape in [(63, 101), (1101, 67)]:
            for stack in against_each_fence(room, shape, dtype):
                check_selection(*backends, stack.T)
        for values in against_each_fence(room, (3001,), dtype):
            check_counting(*backends, values)
        for values in against_each_fence(room, (62, 101), dtype):
            check_functions(values)
    check_gridding(room)
    for values in against_each_fence(room, (62, 101), "u1"):
        plain = dp.median_filter(values, 12)
        np.testing.assert_array_equal(dp.median_filter(values, 12, backend="numba"), plain)
    print(target().name)


if __name__ == "__main__":
    main(sys.argv[1:] or ["f4", "u2", "f8"])
