"""One frame, and the little of it that goes to the browser."""

from __future__ import annotations

import base64
import io
import math
import zlib
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import to_rgb
from numpy.typing import NDArray
from PIL import Image

from daskproc.backends.binning import bin_edges, bin_rows
from daskproc.data import Data, Frames
from daskproc.functions.percentiles import percentile
from daskproc.inspection.measuring import measured_dtype
from daskproc.inspection.result import number_text
from daskproc.inspection.statistics import stats
from daskproc.pictures import plot_frame, reduction
from daskproc.pictures.proportions import proportions

_MOST_PIXELS, _MOST_POINTS, _BINS = 512, 1000, 96
_SHADES = 256 - len(reduction.MARKS)  # a palette's other entries are the marks

_TICK_COUNTS = (10, 6, 4, 2)  # the browser takes the most that have room

Marks = dict[str, NDArray[np.bool_]]
Limits = tuple[float, float]


class Scene:
    """Reads frame `number` of one array or two, and keeps it, so that zooming reads nothing."""

    def __init__(self, sides: Sequence[Frames[Data]], labels: Sequence[str], number: int) -> None:
        self._frames, self._labels, self.number = sides[0], labels, number
        self._sides = [frames[number] for frames in sides]
        self._drawn = [(reduction.drawable(side), reduction.marked(side)) for side in self._sides]
        self._stats = [stats(side) for side in self._sides]
        self._finites = [reduction.finite_values(values) for values, _ in self._drawn]
        self._finite = np.concatenate(self._finites) if sides[1:] else self._finites[0]
        core_dims = self._frames._dims(self._frames._axes.core)
        self._rulers = [self._frames.data._ruler(dim) for dim in core_dims]

    def is_blank(self, log: bool) -> bool:
        """Whether there is no value that the colour scale could show."""
        return not (self._finite > 0).any() if log else not self._finite.size

    def limits(self, contrast: tuple[float, float], log: bool) -> Limits:
        return reduction.contrast_limits(self._finite, contrast, log)

    def figure(self, **appearance: Any) -> Any:
        first, *beside = self._sides
        labels = self._labels if beside else [""]
        title = self._place() or f"frame {self.number}"
        return plot_frame(first, self._rulers, title, beside=beside, labels=labels, **appearance)

    def value_at(self, place: list[int]) -> str:
        """The element at one position for each core axis, with all its digits."""
        where = (self._label(*pair) for pair in zip(self._frames._axes.core, place, strict=True))
        values = [_text(side[tuple(place)]) for side in self._sides]
        if len(values) > 1:
            values = [f"{text} ({label})" for text, label in zip(values, self._labels, strict=True)]
        return f"{', '.join(where)}: {', '.join(values)}"

    def describe(
        self, limits: Limits, window: list[list[int]], colormap: str, log: bool
    ) -> dict[str, Any]:
        """What the browser draws. `window` is empty, or has [start, stop] for each core axis.

        With `log`, the limits, the lines and the histogram's range are sent as logarithms.
        """
        window = window or [[0, size] for size in self._sides[0].shape]
        if log:
            limits = math.log10(limits[0]), math.log10(limits[1])
        palette, is_image = _palette(colormap), len(window) == 2
        part = tuple(slice(*span) for span in window)
        parts = [
            (values[part], {name: flags[part] for name, flags in marks.items()})
            for values, marks in self._drawn
        ]
        shape = parts[0][0].shape
        if is_image:
            aspect, warnings = proportions(shape, self._rulers)
            steps = reduction.binning(shape, aspect, _MOST_PIXELS)
            pictures = [_image(*side, steps, limits, log, palette) for side in parts]
        else:
            aspect, warnings = None, []
            steps = (reduction.run_length(shape[0], _MOST_POINTS),)
            pictures = [_line(*side, steps[0], log) for side in parts]
        if log:
            warnings += reduction.off_the_log_scale(self._finite, is_image)
        columns = [self._statistics(side) for side in range(len(self._sides))]
        names = dict.fromkeys(name for column in columns for name in column)
        is_complex = any(side.dtype.kind == "c" for side in self._sides)
        return pictures[0] | {
            "beside": pictures[1:],
            "number": self.number,
            "place": self._place(),
            "quantity": "amplitude" if is_complex else "",
            "dims": [ruler.title for ruler in self._rulers],
            "ticks": [
                [ruler.ticks(start, stop, most) for most in _TICK_COUNTS]
                for ruler, (start, stop) in zip(self._rulers, window, strict=True)
            ],
            "window": window,
            "steps": steps,
            "aspect": aspect,
            "warnings": warnings,
            "log": log,
            "limits": list(limits),
            "scale": [f"#{bytes(colour).hex()}" for colour in palette[:_SHADES:14]],
            "histogram": self._histogram(limits, log),
            "statistics": [
                [name, *(column.get(name, "0") for column in columns)] for name in names
            ],
        }

    def _place(self) -> str:
        """Where this frame lies along the slice axes."""
        positions = np.unravel_index(self.number, self._frames._slice_lengths)
        return ", ".join(map(self._label, self._frames._axes.slices, map(int, positions)))

    def _label(self, axis: int, position: int) -> str:
        """A position along an axis, with the coordinates there."""
        data = self._frames.data
        ruler = data._ruler(data.dims[axis])
        label = f"{ruler.name}[{position}]"
        if ruler.values is not None:
            label += f" = {ruler.reading(position)}"
        return ", ".join([label, *(f"{r.name} = {r.reading(position)}" for r in ruler.others)])

    def _statistics(self, side: int) -> dict[str, str]:
        known, finite = self._stats[side]._labelled(), self._finites[side]
        quartiles = percentile(finite, [25, 50, 75]) if finite.size else [math.nan] * 3
        values = {label: known[label] for label in ("min", "max", "mean", "std")}
        values |= dict(zip(("25%", "median", "75%"), quartiles, strict=True)) | known
        if np.ma.isMaskedArray(self._sides[side]):
            values["masked"] = np.count_nonzero(np.ma.getmask(self._sides[side]))
        return {label: number_text(value) for label, value in values.items()}

    def _histogram(self, limits: Limits, log: bool) -> dict[str, Any]:
        """Around the colour scale: over all values, one hot pixel would squeeze it into a bin."""
        sides = [reduction.logarithm(v[v > 0]) for v in self._finites] if log else self._finites
        filled = [values for values in sides if values.size]
        if not filled:
            return {"counts": [], "range": list(limits)}
        least = min(values.min().item() for values in filled)
        greatest = max(values.max().item() for values in filled)
        margin = limits[1] / 2 - limits[0] / 2
        low = min(max(limits[0] - margin, least), limits[0])
        high = max(min(limits[1] + margin, greatest), limits[1])
        bins, dtype = _BINS, np.result_type(*sides)
        if dtype.kind != "f":  # each bin gets equally many whole numbers
            low, high = math.floor(low), math.ceil(high)
            width = math.ceil((high - low + 1) / bins)
            bins = math.ceil((high - low + 1) / width)
            low, high = low - 0.5, low - 0.5 + bins * width
        dtype = measured_dtype(dtype)
        edges, counts = bin_edges(bins, low, high, dtype), []
        for values in sides:
            values = np.require(values, dtype, ["A", "C"])
            counts.append(bin_rows(values, np.array([values.size]), edges, values.size)[0].tolist())
        return {"counts": counts, "range": [low, high]}


def _text(value: Any) -> str:
    if value is np.ma.masked:
        return "masked"
    return f"{value!s}, amplitude {abs(value)!s}" if np.iscomplexobj(value) else str(value)


def _palette(colormap: str) -> NDArray[np.uint8]:
    shades = matplotlib.colormaps[colormap](np.linspace(0, 1, _SHADES))[:, :3]
    marks = [to_rgb(colour) for colour in reduction.MARKS.values()]
    return np.round(255 * np.vstack([shades, marks])).astype(np.uint8)


def _image(
    values: NDArray[Any],
    marks: Marks,
    steps: tuple[int, ...],
    limits: Limits,
    log: bool,
    palette: NDArray[np.uint8],
) -> dict[str, Any]:
    small, (low, high) = reduction.binned(values, steps), limits
    if log:
        small = reduction.logarithm(small)
    with np.errstate(all="ignore"):  # halves, whose difference cannot overflow
        share = (small / 2 - low / 2) / (high / 2 - low / 2)
        shades = (np.clip(share, 0, 1) * (_SHADES - 1) + 0.5).astype(np.uint8)
    for entry, name in enumerate(reduction.MARKS, _SHADES):
        if name in marks:
            shades[reduction.binned(marks[name], steps) > 0] = entry
    image, png = Image.fromarray(shades), io.BytesIO()
    image.putpalette(palette.tobytes())
    image.save(png, "PNG", compress_type=zlib.Z_RLE)  # the quickest that zlib has
    return {"png": base64.b64encode(png.getvalue()).decode()}


def _line(values: NDArray[Any], marks: Marks, step: int, log: bool) -> dict[str, Any]:
    extremes = reduction.envelope(reduction.logarithm(values) if log else values, step)
    least, greatest = map(reduction.plain, extremes)
    runs = {name: reduction.marked_runs(flags, step).tolist() for name, flags in marks.items()}
    return {"least": least, "greatest": greatest, "marks": runs}
