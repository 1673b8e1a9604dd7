"""From the numbers that a file stores to what they mean, by the conventions of CF and NeXus."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.data import Data
from daskproc.errors import ArgumentError, ArgumentTypeError, ReadError
from daskproc.ops import masks
from daskproc.ops.masks import Masked
from daskproc.sources import Source, elementwise
from daskproc.sources.broadcasting import Unpacked

# The attributes that say how values are stored. Decoded data does not have them.
CODING = {"scale_factor", "add_offset", "scaling_factor", "_Unsigned", "_FillValue"}
CODING |= {"missing_value", "valid_range", "valid_min", "valid_max"}


@dataclass(frozen=True)
class Coding:
    """A value is `(stored + before) * scale + after`, unless it is a mark or out of range."""

    stored: np.dtype[Any]  # as `_Unsigned` has it
    dtype: np.dtype[Any]
    before: Any = 0
    scale: Any = 1
    after: Any = 0
    marks: tuple[Any, ...] = ()
    least: Any = -math.inf
    most: Any = math.inf

    @classmethod
    def of(cls, attrs: Mapping[str, Any], dtype: np.dtype[Any], where: str) -> Coding:
        def numbers(key: str, count: int | None = None) -> list[Any]:
            try:
                given = np.ravel(attrs.get(key, []))
                given = given if given.dtype.kind in "biufc" else given.astype(float)
                if count and len(given) not in (0, count):
                    raise ValueError
            except (TypeError, ValueError):
                raise ReadError(
                    f"{where} has a {key} of {attrs[key]!r:.60}, which cannot be applied; "
                    "decode=False or --raw gives the values as stored"
                ) from None
            return list(given)

        def as_stored(value: Any) -> Any:
            """Marks and limits have the file's type, and so wrap round as the values do."""
            is_wrapped = stored != dtype and value.dtype.kind in "iu"
            return value.astype(dtype).astype(stored) if is_wrapped else value

        signs = {"true": "u", "false": "i"} if dtype.kind in "iu" else {}
        sign = signs.get(str(attrs.get("_Unsigned")).lower(), dtype.kind)
        stored = dtype if sign == dtype.kind else np.dtype(f"{sign}{dtype.itemsize}")
        factors = {
            name: found[0]
            for name, key in (
                ("scale", "scaling_factor"),
                ("scale", "scale_factor"),
                ("after", "add_offset"),
            )
            if (found := numbers(key, 1))
        }
        if "scaling_factor" in attrs and np.size(attrs.get("offset", [])) == 1:
            factors["before"] = numbers("offset")[0]
        if not np.isfinite(list(factors.values())).all():
            raise ReadError(f"{where} has a scale or offset that is not finite; try decode=False")
        coding = cls(stored, stored).scaled(**factors)
        limits = numbers("valid_range", 2) or [
            *(numbers("valid_min", 1) or [np.float64(-math.inf)]),
            *(numbers("valid_max", 1) or [np.float64(math.inf)]),
        ]
        is_packed = stored.kind in "iu" and coding.dtype != stored and coding.scale
        if is_packed and all(limit.dtype.kind == "f" for limit in limits):
            limits = coding._limits_as_stored(limits, numbers("actual_range"))
        marks = numbers("_FillValue") + numbers("missing_value")
        return coding.without(map(as_stored, marks), *map(as_stored, limits))

    def _limits_as_stored(self, limits: list[Any], actual_range: list[Any]) -> list[Any]:
        """CF has limits in stored units, but some files give floats in unpacked ones.

        That shows in limits that no stored value can equal, or in an `actual_range`, which is in
        unpacked units, that lies within them.
        """
        packed = sorted(
            np.round((np.array(limits, float) - self.after) / self.scale - self.before, 2)
        )

        def can_be_stored(ends: Iterable[Any]) -> bool:
            return all(_can_hold(self.stored, end) for end in ends if math.isfinite(end))

        is_within = actual_range and all(limits[0] <= end <= limits[1] for end in actual_range)
        is_unpacked = is_within and can_be_stored(np.trunc(packed))
        return packed if is_unpacked or not can_be_stored(limits) else limits

    def scaled(self, **factors: Any) -> Coding:
        """The type is xarray's: float32 only where the factors and the stored values fit it."""
        scaled = replace(self, **factors)
        if (scaled.before, scaled.scale, scaled.after) == (0, 1, 0):
            return self
        is_narrow = "scale" in factors and all(f.dtype == "f4" for f in factors.values())
        return replace(scaled, dtype=np.promote_types(self.stored, "f4" if is_narrow else "f8"))

    def without(self, marks: Iterable[Any], least: Any = -math.inf, most: Any = math.inf) -> Coding:
        """With more that is no measurement."""
        if self.stored.kind in "fc":
            with np.errstate(over="ignore"):
                marks = [self.stored.type(mark) for mark in marks]
                least, most = (np.finfo(self.stored).dtype.type(end) for end in (least, most))
        else:
            marks = [int(mark) for mark in marks if _can_hold(self.stored, mark)]
        unique = {str(mark): mark for mark in (*self.marks, *marks)}
        limits = {"least": max(self.least, least), "most": min(self.most, most)}
        return replace(self, marks=tuple(unique.values()), **limits)

    def decoded(self, given: Masked) -> Masked:
        values = given.values
        if values.dtype != self.stored:
            values = elementwise(partial(_cast, self.stored), [values], self.stored)
        is_all_valid = not self.marks and (self.least, self.most) == (-math.inf, math.inf)
        invalid = None if is_all_valid else elementwise(self._is_invalid, [values], bool, 1)
        mask = masks.either(values.shape, given.mask, invalid)
        if (self.before, self.scale, self.after) == (0, 1, 0):
            return Masked(values, mask)
        if self.stored.kind in "iu" and self.scale > 0:
            return Masked(Unpacked(self._unpacked, [values], self.dtype), mask)
        return Masked(elementwise(self._unpacked, [values], self.dtype), mask)

    def coordinate(self, stored: NDArray[Any]) -> NDArray[Any]:
        """Decoded at once, with NaN for what is missing."""
        stored = stored.astype(self.stored.newbyteorder("="))
        values = (
            self._unpacked(stored) if (self.before, self.scale, self.after) != (0, 1, 0) else stored
        )
        return np.where(bad, np.nan, values) if np.any(bad := self._is_invalid(stored)) else values

    def _unpacked(self, stored: NDArray[Any]) -> NDArray[Any]:
        values = np.array(stored, self.dtype)
        with np.errstate(over="ignore", invalid="ignore"):  # a mark may be huge
            if self.before:
                values += self.before
            values *= self.scale
            values += self.after
        return values

    def _is_invalid(self, stored: NDArray[Any]) -> Any:
        found = [masks.is_one_of(self.marks, stored)] if self.marks else []
        found += [stored < self.least] if self.least > -math.inf else []
        found += [stored > self.most] if self.most < math.inf else []
        return masks.any_of(*found) if found else False


def without_values(data: Data, given: Any) -> Data:
    """`data` with a mask where it stores the `given` number, or one of a list."""
    marks = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    stored: Source = data._source.inputs[0] if isinstance(data._source, Unpacked) else data._source
    for mark in marks:
        if not isinstance(mark, Number):
            raise ArgumentTypeError(f"the mask value {mark!r} is not a number")
        if stored.dtype.kind in "iu" and mark == mark and not _can_hold(stored.dtype, mark):
            raise ArgumentError(f"the mask value {mark} cannot occur in {stored.dtype} data")
    marks = [mark for mark in marks if mark == mark or stored.dtype.kind in "fc"]
    if not marks:
        return data
    mask = masks.either(data.shape, data._mask_source, masks.holding(stored, marks))
    return data._with(Masked(data._source, mask))


def _can_hold(dtype: np.dtype[Any], mark: Any) -> bool:
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return bool(least <= mark <= most and mark == int(mark))


def _cast(dtype: np.dtype[Any], block: NDArray[Any]) -> NDArray[Any]:
    return block.astype(dtype)
