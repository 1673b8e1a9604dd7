"""A job that was stopped goes on where it was, and ends as an unbroken run would."""

import os
import stat
import time
import uuid
from pathlib import Path

import dask
import distributed
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import daskproc as dp
from tests.saving.support import contents
from tests.support import LOOPBACK, ROOT, cli_here, not_on_windows, python, snapshot, symlink

VALUES = np.random.default_rng(0).integers(0, 4000, (24, 32, 48)).astype("f4")
NAMES = ["out.zarr", "out.nxs", "out.nc", "out.tif", "out/"]
ALL_FRAMES = list(range(len(VALUES)))


@pytest.fixture(autouse=True)
def _in_small_chunks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("scan.npy", VALUES)
    settings = {"daskproc.memory": "150kB", "scheduler": "sync", "temporary-directory": tmp_path}
    with dask.config.set(settings):
        yield


def noted(frame, frame_numbers, folder, gain):
    """What stops it is in a file, since a variable would be a part of its fingerprint."""
    with open(f"{folder}/frames.log", "a+") as log:
        log.seek(0)
        if os.path.exists(f"{folder}/stop") and len(log.readlines()) >= 16:
            raise InterruptedError("stopped")
        print(int(frame_numbers), file=log)
    return frame * gain


def work(gain=2):
    options = {"frame_numbers": True, "dtype": "f4", "shape": VALUES.shape[1:]}
    frames = dp.open("scan.npy").frames("projection", "single")
    return frames.map(noted, folder=os.getcwd(), gain=gain, **options)


def frames_done():
    """Since this was last called."""
    log = Path("frames.log")
    numbers = sorted(map(int, log.read_text().split())) if log.exists() else []
    log.unlink(missing_ok=True)
    return numbers


def stop(job):
    """Give the frames that the job has worked on, which are two thirds of them."""
    Path("stop").touch()
    with pytest.raises((InterruptedError, dp.DaskprocError), match="stopped"):
        job()
    os.remove("stop")
    return frames_done()


def hidden():
    return list(Path().rglob(".daskproc-*"))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("later", [{}, {"daskproc.memory": "1GB", "scheduler": "threads"}])
def test_only_the_work_in_flight_is_done_again(name, later):
    unbroken = contents(dp.save(work(), f"unbroken/{name}", resume=True))
    frames_done()
    before = stop(lambda: dp.save(work(), name, resume=True))
    assert not os.path.exists(name)
    with dask.config.set(later):
        path = dp.save(work(), name, resume=True)
    after = frames_done()
    assert sorted({*before, *after}) == ALL_FRAMES
    assert len(set(before) & set(after)) <= 4
    assert contents(path) == unbroken
    assert hidden() == []
    dp.save(work(), name, resume=True)
    assert frames_done() == []


def test_a_cluster_goes_on_with_the_work_of_one_process():
    before = stop(lambda: dp.save(work(), "out.zarr", resume=True))
    with distributed.Client(n_workers=2, threads_per_worker=1, processes=False, **LOOPBACK):
        dp.save(work(), "out.zarr", resume=True)
    assert len(before) + len(frames_done()) <= len(VALUES) + 4
    assert_array_equal(dp.open("out.zarr"), 2 * VALUES)


@pytest.mark.parametrize("name", NAMES)
def test_a_kept_chunk_that_was_damaged_is_made_again(name):
    stop(lambda: dp.save(work(), name, resume=True))
    for file in filter(Path.is_file, Path().glob(".daskproc-saving-*/begun/**/*")):
        spoilt = np.fromfile(file, "u1")
        if name.endswith(("zarr", "/")):
            spoilt[len(spoilt) // 2] ^= 1
        else:
            start = spoilt.tobytes().find((2 * VALUES[0]).tobytes())
            spoilt[max(start, 0)] ^= start >= 0
        spoilt.tofile(file)
    assert_array_equal(dp.open(dp.save(work(), name, resume=True)), 2 * VALUES)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda: np.save("scan.npy", VALUES + 1) or work(), "an input has changed"),
        (lambda: work(gain=3), "other arguments"),
        (lambda: work() + 1, "other steps"),
    ],
)
def test_another_job_starts_again_and_says_why(change, words):
    stop(lambda: dp.save(work(), "out.nxs", resume=True))
    data = change()
    with pytest.warns(dp.DaskprocWarning, match=f"starting .*out.nxs again.*{words}"):
        dp.save(data, "out.nxs", resume=True)
    assert frames_done() == ALL_FRAMES
    assert_array_equal(dp.open("out.nxs"), data)
    assert hidden() == []


def test_the_old_output_stands_until_the_new_one_is_whole():
    dp.save(VALUES, "out.zarr")
    stop(lambda: dp.save(work(), "out.zarr", resume=True, overwrite=True))
    assert_array_equal(dp.open("out.zarr"), VALUES)
    dp.save(work(), "out.zarr", resume=True, overwrite=True)
    assert len(frames_done()) < len(VALUES)
    assert_array_equal(dp.open("out.zarr"), 2 * VALUES)


def test_a_plain_save_clears_what_a_stopped_job_has_kept():
    stop(lambda: dp.save(work(), "out.nxs", resume=True))
    assert hidden()
    dp.save(VALUES, "out.nxs")
    assert hidden() == []


@pytest.mark.parametrize("later", [{}, {"daskproc.memory": "1GB"}])
def test_a_costly_stage_that_feeds_rescale_is_not_made_again(later):
    before = stop(lambda: dp.save(dp.rescale(work()), "out/", resume=True))
    with dask.config.set(later):
        dp.save(dp.rescale(work()), "out/", resume=True)
    assert len(before) + len(frames_done()) <= len(VALUES) + 4
    assert_array_equal(dp.open("out"), dp.rescale(2 * VALUES))
    assert hidden() == []


def test_several_outputs_appear_together_and_are_resumed_together():
    for name in ("a.zarr", "b.nxs"):
        dp.save(VALUES, name)

    def save_both():
        outputs = {"a.zarr": dp.open("scan.npy") + 1, "b.nxs": work()}
        dp.save_all(outputs, resume=True, overwrite=True)

    with pytest.warns(dp.DaskprocWarning, match="making .* again"):
        stop(save_both)
    assert_array_equal(dp.open("a.zarr"), VALUES)
    with pytest.warns(dp.DaskprocWarning, match="making .* again"):
        save_both()
    assert len(frames_done()) < len(VALUES)
    assert_array_equal(dp.open("a.zarr"), VALUES + 1)
    assert_array_equal(dp.open("b.nxs"), 2 * VALUES)


def test_a_pipeline_goes_on():
    arguments = f"{{folder: '{os.getcwd()}', gain: 2}}"
    options = "frame_numbers: true, dtype: f4, shape: [32, 48]"
    step = f"map: {{function: {__name__}.noted, with: {arguments}, {options}}}"
    Path("job.yaml").write_text(f"daskproc: 1\nsteps:\n- {step}\n- save: a.nxs\n- save: tiffs/")
    before = stop(lambda: dp.run("job.yaml", ["scan.npy"], "out", resume=True))
    done = cli_here("run", "job.yaml", "scan.npy", "-o", "out", "--resume")
    assert done.returncode == 0, done.stderr
    assert len(before) + len(frames_done()) <= len(VALUES) + 4
    for name in ("a.nxs", "tiffs"):
        assert_array_equal(dp.open(f"out/scan/{name}"), 2 * VALUES)
    assert hidden() == []


@not_on_windows("modes for a group and for others")
@pytest.mark.parametrize("name", [*NAMES, "out.mindrecord", "out.parquet"])
def test_a_new_output_has_the_permissions_of_the_old(name):
    def write(values):
        if name.endswith(("mindrecord", "parquet")):
            return dp.write_records(f"here/{name}", {"a": values}, mode="overwrite")
        return dp.save(values, f"here/{name}", overwrite=True)

    with dask.config.set({"daskproc.memory": "1GB"}):
        write(VALUES)
        for file in filter(Path.is_file, Path("here").rglob("*")):
            file.chmod(0o640)
        write(VALUES + 1)
    files = filter(Path.is_file, Path("here").rglob("*"))
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o640}


def test_a_link_to_parquet_or_a_renamed_copy_is_never_changed(tmp_path):
    with dask.config.set({"daskproc.memory": "1GB"}):
        dp.write_records("first.parquet", {"a": [1, 2]})
        os.rename("first.parquet", "backup.parquet")
        dp.write_records("first.parquet", {"a": [1, 2]})
        symlink("first.parquet", "latest.parquet")
        before = snapshot(tmp_path)
        for name, words in (("backup.parquet", "written as first"), ("latest.parquet", "link")):
            for mode in ("overwrite", "append"):
                with pytest.raises(FileExistsError, match=words):
                    dp.write_records(name, {"a": [9]}, mode=mode)
    assert snapshot(tmp_path) == before


class TestOnAnObjectStore:
    NAMES = pytest.mark.parametrize("name", ["a.zarr", "a/", "a.nxs", "a.mindrecord", "a.parquet"])

    @pytest.fixture
    def folder(self):
        with dask.config.set({"daskproc.memory": "3MB"}):
            yield f"s3://bucket/{uuid.uuid4().hex}"

    @staticmethod
    def write(url, s3, resume):
        if url.endswith(("mindrecord", "parquet")):
            mode = "resume" if resume else "create"
            dp.write_records(url, {"a": work()}, shards=3, mode=mode, **s3)
        else:
            with dask.config.set({"daskproc.memory": "150kB"}):
                dp.save(work(), url, resume=resume, **s3)

    @staticmethod
    def read(url, s3):
        if url.endswith(("mindrecord", "parquet")):
            records = dp.read_records(url, **s3)
            assert records.verify() == []
            return records.batch(slice(None))["a"]
        with dask.config.set({"daskproc.memory": "1GB"}):
            return dp.open(url, **s3).compute()

    @NAMES
    @pytest.mark.parametrize("resume", [True, False])
    def test_a_stopped_job_is_resumed_or_cleared(self, s3, folder, name, resume):
        import s3fs

        url = f"{folder}/{name}"
        stop(lambda: self.write(url, s3, resume))
        with pytest.raises(dp.DaskprocError):
            self.read(url, s3)
        self.write(url, s3, resume)
        assert (len(frames_done()) <= 12) == resume
        assert_array_equal(self.read(url, s3), 2 * VALUES)
        keys = s3fs.S3FileSystem(**s3["storage_options"], use_listings_cache=False).find(folder)
        assert [key for key in keys if ".daskproc" in key] == hidden() == []
        if resume:
            self.write(url, s3, resume)
            assert frames_done() == []

    @pytest.mark.parametrize("name", ["a.zarr", "a.mindrecord", "a.parquet"])
    def test_failed_and_slow_requests_are_tried_again(self, s3, folder, name, monkeypatch):
        from s3fs import S3FileSystem

        request, numbers = S3FileSystem._call_s3, iter(range(10**6))

        async def unreliable(*arguments, **options):
            number = next(numbers)
            if number % 29 == 11:
                time.sleep(0.05)
            if number % 29 == 17:
                raise ConnectionResetError("the store went away")
            return await request(*arguments, **options)

        monkeypatch.setattr(S3FileSystem, "_call_s3", unreliable)
        self.write(f"{folder}/{name}", s3, resume=True)
        assert_array_equal(self.read(f"{folder}/{name}", s3), 2 * VALUES)
        assert next(numbers) > 29


@not_on_windows("fork")
def test_seeded_kills_and_full_disks():
    arguments = "--trials", 10, "--share-on-s3", 0, "--seed", 1
    done = python("-m", "benchmarks.stops_resuming", *arguments, cwd=ROOT)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "| All |  | 10 | 10 |" in done.stdout
