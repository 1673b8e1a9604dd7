"""Savu's previews: `start:stop:step:chunk` for each axis, as text."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.errors import ArgumentError, ArgumentTypeError, OutOfRangeError

Preview = str | Sequence[str | int]

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
# Keeps the parser's nesting, and the size of any product, small.
_LONGEST_FIELD = 100


def preview_index(
    preview: Preview, dims: Sequence[str], shape: Sequence[int]
) -> tuple[slice | NDArray[np.intp], ...]:
    """What `preview` selects along each axis."""
    entries = _entries(preview, dims)
    return tuple(map(_select, entries, dims, shape))


def _entries(preview: Preview, dims: Sequence[str]) -> list[str]:
    if isinstance(preview, str):
        # Savu's configurator shows a preview as a list, with or without quotes.
        text = preview.strip().removeprefix("[").removesuffix("]").strip().removesuffix(",")
        preview = [entry.strip().strip("'\"") for entry in text.split(",")] if text else []
    if not isinstance(preview, Sequence):
        raise ArgumentTypeError(f"a preview is text such as '0:end:2, mid, :', not {preview!r}")
    if len(preview) not in (0, len(dims)):
        raise ArgumentError(
            f"the preview has {len(preview)} entries, but the axes are {', '.join(dims)}; give "
            "one for each, separated by commas, with ':' for a whole axis"
        )
    return [str(entry) for entry in preview] or [":"] * len(dims)


def _select(entry: str, dim: str, length: int) -> slice | NDArray[np.intp]:
    where = f"preview {entry!r} of axis {dim!r} (length {length})"
    fields = [field.strip().lower() for field in entry.split(":")]
    if len(fields) > 4 or fields == [""]:
        raise ArgumentError(f"{where} is not start:stop:step:chunk; ':' is the whole axis")
    if not any(fields):
        return slice(None)
    names = {"start": 0, "mid": (length + 1) // 2 - 1, "end": length}
    defaults = (0, length, 1, 1)
    given = [_number(f, names, where) if f else d for f, d in zip(fields, defaults, strict=False)]
    start, stop, step, chunk = (*given, *defaults[len(given) :])
    if step < 1 or chunk < 1:
        raise ArgumentError(f"{where}: step and chunk must be at least 1")
    start, stop = (length + 1 + value if value < 0 else value for value in (start, stop))
    stop = start + 1 if len(fields) == 1 else stop
    if not (0 <= start < length and 0 <= stop <= length):
        raise OutOfRangeError(
            f"{where} means {start}:{stop}, which is outside 0:{length}; 'end' and -1 both mean "
            "the length, so the last element is 'end-1'"
        )
    if stop <= start:
        raise ArgumentError(f"{where} means {start}:{stop}, which selects nothing")
    centres = range(start, stop, step)
    if chunk == 1:
        return slice(start, stop, min(step, length))
    first, last = centres[0] - chunk // 2, centres[-1] - chunk // 2 + chunk - 1
    if first < 0 or last >= length:
        raise OutOfRangeError(
            f"{where} reaches from {first} to {last}; use a smaller chunk, or move in from the ends"
        )
    return (np.array(centres, np.intp)[:, None] + np.arange(chunk) - chunk // 2).ravel()


def _number(field: str, names: Mapping[str, int], where: str) -> int:
    """The value of some arithmetic, exact until it is rounded down at the end."""

    def value(node: ast.AST) -> Fraction:
        match node:
            case ast.Constant(int(number)):
                return Fraction(number)
            case ast.Constant(float(number)):
                return Fraction(str(number))
            case ast.Name(name):
                return Fraction(names[name])
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](value(operand))
            case ast.BinOp(left, op, right):
                return Fraction(_OPERATORS[type(op)](value(left), value(right)))
        raise ValueError

    if len(field) > _LONGEST_FIELD:
        raise ArgumentError(f"a field of a preview is at most {_LONGEST_FIELD} characters long")
    try:
        unpadded = re.sub(r"(?<![\w.])0+(?=\d)", "", field)
        number = math.floor(value(ast.parse(unpadded, mode="eval").body))
    except ZeroDivisionError:
        raise ArgumentError(f"{where} divides by zero") from None
    except (SyntaxError, KeyError, ValueError):
        raise ArgumentError(
            f"{where}: cannot read {field!r}; use numbers, start, mid, end and + - * / // % ( )"
        ) from None
    if number < 0 and any(name in field for name in names):
        # Counting it from the end, as for a plain negative number, would select the wrong elements.
        raise OutOfRangeError(f"{where}: {field!r} is {number}, which is before the start")
    return number
