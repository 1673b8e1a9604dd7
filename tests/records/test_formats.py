"""Each archive has three exports of `FIELDS`, in three shards, by the daskproc of its format:
a whole one, one in reverse order, and one that was stopped before its last shard."""

import os
import pickle
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import daskproc as dp
from tests.records.samples import assert_same, bytes_read, header_of

FIELDS = {
    "image": np.arange(54, dtype="u2").reshape(9, 2, 3) + 0x4100,
    "n": np.arange(9) + 0x12345670,
}
ROWS = [{name: values[n] for name, values in FIELDS.items()} for n in range(9)]


def unpacked(folder, version):
    with tarfile.open(Path(__file__).parent / f"format_{version}/exports.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    assert header_of(folder / "whole/x0")["daskproc"]["version"] == version
    return folder


@pytest.fixture(params=[1, 2])
def kept(request, tmp_path):
    return unpacked(tmp_path, request.param)


def assert_whole(path, expected=ROWS):
    records = dp.read_records(path)
    assert_same(records, expected)
    assert records.verify() == []
    assert len(os.listdir(path.parent)) == 2 * len(records.files)


def test_it_is_read_and_appended_to(kept):
    assert_whole(kept / "whole/x")
    for count, shards in enumerate((None, 2, None), 2):
        dp.write_records(kept / "whole/x", FIELDS, mode="append", shards=shards)
        assert_whole(kept / "whole/x", ROWS * count)


def test_an_unfinished_export_starts_again(kept):
    with pytest.warns(dp.DaskprocWarning, match="before daskproc 0.3"):
        dp.write_records(kept / "stopped/x", FIELDS, shards=3, mode="resume")
    assert_whole(kept / "stopped/x")


@pytest.mark.parametrize("lost", ["x0", "x2"])
def test_a_lost_shard_is_named_and_never_guessed(kept, lost):
    (kept / "whole" / lost).unlink()
    with pytest.raises(FileNotFoundError, match=lost):
        dp.read_records(kept / "whole/x")
    with pytest.raises(FileExistsError, match="does not say how it was made"):
        dp.write_records(kept / "whole/x", FIELDS, shards=3, mode="resume")
    dp.write_records(kept / "whole/x", FIELDS, shards=3, mode="overwrite")
    assert_whole(kept / "whole/x")


@pytest.mark.parametrize(
    ("field", "stored"), [("image", FIELDS["image"][4].tobytes()), ("n", b"\x12\x34\x56\x74")]
)
@pytest.mark.parametrize(
    "read",
    [
        lambda records, field: records[4],
        lambda records, field: list(records),
        lambda records, field: list(records.sample(dp.samplers.Random())),
        lambda records, field: next(records.batches(9, fields=field)),
        lambda records, field: pickle.loads(pickle.dumps(records.array(field))).compute(),  # noqa: S301
    ],
)
def test_every_read_finds_a_flipped_bit(kept, field, stored, read):
    data = bytearray((kept / "whole/x1").read_bytes())
    data[data.index(stored) + 2] ^= 0x10
    (kept / "whole/x1").write_bytes(data)
    records = dp.read_records(kept / "whole/x")
    for _ in range(2):
        with pytest.raises(dp.DaskprocError, match=r"x1 is damaged.*checksum"):
            read(records, field)
    assert_same(records[:3], ROWS[:3])


@pytest.mark.parametrize("other", [1, 2])
@pytest.mark.parametrize("name", ["x0", "x2"])
def test_shards_of_two_exports_are_refused(kept, other, name):
    source = unpacked(kept / "other", other) / "reversed"
    for file in (name, f"{name}.db"):
        shutil.copy(source / file, kept / "whole")
    for path in (kept / "whole/x", [kept / "whole/x1", kept / "whole" / name]):
        with pytest.raises(dp.DaskprocError, match="different exports"):
            dp.read_records(path)
    assert len(dp.read_records([source / "x0", kept / "whole/x1"])) == 6  # asked for by name


def test_format_1_checks_a_page_once(tmp_path):
    records = dp.read_records(unpacked(tmp_path, 1) / "whole/x")
    first, second = (bytes_read(lambda: records[0]) for _ in range(2))
    assert second < 30 < first
