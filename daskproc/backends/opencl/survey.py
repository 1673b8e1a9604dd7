"""What `daskproc devices` reports, as plain values."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

from daskproc.backends.opencl import tuning
from daskproc.backends.opencl.auto import WhereItPays
from daskproc.backends.opencl.backend import shape_for, working_template
from daskproc.backends.opencl.devices import Device, all_devices
from daskproc.backends.opencl.options import Options
from daskproc.backends.opencl.template import template_for
from daskproc.errors import DaskprocWarning, DeviceError, WriteError

_WIDTHS = (1, 2, 4, 8)


def listing(options: Options) -> list[dict[str, Any]]:
    """Every device, with the outcome of building and checking the 32-bit kernels on it."""
    return [
        {
            "number": device.number,
            "name": device.name,
            "type": device.kind,
            "platform": device.platform,
            "driver": device.driver,
            "compute_units": device.raw.max_compute_units,
            "memory": device.raw.global_mem_size,
            "kernels": shape_for(device, options).name,
            "fault": _fault(device, options),
        }
        for device in all_devices()
    ]


def _fault(device: Device, options: Options) -> str | None:
    try:
        template = template_for(device, shape_for(device, options), 4)
        for operation in template.operations:
            tuning.group_size_for(template, operation, options, job_size=0)
    except DeviceError as error:
        return str(error)
    return None


def chosen(options: Options) -> int:
    """The number of the device that the OpenCL backend would take."""
    # The listing of devices already shows what these warnings say.
    with warnings.catch_warnings(action="ignore", category=DaskprocWarning):
        return working_template(options, 4).device.number


def gains(auto: object) -> dict[str, dict[str, Any]]:
    """For each operation that `auto` weighs, the GPU's speed over the host's, and the verdict."""
    if not isinstance(auto, WhereItPays):
        return {}
    return {
        operation: {
            "gain": auto.gain(operation, tuning.Allowance()),
            "on_gpu": auto.pays(operation),
        }
        for operation in auto.operations
    }


def tune(options: Options) -> Iterator[dict[str, Any]]:
    """Try every work-group size for every width and operation, and remember the winners."""
    for itemsize in _WIDTHS:
        template = working_template(options, itemsize)
        for operation in template.operations:
            seconds = tuning.measure(template, operation)
            # Every size gave a wrong answer, so raise the error that describes the fault.
            if not seconds:
                template.require_right(operation, template.group_sizes(operation)[0])
                raise DeviceError(f"{template.device} gave wrong answers for {operation!r}")
            winner = tuning.fastest(seconds)
            entry = tuning.entry_for(template, operation, options.cache)
            if not entry.write(winner):
                raise WriteError(f"cannot write to {entry.path.parent}; set daskproc.opencl.cache")
            yield {
                "bits": 8 * itemsize,
                "operation": operation,
                "group_size": winner,
                "seconds": seconds,
            }
