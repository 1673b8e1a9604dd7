"""Checking that the fields of each scan line up, and that the scans are alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.data import Data, as_data, default_dims, renamed
from daskproc.data.aligning import is_same
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.sources import Memory, Source, stretch
from daskproc.steps.history import HistoryEntry

_ADDED_FIELDS = ("scan", "corner")


@dataclass(frozen=True, eq=False)
class Aligned:
    dims: tuple[str, ...]
    arrays: list[dict[str, Source]]  # for each scan; a mask is the field NAME_mask
    constants: dict[str, NDArray[Any]]  # with a value for each scan
    histories: list[HistoryEntry | None]


def aligned(given: Any) -> Aligned:
    scans = [given] if isinstance(given, Mapping) else given
    if not (isinstance(scans, Sequence) and scans and all(isinstance(s, Mapping) for s in scans)):
        raise ArgumentTypeError('patches takes a dict, such as {"image": data}, or a list of them')
    names = [name for name, value in scans[0].items() if not _is_constant(value)]
    if not names:
        raise ArgumentError("patches need a field that is an array")
    fields: list[dict[str, Data]] = []
    for number, scan in enumerate(scans):
        array_names = [name for name, value in scan.items() if not _is_constant(value)]
        if odd := (scan.keys() ^ scans[0].keys()) | (set(array_names) ^ set(names)):
            raise ArgumentError(f"scan {number} differs from scan 0 in the field {min(odd)!r}")
        fields.append(_lined_up({name: as_data(scan[name]) for name in names}, number, fields[:1]))
    masked = [
        name for name in names if any(scan_fields[name]._mask_source for scan_fields in fields)
    ]
    if taken := scans[0].keys() & {*_ADDED_FIELDS, *(f"{name}_mask" for name in masked)}:
        raise ArgumentError(f"each patch gets a field {min(taken)!r} of its own; rename yours")
    constants = {
        name: _column([scan[name] for scan in scans]) for name in scans[0] if name not in names
    }
    return Aligned(
        fields[0][names[0]].dims,
        [_sources(scan_fields, masked) for scan_fields in fields],
        constants,
        [data._history for scan_fields in fields for data in scan_fields.values()],
    )


def _is_constant(value: Any) -> bool:
    return np.isscalar(value) or (isinstance(value, np.ndarray) and not value.ndim)


def _column(values: list[Any]) -> NDArray[Any]:
    is_text = any(isinstance(value, str | bytes) for value in values)
    return np.array(values, object if is_text else None)


def _lined_up(scan: dict[str, Data], number: int, first: list[dict[str, Data]]) -> dict[str, Data]:
    """Give all fields of a scan the same axes in one order.

    A plain array takes the others' names.
    """
    models = list((first[0] if first else scan).values())
    named = [data for data in models if data.dims != default_dims(data.ndim)]
    dims = (named or models)[0].dims
    done: dict[str, Data] = {}
    for name, data in scan.items():
        where = f"field {name!r} of scan {number}"
        if data.dims == default_dims(len(dims)):
            data = renamed(data, dims)
        if set(data.dims) != set(dims):
            raise ArgumentError(f"{where} has the axes {data.dims}, but the others have {dims}")
        if data.dtype.kind not in "biufc":
            raise ArgumentTypeError(f"{where} holds {data.dtype}, not numbers")
        if first and data.dtype.name != first[0][name].dtype.name:
            raise ArgumentError(f"{where} is {data.dtype}, but in scan 0 {first[0][name].dtype}")
        done[name] = data = data if data.dims == dims else data.transpose(dims)
        for other, earlier in done.items():
            if data.shape != earlier.shape:
                raise ArgumentError(f"{where} is {data.shape}, but {other!r} is {earlier.shape}")
            try:
                for key in data._coords.keys() & earlier._coords.keys():
                    is_same(key, data._coords[key], earlier._coords[key])
            except ArgumentError as error:
                raise ArgumentError(f"{where} does not line up with {other!r}: {error}") from None
    return done


def _sources(scan: dict[str, Data], masked: list[str]) -> dict[str, Source]:
    sources = {name: data._masked.filled(0, data.dtype.name) for name, data in scan.items()}
    for name in masked:
        nothing = Memory(np.zeros((1,) * scan[name].ndim, bool))
        sources[f"{name}_mask"] = scan[name]._mask_source or stretch(nothing, scan[name].shape)
    return sources
