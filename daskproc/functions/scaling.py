"""Scaling a dataset to a fixed range, by its exact percentiles or by given limits."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from daskproc.arrays import HoldsData, is_xarray
from daskproc.data import Data, aligning, as_data, concat, renamed
from daskproc.data.labelled import QUANTITY
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.ops.masks import Masked
from daskproc.ops.percentiles.reduction import of_finite
from daskproc.ops.scaling import TOPS, Scaled, check_limits
from daskproc.patterns import Axes, axes_of
from daskproc.sources import Cached, Concatenated, Source, arrange, compact
from daskproc.steps import ArrayT, step
from daskproc.steps.kinds import first_lazy


@step
def rescale(
    a: ArrayT,
    percentiles: tuple[float, float] | None = None,
    dtype: DTypeLike = "uint8",
    *,
    limits: ArrayLike | Data | Sequence[Data] | None = None,
    axis: Axes = None,
    backend: str = "auto",
) -> ArrayT:
    """Scale values linearly between two limits into the range of a type, and clip the rest.

    The lower limit becomes 0, and the upper one 255, 65535 or 1.0. If the two are equal, whatever
    lies above them becomes that top value, and all else 0. A saved output records the limits in its
    history.

    Parameters
    ----------
    a
    percentiles : (float, float), optional
        The limits, as exact percentiles of the finite values, from 0 to 100. By default (1, 99).
    dtype : {"uint8", "uint16", "float32"}, default "uint8"
        The type of the result. Integers are rounded to the nearest. NaN stays NaN in float32, and
        becomes 0 in integers.
    limits : (float, float), array_like or Data, optional
        The limits themselves, in the unit of `a`, in place of `percentiles` and `axis`. An array
        has the lower and the upper ones along its first axis.
    axis : int, str or a sequence of them, optional
        The axes over which to take the percentiles, such as ``("y", "x")`` to scale each frame
        separately. By default, all.
    backend

    Returns
    -------
    array
        An array with the kind and shape of `a`. A mask is kept, and the values under it are 0.

    Other Parameters
    ----------------
    dim
    sweep

    Examples
    --------
    >>> dp.rescale(np.array([-5.0, 0.0, 2.0, 10.0, 99.0]), limits=(0, 10))
    array([  0,   0,  51, 255, 255], dtype=uint8)
    """
    return _rescaled(as_data(a), percentiles, _checked_dtype(dtype), limits, axis, backend)


def _rescaled(
    a: Data, percentiles: Any, target: np.dtype[Any], limits: Any, axis: Axes, backend: str
) -> Any:
    if a.dtype.kind not in "biufc":
        raise ArgumentTypeError(f"only numbers can be rescaled, not {a.dtype}")
    if limits is None:
        percentiles, axes = _checked_percentiles(percentiles), axes_of(a, axis)
        ranked = of_finite(a._masked, percentiles, axes, "linear", backend).filled(np.nan, float)
        found, kept = Cached(ranked, "the limits", may_follow=True), itertools.count(1)
        ends = arrange(found, [0, *(None if at in axes else next(kept) for at in range(a.ndim))])
    elif percentiles is not None or axis is not None:
        raise ArgumentError("limits take the place of percentiles and axis; leave those out")
    else:
        found, ends = _given_limits(limits, a)
    attrs = a._unitless_attrs() | {key: value for key, value in a.attrs.items() if key == QUANTITY}
    result = a._with(Masked(Scaled(a._masked, ends, target), a._mask_source), attrs=attrs)
    # A part of the result needs the limits of its own frames, and not those of all.
    least_size = a.size if found.size > 2 else 0
    return result._finding("limits", found, least_size)._noting(percentiles=percentiles)


def _given_limits(limits: Any, data: Data) -> tuple[Cached, Source]:
    """The limits as they were given, and with the axes of the data after a first one of two."""
    is_lazy = first_lazy([limits]) is not None
    is_pair = is_lazy and isinstance(limits, tuple | list)
    both = concat(limits, "limit") if is_pair else as_data(limits, copy=True)
    if both.shape[:1] != (2,) or both.dtype.kind not in "iuf":
        raise ArgumentError(
            f"limits are two numbers, or have them along a first axis, not {limits!r}"
        )
    if (units := both.attrs.get("units")) and units != data.attrs.get("units", units):
        raise ArgumentError(f"the limits are in {units!r}, unlike the data")
    if not is_lazy:
        check_limits(*np.ma.filled(both.astype(float).compute(), np.nan))
    found = Cached(both._masked.filled(np.nan, float), "the limits")
    has_names = is_pair or isinstance(limits, HoldsData) or is_xarray(limits)
    ends = []
    for end in (both._with(Masked(found))[number] for number in (0, 1)):
        named = end if has_names else renamed(end, data.dims[data.ndim - end.ndim :])
        aligned = aligning.align([data, named])
        if aligned.shape != data.shape:
            raise ArgumentError(f"limits along {named.dims} do not fit data along {data.dims}")
        ends.append(arrange(compact(aligned.operands[1].values), [None, *range(data.ndim)]))
    return found, Concatenated(ends, 0)


def _checked_percentiles(percentiles: Any) -> tuple[float, float]:
    try:
        low, high = map(float, np.atleast_1d((1, 99) if percentiles is None else percentiles))
    except (TypeError, ValueError):
        low = high = math.nan
    if not 0 <= low < high <= 100:
        raise ArgumentError(
            f"the percentiles are {percentiles!r}; give two from 0 to 100, the lower first"
        )
    return low, high


def _checked_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = str(dtype)
    if name not in TOPS:
        raise ArgumentError(f"cannot rescale to {name}; choose one of {', '.join(TOPS)}")
    return np.dtype(name)
