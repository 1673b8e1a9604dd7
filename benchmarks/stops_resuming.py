"""Jobs that are stopped at a seeded step and then resumed, in every format, on a disk and on S3.

    python -m benchmarks.stops_resuming [--trials N] [--seed N] [--share-on-s3 FRACTION]

A trial is equal if the stopped job's output does not open or is complete, and if the same call,
perhaps with another budget and scheduler, then gives the values and labels of an unbroken run and
leaves nothing else behind. The store is moto's, on this machine. Each run is a forked process.
"""

from __future__ import annotations

import argparse
import itertools
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

import dask
import fsspec
import h5py
import numpy as np

import daskproc as dp
from benchmarks.faults_saving import at_each_step, forked, strike

FRAMES = 24
ARRAYS = ("out.nxs", "out.zarr", "out.ome.zarr", "out.nc", "out.tif", "out/", "out.uvh5")
RECORDS = ("out.mindrecord", "out.parquet")
# This job changes pattern through scratch, and needs the limits of all values before it writes.
STAGED = "stages.zarr"
NAMES = (*ARRAYS, *RECORDS, STAGED)
STOPS = ("SIGKILL", "SIGTERM", "SIGINT", "write error")
FIRST_SETTINGS = {"scheduler": "synchronous", "daskproc.memory": "5MB"}
LATER_SETTINGS = (
    FIRST_SETTINGS,
    {"scheduler": "threads", "num_workers": 2, "daskproc.memory": "12MB"},
    {"scheduler": "threads", "num_workers": 3, "daskproc.memory": "1GB"},
)


class Trial(NamedTuple):
    inputs: Path  # a folder, which also takes the log of the frames that were worked on
    folder: str  # of the output: a path or a URL
    name: str
    storage_options: dict[str, Any] | None

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.name}"

    @property
    def log(self) -> Path:
        return self.inputs / "frames.log"


def write_inputs(folder: Path) -> None:
    values = np.random.default_rng(0).integers(0, 4000, (FRAMES, 256, 256), "u2")
    np.save(folder / "scan.npy", values)
    shape = (FRAMES * 2, 4096, 4)
    with h5py.File(folder / "night.uvh5", "w") as file:
        file["Header/time_array"] = np.repeat(np.arange(FRAMES, dtype=float), 2)
        file["Header/ant_1_array"], file["Header/ant_2_array"] = [0, 0] * FRAMES, [1, 2] * FRAMES
        file["Header/freq_array"] = np.arange(shape[1]) + 1e8
        file["Header/polarization_array"] = [-5, -6, -7, -8]
        file["Data/visdata"] = values.ravel()[: np.prod(shape)].reshape(shape).astype("c8")
        file["Data/flags"], file["Data/nsamples"] = np.zeros(shape, bool), np.ones(shape, "f4")


def doubled(frame: Any, log: str, frame_numbers: Any) -> Any:
    with open(log, "a") as file:
        print(int(frame_numbers), file=file)
    return frame * 2


def write(trial: Trial) -> None:
    is_radio = trial.name.endswith(".uvh5")
    like = trial.inputs / "night.uvh5" if is_radio else None
    data = dp.open(like or trial.inputs / "scan.npy")
    data = data if is_radio else data.astype("f4").rename({data.dims[0]: "time"})
    made = data.frames(dp.Pattern(data.dims[1:]), "single").map(
        doubled, log=str(trial.log), frame_numbers=True, dtype=data.dtype, shape=data.shape[1:]
    )
    options = {"storage_options": trial.storage_options}
    if trial.name in RECORDS:
        fields = {"image": made.frames("projection")}
        with dask.config.set({"daskproc.memory": "40MB"}):  # a task is a shard, whatever the budget
            dp.write_records(trial.path, fields, shards=6, mode="resume", **options)
    elif trial.name == STAGED:
        sorted_columns = made.frames("sinogram").map(np.sort, axis=1)
        dp.save(dp.rescale(sorted_columns), trial.path, resume=True, **options)
    else:
        levels = 2 if trial.name.endswith(".ome.zarr") else None
        dp.save(made, trial.path, like=like, levels=levels, resume=True, **options)


def contents(trial: Trial) -> Any:
    options = {"storage_options": trial.storage_options}
    if trial.name in RECORDS:
        records = dp.read_records(trial.path, **options)
        return records.verify(), records.batch(slice(None))["image"].tobytes()
    data = dp.open(trial.path, **options)
    coords = {name: values.tolist() for name, values in data.coords.items()}
    return data.dims, data.dtype, coords, np.ma.filled(data.compute(), 0).tobytes()


def at_each_use_of_storage(trial: Trial, action: Callable[[], None]) -> None:
    if trial.storage_options is None:
        at_each_step(trial.folder, action)
        return
    from s3fs import S3FileSystem

    request = S3FileSystem._call_s3

    async def preceded(*arguments: Any, **options: Any) -> Any:
        action()
        return await request(*arguments, **options)

    S3FileSystem._call_s3 = preceded


def stopped_run(trial: Trial, stop: str, step: int) -> int:
    steps = itertools.count()

    def action() -> None:
        if (number := next(steps)) >= step and stop == "write error":
            if trial.storage_options:
                raise PermissionError("the token has expired")
            strike(stop)  # a full disk stays full
        elif number == step and stop == "SIGINT":
            os.kill(os.getpid(), signal.SIGINT)
        elif number == step:
            strike(stop)

    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    at_each_use_of_storage(trial, action)
    with dask.config.set(FIRST_SETTINGS), suppress(dp.DaskprocError, OSError, KeyboardInterrupt):
        write(trial)
    return 0


def resumed_run(trial: Trial, settings: dict[str, Any], wanted: Any) -> int:
    with suppress(dp.DaskprocError):
        assert contents(trial) == wanted, "the stopped job shows partial work"
    with dask.config.set(settings):
        write(trial)
    assert contents(trial) == wanted, "the result differs from an unbroken run's"
    system, folder = fsspec.url_to_fs(trial.folder, **trial.storage_options or {})
    system.invalidate_cache()
    hidden = [name for name in system.find(folder, withdirs=True) if "/.daskproc" in name]
    assert not hidden, f"{hidden} are left behind"
    return 0


def step_count(trial: Trial) -> int:
    def count() -> int:
        steps = itertools.count()
        at_each_use_of_storage(trial, lambda: next(steps) and None)
        with dask.config.set(FIRST_SETTINGS):
            write(trial)
        (trial.inputs / "count").write_text(str(next(steps)))
        return 0

    assert forked(count) == 0
    return int((trial.inputs / "count").read_text())


def frames_in(log: Path) -> set[str]:
    """The frames that a run has worked on. The log is then empty for the next."""
    frames = set(log.read_text().split()) if log.exists() else set()
    log.unlink(missing_ok=True)
    return frames


@contextmanager
def mock_store() -> Iterator[dict[str, Any]]:
    """The options for an S3 mock with an empty bucket named "bucket"."""
    import s3fs  # noqa: F401  (so that no run has to)

    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    options = {"endpoint_url": f"http://127.0.0.1:{port}", "key": "made", "secret": "up"}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while not _is_listening(port):
                assert server.poll() is None, "moto's server did not start"
                time.sleep(0.2)
            assert forked(lambda: fsspec.filesystem("s3", **options).mkdir("bucket") or 0) == 0
            yield options
        finally:
            server.kill()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def run(trials: int, seed: int, share_on_s3: float) -> dict[tuple[str, str], Counter[str]]:
    """For each storage and format: the trials, those that were equal, and frames done twice."""
    chance = random.Random(seed)
    counts: dict[tuple[str, str], Counter[str]] = {}
    steps: dict[tuple[str, str], int] = {}
    warnings.simplefilter("error", dp.DaskprocWarning)  # no trial has a reason to start again
    store = mock_store() if share_on_s3 else nullcontext()
    with tempfile.TemporaryDirectory() as name, store as options:
        root = Path(os.path.realpath(name))
        dask.config.set({"temporary-directory": name, "scheduler": "synchronous"})
        write_inputs(root)
        wanted = {}
        for output in NAMES:
            unbroken = Trial(root, f"{root}/unbroken", output, None)
            write(unbroken)
            wanted[output] = contents(unbroken)
        for number, output in zip(range(trials), itertools.cycle(NAMES)):
            key = ("S3" if number < trials * share_on_s3 else "disk"), output
            where = ("s3://bucket", options) if key[0] == "S3" else (root, None)
            trial = Trial(root, f"{where[0]}/trial-{number}", output, where[1])
            if key not in steps:
                steps[key] = step_count(trial._replace(folder=f"{trial.folder}-counted"))
            stop, step = chance.choice(STOPS), chance.randrange(steps[key])
            settings = chance.choice(LATER_SETTINGS)
            frames_in(trial.log)
            forked(lambda: stopped_run(trial, stop, step))  # noqa: B023  (called at once)
            before = frames_in(trial.log)
            code = forked(lambda: resumed_run(trial, settings, wanted[output]))  # noqa: B023
            if code:
                print(f"{trial.path} ended with {code}, after {stop} at step {step}; {settings}")
            twice = len(before & frames_in(trial.log))
            counts.setdefault(key, Counter()).update(
                tried=1, equal=code == 0, before=len(before), twice=twice
            )
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=320)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--share-on-s3", type=float, default=0.25)
    options = parser.parse_args()
    counts = run(options.trials, options.seed, options.share_on_s3)
    counts["All", ""] = total = sum(counts.values(), Counter())
    print("| Storage | Output | Tried | Equal | Done when stopped | Done twice |")
    print("|---|---|---|---|---|---|")
    for (storage, name), found in counts.items():
        shares = (f"{found[key] / found['tried'] / FRAMES:.0%}" for key in ("before", "twice"))
        print(
            f"| {storage} | {name} | {found['tried']} | {found['equal']} | {' | '.join(shares)} |"
        )
    sys.exit(total["tried"] != total["equal"])


if __name__ == "__main__":
    main()
