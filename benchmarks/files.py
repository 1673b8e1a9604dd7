"""Reading HDF5 layouts on two threads, against `da.from_array` on an h5py dataset.

    python -m benchmarks.files [--size MIB] [--folder DIR] [LAYOUT ...]

Files that are already in DIR are used again.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import h5py
import hdf5plugin
import numpy as np

import daskproc as dp
from benchmarks.harness import hardware, print_row, race

FRAME = (600, 850)
FRAMES = {"chunks": (1, *FRAME)}
GZIP = {"compression": "gzip", "shuffle": True}
LAYOUTS: dict[str, dict[str, Any]] = {
    "contiguous": {},
    "chunked": FRAMES,
    "tiles": {"chunks": (16, 64, 64)},
    "rows": {"chunks": (1, 1, FRAME[1])},
    "gzip": {**FRAMES, "compression": "gzip"},
    "gzip-shuffle": {**FRAMES, **GZIP},
    "gzip-shuffle-float32": {**FRAMES, **GZIP, "dtype": "float32"},
    "gzip-shuffle-auto": {"chunks": True, **GZIP},
    "gzip-shuffle-rows": {"chunks": (1, 1, FRAME[1]), **GZIP},
    "bitshuffle-lz4": {**FRAMES, **hdf5plugin.Bitshuffle()},
    "blosc": {**FRAMES, **hdf5plugin.Blosc()},
    "zstd": {**FRAMES, **hdf5plugin.Zstd()},
    "checksum": {**FRAMES, "fletcher32": True},
    "lzf": {**FRAMES, "compression": "lzf"},
    "lz4": {**FRAMES, **hdf5plugin.LZ4()},
    "blosc2": {**FRAMES, **hdf5plugin.Blosc2()},  # read by h5py on both sides
}


def write(path: Path, mebibytes: int, storage: dict[str, Any]) -> None:
    """Poisson counts under a beam that fades towards its edges."""
    storage = {"dtype": "uint16", **storage}
    count = (mebibytes << 20) // (FRAME[0] * FRAME[1] * np.dtype(storage["dtype"]).itemsize)
    y, x = (np.linspace(-1, 1, side) for side in FRAME)
    block = np.random.default_rng(0).poisson(3000 * np.exp(-(y[:, None] ** 2) - x**2), (16, *FRAME))
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("data", (count, *FRAME), **storage)
        for start in range(0, count, len(block)):
            dataset[start : start + len(block)] = block[: count - start].astype(dataset.dtype)


def corners(array: da.Array) -> Any:
    """Read every chunk, and keep next to nothing."""
    return array.map_blocks(lambda block: block[:1, :1, :1].copy(), chunks=(1, 1, 1)).compute()


def measure(path: Path) -> list[str]:
    started = time.perf_counter()
    data = dp.open(path)
    opening = time.perf_counter() - started
    chunks, mebibytes = data.array.chunks, data.array.nbytes / 2**20
    with h5py.File(path) as file:
        theirs = da.from_array(file["data"], chunks)
        assert np.array_equal(data[-20:].compute(), file["data"][-20:])
        best = race({"h5py": lambda: corners(theirs), "ours": lambda: corners(data.array)}, 4)
    rates = [f"{mebibytes / best[name]:.0f}" for name in ("h5py", "ours")]
    return [*rates, f"{best['h5py'] / best['ours']:.1f}x", f"{opening * 1000:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layouts", nargs="*", default=list(LAYOUTS), metavar="LAYOUT")
    parser.add_argument("--size", type=int, default=512, metavar="MIB")
    parser.add_argument("--folder", type=Path)
    arguments = parser.parse_args()
    print(hardware())
    print_row(["Layout", "from_array, MiB/s", "dp.open, MiB/s", "Ratio", "Opening, ms"], True)
    with tempfile.TemporaryDirectory() as scratch, dask.config.set(num_workers=2):
        for name in arguments.layouts:
            path = Path(arguments.folder or scratch, f"{name}-{arguments.size}.h5")
            if not path.exists():
                write(path, arguments.size, LAYOUTS[name])
            print_row([name, *measure(path)])
            if not arguments.folder:
                path.unlink()


if __name__ == "__main__":
    main()
