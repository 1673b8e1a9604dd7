"""Transmissions and attenuations: telling them apart, and turning the one into the other."""

from __future__ import annotations

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from daskproc.data import Data, as_data
from daskproc.data.labelled import QUANTITY
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.ops.masks import Masked
from daskproc.sources import elementwise
from daskproc.steps import ArrayT, step

TRANSMISSION, ATTENUATION = "transmission", "attenuation"
# Noise can put a pixel at or below its dark. Its attenuation is then 13.8, not infinite or NaN.
_LEAST_TRANSMISSION = 1e-6


@step
def minus_log(data: ArrayT) -> ArrayT:
    """Turn transmissions into attenuations, by taking the negative of their logarithm.

    Transmissions under 1e-6 count as 1e-6, so that no result is infinite.

    Parameters
    ----------
    data : Data or array
        Transmissions, as `normalize` and `retrieve_phase` give them.

    Returns
    -------
    Data or array
        The attenuations as float32, with the shape and the kind of `data`.

    Raises
    ------
    ArgumentError
        If the data is known to hold attenuations already.

    Examples
    --------
    >>> dp.tomo.minus_log(np.array([1, 0.5, 0])).round(2)
    array([ 0.  ,  0.69, 13.82], dtype=float32)
    """
    given = as_data(data)
    if given.dtype.kind not in "iuf":
        raise ArgumentTypeError(f"transmissions are real numbers, not {given.dtype}")
    refuse_attenuations(given, "minus_log")
    values = Masked(elementwise(_attenuations, [given._source], np.float32), given._mask_source)
    return cast(Any, given._with(values, attrs=attrs_for(given, ATTENUATION)))


def attrs_for(data: Data, quantity: str) -> dict[str, Any]:
    """The attributes of a result that holds this quantity."""
    return data._unitless_attrs() | {QUANTITY: quantity}


def holds(data: Data, quantity: str) -> bool:
    """Whether the data is known to. Steps that may change the quantity drop the attribute."""
    return str(data.attrs.get(QUANTITY)) == quantity


def refuse_attenuations(data: Data, step_name: str) -> None:
    if holds(data, ATTENUATION):
        raise ArgumentError(
            f"{step_name} needs transmissions, but the data holds attenuations: their logarithm "
            "has been taken, by minus_log or by normalize with minus_log=True"
        )


def take_minus_log(values: NDArray[Any], out: NDArray[Any] | None = None) -> None:
    """Into `out`, or else in place."""
    out = values if out is None else out
    np.log(np.maximum(values, _LEAST_TRANSMISSION, out=out), out=out)
    np.subtract(0, out, out=out)  # unlike negation, this never gives -0


def _attenuations(transmissions: NDArray[Any]) -> NDArray[np.float32]:
    result = np.empty_like(transmissions, np.float32)
    with np.errstate(over="ignore"):
        take_minus_log(transmissions.astype(np.float32, copy=False), result)
    return result
