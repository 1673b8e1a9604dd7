"""What all samplers share: chaining, the bound on the count, and access by position."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.errors import ArgumentError

Ids = NDArray[np.int64]


def check_whole(name: str, value: Any) -> None:
    if not isinstance(value, int | np.integer) or not 0 <= value < 2**63:
        raise ArgumentError(f"{name} must be a whole number, 0 or more, not {value!r}")


@dataclass(frozen=True, kw_only=True)
class Sampler(ABC):
    """A pure function from epoch and position to a row id.

    `num_samples` is an upper bound; None or 0 means none. The `child` runs first, and this
    sampler picks from its output.
    """

    num_samples: int | None = None
    child: Sampler | None = None

    def __post_init__(self) -> None:
        check_whole("num_samples", self.num_samples or 0)

    def count(self, n_rows: int) -> int:
        """How many ids an epoch over `n_rows` rows has."""
        check_whole("n_rows", n_rows)
        available = self._count(self._input_size(n_rows))
        return min(available, self.num_samples or available)

    def ids(self, n_rows: int, epoch: int = 0, start: int = 0, stop: int | None = None) -> Ids:
        """The ids of an epoch, or of the positions `start:stop` in it."""
        check_whole("epoch", epoch)
        span = range(self.count(n_rows))[start:stop]
        return self._ids_at(np.arange(span.start, span.stop, dtype=np.int64), n_rows, epoch)

    def _input_size(self, n_rows: int) -> int:
        return self.child.count(n_rows) if self.child else n_rows

    def _ids_at(self, positions: Ids, n_rows: int, epoch: int) -> Ids:
        picked = self._pick(positions, self._input_size(n_rows), epoch)
        return self.child._ids_at(picked, n_rows, epoch) if self.child else picked

    @abstractmethod
    def _count(self, size: int) -> int:
        """How many picks there are from `size` inputs, before `num_samples` cuts them."""

    @abstractmethod
    def _pick(self, positions: Ids, size: int, epoch: int) -> Ids:
        """Which of `size` inputs stands at each of `positions`."""
