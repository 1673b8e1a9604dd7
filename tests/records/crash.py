"""Stop a real process at each step of a write, and look at what it leaves.

    python -m tests.records.crash FOLDER

It prints, for each change and fault, what was found after each step: "old", "new" or an error.
It runs on its own because forking needs a process without threads.
"""

import errno
import itertools
import json
import os
import shutil
import signal
import sys
import traceback
from pathlib import Path

import dask
import dask.array as da
import numpy as np

import daskproc as dp

CALLS = ("mkdir", "rename", "replace", "unlink", "rmdir", "pwritev", "fsync")
OLD, NEW = np.arange(6), np.arange(10, 15)


def by_writer(path, values, **options):
    with dp.records.Writer(path, **options) as writer:
        writer.write([{"a": np.full(3000, value)} for value in values])


def by_sink(path, values, **options):
    dp.write_records(
        path, {"a": da.from_array(values[:, None].repeat(3000, 1), (3, -1))}, **options
    )


# How each change is made, the old dataset's shards, the mode, and the new shards.
CHANGES = {
    "create": (by_writer, 0, "create", 2),
    "overwrite": (by_writer, 3, "overwrite", 2),
    "overwrite as one": (by_writer, 2, "overwrite", 1),
    "extend a shard": (by_writer, 2, "append", None),
    "add a shard": (by_sink, 2, "append", 1),
    "export": (by_sink, 1, "overwrite", 2),
}


def arm(step, fault):
    """At that call, die, or find the disk full from then on. A write is stopped halfway."""
    steps = itertools.count()

    def guard(name, call):
        def guarded(*arguments, **options):
            number = next(steps)
            if number == step and name == "pwritev":
                data = b"".join(arguments[1])
                os.pwrite(arguments[0], data[: len(data) // 2], arguments[2])
            if number >= step and fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if number >= step and name not in ("unlink", "rmdir"):
                raise OSError(errno.ENOSPC, "No space left on device")
            return call(*arguments, **options)

        return guarded

    for name in CALLS:
        setattr(os, name, guard(name, getattr(os, name)))
    return steps


def in_child(action):
    child = os.fork()
    if not child:
        status = 2
        try:
            status = action()
        except BaseException:
            traceback.print_exc()
        os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def contents(path):
    try:
        records = dp.read_records(path)
    except FileNotFoundError as error:
        return [] if "no records" in str(error) else str(error)
    return records.verify() or [int(np.unique(record["a"]).item()) for record in records]


def outcomes(folder, change, fault):
    write, old_shards, mode, shards = CHANGES[change]
    old = OLD.tolist() if old_shards else []
    new = (old if mode == "append" else []) + NEW.tolist()
    start, path = folder / "start", folder / "work/x"
    shutil.rmtree(start, ignore_errors=True)
    start.mkdir()
    if old_shards:
        by_writer(start / "x", OLD, shards=old_shards)

    def attempt():
        steps = arm(step, fault)
        try:
            write(path, NEW, mode=mode, shards=shards)
        except dp.DaskprocError:
            return 1
        return int(next(steps) > step)

    for step in itertools.count():
        shutil.rmtree(path.parent, ignore_errors=True)
        shutil.copytree(start, path.parent)
        status = in_child(attempt)
        found = contents(path)
        yield (
            "traceback"
            if status == 2
            else {str(old): "old", str(new): "new"}.get(str(found), found)
        )
        if found == old:
            can_resume = write is by_sink and any(path.parent.glob(".*/job-*/job.json"))
            write(path, NEW, mode="resume" if can_resume else mode, shards=shards)
            assert contents(path) == new
            assert not list(path.parent.glob(".*")), (change, fault, step)
        if status in (0, 2):
            return


if __name__ == "__main__":
    dask.config.set(scheduler="sync")
    os.fsync = lambda descriptor: None  # what a dead process wrote is kept without it
    by_sink(Path(sys.argv[1], "warm"), NEW)
    cases = itertools.product(CHANGES, ("kill", "full disk"))
    print(json.dumps({", ".join(c): list(outcomes(Path(sys.argv[1]), *c)) for c in cases}))
