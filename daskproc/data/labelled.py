"""Labels over a source: axis names, coordinates, patterns, a mask, attributes and a history."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from daskproc.arrays import HoldsData
from daskproc.data.labels import Coords, units_of
from daskproc.errors import ArgumentError
from daskproc.ops.masks import Masked
from daskproc.patterns import Pattern, named_patterns
from daskproc.pictures import Ruler
from daskproc.sources import Source, fingerprint, select
from daskproc.sources.picks import Pick
from daskproc.steps.history import Finding, History, HistoryEntry
from daskproc.steps.recording import NOTE

# The attribute that says whether values are transmissions or attenuations, where that is known.
QUANTITY = "tomo_quantity"
# Attributes that tell what the values are, and so go when a step changes their meaning.
_OF_THE_VALUES = {"units", "unit", "long_name", "standard_name", "actual_range"}
_OF_THE_VALUES |= {"valid_min", "valid_max", "valid_range", QUANTITY}


@dataclass(frozen=True, eq=False, repr=False)
class Labelled(HoldsData):
    """The fields of `Data`. The functions in this package take one, and return one of its class."""

    _source: Source
    dims: tuple[str, ...]
    _coords: Coords = field(default_factory=Coords)
    _patterns: Mapping[str, Pattern] = field(default_factory=dict)
    name: str | None = None
    _mask_source: Source | None = None  # `numpy.ma` would take `_mask` for an array of flags
    attrs: dict[str, Any] = field(default_factory=dict)
    _history: HistoryEntry | None = None
    # True once a step has dropped an axis. Even default names such as dim_0 then say which axes of
    # the original these are, and so are used for lining up.
    _has_lost_axes: bool = False

    def __post_init__(self) -> None:
        if len(self.dims) != self.ndim or len(set(self.dims)) != self.ndim:
            raise ArgumentError(
                f"shape {self.shape} needs {self.ndim} distinct axis names, not {self.dims}"
            )
        object.__setattr__(self, "_coords", Coords(self._coords).fitted_to(self._sizes))
        object.__setattr__(self, "_patterns", named_patterns(self.dims, self._patterns))
        object.__setattr__(self, "attrs", dict(self.attrs))

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._source.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's type of the elements."""
        return self._source.dtype

    @property
    def coords(self) -> dict[str, NDArray[Any]]:
        """The values of each coordinate, by name. `to_xarray` has their axes and attributes."""
        return {name: coord.values.copy() for name, coord in self._coords.items()}

    @property
    def patterns(self) -> dict[str, Pattern]:
        """The `Pattern` of each name that `frames` knows."""
        return dict(self._patterns)

    @property
    def history(self) -> list[dict[str, Any]]:
        """The inputs and steps that made the data, as a list of JSON values, the oldest first."""
        return History(self._history.listed() if self._history else [])

    @property
    def _masked(self) -> Masked:
        return Masked(self._source, self._mask_source)

    @property
    def _sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.shape, strict=True))

    def _as_data(self) -> Self:
        return self

    def __fingerprint__(self) -> Any:
        """For a user's function that refers to this data."""
        return fingerprint(filter(None, self._masked)), self.dims, self._coords, self.attrs

    def _ruler(self, dim: str) -> Ruler:
        """Make the scale of an axis for pictures.

        A coordinate such as `polarization_name` comes first.
        """
        along = self._coords.along(dim)
        main = along.get(f"{dim}_name", along.get(dim))
        others = tuple(
            Ruler(name, coord.values, units_of(coord))
            for name, coord in along.items()
            if name not in (dim, f"{dim}_name")
        )
        if main is None:
            return Ruler(dim, others=others)
        return Ruler(dim, main.values, units_of(main), others)

    def _with(self, made: Masked, **labels: Any) -> Self:
        """Other values, with these labels in place of the present ones."""
        return replace(self, _source=made.values, _mask_source=made.mask, **labels)

    def _without_mask(self) -> Self:
        """With NaN for what is masked, as xarray has it."""
        if self._mask_source is None:
            return self
        return self._with(Masked(self._masked.filled(np.nan, np.result_type(self.dtype, np.nan))))

    def _recorded(self, history: HistoryEntry | None) -> Self:
        return replace(self, _history=history)

    def _noting(self, **arguments: Any) -> Self:
        """Have the history of the running step show some of its arguments in this plainer form."""
        return self._recorded(HistoryEntry(NOTE, arguments, list(filter(None, [self._history]))))

    def _finding(self, name: str, source: Source, least_size: int = 0) -> Self:
        """Have each output that is made of this data record the values of `source`."""
        findings = {name: Finding(source.key, least_size)}
        inputs = list(filter(None, [self._history]))
        return self._recorded(HistoryEntry(NOTE, inputs=inputs, findings=findings))

    def _unitless_attrs(self) -> dict[str, Any]:
        return {key: value for key, value in self.attrs.items() if key not in _OF_THE_VALUES}

    def _labels_along(self, dims: Sequence[str]) -> dict[str, Any]:
        """The coordinates and the patterns that need no other axes than these."""
        return {
            "_coords": self._coords.within(dims),
            "_patterns": {
                name: Pattern(p.core, p.slices and [dim for dim in p.slices if dim in dims])
                for name, p in self._patterns.items()
                if set(p.core) <= set(dims)
            },
            "_has_lost_axes": self._has_lost_axes or len(dims) < self.ndim,
        }

    def _selected(self, picks: Sequence[Pick]) -> Self:
        by_dim = dict(zip(self.dims, picks, strict=True))
        dims = tuple(dim for dim, pick in by_dim.items() if not isinstance(pick, int))
        narrowed = {
            dim: pick
            for (dim, pick), size in zip(by_dim.items(), self.shape, strict=True)
            if not (isinstance(pick, range) and pick == range(size))
        }
        labels = self._labels_along(dims) | {"_coords": self._coords.selected(narrowed)}
        return self._with(self._masked.each(select, picks), dims=dims, **labels)


def default_dims(ndim: int) -> tuple[str, ...]:
    return tuple(f"dim_{axis}" for axis in range(ndim))
