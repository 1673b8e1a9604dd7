"""Shards whose tasks read their own frames have the same bytes as those made from pieces."""

import pickle

import dask
import h5py
import numpy as np
import pytest

import daskproc as dp
from daskproc.export import direct
from daskproc.export.job import frame_fields
from daskproc.tomo.phantom import write_phantom


def export(path, frames, sampler):
    """The files, whether they went through pieces, and the images."""
    with dask.config.set(num_workers=2):
        fields = frame_fields(frames, "auto")
        job = dp.write_records(path, fields, sampler=sampler, shards=2, compute=False)
    records = pickle.loads(pickle.dumps(job)).compute()  # noqa: S301
    has_pieces = any("put-aside" in str(key) for key in job.dask)
    return [file.read_bytes() for file in records.files], has_pieces, records.array("image")


@pytest.mark.parametrize(
    ("pattern", "chunks", "sampler", "is_direct"),
    [
        ("projection", None, [7, 0, 29, 3], True),
        ("projection", (1, 4, 16), [7, 0, 29, 3], True),
        ("sinogram", (30, 1, 16), [5, 0, 2], True),
        ("spectrum", (1, 1, 16), [200, 9, 8], True),
        ("projection", (1, 8, 16), [7, 0, 7, 7], False),
        ("projection", (2, 8, 16), [7, 0, 29, 3], False),
        ("sinogram", (1, 8, 16), [5, 0, 2], False),
        ("sinogram", None, [5, 0, 2], False),
    ],
)
def test_both_ways_agree(tmp_path, monkeypatch, pattern, chunks, sampler, is_direct):
    write_phantom(tmp_path / "made.nxs", (30, 8, 16))
    with h5py.File(tmp_path / "made.nxs") as made, h5py.File(tmp_path / "in.h5", "w") as file:
        raw, key = made["entry/data/data"][()], made["entry/data/image_key"][()]
        storage = {"chunks": chunks, "compression": "gzip"} if chunks else {}
        file.create_dataset("exchange/data", data=raw[key == 0], **storage)
        file["exchange/data_white"], file["exchange/data_dark"] = raw[key == 1], raw[key == 2]
    clean = dp.tomo.normalize(dp.tomo.open_scan(tmp_path / "in.h5"), minus_log=True)
    frames = clean.frames(pattern)
    expected, has_pieces, _ = export(tmp_path / "pieces/x", frames, sampler)
    assert has_pieces

    monkeypatch.setattr(direct, "_LEAST_FRAME_BYTES", 0)
    found, has_pieces, images = export(tmp_path / "direct/x", frames, sampler)
    assert has_pieces != is_direct
    assert found == expected
    np.testing.assert_array_equal(images, [frames[number] for number in sampler])


def test_masked_frames_are_refused(tmp_path):
    frames = dp.from_array(np.ma.masked_all((2, 256, 256))).frames("projection")
    with pytest.raises(ValueError, match="masked"):
        dp.write_records(tmp_path / "x", {"image": frames}, shards=2)
