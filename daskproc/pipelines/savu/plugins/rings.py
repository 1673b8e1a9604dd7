"""The plugins that remove rings."""

from __future__ import annotations

from typing import Any

from daskproc.pipelines.savu.table import Plugin, converted, savu_plugin

_DEAD_COLUMNS = (
    "As in algotom, dead columns stay if they are a third of all or more, and a window is not cut "
    "down to the detector's width."
)


@savu_plugin("RavenFilter")
def raven_filter(plugin: Plugin) -> None:
    plugin.step(
        "remove_stripes",
        method="raven",
        u=converted(plugin.number("uvalue", 20, sweep=True), abs),
        v=converted(plugin.whole("vvalue", 1, sweep=True), abs),
        n=converted(plugin.number("nvalue", 8, sweep=True), abs),
        padding=plugin.whole("padFT", 50, sweep=True),
    )
    plugin.note("Along an axis of even length, Savu's filter is off centre by one frequency.")


@savu_plugin("RingRemovalSorting")
def ring_removal_sorting(plugin: Plugin) -> None:
    plugin.step("remove_stripes", method="sorting", size=_count(plugin, "size", 31))


@savu_plugin("RemoveAllRings")
def remove_all_rings(plugin: Plugin) -> None:
    sizes = {"sm_size": _count(plugin, "sm_size", 31), "la_size": _count(plugin, "la_size", 71)}
    plugin.step("remove_stripes", method="all", snr=_snr(plugin), **sizes)
    plugin.note(_DEAD_COLUMNS)


@savu_plugin("RemoveLargeRings")
def remove_large_rings(plugin: Plugin) -> None:
    plugin.step("remove_stripes", method="large", snr=_snr(plugin), size=_count(plugin, "size", 71))


@savu_plugin("RemoveUnresponsiveAndFluctuatingRings")
def remove_unresponsive_rings(plugin: Plugin) -> None:
    options = {"size": _count(plugin, "size", 51), "residual": plugin.flag("residual", True)}
    plugin.step("remove_stripes", method="dead", snr=_snr(plugin), **options)
    plugin.note(_DEAD_COLUMNS)


@savu_plugin("RingRemovalInterpolation")
def ring_removal_interpolation(plugin: Plugin) -> None:
    size = _count(plugin, "size", 31)
    plugin.step("remove_stripes", method="interpolation", snr=_snr(plugin), size=size)


@savu_plugin("RingRemovalFiltering")
def ring_removal_filtering(plugin: Plugin) -> None:
    options = {"sigma": _count(plugin, "sigma", 3), "size": _count(plugin, "size", 31)}
    plugin.step("remove_stripes", method="filtering", **options)


@savu_plugin("RingRemovalFitting")
def ring_removal_fitting(plugin: Plugin) -> None:
    sigmas = {"sigma": _count(plugin, "sigmax", 5), "sigma_y": _count(plugin, "sigmay", 30)}
    order = plugin.whole("order", 2, sweep=True)
    plugin.step("remove_stripes", method="fitting", order=order, **sigmas)


@savu_plugin("RingRemovalNormalization")
def ring_removal_normalization(plugin: Plugin) -> None:
    sigma, chunks = plugin.whole("radius", 11, sweep=True), _count(plugin, "number_of_chunks", 1)
    plugin.step("remove_stripes", method="normalization", sigma=sigma, num_chunk=chunks, sort=False)


@savu_plugin("RingRemovalRegularization")
def ring_removal_regularization(plugin: Plugin) -> None:
    plugin.step(
        "remove_stripes",
        method="regularization",
        alpha=plugin.number("alpha", 0.005, sweep=True),
        num_chunk=_count(plugin, "number_of_chunks", 1),
        apply_log=True,
        sort=False,
    )


@savu_plugin("RingRemovalWaveletfft")
def ring_removal_waveletfft(plugin: Plugin) -> None:
    plugin.step(
        "savu_wavelet",
        level=converted(plugin.whole("level", 4, sweep=True), abs),
        sigma=converted(plugin.number("sigma", 1, sweep=True), abs),
        order=converted(plugin.whole("nvalue", 8, sweep=True), abs),
        padding=plugin.whole("padFT", 20, sweep=True),
    )


def _count(plugin: Plugin, name: str, default: int) -> Any:
    return converted(plugin.whole(name, default, sweep=True), lambda count: max(1, count))


def _snr(plugin: Plugin) -> Any:
    return converted(plugin.number("snr", 3.0, sweep=True), lambda snr: max(1.0, snr))
