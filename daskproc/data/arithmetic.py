"""Steps that treat each element on its array: operators, NumPy's ufuncs and their like."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Number
from typing import Any, TypeVar

import numpy as np

from daskproc.data.aligning import align, left_out, operand
from daskproc.data.labelled import QUANTITY, Labelled
from daskproc.errors import ArgumentError, ArgumentTypeError, warnings_ignored
from daskproc.fingerprints import Borrowed
from daskproc.ops import masks
from daskproc.ops.masks import Masked
from daskproc.sources import Block, Source, arrange, elementwise, stretch

D = TypeVar("D", bound=Labelled)

# The operands of these functions must have the same unit. The results of the first group keep it,
# and those of comparisons have none.
_IN_ONE_UNIT = {"add", "subtract", "minimum", "maximum", "fmin", "fmax", "clip", "remainder"}
_IN_ONE_UNIT |= {"fmod", "hypot", "negative", "positive", "absolute", "fabs", "conjugate", "astype"}
_IN_ONE_UNIT |= {"rint", "floor", "ceil", "trunc", "real", "imag", "round", "nan_to_num", "choose"}
# These give the quantity that all of their arrays hold: none is, or stands in for, a logarithm.
_OF_ONE_QUANTITY = {"add", "multiply", "divide", "minimum", "maximum", "fmin", "fmax", "clip"}
_OF_ONE_QUANTITY |= {"absolute", "astype", "round", "nan_to_num", "choose"}
_COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}


@dataclass(frozen=True)
class _Formula:
    """A function of blocks and Python numbers.

    The numbers are not made arrays, so dtypes are NumPy's.
    """

    function: Callable[..., Any]
    numbers: Sequence[Any]  # with an Ellipsis in the place of each block
    is_masked: bool
    is_callers: bool
    output: int | None = None  # which result to take, if the function returns several

    def __fingerprint__(self) -> Any:
        function = Borrowed(self.function, "code") if self.is_callers else self.function
        return function, self.numbers, self.is_masked, self.output

    def __call__(self, *blocks: Block) -> Any:
        waiting = iter(blocks)
        arguments = [next(waiting) if number is ... else number for number in self.numbers]
        with np.errstate(all="ignore" if self.is_masked else None):  # anything may lie under a mask
            result = self.function(*arguments)
        return result if self.output is None else result[self.output]


def combine(like: D, function: Callable[..., Any], operands: Sequence[Any], title: str) -> Any:
    """Apply `function(*operands)` lazily.

    Return data of the class of `like`, or a tuple of such.
    """
    given, widest = _lined_up(operands)
    arrays = [item for item in given if isinstance(item, Labelled)]
    dims, shape, coords, placed = align(arrays)
    mask = masks.either(shape, *(array.mask for array in placed))
    numbers = [... if isinstance(item, Labelled) else item for item in given]
    formula = _Formula(function, numbers, mask is not None, is_callers=title == "apply")
    samples = _tried(formula, arrays, title)
    labels = {
        "dims": dims,
        "_coords": coords,
        "_patterns": widest._patterns if dims == widest.dims else {},
        "name": widest.name,
        "attrs": _attrs(title, given, widest),
        "_has_lost_axes": widest._has_lost_axes,
    }

    def result(sample: Block, output: int | None) -> D:
        inputs = [array.values for array in placed]
        values = elementwise(replace(formula, output=output), inputs, sample.dtype)
        return like._with(Masked(values, mask), **labels)

    if isinstance(samples, tuple):
        return tuple(result(sample, number) for number, sample in enumerate(samples))
    return result(samples, None)


def choose(like: D, condition: Any, if_true: Any, if_false: Any) -> D:
    """`np.where`. An element is masked if its condition is, or the value that it has chosen."""
    given, _ = _lined_up([condition, if_true, if_false])
    values = [
        _values_or_mask(item, item._source) if isinstance(item, Labelled) else item
        for item in given
    ]
    result: D = combine(like, np.where, values, "choose")
    hidden = [
        _values_or_mask(item, item._mask_source)
        if isinstance(item, Labelled) and item._mask_source
        else False
        for item in given
    ]
    if all(mask is False for mask in hidden):
        return result
    mask = combine(like, _chosen_mask, [values[0], *hidden], "mask")
    order = [mask.dims.index(dim) if dim in mask.dims else None for dim in result.dims]
    return result._with(Masked(result._source, stretch(arrange(mask._source, order), result.shape)))


def _values_or_mask(data: Labelled, source: Source) -> Labelled:
    """The values or the mask of `data` alone, with axis names that must not be guessed at again."""
    return data._with(Masked(source), _has_lost_axes=True)


def _chosen_mask(condition: Any, is_unknown: Any, if_true: Any, if_false: Any) -> Any:
    return np.where(condition, if_true, if_false) | is_unknown


def _lined_up(operands: Sequence[Any]) -> tuple[list[Any], Labelled]:
    """Numbers as they are, and arrays with names for their axes; and the largest of the `Data`."""
    lazy = [item for item in operands if isinstance(item, Labelled)]
    widest = max(lazy, key=lambda item: (item.ndim, item.size))
    return [
        item if item is widest or _is_number(item) else operand(item, widest) for item in operands
    ], widest


def where(data: D, valid: Any) -> D:
    hidden = left_out(valid, data, "the condition")
    return data._with(Masked(data._source, masks.either(data.shape, data._mask_source, hidden)))


def filled(data: D, value: Any) -> D:
    try:
        dtype = np.result_type(data.dtype, value)
        np.asarray(value, dtype).item()
    except (TypeError, ValueError, OverflowError):
        raise ArgumentError(f"{data.dtype} data cannot be filled with {value!r}") from None
    return data._with(Masked(data._masked.filled(value, dtype)))


def _is_number(value: Any) -> bool:
    return value is None or isinstance(value, Number | np.generic | str)


def _tried(formula: _Formula, arrays: Sequence[Labelled], title: str) -> Any:
    """Try the formula on small arrays of ones, to check it and to find the dtype of its result."""
    shape = (2,) * max(array.ndim for array in arrays)
    texts = [number for number in formula.numbers if isinstance(number, str)]
    if texts and title != "apply" and all(array.dtype.kind in "biufc" for array in arrays):
        raise ArgumentTypeError(
            f"{title} needs a number such as 1.5, but {texts[0]!r:.60} is a text"
        )
    try:
        with np.errstate(all="ignore"), warnings_ignored():
            samples = formula(*(np.ones(shape, array.dtype) for array in arrays))
    except (TypeError, OverflowError) as error:
        kinds = " and ".join(str(array.dtype) for array in arrays)
        raise ArgumentTypeError(f"{title} does not work on {kinds} data: {error}") from error
    for sample in samples if isinstance(samples, tuple) else [samples]:
        if getattr(sample, "shape", None) != shape or np.ma.isMaskedArray(sample):
            raise ArgumentError(
                f"{title} needs a function that gives a plain number for each element; for others, "
                "use frames(pattern).map"
            )
    return samples


def _attrs(title: str, given: Sequence[Any], widest: Labelled) -> dict[str, Any]:
    """Return those attributes of the operands that are still true of the result."""
    values = given[1:] if title == "choose" else given  # without the condition
    arrays = [item for item in values if isinstance(item, Labelled)]
    units = list(
        dict.fromkeys(str(array.attrs["units"]) for array in arrays if array.attrs.get("units"))
    )
    if len(units) > 1 and title in _IN_ONE_UNIT | _COMPARISONS:
        raise ArgumentError(
            f"cannot {title} data in {units[0]!r} and data in {units[1]!r}; convert one, and set "
            "its attrs['units']"
        )
    is_scaled = len(arrays) == 1 and (
        title == "multiply" or (title == "divide" and given[0] is arrays[0])
    )
    attrs = widest._unitless_attrs()
    if title in _IN_ONE_UNIT or is_scaled:
        if any(widest is array for array in arrays):
            attrs = {name: value for name, value in widest.attrs.items() if name != QUANTITY}
        attrs |= {"units": units[0]} if units else {}
    quantities = {str(array.attrs.get(QUANTITY, "")) for array in arrays}
    if title in _OF_ONE_QUANTITY and len(quantities) == 1 and all(quantities):
        attrs[QUANTITY] = quantities.pop()
    return attrs
