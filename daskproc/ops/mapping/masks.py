"""Masks on their way through a user's function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.errors import ArgumentError, ArgumentTypeError, warnings_ignored
from daskproc.ops.mapping.results import without_halo

Mask = NDArray[np.bool_]
# Gives the value that is to lie under a mask, given the values of a batch and its mask.
Filler = Callable[[NDArray[Any], Mask], Any]


def blank(values: NDArray[Any], mask: Mask) -> Any:
    """A function that ignores masks must not find what they hide, such as 4294967295 photons."""
    return np.nan if values.dtype.kind in "fc" else values.dtype.type()


def zero(values: NDArray[Any], mask: Mask) -> Any:
    return values.dtype.type()


def _least(values: NDArray[Any], mask: Mask) -> Any:
    return _valid(values, mask).min()


def _greatest(values: NDArray[Any], mask: Mask) -> Any:
    return _valid(values, mask).max()


def _valid(values: NDArray[Any], mask: Mask) -> NDArray[Any]:
    """Values that the function must be able to take, and that are not all blank."""
    if values.dtype.kind not in "biufc":
        return np.zeros(1, values.dtype)
    valid = values[~mask & np.isfinite(values)]
    return valid if valid.any() else np.arange(2).astype(values.dtype)


def reached_by_masked_values(
    results: Sequence[NDArray[Any]],
    call_with: Callable[[Filler], Sequence[Any]],
    suspects: Sequence[bool],
    known: Sequence[Mask],
) -> list[Mask]:
    """For each result, the elements beside those `known` that change with what a mask hides.

    A filter that knows nothing of masks mixes those into their neighbours. So the function is
    called again, with the least and with the greatest valid value in their place.
    """
    reached = [np.zeros(result.shape, bool) for result in results]
    with np.errstate(all="ignore"), warnings_ignored():
        for filler in (_least, _greatest):
            for number, again in enumerate(call_with(filler)):
                if suspects[number]:
                    reached[number] |= _differs(results[number], again) & ~known[number]
        pairs = zip(reached, known, strict=True)
        if any(2 * found.sum() > (~hidden).sum() for found, hidden in pairs):
            repeated = zip(results, call_with(blank), strict=True)
            if any(_differs(*pair).any() for pair in repeated):
                raise ArgumentError(
                    "the function ignores its frames' mask and gives other values at each call, so "
                    "there is no telling which ones rest on masked pixels; return a masked array, "
                    "use pass_mask, or map over data.filled(value)"
                )
    return reached


def _differs(first: NDArray[Any], again: Any) -> Mask:
    again = np.asarray(again)
    if again.shape != first.shape:
        return np.ones(first.shape, bool)
    return np.asarray((first != again) & ((first == first) | (again == again)))


def mask_of(
    result: Any, given: Sequence[Mask], halos: Sequence[tuple[int, int]], was_passed: bool
) -> Mask:
    """The mask of one result. `given` are those of the arguments.

    If the mask `was_passed` to the function apart, a result of another shape has taken it into
    account.
    """
    shape = np.shape(result)
    if np.ma.isMaskedArray(result) or not shape or not given:
        return np.ma.getmaskarray(result)
    fitting = []
    for mask in given:
        sides = halos[len(halos) - mask.ndim :] if mask.ndim <= len(halos) else ()
        box = list(map(without_halo, mask.shape[::-1], shape[::-1], sides[::-1]))[::-1]
        if len(box) == mask.ndim and None not in box:
            fitting.append(np.broadcast_to(mask[tuple(box)], shape))
    if len(fitting) < len(given) and not was_passed:
        raise ArgumentTypeError(
            f"the function got masked frames and returned a plain array of another shape, {shape}, "
            "so the mask would be lost; return a masked array, use pass_mask, or map over "
            "data.filled(value)"
        )
    return reduce(np.logical_or, fitting, np.zeros(shape, bool))
