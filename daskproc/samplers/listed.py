"""Samplers whose ids come from the caller: as a list, or from a function."""

from __future__ import annotations

import itertools
import reprlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from daskproc.docstrings import documented
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.samplers import checks, keyed
from daskproc.samplers.base import Pool, Sampler, Seeded
from daskproc.samplers.keyed import Ids

# A generator that yields more than this is taken to be endless.
MOST_YIELDED = 10**8
_YIELDED_AT_ONCE = 1 << 16


@documented
@dataclass(frozen=True, eq=False, repr=False)
class Subset(Sampler):
    """Take the rows that you list, in your order.

    Parameters
    ----------
    indices : array_like of int
        The row numbers, or with a `child` the positions among the child's ids. They may repeat.
    num_samples
    child

    Examples
    --------
    >>> dp.samplers.Subset([7, 2, 2]).ids(10)
    array([7, 2, 2])
    """

    indices: ArrayLike

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(indices=checks.row_numbers("indices", self.indices))

    @staticmethod
    def _is_short_form(given: Any) -> bool:
        is_list = isinstance(given, Sequence) or hasattr(given, "__array__")
        return is_list and not isinstance(given, str | bytes)

    @cached_property
    def _taken(self) -> Ids:
        return np.asarray(self.indices)[: self.num_samples]

    @cached_property
    def _largest(self) -> int:
        return int(self._taken.max(initial=-1))

    def _count(self, pool: Pool) -> int:
        checks.within("indices", self._largest, pool.size)
        return len(self._taken)

    def _pick(self, positions: Ids, pool: Pool) -> Ids:
        return self._taken[positions]

    def _may_repeat(self) -> bool:
        return len(np.unique(self._taken)) < len(self._taken)


@documented
@dataclass(frozen=True, eq=False, repr=False)
class SubsetRandom(Subset, Seeded):
    """Take the rows that you list, shuffled afresh in each epoch.

    Parameters
    ----------
    indices : array_like of int
        The row numbers, or with a `child` the positions among the child's ids. They may repeat.
    num_samples : int, optional
        Use only this many of the `indices`, from their start. By default, or with 0, all are used.
    child
    seed

    Examples
    --------
    >>> np.sort(dp.samplers.SubsetRandom([7, 2, 5], seed=1).ids(10))
    array([2, 5, 7])
    """

    def _pick(self, positions: Ids, pool: Pool) -> Ids:
        return self._taken[keyed.permute(positions, len(self._taken), self._key("subset", pool))]


@documented
@dataclass(frozen=True, eq=False, repr=False)
class Custom(Sampler):
    """Take the rows that a function of yours chooses.

    Parameters
    ----------
    function : callable
        It is called as ``function(n_rows, epoch)``, and returns or yields ids, singly or in lists.
        It must give the same ids whenever it gets the same arguments. With a `child`, `n_rows` is
        the child's count. The ids of one epoch are held in memory.
    num_samples
    child

    Examples
    --------
    >>> every_other = dp.samplers.Custom(lambda n_rows, epoch: range(epoch % 2, n_rows, 2))
    >>> every_other.ids(6, epoch=1)
    array([1, 3, 5])
    """

    function: Callable[[int, int], Iterable[Any]]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.function):
            raise ArgumentTypeError(
                f"Custom takes a function of (n_rows, epoch), not {reprlib.repr(self.function)}"
            )

    @staticmethod
    def _is_short_form(given: Any) -> bool:
        return callable(given) and not isinstance(given, type)

    def _node(self) -> dict[str, Any]:
        # JSON cannot hold the function, and MindSpore stores none either.
        return {"num_samples": self.num_samples or 0}

    def _epoch(self, pool: Pool) -> Ids:
        name = f"the ids of {getattr(self.function, '__name__', 'the function')}"
        given = self.function(pool.size, pool.epoch)
        if isinstance(given, np.ndarray):
            ids = checks.row_numbers(name, given.reshape(-1)[: self.num_samples])
        elif isinstance(given, Iterable):
            ids = _gather(name, given, self.num_samples)
        else:
            raise ArgumentTypeError(f"{name} must be an iterable, not {reprlib.repr(given)}")
        checks.within(name, int(ids.max(initial=-1)), pool.size)
        return ids

    def _count(self, pool: Pool) -> int:
        return len(self._remembered(pool, self._epoch))

    def _pick(self, positions: Ids, pool: Pool) -> Ids:
        return self._remembered(pool, self._epoch)[positions]

    def _may_repeat(self) -> bool:
        return True


def as_sampler(given: Any) -> Sampler:
    """`given` itself, a `Subset` for a list of row numbers, or a `Custom` for a function."""
    return Sampler._of(given)


def _gather(name: str, items: Iterable[Any], most: int | None) -> Ids:
    singles = itertools.chain.from_iterable(
        item if isinstance(item, list | tuple | range) or getattr(item, "shape", None) else (item,)
        for item in items
    )
    wanted = itertools.islice(singles, most)
    blocks, total = [np.empty(0, np.int64)], 0
    while block := list(itertools.islice(wanted, _YIELDED_AT_ONCE)):
        blocks.append(checks.row_numbers(name, block))
        total += len(block)
        if total > MOST_YIELDED:
            raise ArgumentError(
                f"{name} go on past {MOST_YIELDED}; give num_samples, or return an array"
            )
    return np.concatenate(blocks)
