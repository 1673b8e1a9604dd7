"""Marking the functions that kernels call. `translation` compiles them into each kernel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Helper:
    function: Callable[..., Any]
    is_inlined: bool


def helper(function: Function) -> Function:
    """Mark a function that kernels call."""
    return cast(Function, Helper(function, is_inlined=False))


def inlined(function: Function) -> Function:
    """Mark a helper that must be inlined, so that its vectors stay in registers."""
    return cast(Function, Helper(function, is_inlined=True))
