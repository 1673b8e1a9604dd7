"""The one way in for whatever a caller gives as an array, with its labels and its mask."""

from __future__ import annotations

import math
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from daskproc import arrays
from daskproc.arrays import HoldsData, in_memory, is_stored, is_xarray, refuse_units
from daskproc.data.labelled import QUANTITY, Labelled, default_dims
from daskproc.data.labels import coords_of
from daskproc.errors import ArgumentTypeError
from daskproc.ops.masks import Masked
from daskproc.sources import DaskInput, Memory, OpenStore, Source, Stored, stretch
from daskproc.steps import recorded


def labelled(a: Any, *, copy: bool = False) -> Labelled:
    """Wrap `a` with its labels.

    Nothing is read, except to find unknown chunk sizes of a Dask array.

    With `copy`, later changes to an array in memory make no difference, as with Dask.
    """
    if isinstance(a, HoldsData):
        return a._as_data()
    if remedy := arrays.is_not_an_array(a):
        raise ArgumentTypeError(remedy)
    if is_xarray(a):
        return _from_xarray(a, copy)
    values, mask = _sources(a, copy)
    history = recorded("from_array", array=values)
    return Labelled(values, default_dims(values.ndim), _mask_source=mask, _history=history)


def _from_xarray(a: Any, copy: bool) -> Labelled:
    in_file = arrays.is_in_file(a)
    values, mask = Masked(Stored(OpenStore(a.variable))) if in_file else _sources(a.data, copy)
    # xarray keeps attributes through a logarithm, so the quantity is no longer known.
    attrs = {str(key): value for key, value in a.attrs.items() if key != QUANTITY}
    if "grid_mapping" in a.encoding:  # where xarray keeps it once it has made that a coordinate
        attrs["grid_mapping"] = a.encoding["grid_mapping"]
    name, history = None if a.name is None else str(a.name), recorded("from_array", array=values)
    return Labelled(values, tuple(map(str, a.dims)), coords_of(a), {}, name, mask, attrs, history)


def _sources(a: Any, copy: bool) -> Masked:
    if is_stored(a):
        return Masked(Stored(OpenStore(a)))
    if isinstance(a, da.Array):
        refuse_units(a)
        if arrays.has_foreign_mask(da.utils.meta_from_array(a)):
            raise ArgumentTypeError(
                "the chunks of this Dask array have masks that are not NumPy's, and would be "
                "counted; make them with np.ma.masked_array"
            )
        a = a.copy().compute_chunk_sizes() if math.isnan(sum(a.shape)) else a
        if np.ma.isMaskedArray(da.utils.meta_from_array(a)):
            with np.errstate(over="ignore"):  # float16 cannot hold NumPy's usual fill value
                return Masked(DaskInput(da.ma.getdata(a)), DaskInput(da.ma.getmaskarray(a)))
        return Masked(DaskInput(a))
    array = in_memory(a)
    if not np.ma.isMaskedArray(array):
        return Masked(_in_memory(array, copy))
    mask = np.broadcast_to(np.ma.getmask(array), array.shape)
    return Masked(_in_memory(np.ma.getdata(array), copy), _in_memory(mask, copy=True))


def _in_memory(array: NDArray[Any], copy: bool) -> Source:
    if not copy or isinstance(array.base, np.memmap):
        return Memory(array, is_callers=True)
    repeats = tuple(slice(None) if stride else slice(1) for stride in array.strides)
    return stretch(Memory(np.array(array[(*repeats, ...)])), array.shape)
