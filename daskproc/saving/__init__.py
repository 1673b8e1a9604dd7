"""Saving an array: in parallel, and whole or not at all."""

from __future__ import annotations

import operator
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar, overload

from numpy.typing import ArrayLike

from daskproc import engine
from daskproc.data import Data, Frames, as_data
from daskproc.docstrings import documented
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.patterns import Pattern
from daskproc.saving.preparing import prepare
from daskproc.saving.registry import check_options, writer_of
from daskproc.sources import input_files
from daskproc.storage import Protected

__all__ = ["check_options", "prepare", "save", "save_all"]

PathT = TypeVar("PathT", bound=str | os.PathLike[str])


@overload
def save(
    a: ArrayLike | Data | Frames[Data],
    path: str | os.PathLike[str],
    *,
    pattern: str | Pattern | None = None,
    overwrite: bool = False,
    resume: bool = False,
    compute: Literal[True] = True,
    levels: int | None = None,
    like: str | os.PathLike[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> Path: ...
@overload
def save(
    a: ArrayLike | Data | Frames[Data],
    path: str | os.PathLike[str],
    *,
    pattern: str | Pattern | None = None,
    overwrite: bool = False,
    resume: bool = False,
    compute: Literal[False],
    levels: int | None = None,
    like: str | os.PathLike[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> engine.Job: ...
@documented
def save(
    a: ArrayLike | Data | Frames[Data],
    path: str | os.PathLike[str],
    *,
    pattern: str | Pattern | None = None,
    overwrite: bool = False,
    resume: bool = False,
    compute: bool = True,
    levels: int | None = None,
    downsample: str | None = None,
    like: str | os.PathLike[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> Path | engine.Job:
    """Write an array to a file, with its labels, its mask and its history.

    The array is computed and written in parallel, within the memory budget. The output appears
    whole or not at all.

    Parameters
    ----------
    a : Data or Frames or array_like
        The numbers to write. They may also be a NumPy, Dask, xarray, h5py or Zarr array.
    path : str or PathLike
        The output's name, or a URL on an object store. Its ending sets the format: ``.zarr``,
        ``.ome.zarr``, ``.nxs`` or ``.h5``, ``.nc``, ``.fits``, ``.mrc``, ``.uvh5``, ``.tif`` for
        one file of many pages, ``/`` for a folder with a TIFF file for each frame, or that of a
        plugin.
    pattern : str or Pattern, optional
        The frames in which the output will be read, to which its chunks or pages are fitted. By
        default, those of the `Frames`, or else frames of the last two axes.
    overwrite
    resume
    compute
    levels : int, optional
        For OME-Zarr, the number of resolutions, from 1 to 8. Each is half as long in space as the
        one before. By default, as many as bring the longest side down to 512 pixels, but at most 6.
    downsample : {"mean", "nearest"}, optional
        For OME-Zarr, what the smaller levels hold. By default the mean, but the nearest pixel for
        values that may be labels: `bool`, and integers that are not known to be measurements.
    like : str or PathLike, optional
        For UVH5, which needs it, the file to copy. `a` replaces its flags or its visibilities.
        For FITS, the file whose header is kept.
    storage_options
    **options : object
        Further options of the format, such as those of a plugin's writer.

    Returns
    -------
    pathlib.Path or Job
        The path of the output, or for an object store its URL as a string. With ``compute=False``,
        the job that will write it.

    Examples
    --------
    >>> path = dp.save(np.arange(6).reshape(2, 3), "small.nxs")
    >>> dp.open(path)[1].compute()
    array([3, 4, 5])
    """
    writer_of(path)  # which tells of swapped arguments
    output = prepare(
        a,
        path,
        Protected(input_files(as_data(a)._masked)),
        overwrite=overwrite,
        resume=resume,
        storage_options=storage_options,
        pattern=pattern,
        levels=levels,
        downsample=downsample,
        like=like,
        **options,
    )
    job = engine.Job([output], "Saving", operator.itemgetter(0), is_due=compute)
    return job.compute() if compute else job


@overload
def save_all(
    outputs: Mapping[PathT, ArrayLike | Data | Frames[Data]],
    *,
    overwrite: bool = False,
    resume: bool = False,
    compute: Literal[True] = True,
    storage_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> dict[PathT, Path]: ...
@overload
def save_all(
    outputs: Mapping[PathT, ArrayLike | Data | Frames[Data]],
    *,
    overwrite: bool = False,
    resume: bool = False,
    compute: Literal[False],
    storage_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> engine.Job: ...
@documented
def save_all(
    outputs: Mapping[PathT, ArrayLike | Data | Frames[Data]],
    *,
    overwrite: bool = False,
    resume: bool = False,
    compute: bool = True,
    storage_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> dict[PathT, Path] | engine.Job:
    """Write several arrays in one job, so that they share their reads and costly steps.

    Each is written as by `save`. No output appears until all are ready.

    Parameters
    ----------
    outputs : dict
        The array to write for each path. The ending of each path sets its format.
    overwrite
    resume
    compute
    storage_options
    **options : object
        Further options of `save`, such as `pattern` or `levels`. Each goes to the outputs whose
        formats take it.

    Returns
    -------
    dict or Job
        The `pathlib.Path` of each output, under the keys of `outputs`. With ``compute=False``, the
        job that will write them.

    Examples
    --------
    >>> data = dp.from_array(np.arange(24.0).reshape(2, 3, 4))
    >>> paths = dp.save_all({"exact.nxs": data, "grey.tif": dp.rescale(data)})
    >>> dp.open(paths["grey.tif"]).dtype
    dtype('uint8')
    """
    if not isinstance(outputs, Mapping) or not outputs:
        raise ArgumentTypeError('save_all takes a dict, such as {"volume.nxs": volume}')
    taken = {path: {"pattern", *writer_of(path).options} for path in outputs}
    if unused := options.keys() - set().union(*taken.values()):
        raise ArgumentError(f"{min(unused)} has no meaning for the format of any of the outputs")
    inputs = Protected(input_files(s for a in outputs.values() for s in as_data(a)._masked))
    shared: dict[str, Any] = {
        "overwrite": overwrite,
        "resume": resume,
        "storage_options": storage_options,
    }
    prepared = [
        prepare(a, path, inputs, **shared, **{k: v for k, v in options.items() if k in taken[path]})
        for path, a in outputs.items()
    ]
    job = engine.Job(prepared, "Saving", partial(_by_key, list(outputs)), is_due=compute)
    return job.compute() if compute else job


def _by_key(keys: list[Any], paths: list[Path]) -> dict[Any, Path]:
    return dict(zip(keys, paths, strict=True))
