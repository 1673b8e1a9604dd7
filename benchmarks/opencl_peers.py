"""Other implementations of `percentile5` for a device. Each goes from NumPy to NumPy."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec

import numpy as np
import pyopencl as cl
from katsdpsigproc.opencl import Context
from katsdpsigproc.percentile import Percentile5Template

from benchmarks.harness import race

QUANTILES = [0, 1, 0.25, 0.75, 0.5]


class Katsdpsigproc:
    """Percentile5, built and given its buffers beforehand, so that a call only copies and runs."""

    def __init__(self, context: cl.Context, rows: np.ndarray, size: int, wgsy: int) -> None:
        self.rows, self.tuning = rows, f"size {size}, wgsy {wgsy}"
        wrapped = Context(context)
        tuning = {"size": size, "wgsy": wgsy}
        template = Percentile5Template(wrapped, rows.shape[1], rows.dtype.kind == "f", tuning)
        self._operation = template.instantiate(wrapped.create_command_queue(), rows.shape)
        self._operation.ensure_all_bound()
        self._queue = self._operation.command_queue._pyopencl_command_queue

    def __call__(self) -> np.ndarray:
        source, result = self._operation.buffer("src"), self._operation.buffer("dest")
        if source.padded_shape == self.rows.shape:  # its own `set` would copy twice
            cl.enqueue_copy(self._queue, source.buffer.data, self.rows, is_blocking=False)
        else:
            source.set(self._operation.command_queue, self.rows)
        self._operation()
        return result.buffer.get(self._queue)[:, : len(self.rows)]

    def kernel_only(self) -> None:
        self._operation()
        self._queue.finish()


def tuned_katsdpsigproc(context: cl.Context, rows: np.ndarray, answer: np.ndarray) -> Katsdpsigproc:
    """The fastest right tuning, of those that its own tuner tries and the smaller ones as well."""
    count = len(rows) if context.devices[0].type & cl.device_type.GPU else len(rows) // 8
    seconds = {}
    for size, wgsy in itertools.product((2**n for n in range(11)), (2**n for n in range(6))):
        if size * wgsy > 1024 or not size <= rows.shape[1] <= 256 * size:
            continue
        with suppress(cl.Error):  # beyond the device's limits
            peer = Katsdpsigproc(context, rows[:count], size, wgsy)
            if np.allclose(peer(), answer[:, :count], rtol=1e-6, atol=0):
                seconds[size, wgsy] = race({"": peer.kernel_only}, repeats=2)[""]
    finalists = [Katsdpsigproc(context, rows, *t) for t in sorted(seconds, key=seconds.get)[:3]]
    final = race({peer.tuning: peer for peer in finalists}, repeats=3)
    return min(finalists, key=lambda peer: final[peer.tuning])


def cuda_peers(rows: np.ndarray) -> dict[str, Callable[[], np.ndarray]]:
    """`torch.quantile` and CuPy, where they are installed and see a GPU."""
    peers = {}
    if find_spec("torch"):
        import torch

        def with_torch() -> np.ndarray:
            values = torch.from_numpy(rows).cuda()
            values = values.abs() if values.is_complex() else values
            quantiles = torch.tensor(QUANTILES, dtype=values.dtype, device=values.device)
            return torch.quantile(values, quantiles, dim=1, interpolation="lower").cpu().numpy()

        if torch.cuda.is_available():
            peers["torch.quantile"] = with_torch
    if find_spec("cupy"):
        import cupy

        def with_cupy() -> np.ndarray:
            values = cupy.asarray(rows)
            values = cupy.abs(values) if rows.dtype.kind == "c" else values
            return cupy.quantile(values, cupy.asarray(QUANTILES), axis=1, method="lower").get()

        if cupy.cuda.is_available():
            peers["CuPy"] = with_cupy
    return peers
