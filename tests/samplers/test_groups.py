"""A split by groups comes as near to its fractions as the groups allow."""

import itertools

import numpy as np
import pytest

from daskproc.samplers import split


def rows_of_parts(fractions, sizes, seed=0):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    parts = [part.ids(len(groups)) for part in split(fractions, groups=groups, seed=seed)]
    assert np.array_equal(np.sort(np.concatenate(parts)), np.arange(len(groups)))
    assert sum(len(np.unique(groups[rows])) for rows in parts) == len(sizes)
    return parts


@pytest.mark.parametrize("seed", range(60))
def test_no_other_division_is_nearer(seed):
    rng = np.random.default_rng(seed)
    count = 2 + seed % 3
    sizes = np.ceil(rng.lognormal(3, 1.5, rng.integers(count, 14 - 1.5 * count))).astype(int)
    fractions = rng.dirichlet(np.ones(count))
    every = np.array(list(itertools.product(range(count), repeat=len(sizes))))
    totals = np.stack([(every == part) @ sizes for part in range(count)], 1)
    least = np.abs(totals[totals.all(1)] - fractions * sizes.sum()).sum(1).min()
    found = np.array(list(map(len, rows_of_parts(fractions, sizes, seed))))
    assert found.all()
    assert np.abs(found - fractions * sizes.sum()).sum() == pytest.approx(least, abs=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_one_large_group_among_many_goes_where_it_fits(seed):
    parts = rows_of_parts([0.2, 0.8], [7000] + [10] * 300, seed)
    assert list(map(len, parts)) == [2000, 8000]


def test_many_groups_of_many_sizes_meet_the_fractions_to_a_row():
    sizes = np.random.default_rng(0).integers(100, 2000, 200)
    counts = list(map(len, rows_of_parts([0.8, 0.1, 0.1], sizes)))
    np.testing.assert_allclose(counts, np.array([0.8, 0.1, 0.1]) * sizes.sum(), atol=1)


def test_the_seed_chooses_the_groups_whatever_their_size():
    sizes = np.arange(10, 50)
    starts = np.cumsum(sizes) - sizes
    chosen = [np.isin(starts, rows_of_parts([0.7, 0.3], sizes, seed)[1]) for seed in range(100)]
    assert len(np.unique(chosen, axis=0)) == 100
    assert np.abs(np.mean(chosen, axis=0) - 0.3).max() < 0.2
