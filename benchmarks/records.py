"""Writing and reading records beside real MindSpore, which needs `make mindspore`.

Contenders take turns, and each keeps its best time. MindSpore runs in a process of its own, at the
better of two settings, and is not charged for starting or for a flush to the disk.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import daskproc as dp
from benchmarks.harness import hardware, print_row

MINDSPORE = Path(__file__).parent.parent / ".venv-mindspore/bin/python"
Timed = Callable[[Path], float]


def timed(action: Callable[[Path], object]) -> Timed:
    def run(path: Path) -> float:
        started = time.perf_counter()
        action(path)
        return time.perf_counter() - started

    return run


def ask(peer: subprocess.Popen[str], *request: object) -> float:
    print(json.dumps(request, default=str), file=peer.stdin, flush=True)
    return float(peer.stdout.readline())


def plain_write(path: Path, values: np.ndarray) -> None:
    with path.open("wb", buffering=0) as file:
        for image in values:
            file.write(image)
        os.fsync(file.fileno())


def by_writer(path: Path, values: np.ndarray) -> None:
    with dp.records.Writer(path, {"image": ("float32", values.shape[1:]), "label": int}) as writer:
        writer.write({"image": image, "label": number} for number, image in enumerate(values))


def race_writes(
    peer: subprocess.Popen[str], place: Path, values: np.ndarray, repeats: int
) -> dict[str, float]:
    fields = {"image": values, "label": np.arange(len(values))}
    with tempfile.TemporaryDirectory(dir=place) as folder:
        saved, out = Path(folder, "values.npy"), Path(folder, "out")
        np.save(saved, values)
        os.sync()
        batches = [max(1, size // values[0].nbytes) for size in (4 << 20, 64 << 20)]
        contenders: list[tuple[str, Timed]] = [
            ("Writer", timed(lambda path: by_writer(path, values))),
            ("write_records", timed(lambda path: dp.write_records(path, fields))),
            *(("MindSpore", lambda path, n=n: ask(peer, "write", path, saved, n)) for n in batches),
            ("plain", timed(lambda path: plain_write(path, values))),
        ]
        best: dict[str, float] = {}
        for _ in range(repeats):
            for name, contender in contenders:
                out.mkdir()
                seconds = contender(out / "x")
                if name not in best and name != "plain":
                    for record in dp.read_records(out / "x"):
                        assert np.array_equal(record["image"], values[record["label"]])
                best[name] = min(seconds, best.get(name, seconds))
                shutil.rmtree(out)
    return best


def race_reads(
    peer: subprocess.Popen[str], place: Path, values: np.ndarray, repeats: int
) -> dict[str, float]:
    def read(path: Path) -> None:
        labels[:] = [row["label"] for row in dp.read_records(path).sample(dp.samplers.Random())]

    labels: list[int] = []
    with tempfile.TemporaryDirectory(dir=place) as folder:
        by_writer(path := Path(folder, "x"), values)
        runs = [
            (timed(read)(path), *(ask(peer, "read", path, workers) for workers in (1, 2)))
            for _ in range(repeats)
        ]
    assert sorted(labels) == list(range(len(values)))
    ours, *theirs = np.min(runs, axis=0)
    return {"Records.sample": ours, "MindSpore": min(theirs)}


def report(job: str, best: dict[str, float], amount: float, unit: str) -> None:
    peer, plain = best.pop("MindSpore"), best.pop("plain", None)
    for name, seconds in best.items():
        rates = [f"{amount / time:.0f} {unit}" for time in (seconds, peer)]
        of_plain = f"{plain / seconds:.0%}" if plain and unit == "MB/s" else ""
        print_row([job, name, *rates, f"{peer / seconds:.1f}x", of_plain])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--disk", type=Path, default=Path(tempfile.gettempdir()))
    parser.add_argument("--ram-disk", type=Path, default=Path("/dev/shm"))
    parser.add_argument("--frames", type=int, default=400, help="how many of 1 MiB")
    parser.add_argument("--records", type=int, default=50_000, help="how many of 1 kB")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    frames = rng.random((options.frames, 512, 512), np.float32)
    small = rng.random((options.records, 250), np.float32)
    print(f"{hardware()}\n")
    print_row(["Job", "Through", "daskproc", "MindSpore", "Ratio", "Of a plain write"], header=True)
    command = [MINDSPORE, Path(__file__).with_name("records_peer.py")]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:
        for name, place in (("RAM disk", options.ram_disk), ("disk", options.disk)):
            best = race_writes(peer, place, frames, options.repeats)
            report(f"Writing 1 MiB frames, {name}", best, frames.nbytes / 1e6, "MB/s")
        for job, race in (("Writing", race_writes), ("Shuffled reading of", race_reads)):
            best = race(peer, options.disk, small, options.repeats)
            report(f"{job} 1 kB records", best, len(small) / 1e3, "k/s")


if __name__ == "__main__":
    main()
