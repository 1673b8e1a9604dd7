"""The main job and a reconstruction, with a place in the middle at which a trial can hold them.

As a script, `job.py ADDRESS TIMEOUT` runs them on that scheduler.
"""

import socket
import sys
import time
from pathlib import Path
from typing import NamedTuple

import dask
import h5py

import daskproc as dp

# The scan is compressed by projection and outgrows this, so sinograms go through scratch.
SHAPE, MEMORY = (48, 128, 256), "8MiB"


def gate(frame):
    """Give the frame back. While the file `hold` exists, say which host has come here, and wait."""
    is_worker = socket.gethostname() in ("n1", "n2")  # the client tries a frame when it plans
    while is_worker and Path("hold").exists():
        Path(f"held-{socket.gethostname()}").touch()
        time.sleep(0.1)
    return frame


def work(scan, out):
    from tests.trials.job import gate  # under its module's name, also in the script

    with dask.config.set({"daskproc.memory": MEMORY}):
        clean = dp.tomo.normalize(dp.tomo.open_scan(scan), minus_log=True)
        clean = clean.frames("sinogram").map(gate, dtype=clean.dtype)
        dp.save(dp.tomo.reconstruct(clean, center=127.5), out / "volume.nxs")
        frames = clean.frames("projection")
        fields = {"image": frames, "quartiles": frames.percentile([0, 25, 50, 75, 100]).T}
        sampler = dp.samplers.Random(seed=0)
        dp.write_records(out / "train.mindrecord", fields, sampler=sampler, shards=4)


def shards(folder):
    found = {path.name: path.read_bytes() for path in folder.glob("train*") if path.suffix != ".db"}
    assert found
    return found


def voxels(path):
    with h5py.File(path) as file:
        return file["entry/data/data"][()].tobytes()


class Contents(NamedTuple):
    names: list  # of all that the job left
    shards: dict
    voxels: bytes


def contents(folder):
    names = sorted(path.name for path in folder.iterdir())
    return Contents(names, shards(folder), voxels(folder / "volume.nxs"))


if __name__ == "__main__":
    try:
        with dp.scheduler(sys.argv[1], timeout=float(sys.argv[2])):
            work("scan.nxs", Path("out"))
    except dp.DaskprocError as error:
        sys.exit(f"error: {error}")
