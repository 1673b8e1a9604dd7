"""The plugins that reconstruct."""

from __future__ import annotations

from typing import Any

from daskproc.pipelines.savu import expressions
from daskproc.pipelines.savu.expressions import Sweep, is_number
from daskproc.pipelines.savu.plugins.loading import preview
from daskproc.pipelines.savu.table import Plugin, converted, savu_plugin

_WINDOWS = {name: name for name in ("cosine", "hamming", "hann")}
_ASTRA_FILTERS = {"ram-lak": "ramp", "shepp-logan": "shepp-logan", **_WINDOWS}
_SKIMAGE_FILTERS = {"ramp": "ramp", "shepp-logan": "shepp-logan", **_WINDOWS}
_TOMOPY_FILTERS = {"ramlak": "ramp", "shepp": "shepp-logan", **_WINDOWS}
_TOMOPY_FILTERS |= {"parzen": "parzen", "butterworth": "butterworth"}


@savu_plugin("AstraReconCpu", "AstraReconGpu")
def astra_recon(plugin: Plugin) -> None:
    algorithm = "FBP" if plugin.name == "AstraReconCpu" else "FBP_CUDA"
    plugin.choice("algorithm|reconstruction_type", algorithm, [algorithm])
    plugin.ignore("n_iterations", "number_of_iterations", "projector", "res_norm")
    window = plugin.choice("FBP_filter", "ram-lak", _ASTRA_FILTERS, sweep=True)
    _reconstruct(plugin, "ASTRA's back-projection", window, mask_ratio=_mask_ratio(plugin))


@savu_plugin("TomopyRecon")
def tomopy_recon(plugin: Plugin) -> None:
    plugin.choice("algorithm", "gridrec", ["gridrec", "fbp"])
    plugin.ignore("n_iterations", "reg_par")
    if plugin.value("filter_name", "ramlak") in (None, "none"):
        window = "ramp"
        plugin.note("For filter_name None, Savu filters nothing. This takes its default, ramlak.")
    else:
        window = plugin.choice("filter_name", "ramlak", _TOMOPY_FILTERS, sweep=True)
    _reconstruct(plugin, "TomoPy", window, mask_ratio=_mask_ratio(plugin))
    plugin.note(
        "Values are true attenuations, from which gridrec's differ by a factor that depends on its "
        "padding. The windows hann and hamming are scikit-image's, which are wider."
    )


@savu_plugin("ScikitimageFilterBackProjection")
def scikitimage_filter_back_projection(plugin: Plugin) -> None:
    plugin.ignore("ratio", "circle")  # Savu does not use the first, and the note has the second
    plugin.choice("interpolation", "linear", ["linear", "nearest", "cubic"])
    window = plugin.choice("filter", "ramp", _SKIMAGE_FILTERS, sweep=True)
    _reconstruct(plugin, "scikit-image's interpolation", window, size=_size(plugin, "output_size"))


@savu_plugin("TomobarRecon3d")
def tomobar_recon_3d(plugin: Plugin) -> None:
    """A list from before `reconstruction_method` means FISTA."""
    plugin.choice("reconstruction_method", "FBP3D", ["FBP3D"])
    if "reconstruction_method" not in plugin.parameters:
        plugin.refusals.append("FISTA has no equivalent")
    for_iterations = ("algorithm_", "data_", "regularisation_")
    plugin.ignore(*(name for name in plugin.parameters if name.startswith(for_iterations)))
    plugin.ignore("padding", "ratio")
    _reconstruct(plugin, "ToMoBAR's back-projection", "shepp-logan")
    plugin.note(
        "The filter is Shepp and Logan's, in place of ToMoBAR's own sinc window and its scale."
    )


@savu_plugin("SimpleRecon")
def simple_recon(plugin: Plugin) -> None:
    plugin.ignore("ratio")
    _reconstruct(plugin, "Savu's demonstration", "ramp")
    plugin.note(
        "Values are true attenuations. SimpleRecon takes another logarithm, ignores the angles, "
        "and has a filter and a scale of its own."
    )


def _reconstruct(plugin: Plugin, replaced: str, window: Any, **options: Any) -> None:
    """What all of Savu's reconstructions share."""
    plugin.ignore("centre_pad", "outer_pad", "sino_pad")
    if plugin.value("init_vol") is not None:
        plugin.refuse("init_vol")
    if plugin.dataset.is_volume:
        plugin.refusals.append("its input is a volume already")
    if entries := preview(plugin):
        plugin.step("preview", preview=dict(zip(("angle", "y", "x"), entries, strict=True)))
    plugin.ignore("log_func")
    if plugin.flag("log", True):
        _logarithm(plugin)
    if not plugin.dataset.is_logarithm:
        plugin.step("positive")  # after which reconstruct no longer knows them for transmissions
        plugin.note("As in Savu, this reconstructs values whose logarithm was never taken.")
    size = _size(plugin, "vol_shape")
    options["size"] = options.get("size") or size
    plugin.step("reconstruct", center=_center(plugin), filter=window, pixel_size=1, **options)
    plugin.advance(is_volume=True, center=None)
    plugin.note(
        f"Slices are made by gridding, and not by {replaced}. They have the axis at pixel "
        "size // 2, are 0 outside their circle, and lie along the first axis. All columns count, "
        "and the edges are continued, whatever the padding. A whole turn about an axis off the "
        "middle is blended, in slices that grow to hold it."
    )
    _force_zero(plugin)


def _logarithm(plugin: Plugin) -> None:
    steps = expressions.log_steps(str(plugin.value("log_func", "np.nan_to_num(-np.log(sino))")))
    if steps is None:
        plugin.refuse("log_func", "is not a formula of np.log, np.abs and numbers, and is not run")
    for step, operand in steps or []:
        if step != "minus_log":
            plugin.step(step, operands=operand, dtype="float32")
        elif plugin.dataset.is_logarithm:
            plugin.note(
                "This list takes a logarithm twice, which inverts the slices or makes them 0, as "
                "in Savu. After PaganinFilter, set log to false."
            )
            plugin.step("where", valid=plugin.aside("positive", "greater", operands=0))
            plugin.step("filled", value=1)
            plugin.step("log")
            plugin.step("negative")
        else:
            plugin.step("minus_log")
            plugin.advance(is_logarithm=True)
            plugin.note("A transmission under 1e-6 counts as 1e-6; Savu takes a negative one as 1.")


def _center(plugin: Plugin) -> Any:
    """A centre that an earlier plugin has set comes before the parameter."""
    name = "centre_of_rotation|center_of_rotation"
    given, found = plugin.value(name, 0.0), plugin.dataset.center
    if found and isinstance(given, Sweep):
        plugin.note("The centre that was found overrides the swept ones, which add no axis.")
    if found and (not isinstance(given, str) or given in plugin.dataset.center_names):
        return found
    if isinstance(given, dict):
        centers = {str(row): expressions.literal(column) for row, column in given.items()}
        if not all(row.isdecimal() and is_number(column) for row, column in centers.items()):
            plugin.refuse(name, "is not a column for each of some rows")
        return centers
    return converted(plugin.number(name, 0.0, sweep=True), lambda column: column or "half_width")


def _size(plugin: Plugin, name: str) -> int | None:
    return None if plugin.value(name) in (None, "fixed", "auto") else plugin.whole(name, 1)


def _mask_ratio(plugin: Plugin) -> Any:
    match plugin.value("ratio", 0.95):
        case [ratio, fill] if is_number(ratio) and (fill == 0 or isinstance(fill, str)):
            pass
        case _:
            ratio = plugin.number("ratio", 0.95, sweep=True)
    return None if plugin.value("outer_pad") else converted(ratio, lambda value: min(value, 1))


def _force_zero(plugin: Plugin) -> None:
    limits = plugin.value("force_zero") or [None, None]
    limits = list(map(expressions.literal, limits)) if isinstance(limits, list) else []
    if len(limits) != 2 or not all(limit is None or is_number(limit) for limit in limits):
        plugin.refuse("force_zero", "is not two limits")
        return
    for limit, comparison in zip(limits, ("greater_equal", "less_equal"), strict=True):
        if limit is not None:
            plugin.step("where", valid=plugin.aside("in_range", comparison, operands=limit))
    if limits != [None, None]:
        plugin.step("filled", value=0)
