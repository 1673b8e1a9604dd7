import json
import os
import shutil
import struct
import tracemalloc

import numpy as np
import pytest

import daskproc as dp
from daskproc.records import header
from tests.records.fuzz import fuzz
from tests.records.samples import SCHEMA, SMALL_PAGES, assert_same, header_of, rows, set_header
from tests.support import cli_here, snapshot


@pytest.fixture
def path(tmp_path):
    with dp.records.Writer(tmp_path / "x", SCHEMA, shards=2, **SMALL_PAGES) as writer:
        writer.write(rows(0, 40))
    return tmp_path / "x"


def flip(file, at):
    data = bytearray(file.read_bytes())
    data[at] ^= 1
    file.write_bytes(data)


def test_seeded_mutations(tmp_path):
    ends = fuzz(tmp_path, 900, seed=0)
    assert min(ends["refused"], ends["reported"], ends["read"]) > 20


@pytest.mark.parametrize("at", [3, 30, 500, 20_000, 33_000, -20, -1])
def test_verify_finds_a_flipped_byte(path, at):
    assert "Verified" in cli_here("records", path, "--verify").stdout
    flip(path.with_name("x1"), at)
    done = cli_here("records", path, "--verify")
    assert done.returncode == 1
    assert "x1" in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_damage_is_not_sealed_by_an_append(path):
    flip(path.with_name("x1"), 33_000)
    before = snapshot(path.parent)
    with pytest.raises(OSError, match="checksum"), dp.records.Writer(path, mode="append") as writer:
        writer.write(rows(0, 1))
    assert snapshot(path.parent) == before


@pytest.mark.parametrize(
    "harm",
    [
        os.unlink,
        lambda index: index.write_bytes(b"not SQLite" * 100),
        lambda index: os.truncate(index, 5000),
        lambda index: shutil.copy(index.with_name("x0.db"), index),
        lambda index: index.with_name("x1.db-journal").write_bytes(b"half"),
    ],
)
def test_an_index_is_rebuilt(path, harm):
    index = path.with_name("x1.db")
    before = snapshot(path.parent)
    harm(index)
    assert_same(dp.read_records(path), rows(0, 40))
    assert "--rebuild-index" in cli_here("records", path, "--verify").stderr
    report = json.loads(cli_here("records", path, "--rebuild-index", "--verify", "--json").stdout)
    assert (report["rebuilt"], report["problems"], report["records"]) == ([str(index)], [], 40)
    assert snapshot(path.parent) == before


def test_a_stale_index_is_found(path):
    stale = path.with_name("x1.db").read_bytes()
    with dp.records.Writer(path, mode="append") as writer:
        writer.write(rows(0, 1))
    path.with_name("x1.db").write_bytes(stale)
    assert "stale" in dp.read_records(path).verify()[0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"shard_addresses": ["x0", "../x1"]}, "not a file in its folder"),
        ({"shard_addresses": ["x0", "/etc/hostname"]}, "not a file in its folder"),
        ({"shard_addresses": ["x0", "x0"]}, "twice"),
        ({"shard_addresses": ["x0", "gone"]}, "missing"),
        ({"page_size": 2**62}, "page_size"),
        ({"header_size": 2**39}, "cut short"),
        ({"version": "4.0"}, "version"),
    ],
)
def test_a_hostile_header(path, change, words):
    first = path.with_name("x0")
    top = {k: v for k, v in header_of(first).items() if k not in ("checksum", "daskproc")}
    set_header(first, json.dumps(top | change).encode())
    with pytest.raises(dp.DaskprocError, match=words):
        dp.read_records(first)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "not a MindRecord"),
        (struct.pack("<Q", 2**63) + b"{}", "not a MindRecord"),
        (struct.pack("<Q", 500_000) + b'{"a":' * 100_000, "nested too deeply"),
        (bytes(50) + b"AES-GCMENCRYPT", "encrypted"),
    ],
    ids=range(4),
)
def test_a_hostile_file(tmp_path, data, words):
    (tmp_path / "x").write_bytes(data)
    with pytest.raises(OSError, match=words):
        dp.read_records(tmp_path / "x")


def test_a_later_format_is_named(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(header, "FORMAT", 3)
        dp.write_records(tmp_path / "x", {"a": [1]})
    with pytest.raises(OSError, match="newer daskproc"):
        dp.read_records(tmp_path / "x")


def test_a_flip_in_any_byte_of_a_record_or_its_checksums_stops_a_read(tmp_path):
    fields = {"a": np.ones((2, 3), "i4"), "b": [b"one", b"two"], "c": [1.5, 2.5]}
    (file,) = dp.write_records(tmp_path / "x", fields).files
    top, sound = header_of(file), file.read_bytes()
    blobs, raws = top["header_size"], top["header_size"] + top["page_size"]
    # The last five bytes are an empty roll's checksum, and a zero.
    for at in (*range(blobs, blobs + top["page"][0]["page_size"]), *range(raws, len(sound) - 5)):
        file.write_bytes(sound)
        flip(file, at)
        with pytest.raises(dp.DaskprocError):
            list(dp.read_records(file))


def test_half_of_a_newer_file_copied_over_the_old(tmp_path):
    old, new = (
        dp.write_records(tmp_path / f"{n}/x", {"a": np.full((9, 50), n, "f4")}).files[0]
        for n in (1, 2)
    )
    old.write_bytes(new.read_bytes()[:10_000] + old.read_bytes()[10_000:])
    with pytest.raises(dp.DaskprocError, match="does not match its header"):
        dp.read_records(old)


@pytest.mark.parametrize("size", [10, 100_000])
def test_a_shard_that_shrinks_while_it_is_read(tmp_path, size):
    records = dp.write_records(tmp_path / "x", {"a": np.ones((3, size), "u1")})
    records[0]
    os.truncate(tmp_path / "x", header_of(tmp_path / "x")["header_size"] + 2 * size + 30)
    with pytest.raises(dp.DaskprocError, match="cut short"):
        records[2]


def test_a_random_job_that_lost_a_shard_is_never_mixed(tmp_path):
    def noise(batch):
        return np.random.default_rng().random(batch.shape)

    fields = {"a": dp.from_array(np.ones((4, 2, 2))).frames("projection").map(noise)}
    first = dp.write_records(tmp_path / "x", fields, shards=2)
    first.files[0].unlink()
    with pytest.raises(dp.DaskprocError, match="come out differently"):
        dp.write_records(tmp_path / "x", fields, shards=2, mode="resume")
    assert not first.files[0].exists()


def long_header(path):
    with path.open("wb") as file:
        file.write(struct.pack("<Q", 100 << 20) + b"{")
        file.truncate(101 << 20)


def many_values(path):
    set_header(path, b'{"a":[' + b"[]," * 2_000_000 + b"0]}")


def huge_shape(path):
    top = {k: v for k, v in header_of(path).items() if k not in ("checksum", "daskproc")}
    top["schema"][0]["schema"]["a"]["shape"] = [1 << 38]
    set_header(path, json.dumps(top).encode())


def long_note(path):
    folder = path.with_name(".x.daskproc") / "commit"
    folder.mkdir(parents=True)
    (folder / "commit.json").touch()
    os.truncate(folder / "commit.json", 400 << 20)


@pytest.mark.parametrize("harm", [long_header, many_values, huge_shape, long_note])
def test_oversized_metadata_is_refused_in_little_memory(tmp_path, harm):
    harm(dp.write_records(tmp_path / "x", {"a": np.ones((2, 3))}).files[0])
    tracemalloc.start()
    try:
        with pytest.raises(dp.DaskprocError, match="damaged"):
            dp.read_records(tmp_path / "x")
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def test_a_planted_commit_cannot_touch_other_files(path):
    (path.parent / "thesis").write_text("mine")
    folder = path.with_name(".x.daskproc") / "commit"
    folder.mkdir(parents=True)
    (folder / "commit.json").write_text('{"version": 1, "shards": ["x0"], "removed": ["thesis"]}')
    with pytest.raises(OSError, match="not a shard"):
        dp.read_records(path)
    assert (path.parent / "thesis").exists()
