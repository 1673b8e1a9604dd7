"""Threads that a caller lends to a backend, whose kernels are themselves serial."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Threads(NamedTuple):
    map: Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]
    number: int
