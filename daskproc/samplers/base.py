"""What all samplers share: chaining, the bound on the count, and access by position."""

from __future__ import annotations

import dataclasses
import reprlib
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

from daskproc.display import Displayed, Summary
from daskproc.docstrings import documented
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.samplers import checks, documents
from daskproc.samplers.keyed import Ids, Key

Table = TypeVar("Table")

MOST_IDS_AT_ONCE = 2**31
# Ids are worked out in blocks that stay in the processor's cache.
_BLOCK = 1 << 15
_SHOWN_ITEMS = 8


@dataclass(frozen=True)
class Pool:
    """What one sampler of a chain picks from: the rows, or the output of its child."""

    size: int
    n_rows: int
    epoch: int
    depth: int  # how many samplers run before this one


@documented
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Sampler(Displayed):
    """The base of all samplers: a rule for which rows to take in each epoch, and in what order.

    A sampler gives ids, which are row numbers. It keeps no state, so any process can start anywhere
    in any epoch and get the same ids. For a rule of your own, use `Custom`.

    Parameters
    ----------
    num_samples
    child
    """

    num_samples: int | None = None
    child: Sampler | None = None

    # Whether the child stays at its first epoch.
    _freezes_child: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if not cls.__module__.startswith(f"{__package__}."):
            raise ArgumentTypeError(
                "a sampler of your own is a function of (n_rows, epoch) given to "
                "dp.samplers.Custom, not a subclass"
            )

    def __post_init__(self) -> None:
        if self.num_samples is not None:
            self._keep(num_samples=checks.whole("num_samples", self.num_samples) or None)
        if self.child is not None:
            self._keep(child=Sampler._of(self.child))

    @staticmethod
    def _of(given: Any) -> Sampler:
        """`given` itself, or a sampler of the kind that it stands for."""
        if isinstance(given, Sampler):
            return given
        kind: Any
        for kind in Sampler.__subclasses__():
            if kind._is_short_form(given):
                return kind(given)
        raise ArgumentTypeError(
            f"{reprlib.repr(given)} is not a sampler; give one such as dp.samplers.Random(seed=1), "
            "a list of row numbers, or a function of (n_rows, epoch)"
        )

    @staticmethod
    def _is_short_form(given: Any) -> bool:
        """Whether `given` stands for a sampler of this kind, as its only argument."""
        return False

    @documented
    def count(self, n_rows: int, epoch: int = 0) -> int:
        """Count the ids of an epoch.

        Parameters
        ----------
        n_rows
        epoch

        Returns
        -------
        int
            The number of ids that `ids` gives.
        """
        return self._resolve(n_rows, epoch)[0]

    @documented
    def ids(self, n_rows: int, epoch: int = 0, start: int = 0, stop: int | None = None) -> Ids:
        """Compute the ids of an epoch, or of a stretch of it without the rest.

        Parameters
        ----------
        n_rows
        epoch
        start : int, default 0
            The position in the epoch of the first id to give.
        stop : int, optional
            The position after the last one. By default, the end of the epoch.

        Returns
        -------
        numpy.ndarray of int64
            The row numbers, in order. One call gives at most 2**31.

        Examples
        --------
        >>> dp.samplers.Sequential().ids(10**12, start=5, stop=8)
        array([5, 6, 7])
        """
        count, steps = self._resolve(n_rows, epoch)
        try:
            span = range(count)[start:stop]
        except TypeError:
            raise ArgumentTypeError(
                f"start and stop must be whole numbers, not {start!r} and {stop!r}"
            ) from None
        if len(span) > MOST_IDS_AT_ONCE:
            raise ArgumentError(
                f"{len(span)} ids are more than the {MOST_IDS_AT_ONCE} that come at once; "
                "give start and stop, or use batches"
            )
        ids = np.empty(len(span), np.int64)
        for first in range(0, len(span), _BLOCK):
            block = span[first : first + _BLOCK]
            picked = np.arange(block.start, block.stop, dtype=np.int64)
            for sampler, pool in steps:
                picked = sampler._pick(picked, pool)
            ids[first : first + _BLOCK] = picked
        return ids

    @documented
    def batches(
        self, n_rows: int, size: int, epoch: int = 0, start: int = 0, *, drop_last: bool = False
    ) -> Iterator[Ids]:
        """Go through the ids of an epoch in batches.

        Parameters
        ----------
        n_rows
        size : int
            The number of ids in a batch.
        epoch
        start
        drop_last

        Returns
        -------
        iterator of numpy.ndarray
            The ids of each batch, as int64.

        Examples
        --------
        >>> list(dp.samplers.Sequential().batches(5, 2))
        [array([0, 1]), array([2, 3]), array([4])]
        """
        size, start = checks.whole("size", size, least=1), checks.whole("start", start)
        stop = self.count(n_rows, epoch)
        if start > stop:
            raise ArgumentError(f"start {start} is past the {stop} ids of epoch {epoch}")
        if drop_last:
            stop -= (stop - start) % size
        step = size * max(1, _BLOCK // size)
        blocks = (
            self.ids(n_rows, epoch, first, min(first + step, stop))
            for first in range(start, stop, step)
        )
        return (ids[first : first + size] for ids in blocks for first in range(0, len(ids), size))

    @documented
    def over(self, n_rows: int, epoch: int = 0) -> Epochs:
        """Bind the sampler to a number of rows, for PyTorch's `DataLoader`.

        Parameters
        ----------
        n_rows
        epoch : int, default 0
            The epoch of the first pass.

        Returns
        -------
        Epochs
            An iterable with a length. Each pass over it gives the ids of the next epoch.

        Examples
        --------
        >>> list(dp.samplers.Sequential(1).over(4))
        [1, 2, 3]
        """
        return Epochs(self, n_rows, epoch)

    def to_json(self) -> str:
        """Describe the sampler and its children as JSON, with the keys that MindSpore uses.

        Returns
        -------
        str
            Text from which `from_json` makes an equal sampler. The function of a `Custom` is not
            stored.
        """
        return documents.written([sampler._node() for sampler in self._chain()])

    def _node(self) -> dict[str, Any]:
        """Describe this sampler for JSON, without its child.

        MindSpore ignores keys it does not know.
        """
        node: dict[str, Any] = {"sampler_name": f"{type(self).__name__}Sampler"}
        for name, value in self._arguments().items():
            node[name] = value.tolist() if isinstance(value, np.ndarray) else value
        return node | {"num_samples": self.num_samples or 0}

    @abstractmethod
    def _count(self, pool: Pool) -> int:
        """Count the ids that this sampler picks from the pool, before `num_samples` limits them."""

    @abstractmethod
    def _pick(self, positions: Ids, pool: Pool) -> Ids:
        """Return the member of the pool that comes at each of these `positions` of the epoch."""

    def _may_repeat(self) -> bool:
        """Whether a member of the pool can be picked twice in an epoch."""
        return False

    def _chain(self) -> list[Sampler]:
        """List this sampler, its child, and so on. There is no recursion, so any depth works."""
        chain = [self]
        while (child := chain[-1].child) is not None:
            chain.append(child)
        return chain

    def _resolve(self, n_rows: int, epoch: int) -> tuple[int, list[tuple[Sampler, Pool]]]:
        """Return the count of an epoch, and each sampler of the chain with its pool, this one
        first.
        """
        size = n_rows = checks.whole("n_rows", n_rows)
        epoch = checks.whole("epoch", epoch)
        waiting, steps = [], []
        for sampler in self._chain():
            waiting.append((sampler, epoch))
            epoch = 0 if sampler._freezes_child else epoch
        for depth, (sampler, its_epoch) in enumerate(reversed(waiting)):
            pool = Pool(size, n_rows, its_epoch, depth)
            available = sampler._count(pool)
            size = min(available, sampler.num_samples or available)
            steps.append((sampler, pool))
        return size, steps[::-1]

    def _keep(self, **values: Any) -> None:
        """Replace arguments by their checked forms, during construction."""
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
            object.__setattr__(self, name, value)

    def _remembered(self, pool: Pool, make: Callable[[Pool], Table]) -> Table:
        """Return `make(pool)`, which is cached until it is asked for another pool or epoch."""
        last = self.__dict__.get("_last")
        if last is None or last[0] != pool:
            last = self.__dict__["_last"] = (pool, make(pool))
        return last[1]

    def _arguments(self) -> dict[str, Any]:
        """The arguments other than the child, with the positional ones first."""
        fields = sorted(dataclasses.fields(self), key=lambda field: bool(field.kw_only))
        return {field.name: getattr(self, field.name) for field in fields if field.name != "child"}

    def _identity(self) -> tuple[Any, ...]:
        return tuple(
            (type(sampler), *map(_hashable, sampler._arguments().values()))
            for sampler in self._chain()
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sampler) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __reduce__(self) -> tuple[Any, ...]:
        return link, ([(type(sampler), sampler._arguments()) for sampler in self._chain()],)

    def __iter__(self) -> NoReturn:
        raise ArgumentTypeError(
            "a sampler does not know how many rows there are; use sampler.over(len(dataset))"
        )

    def _shown_arguments(self, always: str = "") -> list[str]:
        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        return [
            f"{name}={_shown(value)}"
            for name, value in self._arguments().items()
            if isinstance(value, np.ndarray) or value != defaults[name] or name == always
        ]

    def __repr__(self) -> str:
        chain, opened = self._chain(), []
        for sampler in chain:
            arguments = sampler._shown_arguments()
            if sampler.child is not None:
                arguments.append("child=")
            opened.append(f"{type(sampler).__name__}({', '.join(arguments)}")
        return "".join(opened) + ")" * len(chain)

    def _summary(self) -> Summary:
        rows = {
            f"{step}. {type(sampler).__name__}": ", ".join(sampler._shown_arguments("seed"))
            for step, sampler in enumerate(reversed(self._chain()), 1)
        }
        return Summary("Sampler", rows)


# A list of row numbers stands for a `Subset`, and a function for a `Custom`.
SamplerLike = Sampler | Sequence[int] | NDArray[Any] | Callable[[int, int], Iterable[Any]]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Seeded(Sampler):
    """A sampler that takes a seed."""

    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(seed=checks.whole("seed", self.seed, bits=64))

    def _key(self, purpose: str, pool: Pool, *, each_epoch: bool = True) -> Key:
        # The depth keeps apart two samplers of one chain that share a seed. It counts from the
        # rows, so a sampler's order is the same alone as under a parent.
        return (purpose, self.seed, pool.depth, pool.epoch if each_epoch else 0)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Drawing(Seeded):
    """A sampler that can draw with replacement. If `capped`, it draws at most once for each row."""

    replacement: bool = False
    capped: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        replacement = checks.flag("replacement", self.replacement)
        capped = checks.flag("capped", self.capped) and replacement and bool(self.num_samples)
        self._keep(replacement=replacement, capped=capped)

    def _count(self, pool: Pool) -> int:
        if self.capped or not self.replacement or self.num_samples is None:
            return pool.size
        if not pool.size:
            raise ArgumentError(f"num_samples is {self.num_samples}, but there are no rows to draw")
        return self.num_samples

    def _may_repeat(self) -> bool:
        return self.replacement


class Epochs:
    """A sampler for a known number of rows, as `Sampler.over` gives it.

    Each pass over it gives the ids of the next epoch. A pass counts once its first id is taken.
    """

    def __init__(self, sampler: Sampler, n_rows: int, epoch: int) -> None:
        self._sampler, self._n_rows = sampler, checks.whole("n_rows", n_rows)
        self.set_epoch(epoch)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass, as with PyTorch's `DistributedSampler`.

        Parameters
        ----------
        epoch : int
            The number of the epoch, from 0.
        """
        # this raises now any error that the pass would raise later
        self._sampler.count(self._n_rows, epoch)
        self._next = self._current = checks.whole("epoch", epoch)

    def __len__(self) -> int:
        """The count of the pass that is under way, or else of the next."""
        return self._sampler.count(self._n_rows, self._current)

    def __iter__(self) -> Iterator[int]:
        # A pass starts with its first id: PyTorch's loader makes iterators that it never uses.
        self._current, self._next = self._next, self._next + 1
        try:
            for block in self._sampler.batches(self._n_rows, _BLOCK, self._current):
                yield from block.tolist()
        finally:
            self._current = self._next

    def __repr__(self) -> str:
        return f"{self._sampler!r}.over({self._n_rows}, epoch={self._next})"


def link(chain: list[tuple[type[Sampler], dict[str, Any]]]) -> Sampler:
    """Make a chain from each sampler's class and arguments, the outermost first."""
    kind, arguments = chain[-1]
    sampler = kind(**arguments)
    for kind, arguments in reversed(chain[:-1]):
        sampler = kind(**arguments, child=sampler)
    return sampler


def _hashable(value: Any) -> Any:
    return (value.dtype.kind, *value.tolist()) if isinstance(value, np.ndarray) else value


def _shown(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return getattr(value, "__qualname__", None) or repr(value)
    if len(value) <= _SHOWN_ITEMS:
        return repr(value.tolist())
    return f"{repr(value[:3].tolist())[:-1]}, ... {len(value)} in all]"
