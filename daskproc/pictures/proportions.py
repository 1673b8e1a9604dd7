"""The shape in which an image is drawn: true to its coordinates, or stretched with a notice."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from daskproc.pictures.axes import Ruler
from daskproc.units import metres_in

# An image is drawn in its true shape up to this ratio of its long side to its short side.
_THINNEST_TRUE_SHAPE = 12
# A thinner one is stretched into this range of height over width.
_COMFORTABLE = (0.25, 2.0)
# Coordinates that have no unit are taken to share one if both axes have such a name.
_SPATIAL_NAME = re.compile(r"((voxel|detector|pixel)_)?[xyz]|lat(itude)?|lon(gitude)?", re.I)


class Proportions(NamedTuple):
    """The height over the width as drawn, and what a reader must be told about that shape."""

    aspect: float
    remarks: list[str]


class _Spacing(NamedTuple):
    """The mean distance between neighbours along an axis."""

    name: str
    step: float
    units: str | None
    is_even: bool


def proportions(shape: Sequence[int], rulers: Sequence[Ruler] = ()) -> Proportions:
    """How to draw `shape` elements, which may be only a part of what the `rulers` measure.

    Elements are square, unless both axes have coordinates in units that can be compared.
    """
    true_aspect, remarks = shape[0] / shape[1], []
    spacings = _comparable_spacings(*rulers) if rulers else None
    if spacings:
        true_aspect *= spacings[0].step / spacings[1].step
        remarks += [f"uneven steps of {s.name} are drawn evenly" for s in spacings if not s.is_even]
    # Axes such as time and frequency have no true shape that would justify a thin picture.
    has_true_shape = spacings or not any(ruler.units for ruler in rulers)
    if has_true_shape and 1 / _THINNEST_TRUE_SHAPE <= true_aspect <= _THINNEST_TRUE_SHAPE:
        return Proportions(true_aspect, remarks)
    aspect = float(np.clip(true_aspect, *_COMFORTABLE))
    if (stretch := max(aspect / true_aspect, true_aspect / aspect)) >= 1.5:
        times = f"{stretch:.1f}" if stretch < 10 else f"{stretch:,.0f}"
        remarks.append(f"{'height' if aspect > true_aspect else 'width'} stretched {times} times")
        return Proportions(aspect, remarks)
    return Proportions(true_aspect, remarks)


def _comparable_spacings(rows: Ruler, columns: Ruler) -> tuple[_Spacing, _Spacing] | None:
    are_spatial = all(_SPATIAL_NAME.fullmatch(ruler.name) for ruler in (rows, columns))
    for down, across in product(_spacings(rows), _spacings(columns)):
        if down.units == across.units and (down.units or are_spatial):
            return down, across
    return None


def _spacings(axis: Ruler) -> list[_Spacing]:
    """One for each coordinate that can measure the axis. Lengths come first, in metres."""
    found = []
    for ruler in (axis, *axis.others):
        metres = metres_in(ruler.units)
        if ruler is not axis and not metres:
            continue
        steps = ruler.steps()
        if steps is None:
            continue
        units = "m" if metres else ruler.units and re.sub(r"^deg.*", "degrees", ruler.units)
        is_even = np.allclose(steps, steps.mean(), rtol=0.05, atol=0)
        found.append(_Spacing(ruler.name, abs(steps.mean()) * (metres or 1), units, is_even))
    return sorted(found, key=lambda spacing: spacing.units != "m")
