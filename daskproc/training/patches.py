"""`patches`: a numbered set of small, aligned pieces of scans."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from daskproc import engine
from daskproc.data import Data, default_dims
from daskproc.display import Displayed, Summary
from daskproc.errors import ArgumentError, OutOfRangeError
from daskproc.patterns import AxisName, axis_numbers, by_axis, is_index, whole_number
from daskproc.pictures import plot_sheet
from daskproc.samplers import Sampler
from daskproc.samplers.keyed import Ids
from daskproc.sources import Block, Memory, Source, select, select_along
from daskproc.sources.picks import simplest
from daskproc.steps.history import HistoryEntry, recorded
from daskproc.training.aligning import Aligned, aligned
from daskproc.training.cutting import CutPatches, Judged, Member, in_reading_order
from daskproc.training.numbering import Numbering, Spots

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Patch = dict[str, Any]
Lengths = Mapping[Any, int] | Sequence[int] | int


@dataclass(frozen=True, eq=False, repr=False)
class Patches(Displayed):
    """A numbered set of patches, each of which is read when it is asked for.

    Make one with `patches`. `write_records` and PyTorch's `DataLoader` accept it.

    ``patches[i]`` is a dict with each field, the number of the patch's "scan", and its "corner",
    which has an index for every axis. A field with a mask is 0 where it is masked, and comes with a
    field ``NAME_mask``. A slice gives fewer `Patches`.
    """

    _scans: Aligned
    _axes: tuple[int, ...]  # the axes of the scans along which a patch extends
    _numbering: Numbering
    _history: HistoryEntry

    def __len__(self) -> int:
        return len(self._numbering)

    def __getitem__(self, number: Any) -> Any:
        if isinstance(number, slice):
            return self._only(range(len(self))[number], "select", index=number)
        if not -len(self) <= (number := whole_number(number, "a patch's number")) < len(self):
            raise OutOfRangeError(f"patch {number} is outside the {len(self)} patches")
        spots = self._numbering.locate(np.array([number % len(self)]))
        fields, size = self._scans.arrays[spots.scans[0]], self._numbering.size
        picks = [
            range(at, at + size[axis]) if axis in self._axes else at
            for axis, at in enumerate(spots.corners[0].tolist())
        ]
        blocks = engine.compute(
            [select(source, picks) for source in fields.values()], is_one_frame=True
        )
        flipped = tuple(np.flatnonzero(spots.flips[0, self._axes]).tolist())
        arrays = {n: np.flip(block, flipped) for n, block in zip(fields, blocks, strict=True)}
        return _patch(self._scans.constants, spots, 0, arrays)

    @property
    def scans(self) -> NDArray[np.int32]:
        """The number of each patch's scan, which `samplers.split` takes as its `groups`."""
        return self._numbering.scans()

    def filter(self, keep: Callable[[Patch], Any]) -> Patches:
        """Keep only the patches that pass a test.

        All patches are read now, in one job.

        Parameters
        ----------
        keep : callable
            It gets a patch, as a dict, and returns whether to keep it.

        Returns
        -------
        Patches
            Those that were kept, in their order.

        Examples
        --------
        >>> image = np.zeros((4, 4))
        >>> image[0, 0] = 1
        >>> len(dp.patches({"image": image}, size=2).filter(lambda patch: patch["image"].any()))
        1
        """
        if not len(self):
            return self
        records, order = self._cut(np.arange(len(self)))
        judge = partial(_judge, keep, self._scans.constants, records.spots)
        (is_kept,) = engine.compute([Judged(records, judge)], "Filtering")
        return self._only(np.sort(order[is_kept]), "filter", function=keep)

    def random(
        self, count: int, *, seed: int = 0, flip: AxisName | Sequence[AxisName] = ()
    ) -> Patches:
        """Draw patches of the same size at random places.

        Every possible corner in every scan is equally likely, whatever the stride. Call this before
        `filter` or slicing.

        Parameters
        ----------
        count : int
            The number of patches to draw.
        seed : int, default 0
            Chooses the places and the flips. Give the epoch to have new patches in each.
        flip : int, str or a sequence of them, default ()
            The axes along which a patch is flipped with a chance of one half, in all its fields
            alike.

        Returns
        -------
        Patches
            The patches that were drawn. Nothing is read yet.

        Examples
        --------
        >>> len(dp.patches({"image": np.zeros((8, 8))}, size=4).random(100, seed=1))
        100
        """
        numbering, dims = self._numbering, self._scans.dims
        if numbering.kept is not None:
            raise ArgumentError("random corners lie anywhere, so filter or slice afterwards")
        flipped = axis_numbers(flip, len(dims), dims)
        if dropped := set(flipped) - set(self._axes):
            raise ArgumentError(f"a patch has no axis {dims[min(dropped)]!r} to flip")
        draws, seed = whole_number(count, "count", 0), whole_number(seed, "seed", 0)
        anywhere = Numbering(
            numbering.shapes, numbering.size, (1,) * len(dims), draws, seed, flipped
        )
        history = recorded("random", [self._history], count=draws, seed=seed, flip=flip)
        return replace(self, _numbering=anywhere, _history=history)

    def plot(self, count: int = 8, *, seed: int = 0) -> Figure:
        """Draw a few patches that are chosen at random.

        Parameters
        ----------
        count : int, default 8
            The most patches to draw.
        seed : int, default 0
            Chooses the patches.

        Returns
        -------
        matplotlib.figure.Figure
            It has a column for each patch, and a row with one colour scale for each field. Of a
            patch with more than two axes, the middle plane is drawn.
        """
        numbers = np.random.default_rng(seed).choice(len(self), min(count, len(self)), False)
        shown = {number: self[number] for number in sorted(numbers.tolist())}
        labels = [f"{number}\nscan {patch['scan']}" for number, patch in shown.items()]
        rows = {name: [patch[name] for patch in shown.values()] for name in self._scans.arrays[0]}
        return plot_sheet(rows, labels)

    def _require_split_of_these(self, sampler: Sampler) -> None:
        """Refuse a split by the scans of other patches, which would put each scan in both parts."""
        groups, count = getattr(sampler._chain()[-1], "groups", None), len(self._scans.arrays)
        if groups is None or groups.max() + 1 != count:
            return
        if len(np.unique(groups * count + self.scans)) > count:
            raise ArgumentError(
                "the split's groups are not the scans of these patches; split after `random` or "
                "`filter`, with groups=patches.scans"
            )

    def _fields(self, numbers: Ids) -> dict[str, Data]:
        """Return each field as lazy rows for these patches.

        A patch that is wanted twice is cut once.
        """
        distinct, places = np.unique(numbers, return_inverse=True)
        records, order = self._cut(distinct)
        rows = np.argsort(order)[places]
        wanted, spots = select_along(records, 0, simplest(rows)), records.spots.at(rows)
        fields: dict[str, Source] = {
            name: Member(wanted, records.record, name) for name in self._scans.arrays[0]
        }
        fields |= {
            name: Memory(column[spots.scans]) for name, column in self._scans.constants.items()
        }
        fields |= {"scan": Memory(spots.scans), "corner": Memory(spots.corners)}
        return {n: Data(s, default_dims(s.ndim), _history=self._history) for n, s in fields.items()}

    def _cut(self, numbers: Ids) -> tuple[CutPatches, Ids]:
        spots, size, scans = (
            self._numbering.locate(numbers),
            self._numbering.size,
            self._scans.arrays,
        )
        order, regions = in_reading_order(scans, spots, size)
        shown = tuple(size[axis] for axis in self._axes)
        return CutPatches(scans, spots.at(order), regions, size, shown), order

    def _only(self, numbers: Ids | range, name: str, **arguments: Any) -> Patches:
        history = recorded(name, [self._history], **arguments)
        return replace(self, _numbering=self._numbering.only(numbers), _history=history)

    def _summary(self) -> Summary:
        dims, size = self._scans.dims, self._numbering.size
        rows = {"patch": ", ".join(f"{dims[axis]}: {size[axis]}" for axis in self._axes)}
        rows |= {
            f"field {name}": str(source.dtype) for name, source in self._scans.arrays[0].items()
        }
        rows |= {f"field {name}": "one value for each scan" for name in self._scans.constants}
        return Summary(f"{len(self)} patches of {len(self._scans.arrays)} scan(s)", rows)


def patches(
    scans: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    size: Lengths,
    stride: Lengths | None = None,
) -> Patches:
    """Number the patches of one or more scans, for training.

    Patches are always whole. They are numbered in C order, one scan after another.

    Parameters
    ----------
    scans : dict or sequence of dict
        The fields of each scan, by name. A field is an array, or a single value such as a class
        label. The arrays of one scan must have the same axes, lengths and coordinates.
    size : dict, tuple of int or int
        The length of a patch, in elements, along some axes, such as ``{"y": 64, "x": 64}``. A tuple
        is for the last axes, and a number for the last two. Along the other axes every position
        gives its own patches, which do not have those axes.
    stride : dict, tuple of int or int, optional
        The distance between neighbouring patches, in elements, in the same forms. By default it is
        `size`, so that they do not overlap.

    Returns
    -------
    Patches
        The patches. Nothing is read yet.

    Examples
    --------
    >>> noisy = np.ones((3, 8, 8))
    >>> found = dp.patches({"noisy": noisy, "clean": noisy / 2, "label": 1}, size=4)
    >>> len(found), found[0]["clean"].shape
    (12, (4, 4))
    """
    given = aligned(scans)
    dims, shapes = given.dims, [next(iter(fields.values())).shape for fields in given.arrays]
    lengths = _by_axis(size, dims, range(len(dims))[-2:], "size")
    steps = lengths | ({} if stride is None else _by_axis(stride, dims, sorted(lengths), "stride"))
    full, strides = (tuple(along.get(a, 1) for a in range(len(dims))) for along in (lengths, steps))
    for number, shape in enumerate(shapes):
        if any(have < wanted for have, wanted in zip(shape, full, strict=True)):
            raise ArgumentError(
                f"scan {number} is {shape}, which has no room for a patch of {full}"
            )
    described = {"size": {dims[a]: n for a, n in lengths.items()}, "stride": strides}
    history = recorded("patches", given.histories, **described)
    return Patches(given, tuple(sorted(lengths)), Numbering(shapes, full, strides), history)


def _by_axis(given: Any, dims: Sequence[str], usual: Sequence[int], name: str) -> dict[int, int]:
    if is_index(given):
        given = dict.fromkeys(usual, given)
    elif isinstance(given, list | tuple):
        axes = usual if len(given) == len(usual) else range(-len(given), 0)
        given = dict(zip(axes, given, strict=True))
    if not (lengths := by_axis(given, dims, name)):
        raise ArgumentError(f"{name} names no axis")
    return {axis: whole_number(length, name, 1) for axis, length in lengths.items()}


def _patch(
    constants: Mapping[str, Any], spots: Spots, row: int, arrays: Mapping[str, Any]
) -> Patch:
    scan = int(spots.scans[row])
    patch = {name: np.array(block, order="C") for name, block in arrays.items()}
    patch |= {name: column[scan] for name, column in constants.items()}
    return {**patch, "scan": scan, "corner": spots.corners[row].copy()}


def _judge(keep: Any, constants: Mapping[str, Any], spots: Spots, row: int, record: Block) -> Any:
    return keep(_patch(constants, spots, row, {n: record[n] for n in record.dtype.names or ()}))
