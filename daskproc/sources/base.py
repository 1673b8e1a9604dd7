"""What every source can do."""

from __future__ import annotations

import functools
import hashlib
import inspect
import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import CodeType
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.blockwise import blockwise
from dask.highlevelgraph import HighLevelGraph
from dask.layers import ArrayBlockwiseDep
from numpy.typing import NDArray

from daskproc.plan import Chunks, Layout
from daskproc.reslice import Route
from daskproc.sources.picks import Picks


class Source(ABC):
    @property
    @abstractmethod
    def dtype(self) -> np.dtype[Any]: ...

    @property
    @abstractmethod
    def layout(self) -> Layout: ...

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @abstractmethod
    def select(self, picks: Picks) -> Source:
        """The part that one in-range pick for each axis selects."""

    @abstractmethod
    def to_dask(self, chunks: Chunks) -> da.Array:
        """The data in any chunks. Beside those chunks, it costs what `route` says."""

    def route(self, chunks: Chunks) -> Route:
        """How `to_dask` would make these chunks."""
        return Route()

    @abstractmethod
    def recipe(self) -> tuple[Any, ...]:
        """All that the values depend on: sources, functions, arrays and plain values.

        Chunks, the budget and the backend do not belong here.
        """

    def fingerprint(self) -> str:
        """A text that is equal, in any process, for sources with the same recipe."""
        return tokenize(type(self).__name__, _reduced(self.recipe()))

    def files(self) -> set[str]:
        """The files and folders that the data comes from, as far as they are known."""
        return set().union(*(source.files() for source in _sources_in(self.recipe())))


def _sources_in(part: Any) -> list[Source]:
    if isinstance(part, Mapping | tuple | list):
        items = part.values() if isinstance(part, Mapping) else part
        return [source for item in items for source in _sources_in(item)]
    part = getattr(part, "_source", part)
    return [part] if isinstance(part, Source) else []


def _reduced(part: Any) -> Any:
    """A part of a recipe as something small, whose token follows only from its contents."""
    part = getattr(part, "_source", part)
    if isinstance(part, Source):
        return part.fingerprint()
    if isinstance(part, tuple | list):
        return [_reduced(item) for item in part]
    if isinstance(part, Mapping):
        return {key: _reduced(item) for key, item in part.items()}
    if isinstance(part, functools.partial):
        return _reduced((part.func, part.args, part.keywords))
    if isinstance(part, np.ma.MaskedArray):
        return _reduced((part.data, np.ma.getmaskarray(part)))
    if isinstance(part, np.ndarray) and not part.dtype.hasobject:
        return str(part.dtype), part.shape, _digest(part)
    if inspect.isfunction(part):
        # Dask knows a function that can be imported by its name alone, whatever it now does.
        return tokenize(part), _reduced((part.__code__, part.__defaults__, part.__kwdefaults__))
    if isinstance(part, CodeType):
        return part.co_code, part.co_names, _reduced(part.co_consts)
    return tokenize(part)


def _digest(array: NDArray[Any]) -> str:
    """A hash of the elements in C order, without a copy of the whole."""
    digest = hashlib.sha256()
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    for part in np.nditer(array, flags, order="C", buffersize=1 << 16):
        digest.update(np.asarray(part).tobytes())
    return digest.hexdigest()


def read_in_parts(source: Any, chunks: Chunks, name: str, meta: NDArray[Any]) -> da.Array:
    """A task for each chunk, which carries only its own part of `source` and calls its `read`."""
    axes = tuple(range(len(chunks)))
    parts = _Parts(source, chunks, name)
    layer = blockwise(_read, name, axes, parts, axes, numblocks={}, _data_producer=True)
    return da.Array(HighLevelGraph.from_collections(name, layer), name, chunks, meta=meta)


class _Parts(ArrayBlockwiseDep):
    def __init__(self, source: Source, chunks: Chunks, name: str) -> None:
        super().__init__(chunks)
        self.source, self.name = source, name
        self.edges = [[0, *itertools.accumulate(sizes)] for sizes in chunks]

    def __getitem__(self, index: tuple[int, ...]) -> Source:
        pairs = zip(self.edges, index, strict=True)
        return self.source.select(tuple(range(edges[at], edges[at + 1]) for edges, at in pairs))

    def __dask_tokenize__(self) -> str:
        return self.name


def _read(part: Any) -> NDArray[Any]:
    return part.read()
