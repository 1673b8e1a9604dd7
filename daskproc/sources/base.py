"""The base of all sources: lazy arrays that say which box of each input a box of theirs needs."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import DTypeLike, NDArray

from daskproc.chunking import Chunks, Layout
from daskproc.fingerprints import Encoded, encode
from daskproc.settings import Resources
from daskproc.sources.origins import files_behind
from daskproc.sources.picks import Box, Positions

Block = NDArray[Any]

# A step that needs more than this many times the memory of its result chooses its chunks itself.
_MOST_SHRINKING = 8
# Attributes that guide the planner or only link sources, and have no bearing on the values.
_NOT_FACTS = {"inputs", "follows", "depth", "layout", "making_layout", "shrinks", "title"}
_NOT_FACTS |= {"spare_bytes", "fixed_bytes", "key", "encoded", "is_borrowed"}


class AxisDependency(NamedTuple):
    """Which positions of one axis of an input are needed for a box of the result."""

    axes: tuple[int, ...]  # of the result, whose positions decide it
    convert: Callable[..., Positions] | None = None  # from those; by default they are the same
    spread: float = 1  # about how many it needs for each of those

    def __call__(self, box: Sequence[Positions]) -> Positions:
        if self.convert is None:
            return box[self.axes[0]]
        return self.convert(*(box[axis] for axis in self.axes))


def same(axis: int) -> AxisDependency:
    return AxisDependency((axis,))


def always(positions: Positions) -> AxisDependency:
    return AxisDependency((), partial(_constant, positions), len(positions))


def _constant(positions: Positions) -> Positions:
    return positions


class _OneForEachKey(type):
    """Making a source that equals a living one gives that one, so equal expressions are one."""

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        source = super().__call__(*arguments, **keywords)
        source._identify()
        return _living.setdefault(source.key, source)


_living: weakref.WeakValueDictionary[str, Source] = weakref.WeakValueDictionary()


class Source(metaclass=_OneForEachKey):
    """A lazy array. A subclass names its inputs, says how they `follow` it, and has `apply`.

    It travels in tasks without its inputs, so `apply` uses only its blocks and plain attributes.
    Those attributes are also its `facts`, from which its key and its fingerprint are made.
    """

    # The name of its node in a job. Only sources that are sure to have equal values share one.
    key: str
    encoded: Encoded
    # Whether it, or anything that it is made from, is the caller's and may change at any time.
    is_borrowed: bool

    # A costly source is made once in a job, and kept if that takes it. A cheap one is repeated.
    is_costly = False
    # `apply` gives a view of its one block.
    is_view = False
    # No storage chunk may be decoded twice for it, not even at the edges of its boxes.
    wastes_nothing = False
    # The axes along which it makes all positions, whichever of them are asked for.
    core: tuple[int, ...] = ()
    # Memory of `apply` beside its blocks and its result: for each element made, and in any case.
    spare_bytes: float = 0
    fixed_bytes = 0
    # What plans and errors call it.
    title = "a step"

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DTypeLike,
        inputs: Iterable[tuple[Source, Iterable[AxisDependency]]] = (),
    ) -> None:
        pairs = [(source, tuple(follows)) for source, follows in inputs]
        self.shape, self.dtype = tuple(map(int, shape)), np.dtype(dtype)
        self.inputs = tuple(source for source, _ in pairs)
        self.follows = tuple(follows for _, follows in pairs)
        self.depth: int = 1 + max((source.depth for source in self.inputs), default=0)
        # The two differ only if it `shrinks` its input: its readers then see just the result.
        self.making_layout = self.layout = self._estimate()
        self.shrinks = (
            self.is_costly and self.layout.working_bytes > _MOST_SHRINKING * self.itemsize
        )
        if self.shrinks:
            storage_chunk = tuple(
                max(1, n) if at in self.core else 1 for at, n in enumerate(self.shape)
            )
            self.layout = Layout(self.shape, self.itemsize, storage_chunk, 2 * self.itemsize)

    def apply(self, box: Box, *blocks: Any) -> Any:
        """The values in `box`, which is not empty. The `blocks` must be left as they are."""
        raise NotImplementedError

    def needs(self, box: Box) -> list[Box]:
        """The box of each input that `apply` gets."""
        return [tuple([follow(box) for follow in follows]) for follows in self.follows]

    def fixed_chunks(self, resources: Resources) -> Chunks | None:
        """The only chunks in which it can be made, if it cannot make just any box."""
        return None

    def facts(self) -> Any:
        """All that its values depend on, beside its inputs. What is the caller's is `Borrowed`."""
        attributes = {name: value for name, value in vars(self).items() if name not in _NOT_FACTS}
        dependencies = [[(axis.axes, axis.convert) for axis in axes] for axes in self.follows]
        return type(self), attributes, dependencies

    def files(self) -> Iterable[str]:
        """The files that it reads itself, which no output may replace."""
        return files_behind(self.facts()) if self.encoded.is_borrowed else ()

    @property
    def maker(self) -> Source:
        """The source whose `apply` does the work, which may make others in the same go."""
        return self

    @property
    def outputs(self) -> Sequence[Source]:
        """All sources whose `maker` this is."""
        return (self,)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def _identify(self) -> None:
        self.encoded = encode(self.facts(), for_key=True)
        self.is_borrowed = self.encoded.is_borrowed or any(s.is_borrowed for s in self.inputs)
        # A source that was sized for another budget is another node, with the same fingerprint.
        planning = self.title, self.spare_bytes, self.fixed_bytes
        identity = self.encoded, planning, [source.key for source in self.inputs]
        self.key = xxhash.xxh3_128_hexdigest(ascii(identity).encode())

    def _estimate(self) -> Layout:
        """Estimate the layout, which guides the choice of chunks. The plan has exact sizes."""
        making = held = 0.0
        plain = [(max(1, n) if axis in self.core else 1, 0) for axis, n in enumerate(self.shape)]
        choices = [(0.0, plain)]
        for source, follows in zip(self.inputs, self.follows, strict=True):
            followed = {axis for follow in follows for axis in follow.axes}
            share = math.prod(follow.spread for follow in follows) / math.prod(
                max(1, size) for axis, size in enumerate(self.shape) if axis not in followed
            )
            making = max(making, share * source.layout.working_bytes)
            held += share * source.itemsize
            storage_chunks = list(plain)
            for axis, follow in enumerate(follows):
                if follow.convert is None:
                    storage_chunks[follow.axes[0]] = (
                        source.layout.storage_chunk[axis],
                        source.layout.phase_of(axis),
                    )
            choices.append(
                (
                    min(1, share) * math.prod(storage_chunk for storage_chunk, _ in storage_chunks),
                    storage_chunks,
                )
            )
        # Chunks can suit the storage of one input only. The others are regrouped if they must be.
        _, storage_chunks = max(choices, key=lambda choice: choice[0])
        layouts = [source.layout for source in self.inputs]
        return Layout(
            self.shape,
            self.itemsize,
            tuple(storage_chunk for storage_chunk, _ in storage_chunks),
            math.ceil(max(making, 0 if self.is_view else held + self.itemsize + self.spare_bytes)),
            max([self.fixed_bytes, *(layout.fixed_bytes for layout in layouts)]),
            tuple(phase for _, phase in storage_chunks),
            any(layout.is_computed for layout in layouts),
            any(layout.has_halo for layout in layouts),
            any(layout.is_distant for layout in layouts),
        )


def ancestry(sources: Iterable[Source]) -> Iterator[Source]:
    """The sources and all that they are made from, each once, in an order that never varies."""
    queue, seen = list(sources), set()
    for source in queue:
        if source.key not in seen:
            seen.add(source.key)
            queue.extend(source.inputs)
            yield source


def input_files(sources: Iterable[Source | None]) -> set[str]:
    """All files that some sources are made from."""
    return {path for source in ancestry(filter(None, sources)) for path in source.files()}
