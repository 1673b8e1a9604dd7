"""From whatever a reader's function returns to `Data` that knows its files."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from daskproc import arrays, plugins
from daskproc.data import Data, as_data, default_dims, from_array
from daskproc.errors import ArgumentError, ReadError
from daskproc.fingerprints import Borrowed, Files
from daskproc.ops.masks import Masked
from daskproc.places import Url, is_file, name_of
from daskproc.readers.contents import Opening, check_numeric, refuse_dataset
from daskproc.readers.decoding import Coding
from daskproc.readers.files import Stamp, reading
from daskproc.readers.metadata import Description
from daskproc.readers.raw import WithMask
from daskproc.readers.registry import Reader, as_given, at_work
from daskproc.sources import Block, Memory, Source, Stored, same
from daskproc.sources.origins import files_behind
from daskproc.sources.picks import Box


def opened_by(reader: Reader, location: Any, opening: Opening) -> Data:
    path = location[0] if isinstance(location, list) else location
    if isinstance(path, Url) and not reader.takes_urls:
        raise ArgumentError(f"the reader of {reader.name} takes no URL; download {path}")
    if not reader.options & {"opening", "dataset"}:
        refuse_dataset(path, opening)
    offered = {**vars(opening), "opening": opening}
    options = {name: value for name, value in offered.items() if name in reader.options}
    if "opening" in options:  # daskproc's own, whose stores look after their files themselves
        return reader.function(as_given(location), **options)
    if opening.dataset is None:  # the function's own default holds
        options.pop("dataset", None)
    paths = list(location) if isinstance(location, list) else [location]
    paths += map(os.path.abspath, reader.files(as_given(path)) if reader.files else ())
    origin = _Origin.of(reader.function, location, options, paths)
    token = at_work.set((*at_work.get(), reader))
    try:
        with reading(path):
            found = origin.open()
            if _is_pair(found):
                data = _with_labels(found[0], found[1], origin, opening)
            else:
                data = _as_data(found, origin)
    finally:
        at_work.reset(token)
    check_numeric(data.dtype, path)
    return replace(data, name=data.name or name_of(path), _history=None)


@dataclass(frozen=True)
class _Origin:
    """A call of a reader's function, and the files that it rests on."""

    function: Callable[..., Any]
    location: Any
    options: Mapping[str, Any]
    stamps: tuple[Stamp, ...]
    folders: tuple[str, ...]

    @classmethod
    def of(cls, function: Any, location: Any, options: Any, paths: Iterable[str]) -> _Origin:
        return cls(function, location, options, (), ()).with_files(paths)

    def with_files(self, paths: Iterable[str]) -> _Origin:
        known = set(self.files)
        fresh = [path for path in dict.fromkeys(paths) if path not in known]
        stamps = (*self.stamps, *(Stamp.of(path) for path in fresh if is_file(path)))
        folders = (*self.folders, *(path for path in fresh if not is_file(path)))
        return replace(self, stamps=stamps, folders=folders)

    @property
    def files(self) -> tuple[str, ...]:
        return (*(stamp.path for stamp in self.stamps), *self.folders)

    def open(self) -> Any:
        return self.function(as_given(self.location), **self.options)

    def unchanged(self) -> ExitStack:
        with ExitStack() as stack:
            for stamp in self.stamps:
                stack.enter_context(stamp.unchanged())
            return stack.pop_all()

    def __fingerprint__(self) -> Any:
        is_ours = plugins.is_built_in(self.function.__module__)
        code = self.function if is_ours else Borrowed(self.function, "code")
        return code, dict(self.options), self.stamps, Files(self.folders) if self.folders else None


def _is_pair(found: Any) -> bool:
    return isinstance(found, tuple) and len(found) == 2 and isinstance(found[1], Mapping)


def _with_labels(array: Any, labels: Mapping[str, Any], origin: _Origin, opening: Opening) -> Data:
    """Its attributes or its class declare any mask, so no value is read to look for one."""
    if (in_file := _sliceable(array)) is None or isinstance(array, np.ma.MaskedArray | WithMask):
        plain = _as_data(array, origin)
    else:
        store = replace(_store_of(in_file, origin), may_have_mask=False)
        plain = Data(
            Stored(store, isinstance(origin.location, Url)), default_dims(len(store.shape))
        )
    data = from_array(plain, dims=labels.get("dims"), coords=labels.get("coords"))
    attrs = labels.get("attrs", {})
    described = Description(data.shape, data.dims, dict(data._coords))
    coding = Coding.of(attrs, data.dtype, origin.files[0]) if opening.decode else None
    return described.with_attrs(attrs, opening.decode).of(data._masked, labels.get("name"), coding)


def _store_of(array: Any, origin: _Origin) -> _Reopened:
    origin = origin.with_files(sorted(files_behind(array)))
    shape, chunks = tuple(map(int, array.shape)), getattr(array, "chunks", None)
    is_chunked = isinstance(chunks, tuple) and all(isinstance(n, int) for n in chunks)
    storage_chunk = chunks if is_chunked and chunks else (1,) * len(shape)
    return _Reopened(origin, shape, np.dtype(array.dtype), storage_chunk)


def _as_data(found: Any, origin: _Origin) -> Data:
    array = _sliceable(found)
    if array is None:
        data = as_data(found)
        return data._with(data._masked.each(_FromFiles, origin))
    store, is_remote = _store_of(array, origin), isinstance(origin.location, Url)
    shape, dtype = store.shape, store.dtype
    # A look at one element tells whether slices come with masks.
    has_mask = all(shape) and np.ma.isMaskedArray(_sliced(array, (slice(0, 1, 1),) * len(shape)))
    made = Masked(Stored(store, is_remote))
    if has_mask:
        made = Masked(
            made.values, Stored(replace(store, dtype=np.dtype(bool), is_mask=True), is_remote)
        )
    if not arrays.is_xarray(found):
        return Data(made.values, default_dims(len(shape)), _mask_source=made.mask)
    stand_in = np.broadcast_to(np.empty((), dtype), shape)
    return as_data(found.copy(deep=False, data=stand_in))._with(made)


def _sliceable(found: Any) -> Any:
    """The array to take slices of, if `found` leaves its values in the file. Otherwise None."""
    if _is_pair(found):
        return _sliceable(found[0])
    if arrays.is_xarray(found):
        return found.variable if arrays.is_in_file(found) else _sliceable(found.data)
    if isinstance(found, np.ndarray):
        return found if files_behind(found) else None
    is_array = all(hasattr(found, name) for name in ("shape", "dtype", "__getitem__"))
    return found if is_array and not arrays.is_lazy(found) else None


def _sliced(array: Any, box: tuple[slice, ...]) -> Block:
    part = array[box]
    return arrays.in_memory(getattr(part, "values", part))


@dataclass(frozen=True)
class _Reopened:
    """A store whose array each thread gets from the reader's function, since it cannot travel."""

    origin: _Origin
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    storage_chunk: tuple[int, ...]
    is_mask: bool = False
    may_have_mask: bool = True
    _opened: threading.local = field(default_factory=threading.local, init=False)

    @property
    def files(self) -> tuple[str, ...]:
        return self.origin.files

    def __fingerprint__(self) -> Any:
        return self.origin, self.shape, self.dtype, self.is_mask

    def __reduce__(self) -> tuple[Any, ...]:
        form = self.shape, self.dtype, self.storage_chunk
        return _Reopened, (self.origin, *form, self.is_mask, self.may_have_mask)

    def read(self, box: tuple[slice, ...]) -> Block:
        with self.origin.unchanged(), reading(self.files[0]):
            array = getattr(self._opened, "array", None)
            if array is None:
                array = _sliceable(self.origin.open())
            # The pages of a memory map that stayed open would count as the job's memory.
            self._opened.array = None if isinstance(array, np.ndarray) else array
            part = _sliced(array, box)
            if np.ma.is_masked(part) and not self.may_have_mask:
                raise ValueError("a reader that gives labels must declare its mask in the attrs")
            block = np.array(np.ma.getmaskarray(part) if self.is_mask else part, self.dtype)
        expected = tuple(len(range(n)[along]) for n, along in zip(self.shape, box, strict=True))
        if block.shape != expected:
            raise ReadError(
                f"the reader of {self.files[0]} gave a slice of shape {block.shape}, not {expected}"
            )
        return block


class _FromFiles(Source):
    """Values that a reader has loaded or has made lazily, with the files that they came from."""

    is_view = True

    def __init__(self, source: Source, origin: _Origin) -> None:
        self.origin, self.title = origin, source.title
        self.is_loaded = isinstance(source, Memory)
        super().__init__(source.shape, source.dtype, [(source, map(same, range(source.ndim)))])

    def files(self) -> tuple[str, ...]:
        return self.origin.files

    def apply(self, box: Box, *blocks: Block) -> Block:
        for stamp in () if self.is_loaded else self.origin.stamps:
            stamp.check()
        return blocks[0]
