import itertools
import pickle
import re

import dask
import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskproc as dp
from tests.support import ROOT, cli_here, examples, python

DIMS = ("angle", "y", "x")


def scan(shape, start=0):
    values = start + np.arange(np.prod(shape), dtype="i4").reshape(shape)
    negative = dp.from_array(-values.T.astype("f4"), dims=DIMS[::-1])
    return {"a": dp.from_array(values, dims=DIMS), "b": negative, "name": f"from {start}"}


@pytest.fixture(scope="module")
def scans():
    return [scan((3, 9, 12)), scan((2, 13, 8), 1000)]


def cut(scans, patch, size):
    box = [
        slice(at, at + size[dim]) if dim in size else at
        for dim, at in zip(DIMS, patch["corner"], strict=True)
    ]
    return scans[patch["scan"]]["a"].compute()[tuple(box)]


@examples(20)
@given(
    size=st.dictionaries(st.sampled_from(DIMS), st.integers(1, 2), min_size=1),
    stride=st.integers(2, 5),
    suffix=st.sampled_from(["parquet", "mindrecord"]),
)
def test_patches_are_slices_in_c_order_and_so_are_their_records(
    scans, tmp_path_factory, size, stride, suffix
):
    patches = dp.patches(scans, size, stride)
    wanted = [
        (number, corner)
        for number, scan in enumerate(scans)
        for corner in itertools.product(
            *(
                range(0, n - size[dim] + 1, stride) if dim in size else range(n)
                for dim, n in zip(DIMS, scan["a"].shape, strict=True)
            )
        )
    ]
    assert patches.scans.tolist() == [number for number, _ in wanted]
    sampler = dp.samplers.Random(num_samples=9, replacement=True)
    path = tmp_path_factory.mktemp("records") / f"train.{suffix}"
    records = dp.write_records(path, patches, sampler=sampler, shards=2)
    for number, record in zip(sampler.ids(len(wanted)), records, strict=True):
        for patch in (patches[number], record):
            assert (patch["scan"], tuple(patch["corner"])) == wanted[number]
            assert np.array_equal(patch["a"], cut(scans, patch, size))
            assert np.array_equal(patch["b"], -patch["a"])
            assert patch["name"] == scans[patch["scan"]]["name"]


def test_random_patches_are_flipped_alike_and_exported_alike(scans, tmp_path):
    size = {"y": 4, "x": 3}
    drawn = dp.patches(scans, size).random(120, seed=3, flip=("y", "x"))
    records, flips = dp.write_records(tmp_path / "a.parquet", drawn), set()
    for patch, record in zip(pickle.loads(pickle.dumps(drawn)), records, strict=True):  # noqa: S301
        flipped = tuple(axis for axis in (0, 1) if np.diff(patch["a"], axis=axis).max() < 0)
        flips.add(flipped)
        assert np.array_equal(np.flip(patch["a"], flipped), cut(scans, patch, size))
        assert np.array_equal(-patch["b"], record["a"])
        assert patch["b"].flags.c_contiguous
    assert len(flips) == 4
    assert set(records.batch(slice(None))["corner"][:, 2]) == set(range(10))
    assert drawn.scans.tolist() == [record["scan"] for record in records]
    assert drawn.scans.tolist() != drawn.random(120, seed=4).scans.tolist()


def test_a_filter_sees_each_patch_once(scans):
    patches, seen = dp.patches(scans, 4).random(50, flip="x"), []
    kept = patches.filter(lambda patch: seen.append(1) or patch["a"][0, 0] % 3 == 0)
    wanted = [patch["a"].tolist() for patch in patches if patch["a"][0, 0] % 3 == 0]
    assert ([patch["a"].tolist() for patch in kept], len(seen)) == (wanted, 50)
    assert [patch["a"].tolist() for patch in kept[::-2]] == wanted[::-2]
    assert len(kept.filter(lambda patch: False).filter(bool)) == 0
    assert len(kept.plot(3).axes) == 6


def test_a_trillion_patches():
    huge = dp.from_array(np.broadcast_to(np.uint8(7), (10**4,) * 3), dims=DIMS)
    patches = dp.patches({"image": huge}, 1)
    assert len(patches) == len(patches.scans) == 10**12
    assert patches[-1]["corner"].tolist() == [9999] * 3
    assert patches.random(10**11)[10**10]["image"].tolist() == [[7]]


def test_a_mask_is_a_field(tmp_path):
    values = np.arange(1, 17).reshape(4, 4)
    patches = dp.patches([{"a": values}, {"a": np.ma.masked_equal(values, 2)}], 2)
    for dataset in (patches, dp.write_records(tmp_path / "a.parquet", patches)):
        assert (dataset[0]["a_mask"].any(), dataset[4]["a_mask"][0, 1], dataset[4]["a"][0, 1]) == (
            0,
            1,
            0,
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: {**s, "b": s["b"][1:]}, "'b' of scan 0"),
        (lambda s: {**s, "b": s["b"].rename(x="u")}, "'b' of scan 0"),
        (
            lambda s: {
                k: dp.from_array(s["a"], coords={"angle": [0, 1, v]})
                for k, v in [("a", 2), ("b", 3)]
            },
            "'b'.*'a'.*angle",
        ),
        (lambda s: [s, {**s, "a": s["a"] / 2}], "'a' of scan 1 is float64"),
        (lambda s: [s, {"a": s["a"]}], "scan 1.*'b'"),
        (lambda s: {"corner": s["a"]}, "rename"),
        (lambda s: [s, scan((2, 3, 9))], "scan 1.*no room"),
    ],
)
def test_what_does_not_line_up_is_named(scans, change, message):
    with pytest.raises(dp.DaskprocError, match=message):
        dp.patches(change(scans[0]), {"y": 4, "x": 4})


@pytest.mark.parametrize(
    "size", [{"y": 16, "x": 16}, {"angle": 8, "y": 16, "x": 16}, {"angle": 16, "x": 16}]
)
@pytest.mark.parametrize("is_random", [False, True])
def test_a_shuffled_export_decodes_each_chunk_once(tmp_path, size, is_random):
    values = np.random.default_rng(0).integers(0, 9, (96, 256, 256), "u2")
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file.create_dataset("data", data=values, chunks=(1, 256, 256), compression=1)
    patches = dp.patches({"a": dp.open(tmp_path / "scan.h5", dims=DIMS)}, size)
    patches = patches.random(len(patches)) if is_random else patches
    with dask.config.set({"daskproc.memory": "32MiB", "num_workers": 2}):
        job = dp.write_records(
            tmp_path / "a.parquet", patches, sampler=dp.samplers.Random(), compute=False
        )
        assert job.plan.read_bytes <= values.nbytes
        record = job.compute()[-1]
    assert np.array_equal(record["a"], cut([{"a": dp.from_array(values)}], record, size))


@given(sizes=st.lists(st.integers(1, 30), min_size=3, max_size=12), seed=st.integers(0, 99))
def test_no_group_is_divided(sizes, seed):
    groups = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))
    parts = dp.samplers.split([0.6, 0.3, 0.1], groups=groups, seed=seed)
    ids = [part.ids(len(groups)) for part in parts]
    assert sorted(np.concatenate(ids)) == list(range(len(groups)))
    assert sum(len(set(groups[part])) for part in ids) == len(sizes)
    assert all(map(len, ids))
    again = dp.samplers.from_json(parts[0].to_json())
    assert np.array_equal(again.ids(len(groups), epoch=5), ids[0])


def test_groups_follow_the_fractions_and_are_checked():
    names = [f"scan {n // 7}" for n in range(700)]
    train, rest = dp.samplers.split([0.8, 0.2], groups=names)
    assert (train.count(700), rest.count(700)) == (560, 140)
    with pytest.raises(dp.DaskprocError, match=r"700 .* for 701 rows"):
        train.ids(701)
    with pytest.raises(dp.DaskprocError, match="empty"):
        dp.samplers.split([0.8, 0.2], groups=[4] * 9)


@pytest.mark.parametrize("flags", [["--patch", "4,4", "--stride", "2"], []])
@pytest.mark.parametrize(("count", "key"), [(5, "scan"), (1, None)])
def test_the_command(tmp_path, flags, count, key):
    values = np.arange(count * 5 * 6 * 8, dtype="f4").reshape(count, 5, 6, 8)
    files = [dp.save(scan_values, tmp_path / f"{n}.nxs") for n, scan_values in enumerate(values)]
    done = cli_here(
        "export",
        *files,
        tmp_path / "set.parquet",
        *flags,
        "--split",
        "0.8,0.2",
        "--sample",
        "random",
    )
    assert done.returncode == 0, done.stderr
    sides = []
    for name in ("train", "validation"):
        records = list(dp.read_records(tmp_path / f"set-{name}.parquet"))
        for record in records:
            frame, y, x = record["corner"] if flags else (record["frame"], 0, 0)
            assert record["image"][0, 0] == values[record.get("scan", 0), frame, y, x]
        sides.append([record[key] if key else record["image"][0, 0] // 48 for record in records])
    assert (len(set(sides[0])), len(set(sides[1])), set(sides[0]) & set(sides[1])) == (4, 1, set())
    assert len(sides[0] + sides[1]) == count * 5 * (6 if flags else 1)


def test_the_denoiser_helps_on_a_scan_that_it_never_saw():
    done = python(ROOT / "examples/train_denoiser.py")
    seen, unseen = (set(listed.split()) for listed in re.findall(r"\[(.*)\]", done.stdout))
    before, after = map(float, re.findall(r"\d\.\d+", done.stdout))
    assert (len(seen), len(unseen), seen & unseen) == (4, 1, set())
    assert after < before / 3


def test_a_split_of_other_patches_is_refused(scans, tmp_path):
    patches = dp.patches(scans, 4)
    train, _ = dp.samplers.split([0.5, 0.5], groups=patches.scans)
    with pytest.raises(dp.DaskprocError, match="split after"):
        dp.write_records(tmp_path / "a.parquet", patches.random(len(patches)), sampler=train)
