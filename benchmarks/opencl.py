"""The OpenCL backend beside katsdpsigproc's Percentile5, on the device that daskproc would use.

    pip install katsdpsigproc
    python -m benchmarks.opencl

Both sides start from a NumPy array and end with one, so transfers count. The first run compiles
about a hundred tunings of Percentile5, which takes minutes. `--without-peers` leaves that part out.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from unittest import mock

import dask
import numpy as np

import daskproc as dp
from benchmarks.harness import hardware, print_row, race
from daskproc.backends.opencl.backend import working_template
from daskproc.backends.opencl.devices import Device
from daskproc.backends.opencl.driver import cl
from daskproc.backends.opencl.options import Options
from daskproc.backends.opencl.queues import Queue

# Percentile5 is only right on positive values, so those are what it gets.
AGAINST_PERCENTILE5 = [
    ("float32", (4096, 4096)),
    ("float32", (5504, 3001)),
    ("complex64", (4096, 4096)),
    ("float32", (262144, 64)),
    ("float32", (163840, 100)),
]
AGAINST_NUMBA = [
    ("float32", (4096, 4096), 1),
    ("float64", (4096, 4096), 1),
    ("uint16", (16, 2048, 2048), (1, 2)),
    ("float32", (8, 2160, 2560), (1, 2)),
    ("uint16", (41, 1024, 1024), 0),
    ("float32", (41, 1024, 1024), 0),
]


def noise(dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    """Amplitudes of complex noise, as a correlator gives; or counts, as a detector does."""
    parts = np.random.default_rng(0).standard_normal((*shape, 2), np.float32)
    if dtype == "uint16":
        return (20000 + 1000 * parts[..., 0]).astype(dtype)
    values = parts.view(np.complex64)[..., 0]
    return values if dtype == "complex64" else np.abs(values).astype(dtype)


def kernel_seconds(run: Callable[[], object]) -> float:
    """The time that `run` spends in kernels, when each is made to run alone."""
    launch, spent = Queue.launch, []

    def alone(queue: Queue, *arguments: object) -> None:
        queue._commands.finish()
        started = time.perf_counter()
        launch(queue, *arguments)
        queue._commands.finish()
        spent[-1] += time.perf_counter() - started

    with mock.patch.object(Queue, "launch", alone), dask.config.set(num_workers=1):
        for _ in range(5):
            spent.append(0.0)
            run()
    return min(spent)


def copy_rates(device: Device) -> dict[str, float]:
    """In GB/s."""
    host = np.ones(min(device.max_buffer, 256 << 20), np.uint8)
    queue = cl.CommandQueue(device.context)
    a, b = (cl.Buffer(device.context, cl.mem_flags.READ_WRITE, host.nbytes) for _ in "ab")
    seconds = race(
        {
            "from the host": lambda: cl.enqueue_copy(queue, a, host).wait(),
            "within the device": lambda: cl.enqueue_copy(queue, b, a).wait(),
        }
    )
    return {name: host.nbytes / taken / 1e9 for name, taken in seconds.items()}


def label(dtype: str, shape: tuple[int, ...]) -> str:
    return f"{dtype} {' x '.join(map(str, shape))}"


def against_percentile5(device: Device) -> None:
    from benchmarks.opencl_peers import cuda_peers, tuned_katsdpsigproc

    print(f"\nMelem/s with transfers; katsdpsigproc {version('katsdpsigproc')}\n")
    columns = "daskproc", "Percentile5", "Ratio", "Its tuning", "Kernels, ms", "Its kernel, ms"
    print_row(["Rows", *columns, "Kernels, GB/s", "Others"], header=True)
    for dtype, shape in AGAINST_PERCENTILE5:
        rows = noise(dtype, shape)
        answer = np.percentile(np.abs(rows), [0, 100, 25, 75, 50], axis=1, method="lower")
        ours = partial(dp.percentile5, rows, backend="opencl")
        peer = tuned_katsdpsigproc(device.context, rows, answer)
        others = cuda_peers(rows) if device.kind == "gpu" else {}
        np.testing.assert_array_equal(ours(), answer)
        for contender in (peer, *others.values()):  # each rounds amplitudes in its own way
            np.testing.assert_allclose(contender(), answer, rtol=1e-6)
        seconds = race({"ours": ours, "peer": peer, "kernel": peer.kernel_only, **others}, 9)
        rate = {name: f"{rows.size / s / 1e6:.0f}" for name, s in seconds.items()}
        kernels = kernel_seconds(ours)
        print_row(
            [
                *(label(dtype, shape), rate["ours"], rate["peer"]),
                *(f"{seconds['peer'] / seconds['ours']:.1f}x", peer.tuning),
                *(f"{1e3 * kernels:.1f}", f"{1e3 * seconds['kernel']:.1f}"),
                f"{4 * rows.size / kernels / 1e9:.1f}",
                ", ".join(f"{name} {rate[name]}" for name in others) or "-",
            ]
        )


def against_numba(copy_rate: float) -> None:
    print("\nMelem/s with transfers; quartiles, or the median over axis 0\n")
    print_row(
        ["Array", "Axis", "OpenCL", "Numba", "Kernels, GB/s", "In times a device copy"], header=True
    )
    for dtype, shape, axis in AGAINST_NUMBA:
        array = noise(dtype, shape)
        q = 50 if axis == 0 else [0, 25, 50, 75, 100]
        runs = {
            name: partial(dp.percentile, array, q, axis, method="lower", backend=name)
            for name in ("opencl", "numba")
        }
        np.testing.assert_array_equal(runs["opencl"](), runs["numba"]())
        rates = [f"{array.size / seconds / 1e6:.0f}" for seconds in race(runs).values()]
        throughput = array.nbytes / kernel_seconds(runs["opencl"]) / 1e9
        print_row(
            [
                label(dtype, shape),
                axis,
                *rates,
                f"{throughput:.1f}",
                f"{copy_rate / throughput:.1f}",
            ]
        )


def main() -> None:
    template = working_template(Options.from_config(), 4)
    print(hardware())
    rates = copy_rates(template.device)
    copies = ", ".join(f"{rate:.0f} GB/s {name}" for name, rate in rates.items())
    print(f"{template.device}, {template.shape.name} kernels; copies {copies}")
    if "--without-peers" not in sys.argv:
        against_percentile5(template.device)
    against_numba(rates["within the device"])


if __name__ == "__main__":
    main()
