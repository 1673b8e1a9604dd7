"""The texts that Savu evaluates as Python. Their usual forms are recognised, and none is run."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

_LONGEST, _MOST_SWEPT = 100_000, 1000
# What is raised for a text that is no expression, too deep a one, or one that has no value.
_UNREADABLE = SyntaxError, ValueError, TypeError, MemoryError, RecursionError, ArithmeticError


class _Operator(NamedTuple):
    step: str
    function: Callable[[Any, Any], Any]


_OPERATORS: dict[type, _Operator] = {
    ast.Add: _Operator("add", operator.add),
    ast.Sub: _Operator("subtract", operator.sub),
    ast.Mult: _Operator("multiply", operator.mul),
    ast.Div: _Operator("divide", operator.truediv),
}


@dataclass(frozen=True)
class Sweep:
    """The values of a parameter that is written `a;b;c` or `start:stop:step;`."""

    values: list[Any]

    def map(self, function: Callable[[Any], Any]) -> Sweep:
        return Sweep(list(map(function, self.values)))


def literal(value: Any) -> Any:
    """What a parameter stands for. Older lists hold numbers, lists and None as texts."""
    if not isinstance(value, str) or len(value) > _LONGEST:
        return value
    if ";" in value:
        return _swept([part.strip() for part in value.split(";") if part.strip()]) or value
    try:
        found = ast.literal_eval(value.strip())
    except _UNREADABLE:
        return value
    return list(found) if isinstance(found, tuple) else found


def _swept(parts: list[str]) -> Sweep | None:
    if not (parts and re.fullmatch(r"[^:{]+(:[^:]+){1,2}", parts[0])):
        return Sweep(list(map(literal, parts))) if 0 < len(parts) <= _MOST_SWEPT else None
    numbers = list(map(literal, parts[0].split(":")))
    count = _count(*numbers) if all(map(is_number, numbers)) else 0
    return Sweep(np.arange(*numbers).round(12).tolist()) if 0 < count <= _MOST_SWEPT else None


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300


def _count(start: float, stop: float, step: float = 1) -> int:
    """The length of `np.arange`."""
    return math.ceil(min((stop - start) / step, 1e18)) if step else 0


def angles(text: str) -> Any:
    """The `angles` of `open_scan` for a path, `np.linspace`, `np.arange` or a list. Else None."""
    if not re.search(r"[(\[]", text):
        return [text, "degrees"]
    try:
        match _parsed(text):
            case ast.Call(ast.Name("array"), [listed], []) | (ast.List() as listed):
                values = ast.literal_eval(listed)
                return [list(values), "degrees"] if all(map(is_number, values)) else None
            case ast.Call(ast.Name("loadtxt"), [ast.Constant(str(path))], []):
                return [path, "degrees"]
            case ast.Call(ast.Name("linspace" | "arange" | "range" as name), arguments, keywords):
                given = {str(word.arg): _number(word.value) for word in keywords}
                spaced: Any = _linspace if name == "linspace" else _arange
                first, step, count = spaced(*map(_number, arguments), **given)
                last = round(first + step * (count - 1), 10)
                is_sound = is_number(first) and is_number(last) and type(count) is int and count > 1
                return {"first": first, "last": last, "count": count} if is_sound else None
    except _UNREADABLE:
        pass
    return None


def _number(node: ast.expr) -> Any:
    """A number, or sums, products and quotients of numbers, such as `180 / 1800`."""
    match node:
        case ast.Constant(int() | float() as value):
            return value
        case ast.UnaryOp(ast.USub(), inner):
            return -_number(inner)
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)].function(_number(left), _number(right))
    raise ValueError


def _linspace(start: float, stop: float, num: int = 50, endpoint: bool = True) -> tuple[Any, ...]:
    return start, (stop - start) / (num - bool(endpoint)), num


def _arange(start: float, stop: float | None = None, step: float = 1) -> tuple[Any, ...]:
    start, stop = (0, start) if stop is None else (start, stop)
    return start, step, _count(start, stop, step)


def log_steps(text: str) -> list[tuple[str, float | None]] | None:
    """The steps and their operands for a formula of `sino`, such as `-np.log(sino + 1)`. Else None.

    `np.nan_to_num` is passed over, since the reconstruction bridges what is not finite.
    """

    def steps(node: ast.expr) -> list[tuple[str, float | None]]:
        match node:
            case ast.Name("sino"):
                return []
            case ast.Call(ast.Name("nan_to_num"), [inner], []):
                return steps(inner)
            case ast.UnaryOp(ast.USub(), ast.Call(ast.Name("log"), [inner], [])):
                return [*steps(inner), ("minus_log", None)]
            case ast.Call(ast.Name("log"), [inner], []):
                return [*steps(inner), ("minus_log", None), ("negative", None)]
            case ast.Call(ast.Name("abs" | "absolute"), [inner], []):
                return [*steps(inner), ("absolute", None)]
            case ast.UnaryOp(ast.USub(), inner):
                return [*steps(inner), ("negative", None)]
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                if isinstance(sign, ast.Add | ast.Mult) and "sino" not in ast.unparse(left):
                    left, right = right, left
                if is_number(operand := _number(right)):
                    return [*steps(left), (_OPERATORS[type(sign)].step, operand)]
        raise ValueError

    try:
        return steps(_parsed(text))
    except _UNREADABLE:
        return None


def _parsed(text: str) -> ast.expr:
    """With NumPy's functions under their bare names."""
    if len(text) > _LONGEST:
        raise ValueError
    return ast.parse(re.sub(r"\b(np|numpy)\.", "", text.strip()), mode="eval").body
