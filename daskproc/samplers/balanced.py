"""Samplers that favour some rows: by weight, or so that every class counts alike."""

from __future__ import annotations

import unicodedata
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from daskproc.docstrings import documented
from daskproc.errors import ArgumentError
from daskproc.samplers import checks, keyed
from daskproc.samplers.base import Drawing, Pool, Seeded
from daskproc.samplers.keyed import Ids


@documented
@dataclass(frozen=True, eq=False, repr=False)
class WeightedRandom(Drawing):
    """Draw rows in proportion to their weights, afresh in each epoch.

    Parameters
    ----------
    weights : array_like of float
        A weight of 0 or more for each row, or with a `child` for each of the child's ids. They need
        not add up to 1. A row of weight 0 is never drawn.
    num_samples
    child
    seed
    replacement : bool, default True
        Draw each id independently. With False, each row of positive weight comes once, and heavier
        ones tend to come earlier.
    capped
    padded : bool, default False
        Accept fewer weights than rows, and give the remaining rows the weight 0.

    Examples
    --------
    >>> dp.samplers.WeightedRandom([0, 0, 1], num_samples=4).ids(3)
    array([2, 2, 2, 2])
    """

    weights: ArrayLike
    _: KW_ONLY
    replacement: bool = True
    padded: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        weights = checks.column("weights", self.weights, "biuf", "numbers").astype("f8", copy=False)
        wrong = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
        if wrong.size:
            raise ArgumentError(
                f"weight {wrong[0]} is {weights[wrong[0]]}, but weights must be finite, 0 or more"
            )
        if not weights.any():
            raise ArgumentError("at least one weight must be above 0")
        self._keep(weights=weights, padded=checks.flag("padded", self.padded))

    @cached_property
    def _ticket_ends(self) -> Ids:
        """The running totals of the weights, scaled to whole numbers so that the sums are exact."""
        weights = np.asarray(self.weights)
        bits = 62 - len(weights).bit_length()
        scaled = np.ldexp(weights, bits - np.frexp(weights.max())[1])
        return np.cumsum(np.ceil(scaled).astype(np.int64))

    @cached_property
    def _drawable(self) -> int:
        return int(np.count_nonzero(self.weights))

    def _order(self, pool: Pool) -> Ids:
        return keyed.weighted_order(np.asarray(self.weights), self._key("weighted", pool))

    def _count(self, pool: Pool) -> int:
        count = np.size(self.weights)
        if count > pool.size or (count < pool.size and not self.padded):
            raise ArgumentError(
                f"there are {count} weights for {pool.size} rows; give one for each "
                + ("id of the child" if self.child else "row, as class_weights[labels] does")
            )
        return super()._count(pool) if self.replacement else self._drawable

    def _pick(self, positions: Ids, pool: Pool) -> Ids:
        if not self.replacement:
            return self._remembered(pool, self._order)[positions]
        tickets = keyed.draw(positions, int(self._ticket_ends[-1]), self._key("weighted", pool))
        return np.searchsorted(self._ticket_ends, tickets, side="right")


@documented
@dataclass(frozen=True, eq=False, repr=False)
class PK(Seeded):
    """Draw equally many rows from each class, one class after another.

    The rows are drawn with replacement, afresh in each epoch. With a `child`, they are drawn from
    the rows that the child gives.

    Parameters
    ----------
    num_val : int
        The number of rows to draw from each class.
    labels : array_like of numbers or str
        The class of every row of the dataset.
    num_samples
    child
    seed
    shuffle : bool, default False
        Take the classes in a shuffled order, the same in each epoch, and not in ascending order.

    Examples
    --------
    >>> labels = np.array(["cat", "cat", "cat", "dog"])
    >>> labels[dp.samplers.PK(2, labels).ids(4)].tolist()
    ['cat', 'cat', 'dog', 'dog']
    """

    num_val: int
    labels: ArrayLike
    _: KW_ONLY
    shuffle: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        labels = checks.column("labels", self.labels, "biufU", "numbers or strings")
        if labels.dtype.kind == "f" and not np.isfinite(labels).all():
            row = np.argmin(np.isfinite(labels))
            raise ArgumentError(f"label {row} is {labels[row]}, but every row needs a class")
        if labels.dtype == object:  # an accent can be encoded in two ways, which look the same
            labels[:] = [unicodedata.normalize("NFC", label) for label in labels]
        self._keep(
            num_val=checks.whole("num_val", self.num_val, least=1, bits=31),
            labels=labels,
            shuffle=checks.flag("shuffle", self.shuffle),
        )

    @cached_property
    def _class_numbers(self) -> Ids:
        labels = np.asarray(self.labels)
        return class_numbers(labels.tolist()) if labels.dtype == object else labels

    def _classes(self, pool: Pool) -> tuple[Ids, Ids, Ids]:
        """Return the pool's members sorted by class, the start of each class, and its size."""
        if (count := np.size(self.labels)) != pool.n_rows:
            raise ArgumentError(
                f"there are {count} labels for {pool.n_rows} rows; give one for each"
            )
        labels = self._class_numbers
        labels = labels[self.child.ids(pool.n_rows, pool.epoch)] if self.child else labels
        sizes = np.unique(labels, return_counts=True)[1]
        return np.argsort(labels, kind="stable"), np.cumsum(sizes) - sizes, sizes

    def _count(self, pool: Pool) -> int:
        _, starts, _ = self._remembered(pool, self._classes)
        return len(starts) * self.num_val

    def _pick(self, positions: Ids, pool: Pool) -> Ids:
        members, starts, sizes = self._remembered(pool, self._classes)
        classes = positions // self.num_val
        if self.shuffle:
            order = self._key("classes", pool, each_epoch=False)
            classes = keyed.permute(classes, len(starts), order)
        drawn = keyed.draw(positions, sizes[classes], self._key("members", pool))
        return members[starts[classes] + drawn]

    def _may_repeat(self) -> bool:
        return True


def class_numbers(labels: list[str]) -> Ids:
    """Number the labels by their rank among the distinct labels."""
    places = {label: place for place, label in enumerate(sorted(set(labels)))}
    return np.array([places[label] for label in labels], np.int64)
