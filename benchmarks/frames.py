"""Percentiles of each frame and each sinogram of an HDF5 file, and the first steps on a scan.

python -m benchmarks.frames [--shape 256,1024,2048] [--folder DIR] [percentiles] [steps]
"""

from __future__ import annotations

import argparse
import math
import tempfile
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import h5py
import numpy as np
from dask.utils import format_bytes
from scipy import ndimage

import daskproc as dp
from benchmarks.harness import hardware, print_row, race

QUARTILES = [0, 25, 50, 75, 100]
CORES = {"projection": (1, 2), "sinogram": (0, 2)}
BUDGET = "512MiB"
REFERENCES, THRESHOLD = 20, 1000


def write_counts(path: Path, shape: tuple[int, ...]) -> None:
    """Noisy uint16 counts that vary across the detector and drift, a frame to a chunk."""
    rng = np.random.default_rng(0)
    beam = 30000 * np.outer(*(np.exp(-(np.linspace(-1, 1, n) ** 2) / 2) for n in shape[1:]))
    noise = rng.normal(0, 170, 2 * beam.size).astype(np.float32)
    with h5py.File(path, "w") as file:
        images = file.create_dataset("data", shape, np.uint16, chunks=(1, *shape[1:]))
        for number, start in enumerate(rng.integers(beam.size, size=shape[0])):
            frame = beam * (1 - 0.2 * number / shape[0])
            images[number] = frame + noise[start : start + beam.size].reshape(beam.shape)


def by_dask(path: Path, job: Callable[[da.Array], da.Array]) -> np.ndarray:
    with h5py.File(path) as file:
        return job(da.from_array(file["data"], ("auto", -1, -1))).compute()


def dask_quartiles(array: da.Array, core: tuple[int, ...]) -> da.Array:
    array = array.rechunk([-1 if axis in core else "auto" for axis in range(3)])
    (along,) = (sizes for axis, sizes in enumerate(array.chunks) if axis not in core)
    quartiles = partial(np.percentile, q=QUARTILES, axis=core, method="lower")
    layout = {"drop_axis": core, "new_axis": 0, "chunks": ((5,), along)}
    return array.map_blocks(quartiles, meta=np.empty((0, 0), array.dtype), **layout)


def our_quartiles(path: Path, pattern: str) -> np.ndarray:
    return dp.open(path).frames(pattern).percentile(QUARTILES, method="lower").compute()


def dask_attenuation(array: da.Array) -> da.Array:
    flat = da.median(array[:REFERENCES], 0).astype(np.float32)
    dark = da.median(array[-REFERENCES:] // 256, 0).astype(np.float32)
    return -da.log(da.maximum((array - dark) / (flat - dark), 1e-6)).min((1, 2))


def our_attenuation(path: Path) -> np.ndarray:
    data = dp.open(path)
    darks = dp.from_array(data[-REFERENCES:].array // 256)
    clean = dp.tomo.normalize(dp.tomo.Scan(data, data[:REFERENCES], darks), minus_log=True)
    return clean.frames("projection").array.max((1, 2)).compute()


def dask_despeckled(array: da.Array) -> da.Array:
    def despeckle(block: np.ndarray) -> np.ndarray:
        medians = ndimage.median_filter(block, (3, 1, 1), mode="mirror")
        return np.where(block.astype(np.int32) - medians > THRESHOLD, medians, block)

    return array.map_overlap(despeckle, {0: 1}, "none", dtype=array.dtype).max((1, 2))


def our_despeckled(path: Path) -> np.ndarray:
    cleaned = dp.tomo.remove_zingers(dp.open(path), THRESHOLD)
    return cleaned.frames("projection").array.max((1, 2)).compute()


def result_and_peak(job: Callable[[], np.ndarray]) -> tuple[np.ndarray, str]:
    """What `job` gives, and the most that its arrays and other objects held at once."""
    tracemalloc.start()
    try:
        return job(), format_bytes(tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()


def compare(name: str, ours: Callable[[], np.ndarray], theirs: Callable[[], np.ndarray]) -> None:
    ours()  # loads the kernels
    (found, our_peak), (expected, their_peak) = map(result_and_peak, (ours, theirs))
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    times = race({"ours": ours, "theirs": theirs}, repeats=3)
    ratio = f"{times['theirs'] / times['ours']:.1f}x"
    print_row(
        [
            name,
            f"{times['ours']:.2f} s, {our_peak}",
            f"{times['theirs']:.2f} s, {their_peak}",
            ratio,
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=["percentiles", "steps"])
    parser.add_argument("--shape", default="256,1024,2048")
    parser.add_argument("--folder", help="where the input is written")
    options = parser.parse_args()
    shape = tuple(map(int, options.shape.split(",")))
    with (
        tempfile.TemporaryDirectory(dir=options.folder) as folder,
        dask.config.set({"daskproc.memory": BUDGET, "num_workers": 2}),
    ):
        path = Path(folder, "counts.h5")
        write_counts(path, shape)
        size = format_bytes(2 * math.prod(shape))
        print(f"{hardware()}\n{shape} uint16, {size}; 2 threads; budget {BUDGET}\n")
        print_row(["Job", "daskproc", "Dask and NumPy", "Ratio"], header=True)
        if "percentiles" in options.jobs:
            for pattern, core in CORES.items():
                theirs = partial(by_dask, path, partial(dask_quartiles, core=core))
                compare(
                    f"Quartiles of each {pattern}", partial(our_quartiles, path, pattern), theirs
                )
        if "steps" in options.jobs:
            for name, ours, job in [
                ("`normalize`, with minus log", our_attenuation, dask_attenuation),
                ("`remove_zingers`", our_despeckled, dask_despeckled),
            ]:
                compare(name, partial(ours, path), partial(by_dask, path, job))


if __name__ == "__main__":
    main()
