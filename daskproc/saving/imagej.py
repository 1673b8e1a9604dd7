"""The TIFF tags in which ImageJ and tifffile look for the axes, the pixel size and the interval."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from daskproc.saving.axes import CHANNEL, SPACE, TIME, Axis, Scale
from daskproc.units import METRES, SYMBOLS, metres_in, seconds_in, unit_name

_LETTERS = {TIME: "T", SPACE: "Z", CHANNEL: "C"}
_COUNTS = {"T": "frames", "Z": "slices", "C": "channels"}  # ImageJ stores them in this order
# A resolution is a ratio of 32-bit numbers, which keeps enough digits for steps within these.
_LEAST_STEP, _MOST_STEP = 1e-6, 1e6


class Calibration(NamedTuple):
    letters: str  # tifffile's, one for each axis of a file
    description: str  # ImageJ's
    resolution: tuple[float, float]  # pixels for each unit, along x and y

    @classmethod
    def of(cls, axes: Sequence[Axis], has_samples: bool, is_one_page: bool) -> Calibration | None:
        """None if there is nothing to say. The page's axes come last, with any colour samples."""
        *stack, rows, columns = axes[:-1] if has_samples else axes
        if columns.size == 1:  # with a second description, tifffile would drop this axis
            return None
        letters = [_LETTERS.get(axis.kind or "", "Q") for axis in stack]
        letters = [letter if letters.count(letter) == 1 else "Q" for letter in letters]
        by_letter = dict(zip(letters, stack, strict=True))
        scales = _in_one_unit({"x": columns, "y": rows, "z": by_letter.get("Z")})
        entries = _sizes(scales) | _interval(by_letter.get("T"))
        if is_one_page:
            stack, letters = [], []
        if not entries and set(letters) <= {"Q"}:
            return None
        pages = math.prod(axis.size for axis in stack)
        # ImageJ shows pages in any other order as one plain stack.
        counts: dict[str, Any] = {"slices": pages} if pages > 1 else {}
        if letters and letters == [letter for letter in _COUNTS if letter in letters]:
            counts = {_COUNTS[letter]: by_letter[letter].size for letter in letters}
            counts |= (
                {"hyperstack": "true", "mode": "grayscale"} if counts.keys() != {"slices"} else {}
            )
        lines = {"ImageJ": "1.11a", "images": pages} | counts | entries
        x, y = (1 / abs(scales[name].step) if name in scales else 1 for name in "xy")
        return cls(
            "".join(letters) + "YX" + "S" * has_samples,
            "".join(f"{key}={value}\n" for key, value in lines.items()),
            (x, y),
        )


def _in_one_unit(axes: dict[str, Axis | None]) -> dict[str, Scale]:
    """The scales that say more than a count of pixels. Lengths get the unit of the first."""
    scales, common = {}, None
    for name, axis in axes.items():
        if not (axis and (scale := axis.scale)) or (abs(scale.step) == 1 and not scale.units):
            continue
        if metres := metres_in(scale.units):
            common = common or _suitable_length(scale)
            factor = metres / METRES[common]
            scale = Scale(scale.start * factor, scale.step * factor, SYMBOLS[common])
        if name == "z" or _LEAST_STEP <= abs(scale.step) <= _MOST_STEP:
            scales[name] = scale
    return scales


def _suitable_length(scale: Scale) -> str:
    """The scale's own unit, unless a step is a tiny or a huge number of those."""
    if 1e-3 <= abs(scale.step) <= 1e4 and (name := unit_name(scale.units)):
        return name
    metres = abs(scale.step) * metres_in(scale.units)
    choices = "kilometer", "meter", "millimeter", "micrometer", "nanometer"
    return min(choices, key=lambda name: abs(math.log(metres / METRES[name])))


def _sizes(scales: dict[str, Scale]) -> dict[str, str]:
    if not scales:
        return {}
    # ImageJ takes a description for a file of Java's properties, whose escapes are JSON's.
    units = {name: json.dumps(scale.units or "unit")[1:-1] for name, scale in scales.items()}
    entries = {"unit": units.get("x", "pixel")}
    for name in "yz":
        if units.get(name, "pixel") != entries["unit"]:
            entries[f"{name}unit"] = units.get(name, "pixel")
    if "z" in scales:
        entries["spacing"] = f"{abs(scales['z'].step):.14g}"
    for name, scale in scales.items():
        if scale.start and scale.step > 0:  # ImageJ has no falling axes
            entries[f"{name}origin"] = f"{-scale.start / scale.step:.14g}"
    return entries


def _interval(time: Axis | None) -> dict[str, str]:
    if not (time and time.scale and (seconds := seconds_in(time.scale.units))):
        return {}
    return {"finterval": f"{abs(time.scale.step) * seconds:.14g}"}
