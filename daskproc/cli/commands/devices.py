"""`daskproc devices`: the OpenCL devices, and what each backend would use."""

from __future__ import annotations

import json
from typing import Any

import click

from daskproc.cli import options
from daskproc.errors import DeviceError


@click.command()
@click.option("--tune", is_flag=True, help="Find and remember the best work-group sizes.")
@options.json_option
def devices(tune: bool, as_json: bool) -> None:
    """List and check the OpenCL devices, and say what each backend would use."""
    report = _survey()
    if not as_json:
        click.echo("\n".join(_describe(report)))
    if tune:
        from daskproc.backends.opencl import survey
        from daskproc.backends.opencl.options import Options

        report["tuning"] = []
        for result in survey.tune(Options.from_config()):
            report["tuning"].append(result)
            if not as_json:
                click.echo(_describe_tuning(result))
    if as_json:
        click.echo(json.dumps(report))


def _survey() -> dict[str, Any]:
    import numpy as np

    from daskproc.backends import GPU_JOB, BackendChoice
    from daskproc.backends.simd.target import PORTABLE, target

    choice = BackendChoice("auto", GPU_JOB)
    host = "numpy" if target() is PORTABLE else "numba"
    auto = {"host": host, "vectors": target().name, "gpu_from": GPU_JOB, "gpu": {}}
    report: dict[str, Any] = {
        "devices": [],
        "opencl": {"device": None, "fault": None},
        "auto": auto,
    }
    try:
        from daskproc.backends.opencl import survey

        report["devices"] = survey.listing(choice.opencl)
        report["opencl"]["device"] = survey.chosen(choice.opencl)
        auto["gpu"] = survey.gains(choice.resolve(np.dtype(np.float32)))
    except DeviceError as error:
        report["opencl"]["fault"] = str(error)
    return report


def _describe(report: dict[str, Any]) -> list[str]:
    from dask.utils import format_bytes

    lines = []
    for device in report["devices"]:
        lines += [
            f"{device['number']}  {device['name']}",
            f"   {device['type'].upper()}, {device['compute_units']} compute units, "
            f"{format_bytes(device['memory'])}; {device['platform']} {device['driver']}",
            f"   {device['fault'] or device['kernels'].upper() + ' kernels checked'}",
        ]
    opencl, auto = report["opencl"], report["auto"]
    lines.append(f"opencl: {opencl['fault'] or 'device ' + str(opencl['device'])}")
    host = f"{auto['host']} ({auto['vectors']})"
    taken = [operation for operation, verdict in auto["gpu"].items() if verdict["on_gpu"]]
    if taken:
        lines.append(
            f"auto:   device {opencl['device']} for {', '.join(taken)}, in jobs of "
            f"{auto['gpu_from']:,} elements or more; otherwise {host}"
        )
    else:
        lines.append(
            f"auto:   {host}; {'the GPU does not pay' if auto['gpu'] else 'no GPU to use'}"
        )
    if auto["gpu"]:
        gains = ", ".join(f"{name} {verdict['gain']:.2g}x" for name, verdict in auto["gpu"].items())
        lines.append(f"        GPU over processor, for float32 with transfers: {gains}")
    return lines


def _describe_tuning(result: dict[str, Any]) -> str:
    times = ", ".join(f"{size}: {1e3 * s:.1f} ms" for size, s in sorted(result["seconds"].items()))
    return f"{result['bits']:2} bits, {result['operation']:6}  {result['group_size']:4}  ({times})"
