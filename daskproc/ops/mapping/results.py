"""Checking what the function returns: nothing is broadcast, and no value is lost in a cast."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.arrays import has_foreign_mask, in_memory
from daskproc.errors import ArgumentError, ArgumentTypeError


@dataclass(frozen=True)
class Result:
    """One result of the function, for all frames."""

    dtype: np.dtype[Any]
    is_dtype_asked_for: bool
    shape: tuple[int, ...]
    steps: tuple[int | None, ...]  # for each axis, the `Walk` that it follows
    slices: tuple[int, ...]  # slowest first
    core: tuple[int, ...]
    halos: tuple[tuple[int, int], ...]  # what a result may still have around each core axis

    def checked(self, result: NDArray[Any]) -> NDArray[Any]:
        """`result`, if its values can be stored."""
        if np.can_cast(result.dtype, self.dtype):
            return result
        if not self.is_dtype_asked_for:
            raise ArgumentTypeError(
                f"the function returned {result.dtype}, where {self.dtype} was expected; "
                "give map a dtype"
            )
        if self.dtype.kind in "fc":
            if np.can_cast(result.dtype, self.dtype, "same_kind"):
                return result
        elif result.dtype.kind != "c":
            with np.errstate(invalid="ignore"):
                if (result.astype(self.dtype) == result).all():
                    return result
        raise ArgumentTypeError(
            f"the function returned {result.dtype} values that {self.dtype} cannot hold; "
            "convert them in the function, or give map another dtype"
        )

    def trimmed(self, batch: NDArray[Any], frame_shape: tuple[int, ...]) -> NDArray[Any]:
        """A batch of results, without what is left of the halos around each frame."""
        found = batch.shape[1:]
        if len(found) == len(frame_shape):
            kept = list(map(without_halo, found, frame_shape, self.halos))
            if None not in kept:
                return batch[(slice(None), *kept)]
        raise ArgumentError(
            f"the function returned frames of shape {found}, where {frame_shape} was expected; "
            "all must have one shape, which map's shape= can give"
        )


def without_halo(found: int, wanted: int, halo: tuple[int, int]) -> slice | None:
    """The `wanted` part of an axis that has all of its halo or none. None for another length."""
    if found == wanted:
        return slice(None)
    return slice(halo[0], halo[0] + wanted) if found == wanted + sum(halo) else None


class MaskedResultError(ArgumentTypeError):
    """The function returned a mask, and none was expected."""


def as_results(returned: Any) -> tuple[Any, ...]:
    """A tuple is several results; anything else is one."""
    results = returned if isinstance(returned, tuple) else (returned,)
    if any(result is None for result in results):
        raise ArgumentTypeError("the function returned None; it must return its result")
    if all(type(result) is np.ndarray for result in results):
        return results
    return tuple(in_memory(result) if has_foreign_mask(result) else result for result in results)


def as_arrays(returned: Any) -> list[NDArray[Any]]:
    results = as_results(returned)
    if any(map(np.ma.isMaskedArray, results)):
        raise MaskedResultError(
            "the function returned a masked array, which map has to learn from its trial call; "
            "leave out dtype or shape, and return one for any frames"
        )
    return [np.asarray(result) for result in results]
