"""Samplers that need nothing but the number of rows."""

from __future__ import annotations

from dataclasses import dataclass

from daskproc.errors import ArgumentError
from daskproc.samplers.base import Ids, Sampler, check_whole
from daskproc.samplers.permutation import permute


@dataclass(frozen=True, kw_only=True)
class Sequential(Sampler):
    """The rows in order, from `start_index`."""

    start_index: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("start_index", self.start_index)

    def _count(self, size: int) -> int:
        if self.start_index >= size:
            raise ArgumentError(f"start_index {self.start_index} is outside the {size} rows")
        return size - self.start_index

    def _pick(self, positions: Ids, size: int, epoch: int) -> Ids:
        return positions + self.start_index


@dataclass(frozen=True, kw_only=True)
class Random(Sampler):
    """The rows shuffled, afresh in each epoch."""

    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("seed", self.seed)

    def _count(self, size: int) -> int:
        return size

    def _pick(self, positions: Ids, size: int, epoch: int) -> Ids:
        return permute(positions, size, (self.seed, epoch))
