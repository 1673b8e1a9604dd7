"""The main job, which must give the same bytes on every system.

`main_job.py SCAN FOLDER` runs it, checks it against NumPy, and prints a digest of each result.
"""

import hashlib
import io
import sys
from contextlib import redirect_stdout
from pathlib import Path

import h5py
import numpy as np

import daskproc as dp
from daskproc.cli import daskproc

FLAGS = "--normalize --pattern sinogram --sample random --shards 4 --backend numba --memory 2MiB"


def corrected_by_numpy(scan):
    with h5py.File(scan) as file:
        raw, keys = file["entry/data/data"][()].astype("f4"), file["entry/data/image_key"][()]
    flat, dark = np.median(raw[keys == 1], axis=0), np.median(raw[keys == 2], axis=0)
    return (raw[keys == 0] - dark) / (flat - dark)


def export(scan, out, *flags):
    with redirect_stdout(io.StringIO()):
        arguments = ["export", str(scan), str(out), *FLAGS.split(), *flags]
        daskproc.main(arguments, standalone_mode=False)
    return dp.read_records(out)


def digests(scan, folder):
    """Each output is written, read, and then replaced while its reader is still alive."""
    expected, out = corrected_by_numpy(scan), folder / "train.mindrecord"
    earlier = export(scan, out, "--seed", "1")
    assert not earlier.verify()
    records = export(scan, out, "--mode", "overwrite")
    batch = records.batch(slice(None))
    np.testing.assert_array_equal(batch["image"], expected.swapaxes(0, 1)[batch["frame"]])
    found = {file.name: file.read_bytes() for file in records.files}

    clean = dp.tomo.normalize(dp.tomo.open_scan(scan))
    for name in ("clean.nxs", "clean.zarr", "clean.tif"):
        earlier = dp.open(dp.save(clean[:3], folder / name))
        np.testing.assert_array_equal(earlier, expected[:3])
        values = dp.open(dp.save(clean, folder / name, overwrite=True)).compute()
        np.testing.assert_array_equal(values, expected)
        found[name] = values.tobytes()
    found["what is left"] = " ".join(sorted(path.name for path in folder.iterdir())).encode()
    return [f"{hashlib.sha256(contents).hexdigest()} {name}" for name, contents in found.items()]


if __name__ == "__main__":
    print(*digests(Path(sys.argv[1]), Path(sys.argv[2])), sep="\n")
