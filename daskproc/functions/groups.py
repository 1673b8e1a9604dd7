"""Percentiles of the groups that labels make along one axis."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from daskproc.arrays import HoldsData, in_memory, is_lazy, is_xarray
from daskproc.backends import BackendChoice
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.functions.in_memory import InMemory
from daskproc.ops.percentiles.groups import Groups
from daskproc.ops.percentiles.request import make_request
from daskproc.ops.threads import threads_for
from daskproc.patterns import axes_of, whole_number
from daskproc.steps import ArrayT, step

if TYPE_CHECKING:
    from daskproc.data import Data

_MOST_MEMBERS = 1 << 28  # the most positions that `neighbors` may add to all groups together


@step(takes_numpy=True)
def grouped_percentile(
    a: ArrayT,
    q: ArrayLike,
    by: ArrayLike | Data | str,
    axis: int | str,
    *,
    neighbors: int = 0,
    method: str = "linear",
    backend: str = "auto",
) -> ArrayT:
    """Compute exact percentiles for each group of positions along an axis.

    A group is all positions with one label, such as one day of the year. Its values are those of
    `numpy.nanpercentile`. Masked elements and NaN are left out.

    Parameters
    ----------
    a
    q : float or sequence of float
        The percentiles to compute, from 0 to 100.
    by : array_like or str
        A label for each position along `axis`; or the name of a coordinate, or of a component of
        its dates, as in "time.dayofyear". A position whose label is NaN, NaT or masked is in no
        group.
    axis : int or str
        The axis along which the groups lie.
    neighbors : int, default 0
        Each member also brings this many positions on either side of it into its group. For a
        climate threshold over a window of five days, give 2.
    method
    backend

    Returns
    -------
    array
        An array of the kind that `a` is, with the groups in place of `axis`, sorted by their
        labels. A sequence of `q` adds a first axis. Where a group has no value left the result is
        masked, or NaN if `a` has no mask.

    Other Parameters
    ----------------
    dim
    sweep

    Examples
    --------
    >>> rain = np.array([1.0, 10.0, 3.0, 30.0])
    >>> dp.grouped_percentile(rain, 50, by=["dry", "wet", "dry", "wet"], axis=0)
    array([ 2., 20.])
    """
    neighbors = whole_number(neighbors, "neighbors", 0)
    if axis is None or len(axes := axes_of(a, axis)) != 1:
        raise ArgumentError(f"groups lie along one axis, not {axis!r}")
    (axis,), request = axes, make_request(a.dtype, q, 100, method, skip_nan=True)
    if len(request.shape) > 1:
        raise ArgumentError(f"q is a number or a list of them, but has the shape {request.shape}")
    given = _labels(a, by, axis)
    labels, numbers = _numbered(given.values, a.shape[axis])
    reach = min(neighbors, len(numbers))
    if 2 * reach * len(numbers) > _MOST_MEMBERS:
        raise ArgumentError(
            f"{neighbors} neighbors on either side of {len(numbers)} positions are over "
            f"{_MOST_MEMBERS} in all; use fewer"
        )
    choice = BackendChoice(backend, a.size * (2 * reach + 1))
    groups = Groups.numbered(numbers, reach, axis, replace(request, is_quiet=True), choice)
    if isinstance(a, np.ndarray):
        return _in_memory(InMemory(a), groups)
    return _lazily(a, groups, given._replace(values=labels), q)


class _Labels(NamedTuple):
    values: NDArray[Any]
    name: str | None = None  # of the result's axis, if that is to change
    attrs: Mapping[str, Any] = {}


def _labels(a: Any, by: Any, axis: int) -> _Labels:
    """The label of each position."""
    if isinstance(by, str):
        by = _named(a, by)
    if not (is_xarray(by) or isinstance(by, HoldsData)):
        return _Labels(in_memory(by.compute() if is_lazy(by) else by))
    from daskproc.data import as_data, default_dims
    from daskproc.data.aligning import align

    labels, data = as_data(by), as_data(a)
    values = by.to_numpy() if is_xarray(by) else labels.compute()
    if labels.dims == default_dims(1) or data.dims == default_dims(data.ndim):
        return _Labels(values)
    if labels.dims != (data.dims[axis],):
        raise ArgumentError(
            f"the labels in by lie along {labels.dims}, and not along the axis {data.dims[axis]!r}"
        )
    align([data, labels])  # which refuses another coordinate than the array's
    return _Labels(values, labels.name if is_xarray(by) else None, labels.attrs)


def _named(a: Any, name: str) -> Any:
    """A coordinate, or a part of its dates, as xarray finds it."""
    coords = {} if isinstance(a, np.ndarray) else a._coords
    if name in coords or name.partition(".")[0] in coords:
        import xarray

        with suppress(AttributeError, TypeError):  # it holds no dates, or they have no such part
            return xarray.Dataset(coords=dict(coords))[name]
    known = ", ".join(map(repr, coords)) or "none"
    raise ArgumentError(
        f"by={name!r} names no coordinate or part of a date (the array has {known}); pass an array "
        "of labels"
    )


def _numbered(found: NDArray[Any], length: int) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Return the sorted labels, and for each position the index of its label,
    or -1 if it has none."""
    if found.shape != (length,):
        raise ArgumentError(f"by has the shape {found.shape}, but the axis needs {length} labels")
    values, numbers = np.ma.getdata(found), np.full(length, -1)
    try:
        is_there = ~np.ma.getmaskarray(found) & (values == values)
        if values.dtype.hasobject:
            is_there &= np.array([label is not None for label in values], bool)
        labels, numbers[is_there] = np.unique(values[is_there], return_inverse=True)
    except TypeError as error:
        raise ArgumentTypeError(f"the labels in by cannot be sorted: {error}") from error
    return labels, numbers


def _in_memory(given: InMemory, groups: Groups) -> NDArray[Any]:
    result = groups.of(given.values, given.mask, threads_for(groups.choice.job_size))
    if result.dtype.kind == "f":
        result = given.masked_at_nan(result)
    elif given.is_masked:
        is_empty = False if given.mask is None else groups.nothing_left(given.mask)
        result = np.ma.masked_array(result, np.broadcast_to(is_empty, result.shape).copy())
    result = result.transpose(_order(result.ndim, groups.axis))
    return result if groups.request.shape else result[0]


def _order(ndim: int, axis: int) -> list[int]:
    """Return the order of axes that moves the groups in (quantiles, groups, *others) to `axis`."""
    return [0, *range(2, 2 + axis), 1, *range(2 + axis, ndim)]


def _lazily(data: Any, groups: Groups, labels: _Labels, q: ArrayLike) -> Any:
    from daskproc.ops.percentiles.grouped import grouped
    from daskproc.sources import arrange, from_rows

    axis, levels = groups.axis, groups.request.shape
    made = grouped(data._masked, groups).each(arrange, _order(data.ndim + 1, axis))
    name = labels.name or data.dims[axis]
    level_dims = ["percentile"] if levels else []
    dims = (*level_dims, *data.dims[:axis], name, *data.dims[axis + 1 :])
    if len(set(dims)) < len(dims):
        raise ArgumentError(f"the result would have the axes {dims}; rename one")
    kept = data._labels_along([dim for dim in data.dims if dim != data.dims[axis]])
    coords = kept["_coords"].adding(name, name, labels.values, labels.attrs.get("units"))
    kept["_coords"] = coords.adding("percentile", level_dims, q)
    result = data._with(made.each(from_rows, levels), dims=dims, **kept)
    return result._noting(q=np.asarray(q).tolist())
