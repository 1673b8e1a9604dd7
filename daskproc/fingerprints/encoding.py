"""Digesting any value, with its type."""

from __future__ import annotations

import copyreg
import dataclasses
import functools
import os
import sys
from collections.abc import Iterator, Sequence
from types import BuiltinFunctionType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from daskproc.fingerprints import code
from daskproc.fingerprints.digests import Fingerprint, NoFingerprintError
from daskproc.stamps import member_stamps

_SCALARS = {type(None), bool, int, float, complex, str, bytes, range, slice, type(...)}
# An array is digested in parts of this size, so that a view of a large one is never copied whole.
_BLOCK_BYTES = 1 << 20
# A key is made for each step as it is written, so it looks at no more of the caller's than this.
_KEY_BYTES, _KEY_VALUES = 1 << 20, 20_000
_MOST_VALUES = 5_000_000


class Borrowed(NamedTuple):
    """Marks something of the caller's, which may change at any time."""

    value: Any
    role: str  # the field of the fingerprint that it belongs to


class Input(NamedTuple):
    """Marks what describes an input, rather than a step."""

    value: Any


class Files(NamedTuple):
    """Marks files or folders whose state must be looked up when the fingerprint is taken."""

    paths: Sequence[str]


class Encoded(NamedTuple):
    fingerprint: Fingerprint
    # What tells the caller's objects apart while they live, even if they are equal for now.
    identities: tuple[int | bytes, ...]
    is_borrowed: bool  # it holds something of the caller's
    is_settled: bool  # encoding it again would give the same


def encode(value: Any, for_key: bool = False) -> Encoded:
    """The digests of `value`, or `NoFingerprintError`.

    An object can give what stands for it from a method `__fingerprint__`. With `for_key`, nothing
    slow is done and nothing is raised: a random identity stands for what was left out.
    """
    encoder = _Encoder(for_key)
    try:
        encoder.add(value)
    except (NoFingerprintError, RecursionError) as error:
        if not for_key:
            raise NoFingerprintError(str(error)) from None
        encoder.identities.append(os.urandom(16))
        encoder.is_borrowed = True
    digests = (encoder.hashers.get(role) for role in Fingerprint._fields)
    return Encoded(
        Fingerprint(*(hasher.hexdigest() if hasher else "" for hasher in digests)),
        tuple(encoder.identities),
        encoder.is_borrowed,
        is_settled=not (encoder.is_borrowed or encoder.has_files),
    )


class _Encoder:
    def __init__(self, for_key: bool) -> None:
        self.for_key = for_key
        self.hashers = {"steps": xxhash.xxh3_128()}
        self.write = self.hashers["steps"].update
        self.identities: list[int | bytes] = []
        self.is_borrowed = self.has_files = self.is_in_borrowed = False
        self.values_left = _KEY_VALUES if for_key else _MOST_VALUES
        # The objects that are being added, and all functions and classes, with a number for each.
        self.open: dict[int, tuple[int, Any]] = {}

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind in _SCALARS or (kind is tuple and set(map(type, value)) <= _SCALARS):
            self.write(f"{value!r};".encode(errors="backslashreplace"))
        elif id(value) in self.open:
            self.write(b"again %d;" % self.open[id(value)][0])
        else:
            if self.is_in_borrowed:
                self._count(1)
            self.open[id(value)] = len(self.open), value
            self._add_object(value, kind)
            if not isinstance(value, FunctionType | type):
                del self.open[id(value)]

    def _count(self, values: int) -> None:
        self.values_left -= values
        if self.values_left < 0:
            raise NoFingerprintError("a function refers to too many values")

    def _add_all(self, title: str, values: Any) -> None:
        self.write(title.encode(errors="backslashreplace") + b"(")
        for value in values:
            self.add(value)
        self.write(b")")

    def _add_object(self, value: Any, kind: type) -> None:
        if kind is Borrowed:
            self._add_borrowed(*value)
        elif kind is Input:
            self._add_as("inputs", value.value)
        elif kind is Files:
            self._add_files(value.paths)
        elif kind in (tuple, list, dict, MappingProxyType, set, frozenset):
            self._add_container(value, kind)
        elif isinstance(value, type):
            self._add_all("class", code.class_facts(value))
        elif hasattr(kind, "__fingerprint__"):
            self._add_all(kind.__name__, [value.__fingerprint__()])
        elif kind is np.ndarray or kind is np.memmap:
            self._add_array(value)
        elif isinstance(value, np.dtype):
            self._add_all("dtype", [str(value)])
        elif kind is FunctionType:
            if self.is_in_borrowed and code.draws_random_numbers(value):
                self.identities.append(os.urandom(16))
            self._add_all("function", code.function_facts(value))
        elif kind is CodeType:
            self._add_all("code", code.code_facts(value))
        elif isinstance(value, ModuleType):
            self._add_all("module", code.whole_module_facts(value))
        elif code.package_of(kind) == "daskproc" and dataclasses.is_dataclass(kind):
            self._add_all(kind.__name__, (getattr(value, name) for name in _field_names(kind)))
        else:
            self._add_all("object", self._parts_of(value, kind))

    def _add_container(self, value: Any, kind: type) -> None:
        if self.is_in_borrowed:
            self._count(len(value))
        if kind in (set, frozenset):  # whose order differs from one process to the next
            digests = (encode(item).fingerprint for item in value)
            self._add_all("set", sorted(map(str, digests)))
        else:
            self._add_all(kind.__name__, value if kind in (tuple, list) else value.items())

    def _add_borrowed(self, value: Any, role: str) -> None:
        outer, self.is_borrowed, self.is_in_borrowed = self.is_in_borrowed, True, True
        if type(value) not in _SCALARS:
            self.identities.append(id(value))
        self._add_as(role, value)
        self.is_in_borrowed = outer

    def _add_as(self, role: str, value: Any) -> None:
        self.write(role.encode())
        outer, self.write = self.write, self.hashers.setdefault(role, xxhash.xxh3_128()).update
        self.add(value)
        self.write = outer

    def _add_files(self, paths: Sequence[str]) -> None:
        self.has_files = True
        if self.for_key:
            self.identities.append(os.urandom(16))
            return
        hasher = self.hashers.setdefault("inputs", xxhash.xxh3_128())
        for path in paths:
            if (stamps := member_stamps(path)) is None:
                raise NoFingerprintError(f"nothing tells whether {path} has changed")
            hasher.update(repr((path, stamps)).encode(errors="backslashreplace"))

    def _add_array(self, array: NDArray[Any]) -> None:
        self._add_all("array", [array.dtype, array.shape])
        if (mapped := _read_only_map(array)) is not None:
            start = mapped.offset + array.ctypes.data - mapped.ctypes.data
            self._add_all("mapped", [start, array.strides, Files([str(mapped.filename)])])
            return
        # An axis along which the array only repeats itself is read once.
        distinct = array[(*(slice(None) if step else slice(1) for step in array.strides), ...)]
        self.add(distinct.shape)
        if self.for_key and self.is_in_borrowed and distinct.nbytes > _KEY_BYTES:
            raise NoFingerprintError("the array is too large for a key")
        if distinct.dtype.hasobject:
            self.add(distinct.tolist())
            return
        for block in _in_blocks(np.atleast_1d(distinct)):
            self.write(np.ascontiguousarray(block).reshape(-1).view(np.uint8).data)

    def _parts_of(self, value: Any, kind: type) -> list[Any]:
        """What `pickle` would store of it. Nothing is pickled."""
        package = code.package_of(kind)
        if package == "random" or kind.__module__.startswith("numpy.random"):
            self.identities.append(os.urandom(16))
        if package == "numba" and hasattr(value, "py_func"):
            return [value.py_func, value.targetoptions]
        if package == "zarr" and hasattr(value, "supports_listing"):
            return _store_facts(value)
        if kind is np.ufunc and value.__name__.endswith("(vectorized)"):
            raise NoFingerprintError("np.frompyfunc hides its function")
        if kind is _CACHED_FUNCTION:
            return [value.__wrapped__]
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            numbers = value.detach().cpu().contiguous().flatten()
            return [str(value.dtype), tuple(value.shape), numbers.view(torch.uint8).numpy()]
        if kind is BuiltinFunctionType and isinstance(value.__self__, ModuleType | None):
            return [value.__module__, value.__qualname__]
        try:
            reducer = copyreg.dispatch_table.get(kind)
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:  # a lock, an open file, or anything else that its class may raise for
            raise NoFingerprintError(f"a {kind.__name__} cannot be compared") from None
        if isinstance(reduced, str):
            return [getattr(value, "__module__", None), reduced]
        return [list(item) if isinstance(item, Iterator) else item for item in reduced]


@functools.cache
def _field_names(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


_CACHED_FUNCTION = type(_field_names)


def _store_facts(store: Any) -> list[Any]:
    """`pickle` would keep only where a Zarr store is, and nothing of what it holds."""
    place = getattr(store, "root", None) or getattr(store, "path", None)
    if not isinstance(place, os.PathLike):
        raise NoFingerprintError(f"Zarr's {type(store).__name__} may change unnoticed")
    return [Files([os.path.abspath(place)])]


def _read_only_map(array: Any) -> np.memmap[Any, Any] | None:
    """The whole memory map that `array` is a view of, if only its file can change it."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    is_mapped = isinstance(array, np.memmap) and array.mode == "r" and array.filename
    return array if is_mapped else None


def _in_blocks(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    if array.flags.c_contiguous or array.nbytes <= _BLOCK_BYTES:
        yield array
    elif array[0:1].nbytes > _BLOCK_BYTES:
        for row in array:
            yield from _in_blocks(np.atleast_1d(row))
    else:
        step = _BLOCK_BYTES // array[0:1].nbytes
        yield from (array[start : start + step] for start in range(0, len(array), step))
