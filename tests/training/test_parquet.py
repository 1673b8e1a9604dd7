import pickle
import shutil
import threading
from pathlib import Path

import dask
import numpy as np
import pyarrow.parquet as pq
import pytest

import daskproc as dp
from tests.support import KILLED, cli_here, python, snapshot

IMAGES = np.arange(12 * 6, dtype="u2").reshape(12, 2, 3)
SLOW = """
import sys, dask, psutil, numpy as np, daskproc as dp
def step(frame):
    if frame[0, 0] >= int(sys.argv[3]):
        psutil.Process().kill()
    return frame
frames = dp.from_array(np.arange(72, dtype="u2").reshape(12, 2, 3)).frames("projection", "single")
with dask.config.set(scheduler="sync"):
    fields = {"image": frames.map(step, dtype="u2", shape=(2, 3))}
    dp.write_records(sys.argv[1], fields, mode=sys.argv[2], shards=4)
"""


def typed():
    fields = {
        name: IMAGES[:3].astype(name)
        for name in ("bool", "int8", "uint16", "uint64", "float16", "float64", "complex64")
    }
    fields |= {f"one_{name}": column[:, 0, 1] for name, column in fields.items()}
    ragged = [np.ones((2, n, 3), "f4") * n for n in (2, 0, 5)]
    return fields | {"text": ["", "é", "a"], "raw": [b"\0", b"", b"x"], "ragged": ragged}


def assert_typed(records):
    for name, wanted in typed().items():
        for value, expected in zip((record[name] for record in records), wanted, strict=True):
            assert type(value) is type(expected)
            np.testing.assert_array_equal(value, expected, strict=True)


def images(path):
    return dp.read_records(path).batch(slice(None))["image"]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "train.parquet"


def test_every_type_comes_back(out):
    records = dp.write_records(out, typed(), shards=4)
    assert_typed(pickle.loads(pickle.dumps(records)))  # noqa: S301
    assert records.schema == dp.write_records(out.with_suffix(".mr"), typed()).schema
    table = pq.read_table(out)
    assert table["uint16"].to_pylist() == IMAGES[:3].tolist()
    assert table["ragged"].to_pylist() == [row.tolist() for row in typed()["ragged"]]


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_opens_and_takes_appends(version, out):
    shutil.copytree(Path(__file__).with_name(f"format_{version}.parquet"), out)
    assert_typed(dp.read_records(out))
    records = dp.write_records(out, typed(), mode="append")
    assert_typed(records[:3])
    assert_typed(records[3:])


def test_an_append_reads_and_writes_no_more_for_the_appends_before_it(out, monkeypatch):
    opened, parquet_file = [], pq.ParquetFile

    def counted(*arguments, **options):
        opened[-1] += 1
        return parquet_file(*arguments, **options)

    monkeypatch.setattr(pq, "ParquetFile", counted)
    results = []
    for number in range(30):
        opened.append(0)
        results.append(dp.write_records(out, {"image": IMAGES + number}, mode="append"))
    assert opened[-1] == opened[2]
    sizes = [file.stat().st_size for file in results[-1].files]
    assert sizes[-1] < sizes[2] + 50
    assert len(results[9]) == 120
    assert np.array_equal(images(out), np.concatenate([IMAGES + number for number in range(30)]))
    dp.write_records(out, {"image": IMAGES}, mode="overwrite")
    with pytest.raises(dp.DaskprocError, match="has been replaced"):
        len(results[5])


def test_the_interface_and_constants(out):
    sampler = dp.samplers.Random(seed=1)
    fields = {"image": IMAGES, "n": np.arange(12), "site": "I12", "energy": 53.0}
    fields["top"] = dp.from_array(IMAGES).max()
    for path in (out, out.with_suffix(".mindrecord")):
        records, ids = dp.write_records(path, fields, sampler=sampler, shards=3), sampler.ids(12)
        assert np.array_equal(records.array("image").compute(), IMAGES[ids])
        assert [row["n"] for row in records.sample([5, 0], fields="n")] == ids[[5, 0]].tolist()
        assert records.find(n=ids[7], site="I12", energy=53, top=71).tolist() == [7]
        assert len(dp.read_records(records.files[1])) == 12
        assert len(dp.read_records(records.files[1:])) == 8
        assert "Verified" in cli_here("records", path, "--verify").stdout


def test_no_flipped_bit_is_served(out):
    (file,) = dp.write_records(out, {"image": IMAGES}).files
    sound, refused = file.read_bytes(), 0
    for at in range(len(sound)):
        file.write_bytes(sound[:at] + bytes([sound[at] ^ 1 << at % 8]) + sound[at + 1 :])
        try:
            assert np.array_equal(images(out), IMAGES)
        except dp.DaskprocError:
            refused += 1
    assert refused > len(sound) / 2


@pytest.mark.parametrize("number", range(3))
@pytest.mark.parametrize("fault", ["lost", "another export's", "another shard"])
def test_a_folder_is_whole_or_refused(out, fault, number):
    files = dp.write_records(out, {"image": IMAGES}, shards=3).files
    others = dp.write_records(out.with_name("b.parquet"), {"image": IMAGES + 1}, shards=3).files
    files[number].unlink()
    if fault != "lost":
        shutil.copy(others[number] if "export" in fault else files[number - 1], files[number])
    with pytest.raises(dp.DaskprocError, match=r"lost|another export"):
        dp.read_records(out)


def test_modes(out, tmp_path):
    dp.write_records(out, {"image": IMAGES}, shards=2)
    before = snapshot(tmp_path)
    for fields, mode, message in [
        ({"image": IMAGES}, "create", "exists"),
        ({"image": IMAGES[:, 0]}, "append", "has the fields"),
        ({"image": IMAGES + 1}, "resume", "has changed"),
        ({"image": dp.read_records(out).array("image")}, "overwrite", "input"),
    ]:
        with pytest.raises(dp.DaskprocError, match=message):
            dp.write_records(out, fields, mode=mode, shards=2)
    dp.write_records(out, {"image": IMAGES}, mode="resume", shards=2)
    assert snapshot(tmp_path) == before
    dask.compute(dp.write_records(out, {"image": IMAGES[:3]}, mode="append", compute=False))
    assert np.array_equal(images(out), np.concatenate([IMAGES, IMAGES[:3]]))
    records = dp.write_records(out, {"image": IMAGES[:5]}, mode="overwrite", shards=2)
    records.files[0].unlink()
    dp.write_records(out, {"image": IMAGES[:5]}, mode="resume", shards=2)
    assert (len(images(out)), list(tmp_path.iterdir())) == (5, [out])
    (out / "notes.txt").write_text("mine")
    with pytest.raises(dp.DaskprocError, match="never replaced"):
        dp.write_records(out, {"image": IMAGES}, mode="overwrite")


@pytest.mark.parametrize("mode", ["overwrite", "append"])
def test_after_a_kill_the_old_records_stand_and_resume_goes_on(out, tmp_path, mode):
    dp.write_records(out, {"image": IMAGES[:2] + 100})
    assert python("-c", SLOW, out, mode, 66).returncode == KILLED
    assert np.array_equal(images(out), IMAGES[:2] + 100)
    done = python("-c", SLOW, out, "resume", 99)
    assert done.returncode == 0, done.stderr
    old = IMAGES[: 2 * (mode == "append")] + 100
    assert np.array_equal(images(out), np.concatenate([old, IMAGES]))
    assert list(tmp_path.iterdir()) == [out]


def test_of_two_writers_one_is_refused(out):
    has_begun, may_end = threading.Event(), threading.Event()

    def slow(frames):
        has_begun.set()
        assert may_end.wait(60)
        return frames

    mapped = dp.from_array(IMAGES).frames("projection").map(slow, dtype="u2", shape=(2, 3))
    first = threading.Thread(target=dp.write_records, args=(out, {"image": mapped}))
    first.start()
    assert has_begun.wait(60)
    with pytest.raises(dp.DaskprocError, match="another writer"):
        dp.write_records(out, {"image": IMAGES + 1})
    may_end.set()
    first.join()
    assert np.array_equal(images(out), IMAGES)
