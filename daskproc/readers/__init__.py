"""Opening files as `Data`: one reader for each format."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from daskproc.data import Data
from daskproc.errors import ArgumentError, MissingFileError
from daskproc.patterns import Pattern
from daskproc.readers.nexus import open_nexus


def open(
    path: str | os.PathLike[str],
    dataset: str | None = None,
    *,
    dims: Sequence[str] | None = None,
    patterns: Mapping[str, Pattern] | None = None,
) -> Data:
    """Open an array in a NeXus or HDF5 file. Only metadata is read.

    `dataset` is its path in the file, and may be left out if there is only one candidate. `dims`
    renames the axes, and `patterns` adds to or replaces the standard ones.
    """
    location = Path(path).expanduser().absolute()
    if not location.exists():
        raise MissingFileError(f"{path} does not exist; check the path")
    data = open_nexus(location, dataset)
    if dims is not None:
        data = renamed(data, tuple(dims))
    return replace(data, _patterns={**data.patterns, **(patterns or {})})


def renamed(data: Data, dims: tuple[str, ...]) -> Data:
    """`data` with other axis names. Coordinates and patterns follow their axes."""
    if len(dims) != data.ndim:
        raise ArgumentError(f"shape {data.shape} needs {data.ndim} axis names, not {dims}")
    new: dict[int | str, str] = dict(zip(data.dims, dims, strict=True))
    coords = {new.get(name, name): replace(c, dim=new[c.dim]) for name, c in data._coords.items()}
    patterns = {
        name: Pattern([new[d] for d in p.core], p.slices and [new[d] for d in p.slices])
        for name, p in data.patterns.items()
    }
    return Data(data._source, dims, coords, patterns, data.name)
