"""A scan: projections, flats and darks."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Any

from daskproc import readers
from daskproc.data import Data, from_array
from daskproc.errors import ArgumentError
from daskproc.readers.nexus import IMAGE_KEY, TOMO_DIMS

# NXtomo's image keys. Key 3 marks an invalid frame.
KEYS = {"projections": 0, "flats": 1, "darks": 2}


@dataclass(frozen=True)
class Scan:
    """Three stacks of images with the axes (angle, y, x). Flats or darks may have no frames."""

    projections: Data
    flats: Data
    darks: Data


def open_scan(
    path: str | os.PathLike[str],
    flats: Any = None,
    darks: Any = None,
    *,
    dataset: str | None = None,
) -> Scan:
    """Open a scan, and separate its frames by their image key. Only metadata is read.

    `flats` and `darks` take the place of the scan's own: a path, `Data` or an array, holding one
    image or a stack.
    """
    data = readers.open(path, dataset)
    if data.ndim != 3:
        raise ArgumentError(f"a scan has 3 axes (angle, y, x), but {data.name} is {data.shape}")
    data = readers.renamed(data, TOMO_DIMS)
    return Scan(
        frames_of_kind(data, "projections"),
        frames_of_kind(data, "flats") if flats is None else _stack(flats, "flats", data),
        frames_of_kind(data, "darks") if darks is None else _stack(darks, "darks", data),
    )


def frames_of_kind(data: Data, kind: str) -> Data:
    """The projections, flats or darks of `data`. With no image key, all are projections."""
    if IMAGE_KEY not in data._coords:
        return data if kind == "projections" else data[:0]
    part = data[data.coords[IMAGE_KEY] == KEYS[kind]]
    return replace(part, _coords={n: c for n, c in part._coords.items() if n != IMAGE_KEY})


def _stack(given: Any, kind: str, scan: Data) -> Data:
    data = readers.open(given) if isinstance(given, str | os.PathLike) else given
    data = data if isinstance(data, Data) else from_array(data)
    if data.ndim == 2:
        data = from_array(data.array[None])
    if data.shape[1:] != scan.shape[1:]:
        raise ArgumentError(f"the {kind} are {data.shape}, but the images are {scan.shape[1:]}")
    return readers.renamed(data, TOMO_DIMS)
