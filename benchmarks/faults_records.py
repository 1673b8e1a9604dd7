"""Seeded kills, write errors and damage to records, and how many of each were survived.

A fault in a write is survived if the path then opens as the old or the new records, the writer
ended in the right way, and the next run succeeds and leaves nothing else behind. Damage is survived
if no way of reading gives a wrong value, and `verify` objects.
"""

from __future__ import annotations

import argparse
import errno
import gc
import itertools
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

import dask
import dask.array as da
import numpy as np

import daskproc as dp
from benchmarks.harness import print_row

OLD, NEW = list(range(7)), list(range(10, 16))
PACKAGE = str(Path(dp.__file__).parent)
WRITING_CALLS = {"mkdir", "rename", "replace", "pwritev", "fsync", "write", "unlink", "flock"}
Hook = Callable[[FrameType, str, Any], None]


def fields(numbers: list[int]) -> dict[str, Any]:
    label = np.array(numbers)
    return {"image": label[:, None] + np.arange(1500.0), "label": label, "pair": label[:, None] * 2}


@dataclass(frozen=True)
class Change:
    """A write of `NEW`, to a path that has `OLD` in `old_shards` shards, or nothing."""

    by_writer: bool
    mode: str
    old_shards: int
    shards: int | None

    @classmethod
    def drawn(cls, rng: random.Random) -> Change:
        mode = rng.choice(["create", "overwrite", "append"])
        old_shards = 0 if mode == "create" else rng.choice([1, 3])
        return cls(rng.random() < 0.5, mode, old_shards, rng.choice([None, 2]))

    @property
    def old(self) -> list[int]:
        return OLD if self.old_shards else []

    @property
    def new(self) -> list[int]:
        return OLD + NEW if self.mode == "append" else NEW

    def prepare(self, path: Path) -> None:
        shutil.rmtree(path.parent, ignore_errors=True)
        path.parent.mkdir()
        if self.old_shards:
            dp.write_records(path, fields(OLD), shards=self.old_shards)

    def write(self, path: Path, mode: str | None = None) -> None:
        given, mode = fields(NEW), mode or self.mode
        if self.by_writer:
            with dp.records.Writer(path, shards=self.shards, mode=mode) as writer:
                writer.write({n: column[i] for n, column in given.items()} for i in range(len(NEW)))
        else:
            given["image"] = da.from_array(given["image"], (3, -1))
            dp.write_records(path, given, shards=self.shards, mode=mode)

    def recover(self, path: Path) -> None:
        if labels(path) == self.old:
            can_resume = any(path.parent.glob(".*/job-*/job.json"))
            self.write(path, "resume" if can_resume else None)
        else:
            with suppress(FileExistsError):  # even a run that is refused clears up
                self.write(path, "create")
        assert labels(path) == self.new
        expected = [file.name + end for file in dp.read_records(path).files for end in ("", ".db")]
        assert sorted(os.listdir(path.parent)) == sorted(expected)


def labels(path: Path) -> list[int]:
    try:
        records = dp.read_records(path)
    except FileNotFoundError as error:
        if "no records" not in str(error):
            raise
        return []
    found = records.batch(slice(None))
    np.testing.assert_equal(found, fields(found["label"].tolist()))
    assert records.verify() == []
    return list(found["label"].tolist())


def at_step(step: int, is_counted: Callable[[str, Any], bool], act: Callable[[], None]) -> Hook:
    """Make a profile function that calls `act` at one counted event in daskproc's code or in
    pathlib.
    """
    steps = itertools.count()

    def hook(frame: FrameType, event: str, argument: Any) -> None:
        file = frame.f_code.co_filename
        is_in_package = file.startswith(PACKAGE) or (event[0] == "c" and "pathlib" in file)
        if is_in_package and is_counted(event, argument) and next(steps) == step:
            act()

    hook.steps = steps  # type: ignore[attr-defined]
    return hook


def near_a_write(event: str, call: Any) -> bool:
    return event.startswith("c_") and call.__name__ in WRITING_CALLS


def before_a_write(event: str, call: Any) -> bool:
    return event == "c_call" and call.__name__ in WRITING_CALLS


def anywhere(event: str, _: Any) -> bool:
    return event in ("call", "c_return")


def in_child(action: Callable[[], None]) -> int:
    if not (child := os.fork()):
        try:
            action()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def fail_to_write(kind: str, path: Path, rng: random.Random) -> None:
    def refuse() -> None:
        raise OSError(code, os.strerror(code))

    change, code = Change.drawn(rng), rng.choice([errno.ENOSPC, errno.EIO, errno.EDQUOT])
    size_limit = rng.randrange(150_000) if kind == "write error" and rng.random() < 0.3 else None
    is_counted = rng.choice([near_a_write, near_a_write, anywhere])
    expected: type[BaseException] = KeyboardInterrupt
    act: Callable[[], None] = lambda: signal.raise_signal(signal.Signals[kind])  # noqa: E731
    if kind == "write error":
        is_counted, act, expected = before_a_write, refuse, dp.DaskprocError

    def write(hook: Hook | None) -> None:
        sys.setprofile(hook)
        try:
            change.write(path)
        finally:
            sys.setprofile(None)

    change.prepare(path)
    write(counter := at_step(-1, is_counted, act))
    step = int(rng.random() * next(counter.steps))  # type: ignore[attr-defined]
    change.prepare(path)

    def attempt() -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        if size_limit is not None:
            resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, limits[1]))
        with suppress(expected):
            write(at_step(step, is_counted, act) if size_limit is None else None)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        gc.collect()
        change.recover(path)  # in the same process, which must not still hold the lock

    status = in_child(attempt)
    if kind == "SIGKILL" and status == -signal.SIGKILL:
        change.recover(path)
    else:
        assert status == 0, (change, step)


def flip_a_bit(path: Path, rng: random.Random) -> None:
    file = rng.choice(dp.read_records(path).files)
    data = np.fromfile(file, np.uint8)
    # Most of a small shard is unused or image, so aim often at the header and at the file's end.
    used = np.flatnonzero(data)
    at = rng.choice(rng.choice([range(len(data)), used, used[:1200], used[-150:]]))
    data[at] ^= 1 << rng.randrange(8)
    data.tofile(file)


def lose_a_shard(path: Path, rng: random.Random) -> None:
    file = rng.choice(dp.read_records(path).files)
    if rng.random() < 0.5:
        file.unlink()
    else:
        os.truncate(file, rng.randrange(file.stat().st_size - 1))


def mix_exports(path: Path, rng: random.Random) -> None:
    other = dp.write_records(path.parent / "other" / path.name, fields(OLD[::-1]), shards=3)
    for file in rng.sample(other.files, rng.choice([1, 2])):
        for end in rng.choice([[""], ["", ".db"]]):
            shutil.copy(f"{file}{end}", path.parent)


DAMAGE = {"flipped bit": flip_a_bit, "lost or cut shard": lose_a_shard, "mixed": mix_exports}
READS: list[Callable[[Any], Any]] = [
    lambda records: {n: [row[n] for row in records] for n in records.schema},
    lambda records: {n: [records[i][n] for i in range(len(records))] for n in records.schema},
    lambda records: next(records.batches(100)),
    lambda records: {n: records.array(n).compute() for n in records.schema},
]


def damage(kind: str, path: Path, rng: random.Random) -> None:
    Change(False, "create", 3, None).prepare(path)
    DAMAGE[kind](path, rng)
    for read in READS:
        with suppress(dp.DaskprocError):
            np.testing.assert_equal(read(dp.read_records(path)), fields(OLD))
    with suppress(dp.DaskprocError):
        assert dp.read_records(path).verify()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=50, help="how many of each kind")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    dask.config.set(scheduler="sync")  # forking needs a process without threads
    print_row(["Fault", "Tried", "Survived"], header=True)
    lost = 0
    with tempfile.TemporaryDirectory() as folder:
        for kind in ("SIGKILL", "SIGINT", "write error", *DAMAGE):
            trial, survived = damage if kind in DAMAGE else fail_to_write, 0
            for number in range(options.rounds):
                gc.freeze()  # otherwise each child would copy all memory to collect its garbage
                try:
                    rng = random.Random(f"{options.seed} {kind} {number}")
                    trial(kind, Path(folder, "out/x"), rng)
                    survived += 1
                except Exception:
                    print(f"{kind} {number}:\n{traceback.format_exc()}", file=sys.stderr)
            print_row([kind, options.rounds, survived])
            lost += options.rounds - survived
    sys.exit(lost > 0)


if __name__ == "__main__":
    main()
