"""Dividing rows into parts that never overlap, such as training and validation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from daskproc.errors import ArgumentError
from daskproc.samplers import checks, keyed, partition
from daskproc.samplers.base import Pool, Sampler, Seeded
from daskproc.samplers.keyed import Ids


def split(
    fractions: Sequence[float],
    *,
    seed: int = 0,
    child: Sampler | None = None,
    groups: ArrayLike | None = None,
) -> tuple[Sampler, ...]:
    """Divide the rows into parts that never overlap, such as training and validation.

    A part has the same rows in the same order in every epoch; put `Random` over it to reshuffle.

    Parameters
    ----------
    fractions : sequence of float
        Each part's share of the rows, such as (0.8, 0.2). They are above 0, and add up to 1.
    seed : int, default 0
        Chooses the rows of each part, and their order.
    child : Sampler, optional
        A sampler whose first epoch is divided, in place of all rows. It must not repeat a row.
    groups : array_like of int or str, optional
        A label for each row, such as its scan. No group is divided, each part gets at least one,
        and the parts come as near to their fractions as the groups allow. Among many groups of
        many sizes the search for that is limited, and may end a few rows from the best.

    Returns
    -------
    tuple of Sampler
        One for each fraction. Each row is in exactly one.

    Examples
    --------
    >>> scans = np.repeat([0, 1, 2], [80, 10, 10])
    >>> train, validation = dp.samplers.split([0.8, 0.2], groups=scans)
    >>> train.count(100), validation.count(100)
    (80, 20)
    """
    first = Split(fractions, 0, groups, seed=seed, child=child)
    return tuple(
        Split(fractions, part, first.groups, groups is not None, seed=seed, child=first.child)
        for part in range(len(first.fractions))
    )


@dataclass(frozen=True, eq=False, repr=False)
class Split(Seeded):
    """One part of a split: a contiguous range of a shuffle that is the same in every epoch."""

    fractions: Any
    part: int
    groups: Any = None
    # Whether groups move between parts to meet the fractions. In JSON formats 1 and 2 they do not.
    balanced: bool = False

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
        self._keep(balanced=checks.flag("balanced", self.balanced) and self.groups is not None)
        if self.part >= len(fractions):
            raise ArgumentError(f"part must be below {len(fractions)}, not {self.part}")
        if self.groups is not None:
            self._keep(groups=self._numbered(len(fractions)))
        for below in self._chain()[1:]:
            if below._may_repeat():
                raise ArgumentError(
                    f"{type(below).__name__} can give a row twice, which could then land in two "
                    "parts; split first, and make a part the child of that sampler"
                )

    def _numbered(self, parts: int) -> Ids:
        labels = checks.column("groups", self.groups, "biuU", "whole numbers or texts")
        distinct, numbers = np.unique(labels, return_inverse=True)
        if self.child is not None:
            raise ArgumentError("groups label rows, so split first, and make a part the child")
        if len(distinct) < parts:
            raise ArgumentError(
                f"{len(distinct)} group(s) would leave one of the {parts} parts empty; give more "
                "groups, such as more scans"
            )
        return numbers

    def _rows_of_groups(self, pool: Pool) -> Ids:
        if pool.size != len(self.groups):
            raise ArgumentError(f"there are {len(self.groups)} groups' labels for {pool.size} rows")
        sizes, parts = np.bincount(self.groups), len(self.fractions)
        order = keyed.permute(np.arange(len(sizes)), len(sizes), ("groups", self.seed))
        edges = [self._edge(part, pool.size) for part in range(1, parts)]
        part_of = partition.in_stretches(sizes[order], edges)
        if self.balanced:
            part_of = partition.balanced(sizes[order], part_of, self._exact_fractions())
        return np.flatnonzero(np.isin(self.groups, order[part_of == self.part]))

    def _rows(self, pool: Pool) -> Ids:
        return self._remembered(replace(pool, epoch=0), self._rows_of_groups)

    def _arguments(self) -> dict[str, Any]:
        arguments = super()._arguments()
        if self.groups is None:
            del arguments["groups"], arguments["balanced"]
        return arguments

    def _exact_fractions(self) -> list[Fraction]:
        """The fractions, scaled so that they add up to exactly 1."""
        given = list(map(Fraction, self.fractions.tolist()))
        total = sum(given)
        return [fraction / total for fraction in given]

    def _edge(self, part: int, size: int) -> int:
        """How many of `size` rows come before a part."""
        return round(size * sum(self._exact_fractions()[:part], Fraction()))

    def _count(self, pool: Pool) -> int:
        if self.groups is not None:
            return len(self._rows(pool))
        return self._edge(self.part + 1, pool.size) - self._edge(self.part, pool.size)

    def _pick(self, positions: Ids, pool: Pool) -> Ids:
        key = self._key("split", pool, each_epoch=False)
        if self.groups is not None:
            return self._rows(pool)[keyed.permute(positions, self._count(pool), key)]
        return keyed.permute(positions + self._edge(self.part, pool.size), pool.size, key)
