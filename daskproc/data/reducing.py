"""Reductions along named axes, and the labels of their results."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, TypeVar

from daskproc.data.labelled import Labelled
from daskproc.errors import ArgumentTypeError
from daskproc.ops.masks import Masked
from daskproc.patterns import axes_of
from daskproc.sources import arrange, from_rows

D = TypeVar("D", bound=Labelled)


def fold(
    data: D, function: Callable[..., Masked], axis: Any, keepdims: bool, out: None, **more: Any
) -> D:
    """A reduction with one result for each slice. `out` is for NumPy's signatures."""
    if out is not None:
        raise ArgumentTypeError("this is lazy, so it cannot fill out=; use its compute()")
    axes = axes_of(data, axis)
    return labelled_result(data, function(data._masked, axes, **more), axes, keepdims, {})


def unused_names(name: str, data: Labelled, count: int) -> list[str]:
    """So many names for new axes: `name`, then `name_1` and so on, unless the data has them."""
    names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(1)))
    return list(itertools.islice((free for free in names if free not in data.dims), count))


def labelled_result(
    data: D, made: Masked, axes: tuple[int, ...], keepdims: bool, first: dict[str, int]
) -> D:
    """Label the results of a reduction. Their first axis is reshaped into the axes `first`."""
    made = made.each(from_rows, list(first.values()))
    kept = [dim for axis, dim in enumerate(data.dims) if axis not in axes]
    dims = (*first, *kept)
    if keepdims:
        order = [dims.index(dim) if dim in dims else None for dim in (*first, *data.dims)]
        made, dims = made.each(arrange, order), (*first, *data.dims)
    return data._with(made, dims=dims, **data._labels_along(kept))
