"""Samplers as JSON."""

import json
import tracemalloc
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskproc as dp
from daskproc.samplers import Custom, Distributed, Random, Sequential, documents, from_json

FORMAT_1 = Path(__file__).with_name("format_1.json")


def test_format_1_still_loads():
    assert from_json(FORMAT_1.read_bytes()).ids(20, epoch=1).tolist() == [5, 6, 7, 3, 18, 16, 18]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_stored_samplers_keep_their_ids(version):
    """Each line has JSON that the release wrote, and the ids that it gave."""
    for line in FORMAT_1.with_name(f"ids_of_format_{version}.jsonl").read_text().splitlines():
        stored = json.loads(line)
        sampler = from_json(stored["sampler"])
        for same in (sampler, from_json(sampler.to_json())):
            assert same.ids(stored.get("rows", 6), epoch=1).tolist() == stored["ids"]


def test_json_without_a_format_has_mindspores_count_and_needs_every_weight():
    sampler = from_json({"sampler_name": "WeightedRandom", "weights": [1, 4], "num_samples": 9})
    assert sampler.count(2) == 2
    with pytest.raises(dp.DaskprocError, match="2 weights for 1000 rows"):
        sampler.count(1000)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_path_is_read(tmp_path, encoding):
    sampler = Random(child=range(50_000))
    (tmp_path / "a.json").write_text(f"\r\n {sampler.to_json()}", encoding)
    assert from_json(tmp_path / "a.json") == sampler


@contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("start", "size", "message"),
    [(b"{", documents.LARGEST + 1, "may have 134,217,728"), (b"\x89HDF", 10**8, "not valid JSON")],
)
def test_a_huge_or_wrong_file_is_refused_unread(tmp_path, start, size, message):
    with (path := tmp_path / "scan.bin").open("wb") as file:
        file.write(start)
        file.truncate(size)
    with little_memory(), pytest.raises(dp.DaskprocError, match=message):
        from_json(path)


def test_one_long_text_does_not_widen_every_item():
    texts = ["x" * 10_000] + ["a"] * 10_000
    with little_memory():
        assert from_json({"sampler_name": "PK", "num_val": 1, "labels": texts}).count(10_001) == 2
    for items in (texts, [[text] for text in texts]):
        with little_memory(), pytest.raises(dp.DaskprocError, match="flat list"):
            from_json({"sampler_name": "Subset", "indices": items})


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
    for _ in range(documents.DEEPEST):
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
        ('{"sampler_name": "Random", "daskproc_format": 4}', "upgrade"),
        ('{"sampler_name": "Random", "daskproc_format": "1"}', "whole number, not '1'"),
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
