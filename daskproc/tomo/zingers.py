"""Zingers: pixels that a stray X-ray lights up in one frame."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from numbers import Real
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from daskproc.data import Data, as_data
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.functions.filters import median_filter
from daskproc.ops.masks import Masked
from daskproc.patterns import AxisName, by_axis, whole_number
from daskproc.sources import Cached, arrange, elementwise
from daskproc.steps import step
from daskproc.tomo.scan import Scan

ScanOrArrayT = TypeVar("ScanOrArrayT", bound=Scan | Data | ArrayLike)


@step(scan="each")
def remove_zingers(
    data: ScanOrArrayT,
    threshold: float,
    *,
    size: int | Mapping[AxisName, int] = 3,
    relative: bool = False,
    two_sided: bool = False,
    mode: str = "mirror",
) -> ScanOrArrayT:
    """Remove zingers, the bright spots that stray X-rays leave in single images.

    Each pixel that exceeds the median of its window by more than `threshold` is replaced with that
    median.

    Parameters
    ----------
    data : Scan, Data or array
        A stack of projections, or a whole scan, whose flats and darks are then treated alike.
    threshold : float
        How far above the median a pixel may be, in the units of the data.
    size : int or dict, default 3
        The window's length, which must be odd. A number counts neighbouring projections. A dict
        has a length for each of some axes, so `{"y": 3, "x": 3}` looks within one projection.
    relative : bool, default False
        The threshold counts standard deviations of the whole stack, which takes a pass over it.
    two_sided : bool, default False
        Also replace the pixels that are as far below the median.
    mode : str, default "mirror"
        What lies beyond the ends, as for `median_filter`. With "reflect" or "nearest", a zinger at
        an end is its own neighbour.

    Returns
    -------
    Scan, Data or array
        The cleaned images, with the dtype and the kind of `data`.

    Other Parameters
    ----------------
    sweep

    Examples
    --------
    >>> projections = np.full((5, 4, 4), 100, "uint16")
    >>> projections[2, 1, 1] = 9000
    >>> int(dp.tomo.remove_zingers(projections, threshold=500).max())
    100
    """
    given = as_data(data)
    if given.dtype.kind not in "iuf":
        raise ArgumentTypeError(f"zingers are found among real numbers, not {given.dtype}")
    if not isinstance(threshold, Real) or not 0 <= threshold < math.inf:
        raise ArgumentError(f"threshold is a number from 0 up, not {threshold!r}")
    medians = median_filter(given, _window(given, size), mode=mode)._source
    operands = [given._source, medians]
    if relative and given.size:
        spread = Cached(given.std()._masked.filled(np.nan, float), "the standard deviation")
        operands.append(arrange(spread, [None] * given.ndim))
    cleaned = elementwise(partial(_despeckled, threshold, two_sided), operands, given.dtype, 10)
    return cast(ScanOrArrayT, given._with(Masked(cleaned, given._mask_source)))


def _window(data: Data, size: Any) -> dict[int, int]:
    """The window's length along some axes."""
    if "projection" not in data.patterns or "sinogram" not in data.patterns:
        raise ArgumentError(f"zingers are found in a stack of projections, not in {data.shape}")
    if not isinstance(size, Mapping):
        image, sinogram = (set(data.patterns[name].core) for name in ("projection", "sinogram"))
        size = dict.fromkeys(sinogram - image, size)
    lengths = {
        axis: whole_number(length, "size", 1)
        for axis, length in by_axis(size, data.dims, "size").items()
    }
    count = math.prod(lengths.values())
    if count % 2 == 0 or count == 1:
        raise ArgumentError(f"a window has odd lengths and at least 3 pixels, not {size}")
    return lengths


def _despeckled(
    threshold: float, two_sided: bool, values: NDArray[Any], medians: NDArray[Any], unit: Any = None
) -> NDArray[Any]:
    """`unit` is what the threshold counts, as an array of one element."""
    result = values.copy()
    amount = threshold if unit is None else threshold * np.nan_to_num(unit).item()
    np.copyto(result, medians, where=_lowered(values, amount) > medians)
    if two_sided:
        np.copyto(result, medians, where=_lowered(medians, amount) > values)
    return result


def _lowered(values: NDArray[Any], amount: float) -> NDArray[Any]:
    """`values - amount`. Integers stay exact, and stop at the least that their dtype holds."""
    if values.dtype.kind == "f":
        return values - float(amount)
    bounds = np.iinfo(values.dtype)
    whole = min(math.floor(amount), bounds.max - bounds.min)
    return np.maximum(values, bounds.min + whole) - np.uint64(whole).astype(values.dtype)
