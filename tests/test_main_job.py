"""The main job, as a user runs it, against h5py, NumPy and real MindSpore."""

import contextlib
import json
import runpy

import dask
import h5py
import numpy as np
import pytest

import daskproc as dp
from tests.support import ROOT, cli, cli_here, nothing_computed, python, snapshot

QUARTILES = [0, 25, 50, 75, 100]


def by_hand(path, images, key):
    with h5py.File(path) as file:
        raw, keys = file[images][()].astype(np.float32), file[key][()]
    flat, dark = np.median(raw[keys == 1], axis=0), np.median(raw[keys == 2], axis=0)
    return (raw[keys == 0] - dark) / (flat - dark)


@pytest.fixture(scope="module")
def k11_clean(k11):
    clean = by_hand(k11, "/entry/imaging/data", "/entry/instrument/imaging/image_key")
    published = [0.36141, 0.57484, 0.85138, 1.06916, 1.30821]
    np.testing.assert_allclose(np.percentile(clean, [0, 1, 50, 99, 100]), published, atol=1e-5)
    return clean


@pytest.fixture
def phantom_clean(phantom):
    return by_hand(phantom, "/entry/data/data", "/entry/data/image_key")


@pytest.mark.parametrize(("pattern", "count"), [("projection", 500), ("sinogram", 22)])
def test_mindspore_reads_the_k11_export(k11, k11_clean, mindspore, tmp_path, pattern, count):
    out = tmp_path / "out/train.mindrecord"
    done = cli(
        *("export", k11, out, "--normalize"),
        *(("--dataset", "/entry/imaging/data") if pattern == "projection" else ()),
        *("--pattern", pattern, "--sample", "random", "--num-samples", 500),
        *("--seed", 0, "--shards", 4),
    )
    assert done.returncode == 0, done.stderr
    assert "3001 projections" in done.stderr
    assert len(dp.read_records(out).files) == 4
    mindspore("minddataset_to_npz.py", f"{out}0", tmp_path / "read.npz")

    read = np.load(tmp_path / "read.npz")
    frames = k11_clean if pattern == "projection" else k11_clean.transpose(1, 0, 2)
    expected = frames[read["frame"]]
    assert len(set(read["frame"])) == len(expected) == count
    np.testing.assert_array_equal(read["image"], expected, strict=True)
    quartiles = np.percentile(expected, QUARTILES, axis=(1, 2), method="lower").T
    np.testing.assert_array_equal(read["quartiles"], quartiles, strict=True)
    if pattern == "projection":
        with h5py.File(k11) as file:
            angles = file["/entry/imaging_sum/gts_theta_value"][100:3101]
        np.testing.assert_array_equal(read["angle"], angles[read["frame"]])


def test_the_example_does_the_same_job(k11, k11_clean, tmp_path):
    done = python(ROOT / "examples/export_scan.py", k11, tmp_path / "x", "/entry/imaging/data")
    assert done.returncode == 0, done.stderr
    ids = dp.samplers.Random(num_samples=500, seed=0).ids(3001)
    images = [record["image"] for record in dp.read_records(tmp_path / "x")]
    np.testing.assert_array_equal(images, k11_clean[ids])


def test_the_training_example_resumes_in_mid_epoch(phantom, tmp_path, monkeypatch, capsys):
    def train(folder, *most_steps):
        monkeypatch.setattr(
            "sys.argv", ["train", str(phantom), str(tmp_path / folder), *most_steps]
        )
        with contextlib.suppress(SystemExit):
            runpy.run_path(ROOT / "examples/train_from_records.py")
        return capsys.readouterr().out.splitlines()

    straight = train("straight")
    assert train("stopped", "11") + train("stopped") == straight
    assert len(straight) == 3 * 8
    assert float(straight[-1].split()[-1]) < float(straight[0].split()[-1]) / 10


@pytest.mark.parametrize("pattern", ["projection", "SINOGRAM"])
def test_records_do_not_depend_on_the_budget(phantom, phantom_clean, tmp_path, pattern):
    def export(folder):
        with nothing_computed():
            frames = dp.tomo.normalize(dp.tomo.open_scan(phantom)).frames(pattern)
            fields = {"image": frames, "quartiles": frames.percentile(QUARTILES).T}
        sampler = dp.samplers.Random(seed=3)
        return frames, dp.write_records(tmp_path / folder / "x", fields, sampler=sampler, shards=3)

    _, roomy = export("roomy")
    with dask.config.set({"daskproc.memory": "400kB", "num_workers": 2}):
        frames, tight = export("tight")
    assert frames.plan.tasks > 2
    assert frames.plan.peak_bytes <= 400_000
    assert [f.read_bytes() for f in roomy.files] == [f.read_bytes() for f in tight.files]
    expected = phantom_clean if pattern == "projection" else phantom_clean.transpose(1, 0, 2)
    expected = expected[dp.samplers.Random(seed=3).ids(len(expected))]
    np.testing.assert_array_equal([record["image"] for record in tight], expected)
    np.testing.assert_array_equal(
        [record["quartiles"] for record in tight], np.percentile(expected, QUARTILES, (1, 2)).T
    )


def test_raw_frames_keep_their_type(phantom, tmp_path):
    done = cli_here("export", phantom, tmp_path / "raw", "--frames", "flats", "--json")
    assert json.loads(done.stdout)["records"] == 20
    with h5py.File(phantom) as file:
        flats = file["/entry/data/data"][()][file["/entry/data/image_key"][()] == 1]
    images = np.array([record["image"] for record in dp.read_records(tmp_path / "raw")])
    np.testing.assert_array_equal(images, flats, strict=True)


def test_scaled_frames_in_a_saved_order(phantom, phantom_clean, tmp_path):
    sampler = dp.samplers.Distributed(num_shards=2, shard_id=1, child=dp.samplers.Random(seed=5))
    (tmp_path / "order.json").write_text(sampler.to_json())
    command = ("export", phantom, tmp_path / "x", "--normalize", "--clip", "1,99")
    command += ("--dtype", "uint8", "--sample", tmp_path / "order.json", "--num-samples", 3)
    for mode, total in [("create", 3), ("resume", 3), ("append", 6), ("overwrite", 3)]:
        assert json.loads(cli_here(*command, "--mode", mode, "--json").stdout)["records"] == total
    assert "steps" in cli_here(*command, "--mode", "resume", "--clip", "2,98").stderr

    batch = dp.read_records(tmp_path / "x").batch(slice(None))
    np.testing.assert_array_equal(batch["frame"], sampler.ids(60)[:3])
    low, high = np.percentile(phantom_clean, [1, 99])  # of all frames, not of the sampled ones
    expected = 255 * np.clip((phantom_clean[batch["frame"]] - low) / (high - low), 0, 1)
    assert batch["image"].dtype == np.uint8
    np.testing.assert_allclose(batch["image"], expected, atol=0.501)
    quartiles = np.percentile(batch["image"], QUARTILES, (1, 2), method="lower").T
    np.testing.assert_array_equal(batch["quartiles"], quartiles, strict=True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.nxs", "new/x"], ["absent.nxs", "does not exist"]),
        (["notes.nxs", "new/x"], ["notes.nxs", "HDF5"]),
        (["scan.nxs", "new/x", "--dataset", "/entry/nope"], ["/entry/nope", "/entry/data/data"]),
        (["scan.nxs", "new/x", "--pattern", "sino"], ["'sino'", "projection", "sinogram"]),
        (["no_flats.nxs", "new/x", "--normalize"], ["no flats"]),
        (["scan.nxs", "old"], ["old", "already exists"]),
        (["scan.nxs", "old", "--shards", "12"], ["old", "already exists"]),
        (["scan.nxs", "scan.nxs"], ["scan.nxs", "already exists"]),
        (["scan.nxs", "new/x", "--shards", "0"], ["shards", "1000"]),
        (["scan.nxs", "new/x", "--memory", "1kB"], ["budget"]),
        (["scan.nxs", "new/x", "--sample", "shuffled"], ["'shuffled'", "random"]),
        (["scan.nxs", "new/x", "--sample", "notes.nxs"], ["notes.nxs", "JSON"]),
        (["scan.nxs", "new/x", "--seed", "1"], ["--seed", "sample random"]),
        (["scan.nxs", "old", "--mode", "append"], ["cannot append"]),
        (["scan.nxs", "old", "--mode", "resume"], ["cannot resume", "has changed"]),
        (["scan.nxs", "scan.nxs", "--mode", "overwrite"], ["scan.nxs", "already exists"]),
        (["scan.nxs", "notes.nxs/x"], ["notes.nxs"]),
        (["scan.nxs", "new/x", "--memory", "lots"], ["lots"]),
        (["scan.nxs", "new/x", "--backend", "cuda"], ["cuda", "numba"]),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(phantom, tmp_path, arguments, words):
    (tmp_path / "notes.nxs").write_text("not a scan")
    for name in ("scan.nxs", "no_flats.nxs"):
        (tmp_path / name).write_bytes(phantom.read_bytes())
    with h5py.File(tmp_path / "no_flats.nxs", "r+") as file:
        key = file["/entry/data/image_key"]
        key[key[()] == 1] = 2
    dp.write_records(tmp_path / "old", {"x": np.arange(4)}, shards=2)
    before = snapshot(tmp_path)

    with contextlib.chdir(tmp_path):
        done = cli_here("export", *arguments)
    assert done.returncode != 0
    assert done.stdout == ""
    assert len(done.stderr.splitlines()) == 1
    assert all(word in done.stderr for word in words), done.stderr
    assert snapshot(tmp_path) == before


@pytest.mark.thorough
def test_the_demo_runs(tmp_path):
    done = cli("demo", tmp_path / "demo")
    assert done.returncode == 0, done.stderr
    assert 190e6 < (tmp_path / "demo/phantom.nxs").stat().st_size < 210e6
    records = dp.read_records(tmp_path / "demo/train.mindrecord")
    assert len(records) == 500
    assert f"{records[0]['quartiles'][2]:.4f}" in done.stdout
    assert "already exists" in cli_here("demo", tmp_path / "demo").stderr
