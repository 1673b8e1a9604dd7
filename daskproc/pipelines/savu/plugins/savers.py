"""The savers."""

from __future__ import annotations

from typing import Any

from daskproc.pipelines.savu.draft import file_name
from daskproc.pipelines.savu.plugins.resizing import ROUNDING, rescale
from daskproc.pipelines.savu.table import Plugin, savu_plugin


@savu_plugin("Hdf5Saver")
def hdf5_saver(plugin: Plugin) -> None:
    if plugin.value("pattern", "optimum") == "optimum":
        _save(plugin, "result.nxs")
    else:
        _save(plugin, "result.nxs", pattern=plugin.pattern("volume_xz"))


@savu_plugin("TiffSaver")
def tiff_saver(plugin: Plugin) -> None:
    _save_images(plugin, "tiffs")


@savu_plugin("ImageSaver")
def image_saver(plugin: Plugin) -> None:
    plugin.choice("format", "tif", ["tif", "tiff"])
    plugin.ignore("jpeg_quality", "min", "max")
    if dtype := plugin.choice("num_bit", 16, {8: "uint8", 16: "uint16", 32: None}):
        rescale(plugin, "min", "max", dtype)
        plugin.note(f"A limit that is not given is that of all frames. {ROUNDING}")
    _save_images(plugin, "images")


@savu_plugin("MrcSaver")
def mrc_saver(plugin: Plugin) -> None:
    plugin.ignore("pattern", "prefix")
    dtypes = ["int8", "int16", "uint16", "float32", "complex64"]
    # As in Savu, the values are converted without being scaled.
    plugin.step("astype", dtype=plugin.choice("mrc_mode", "uint16", dtypes))
    _save(plugin, "result.mrc")


def _save_images(plugin: Plugin, folder: str) -> None:
    if prefix := plugin.value("prefix"):
        folder = file_name(str(prefix))
        plugin.note("The prefix names the folder, and not the files in it.")
    _save(plugin, f"{folder}/", pattern=plugin.pattern("volume_xz"))


def _save(plugin: Plugin, path: str, **options: Any) -> None:
    plugin.draft.save(plugin.projections().node, path, **options)
    plugin.has_output = False
