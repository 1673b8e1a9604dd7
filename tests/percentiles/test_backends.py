"""Each backend against `np.sort`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskproc.backends.simd.backend import NumbaBackend
from daskproc.backends.sorting import SortingBackend
from tests.percentiles.samples import DTYPES, KINDS, sample


def assert_selects(slices, ranks):
    expected = np.take_along_axis(
        np.sort(slices), np.broadcast_to(ranks, (len(slices), ranks.shape[-1])), axis=1
    )
    by_sorting, by_numba = (b.select(slices, ranks) for b in (SortingBackend(), NumbaBackend()))
    np.testing.assert_array_equal(by_sorting, expected, strict=True)
    assert by_numba.tobytes() == by_sorting.tobytes()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_quartiles_of_rows(dtype, kind):
    for length in (1, 7, 64, 65, 128, 129, 300, 3001, 4096, 70001):
        ranks = np.unique((length - 1) * np.arange(5) // 4)
        assert_selects(sample(kind, (max(2, 20000 // length), length), dtype), ranks)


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
