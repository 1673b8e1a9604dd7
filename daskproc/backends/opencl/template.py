"""A program for one device, shape of kernel and width of element, which is trusted only once it
has given known answers."""

from __future__ import annotations

import hashlib
import threading
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from daskproc.backends.opencl import pocl, trials
from daskproc.backends.opencl.devices import Device
from daskproc.backends.opencl.driver import cl, reported
from daskproc.backends.opencl.launch import Launch, Shape
from daskproc.errors import DeviceError

_templates: dict[tuple[Device, str, int], Template] = {}
_building = threading.Lock()


def template_for(device: Device, shape: Shape, itemsize: int) -> Template:
    """Return this process's template for a device, shape and width. It is built on first use."""
    key = device, shape.name, itemsize
    with _building:
        if device.fault:
            raise DeviceError(device.fault)
        if key not in _templates:
            _templates[key] = Template(device, shape, itemsize)
        return _templates[key]


class Template:
    def __init__(self, device: Device, shape: Shape, itemsize: int) -> None:
        self.device, self.shape, self.itemsize = device, shape, itemsize
        self._verdicts: dict[tuple[str, int], bool] = {}
        self._checking = threading.Lock()
        source = program_source(shape, itemsize)
        # All that decides how the program behaves. Measurements of it are stored under these
        # values.
        self.identity = {
            "platform": device.platform,
            "device": device.name,
            "driver": device.driver,
            "source": hashlib.sha256(source.encode()).hexdigest(),
        }
        with reported(device):
            if bool(device.raw.endian_little) != np.little_endian:
                raise DeviceError(f"{device} has another byte order than this machine")
            self._program = cl.Program(device.context, source).build(["-cl-std=CL1.2", "-w"])
            self._local_memory: int = device.raw.local_mem_size
            limit = cl.kernel_work_group_info.WORK_GROUP_SIZE
            self._largest_group: int = min(
                device.raw.max_work_item_sizes[0],
                *(k.get_work_group_info(limit, device.raw) for k in self._program.all_kernels()),
            )

    @property
    def operations(self) -> list[str]:
        """The operations that elements of this width can need."""
        needless = {1: ("nan", "sieve"), 2: ("sieve",), 8: ("digits",)}.get(self.itemsize, ())
        return [operation for operation in self.shape.operations if operation not in needless]

    def fits(self, operation: str, group_size: int) -> bool:
        """Whether the device's limits allow work-groups of this size."""
        local_bytes = self.shape.local_bytes(operation, max(4, self.itemsize), group_size)
        return group_size <= self._largest_group and local_bytes < self._local_memory

    def group_sizes(self, operation: str) -> list[int]:
        """The sizes worth trying, with the default first."""
        return [size for size in self.shape.group_sizes if self.fits(operation, size)] or [1]

    def run(self, operation: str, group_size: int, max_buffer: int, *arguments: Any) -> Any:
        """Run an operation, unchecked, on a tile that fits the device."""
        with reported(self.device):
            queue, units = self.device.queue, self.device.raw.max_compute_units
            dtype = arguments[0].dtype
            launch = Launch(self.shape, self._program, queue, dtype, group_size, units, max_buffer)
            try:
                return self.shape.operations[operation](launch, *arguments)
            finally:
                queue.finish()

    def attempt(self, operation: str, group_size: int, trial: trials.Trial) -> Any:
        return self.run(operation, group_size, self.device.max_buffer, *trial.arguments)

    def is_right(self, operation: str, group_size: int) -> bool:
        """Whether the operation gives known answers. Drivers compile anew for each group size."""
        key = operation, group_size
        with self._checking:
            if key not in self._verdicts:
                self._verdicts[key] = all(
                    trials.fingerprint(self.attempt(operation, group_size, trial)) == trial.answer()
                    for trial in trials.checks(operation, self.itemsize)
                )
                pocl.seal_new_files()
            return self._verdicts[key]

    def require_right(self, operation: str, group_size: int) -> None:
        """Raise, and never use the device again, unless the operation gives known answers."""
        if not self.device.fault and not self.is_right(operation, group_size):
            self.device.fault = (
                f"{self.device} is refused: it gave wrong answers to a known case ({operation}, "
                f"{8 * self.itemsize} bits, work-groups of {group_size}); update its driver, set "
                "daskproc.opencl.device to another, or use the numba backend"
            )
        if self.device.fault:
            raise DeviceError(self.device.fault)


def program_source(shape: Shape, itemsize: int) -> str:
    defines = {"BITS": 8 * itemsize, **shape.defines}
    names = ["keys", *(f"{shape.name}/{name}" for name in shape.sources)]
    lines = [f"#define {name} {value}" for name, value in defines.items()]
    return "\n".join(lines + [_kernel_file(f"{name}.cl") for name in names])


@cache
def _kernel_file(name: str) -> str:
    return f'#line 1 "{name}"\n' + (files("daskproc") / "kernels" / name).read_text("utf-8")
