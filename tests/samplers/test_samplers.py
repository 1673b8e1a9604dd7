"""What each sampler gives, alone and in chains."""

import copy
import itertools
import pickle
import tracemalloc
from functools import partial

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import daskproc as dp
from daskproc.samplers import (
    PK,
    Custom,
    Distributed,
    Random,
    Sequential,
    SkipFirstEpoch,
    Subset,
    SubsetRandom,
    WeightedRandom,
    from_json,
    listed,
    split,
)

N_ROWS = 23


@st.composite
def chains(draw):
    sampler = None
    for _ in range(draw(st.integers(1, 4))):
        size = min(sampler.count(N_ROWS, e) for e in range(3)) if sampler else N_ROWS
        assume(size)
        row = st.integers(0, size - 1)
        shared = {"child": sampler, "num_samples": draw(st.none() | st.integers(0, 30))}
        seeded = {**shared, "seed": draw(st.integers(0, 3))}
        index, flag, rows = draw(row), draw(st.booleans()), draw(st.lists(row, max_size=30))
        choices = [
            Sequential(index, **shared),
            Random(replacement=flag, **seeded),
            Subset(rows, **shared),
            SubsetRandom(rows, **seeded),
            WeightedRandom([1, *rows][:size], replacement=flag, padded=True, **seeded),
            PK(3, np.arange(N_ROWS) % 4, shuffle=flag, **seeded),
            Distributed(3, index % 3, shuffle=flag, offset=[None, 0, 2][index % 3], **seeded),
            SkipFirstEpoch(index, epoch=1, child=sampler),
        ]
        sampler = draw(st.sampled_from(choices))
    return sampler


@given(chains(), st.integers(0, 2), st.integers(-30, 30), st.integers(-30, 30), st.integers(1, 9))
def test_every_way_of_asking_gives_the_same_ids(sampler, epoch, start, stop, size):
    ids = sampler.ids(N_ROWS, epoch)
    assert ids.dtype == np.int64
    assert len(ids) == sampler.count(N_ROWS, epoch) <= (sampler.num_samples or 30)
    assert set(ids) <= set(sampler.child.ids(N_ROWS, epoch) if sampler.child else range(N_ROWS))
    assert sampler.ids(N_ROWS, epoch, start, stop).tolist() == ids[start:stop].tolist()
    assert [batch.tolist() for batch in sampler.batches(N_ROWS, size, epoch)] == [
        ids[first : first + size].tolist() for first in range(0, len(ids), size)
    ]
    assert list(sampler.over(N_ROWS, epoch)) == ids.tolist()
    for twin in (from_json(sampler.to_json()), copy.deepcopy(sampler)):
        assert (twin, hash(twin)) == (sampler, hash(sampler))
        assert twin.ids(N_ROWS, epoch).tolist() == ids.tolist()


def test_a_window_of_a_trillion_rows_takes_little_memory():
    train, _ = split([0.9, 0.1], seed=1)
    shuffled = Random(seed=1, child=train)
    shard = Distributed(4, 3, shuffle=False, child=shuffled)
    tracemalloc.start()
    ids = SkipFirstEpoch(10**11, child=shard).ids(10**12, stop=1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20
    assert len(set(ids)) == 1000
    np.testing.assert_array_equal(ids, shuffled.ids(10**12, 0, 4 * 10**11, 4 * 10**11 + 4000)[3::4])


def test_the_largest_sizes_do_not_overflow():
    size, shards = 2**63 - 1, 2**62 + 1
    assert Distributed(shards, shards - 1, shuffle=False).ids(size).tolist() == [2**62, 2]
    assert Random().ids(size, start=-500).min() >= 0


def test_batches_resume_across_blocks():
    sampler = Random(seed=2)
    batches = list(sampler.batches(100_000, 7, epoch=1, start=12, drop_last=True))
    assert {len(batch) for batch in batches} == {7}
    whole = (100_000 - 12) // 7 * 7
    np.testing.assert_array_equal(np.concatenate(batches), sampler.ids(100_000, 1)[12:][:whole])


def test_a_chain_has_any_depth():
    sampler = Random(seed=1)
    for _ in range(3000):
        sampler = Sequential(1, child=sampler)
    assert sampler.ids(3005).tolist() == Random(seed=1).ids(3005)[3000:].tolist()
    assert copy.deepcopy(sampler) == sampler
    assert repr(sampler).count("Sequential") == 3000


@given(st.integers(0, 40), st.integers(1, 9), st.integers(0, 3))
def test_shards_share_one_shuffle(n_rows, shards, epoch):
    def deal(**options):
        return [Distributed(shards, r, seed=5, **options).ids(n_rows, epoch) for r in range(shards)]

    for offset in (0, shards // 2, shards):
        assert sorted(np.concatenate(deal(offset=offset))) == list(range(n_rows))
    padded = np.stack(deal(), axis=1).ravel()
    assert len(padded) == -(-n_rows // shards) * shards
    assert sorted(padded[:n_rows]) == list(range(n_rows))
    np.testing.assert_array_equal(padded, np.resize(padded[:n_rows], len(padded)))


def test_resuming_at_step_13_of_epochs_of_10():
    sampler = Random(seed=4)
    epoch, done = divmod(13, 10)
    resumed = SkipFirstEpoch(done, epoch=epoch, child=sampler)
    assert resumed.ids(10, 1).tolist() == sampler.ids(10, 1)[3:].tolist()
    assert resumed.ids(10, 2).tolist() == sampler.ids(10, 2).tolist()
    assert SkipFirstEpoch(3, num_samples=5).ids(10).tolist() == [3, 4]
    assert SkipFirstEpoch(10).count(10) == 0


def test_epochs_differ_unless_told_not_to():
    for sampler in (
        Random(),
        Random(replacement=True),
        SubsetRandom(range(30)),
        WeightedRandom(range(30)),
        WeightedRandom(range(30), replacement=False),
        Distributed(2, 0),
    ):
        assert sampler.ids(30, 0).tolist() != sampler.ids(30, 1).tolist()
    steady = Random(reshuffle_each_epoch=False)
    assert steady.ids(30, 5).tolist() == Random().ids(30, 0).tolist()


def test_subset_random_cuts_before_it_shuffles():
    assert sorted(SubsetRandom([9, 3, 5, 1, 99], num_samples=3).ids(10)) == [3, 5, 9]


@pytest.mark.parametrize("make", [Random, partial(WeightedRandom, range(1, 11))])
def test_with_replacement_num_samples_is_the_number_of_draws(make):
    usual, many = make(replacement=True), make(replacement=True, num_samples=500)
    assert (usual.count(10), many.count(10), set(many.ids(10))) == (10, 500, set(range(10)))
    assert many.ids(10)[:10].tolist() == usual.ids(10).tolist()
    assert make(replacement=True, num_samples=500, capped=True).count(10) == 10
    assert make(replacement=False, num_samples=500).count(10) == 10


def test_draws_without_replacement_take_memory_like_the_weights():
    sampler = WeightedRandom(np.arange(500_000.0), num_samples=500, replacement=False)
    tracemalloc.start()
    ids, peak = sampler.ids(500_000), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(ids)) == 500
    assert peak < 3 * sampler.weights.nbytes


def test_the_encoding_of_an_accent_makes_no_class():
    clean = ["\u00e9tain", "fer", "\u00e9tain", "fer"]
    for labels in (["e\u0301tain", *clean[1:]], ["e\u0301tain", "fer"] * 2):
        assert PK(3, labels).ids(4).tolist() == PK(3, clean).ids(4).tolist()


class Index:
    def __init__(self, number):
        self.number = number

    def __index__(self):
        return self.number


@pytest.mark.parametrize("whole", [Index, np.array, np.uint8])
def test_anything_with_index_is_a_whole_number(whole):
    def ids(n):
        below = Custom(lambda *_: [n(4), [n(2), n(0)], n(1)])
        shard = Distributed(n(2), n(1), seed=n(3), num_samples=n(2), child=[n(3), n(0), n(2)])
        batches = shard.batches(n(5), n(1), n(1), n(1))
        over = below.over(n(5), n(1))
        return [*shard.ids(n(5), n(1), n(0), n(2)), *next(batches), *over, *over]

    assert ids(whole) == ids(int)


@pytest.mark.parametrize("whole", [Index, np.array])
def test_anything_with_index_picks_a_record_or_a_frame(whole, tmp_path):
    stack = np.arange(24.0).reshape(4, 2, 3)
    data, records = dp.from_array(stack), dp.write_records(tmp_path / "a", {"image": stack})
    one, two = whole(3), [whole(3), whole(0)]
    for picked in (records[one]["image"], data.frames("projection")[one], data[one]):
        np.testing.assert_array_equal(picked, stack[3], strict=True)
    for picked in (records.batch(two)["image"], data[two]):
        np.testing.assert_array_equal(picked, stack[[3, 0]], strict=True)


def test_pk_keeps_its_order_of_classes():
    labels = np.array(list("dcbahgfe") * 5)
    assert "".join(labels[PK(2, labels, num_samples=7).ids(40)]) == "aabbccd"
    first, second = (PK(2, labels, shuffle=True).ids(40, epoch) for epoch in (0, 1))
    assert first.tolist() != second.tolist()
    assert list(labels[first]) == list(labels[second]) != sorted(labels[first])
    assert list(labels[first[::2]]) == list(labels[first[1::2]])


@pytest.mark.parametrize("dtype", [object, None])
def test_labels_may_be_bytes(dtype):
    names = ["pore", "storage_chunk", "pore", "µ"]
    assert PK(2, np.array([name.encode() for name in names], dtype)) == PK(2, names)
    assert PK(2, np.array(names, dtype or "T")) == PK(2, names)


def test_pk_under_a_child_uses_the_labels_of_the_rows():
    labels = np.arange(60) % 3
    child = Random(seed=1, num_samples=30)
    for epoch in (0, 1):
        ids = PK(4, labels, child=child).ids(60, epoch)
        assert labels[ids].tolist() == [0] * 4 + [1] * 4 + [2] * 4
        assert set(ids) <= set(child.ids(60, epoch))


@given(st.integers(0, 6000), st.sampled_from([(0.8, 0.2), (0.7, 0.2, 0.1), (1 / 3,) * 3]))
def test_a_split_has_each_row_once_whatever_the_epochs(n_rows, fractions):
    for child in (None, Random(seed=3)):
        parts = split(fractions, seed=3, child=child)
        ids = [Random(seed=3, child=part).ids(n_rows, epoch) for epoch, part in enumerate(parts)]
        np.testing.assert_array_equal(np.sort(np.concatenate(ids)), np.arange(n_rows))
        assert all(abs(len(i) - f * n_rows) <= 1 for i, f in zip(ids, fractions, strict=True))


def test_splits_nest():
    rest, test = split([0.9, 0.1])
    parts = [*split([0.5, 0.5], child=rest), test]
    assert [part.count(100) for part in parts] == [45, 45, 10]
    assert sorted(np.concatenate([part.ids(100) for part in parts])) == list(range(100))


def test_a_function_as_a_sampler():
    def backwards(n_rows, epoch):
        yield from range(n_rows - 1 - epoch, -1, -1)

    sampler = Sequential(1, child=Custom(backwards, child=[9, 4, 6, 0]))
    assert [sampler.ids(10, epoch).tolist() for epoch in (0, 1, 0)] == [
        [6, 4, 9],
        [4, 9],
        [6, 4, 9],
    ]
    assert Custom(lambda n, e: [[0, 1], [4], 2]).ids(5).tolist() == [0, 1, 4, 2]
    assert Custom(lambda n, e: itertools.cycle([1, 0]), num_samples=3).ids(2).tolist() == [1, 0, 1]
    assert Custom(lambda n, e: np.arange(n), num_samples=2).ids(5).tolist() == [0, 1]


def test_an_endless_function_is_stopped(monkeypatch):
    monkeypatch.setattr(listed, "MOST_YIELDED", 1000)
    with pytest.raises(dp.DaskprocError, match="give num_samples"):
        Custom(lambda n, e: itertools.repeat(0)).count(5)


def test_the_protocol_of_a_pytorch_data_loader():
    sampler = Distributed(2, 1, seed=3)
    bound = pickle.loads(pickle.dumps(sampler.over(9)))  # noqa: S301
    assert len(bound) == 5
    iter(bound)  # a loader with workers makes one that it never uses
    assert [list(bound) for _ in range(3)] == [sampler.ids(9, e).tolist() for e in range(3)]
    assert {type(row) for row in bound} == {int}
    for epoch in (7, 7, 0):
        bound.set_epoch(epoch)
        assert list(bound) == sampler.ids(9, epoch).tolist()
    next(iter(bound))
    assert list(bound) == sampler.ids(9, 2).tolist()


def test_the_length_is_that_of_the_pass_under_way_or_the_next():
    bound = SkipFirstEpoch(7).over(10)
    assert (len(bound), [len(bound) for _ in bound], len(bound)) == (3, [3, 3, 3], 10)


def test_a_sampler_is_a_frozen_value():
    rows = np.array([3, 1])
    sampler = Subset(rows)
    rows[0] = 0
    assert sampler == Subset((3, 1), num_samples=0) != SubsetRandom([3, 1])
    with pytest.raises(AttributeError):
        sampler.indices = [1]
    with pytest.raises(ValueError, match="read-only"):
        sampler.indices[0] = 0


def test_display():
    sampler = Distributed(4, 0, child=Random(num_samples=9, seed=7, child=range(100)))
    assert repr(sampler) == (
        "Distributed(num_shards=4, shard_id=0, child=Random(num_samples=9, seed=7, "
        "child=Subset(indices=[0, 1, 2, ... 100 in all])))"
    )
    assert "&lt;b&gt;" in PK(1, ["<b>"])._repr_html_()


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda: Random(seed=None), TypeError, "seed must be a whole number"),
        (lambda: Random(seed=-1), ValueError, "seed must be from 0"),
        (lambda: Random(num_samples=0.5), TypeError, "num_samples"),
        (lambda: Random(replacement="no"), TypeError, "True or False"),
        (lambda: Random(child=Random), TypeError, "not a sampler"),
        (lambda: Random(child=iter([1])), TypeError, "not a sampler"),
        (lambda: Random().ids(10**12), ValueError, "give start and stop"),
        (lambda: Random().ids(10, start=0.5), TypeError, "start and stop"),
        (lambda: Random().ids(10, epoch=-1), ValueError, "epoch"),
        (lambda: Random().batches(10, 0), ValueError, "size must be from 1"),
        (lambda: Random().batches(10, 2, start=11), ValueError, "past the 10 ids"),
        (lambda: list(Random()), TypeError, r"over\(len"),
        (lambda: Subset([True, False]), TypeError, "flatnonzero"),
        (lambda: Subset([1.5]), TypeError, "row numbers"),
        (lambda: Subset([[1], [2, 3]]), TypeError, "flat list"),
        (lambda: Subset([2**63]), IndexError, "numbered from 0"),
        (lambda: Subset([10]).count(10), IndexError, "hold 10, but there are only 10"),
        (lambda: WeightedRandom([1, np.nan]), ValueError, "weight 1 is nan"),
        (lambda: WeightedRandom([-1, 2]), ValueError, "weight 0 is -1"),
        (lambda: WeightedRandom([0, 0]), ValueError, "above 0"),
        (lambda: WeightedRandom([1, 1]).count(1), ValueError, "2 weights for 1 rows"),
        (lambda: WeightedRandom([1, 1]).count(3), ValueError, "2 weights for 3 rows"),
        (lambda: WeightedRandom([1], child=[0, 1]).count(3), ValueError, "each id of the child"),
        (lambda: Random(replacement=True, num_samples=1).count(0), ValueError, "no rows"),
        (lambda: WeightedRandom(np.ma.masked_less([1, 2], 2)), ValueError, "masked"),
        (lambda: type("Mine", (Random,), {"__module__": "job"}), TypeError, "Custom"),
        (lambda: PK(1, [0, 1]).count(3), ValueError, "2 labels for 3 rows"),
        (lambda: PK(1, [0, np.nan]), ValueError, "label 1 is nan"),
        (lambda: SkipFirstEpoch(11).count(10), ValueError, "divmod"),
        (lambda: Custom([1]), TypeError, "function"),
        (lambda: Custom(lambda n, e: None).count(3), TypeError, "iterable"),
        (lambda: Custom(lambda n, e: [n]).count(3), IndexError, "hold 3"),
        (lambda: split([0.8, 0.1]), ValueError, "add up to 1"),
        (lambda: split([80, 20]), ValueError, "add up to 1"),
        (lambda: split([0.5, 0.5], child=[1, 1]), ValueError, "two parts"),
        (lambda: split([1], child=Random(child=Random(replacement=True))), ValueError, "two parts"),
    ],
)
def test_mistakes_are_named(mistake, kind, message):
    with pytest.raises(kind, match=message) as caught:
        mistake()
    assert isinstance(caught.value, dp.DaskprocError)
