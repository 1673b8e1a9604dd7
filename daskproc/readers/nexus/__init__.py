"""NeXus, Data Exchange, netCDF-4 and plain HDF5: which array is meant, and what its axes are."""

from __future__ import annotations

import posixpath
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from daskproc.data import Data, coordinate
from daskproc.data.labels import with_values
from daskproc.errors import ReadError, warn
from daskproc.ops import masks
from daskproc.ops.masks import Masked
from daskproc.readers import metadata, uvh5
from daskproc.readers.checked import CheckedStore, Checks
from daskproc.readers.contents import Entry, Opening, ScanWarning, absent, check_numeric
from daskproc.readers.hdf5.scales import is_by_netcdf_library
from daskproc.readers.hdf5.store import Hdf5Store
from daskproc.readers.hdf5.tree import Broken, Node, open_tree
from daskproc.readers.hdf5.written import measured, read_all
from daskproc.readers.nexus import axes, beam, flips, tomography, values
from daskproc.readers.nexus.signals import BLOCK, EXCHANGE_STACKS, Survey, broken_link, is_exchange
from daskproc.readers.nexus.tomography import IMAGE_KEY, TOMO_DIMS, angle_axis
from daskproc.sources import Store

__all__ = ["IMAGE_KEY", "TOMO_DIMS", "angle_axis", "entries", "exchange_reference", "open_data"]

_CONSTANTS = {
    "flats": "process/acquisition/flat_fields/flat_field_value",
    "darks": "process/acquisition/dark_fields/dark_field_value",
}


def entries(path: str) -> list[Entry]:
    with open_tree(path) as root:
        return uvh5.entries(root) or Survey(root).entries()


def open_data(path: str, opening: Opening) -> Data:
    with open_tree(path, opening.partial) as root:
        if (data := uvh5.open_data(root, opening)) is not None:
            return data
        survey = Survey(root)
        signal = _signal(survey, opening.dataset, 3 if opening.as_scan else None)
        group = survey.ancestors(signal)[0]
        # xarray carries a description along, whatever it does to the axes and the coordinates.
        stored = None if is_by_netcdf_library(root) else _stored(signal)
        saved = metadata.restore_for(signal.shape, stored, path)
        is_named = posixpath.basename((opening.dataset or "").rstrip("/")) == signal.basename
        if BLOCK.fullmatch(signal.basename) and not is_named and group.text("NX_class") == "NXdata":
            given = values.of_blocks(signal, group, opening.decode)
        else:
            given = measured(signal, _store(signal, stored if saved else None), opening.decode)
        signal = replace(signal, extent=given.values.shape)
        if saved and stored:
            fields = stored["fields"] if "fields" in stored else _fields_of_version_1(saved)
            found = axes.describe_signal(signal, group, opening.decode)
            description = axes.with_own_fields(saved, fields, found)
        else:
            description = _describe(survey, signal, opening)
        description = description.with_attrs(signal.attrs, opening.decode)
        is_stack = opening.as_scan and signal.ndim == 3 and not saved
        reversed_axes = flips.declared_flips(survey, signal) if is_stack else None
        if not opening.decode:
            data = description.of(given, signal.path, None)
            return data if reversed_axes is None else flips.with_flips(data, reversed_axes)
        bad, coding = values.bad_pixels(survey, signal, group, values.coding_of(signal, group))
        given = Masked(given.values, masks.either(signal.shape, given.mask, bad))
        data = description.of(given, signal.path, coding)
        factors = values.factor_arrays(signal, group)
        data = data._with(values.scaled(data._masked, signal, factors))
        return data if reversed_axes is None else flips.with_flips(data, reversed_axes)


def exchange_reference(path: str, beside: str | None, kind: str) -> str | float | None:
    """The name of the flats or darks that Data Exchange keeps beside the projections, or the one
    number that stands for them."""
    folder, name = posixpath.split(beside or "/exchange/data")
    stack = posixpath.join(folder, EXCHANGE_STACKS[kind])
    with open_tree(path) as root:
        if name != "data" or not isinstance(root.find(folder), Node):
            return None
        found = root.find(stack)
        if found and not (isinstance(found, Node) and 0 in found.shape):
            return stack
        constant = root.dataset(_CONSTANTS[kind])
        is_number = constant and constant.dtype.kind in "iuf" and np.prod(constant.shape) == 1
        return float(read_all(constant).item()) if constant and is_number else None


def _store(signal: Node, stored: dict[str, Any] | None) -> Store:
    store = Hdf5Store.describe(signal)
    if not (checks := _checks(signal, stored)):
        return store
    find = _find_checks, store.file.path, signal.name
    return CheckedStore.of(replace(store, is_checked=True), checks, signal.files[0], *find)


def _stored(signal: Node) -> dict[str, Any] | None:
    if not h5py.h5a.exists(signal.h5.id, metadata.KEY.encode()):
        return None
    return metadata.unsealed(signal.text(metadata.KEY), signal.files[-1])


def _fields_of_version_1(saved: metadata.Description) -> dict[str, str]:
    fields: dict[str, str] = {}
    for name in saved.coords:
        fields[name] = axes.field_name(name, {"data", "patterns", *fields.values()})
    return fields


def _checks(signal: Node, stored: dict[str, Any] | None) -> Checks | None:
    """Those of a dataset as `save` made it, and not of one that only got its attributes."""
    checks, dataset = metadata.checks_in(stored, signal.files[-1]), signal.h5
    is_as_saved = dataset.fletcher32 and dataset.id.get_create_plist().get_nfilters() == 1
    return checks if checks and is_as_saved and dataset.chunks == checks.cell else None


def _find_checks(path: str, name: str) -> Checks | None:
    with open_tree(path) as root:
        signal = root.dataset(name)
        return _checks(signal, _stored(signal)) if signal else None


def _signal(survey: Survey, dataset: str | None, rank: int | None) -> Node:
    if dataset is None:
        return survey.signal(rank)
    found = survey.root.find(dataset)
    if found is None:
        raise absent(survey.file, dataset, survey.entries())
    if isinstance(found, Broken):
        raise broken_link(survey.file, found)
    if found.is_group:
        return Survey(found).signal(rank)
    check_numeric(found.dtype, f"{found.path} in {survey.file}")
    return found


def _describe(survey: Survey, signal: Node, opening: Opening) -> metadata.Description:
    home = survey.ancestors(signal)[0]
    if home.text("NX_class") not in (None, "NXdata"):  # a detector, whose plot may be elsewhere
        plots = [g for g in survey.holders(signal) if g.text("NX_class") == "NXdata"]
        home = next((group for group in plots if axes.names_axes(group, signal)), home)
    plain = axes.describe_signal(signal, home, opening.decode)
    if signal.ndim != 3:
        return plain
    axis = angle_axis(plain.dims)
    name, count = plain.dims[axis], signal.shape[axis]

    def faulty(error: ReadError, is_fatal: bool, effect: str) -> None:
        if is_fatal:
            raise error
        warn(f"{error}; {effect}", ScanWarning)

    try:
        key = tomography.image_key(survey, signal, count)
    except ReadError as error:
        faulty(error, opening.as_scan, "flats and darks cannot be told from projections")
        return plain
    is_scan = key is not None or opening.as_scan
    angles = None
    try:
        if is_scan or (is_exchange(home) and signal.basename == "data"):
            is_projection = np.ones(count, bool) if key is None else key == 0
            angles = tomography.angles(survey, signal, name, plain.coords.get(name), is_projection)
    except ReadError as error:
        if opening.needs_angles:
            faulty(error, opening.as_scan, "the frames have no angles")
    if not is_scan:
        found = {} if angles is None else {name: with_values(angles, angles.values, [name])}
        return replace(plain, coords=plain.coords | found)
    dims = list(TOMO_DIMS[1:])
    dims.insert(axis, TOMO_DIMS[0])
    tomo = plain.renamed(tuple(dims))
    coords = {name: c for name, c in tomo.coords.items() if TOMO_DIMS[0] not in c.dims}
    found = {} if key is None else {IMAGE_KEY: coordinate(TOMO_DIMS[0], key)}
    if opening.as_scan:
        tomo = replace(tomo, attrs=beam.beam_attrs(survey, signal) | tomo.attrs)
        coords |= tomography.pixel_places(
            survey, signal, dict(zip(dims, signal.shape, strict=True))
        )
    return replace(tomo, coords=found | ({} if angles is None else {TOMO_DIMS[0]: angles}) | coords)
