"""Pixels that measure nothing: telling them by the flat field, and filling them in."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.floating[Any]]

# A pixel is dead if it has less than this share of the beam that is found on both sides of it,
_LEAST_SHARE = 0.02
_NEIGHBOURS = 16  # within so many columns.
# Wider stretches of a row are in the shade, not broken. Gaps between modules are narrower.
_WIDEST_GAP, _WIDEST_GAP_AT_EDGE = 64, 8
_ROWS_AT_ONCE = 8  # which stay in the cache


def working_bytes(width: int) -> int:
    """The memory that `are_dead` or `bridge` takes, beside arrays of the size of its input."""
    return 128 * _ROWS_AT_ONCE * width


def are_dead(beam: Values, noise_limit: float) -> NDArray[np.bool_]:
    """Which pixels of (..., x) flats less their darks have only noise, or next to no signal."""
    rows = beam.reshape(-1, beam.shape[-1])
    is_dead, edge = rows <= noise_limit, min(_WIDEST_GAP_AT_EDGE, rows.shape[1] // 4)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = rows[start : start + _ROWS_AT_ONCE]
        left, right, reach = part.copy(), part.copy(), 1
        while reach < _NEIGHBOURS:
            left[:, reach:] = np.fmax(left[:, reach:], left[:, :-reach])
            right[:, :-reach] = np.fmax(right[:, :-reach], right[:, reach:])
            reach *= 2
        # Near the detector's edge, one side is enough.
        left[:, :edge] = right[:, rows.shape[1] - edge :] = np.nan
        is_dead[start : start + _ROWS_AT_ONCE] |= part < _LEAST_SHARE * np.fmin(left, right)
    return is_dead.reshape(beam.shape)


def gaps(is_dead: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Those dead pixels of (..., x) that have working ones near enough to be filled from."""
    width = is_dead.shape[-1]
    starts, lengths = _stretches(is_dead)
    at_edge = (starts % width == 0) | ((starts + lengths) % width == 0)
    is_gap = (lengths <= np.where(at_edge, _WIDEST_GAP_AT_EDGE, _WIDEST_GAP)) & (lengths < width)
    result = np.zeros(is_dead.shape, bool)
    result[is_dead] = np.repeat(is_gap, lengths)
    return result


def bridge(images: Values, is_gap: NDArray[np.bool_], mask: NDArray[np.bool_] | None) -> None:
    """Draw a straight line across each gap in the rows of (frame, y, x) `images`, in place.

    Beside the detector's edge, or a pixel that is masked or not finite, the line is level.
    """
    if not (gap_count := np.count_nonzero(is_gap)):
        return
    if mask is not None:
        mask = np.broadcast_to(mask, images.shape)
    # Most detectors have few gaps, which are filled all at once. Many are filled a part at a time.
    most = _ROWS_AT_ONCE * images.shape[2]
    height = images.shape[1] if gap_count <= most else _ROWS_AT_ONCE
    for start in range(0, images.shape[1], height):
        rows = slice(start, start + height)
        _bridge_rows(images[:, rows], is_gap[rows], None if mask is None else mask[:, rows], most)


def _bridge_rows(
    images: Values, is_gap: NDArray[np.bool_], mask: NDArray[np.bool_] | None, most: int
) -> None:
    width = images.shape[-1]
    starts, lengths = _stretches(is_gap)
    if not len(starts):
        return
    rows, first = np.divmod(np.repeat(starts, lengths), width)
    columns, counts = np.flatnonzero(is_gap) % width, np.repeat(lengths, lengths)
    share = ((columns - first + 1) / (counts + 1)).astype(images.dtype)
    frames_at_once = max(1, most // len(rows))
    for start in range(0, len(images), frames_at_once):
        frames, ends = slice(start, start + frames_at_once), []
        for end in (first - 1, first + counts):
            inside = np.clip(end, 0, width - 1)
            values = images[frames, rows, inside]
            is_usable = (end == inside) & np.isfinite(values)
            if mask is not None:
                is_usable &= ~mask[frames, rows, inside]
            ends.append(np.where(is_usable, values, np.nan))
        left, right = ends
        line = left + (right - left) * share
        line = np.where(np.isnan(line), np.fmax(left, right), line)
        images[frames, rows, columns] = np.nan_to_num(line, nan=1)


def _stretches(marks: NDArray[np.bool_]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The flat index and the length of each unbroken stretch of marks within a row."""
    places = np.flatnonzero(marks)
    is_first = (np.diff(places, prepend=-2) > 1) | (places % marks.shape[-1] == 0)
    return places[is_first], np.diff(np.flatnonzero(is_first), append=len(places))
