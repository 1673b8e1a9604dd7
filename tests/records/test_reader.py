import itertools
import json
import multiprocessing
import operator
import pickle
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import daskproc as dp
from daskproc.records.index import read_origin
from daskproc.records.shard import Shard
from tests.records.samples import SCHEMA, SMALL_PAGES, assert_same, bytes_read, rows
from tests.support import not_on_windows, nothing_computed

ROWS = rows(0, 50)


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    path = tmp_path_factory.mktemp("reader") / "x"
    with dp.records.Writer(path, SCHEMA, shards=3, **SMALL_PAGES) as writer:
        writer.write(ROWS)
    return dp.read_records(path)


def expected_rows(folder):
    def value(given, field):
        if isinstance(given, dict) and "hex" in given:
            return bytes.fromhex(given["hex"])
        if isinstance(given, dict):
            return np.array(given["values"], given["dtype"]).reshape(given["shape"])
        with np.errstate(over="ignore"):
            return given if field["type"] == "string" else np.dtype(field["type"]).type(given)

    note = json.loads((folder / "expected.json").read_text())
    found = [{n: value(v, note["schema"][n]) for n, v in row.items()} for row in note["records"]]
    return folder / note["files"][0], found


def test_all_of_mindspores_files_are_read_and_appended_to(shared, tmp_path):
    folders = sorted((shared / "data/mindrecord").iterdir())
    assert len(folders) == 13
    for folder in folders:
        first, expected = expected_rows(folder)
        assert_same(dp.read_records(first), expected)
        assert dp.read_records(first).verify() == []
        for shards in (None, 1):
            copy = tmp_path / f"{folder.name}-{shards}"
            copy.mkdir()
            for file in folder.iterdir():
                shutil.copyfile(file, copy / file.name)
            with dp.records.Writer(copy / first.name, mode="append", shards=shards) as writer:
                writer.write(expected)
            assert_same(dp.read_records(copy / first.name), expected * 2)
            assert dp.read_records(copy / first.name).verify() == []


def test_format_1_is_still_read():
    kept = dp.read_records(Path(__file__).parent / "format_1/typed.mindrecord")
    fields = {"image": np.arange(12, dtype="u2").reshape(2, 2, 3), "ok": np.array([True, False])}
    assert_same(kept, [{name: values[i] for name, values in fields.items()} for i in (0, 1)])
    assert kept.verify() == []
    assert read_origin(Shard(kept.files[0]))["recipe"]["fields"].keys() == fields.keys()


def test_access_by_number_slice_and_list(records):
    assert_same([records[-1], records[np.int8(3)]], [ROWS[-1], ROWS[3]])
    assert_same(records[40:3:-7], ROWS[40:3:-7])
    assert_same(records[[49, 0, 0]], [ROWS[49], ROWS[0], ROWS[0]])
    for number in (50, -51):
        with pytest.raises(IndexError, match="50 records"):
            records[number]
    with pytest.raises(TypeError, match="array"):
        records["image"]


def test_any_shard_opens_the_dataset_and_a_list_opens_just_those(records):
    assert len(dp.read_records(records.files[2])) == 50
    assert_same(dp.read_records(records.files[::-2]), ROWS[34:] + ROWS[:17])


def test_batches_follow_the_sampler_and_resume(records):
    sampler = dp.samplers.Random(seed=4)
    order = sampler.ids(50, epoch=2)
    batches = list(records.batches(8, sampler, epoch=2, start=16))
    assert [len(batch["id"]) for batch in batches] == [8, 8, 8, 8, 2]
    images = np.concatenate([batch["image"] for batch in batches])
    np.testing.assert_array_equal(images, [ROWS[i]["image"] for i in order[16:]])
    assert batches[0]["name"] == [ROWS[i]["name"] for i in order[16:24]]
    assert list(records.sample(sampler, epoch=2, fields="id")) == [{"id": i} for i in order]


def test_lookup(records):
    assert records.find(label=1).tolist() == list(range(1, 50, 3))
    assert records.find(label=1, name="né 4").tolist() == [4]
    assert records.find(weight=3 / 7).tolist() == [3]
    assert records.find(label=2**70).tolist() == records.find(label=1.5).tolist() == []
    with pytest.raises(TypeError, match="never"):
        records.find(label="1")


def test_a_field_as_a_dask_array(records):
    with nothing_computed():
        images = records.array("image")
    expected = np.stack([row["image"] for row in ROWS])
    np.testing.assert_array_equal(images.compute(), expected, strict=True)
    np.testing.assert_array_equal(images[45:3:-4, 2].compute(), expected[45:3:-4, 2])
    assert records.array("id")[20].compute() == 20
    with pytest.raises(ValueError, match="one shape"):
        records.array("boxes")


def test_threads_and_processes_share_it(records):
    numbers = list(range(50)) * 4
    with ThreadPoolExecutor(4) as pool:
        assert_same(pool.map(pickle.loads(pickle.dumps(records)).__getitem__, numbers), ROWS * 4)  # noqa: S301
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_same(pool.submit(operator.getitem, records, numbers).result(), ROWS * 4)


def test_a_copy_never_reads_a_replaced_dataset(tmp_path):
    sent = pickle.dumps(dp.write_records(tmp_path / "x", {"a": np.arange(3)}))
    dp.write_records(tmp_path / "x", {"a": np.arange(3) + 1}, mode="overwrite")
    with pytest.raises(OSError, match="changed"):
        pickle.loads(sent)[0]  # noqa: S301


@not_on_windows("count of descriptors, and no file stays open there")
def test_many_shards_keep_few_files_open(tmp_path):
    before = psutil.Process().num_fds()
    records = dp.write_records(tmp_path / "x", {"a": np.arange(100)}, shards=100)
    assert [record["a"] for record in records] == list(range(100))
    assert psutil.Process().num_fds() - before <= 66


def test_a_read_costs_little_more_than_what_it_gives(tmp_path):
    small = [bytes([n % 256]) * (50 + n % 99) for n in range(20_000)]
    dp.write_records(tmp_path / "small", {"a": small, "n": np.arange(20_000)})
    assert bytes_read(lambda: dp.read_records(tmp_path / "small")[12_345]) < 30_000
    assert dp.read_records(tmp_path / "small").batch(slice(None))["a"] == small

    fields = {"image": np.ones((3, 500, 500), "f4"), "top": np.ones((3, 5))}
    records = dp.write_records(tmp_path / "large", fields)
    assert bytes_read(lambda: records.batch(slice(None), "top")) < 1000


def test_work_grows_linearly_with_the_fields(tmp_path):
    def lines_run(count):
        def trace(*_):
            next(lines)
            return trace

        row, lines = (
            {f"f{n}": 1.0 if n % 2 else np.ones(2) for n in range(count)},
            itertools.count(),
        )
        before = sys.gettrace()
        sys.settrace(trace)
        try:
            with dp.records.Writer(tmp_path / f"x{count}_") as writer:
                writer.write(row)
            records = dp.read_records(tmp_path / f"x{count}_")
            records.batch([0], list(row))
            records.find(**dict.fromkeys(list(row)[1::2], 1.0))
        finally:
            sys.settrace(before)
        return next(lines)

    assert lines_run(1000) < 11 * lines_run(100)


def test_display(records):
    assert "50 records" in records._repr_html_()
    assert "image: float32 (20, 30)" in repr(records)
