"""`dp.stats` beside one `dask.compute`, and stepping through a large file in the explorer.

python -m benchmarks.notebook stats
python -m benchmarks.notebook explorer FOLDER [--gigabytes 10]
"""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

import dask
import dask.array as da
import h5py
import nbformat
import numpy as np

import daskproc as dp
from benchmarks.harness import hardware, print_row, race
from tests.notebook.lab import jupyterlab

SIDE = 2048
FIELDS = (
    *("min", "max", "mean", "std", "nan_count", "pos_inf_count", "neg_inf_count"),
    *("zero_count", "negative_count", "positive_count"),
)
# Milliseconds from moving the slider until the new frame is on the screen.
STEP = """
const [slider, number, done] = arguments, start = performance.now();
const root = slider.closest(".dp-explorer");
slider.value = number;
slider.dispatchEvent(new Event("input"));
(function check() {
  if (!root.querySelector(".place").textContent.includes(`[${number}]`)) return setTimeout(check);
  root.querySelector("image").decode().then(() => requestAnimationFrame(() => done(performance.now() - start)));
})();
"""  # noqa: E501


def with_dask(array, counting=da.count_nonzero):
    """The same quantities, with no work that the type does not need."""
    x = abs(array) if array.dtype.kind == "c" else array
    if x.dtype.kind != "f":
        moments, odd = [x.min(), x.max(), x.mean(), x.std()], [0, 0, 0]
    else:
        odd = [counting(da.isnan(x)), counting(x == np.inf), counting(x == -np.inf)]
        x = da.where(da.isfinite(x), x, np.nan)
        moments = [da.nanmin(x), da.nanmax(x), da.nanmean(x, dtype="f8"), da.nanstd(x, dtype="f8")]
    return dask.compute(*moments, *odd, counting(x == 0), counting(x < 0), counting(x > 0))


def count_by_chunk(mask):
    """Several times faster than `da.count_nonzero`, which converts each mask to integers."""
    count = lambda block: np.full((1,) * block.ndim, np.count_nonzero(block))  # noqa: E731
    return mask.map_blocks(count, chunks=(1,) * mask.ndim, dtype=int).sum()


def statistics_table():
    rng = np.random.default_rng(0)
    print_row(["Data", "`dp.stats`", "`dask.compute`", "Ratio"], header=True)
    for dtype in ("float32", "float64", "complex64", "uint16", "int32"):
        values = rng.normal(1000, 300, (48, 1080, 1281)).astype(dtype)
        if values.dtype.kind in "fc":
            values.ravel()[::97], values[3, 4, 5] = np.nan, np.inf
        array = da.from_array(values, (4, -1, -1), name=False)
        ours = dp.stats(array)
        np.testing.assert_allclose([getattr(ours, name) for name in FIELDS], with_dask(array), 1e-9)
        contenders = {
            "ours": lambda array=array: dp.stats(array),
            "plain": lambda array=array: with_dask(array),
            "tuned": lambda array=array: with_dask(array, count_by_chunk),
        }
        best = race(contenders, repeats=3)
        our_seconds, peer = best["ours"], min(best["plain"], best["tuned"])
        print_row(
            [
                dtype,
                f"{1000 * our_seconds:.0f} ms",
                f"{1000 * peer:.0f} ms",
                f"{peer / our_seconds:.1f}x",
            ]
        )


def write_stack(path, dtype, gigabytes):
    count = round(gigabytes * 1e9 / (SIDE * SIDE * np.dtype(dtype).itemsize))
    image = np.random.default_rng(0).poisson(3000, (SIDE, SIDE)).astype(dtype)
    with h5py.File(path, "w") as file:
        stack = file.create_dataset("data", (count, SIDE, SIDE), dtype, chunks=(1, SIDE, SIDE))
        for number in range(count):
            stack[number] = image + number
    with path.open("rb") as file:  # so that each step reads from the disk
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return count


def explorer_row(folder, dtype, gigabytes):
    count = write_stack(folder / "stack.h5", dtype, gigabytes)
    cell = nbformat.v4.new_code_cell("import daskproc as dp\ndp.explore(dp.open('stack.h5'))")
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=[cell], metadata=kernel), folder / "steps.ipynb")
    with jupyterlab(folder) as lab:
        lab.run_notebook("steps.ipynb")
        lab.until(lambda: lab.find("image"))
        numbers = np.random.default_rng(0).permutation(np.arange(1, count))[:50].tolist()
        steps = [lab.browser.execute_async_script(STEP, lab.find(".slider"), n) for n in numbers]
        sent = len(lab.find("image").get_attribute("href")) * 3 / 4
    print_row(["File", "Median step", "Slowest step", "Image sent"], header=True)
    times = [f"{time:.0f} ms" for time in (statistics.median(steps), max(steps))]
    print_row([f"{count} x {SIDE} x {SIDE} {dtype}", *times, f"{sent / 1000:.0f} kB"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["stats", "explorer"])
    parser.add_argument("folder", nargs="?", help="where the large file goes for a while")
    parser.add_argument("--gigabytes", type=float, default=10)
    parser.add_argument("--dtype", default="uint16")
    options = parser.parse_args()
    print(hardware())
    if options.what == "stats":
        statistics_table()
    else:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            explorer_row(Path(folder), options.dtype, options.gigabytes)
