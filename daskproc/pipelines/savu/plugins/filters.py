"""The plugins that take medians, or filter the spectrum."""

from __future__ import annotations

import math
from typing import Any

from daskproc.pipelines.savu.expressions import Sweep
from daskproc.pipelines.savu.table import PATTERNS, Plugin, converted, savu_plugin
from daskproc.tomo.phase import PAD_MODES


@savu_plugin("NoProcess", "NoProcessPlugin")
def no_process(plugin: Plugin) -> None:
    plugin.ignore(*plugin.parameters)


@savu_plugin("MedianFilter", "MedianFilterGpu")
def median_filter(plugin: Plugin) -> None:
    size = _window(plugin, plugin.pattern("projection"))
    plugin.step("astype", dtype="float32")
    plugin.step("median_filter", size=size, mode="nearest")
    plugin.note("NaN is left out, and not taken as 0. Windows over 3 differ at the frames' edges.")


@savu_plugin("Dezinger", "DezingerGpu", "DezingerSinogram", "DezingerSinogramGpu")
def dezinger(plugin: Plugin) -> None:
    """Those for sinograms leave the flats and darks alone."""
    add_step = plugin.step if "Sinogram" in plugin.name else plugin.scan_step
    add_step(
        "remove_zingers",
        threshold=plugin.number("outlier_mu", 0.1, sweep=True),
        size=_window(plugin, "sinogram"),
        relative=True,
        two_sided=True,
        mode="nearest",
    )
    plugin.note(
        "outlier_mu counts standard deviations of the whole stack, and not of each batch of frames."
    )


@savu_plugin("DezingerSimple", "DezingerSimpleDeprecated")
def dezinger_simple(plugin: Plugin) -> None:
    """Its window lies along the angles alone, and its threshold is in counts."""
    plugin.scan_step(
        "remove_zingers",
        threshold=plugin.number("outlier_mu", 1000.0, sweep=True),
        size=converted(plugin.whole("kernel_size", 5, sweep=True), _made_odd),
        two_sided=True,
        mode="nearest",
    )


def _window(plugin: Plugin, pattern: str) -> Any:
    """The `size` of a median's window, within the frames of `pattern` or along all three axes."""
    if plugin.choice("kernel_dimension|dimension", "3D", ["2D", "3D"]) == "2D":
        axes = PATTERNS[pattern]
    elif plugin.dataset.is_volume:
        axes = ["voxel_y", "voxel_z", "voxel_x"]
    else:
        axes = ["angle", "y", "x"]
    size = plugin.whole("kernel_size", 3, sweep=True)
    return converted(size, lambda length: dict.fromkeys(axes, _made_odd(length)))


def _made_odd(length: int) -> int:
    return length if length % 2 else length + 1


@savu_plugin("PaganinFilter")
def paganin_filter(plugin: Plugin) -> None:
    """Savu gives `-Ratio / 2 * log(transmission / sqrt(2) + increment)`."""
    ratio = plugin.number("Ratio", 250.0, sweep=True)
    plugin.step(
        "retrieve_phase",
        energy=plugin.number("Energy", 53.0, sweep=True),
        distance=plugin.number("Distance", 1.0, sweep=True),
        pixel_size=converted(plugin.number("Resolution", 1.28, sweep=True), lambda v: [v, "um"]),
        padding=[plugin.whole(name, 100) for name in ("Padtopbottom", "Padleftright")],
        pad_mode=plugin.choice("Padmethod", "edge", PAD_MODES, sweep=True),
        delta_beta=ratio,  # last, so that a sweep of it is the last axis, as the factors below need
    )
    plugin.step("multiply", operands=round(math.sqrt(0.5), 8))
    if increment := plugin.number("increment", 0.0):
        plugin.step("add", operands=increment)
    plugin.step("minus_log")
    if isinstance(ratio, Sweep):
        plugin.step("multiply", operands=[[value / 2 for value in ratio.values]], dtype="float32")
    else:
        plugin.step("multiply", operands=ratio / 2)
    plugin.advance(is_logarithm=True)
    plugin.note(
        "Along an axis of even length, Savu's filter is off centre by one frequency, which lowers "
        "its transmissions. A transmission of 0 is not replaced by 1. Rows that a preview skips "
        "keep the others apart."
    )


@savu_plugin("FresnelFilter")
def fresnel_filter(plugin: Plugin) -> None:
    frames = plugin.choice("pattern", "sinogram", ["sinogram", "projection"])
    ratio, apply_log = plugin.number("ratio", 100.0, sweep=True), plugin.flag("apply_log", True)
    plugin.step("savu_fresnel", ratio=ratio, pattern=frames, apply_log=apply_log)
    plugin.note("Negative values keep their sign, and a projection keeps its first ten rows.")
