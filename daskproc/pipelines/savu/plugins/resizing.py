"""The plugins that move pixels, or change their number or their range."""

from __future__ import annotations

from daskproc.ops.binning import METHODS as BINNING_METHODS
from daskproc.pipelines.savu.expressions import is_number
from daskproc.pipelines.savu.table import Plugin, savu_plugin

ROUNDING = "Values are rounded to the nearest whole number, and not down."


@savu_plugin("DistortionCorrection")
def distortion_correction(plugin: Plugin) -> None:
    factors = plugin.value("polynomial_coeffs", [1.0])
    column = plugin.number("center_from_left|centre_from_left", 1280.0)
    row = plugin.number("center_from_top|centre_from_top", 1080.0)
    if isinstance(path := plugin.value("file_path"), str):
        plugin.step("undistort", coefficients=path)
    elif path is not None:
        plugin.refuse("file_path", "is not a path")
    elif isinstance(factors, list) and all(map(is_number, factors)):
        plugin.step("undistort", coefficients=factors, center=[column, row])
    else:
        plugin.refuse("polynomial_coeffs", "is not a list of numbers")
    if margin := plugin.whole("crop_edges", 0):
        plugin.step("preview", preview=dict.fromkeys("yx", f"{margin}:end-{margin}"))


@savu_plugin("CameraRotCorrection")
def camera_rot_correction(plugin: Plugin) -> None:
    center = {
        "center_x": plugin.number("center_x|centre_x", 1279.5),
        "center_y": plugin.number("center_y|centre_y", 1079.5),
    }
    auto_crop = plugin.flag("auto_crop", False)
    plugin.step(
        "savu_rotate",
        angle=plugin.number("angle", 0.0, sweep=not auto_crop),
        **({} if plugin.flag("use_auto_centre", True) else center),
        crop_edges=plugin.whole("crop_edges", 0) or None,
        auto_crop=auto_crop or None,
    )


@savu_plugin("DownsampleFilter")
def downsample_filter(plugin: Plugin) -> None:
    known = ["volume_xz"] if plugin.dataset.is_volume else ["projection", "sinogram"]
    frames = plugin.choice("pattern", known[0], known)
    dtype = plugin.choice("num_bit", 32, {8: "uint8", 16: "uint16", 32: None})
    angle = plugin.number("rotate_angle", 0.0, sweep=True)
    is_rescaled = plugin.dataset.is_volume and dtype is not None
    plugin.ignore("min", "max")
    if is_rescaled:
        rescale(plugin, "min", "max", "float32")
    plugin.step(
        "savu_downsample",
        bin_size=plugin.whole("bin_size", 3),
        mode=plugin.choice("mode", "mean", BINNING_METHODS, sweep=True),
        pattern=frames,
        flip_updown=plugin.flag("flip_updown", True),
        flip_leftright=plugin.flag("flip_leftright", False),
        rotate_angle=angle if angle and frames != "sinogram" else None,
    )
    if angle and frames != "sinogram":
        plugin.note("The rotation interpolates linearly, and not by cubic splines.")
    if frames == "sinogram":
        plugin.note("The angles are flipped and binned with their projections.")
    if is_rescaled:
        plugin.step("rescale", limits=[0, 1], dtype=dtype)
        plugin.note(ROUNDING)


@savu_plugin("RescaleIntensity", "DataRescale")
def rescale_intensity(plugin: Plugin) -> None:
    plugin.ignore("pattern")
    if plugin.value("stats_source") is not None:
        plugin.refuse("stats_source")
    rescale(plugin, "min_value", "max_value", "float32")
    if (plugin.value("min_value"), plugin.value("max_value")) != (None, None):
        plugin.note("The limits that are given hold, where Savu prefers those of its statistics.")


def rescale(plugin: Plugin, low: str, high: str, dtype: str) -> None:
    """From the limits under two names, or else the data's extremes, to the range of `dtype`."""
    limits = [plugin.number(low, None), plugin.number(high, None)]
    if limits == [None, None]:
        plugin.step("rescale", percentiles=[0, 100], dtype=dtype)
        return
    for end, step in enumerate(("min", "max")):
        if limits[end] is None:
            limits[end] = plugin.aside(step, step)
    plugin.step("rescale", limits=limits, dtype=dtype)
