"""The backend "auto" on a machine with a GPU. Each operation runs where it was measured quicker."""

from __future__ import annotations

import math
import time
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import dask.system
import numpy as np
from numpy.typing import NDArray

from daskproc.backends.opencl import trials, tuning
from daskproc.backends.opencl.backend import OpenCLBackend, shape_for
from daskproc.backends.opencl.cache import Slot
from daskproc.backends.opencl.devices import Device, candidates, equals, process_slot
from daskproc.backends.opencl.driver import is_forked
from daskproc.backends.opencl.gpu import GPU
from daskproc.backends.opencl.launch import Array, Sieved
from daskproc.backends.opencl.options import Options
from daskproc.backends.simd.target import target
from daskproc.errors import DeviceError, warn

if TYPE_CHECKING:
    from daskproc.backends import Backend

_MARGIN = 1.25  # a GPU that only just wins on a trial would not win on every job
# Radix select reads a slice again for every eight ranks, and the trials time only five.
_FEW_RANKS = 16


def gpus(options: Options) -> list[Device]:
    """The devices that fit the settings and run the GPU's kernels."""
    try:
        fitting = candidates(options.device)
    except DeviceError:
        return []
    return [device for device in fitting if shape_for(device, options) is GPU]


def with_gpu(host: type[Backend], options: Options, itemsize: int) -> Backend:
    """Make a backend of the class `host`, which shares its work with a GPU if one works here."""
    if is_forked():
        return host()
    with tuning.measuring:
        return _with_gpu(host, options, itemsize)


@cache
def _with_gpu(host: type[Backend], options: Options, itemsize: int) -> Backend:
    if not gpus(options):
        return host()
    try:
        gpu = OpenCLBackend(options, itemsize)
    except DeviceError as error:
        _warn(error)
        return host()
    return WhereItPays(host(), gpu, options) if gpu.template.shape is GPU else host()


class WhereItPays:
    """A backend that gives each call to the GPU or to the host. Both give the same bits."""

    def __init__(self, host: Backend, gpu: OpenCLBackend, options: Options) -> None:
        self._host, self._gpu, self._folder = host, gpu, options.cache
        self._gains: dict[str, float] = {}
        self.tile_bytes, self.operations = host.tile_bytes, gpu.template.operations
        # An MPI rank that is bound to one core sees only that core. Its slot number shows how many
        # other processes the machine has at least.
        cores = max(dask.system.CPU_COUNT, process_slot() + 1)
        self._cores_per_gpu = max(1, cores / len(equals(gpu.template.device, gpus(options))))

    def select(self, slices: Array, ranks: NDArray[np.int64]) -> Array:
        if ranks.shape[-1] > _FEW_RANKS:
            return self._host.select(slices, ranks)
        return self._call(GPU.size_class(slices.shape[1], ranks.shape[-1]), "select", slices, ranks)

    def count_nan(self, slices: Array) -> NDArray[np.int64]:
        return self._call("nan", "count_nan", slices)

    def count_digits(self, values: Array, prefixes: NDArray[np.int64] | None) -> NDArray[np.int64]:
        return self._call("digits", "count_digits", values, prefixes)

    def sieve(self, values: Array, bounds: NDArray[np.int64]) -> Sieved:
        return self._call("sieve", "sieve", values, bounds)

    def pays(self, operation: str) -> bool:
        return self.gain(operation) > _MARGIN

    def gain(self, operation: str, allowance: tuning.Allowance | None = None) -> float:
        """How many times faster the GPU is, transfers included, than its share of the cores."""
        with tuning.measuring:
            if operation not in self._gains:
                gain = self._gain_over_one_core(operation, allowance or tuning.unasked)
                self._gains[operation] = gain / self._cores_per_gpu
            return self._gains[operation]

    def _gain_over_one_core(self, operation: str, allowance: tuning.Allowance) -> float:
        template = self._gpu.template
        measured = f"gain for {operation} over {type(self._host).__name__}, {target().name}"
        entry = Slot(self._folder, {**template.identity, "measured": measured})
        stored = entry.read()
        if type(stored) is float and 0 < stored < math.inf:
            return stored
        if not allowance.has_room():
            return 0.0
        trial = trials.timed(operation, template.itemsize, self.tile_bytes)
        on_host = tuning.best_time(partial(trial.run, self._host))
        # The time to compile the host's kernel is not charged, since the job needs it in any case.
        began = time.monotonic()
        try:
            gain = on_host / tuning.best_time(partial(trial.run, self._gpu))
        finally:
            allowance.spend(began)
        entry.write(gain)
        return gain

    def _call(self, operation: str, method: str, *arguments: Any) -> Any:
        try:
            # A tile much smaller than the trial's would not cover the cost of the launch.
            if arguments[0].nbytes >= self.tile_bytes // 2 and self.pays(operation):
                return getattr(self._gpu, method)(*arguments)
        except DeviceError as error:
            self._gains = dict.fromkeys(self.operations, 0.0)
            _warn(error)
        return getattr(self._host, method)(*arguments)


def _warn(error: DeviceError) -> None:
    warn(f"going on without the GPU: {error}")
