"""Finding the axis of rotation of a scan: which rows are looked at, and in what order."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from daskproc.data import Data
from daskproc.errors import ArgumentError, require_extra
from daskproc.ops.binning import members
from daskproc.ops.masks import Masked
from daskproc.patterns import whole_number
from daskproc.sources import AxisDependency, Block, Cached, Source, always, arrange, select
from daskproc.sources.picks import Box, simplest
from daskproc.steps import step
from daskproc.tomo.angles import AnglesLike
from daskproc.tomo.images import each_mended
from daskproc.tomo.matching import NoCenterError, matched_center
from daskproc.tomo.opposites import Floats, opposites
from daskproc.tomo.sinograms import Sinograms

_AVERAGED_ROWS = 5  # against noise
# The rows to try if the middle ones give no centre, as shares of the detector's height.
_OTHER_HEIGHTS = (0.625, 0.375, 0.75, 0.25, 0.875, 0.125, 0.98, 0.02)


@step(gives_number=True)
def find_center(
    data: Data | ArrayLike,
    *,
    row: int | None = None,
    search: tuple[float, float] | None = None,
    angles: AnglesLike | None = None,
) -> float:
    """Find the column of the axis of rotation, by matching opposite projections.

    The axis may be anywhere on the detector. The angles must cover a half turn or more, in any
    order and at any spacing. This reads the data at once.

    Parameters
    ----------
    data : Data or array
        Corrected projections (angle, y, x), or one sinogram (angle, x).
    row : int, optional
        The middle of the five rows whose mean is looked at. By default it is the middle of the
        detector; if no centre is found there, up to eight other rows are tried.
    search : (float, float), optional
        The first and last column at which the axis may be. By default, the whole detector.
    angles : path or array, optional
        Angles to use in place of the data's own, in any form that `open_scan` takes.

    Returns
    -------
    float
        The column, in steps of an eighth of a pixel. The middle of the first pixel is 0.

    Raises
    ------
    ArgumentError
        If the data does not show the column to within a pixel, or shows it outside `search`.

    Examples
    --------
    A rod that goes round an axis at column 70:

    >>> degrees = np.arange(180.0)
    >>> place = 70 + 25 * np.sin(np.radians(degrees + 30))[:, None]
    >>> sinogram = np.sqrt(np.maximum(20**2 - (np.arange(128) - place) ** 2, 0))
    >>> dp.tomo.find_center(sinogram, angles=degrees)
    70.0
    """
    return cast(float, lazy_center(data, row=row, search=search, angles=angles))  # see `step`


def lazy_center(
    data: Any,
    *,
    row: int | None = None,
    search: tuple[float, float] | None = None,
    angles: Any = None,
) -> Data:
    """`find_center` as a part of a later job."""
    require_extra("find_center", "tomo", "scipy")
    given = Sinograms.of(data)
    stack = given.stack
    if stack.values.ndim == 2:
        stack, row_groups = stack.each(arrange, [None, 0, 1]), [[0]]
    else:
        row_groups = _row_groups(stack.values.shape[-3], row)
    *leading, _, _, width = stack.values.shape
    ends = np.asarray((0, width - 1) if search is None else search)
    if is_pair := (ends.shape == (2,) and ends.dtype.kind in "iuf"):
        ends = ends.clip(0, width - 1)
    if not (is_pair and ends[0] < ends[1]):
        raise ArgumentError(f"search is two rising columns from 0 to {width - 1}, not {search!r}")
    degrees = given.degrees(angles)
    rows = np.unique(np.concatenate(row_groups))
    picks = [*(size // 2 for size in leading), simplest(rows)]
    needed = stack.each(select, [*picks, simplest(opposites(degrees).projections), range(width)])
    groups = [np.searchsorted(rows, group).tolist() for group in row_groups]
    found = Cached(_Center(needed, groups, degrees, *ends.tolist()), "finding the centre")
    return Data(found, (), attrs={"columns": width})._finding("center", found)


def check_found_center(center: Any, width: int) -> None:
    """Refuse a lazy centre that was found in data of another width."""
    if (found_in := center.attrs.get("columns", width)) != width:
        raise ArgumentError(
            f"the centre was found among {found_in} columns, but the data now has {width}; find it "
            "after binning or cropping"
        )


def centers_of_rows(given: Sinograms, count: int, angles: Any) -> tuple[Floats, Floats]:
    """Of `count` heights from top to bottom, those that show a centre, and their centres."""
    stack, degrees = given.stack, given.degrees(angles)
    *leading, height, _, width = stack.values.shape
    averaged = min(_AVERAGED_ROWS, max(1, height // (2 * count)))
    firsts = np.unique((np.arange(count) + 0.5) * (height - averaged + 1) // count).astype(np.intp)
    rows = simplest((firsts[:, None] + np.arange(averaged)).ravel())
    picks = [*(size // 2 for size in leading), rows, simplest(opposites(degrees).projections)]
    found = _RowCenters(stack.each(select, [*picks, range(width)]), averaged, degrees)
    columns = Data(found, ("row",)).compute()
    is_found = ~np.isnan(columns)
    return firsts[is_found] + (averaged - 1) / 2, columns[is_found]


def _row_groups(height: int, row: int | None) -> list[list[int]]:
    """The rows to average for each try."""
    middle = height // 2 if row is None else whole_number(row, "row")
    if not -height <= middle < height:
        raise ArgumentError(f"row {row} is outside the {height} rows")
    middle %= height
    first = range(
        max(0, middle - _AVERAGED_ROWS // 2), min(height, middle + _AVERAGED_ROWS // 2 + 1)
    )
    others = dict.fromkeys(int(share * height) for share in _OTHER_HEIGHTS if row is None)
    return [list(first), *([other] for other in others if other not in first)]


class _Center(Source):
    """The centre by the first of some `groups` of sinograms that shows one."""

    title = "finding the centre"
    is_costly = True

    def __init__(
        self, sinograms: Masked, groups: list[list[int]], degrees: Floats, low: float, high: float
    ) -> None:
        """The `sinograms` have only those projections that `opposites(degrees)` lists."""
        self.groups, self.degrees, self.search = groups, degrees, (low, high)
        *_, count, width = sinograms.values.shape
        self.fixed_bytes = _matching_bytes(count, width)
        follows = [always(range(size)) for size in sinograms.values.shape]
        super().__init__((), np.float64, [(source, follows) for source in sinograms if source])

    def apply(self, box: Box, *blocks: Block) -> Block:
        pairing, refusals = opposites(self.degrees), []
        for group in self.groups:
            sinogram = _mean_sinogram([block[group[0] : group[-1] + 1] for block in blocks])
            try:
                return np.array(matched_center(sinogram, pairing, self.search), np.float64)
            except NoCenterError as refusal:
                refusals.append(str(refusal))
        others = f", and {len(refusals) - 1} other rows give none either" if refusals[1:] else ""
        raise NoCenterError(
            f"{refusals[0]}{others}; choose another row= or search=, or look at trial slices"
        )


class _RowCenters(Source):
    """The centre that each group of `averaged` sinograms shows, or NaN."""

    title = "finding the centres of several rows"
    is_costly = True

    def __init__(self, sinograms: Masked, averaged: int, degrees: Floats) -> None:
        self.averaged, self.degrees = averaged, degrees
        height, count, width = sinograms.values.shape
        self.fixed_bytes = _matching_bytes(count, width)
        rows = AxisDependency((0,), partial(members, averaged), averaged)
        follows = [rows, always(range(count)), always(range(width))]
        inputs = [(source, follows) for source in sinograms if source]
        super().__init__((height // averaged,), np.float64, inputs)

    def apply(self, box: Box, *blocks: Block) -> Block:
        pairing, columns = opposites(self.degrees), np.full(len(box[0]), np.nan)
        for number in range(len(columns)):
            rows = slice(number * self.averaged, (number + 1) * self.averaged)
            with suppress(NoCenterError):
                columns[number] = matched_center(_mean_sinogram([b[rows] for b in blocks]), pairing)
        return columns


def _matching_bytes(count: int, width: int) -> int:
    return 48 * (count + 64) * width + (2 << 20)


def _mean_sinogram(blocks: Sequence[Block]) -> Floats:
    """Of (values, mask), with holes bridged. A projection without any value is NaN."""
    total = np.zeros(blocks[0].shape[1:], np.float32)
    counts = np.zeros((len(total), 1), np.float32)
    for _, sinogram, holes in each_mended(blocks):
        is_measured = ~holes.all(axis=1, keepdims=True)
        np.add(total, sinogram, out=total, where=is_measured)
        counts += is_measured
    return total / np.where(counts > 0, counts, np.float32(np.nan))
