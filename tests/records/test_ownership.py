"""Only our own earlier output of that name is replaced or appended to, and nothing is left over."""

import os
import shutil
import sqlite3
import threading
from contextlib import closing

import dask
import numpy as np
import pytest

import daskproc as dp
from daskproc.records import commit
from tests.support import not_on_windows, other_name, snapshot, symlink

A = {"a": np.arange(6)}


@pytest.fixture(autouse=True)
def _inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def notes(path):
    with open(path, "w") as file:
        file.write("mine")


def database(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE mine(a)")


def dataset(path):
    dp.write_records(path, {"other": np.ones(2)})


def link(path):
    shutil.copy("x0", "elsewhere")
    symlink("elsewhere", path)


@pytest.mark.parametrize("mode", ["overwrite", "append", "resume"])
@pytest.mark.parametrize("name", ["x1", "copy", "one_renamed", "link/one"])
def test_a_name_that_only_looks_like_a_dataset(tmp_path, mode, name):
    dp.write_records("x", A, shards=2)
    dp.write_records("one", A)
    shutil.copy("x0", "copy")
    shutil.copy("one", "one_renamed")
    if name == "link/one":
        os.mkdir("link")
        symlink("../one", name)
    before = snapshot(tmp_path)
    with pytest.raises(FileExistsError):
        dp.write_records(name, A, mode=mode)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("make", [notes, dataset, link, os.mkdir])
def test_a_lost_shards_name_now_belongs_to_something_else(tmp_path, make):
    dp.write_records("x", A, shards=3)
    os.remove("x2")
    os.remove("x2.db")
    make("x2")
    before = snapshot(tmp_path)
    for mode in ("overwrite", "append", "resume"):
        with pytest.raises(dp.DaskprocError):
            dp.write_records("x", A, shards=3, mode=mode)
    assert snapshot(tmp_path) == before
    assert len(dp.write_records("x", A, mode="overwrite")) == 6
    theirs = {path: data for path, data in before.items() if path.name.startswith("x2")}
    assert theirs.items() <= snapshot(tmp_path).items()


@pytest.mark.parametrize("make", [notes, database, dataset, link])
@pytest.mark.parametrize("mode", ["overwrite", "append", "resume"])
def test_an_indexs_name_now_belongs_to_something_else(tmp_path, make, mode):
    dp.write_records("x", A, shards=2)
    os.remove("x1.db")
    make("x1.db")
    before = snapshot(tmp_path)
    with pytest.raises(FileExistsError, match=r"x1\.db"):
        dp.write_records("x", A, shards=2, mode=mode)
    assert snapshot(tmp_path) == before


def test_mindspores_dataset_is_not_overwritten(shared, tmp_path):
    folder = next(
        f for f in sorted((shared / "data/mindrecord").iterdir()) if len(list(f.glob("*.db"))) == 1
    )
    shutil.copytree(folder, "theirs", copy_function=shutil.copyfile)
    (index,) = (tmp_path / "theirs").glob("*.db")
    with pytest.raises(FileExistsError, match="did not write"):
        dp.write_records(index.with_suffix(""), A, mode="overwrite")


@pytest.mark.parametrize("mode", ["overwrite", "append"])
def test_an_input_is_never_changed(tmp_path, mode):
    dp.write_records("data/x", A, shards=2)
    records, before = dp.read_records(other_name(tmp_path / "data") / "x"), snapshot(tmp_path)
    array = records.array("a")
    for field in (array, dask.optimize(array[:2] + 1)[0], dp.from_array(array)):
        with pytest.raises(FileExistsError, match="input"):
            dp.write_records("data/x", {"a": field}, mode=mode)
    with pytest.raises(FileExistsError, match="input"), dp.records.Writer("data/x", mode=mode) as w:
        w.write(records)
    assert snapshot(tmp_path) == before


def test_of_two_datasets_that_want_one_file_one_is_refused(monkeypatch):
    """`run1` has the shards run10 and run11. The other commits just as it is about to."""
    original, ends = commit._finish, []

    def other():
        try:
            writer.commit()
        except dp.DaskprocError as error:
            ends.append(error)

    def finish(target):
        if commit.is_pending(target) and rival.ident is None:
            rival.start()
            rival.join(0.2)
        original(target)

    writer, rival = dp.records.Writer("run10"), threading.Thread(target=other)
    writer.write({"b": 1})
    monkeypatch.setattr(commit, "_finish", finish)
    dp.write_records("run1", A, shards=2)
    rival.join()
    assert len(ends) == 1
    assert len(dp.read_records("run1")) == 6


def test_datasets_with_like_names_are_written_side_by_side():
    with dp.records.Writer("run1") as one, dp.records.Writer("run10") as ten:
        one.write({"a": 1})
        ten.write({"a": 10})
    assert [dp.read_records(name)[0]["a"] for name in ("run1", "run10")] == [1, 10]


def test_a_run_with_nothing_to_do_clears_up(tmp_path):
    dp.write_records("x", A, mode="resume")
    for left in ("commit/x", "gone-1", "job-1/.scratch-1"):
        os.makedirs(f".x.daskproc/{left}")
    dp.write_records("x", A, mode="resume")
    assert sorted(os.listdir()) == ["x", "x.db"]


@pytest.mark.parametrize(("mode", "count"), [("append", 10), ("overwrite", 4)])
def test_a_failure_before_the_first_shard_is_resumed(mode, count):
    def flaky(batch):
        if os.path.exists("down") and batch.max() > 100:
            raise OSError("the file server is down")
        return batch

    np.save("in.npy", np.full((4, 2, 2), 500, "u2"))
    fields = {"a": dp.open("in.npy").frames("projection").map(flaky)}
    dp.write_records("x", {"a": np.ones((6, 2, 2), "u2")})
    notes("down")
    with pytest.raises(OSError, match="down"):
        dp.write_records("x", fields, mode=mode)
    os.remove("down")
    assert len(dp.write_records("x", fields, mode="resume")) == count


@not_on_windows("list of home folders that Python could look a user up in")
def test_an_unknown_home_folder():
    with pytest.raises(dp.DaskprocError, match="no known user"):
        dp.read_records("~no-such-user/x")
