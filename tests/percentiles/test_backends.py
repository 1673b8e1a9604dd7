"""Each backend against `np.sort`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskproc.backends.keys import to_keys
from daskproc.backends.simd import partition
from daskproc.backends.simd.backend import NumbaBackend
from daskproc.backends.simd.networks import comparisons
from daskproc.backends.sorting import SortingBackend
from tests.percentiles.samples import DTYPES, KINDS, at_ranks, sample


def assert_selects(slices, ranks):
    by_sorting, by_numba = (b.select(slices, ranks) for b in (SortingBackend(), NumbaBackend()))
    np.testing.assert_array_equal(by_sorting, at_ranks(slices, ranks), strict=True)
    assert by_numba.tobytes() == by_sorting.tobytes()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_quartiles_of_rows(dtype, kind):
    for length in (1, 7, 64, 65, 128, 129, 300, 3001, 4096, 70001):
        ranks = np.unique((length - 1) * np.arange(5) // 4)
        assert_selects(sample(kind, (max(2, 20000 // length), length), dtype), ranks)


@pytest.mark.parametrize("dtype", ["f4", "i8"])
@pytest.mark.parametrize("length", [1024, 2061])
def test_rows_that_are_constant_but_for_any_one_element(dtype, length):
    assert_selects(np.eye(length + 1, length, dtype=dtype) - 3, np.array([0, 500, length - 1]))


@pytest.mark.parametrize("guessed_depth", [0, 2, partition._GUESSED_DEPTH])
@pytest.mark.parametrize("dtype", DTYPES)
def test_many_ranks(dtype, guessed_depth, monkeypatch):
    monkeypatch.setattr(partition, "_GUESSED_DEPTH", guessed_depth)
    rng = np.random.default_rng(guessed_depth)
    for kind in KINDS:
        for length in (129, 701, 4096, 70001):
            rows = sample(kind, (3, length), dtype)
            assert_selects(rows, rng.integers(0, length, (3, rng.integers(20, 300))))
            assert_selects(rows, np.arange(length)[:5000])


@settings(max_examples=400)
@given(st.data())
def test_any_ranks_of_any_slices(draws):
    length = draws.draw(st.integers(1, 600) | st.integers(1, 20000))
    kind, dtype = draws.draw(st.sampled_from(list(KINDS))), draws.draw(st.sampled_from(DTYPES))
    seed = draws.draw(st.integers(0, 2**32))
    slices = sample(kind, (draws.draw(st.integers(1, 70)), length), dtype, seed)
    if draws.draw(st.booleans()):
        slices = np.asfortranarray(slices)
    rng = np.random.default_rng(seed)
    ranks = rng.integers(0, length, (len(slices), draws.draw(st.integers(1, 9))))
    ranks = np.hstack([ranks, np.minimum(ranks + 1, length - 1)])
    assert_selects(slices, ranks if draws.draw(st.booleans()) else np.unique(ranks[0]))


@pytest.mark.parametrize("size", range(1, 19))
def test_networks_sort_all_zeros_and_ones(size):
    rows = np.arange(1 << size) >> np.arange(size)[:, None] & 1
    for low, high in comparisons(size):
        rows[low], rows[high] = rows[low] & rows[high], rows[low] | rows[high]
    assert (np.diff(rows, axis=0) >= 0).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_counting(dtype, kind):
    values, ours, plain = sample(kind, (70_003,), dtype), NumbaBackend(), SortingBackend()
    if values.dtype.kind == "f":
        for slices in (values[None], values[3:].reshape(-1, 70), values[3:].reshape(-1, 70).T):
            np.testing.assert_array_equal(ours.count_nan(slices), np.isnan(slices).sum(axis=1))
    if values.itemsize == 8:
        bounds = np.sort(to_keys(values[:8].reshape(4, 2)))
        np.testing.assert_equal(ours.sieve(values, bounds), plain.sieve(values, bounds))
        return
    leading = plain.count_digits(values, None)
    np.testing.assert_array_equal(ours.count_digits(values, None), leading)
    for most in (3, 40) if values.itemsize == 4 else ():
        prefixes = np.flatnonzero(leading)[-most:]
        trailing = ours.count_digits(values, prefixes)
        np.testing.assert_array_equal(trailing, plain.count_digits(values, prefixes))
