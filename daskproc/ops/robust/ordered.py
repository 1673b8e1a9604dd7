"""The finite values of one long slice, in forms that can be asked for ranks and exact sums.

Sums are fractions, so they do not depend on how the slice was divided into chunks.
"""

from __future__ import annotations

import functools
import math
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from daskproc.errors import ReadError, WriteError
from daskproc.ops.percentiles.tiles import Mask, boxes
from daskproc.storage import system

Side = Literal["left", "right"]
Sums = tuple[Fraction, Fraction]  # of some values, and of their squares

TILE = 1 << 18  # values that are counted or read at a time
# The products of so many integers of so many bits add up in an int64.
_SUMMED_AT_ONCE, _LIMB_BITS = 1 << 14, 24


@dataclass(frozen=True)
class Histogram:
    """Values of up to 16 bits, as the count of each bit pattern."""

    dtype: np.dtype[Any]
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, values: NDArray[Any], mask: Mask) -> Histogram:
        counts = np.zeros(1 << 8 * values.itemsize, np.int64)
        for box in boxes(values.shape, TILE):
            tile = values[box] if mask is None else values[box][~mask[box]]
            counts += np.bincount(tile.ravel().view(f"u{values.itemsize}"), minlength=len(counts))
        return cls(values.dtype, counts)

    def __add__(self, other: Histogram) -> Histogram:
        return Histogram(self.dtype, self.counts + other.counts)

    def rank(self, value: float, side: Side, origin: float = 0) -> int:
        """Where `np.searchsorted` would put `value` among the sorted values less `origin`."""
        values, _, ranks = self._present
        return int(ranks[np.searchsorted(values - origin, value, side)])

    def sums_between(self, low: float, high: float) -> Sums:
        """The sums for the values from `low` to `high`, both included."""
        values, counts, _ = self._present
        is_within, unit = (low <= values) & (values <= high), 1 << 24  # of the least float16
        whole = (values[is_within] * unit).astype(np.int64).astype(object)
        weighted = whole * counts[is_within].astype(object)
        return Fraction(weighted.sum(), unit), Fraction((weighted * whole).sum(), unit**2)

    @functools.cached_property
    def _present(self) -> tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.int64]]:
        """The distinct values in order, their counts, and how many values come before each."""
        (patterns,) = np.nonzero(self.counts)
        values = patterns.astype(f"u{self.dtype.itemsize}").view(self.dtype).astype(np.float64)
        order = np.argsort(values)
        order = order[np.isfinite(values[order])]
        counts = self.counts[patterns[order]]
        return values[order], counts, np.r_[0, np.cumsum(counts)]


@dataclass(frozen=True, eq=False)
class Run:
    """The sorted finite values of one chunk, in memory or in a scratch file."""

    stored: NDArray[Any] | Path
    length: int
    step: int
    samples: NDArray[Any]  # every `step`th value, so that a search reads only `step` values
    sums: Sums
    # A bisection, or the two that find a MAD, soon asks about the same stretches again and again.
    _recent: dict[int, NDArray[Any]] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, values: NDArray[Any], mask: Mask, dtype: np.dtype[Any]) -> Run:
        with np.errstate(over="ignore"):
            floats = np.array(
                np.abs(values) if values.dtype.kind == "c" else values, dtype, order="C"
            )
        if mask is not None:
            np.copyto(floats, np.nan, where=mask)
        ordered, infinity = floats.ravel(), dtype.type(np.inf)
        ordered.sort()
        ordered = ordered[ordered.searchsorted(-infinity, "right") : ordered.searchsorted(infinity)]
        step = max(1, math.isqrt(len(ordered)))
        return cls(ordered, len(ordered), step, ordered[::step].copy(), _exact_sums(ordered))

    def moved_to(self, path: Path) -> Run:
        """The same in a file, which appears whole, as its task may run twice."""
        aside = path.with_name(uuid.uuid4().hex)
        try:
            aside.write_bytes(self._read(0, self.length).view(np.uint8).data)
            system.rename(aside, path)
        except OSError as error:
            raise WriteError(f"cannot write scratch in {path.parent}: {error.strerror}") from error
        return replace(self, stored=path)

    def rank(self, value: float, side: Side, origin: float = 0) -> int:
        def search(values: NDArray[Any]) -> int:
            with np.errstate(over="ignore"):
                return int(np.subtract(values, origin, dtype=np.float64).searchsorted(value, side))

        start = (search(self.samples) - 1) * self.step
        if start < 0:
            return 0
        stretch = self._recent.pop(start, None)
        if stretch is None:
            stretch = self._read(start, min(start + self.step, self.length))
        self._recent[start] = stretch
        if len(self._recent) > 2:
            del self._recent[next(iter(self._recent))]
        return start + search(stretch)

    def sums_of(self, start: int, stop: int) -> Iterator[Sums]:
        for first in range(start, stop, TILE):
            yield _exact_sums(self._read(first, min(first + TILE, stop)))

    def _read(self, start: int, stop: int) -> NDArray[Any]:
        if not isinstance(self.stored, Path):
            return self.stored[start:stop]
        dtype = self.samples.dtype
        try:
            values = np.fromfile(self.stored, dtype, stop - start, offset=start * dtype.itemsize)
        except OSError as error:
            raise ReadError(f"cannot read the scratch file {self.stored}: {error}") from error
        if len(values) < stop - start:
            raise ReadError(f"cannot read the scratch file {self.stored}: it is cut short")
        return values


class Runs:
    """Wider values, as the sorted runs of all chunks. It is asked as a `Histogram` is."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = list(runs)
        # The last answer of `sums_between`, and the positions in each run that it was for.
        self._sums = _total([run.sums for run in runs])
        self._summed = [(0, run.length) for run in runs]

    def __add__(self, other: Runs) -> Runs:
        return Runs(self.runs + other.runs)

    def rank(self, value: float, side: Side, origin: float = 0) -> int:
        return sum(run.rank(value, side, origin) for run in self.runs)

    def sums_between(self, low: float, high: float) -> Sums:
        """Only the values that have come in or dropped out since the last call are read."""
        wanted = [(run.rank(low, "left"), run.rank(high, "right")) for run in self.runs]
        for run, (start, stop), (first, end) in zip(self.runs, wanted, self._summed, strict=True):
            gained = _total([self._sums, *run.sums_of(start, first), *run.sums_of(end, stop)])
            lost = _total([*run.sums_of(first, start), *run.sums_of(stop, end)])
            self._sums = gained[0] - lost[0], gained[1] - lost[1]
        self._summed = wanted
        return self._sums


def _total(sums: Sequence[Sums]) -> Sums:
    return sum((s[0] for s in sums), Fraction()), sum((s[1] for s in sums), Fraction())


def _exact_sums(ordered: NDArray[Any]) -> Sums:
    """Between two powers of two, floats are whole multiples of one unit, and add as integers."""
    digits, sums = np.finfo(ordered.dtype).nmant + 1, []
    edges = np.unique(np.r_[0, ordered.searchsorted(_powers_of_two(ordered.dtype)), len(ordered)])
    for binade in np.split(ordered, edges[1:-1]) if len(ordered) else ():
        exponent = math.frexp(min(abs(binade[0]), abs(binade[-1])))[1] - digits
        total = squares = 0
        for start in range(0, len(binade), _SUMMED_AT_ONCE):
            whole = np.ldexp(binade[start : start + _SUMMED_AT_ONCE], -exponent).astype(np.int64)
            *lower, top = range(0, digits, _LIMB_BITS)
            limbs = {shift: whole >> shift & (1 << _LIMB_BITS) - 1 for shift in lower}
            limbs[top] = whole >> top
            for shift, limb in limbs.items():
                total += int(limb.sum()) << shift
                squares += sum(int(limb @ other) << shift + by for by, other in limbs.items())
        unit = Fraction(2) ** exponent
        sums.append((total * unit, squares * unit**2))
    return _total(sums)


@functools.cache
def _powers_of_two(dtype: np.dtype[Any]) -> NDArray[Any]:
    """All of them that the type has, with their negatives and zero, in order."""
    limits = np.finfo(dtype)
    powers = np.ldexp(dtype.type(1), np.arange(limits.minexp - limits.nmant, limits.maxexp))
    return np.concatenate([-powers[::-1], [0], powers], dtype=dtype)
