"""Each backend against `np.sort`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskproc.backends.keys import to_keys
from daskproc.backends.masks import SharedMask
from daskproc.backends.simd import partition, radix, sampling, search, thinning
from daskproc.backends.simd.backend import NumbaBackend
from daskproc.backends.simd.networks import comparisons
from daskproc.backends.sorting import SortingBackend
from tests.percentiles.samples import DTYPES, KINDS, at_ranks, sample
from tests.support import examples


def assert_selects(slices, ranks):
    by_sorting, by_numba = (b.select(slices, ranks) for b in (SortingBackend(), NumbaBackend()))
    np.testing.assert_array_equal(by_sorting, at_ranks(slices, ranks), strict=True)
    assert by_numba.tobytes() == by_sorting.tobytes()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_quartiles_of_rows(dtype, kind):
    for length in (1, 7, 64, 65, 128, 129, 300, 3001, 4096, 70001):
        ranks = np.unique((length - 1) * np.arange(5) // 4)
        assert_selects(sample(kind, (max(3, 20000 // length), length), dtype), ranks)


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


@examples(400)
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


@pytest.mark.parametrize("dtype", DTYPES)
def test_deep_stacks(dtype):
    rng = np.random.default_rng(0)
    for kind in KINDS:
        for depth, pixels in [(1, 64), (2, 65), (97, 131), (258, 64), (1031, 77)]:
            stack = sample(kind, (depth, pixels), dtype).T
            pixel_ranks = rng.integers(0, depth, (pixels, 1))
            for ranks in (
                np.unique([0, (depth - 1) // 2, depth // 2, depth - 1]),
                np.unique(np.array([1, 2, 3, depth - 2]).clip(0, depth - 1)),
                np.hstack(
                    [
                        pixel_ranks,
                        pixel_ranks * 0,
                        pixel_ranks + (pixel_ranks % 2) * (pixel_ranks < depth - 1),
                        pixel_ranks // 2,
                    ]
                ),
            ):
                found = radix.select(stack, ranks, radix.ways(ranks, depth))
                assert found.tobytes() == SortingBackend().select(stack, ranks).tobytes()
                np.testing.assert_array_equal(found, at_ranks(stack, ranks))


def test_the_deepest_stacks_on_either_side_of_the_limit():
    for depth in (radix.DEEPEST, radix.DEEPEST + 1):
        stack = sample("photons", (depth, 65), "u2").T
        assert_selects(stack, np.array([depth // 2, depth - 2]))


@pytest.mark.parametrize("dtype", ["u1", "i2", "f2"])
def test_a_search_ends_rightly_from_any_probes(dtype):
    rng = np.random.default_rng(0)
    for kind in KINDS:
        for length in (1, 33, 4097, 20011):
            rows = sample(kind, (9, length), dtype)
            ranks = np.sort(rng.integers(0, length, (9, 3)).repeat(2, 1) - [1, 0] * 3).clip(0)
            probes = np.sort(to_keys(sample("any bits", (9, 5), dtype)))
            found, is_found = search.select(rows, ranks, probes, np.ones(9, bool), persist=True)
            assert is_found.all()
            np.testing.assert_array_equal(found, at_ranks(rows, ranks))


@pytest.mark.parametrize("dtype", ["u1", "u2", "i4", "f4", "f8"])
def test_one_pass_settles_frames_of_counts(dtype):
    rng, ranks = np.random.default_rng(0), np.tile(np.arange(5) * 75000, (3, 1))
    shape = 3, 300001
    for counts in (rng.poisson(0.3, shape), np.rint(rng.normal(120, 6, shape))):
        frames = counts.astype(dtype)
        probes, is_tied = search.first_probes(sampling.of_each(frames), ranks)
        found, is_found = search.select(frames, ranks, probes, is_tied, persist=False)
        assert is_found.all()
        np.testing.assert_array_equal(found, at_ranks(frames, ranks))


@pytest.mark.parametrize("dtype", ["u2", "f4", "f8"])
def test_ordinary_frames_need_no_fallback(dtype):
    """A fallback would hide a pass that keeps the wrong keys."""
    frames = np.random.default_rng(0).normal(3e4, 4e3, (2, 300001)).astype(dtype)
    for wanted in ([150_000], np.arange(5) * 75000, [0, 7, 8, 3000, 3001, 3005, 290_000, 300_000]):
        ranks = np.tile(wanted, (2, 1))
        found, outcomes = thinning.select(frames, ranks, None, None, stops_at_ties=True)
        assert outcomes.tolist() == [thinning.FOUND] * 2
        np.testing.assert_array_equal(found, at_ranks(frames, ranks), strict=True)


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_frames_with_ties_among_others(dtype):
    rng = np.random.default_rng(0)
    frames = rng.normal(3e4, 4e3, (5, 70001)).astype(dtype)
    frames[1], frames[3, ::2] = rng.poisson(0.3, 70001), 3e4
    assert_selects(frames, np.arange(5) * 17500)


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4", "f8"])
def test_frames_under_a_shared_mask(dtype):
    rng = np.random.default_rng(0)
    for number, kind in enumerate(KINDS):
        length = 66000 + number
        valid = rng.random(length) < 0.9 if number % 2 else np.arange(length) > 50000
        frames, mask = sample(kind, (3, length), dtype), SharedMask.of(valid)
        for count in (5, 41):
            ranks = (mask.size - 1) * np.arange(count) // (count - 1)
            found = NumbaBackend().select_valid(frames, ranks, mask)
            np.testing.assert_array_equal(found, at_ranks(frames[:, valid], ranks))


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
