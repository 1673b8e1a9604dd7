"""Inputs with known answers, for checking and timing each operation. NumPy gives the answers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskproc.backends.keys import from_keys, key_dtype, to_keys
from daskproc.backends.opencl.launch import FRAME_LENGTH, Array
from daskproc.backends.sorting import SortingBackend

# No length is a multiple of a vector or a work-group, so that every tail is tried too.
_CHECKED = {"short": (83, 41), "rows": (19, 1003), "frames": (3, 9001), "many": (19, 1003)}
_TIMED_LENGTHS = {"short": 48, "frames": 8 * FRAME_LENGTH}


@dataclass(frozen=True)
class Trial:
    """One call of a backend's method."""

    method: str
    arguments: tuple[Any, ...]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.arguments[0].dtype

    def run(self, backend: Any) -> Any:
        return getattr(backend, self.method)(*self.arguments)

    def answer(self) -> bytes:
        return fingerprint(self.run(SortingBackend()))


def fingerprint(result: Any) -> bytes:
    """The bits of a result. A sieve may give its keys in any order."""
    if isinstance(result, tuple):
        return b"".join(array.tobytes() for array in (result[0], *map(np.sort, result[1])))
    return result.tobytes()


def checks(operation: str, itemsize: int) -> Iterator[Trial]:
    """Small trials that between them take every path of the operation's kernels."""
    rng = np.random.default_rng(0)
    kinds = "f" if operation == "nan" else "iu" if itemsize == 1 else "fiu"
    for kind in kinds:
        slices = _awkward(rng, _CHECKED.get(operation, (19, 1003)), np.dtype(f"{kind}{itemsize}"))
        if operation in ("digits", "sieve"):
            yield from _counting(operation, slices.ravel())
            continue
        for laid_out in (slices, np.asfortranarray(slices)):
            yield _selecting(operation, laid_out)
            if operation != "nan":
                ranks = rng.integers(0, slices.shape[1], (len(slices), 11))
                yield Trial("select", (laid_out, ranks))


def timed(operation: str, itemsize: int, size: int) -> Trial:
    """A trial of about `size` bytes that is like real work."""
    length = min(_TIMED_LENGTHS.get(operation, 3000), size // itemsize)
    noise = np.random.default_rng(0).standard_normal((size // itemsize // length, length), "f4")
    slices = (128 + 20 * noise).astype(f"f{itemsize}" if itemsize > 1 else "i2")
    if itemsize == 1:
        slices = slices.astype(np.uint8)
    if operation in ("digits", "sieve"):
        return next(_counting(operation, slices.ravel()))
    return _selecting(operation, slices)


def _selecting(operation: str, slices: Array) -> Trial:
    if operation == "nan":
        return Trial("count_nan", (slices,))
    intervals = 100 if operation == "many" else 4
    return Trial(
        "select", (slices, np.unique((slices.shape[1] - 1) * np.arange(intervals + 1) // intervals))
    )


def _counting(operation: str, values: Array) -> Iterator[Trial]:
    keys, limits = (
        np.sort(to_keys(values[:20_000])).astype(np.int64),
        np.iinfo(key_dtype(values.dtype)),
    )
    middle = len(keys) // 2
    if operation == "sieve":
        yield Trial("sieve", (values, keys[None, [middle, middle + 200]]))
        bounds = [[limits.min, limits.max], [keys[middle], keys[middle]]]
        yield Trial("sieve", (values, np.array(bounds)))
        return
    yield Trial("count_digits", (values, None))
    if values.itemsize == 4:
        yield Trial("count_digits", (values, np.unique((keys[[0, middle, -1]] - limits.min) >> 16)))


def _awkward(rng: np.random.Generator, shape: tuple[int, int], dtype: np.dtype[Any]) -> Array:
    """Rows of three kinds: any bits, few values with the extremes among them, and close keys."""
    limits = np.iinfo(key_dtype(dtype))
    keys = rng.integers(limits.min, limits.max, shape, limits.dtype, endpoint=True)
    keys[1::3] = rng.choice(
        np.array([limits.min, -1, 0, limits.max], limits.dtype), keys[1::3].shape
    )
    keys[2::3] >>= limits.bits // 2
    return from_keys(keys, dtype)
