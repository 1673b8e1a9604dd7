"""Files on a web server and on moto's S3, both on 127.0.0.1."""

import json
import shutil
import traceback

import dask
import h5py
import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal

import daskproc as dp
from tests.servers import serving
from tests.support import SECRET, cli_here

VALUES = np.random.default_rng(0).integers(0, 60000, (24, 256, 300), "u2")
FILES = ["a.h5", "link.h5", "plain.h5", "a.tif", "tiffs", "tiffs/*.tif", "a.zarr", "a.npy"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with h5py.File(folder / "a.h5", "w") as file, h5py.File(folder / "plain.h5", "w") as plain:
        plain["d"] = file.create_dataset("d", data=VALUES, chunks=(1, 256, 300), compression=1)[:]
    with h5py.File(folder / "link.h5", "w") as file:
        file["d"] = h5py.ExternalLink("a.h5", "/d")
    tifffile.imwrite(folder / "a.tif", VALUES, compression="zlib")
    (folder / "tiffs").mkdir()
    for number, frame in enumerate(VALUES):
        tifffile.imwrite(folder / f"tiffs/f {number}.tif", frame)
    zarr.create_array(folder / "a.zarr", data=VALUES, chunks=(1, 256, 300))
    np.save(folder / "a.npy", VALUES)
    dp.write_records(folder / "train", {"a": VALUES}, shards=2)
    return folder


@pytest.fixture
def web(folder):
    with serving(folder) as server:
        yield server


@pytest.mark.parametrize("name", FILES)
def test_a_frame_takes_a_small_part_of_the_file(web, name):
    data = dp.open(f"{web.url}/{name}")
    data[0].compute()
    before = web.sent
    assert_array_equal(data[7], VALUES[7])
    assert web.sent - before < 3 * VALUES[7].nbytes
    assert_array_equal(data[:, 100:103], VALUES[:, 100:103])


@pytest.mark.parametrize("name", ["a.h5", "a.tif", "a.zarr"])
def test_a_server_that_sends_no_parts(web, name):
    web.has_ranges = False
    assert_array_equal(dp.open(f"{web.url}/{name}")[3:9], VALUES[3:9])
    assert_array_equal(dp.read_records(f"{web.url}/train")[20]["a"], VALUES[20])


@pytest.mark.parametrize("fault", ["error", "short", "cut"])
@pytest.mark.parametrize("name", ["plain.h5", "a.tif", "a.zarr"])
def test_bad_replies_never_give_values_or_secrets(web, monkeypatch, name, fault):
    monkeypatch.setattr("daskproc.places._PAUSES", (0, 0))
    data = dp.open(f"{web.url.replace('//', f'//me:{SECRET}@')}/{name}?token={SECRET}")
    if (name, fault) != ("a.zarr", "short"):  # only its codec can tell that a chunk is short
        web.faults = [fault]
        assert_array_equal(data[5], VALUES[5])
    web.faults = [fault] * 1000
    with pytest.raises(dp.DaskprocError, match=name) as failure:
        data[6].compute()
    told = "".join(traceback.format_exception(failure.value))
    assert SECRET not in told + json.dumps(data.history) + repr(data)


def test_a_file_that_changes_or_is_missing(web, folder):
    shutil.copy(folder / "plain.h5", folder / "changing.h5")
    data = dp.open(f"{web.url}/changing.h5")
    shutil.copy(folder / "a.h5", folder / "changing.h5")
    with pytest.raises(dp.DaskprocError, match=r"changed|truncated"):
        data[0].compute()
    done = cli_here("info", f"{web.url}/none.h5?key={SECRET}")
    assert "none.h5 does not exist" in done.stderr
    assert SECRET not in done.stderr


def test_records_on_the_web_and_other_processes(web):
    records = dp.read_records(f"{web.url}/train")
    assert_array_equal(records.batch([23, 0, 5])["a"], VALUES[[23, 0, 5]])
    assert (records.verify(), records.history[-1]["step"]) == ([], "write_records")
    with dask.config.set(scheduler="processes", num_workers=1):
        assert dp.open(f"{web.url}/a.h5").max().compute(scheduler="processes") == VALUES.max()


@pytest.mark.parametrize("name", ["a.nxs", "a.nc", "a.tif", "a.zarr", "a.ome.zarr", "tiffs/"])
def test_saving_to_s3(s3, tmp_path, name):
    url = f"s3://bucket/out/{name}"
    with dask.config.set({"temporary-directory": tmp_path}):
        assert dp.save(VALUES[:3], url, **s3) == url
        data = dp.open(url, **s3)
        assert_array_equal(data, VALUES[:3])
        with pytest.raises(FileExistsError):
            dp.save(VALUES[:2], url, **s3)
        with pytest.raises(FileExistsError, match="input"):
            dp.save(data + 1, url, overwrite=True, **s3)
        if name.endswith(("zarr", "/")):
            with pytest.raises(FileExistsError, match="never replaced"):
                dp.save(VALUES[:2], url, overwrite=True, **s3)
        else:
            assert len(dp.open(dp.save(VALUES[:2], url, overwrite=True, **s3))) == 2
    assert not list(tmp_path.iterdir())


def test_s3_keeps_what_is_not_ours_and_gets_no_secret(s3, folder, tmp_path):
    import s3fs

    s3fs.S3FileSystem(**s3["storage_options"]).put_file(folder / "a.h5", "bucket/theirs.h5")
    with pytest.raises(FileExistsError, match="did not save it"):
        dp.save(VALUES, "s3://bucket/theirs.h5", overwrite=True, **s3)
    data = dp.open("s3://bucket/theirs.h5", **s3)[:4]
    assert SECRET.encode() not in dp.save(data, tmp_path / "a.nxs").read_bytes()
    records = dp.write_records("s3://bucket/set/train", {"a": data}, shards=2, **s3)
    assert_array_equal(records.batch(range(4))["a"], VALUES[:4])
    assert dp.read_records("s3://bucket/set/train1", **s3).verify() == []
    with pytest.raises(FileExistsError):
        dp.write_records("s3://bucket/set/train", {"a": data}, mode="overwrite", **s3)


def test_a_zipped_zarr_store(folder, tmp_path):
    for inner in (("a.zarr",), (".", "a.zarr")):
        path = shutil.make_archive(tmp_path / str(len(inner)), "zip", folder / inner[0], *inner[1:])
        assert_array_equal(dp.open(path)[3], VALUES[3])


def test_parquet_on_s3(s3):
    url = "s3://bucket/train.parquet"
    dp.write_records(url, {"image": VALUES[:3]}, shards=2, **s3)
    assert np.array_equal(dp.read_records(url, **s3).batch([2, 0])["image"], VALUES[[2, 0]])
    with pytest.raises(dp.DaskprocError, match="never replaced"):
        dp.write_records(url, {"image": VALUES[:3]}, mode="overwrite", **s3)
