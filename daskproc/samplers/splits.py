"""Dividing rows into parts that never overlap, such as training and validation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from daskproc.errors import ArgumentError
from daskproc.samplers import checks, keyed
from daskproc.samplers.base import Pool, Sampler, Seeded
from daskproc.samplers.keyed import Ids


def split(
    fractions: Sequence[float], *, seed: int = 0, child: Sampler | None = None
) -> tuple[Sampler, ...]:
    """One sampler for each of `fractions`, such as (0.8, 0.2). Each row is in exactly one.

    A part has the same rows in the same order in every epoch; put `Random` over it to reshuffle.
    With a `child`, what is divided is the child's first epoch.
    """
    first = Split(fractions, 0, seed=seed, child=child)
    parts = range(len(first.fractions))
    return tuple(Split(fractions, part, seed=seed, child=first.child) for part in parts)


@dataclass(frozen=True, eq=False, repr=False)
class Split(Seeded):
    """One stretch of a shuffle that no epoch changes."""

    fractions: Any
    part: int

    _freezes_child: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        fractions = checks.column("fractions", self.fractions, "iuf", "numbers").astype(np.float64)
        if not (fractions > 0).all() or not math.isclose(fractions.sum(), 1, abs_tol=1e-6):
            raise ArgumentError(
                "fractions must be above 0 and add up to 1, as (0.8, 0.2) do, "
                f"not {fractions.tolist()}"
            )
        self._keep(fractions=fractions, part=checks.whole("part", self.part))
        if self.part >= len(fractions):
            raise ArgumentError(f"part must be below {len(fractions)}, not {self.part}")
        for below in self._chain()[1:]:
            if below._may_repeat():
                raise ArgumentError(
                    f"{type(below).__name__} can give a row twice, which could then land in two "
                    "parts; split first, and make a part the child of that sampler"
                )

    def _edge(self, part: int, size: int) -> int:
        exact = [Fraction(fraction) for fraction in self.fractions.tolist()]
        return round(size * sum(exact[:part], Fraction()) / sum(exact))

    def _count(self, pool: Pool) -> int:
        return self._edge(self.part + 1, pool.size) - self._edge(self.part, pool.size)

    def _pick(self, positions: Ids, pool: Pool) -> Ids:
        places = positions + self._edge(self.part, pool.size)
        return keyed.permute(places, pool.size, self._key("split", pool, each_epoch=False))
