import os
import sqlite3
import sys
import threading
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import daskproc as dp
from daskproc.records import Writer, layout
from tests.records.samples import NUMBERS, SCHEMA, SMALL_PAGES, assert_same, header_of, rows
from tests.support import examples, snapshot


def write(path, some_rows, schema=SCHEMA, **options):
    with Writer(path, schema, **options) as writer:
        writer.write(some_rows)
    return dp.read_records(path)


@pytest.mark.parametrize("shards", [None, 1, 3, 11])
@pytest.mark.parametrize("schema", [SCHEMA, None])
def test_rows_come_back_in_order(tmp_path, shards, schema):
    records = write(tmp_path / "x", rows(0, 70), schema, shards=shards, **SMALL_PAGES)
    assert_same(records, rows(0, 70))
    assert records.verify() == []
    assert records.index_fields == ("id", "label", "name")
    names = {3: ["x0", "x1", "x2"], 11: [f"x{n:02}" for n in range(11)]}.get(shards, ["x"])
    assert sorted(os.listdir(tmp_path)) == sorted([*names, *(f"{n}.db" for n in names)])


@examples(60)
@given(st.data(), st.sampled_from(NUMBERS), arrays.array_shapes(min_dims=0), st.booleans())
def test_every_number_comes_back_typed(tmp_path_factory, data, dtype, shape, widen):
    values = data.draw(arrays.arrays(dtype, (3, *shape)))
    if dtype == "uint64" and widen:
        values >>= 1
    path = tmp_path_factory.mktemp("typed") / "x"
    given_rows = [{"v": value.astype(value.dtype.newbyteorder())} for value in values]
    assert_same(write(path, given_rows, None, widen=widen), [{"v": value} for value in values])


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("label", 2**31, "outside"),
        ("label", 1.0, "integer"),
        ("label", True, "integer"),
        ("id", "3", "integer"),
        ("id", None, "None"),
        ("weight", 1e39, "too large"),
        ("name", b"x", "string"),
        ("name", "\ud800", "UTF-8"),
        ("payload", "text", "bytes"),
        ("payload", bytes(40_000), "page_size"),
        ("image", np.zeros((30, 20), "f4"), "shape"),
        ("image", np.full((20, 30), 0.1), "do not fit"),
        ("image", np.ma.masked_all((20, 30), "f4"), "mask"),
        ("counts", [2**31], "do not fit"),
        ("counts", [0.5], "expected int32"),
        ("boxes", [[1, 2], [3]], "differ"),
        ("extra", 1, "not in the schema"),
    ],
    ids=lambda value: str(value)[:12].encode("ascii", "replace").decode(),
)
def test_an_invalid_row_is_named_and_nothing_is_written(tmp_path, field, value, words):
    bad = rows(0, 4)
    bad[2][field] = value
    with pytest.raises(ValueError, match=f"row 2, field '{field}'.*{words}"):
        write(tmp_path / "new/x", bad, **SMALL_PAGES)
    assert snapshot(tmp_path) == {}


def test_whole_numbers_before_fractions_are_inferred_as_floats(tmp_path):
    records = write(tmp_path / "x", [{"a": 1, "b": [1, 2]}, {"a": 0.5, "b": [0.5]}], None)
    assert records.schema == {"a": {"type": "float64"}, "b": {"type": "float64", "shape": [-1]}}


@pytest.mark.parametrize(
    ("name", "words"), [("new/", "folder"), ("s3://b/x", "URL"), ("a;b", "plainer")]
)
def test_a_path_that_names_no_dataset(tmp_path, monkeypatch, name, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=words):
        Writer(name, SCHEMA)
    assert snapshot(tmp_path) == {}


def test_dropping_is_reported(tmp_path):
    some = rows(0, 4)
    del some[1]["image"]
    writer = Writer(tmp_path / "x", SCHEMA, on_invalid="drop")
    writer.write([*some, 7])
    with pytest.warns(dp.DaskprocWarning, match="2 of 5 rows.*row 1, field 'image': missing"):
        records = writer.commit()
    assert [(row.row, row.field) for row in writer.dropped] == [(1, "image"), (4, None)]
    assert [record["id"] for record in records] == [0, 2, 3]


@pytest.mark.parametrize(
    ("schema", "options", "words"),
    [
        ({}, {}, "fields"),
        ({"a b": "int32"}, {}, "ASCII"),
        ({"a": "float128x"}, {}, "one of"),
        ({"a": ("int32", [-1, -1])}, {}, "-1"),
        ({"a": ("string", [2])}, {}, "shape"),
        (SCHEMA, {"index_fields": ["image"]}, "index field"),
        (SCHEMA, {"index_fields": ["nope"]}, "no field"),
        ({"a": int, "A": int}, {"index_fields": ["a", "A"]}, "case"),
        (SCHEMA, {"shards": 1001}, "1000"),
        (SCHEMA, {"page_size": 32766}, "page_size"),
        (SCHEMA, {"header_size": 129 << 20}, "header_size"),
        (SCHEMA, {"mode": "resume"}, "mode"),
    ],
)
def test_bad_settings_are_refused_at_once(tmp_path, schema, options, words):
    with pytest.raises(dp.DaskprocError, match=words):
        Writer(tmp_path / "x", schema, **options)
    assert snapshot(tmp_path) == {}


def test_a_header_that_overflows_is_refused_before_the_end(tmp_path):
    many = iter([{"a": bytes(30_000)}] * 1000)
    with pytest.raises(ValueError, match="raise header_size"):
        write(tmp_path / "x", many, None, page_size=32 << 10, header_size=16 << 10)
    assert next(many)
    assert snapshot(tmp_path) == {}


def test_pages_follow_records_that_grow(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "PAGE_BYTES", 64 << 10)
    growing = [{"a": bytes([n]) * 4**n} for n in range(11)]
    records = write(tmp_path / "x", iter(growing), None)
    assert_same(records, growing)
    assert 4**10 < header_of(tmp_path / "x")["page_size"] < 4**10 + 100


@pytest.mark.parametrize("size", [10, 50_000])
def test_the_caller_may_reuse_its_buffers(tmp_path, size):
    def refilled():
        array, data = np.empty(size, "u1"), bytearray(size)
        for number in range(3):
            array[:], data[:] = number, bytes([number]) * size
            yield {"a": array, "b": data}

    expected = [{"a": np.full(size, n, "u1"), "b": bytes([n]) * size} for n in range(3)]
    assert_same(write(tmp_path / "x", refilled(), None), expected)


def test_more_fields_than_one_system_call_takes(tmp_path):
    wide = [{f"a{n}": np.full(20, n) for n in range(600)}] * 2
    assert_same(write(tmp_path / "x", wide, None), wide)


def test_a_small_dataset_is_small(tmp_path):
    assert write(tmp_path / "x", rows(0, 1)).files[0].stat().st_size < 100_000
    assert len(write(tmp_path / "empty", [], shards=2)) == 0


@pytest.mark.parametrize("first", [1, 3])
@pytest.mark.parametrize("more", [None, 2])
def test_append_keeps_the_order(tmp_path, first, more):
    write(tmp_path / "x", rows(0, 30), shards=first)
    write(tmp_path / "x", rows(30, 40), None, mode="append", shards=more)
    large = {**rows(40, 41)[0], "payload": bytes(500_000)}  # needs larger pages in every shard
    records = write(tmp_path / "x", [large], mode="append")
    assert_same(records, [*rows(0, 40), large])
    assert len(records.files) == first + (more or 0)
    assert records.verify() == []


def test_append_leaves_a_hard_linked_copy_alone(tmp_path):
    write(tmp_path / "x", rows(0, 5))
    os.link(tmp_path / "x", tmp_path / "copy")
    write(tmp_path / "x", rows(5, 9), mode="append", shards=1)
    assert_same(dp.read_records(tmp_path / "copy"), rows(0, 5))


def test_what_is_there_is_protected(tmp_path):
    write(tmp_path / "x", rows(0, 6), shards=2)
    (tmp_path / "scan").write_text("not records")
    (tmp_path / "y1").write_text("notes")
    before = snapshot(tmp_path)
    for name, options in [
        ("x", {}),
        ("x0", {"mode": "overwrite"}),
        ("scan", {"mode": "overwrite"}),
        ("y", {"shards": 2, "mode": "overwrite"}),
    ]:
        with pytest.raises(FileExistsError):
            write(tmp_path / name, rows(0, 1), **options)
    with pytest.raises(ValueError, match="cannot append"):
        write(tmp_path / "x", [{"id": 1}], {"id": int}, mode="append")
    with pytest.raises(ZeroDivisionError):
        write(tmp_path / "x", (row for row in rows(0, 3) if 1 / int(2 - row["id"])), mode="append")
    assert snapshot(tmp_path) == before


def test_overwrite_removes_the_old_shards(tmp_path):
    old = write(tmp_path / "x", rows(0, 9), shards=3)
    assert_same(write(tmp_path / "x", rows(9, 12), mode="overwrite"), rows(9, 12))
    assert sorted(os.listdir(tmp_path)) == ["x", "x.db"]
    if sys.platform == "win32":  # where no file can stay open once it has been removed
        with pytest.raises(dp.DaskprocError, match="open it again"):
            list(old)
    else:
        assert_same(old, rows(0, 9))


def test_a_second_writer_is_refused(tmp_path):
    with Writer(tmp_path / "x", SCHEMA) as first:
        with pytest.raises(OSError, match="another writer"):
            Writer(tmp_path / "x", SCHEMA, mode="overwrite")
        first.write(rows(0, 3))
    assert_same(dp.read_records(tmp_path / "x"), rows(0, 3))


def test_threads_can_share_a_writer(tmp_path):
    def feed(number):
        for _ in range(200):
            writer.write({"n": number, "a": np.full(20_000, number, np.float32)})

    with Writer(tmp_path / "x") as writer:
        threads = [threading.Thread(target=feed, args=[n]) for n in range(3)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    records = dp.read_records(tmp_path / "x")
    assert len(records) == 600
    assert all((record["a"] == record["n"]).all() for record in records)


def test_text_stays_text_in_the_index(tmp_path):
    text = "'); DROP TABLE INDEXES; --"
    write(tmp_path / "é 50%#", [{"select": text}], None)
    with closing(sqlite3.connect(tmp_path / "é 50%#.db")) as index:
        assert index.execute("SELECT select_0 FROM INDEXES").fetchall() == [(text,)]
    assert dp.read_records(tmp_path / "é 50%#").verify() == []
