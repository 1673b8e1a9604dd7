"""Samplers that need nothing but the number of rows, and so take constant memory."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from daskproc.docstrings import documented
from daskproc.errors import ArgumentError
from daskproc.samplers import checks, keyed
from daskproc.samplers.base import Drawing, Pool, Sampler, Seeded
from daskproc.samplers.keyed import Ids

NO_SHUFFLE, GLOBAL_SHUFFLE = 0, 2  # values of MindSpore's shuffle_mode


@documented
@dataclass(frozen=True, eq=False, repr=False)
class Sequential(Sampler):
    """Take the rows in order.

    Parameters
    ----------
    start_index : int, default 0
        The first row to take.
    num_samples
    child

    Examples
    --------
    >>> dp.samplers.Sequential(2, num_samples=3).ids(10)
    array([2, 3, 4])
    """

    start_index: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(start_index=checks.whole("start_index", self.start_index))

    def _count(self, pool: Pool) -> int:
        if self.start_index >= max(pool.size, 1):
            raise ArgumentError(f"start_index {self.start_index} is outside the {pool.size} rows")
        return pool.size - self.start_index

    def _pick(self, positions: Ids, pool: Pool) -> Ids:
        return positions + self.start_index


@documented
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Random(Drawing):
    """Shuffle the rows, or draw them independently.

    Parameters
    ----------
    num_samples
    child
    seed
    replacement : bool, default False
        Draw each id independently, so that a row may come several times or not at all.
    capped
    reshuffle_each_epoch : bool, default True
        Use a new order in each epoch. With False, all epochs are alike.

    Examples
    --------
    >>> order = dp.samplers.Random(seed=1).ids(5)
    >>> np.sort(order)
    array([0, 1, 2, 3, 4])
    """

    reshuffle_each_epoch: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(
            reshuffle_each_epoch=checks.flag("reshuffle_each_epoch", self.reshuffle_each_epoch)
        )

    def _pick(self, positions: Ids, pool: Pool) -> Ids:
        pick = keyed.draw if self.replacement else keyed.permute
        key = self._key("random", pool, each_epoch=self.reshuffle_each_epoch)
        return pick(positions, pool.size, key)

    def _node(self) -> dict[str, Any]:
        return super()._node() | {"shuffle_mode": GLOBAL_SHUFFLE}


@documented
@dataclass(frozen=True, eq=False, repr=False)
class Distributed(Seeded):
    """Take one process's share of an order that all processes agree on.

    The rows are dealt to the shards in turn, like cards. Give every shard the same seed.

    Parameters
    ----------
    num_shards : int
        The number of processes that share the rows.
    shard_id : int
        The number of this process, from 0.
    num_samples
    child
    seed
    shuffle : bool, default True
        Shuffle the rows before dealing them, afresh in each epoch.
    offset : int, optional
        The shard that is dealt the first row. With an offset no row comes twice, which suits
        evaluation. By default, short shards are filled up with rows from the start, so that all
        have one length.

    Examples
    --------
    >>> dp.samplers.Distributed(3, 1, shuffle=False).ids(10)
    array([1, 4, 7, 0])
    >>> dp.samplers.Distributed(3, 1, shuffle=False, offset=0).ids(10)
    array([1, 4, 7])
    """

    num_shards: int
    shard_id: int
    _: KW_ONLY
    shuffle: bool = True
    offset: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        shards = checks.whole("num_shards", self.num_shards, least=1)
        shard_id = checks.whole("shard_id", self.shard_id)
        # MindSpore spells "no offset" as -1.
        offset = -1 if self.offset is None else checks.whole("offset", self.offset, least=-1)
        if shard_id >= shards:
            raise ArgumentError(f"shard_id must be below num_shards ({shards}), not {shard_id}")
        if offset > shards:
            raise ArgumentError(f"offset must be at most num_shards ({shards}), not {offset}")
        self._keep(
            num_shards=shards,
            shard_id=shard_id,
            shuffle=checks.flag("shuffle", self.shuffle),
            offset=None if offset < 0 else offset,
        )

    @property
    def _first(self) -> int:
        return (self.shard_id - (self.offset or 0)) % self.num_shards

    def _count(self, pool: Pool) -> int:
        return len(range(0 if self.offset is None else self._first, pool.size, self.num_shards))

    def _pick(self, positions: Ids, pool: Pool) -> Ids:
        dealt = (positions * self.num_shards).astype(np.uint64) + self._first
        places = (dealt % pool.size).astype(np.int64)
        if not self.shuffle:
            return places
        return keyed.permute(places, pool.size, self._key("distributed", pool))

    def _may_repeat(self) -> bool:
        return self.offset is None  # padding repeats rows of other shards

    def _node(self) -> dict[str, Any]:
        node = super()._node()
        node["shuffle_mode"] = GLOBAL_SHUFFLE if node.pop("shuffle") else NO_SHUFFLE
        return node | {"offset": -1 if self.offset is None else self.offset, "even_dist": True}


@documented
@dataclass(frozen=True, eq=False, repr=False)
class SkipFirstEpoch(Sampler):
    """Resume a run that stopped in the middle of an epoch.

    Parameters
    ----------
    start_index : int
        The number of ids of that epoch that the run has used, and that are left out.
    num_samples
    child
    epoch : int, default 0
        The epoch in which the run stopped. All other epochs are whole.

    Examples
    --------
    >>> resumed = dp.samplers.SkipFirstEpoch(3, child=dp.samplers.Sequential())
    >>> resumed.ids(5, epoch=0), resumed.ids(5, epoch=1)
    (array([3, 4]), array([0, 1, 2, 3, 4]))
    """

    start_index: int
    _: KW_ONLY
    epoch: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(
            start_index=checks.whole("start_index", self.start_index),
            epoch=checks.whole("epoch", self.epoch),
        )

    def _skipped(self, pool: Pool) -> int:
        return self.start_index if pool.epoch == self.epoch else 0

    def _count(self, pool: Pool) -> int:
        # The bound counts the skipped ids, so that a resumed epoch ends where it would have.
        count = min(pool.size, self.num_samples or pool.size)
        if self._skipped(pool) > count:
            raise ArgumentError(
                f"start_index {self.start_index} is past the {count} ids of epoch {self.epoch}; "
                "divmod(ids_done, count) gives the epoch and the start_index"
            )
        return count - self._skipped(pool)

    def _pick(self, positions: Ids, pool: Pool) -> Ids:
        return positions + self._skipped(pool)
