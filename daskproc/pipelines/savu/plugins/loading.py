"""The loader, and the corrections with flats and darks."""

from __future__ import annotations

import re
from typing import Any

from daskproc.pipelines.savu import expressions
from daskproc.pipelines.savu.expressions import is_number
from daskproc.pipelines.savu.table import Plugin, savu_plugin

_USUAL_KEY = "entry1/tomo_entry/instrument/detector/image_key"


@savu_plugin("NxtomoLoader")
def nxtomo_loader(plugin: Plugin) -> None:
    opening = {"dataset": _inside(plugin.value("data_path", "entry1/tomo_entry/data/data"))}
    if (key := plugin.value("image_key_path")) and _inside(key) != _inside(_USUAL_KEY):
        opening["image_key"] = _inside(key)
    for_normalize: dict[str, Any] = {}
    for kind in ("flat", "dark"):
        match plugin.value(kind) or [None, None, 1]:
            case [None | "None", _, _]:
                pass
            case [str(file), str(dataset), scale] if is_number(scale):
                opening[f"{kind}s"] = f"{file}::{_inside(dataset)}"
                for_normalize |= {} if scale == 1 else {f"{kind}_scale": scale}
            case _:
                plugin.refuse(kind, "is not a file, a path inside it and a scale")
    if runs := plugin.value("ignore_flats"):
        runs = runs if isinstance(runs, list) else [runs]
        if all(type(run) is int and run > 0 for run in runs):
            for_normalize["bad_flat_runs"] = [run - 1 for run in runs]
        else:
            plugin.refuse("ignore_flats", "is not a list of numbers from 1 up")
    if plugin.value("3d_to_4d"):
        plugin.refuse("3d_to_4d")
    plugin.draft.opening.arguments = opening | _angles(plugin)
    if entries := preview(plugin):
        plugin.draft.opening.arguments["preview"] = entries
    plugin.advance(for_normalize=for_normalize)


def _inside(path: Any) -> str:
    return "/" + str(path).strip().lstrip("/")


def _angles(plugin: Plugin) -> dict[str, Any]:
    if (given := plugin.value("angles")) is None:
        return {}
    if re.fullmatch(r"[\w/-]+/[\w-]+", str(given)):  # without a suffix, so no text file
        return {"angles": ["{folder}/{name}::" + _inside(given), "degrees"]}
    if (angles := expressions.angles(str(given))) is None:
        plugin.refuse("angles", "is not a path, a list, np.linspace or np.arange, and is not run")
    return {"angles": angles}


def preview(plugin: Plugin) -> list[str]:
    """The entries of a plugin's preview for (angle, y, x), or none if it keeps everything."""
    given = plugin.value("preview") or []
    listed = given.strip("[] ").split(",") if isinstance(given, str) else given
    entries = [str(e).strip(" '\"") for e in listed] if isinstance(listed, list) else [""]
    if entries and (len(entries) < 3 or set(entries[3:]) - {":"}):
        plugin.refuse("preview", "has no equivalent (it may select along angle, y and x)")
        return []
    return entries[:3] if set(entries) - {":"} else []


@savu_plugin("DarkFlatFieldCorrection")
def dark_flat_field_correction(plugin: Plugin) -> None:
    plugin.ignore("pattern", "warn_proportion")
    _normalize(plugin)
    low, high = (plugin.number(name, None) or None for name in ("lower_bound", "upper_bound"))
    if low or high:  # Savu takes a bound of 0 for none
        plugin.step("clip", min=low, max=high)


@savu_plugin("TimeBasedCorrection")
def time_based_correction(plugin: Plugin) -> None:
    _normalize(plugin, interpolate_flats=True)
    plugin.note(
        "Flats are interpolated between the middles of their runs, and not from the first "
        "projection to the last. All darks are averaged, and not interpolated."
    )
    if plugin.flag("in_range", False):
        plugin.step("clip", max=1)


def _normalize(plugin: Plugin, **options: Any) -> None:
    if not plugin.dataset.is_scan:
        plugin.refusals.append("it needs the raw scan, which only a dezinger may come before")
    plugin.scan_step("normalize", average="mean", **options, **plugin.dataset.for_normalize)
    plugin.advance(is_scan=False)
    plugin.note("Dead pixels are filled from their neighbours, or are 1 outside the beam.")
