"""Real MindSpore reads, pages through and appends to each kind of dataset that we write."""

import pickle

import numpy as np
import pytest

import daskproc as dp
from daskproc.records import layout
from tests.records.samples import NUMBERS, SCHEMA, SMALL_PAGES, assert_same, rows

TYPED = {f"a_{dtype}": (np.arange(24).reshape(4, 2, 3) * 5).astype(dtype) for dtype in NUMBERS}
# What is written, as a list of (rows, options).
CASES = {
    "one shard": [(rows(0, 5), {})],
    "many pages": [(rows(0, 90), {"shards": 3, **SMALL_PAGES})],
    "many raw pages": [([{**row, "name": "n" * 9000} for row in rows(0, 20)], SMALL_PAGES)],
    "empty shards": [(rows(0, 6), {"shards": 11})],
    "never copied": [(rows(0, 300), {"index_fields": ["label", "weight"]})],
    "extended": [(rows(0, 30), {"shards": 2}), (rows(30, 45), {"mode": "append"})],
    "more shards": [(rows(0, 30), {}), (rows(30, 45), {"mode": "append", "shards": 2})],
    "ends in ENCRYPT": [
        ([{"text": text} for text in ("a", "b", "ENCRYPT")], {"schema": None, "index_fields": []})
    ],
    "no scalars": [([{"a": np.ones(2)}] * 2, {"schema": None})],
}


@pytest.fixture(scope="module")
def visited(mindspore, tmp_path_factory):
    folder, paths = tmp_path_factory.mktemp("mindspore"), {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layout, "PAGE_BYTES", 500_000)
        for name, steps in CASES.items():
            for some_rows, options in steps:
                with dp.records.Writer(folder / name / "x", **{"schema": SCHEMA, **options}) as out:
                    out.write(some_rows)
            paths[name] = dp.read_records(folder / name / "x").files[0]
    for widen in (False, True):
        paths[widen] = dp.write_records(folder / f"{widen}/x", TYPED, widen=widen).files[0]
    paths["more shards"].with_name("x1.db").unlink()
    dp.read_records(paths["more shards"]).rebuild_index()
    mindspore("mindspore_records.py", folder / "found", *paths.values())
    found = pickle.loads((folder / "found").read_bytes())  # noqa: S301
    return {name: (path, found[str(path)]) for name, path in paths.items()}


def assert_equal_values(found, expected, skipped=()):
    assert len(found) == len(expected)
    for theirs, ours in zip(found, expected, strict=True):
        for name in ours.keys() - skipped:
            if isinstance(ours[name], bytes):
                assert bytes(theirs[name]) == ours[name]
            else:
                np.testing.assert_array_equal(theirs[name], ours[name], err_msg=name)


@pytest.mark.parametrize("name", CASES)
def test_mindspore_accepts(visited, name):
    path, found = visited[name]
    expected = [row for some_rows, _ in CASES[name] for row in some_rows]
    assert_equal_values(found["MindDataset"], expected)
    # FileReader and MindPage round a float that is just above a whole number.
    assert_equal_values(found["FileReader"], expected, {"time"})
    if "label" in expected[0]:
        assert_equal_values(found["MindPage"], expected[1::3], {"time"})
    records = dp.read_records(path)
    assert len(records) == found["appended"] == len(expected) + 1
    assert records.verify() == []


@pytest.mark.parametrize("widen", [False, True])
def test_types_that_the_format_lacks(visited, widen):
    path, found = visited[widen]
    for name, values in TYPED.items():
        theirs = np.stack([row[name] for row in found["MindDataset"]])
        if theirs.dtype.kind == "S":
            assert not widen
            theirs = theirs.view(values.dtype).reshape(values.shape)
        elif values.dtype.kind == "c":
            theirs = theirs[..., 0] + 1j * theirs[..., 1]
        np.testing.assert_array_equal(theirs, values)
    # The types outlive an append by MindSpore.
    expected = [{name: values[n] for name, values in TYPED.items()} for n in (0, 1, 2, 3, 1)]
    assert_same(dp.read_records(path), expected)
