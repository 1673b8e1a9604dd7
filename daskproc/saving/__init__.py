"""Saving an array as Zarr, NeXus or TIFF: in parallel, and whole or not at all."""

from __future__ import annotations

import os
import uuid
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.core import flatten
from dask.delayed import Delayed
from dask.task_spec import DataNode, List, Task, TaskRef

from daskproc import progress, scratch
from daskproc.data import Data, from_array
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.frames import Frames
from daskproc.frames.choosing import chosen_axes
from daskproc.patterns import FrameAxes, Pattern
from daskproc.readers.contents import NUMERIC
from daskproc.readers.files import is_url
from daskproc.reslice import for_each_chunk, reread, single
from daskproc.saving import staging
from daskproc.saving.destination import Destination
from daskproc.saving.formats import Format
from daskproc.saving.nexus import Nexus
from daskproc.saving.tiff import TiffFile, TiffFolder
from daskproc.saving.zarr import Zarr
from daskproc.settings.folders import require_shared

_BY_SUFFIX: dict[str, type[Format]] = {
    ".zarr": Zarr,
    **dict.fromkeys([".nxs", ".nx", ".h5", ".hdf5", ".hdf"], Nexus),
    **dict.fromkeys([".tif", ".tiff"], TiffFile),
}


def save(
    a: Any,
    path: str | os.PathLike[str],
    *,
    pattern: str | Pattern | None = None,
    overwrite: bool = False,
    compute: bool = True,
) -> Any:
    """Write `Data`, `Frames` or any array, with its axes, coordinates and patterns.

    The name sets the format: .zarr; .nxs or .h5; .tif for one file of many pages; or a folder,
    written "name/", for a TIFF file for each frame. The output is laid out to be read by `pattern`:
    by default that of the `Frames`, or else frames of the last two axes.

    The output appears whole or not at all. An existing one is replaced only with `overwrite`, and
    the input never is. Give the output's `Path`, or with `compute=False` a `Delayed` of it.
    """
    format_type = _format_type(path)
    data, axes = _data_and_axes(a, pattern)
    output = format_type(data, axes)
    destination = Destination.checked(path, output.is_folder, overwrite, data._source.files())
    require_shared(destination.path.parent)
    array = data._source.to_dask(output.pieces.chunks(data._source.layout))
    job = _graph(array, output, destination)
    return progress.compute(job, "Saving") if compute else job


def _format_type(path: Any) -> type[Format]:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"give the array and then a path, not {type(path).__name__}")
    if is_url(text := os.fspath(path)):
        raise ArgumentError(f"cannot save to the URL {text}; save to a folder, and copy that")
    if found := _BY_SUFFIX.get(Path(text).suffix.lower()):
        return found
    if text.endswith(os.sep):
        return TiffFolder
    raise ArgumentError(
        f"cannot tell a format from the name {text!r}; end it with {', '.join(_BY_SUFFIX)}, "
        f"or with {os.sep} for a folder of TIFF files"
    )


def _data_and_axes(a: Any, pattern: str | Pattern | None) -> tuple[Data, FrameAxes]:
    data = a.data if isinstance(a, Frames) else a if isinstance(a, Data) else from_array(a)
    if data.dtype.kind not in NUMERIC:
        raise ArgumentTypeError(f"only numbers can be saved, not {data.dtype}")
    if not data.ndim or 0 in data.shape:
        raise ArgumentError(f"the data has shape {data.shape}, so there is no frame to save")
    if pattern is None and isinstance(a, Frames):
        return data, a._axes
    pattern = Pattern(range(data.ndim)[-2:]) if pattern is None else pattern
    return data, chosen_axes(data.dims, data.patterns, pattern, None, None)


def _graph(array: da.Array, output: Format, destination: Destination) -> Delayed:
    """Make a folder beside the output, begin the output in it, write each chunk, and commit."""
    token = uuid.uuid4().hex
    folder = scratch.lazy_folder(destination.staging_request(output.least_bytes), token)
    job = staging.Job(output, destination, array.chunks)
    node = single(DataNode(f"save-job-{token}", job))
    inputs = TaskRef(node.key), TaskRef(folder.key)
    begun = single(Task(f"save-begin-{token}", staging.Job.begin, *inputs), node, folder)
    # Chunks that were made before the output is begun would wait in memory.
    arguments = node, folder, begun, reread(array, begun)
    meta = np.empty((0,) * array.ndim)
    written = for_each_chunk(staging.write, f"save-{token}", array.chunks, meta, *arguments)
    (written,) = dask.optimize(written)  # as an array: a Delayed's chains of tasks are not fused
    parts = List(*map(TaskRef, flatten(written.__dask_keys__())))
    commit = Task(f"save-commit-{token}", staging.Job.commit, *inputs, parts)
    return single(commit, node, folder, written)
