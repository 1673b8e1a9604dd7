"""Filters and robust statistics on one thread, beside the fastest library for each.

python -m benchmarks.filters [WORD ...] runs the workloads whose names hold any of the words.
A slow peer is timed on the first rows only.
"""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import bottleneck
import cv2
import dask
import diplib
import numpy as np
from astropy.stats import sigma_clipped_stats
from scipy import ndimage, stats

import daskproc as dp
from benchmarks import ipp
from benchmarks.harness import hardware, print_row, race

FRAME, STACK, DAYS = (1000, 1500), (31, 512, 1024), np.arange(30 * 365) % 365
LARGE_FRAME = (2160, 2560)
DTYPES = ("uint8", "uint16", "float32")


class Peer(NamedTuple):
    run: Callable[..., Any]
    region: Any = ...  # of the data, if the peer is too slow for all of it
    agreed: Any = ...  # the region of the results in which both treat the edges alike


class Workload(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    ours: Callable[..., Any]
    peers: dict[str, Peer]


def by_diplib(values: np.ndarray, size: int) -> np.ndarray:
    window = diplib.Kernel([size] * values.ndim, "rectangular")
    return np.asarray(diplib.MedianFilter(diplib.Image(values, None), window, ["zero order"]))


def median(size: int, dtype: str, shape: tuple[int, ...] = FRAME) -> Workload:
    """Each library that takes such a window is a peer."""
    few_rows = np.s_[: max(4, 3 * size, 100_000 // math.prod(shape[1:])), :500]
    peers = {
        "SciPy": Peer(partial(ndimage.median_filter, size=size, mode="nearest"), np.s_[:8, :100]),
        "DIPlib": Peer(partial(by_diplib, size=size), few_rows),
    }
    if len(shape) == 2:
        is_quick = size <= 5 or dtype == "uint8"
        if is_quick:
            peers["OpenCV"] = Peer(partial(cv2.medianBlur, ksize=size))
        if ipp.IS_AVAILABLE:
            peers["IPP"] = Peer(
                partial(ipp.median_filter, size=size), ... if is_quick else few_rows
            )
    name = f"Median, {' x '.join([str(size)] * len(shape))}, {dtype}"
    name += ", frames of 2160 x 2560" if shape == LARGE_FRAME else ""
    return Workload(name, shape, dtype, partial(dp.median_filter, size=size, mode="nearest"), peers)


def by_sorting(values: np.ndarray) -> np.ndarray:
    groups = (np.sort(np.ascontiguousarray(values[day::365].T)) for day in range(365))
    return np.stack([day[:, 26] + (day[:, 27] - day[:, 26]) * np.float32(0.1) for day in groups])


def centred_move_median(values: np.ndarray) -> np.ndarray:
    return np.roll(bottleneck.move_median(values, 21), -10, 1)


WORKLOADS = [
    *(median(size, dtype) for size in (3, 5, 9, 21, 51) for dtype in DTYPES),
    *(median(3, dtype, LARGE_FRAME) for dtype in DTYPES),
    median(3, "float32", (32, 256, 512)),
    Workload(
        "Median, 1 x 21, float32", FRAME, "float32", partial(dp.median_filter, size=(1, 21)),
        {"bottleneck": Peer(centred_move_median, np.s_[:512], np.s_[:, 10:-10])},
    ),
    Workload(
        "Rolling median of 301", (256, 16384), "float32",
        partial(dp.rolling_percentile, q=50, window=301, axis=1),
        {"bottleneck": Peer(partial(bottleneck.move_median, window=301), np.s_[:64])},
    ),
    Workload(
        "90th percentile of 365 groups of 30", (len(DAYS), 4000), "float32",
        partial(dp.grouped_percentile, q=90, by=DAYS, axis=0), {"A NumPy sort": Peer(by_sorting)},
    ),
    Workload(
        "MAD of a stack of 31", STACK, "float32", partial(dp.mad, axis=0),
        {"SciPy": Peer(stats.median_abs_deviation, np.s_[:, :128])},
    ),
    Workload(
        "Sigma clipping of a stack of 31", STACK, "float32",
        partial(dp.sigma_clipped_stats, axis=0),
        {"astropy": Peer(partial(sigma_clipped_stats, axis=0), np.s_[:, :64])},
    ),
]  # fmt: skip


def measure(workload: Workload) -> list[str]:
    rng = np.random.default_rng(0)
    noise = rng.standard_normal(workload.shape, np.float32)
    values = (120 + 22 * noise) * (1 if workload.dtype == "uint8" else 25)
    values = values.clip(0).astype(workload.dtype)
    masked = np.ma.masked_array(values, rng.random(workload.shape, np.float32) < 0.05)
    ways = {"daskproc": partial(workload.ours, values), "masked": partial(workload.ours, masked)}
    sizes = dict.fromkeys(ways, values.size)
    for name, peer in workload.peers.items():
        given = np.ascontiguousarray(values[peer.region])
        found, wanted = (np.asarray(way(given))[peer.agreed] for way in (workload.ours, peer.run))
        np.testing.assert_allclose(found, wanted, 1e-4, err_msg=name)
        ways[name], sizes[name] = partial(peer.run, given), given.size
    # A first round compiles the kernels. Slow peers then drop out, so as not to empty the cache.
    rates = rates_of(ways, sizes, 2)
    best = max(rates[name] for name in workload.peers)
    close = {name: ways[name] for name in workload.peers if rates[name] > best / 2}
    repeats = 40 if values.size / best < 10_000 else 4
    rates |= rates_of({"daskproc": ways["daskproc"], **close}, sizes, repeats)
    fastest = max(close, key=rates.__getitem__)
    return [
        f"{rates['daskproc']:.0f}",
        f"{rates['masked']:.0f}",
        f"{rates[fastest]:.{0 if rates[fastest] >= 20 else 2}f} ({fastest})",
        f"{rates['daskproc'] / rates[fastest]:.1f}x",
    ]


def rates_of(ways: dict[str, Any], sizes: dict[str, int], repeats: int) -> dict[str, float]:
    """In millions of elements a second."""
    times = race(ways, repeats, time.thread_time)
    return {name: sizes[name] / seconds / 1e6 for name, seconds in times.items()}


if __name__ == "__main__":
    cv2.setNumThreads(0)
    diplib.SetNumberOfThreads(1)
    print(f"{hardware()}\nOne thread, millions of elements a second.\n")
    print_row(["Workload", "daskproc", "With 5% masked", "Fastest peer", "Ratio"], header=True)
    with dask.config.set(num_workers=1):
        for workload in WORKLOADS:
            if any(word in workload.name for word in sys.argv[1:] or [""]):
                print_row([workload.name, *measure(workload)])
