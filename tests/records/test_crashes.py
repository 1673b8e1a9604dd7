import itertools
import json
import subprocess
import sys

import numpy as np
import pytest

import daskproc as dp
from tests.support import ROOT, not_on_windows, python, snapshot


@not_on_windows("fork")
@pytest.mark.thorough
def test_a_kill_or_a_full_disk_at_any_step_leaves_the_old_or_the_new(tmp_path):
    done = python("-m", "tests.records.crash", tmp_path, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout)
    assert len(outcomes) == 12
    for case, found in outcomes.items():
        assert [kind for kind, _ in itertools.groupby(found)] == ["old", "new"], (case, done.stderr)
        assert min(found.count("old"), found.count("new")) > 5, case


@not_on_windows("fork")
def test_seeded_faults_are_survived():
    done = python("-m", "benchmarks.faults_records", "--rounds", "6", cwd=ROOT)
    assert done.stdout.count("| 6 | 6 |") == 6, done.stderr


LIMITED = """
import resource, sys, numpy as np, daskproc as dp
for limit, rows in ((1000, 10), (100_000, 100_000), (400_000, 20_000)):  # the last in the index
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        dp.write_records(sys.argv[1], {"a": np.ones(rows, bool)}, mode="overwrite", page_size=32768)
    except dp.DaskprocError as error:
        print(error)
"""


@not_on_windows("limit on the size of files")
def test_the_system_refusing_to_write(tmp_path):
    dp.write_records(tmp_path / "x", {"a": np.arange(3)})
    before = snapshot(tmp_path)
    done = python("-c", LIMITED, tmp_path / "x")
    assert done.stdout.count("cannot write") == 3, done.stderr
    assert snapshot(tmp_path) == before


APPENDER = """
import sys, daskproc as dp
for number in range(12):
    while True:
        try:
            with dp.records.Writer(sys.argv[1], mode="append", shards=number % 2 or None) as writer:
                writer.write([{"who": int(sys.argv[2]), "number": number}] * 3)
            break
        except OSError as error:
            assert "another writer" in str(error), error
"""


def test_two_writers_and_a_reader_at_once(tmp_path):
    path = tmp_path / "x"
    dp.write_records(path, {"who": [0] * 3, "number": [0] * 3})
    writers = [subprocess.Popen([sys.executable, "-c", APPENDER, path, who]) for who in "12"]
    seen = []
    while any(writer.poll() is None for writer in writers):
        try:
            now = list(dp.read_records(path))
        except dp.DaskprocError as error:  # Windows cannot keep a shard that an append replaces
            if sys.platform == "win32" and "open it again" in str(error):
                continue
            raise
        assert len(now) % 3 == 0
        assert now[: len(seen)] == seen
        seen = now
    assert [writer.returncode for writer in writers] == [0, 0]
    records = dp.read_records(path)
    for who in (1, 2):
        numbers = records.batch(records.find(who=who))["number"]
        assert numbers.tolist() == np.arange(12).repeat(3).tolist()
    assert records.verify() == []
