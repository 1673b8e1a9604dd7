"""Giving a step's results back as the kind of array that came in."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from numpy.typing import NDArray

from daskproc.arrays import HoldsData, is_lazy, is_xarray
from daskproc.errors import AxisError

if TYPE_CHECKING:
    import dask.array
    import xarray

    from daskproc.data import Data

# For the signature of a step, which gives back the kind of array that its caller has passed. Inside
# the function that array is `Data`, or NumPy's. `Any` admits lists, `Frames` and arrays on disk.
# It must come first, or type checkers choose it for every array.
ArrayT = TypeVar(
    "ArrayT", Any, "Data", "dask.array.Array", "xarray.DataArray", "xarray.Dataset", NDArray[Any]
)


def first_lazy(values: Iterable[Any]) -> Any:
    """The first of some arguments that is not in memory, or that a list among them holds."""
    for value in values:
        is_pair = isinstance(value, list | tuple) and len(value) <= 2
        for item in value if is_pair else [value]:
            if isinstance(item, HoldsData) or is_lazy(item) or (is_xarray(item) and item.chunks):
                return item
    return None


def given_back(results: Sequence[Data], array: Any, others: Iterable[Any]) -> list[Any]:
    """`Data` for `Data`, a Dask array for one, and NumPy's for what is not lazy.

    A lazy one among the `others` makes the results lazy too. A `DataArray` gives `DataArray`s.
    """
    from daskproc.data.collection import as_dask_arrays, computed_here

    lazy = first_lazy([array, *others])
    if isinstance(lazy, HoldsData) and not is_xarray(array):
        return list(results)
    if is_xarray(array):
        results = [result._without_mask() for result in results]
    values = computed_here(results) if lazy is None else as_dask_arrays(results)
    if not is_xarray(array):
        return values
    from daskproc.data.labels import as_data_array

    return [as_data_array(*pair, like=array) for pair in zip(results, values, strict=True)]


def for_each_variable(
    apply: Callable[[Any, Mapping[str, Any]], Any], dataset: Any, axis: Any
) -> Any:
    """A step's result for an `xarray.Dataset`. `apply` gets a variable, and arguments to replace.

    As in xarray, a variable that lacks the axes stays as it is, and one that has them but holds no
    numbers is left out.
    """
    names = [axis] if isinstance(axis, str) else axis
    if names is not None and not (isinstance(names, list | tuple) and {*names} <= {*dataset.dims}):
        known = ", ".join(map(str, dataset.dims))
        raise AxisError(f"the axes of a Dataset go by their names, {known}, and not by {axis!r}")
    results, untouched, refusal = {}, {}, None
    for name, variable in dataset.data_vars.items():
        shared = [dim for dim in names or variable.dims if dim in variable.dims]
        if not shared:
            untouched[name] = variable
        elif variable.dtype.kind in "biufc":
            try:
                is_partly = names is not None and len(shared) < len(names)
                results[name] = apply(variable, {"axis": shared} if is_partly else {})
            except AxisError as error:  # another argument, such as `size`, names an axis
                untouched[name], refusal = variable, error
    if not results:
        raise refusal or AxisError("the Dataset has no variable of numbers along these axes")

    def together(changed: Mapping[str, Any]) -> Any:
        found = {**untouched, **changed}
        ordered = {name: found[name] for name in dataset.data_vars if name in found}
        return type(dataset)(ordered, attrs=dataset.attrs)

    if not isinstance(next(iter(results.values())), tuple):
        return together(results)
    columns = zip(*results.values(), strict=True)
    return tuple(together(dict(zip(results, column, strict=True))) for column in columns)
