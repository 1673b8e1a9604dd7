"""Samplers as JSON."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskproc as dp
from daskproc.samplers import Custom, Distributed, Random, Sequential, from_json, serial

FORMAT_1 = Path(__file__).with_name("format_1.json")


def test_format_1_still_loads():
    assert from_json(FORMAT_1.read_bytes()).ids(20, epoch=1).tolist() == [5, 6, 7, 3, 18, 16, 18]


def test_the_seed_argument_fills_gaps_only():
    text = '{"sampler_name": "random", "child_sampler": [{"sampler_name": "Random", "seed": 1}]}'
    assert from_json(text, seed=5) == Random(seed=5, child=Random(seed=1))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"shuffle": False}, Distributed(3, 1, shuffle=False)),
        ({"shuffle_mode": 5, "offset": -5}, Distributed(3, 1)),
        ({"even_dist": False, "offset": -1}, Distributed(3, 1, offset=0)),
    ],
)
def test_other_spellings_of_a_shard(keys, expected):
    node = {"sampler_name": "DistributedSampler", "num_shards": 3, "shard_id": 1}
    assert from_json(node | keys) == expected


def test_whole_numbers_may_have_a_point():
    text = '{"sampler_name": " subset ", "indices": [7.0, 2, 1e1], "num_samples": 3.0}'
    assert from_json(text).ids(11).tolist() == [7, 2, 10]


def test_the_deepest_chain_that_is_written_is_read():
    sampler = None
    for _ in range(serial.DEEPEST):
        sampler = Sequential(child=sampler)
    assert from_json(sampler.to_json()) == sampler
    with pytest.raises(dp.DaskprocError, match="at most 256"):
        Sequential(child=sampler).to_json()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON"),
        ("[1, 2]", "is a JSON object"),
        ("[" * 100_000, "nests deeper"),
        (Custom(max).to_json(), "user-defined"),
        ('{"sampler_name": "Fancy"}', "is none of SequentialSampler"),
        ('{"sampler_name": "Random", "sead": 1}', "no key 'sead'"),
        ('{"sampler_name": "Random", "seed": 1, "seed": 2}', "given twice"),
        ('{"sampler_name": "Random", "shuffle_mode": 3}', "shuffle_mode 3"),
        ('{"sampler_name": "Random", "child_sampler": [{}, {}]}', "list of one"),
        ('{"sampler_name": "Random", "daskproc_format": 2}', "upgrade"),
        ('{"sampler_name": "Random", "seed": 1e17}', "whole number"),
        ('{"sampler_name": "Subset"}', "needs the key 'indices'"),
        ('{"sampler_name": "PKSampler", "num_val": 2}', "labels"),
        ('{"sampler_name": "Distributed", "shuffle": true, "shuffle_mode": 0}', "contradicts"),
        ('{"op_type": "Batch", "children": []}', "has 0 samplers"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_json_is_explained(text, message):
    with pytest.raises(dp.DaskprocError, match=message):
        from_json(text)


junk = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


@given(st.data(), junk)
def test_a_damaged_value_gives_valid_ids_or_our_error(data, value):
    nodes = [json.loads(FORMAT_1.read_text())]
    while "child_sampler" in nodes[-1]:
        nodes += nodes[-1]["child_sampler"]
    node = data.draw(st.sampled_from(nodes))
    node[data.draw(st.sampled_from(sorted(node)))] = value
    with suppress(dp.DaskprocError):
        assert set(from_json(nodes[0]).ids(20, stop=100)) <= set(range(20))
