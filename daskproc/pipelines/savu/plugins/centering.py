"""The plugins that find the centre of rotation, or join the halves of a turn about it."""

from __future__ import annotations

from daskproc.pipelines.savu.expressions import is_number
from daskproc.pipelines.savu.plugins.loading import preview
from daskproc.pipelines.savu.table import Plugin, savu_plugin


@savu_plugin("VoCentering")
def vo_centering(plugin: Plugin) -> None:
    plugin.ignore("ratio", "search_radius", "step", "row_drop", "average_radius")
    start, search = plugin.number("start_pixel", None), None
    match plugin.value("search_area", [-50, 50]):
        case [low, high] if is_number(low) and is_number(high):
            if start is not None:
                search = [start + min(low, high), start + max(low, high)]
        case _:
            plugin.refuse("search_area", "is not two numbers")
    plugin.note(
        "The centre is found by matching opposite projections, and not by Vo's method, whose "
        "settings are not used. Without a start_pixel, the whole detector is searched."
    )
    _find_center(plugin, search)


@savu_plugin("Centering360")
def centering_360(plugin: Plugin) -> None:
    plugin.ignore("win_width", "side", "denoise", "norm", "use_overlap", "average_radius")
    plugin.note(
        "The centre is found by daskproc's matching of opposite projections, which looks on both "
        "sides and does not use the plugin's settings."
    )
    _find_center(plugin, None)


def _find_center(plugin: Plugin, search: list[float] | None) -> None:
    plugin.ignore("datasets_to_populate")  # the translator gives those the centre too
    plugin.has_output = False
    plugin.advance(center_names=plugin.names("out_datasets") or ["cor_preview", "cor_broadcast"])
    method = plugin.choice("broadcast_method", "median", ["median", "mean", "linear_fit"])
    rows = (preview(plugin) or [":"] * 3)[1]
    if method == "linear_fit" and ":" in rows:
        plugin.advance(center="linear_fit")
        plugin.note("The reconstruction draws the line itself, through the centres of 16 rows.")
        return
    if rows not in (":", "mid") and not rows.isdecimal():
        plugin.step("preview", preview={"y": rows})
        plugin.dataset.node.label = "rows"
    row = int(rows) if rows.isdecimal() else None
    plugin.advance(center=plugin.aside("center", "find_center", row=row, search=search))
    plugin.note("It looks at all angles and columns, in the middle five rows of the preview.")


@savu_plugin("Convert360180Sinogram")
def convert_360_180_sinogram(plugin: Plugin) -> None:
    if plugin.dataset.center == "linear_fit":
        plugin.refusals.append("a centre for each row, from linear_fit, has no equivalent here")
    center = plugin.number("center", 0.0, sweep=True) or plugin.dataset.center
    plugin.step("savu_half_turn", center=None if center == "half_width" else center)
    plugin.advance(center="half_width", center_names=plugin.names("out_datasets")[1:] or ["cor"])
    plugin.note("The axis lies in the middle of the new sinograms, which interpolate linearly.")
