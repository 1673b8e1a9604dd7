"""Telling apart the arrays that callers bring, without importing their libraries."""

from __future__ import annotations

import sys
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from daskproc.errors import ArgumentTypeError

_PLAIN = {bool, int, float, complex, np.ndarray}
# The libraries in whose arrays `mask` is True where a value is to be left out, as in `np.ma`.
_MASK_AS_NUMPY_DOES = {"astropy", "marray"}


class HoldsData:
    """`Data`, or something that stands for its `Data` wherever an array is taken."""

    _is_frames = False

    @abstractmethod
    def _as_data(self) -> Any: ...


class Stacks:
    """Several `Data` that go through some steps together, as those of a scan do."""

    _history: Any

    @abstractmethod
    def _each(self, function: Callable[[Any], Any]) -> Self:
        """These stacks after `function`."""

    @abstractmethod
    def _recorded(self, history: Any) -> Self:
        """These stacks with another history."""


def is_xarray(a: Any) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(a, xarray.DataArray)


def is_in_file(a: Any) -> bool:
    """Whether xarray has opened a `DataArray` without Dask, so that `data` would load it all."""
    return not a.chunks and not a.variable._in_memory


def is_dataset(a: Any) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(a, xarray.Dataset)


def is_lazy(a: Any) -> bool:
    """Whether `a` is one of Dask's collections, as `Data` is."""
    return hasattr(type(a), "__dask_keys__") and not is_xarray(a)


def is_stored(a: Any) -> bool:
    """Whether `a` is an array of h5py or Zarr, which may be far larger than memory."""
    package = type(a).__module__.partition(".")[0]
    return package in ("h5py", "zarr") and hasattr(a, "chunks") and hasattr(a, "dtype")


def is_not_an_array(a: Any) -> str | None:
    """What to do instead, if `a` is one of the things that users mistake for an array."""
    if isinstance(a, Stacks):
        return "this is a whole scan; give it to tomo.normalize first, or take its projections"
    if is_dataset(a):
        return "a Dataset has several arrays; pass one, as dataset[name]"
    if hasattr(a, "schema"):
        return "records have several fields; pass one, as records.array(name)"
    return None


def in_memory(a: Any) -> NDArray[Any]:
    """`a` as a NumPy array, which is masked if anything in `a` is. An array is not copied."""
    if type(a) is np.ndarray:
        return a
    refuse_units(a)
    if _holds_masks(a):
        items = [in_memory(item.compute() if is_lazy(item) else item) for item in a]
        return np.ma.stack(items) if any(map(np.ma.isMaskedArray, items)) else np.stack(items)
    if np.ma.isMaskedArray(a):
        return a
    return _as_masked_array(a) if has_foreign_mask(a) else np.asarray(a)


def has_foreign_mask(a: Any) -> bool:
    """Whether `a` has a mask that is not NumPy's, and that `np.asarray` would drop."""
    if np.ma.isMaskedArray(a) or is_xarray(a) or isinstance(a, HoldsData):
        return False
    mask, nulls = getattr(a, "mask", None), getattr(a, "null_count", 0)
    return (
        (mask is not None and not callable(mask))
        or hasattr(a, "get_mask")  # PyTorch
        or _is_nullable(a)
        or bool(np.any(nulls() if callable(nulls) else nulls))  # Arrow and Polars
    )


def _is_nullable(a: Any) -> bool:
    """Whether `a` has one of the types with which pandas keeps a mask."""
    return hasattr(a, "isna") and hasattr(getattr(a, "dtype", None), "numpy_dtype")


def _as_masked_array(a: Any) -> NDArray[Any]:
    if _is_nullable(a):
        return np.ma.masked_array(a.to_numpy(a.dtype.numpy_dtype, na_value=0), np.asarray(a.isna()))
    packages = {kind.__module__.partition(".")[0] for kind in type(a).__mro__}
    if packages.isdisjoint(_MASK_AS_NUMPY_DOES):
        raise ArgumentTypeError(
            f"the array is a {type(a).__name__} with a mask or missing values, which would be "
            "counted; pass it as np.ma.masked_array(values, mask)"
        )
    values = in_memory(a.unmasked if hasattr(a, "unmasked") else a.data)
    return np.ma.masked_array(values, np.broadcast_to(np.asarray(a.mask, bool), values.shape))


def _holds_masks(a: Any) -> bool:
    """Whether `a` is a list of what may have masks, which NumPy would drop."""
    if not isinstance(a, list | tuple) or set(map(type, a)) <= _PLAIN:
        return False
    return any(
        np.ma.isMaskedArray(item) or is_lazy(item) or has_foreign_mask(item) or _holds_masks(item)
        for item in a
    )


def refuse_units(a: Any, name: str = "the array") -> None:
    """Raise for a quantity of astropy, pint or unyt, bare or in a list, mask or Dask array."""
    if isinstance(a, list | tuple):
        if not all(kind in _PLAIN or issubclass(kind, np.generic) for kind in set(map(type, a))):
            for item in a:
                refuse_units(item, name)
        return
    inner = a.data if isinstance(a, np.ma.MaskedArray) else getattr(a, "_meta", None)
    for holder in (a, inner):
        unit = getattr(holder, "unit", getattr(holder, "units", None))
        # For a table, `unit` may be a column of that name, which has a shape and is no unit.
        if unit is not None and not getattr(unit, "shape", ()):
            remedy = "its plain numbers (.value or .magnitude)"
            if has_foreign_mask(holder):  # the plain numbers of a CCDData have no mask
                remedy = "its plain numbers with its mask, as np.ma.masked_array(values, mask)"
            raise ArgumentTypeError(
                f"{name} is a {type(holder).__name__} in {str(unit)!r}, and the result would lose "
                f"that unit; pass {remedy}"
            )
