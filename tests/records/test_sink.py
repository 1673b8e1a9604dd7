import os
import pickle
from collections import Counter

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskproc as dp
from daskproc.records import staging
from daskproc.samplers import Random, Subset
from tests.records.samples import assert_same, header_of
from tests.support import examples, nothing_computed, only_on_linux, python, snapshot

IMAGES = np.random.default_rng(0).integers(0, 60_000, (40, 6, 5), np.uint16)


def data_files(records):
    return [file.read_bytes() for file in records.files]


@examples(40)
@given(
    ids=st.lists(st.integers(0, 39), min_size=1, max_size=90),
    shards=st.integers(1, 4),
    chunks=st.tuples(st.integers(1, 40), st.integers(1, 40), st.sampled_from([2, 6])),
    width=st.sampled_from([1, 700]),
)
def test_fields_stay_paired_in_the_samplers_order(tmp_path_factory, ids, shards, chunks, width):
    images = np.tile(IMAGES, width)
    plain = {
        "image": images,
        "mask": images % 3 == 0,
        "label": np.arange(40, dtype=">i4"),
        "name": [f"frame {n}\0" for n in range(40)],
        "spots": [np.arange(n % 4, dtype="f4") for n in range(40)],
    }
    lazy = {
        **plain,
        "image": da.from_array(images, (chunks[0], chunks[2], -1)),
        "mask": dp.from_array(plain["mask"].transpose(1, 0, 2)).frames("sinogram"),
        "label": da.from_array(plain["label"], chunks[1]),
    }
    folder = tmp_path_factory.mktemp("paired")
    records = dp.write_records(folder / "lazy/x", lazy, sampler=ids, shards=shards)
    assert_same(records, [{name: values[i] for name, values in plain.items()} for i in ids])
    again = dp.write_records(folder / "plain/x", plain, sampler=Subset(ids), shards=shards)
    assert data_files(again) == data_files(records)
    assert len(os.listdir(folder / "lazy")) == 2 * shards


def test_frames_of_several_slice_axes(tmp_path):
    cube = np.random.default_rng(1).random((5, 4, 3000))
    frames = dp.from_array(cube).frames(dp.Pattern(core=[2], slices=[0, 1]))
    records = dp.write_records(tmp_path / "x", {"a": frames}, sampler=[17, 2, 19, 0])
    assert_same(records, [{"a": cube[n % 5, n // 5]} for n in (17, 2, 19, 0)])


def test_each_needed_chunk_is_made_once_and_no_other(tmp_path):
    made = Counter()

    def make(block, block_id):
        made[block_id[0]] += 1
        return block

    images = da.from_array(IMAGES, (4, -1, -1)).map_blocks(make, meta=IMAGES[:0, :0, :0])
    fields = {"image": images, "top": images.max((1, 2))}
    dp.write_records(tmp_path / "x", fields, sampler=[39, 1, 20, 2, 38, 1], shards=3)
    assert made == {0: 1, 5: 1, 9: 1}


def test_only_the_sampled_frames_of_a_file_are_decoded(tmp_path, monkeypatch):
    frames = np.tile(IMAGES, 700)
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("a", data=frames, chunks=(1, *frames.shape[1:]), compression="gzip")
    data, read = dp.open(tmp_path / "in.h5"), []
    kind = type(data._source.store)
    original = kind.read

    def counted(self, box):
        read.extend(range(40)[box[0]])
        return original(self, box)

    monkeypatch.setattr(kind, "read", counted)
    sampler = Random(num_samples=15, seed=1)
    records = dp.write_records(tmp_path / "x", {"a": data.frames("projection")}, sampler=sampler)
    assert sorted(read) == sorted(sampler.ids(40))
    assert_same(records, [{"a": frame} for frame in frames[sampler.ids(40)]])


def test_a_million_rows_make_a_task_for_each_chunk_and_shard(tmp_path):
    images = da.zeros((10**6, 4, 4), chunks=(10**4, 4, 4)) + 1
    with nothing_computed():
        job = dp.write_records(
            tmp_path / "x", {"a": images}, sampler=Random(), shards=50, compute=False
        )
    assert len(job.dask) < 2 * (100 + 50)
    assert sum(len(task.dependencies) for task in job.dask.values()) < 1000
    assert snapshot(tmp_path) == {}


def test_small_rows_are_shuffled_through_scratch(tmp_path):
    values, sampler = np.arange(50_000.0), Random(seed=2, replacement=True)
    with dask.config.set({"daskproc.memory": "1MB", "num_workers": 2}):
        fields = {"a": da.from_array(values, 1000)}
        job = dp.write_records(tmp_path / "x", fields, sampler=sampler, shards=3, compute=False)
    assert job.plan.scratch_bytes == 8 * len(set(sampler.ids(50_000)))
    np.testing.assert_array_equal(job.compute().array("a"), values[sampler.ids(50_000)])


MEMORY = """
import resource, sys, dask, dask.array as da, daskproc as dp
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) << 10
dask.config.set({"daskproc.memory": "48MiB", "num_workers": 2})
def export(count, name):
    images = da.ones((count, 256, 256), chunks=(16, -1, -1), dtype="f4") * 2
    dp.write_records(sys.argv[1] + name, {"a": images}, sampler=dp.samplers.Random(), shards=1)
export(1, "warm")
idle = peak()
export(1000, "large")
print(peak() - idle)
"""


@only_on_linux
def test_a_shard_larger_than_the_budget(tmp_path):
    done = python("-c", MEMORY, tmp_path / "x")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "xlarge").stat().st_size > 250 << 20
    (tmp_path / "xlarge").unlink()
    assert int(done.stdout) < 48 << 20


def test_sizes_follow_the_records(tmp_path):
    frames = da.zeros((2000, 512, 512), dtype="f4")
    job = dp.write_records(tmp_path / "large", {"a": frames}, compute=False)
    assert sum("shards-write" in str(key) for key in job.dask) == 8
    records = dp.write_records(tmp_path / "x", {"a": np.zeros((1, 20 << 20), "u1")})
    assert header_of(records.files[0])["page_size"] == (20 << 20) + 8


def test_every_task_can_be_pickled_and_run_again(tmp_path):
    fields = {"image": da.from_array(IMAGES, (7, -1, -1)), "n": np.arange(40)}
    options = {"sampler": Random(), "shards": 3}
    expected = data_files(dp.write_records(tmp_path / "once/x", fields, **options))
    job = dp.write_records(tmp_path / "x", fields, **options, compute=False)
    graph, results = pickle.loads(pickle.dumps(dict(job.dask))), {}  # noqa: S301
    for key in dask.core.toposort(graph):
        for _ in range(2):
            results[key] = graph[key](results)
    assert data_files(results[job.key]) == expected
    assert data_files(job.compute()) == expected  # as when a worker dies just after the commit
    assert len(os.listdir(tmp_path)) == 7


def test_of_two_lazy_writers_only_one_commits(tmp_path):
    first, second = (
        dp.write_records(tmp_path / "x", {"a": np.full(3, n)}, compute=False) for n in (1, 2)
    )
    first.compute()
    with pytest.raises(FileExistsError, match="another writer"):
        second.compute()
    assert dp.read_records(tmp_path / "x")[0] == {"a": 1}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, "at least one"),
        (IMAGES, "dict"),
        ({"a": IMAGES, "b": np.arange(3)}, "a has 40, b has 3"),
        ({"a": 3}, "single value"),
        ({"a": np.zeros(3, "M8[s]")}, "type"),
        ({"a": ["x", 1]}, "row 1, field 'a'"),
        ({"a": [2**63 + 1, -1]}, "field 'a'"),
        ({"a": [2**53 + 1, 0.5]}, "field 'a'"),
        ({"a": np.ma.masked_equal([1, 2], 1), "a_mask": [1, 2]}, "a_mask"),
        ({"a": da.arange(4).map_blocks(lambda b: b / 2, dtype=int)}, "came out as float64"),
        ({"a": da.ones((4, 3)).map_blocks(lambda b: b[:, :1], dtype=float)}, r"\(4, 1\)"),
        ({"a": da.zeros((10**6, 10**7), chunks=(1000, -1), dtype="f8")}, "free"),
    ],
)
def test_bad_fields_change_nothing(tmp_path, fields, words):
    with pytest.raises(dp.DaskprocError, match=words):
        dp.write_records(tmp_path / "new/x", fields)
    assert snapshot(tmp_path) == {}


def test_append(tmp_path):
    with dp.records.Writer(tmp_path / "x", {"a": ("uint16", [-1, 5])}) as writer:
        writer.write({"a": IMAGES[0, :2]})
    for shards in (None, 2):
        fields = {"a": da.from_array(IMAGES, 9)}
        records = dp.write_records(tmp_path / "x", fields, mode="append", shards=shards)
    assert_same(records, [{"a": image} for image in (IMAGES[0, :2], *IMAGES, *IMAGES)])
    assert records.verify() == []


def test_no_rows(tmp_path):
    records = dp.write_records(tmp_path / "x", {"a": da.from_array(IMAGES)[:0]}, shards=2)
    assert records.array("a").shape == (0, 6, 5)


class TestResume:
    @pytest.fixture
    def written(self, monkeypatch):
        """The numbers of the shards that are written. The third of all is interrupted."""
        numbers, original = [], staging.write_planned_shard

        def write_planned_shard(tree, settings, part, *others):
            numbers.append(part.shard_id)
            if len(numbers) == 3:
                raise KeyboardInterrupt
            return original(tree, settings, part, *others)

        monkeypatch.setattr(staging, "write_planned_shard", write_planned_shard)
        with dask.config.set(scheduler="sync"):
            yield numbers

    @staticmethod
    def export(path, mode, images=IMAGES, step=np.negative, seed=1, shards=4):
        frames = dp.from_array(images).frames("projection").map(step).frames("projection")
        fields = {"image": frames, "n": np.arange(40)}
        return dp.write_records(path, fields, sampler=Random(seed=seed), shards=shards, mode=mode)

    @pytest.mark.parametrize("mode", ["create", "overwrite", "append", "resume"])
    def test_only_the_missing_shards_are_written(self, tmp_path, written, mode):
        old = [{"image": IMAGES[0], "n": np.int64(-1)}] * (mode in ("overwrite", "append"))
        paths = tmp_path / "resumed/x", tmp_path / "straight/x"
        for path in paths if old else ():
            with dp.records.Writer(path, page_size=1 << 16, header_size=1 << 16) as writer:
                writer.write(old)
        written.clear()
        with pytest.raises(KeyboardInterrupt):
            self.export(paths[0], mode)
        if old:
            assert_same(dp.read_records(paths[0]), old)
        with dask.config.set({"daskproc.memory": "20kB"}):
            records = self.export(paths[0], "resume")
        assert len(self.export(paths[0], "resume")) == len(records)
        assert len(written) == 5
        assert not set(written[:2]) & set(written[3:])
        assert data_files(records) == data_files(self.export(paths[1], mode))
        assert sorted(os.listdir(paths[0].parent)) == sorted(os.listdir(paths[1].parent))

    @pytest.mark.parametrize(
        ("change", "words"),
        [
            ({"images": IMAGES + 1}, "an input has changed"),
            ({"step": np.square}, "a function has changed"),
            ({"seed": 2}, "other arguments"),
            ({"shards": 5}, "other arguments"),
        ],
    )
    def test_another_job_starts_again_but_replaces_nothing(self, tmp_path, written, change, words):
        with pytest.raises(KeyboardInterrupt):
            self.export(tmp_path / "out/x", "create")
        with pytest.warns(dp.DaskprocWarning, match=f"starting .* again.*{words}"):
            records = self.export(tmp_path / "out/x", "resume", **change)
        assert data_files(records) == data_files(self.export(tmp_path / "x", "create", **change))
        before = snapshot(tmp_path)
        with pytest.raises(FileExistsError, match=words):
            self.export(tmp_path / "out/x", "resume")
        assert snapshot(tmp_path) == before

    def test_lost_files_of_a_finished_dataset_come_back(self, tmp_path, written):
        written += [None] * 3
        expected = data_files(self.export(tmp_path / "x", "create"))
        for name in ("x0", "x2", "x2.db", "x3.db"):
            (tmp_path / name).unlink()
        written[3:] = []
        records = self.export(tmp_path / "x", "resume")
        assert sorted(written[3:]) == [0, 2]
        assert data_files(records) == expected
        assert records.verify() == []

    def test_records_of_unknown_origin_are_left_alone(self, tmp_path):
        with dp.records.Writer(tmp_path / "x") as writer:
            writer.write({"n": 1})
        with pytest.raises(FileExistsError, match="how it was made"):
            self.export(tmp_path / "x", "resume")
