"""`daskproc compile`: fill the cache of kernels, for a container or a cluster."""

from __future__ import annotations

import time

import click

from daskproc.cli import options

_DTYPES = ["uint8", "uint16", "int16", "uint32", "int32", "float32", "float64"]
# Short slices have eight kernels, by their length. Deep stacks and long rows have one each.
_LENGTHS = [*range(4, 33, 4), 300, 2000]
# Each small window has its own kernel. The last three use the kernels that all larger ones share.
_WINDOWS = [(3, 1, 1), (1, 3, 3), (1, 5, 5), (1, 1, 21), (1, 11, 11), (1, 41, 41), (1, 1, 2001)]


@click.command()
@click.option(
    "--dtype",
    "dtypes",
    multiple=True,
    type=click.Choice(_DTYPES, case_sensitive=False),
    default=["uint16", "float32"],
    show_default=True,
    help="The type of the data. May be repeated.",
)
def compile(dtypes: tuple[str, ...]) -> None:
    """Compile the usual kernels now, so that no job waits for the compiler.

    They are kept for this kind of processor, in NUMBA_CACHE_DIR or else beside the package.
    """
    for dtype in dtypes:
        started = time.perf_counter()
        _use_kernels(dtype)
        options.say(
            f"The kernels for {dtype} are ready, after {time.perf_counter() - started:.0f} s."
        )


def _use_kernels(dtype: str) -> None:
    import dask.array as da
    import numpy as np

    import daskproc as dp
    from daskproc.backends.simd import gridding

    spread = (np.random.default_rng(0).random((4, 512, 512)) * 250).astype(dtype)
    spread = spread if dtype == "uint8" else spread * 100 + spread.mT
    levels = [0, 25, 50, 75, 100]
    for length in _LENGTHS:
        for axis in (0, 1):
            shape = (length, 64) if axis == 0 else (64, length)
            dp.nanmedian(np.resize(spread, shape), axis, backend="numba")
    for frames in (spread, spread // 9000 if spread.max() > 9000 else spread // 90):
        for where in (None, spread[0] > spread[1]):
            dp.percentile(frames, levels, (1, 2), where=where, backend="numba")
    for q in (levels, range(101)):
        dp.percentile(spread.reshape(-1, 2048), q, 1, backend="numba")
    whole = da.broadcast_to(da.from_array(spread), (40 // spread.itemsize, *spread.shape))
    dp.percentile(whole.rechunk({0: 4}), levels, backend="numba").compute()
    for size in _WINDOWS:
        dp.median_filter(spread, size, backend="numba")
    for statistic in (dp.mad, dp.sigma_clipped_stats):
        statistic(spread[0, :32], 0, backend="numba")
    dp.stats(spread)
    flats = dp.from_array(np.full_like(spread[:1], 200))
    dp.tomo.normalize(dp.tomo.Scan(dp.from_array(spread), flats, flats * 0)).compute()
    gridding.spread(np.ones((1, 1), "c8"), np.zeros((1, 2)), (8, 8), np.zeros((17, 17), "c8"))
