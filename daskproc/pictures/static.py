"""One frame as a Matplotlib figure."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from daskproc.errors import ArgumentError, require_extra
from daskproc.pictures import reduction
from daskproc.pictures.axes import Ruler
from daskproc.pictures.proportions import proportions

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

# This is less than the figure's size in pixels, so that drawing drops no pixel that has a mark.
_MOST_PIXELS = 640
_MOST_POINTS = 4000
_DPI = 150
_LARGEST_DRAWN = 1e300  # Matplotlib's margins and ticks overflow for larger values


def plot_frame(
    frame: NDArray[Any],
    rulers: Sequence[Ruler],
    title: str = "",
    *,
    contrast: tuple[float, float] = (1, 99),
    log: bool = False,
    colormap: str = "gray",
    beside: Sequence[NDArray[Any]] = (),
    labels: Sequence[str] = ("",),
) -> Figure:
    """Draw a 2-D frame as an image, or a 1-D one as a line, with NaN and infinity marked.

    The colour scale runs between the `contrast` percentiles. Frames `beside` the first share that
    scale, and `labels` names them all. The figure shows itself in a notebook, needs no screen, and
    is saved with its `savefig`.
    """
    require_extra("plotting", "notebook", "matplotlib")
    from matplotlib.figure import Figure

    if frame.ndim not in (1, 2) or not frame.size:
        raise ArgumentError(
            f"cannot draw a frame of shape {frame.shape}; choose a pattern with one or two core "
            "axes, none of them empty"
        )
    reduction.check_contrast(contrast)
    frames = [frame, *beside]
    arrays, quantity = _in_drawable_range(frames)
    marks = list(map(reduction.marked, frames))
    finite = _finite_values(arrays)
    remarks = reduction.off_the_log_scale(finite, frame.ndim == 2) if log else []
    if frame.ndim == 2:
        aspect, on_shape = proportions(frame.shape, rulers)
        remarks += on_shape
        share = min(aspect / len(frames), 1)  # of the greatest height
        side = "bottom" if share < 0.3 else "right"
        height = 5.6 * share + (2.5 if side == "bottom" else 1.3)
        figure = Figure((7.5, height), _DPI, layout="compressed")
        panels = list(figure.subplots(1, len(frames), squeeze=False, sharey=True)[0])
        limits = reduction.contrast_limits(finite, contrast, log)
        for axes, values, found, label in zip(panels, arrays, marks, labels, strict=True):
            image = _draw_image(axes, values, found, limits, aspect, log, colormap)
            axes.set_title(label, parse_math=False, fontsize="medium")
        figure.colorbar(image, ax=panels, extend="both", label=quantity, location=side, aspect=30)
        _label_axis(panels[0].yaxis, rulers[0], len(frame), 60 * share)
        characters = 60 / max(len(frames), aspect)
    else:
        figure = Figure((7.5, 3.6), _DPI, layout="compressed")
        panels, characters = [figure.add_subplot()], 60
        lines = [_draw_line(panels[0], *line, log) for line in zip(arrays, marks, strict=True)]
        panels[0].set_ylabel(quantity)
        if beside:
            for text in panels[0].legend(lines, labels).get_texts():
                text.set_parse_math(False)
    for axes in panels:
        _label_axis(axes.xaxis, rulers[-1], frame.shape[-1], characters)
    heading = "\n".join(filter(None, [title, "; ".join(remarks)]))
    figure.suptitle(heading, parse_math=False, fontsize="medium")
    _add_legend_of_marks(figure, marks)
    return _showable(figure)


def plot_sheet(rows: Mapping[str, Sequence[NDArray[Any]]], labels: Sequence[str]) -> Figure:
    """Draw small pictures, with one colour scale for each row.

    Of a volume, draw the middle plane.
    """
    require_extra("plotting", "notebook", "matplotlib")
    from matplotlib.figure import Figure

    if not labels:
        raise ArgumentError("there is nothing to draw")
    figure = Figure((0.4 + 1.1 * len(labels), 0.5 + 1.1 * len(rows)), _DPI, layout="compressed")
    grid = figure.subplots(len(rows), len(labels), squeeze=False)
    for row_of_axes, (name, arrays) in zip(grid, rows.items(), strict=True):
        planes = [np.atleast_2d(a[tuple(n // 2 for n in a.shape[:-2])]) for a in arrays]
        images = list(map(reduction.drawable, planes))
        limits = reduction.contrast_limits(_finite_values(images), (1, 99))
        for axes, image in zip(row_of_axes, images, strict=True):
            aspect = proportions(image.shape).aspect
            _draw_image(axes, image, reduction.marked(image), limits, aspect)
            axes.set(xticks=[], yticks=[])
        row_of_axes[0].set_ylabel(name, parse_math=False, fontsize="small")
    for axes, label in zip(grid[0], labels, strict=True):
        axes.set_title(label, fontsize="x-small")
    return _showable(figure)


def _finite_values(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate([reduction.finite_values(values) for values in arrays])


def _in_drawable_range(frames: Sequence[NDArray[Any]]) -> tuple[list[NDArray[Any]], str]:
    """The frames as real numbers that Matplotlib can draw, and the name of that quantity."""
    arrays = list(map(reduction.drawable, frames))
    quantity = "amplitude" if any(frame.dtype.kind == "c" for frame in frames) else "value"
    if any(values.itemsize >= 8 and values.dtype.kind == "f" for values in arrays):
        largest = np.abs(_finite_values(arrays)).max(initial=0)
        if largest > _LARGEST_DRAWN:
            power = int(np.log10(largest))
            divisor = largest.dtype.type(10) ** power
            return [values / divisor for values in arrays], f"{quantity} / 1e{power}"
    return arrays, quantity


def _label_axis(axis: Axis, ruler: Ruler, size: int, characters: float) -> None:
    """Give an axis as many ticks as fit in the length of this many `characters`."""
    is_horizontal = axis is axis.axes.xaxis
    for most in (7, 3, 1):
        ticks = ruler.ticks(0, size, most)
        lengths = [len(label) + 2 if is_horizontal else 3 for _, label in ticks]
        if sum(lengths) <= characters:
            break
    axis.set_ticks([at for at, _ in ticks], [label for _, label in ticks], parse_math=False)
    axis.set_label_text(ruler.title, parse_math=False)


def _add_legend_of_marks(figure: Figure, marks: Sequence[Mapping[str, Any]]) -> None:
    from matplotlib.patches import Patch

    patches = []
    for name, colour in reduction.MARKS.items():
        if any(name in found for found in marks):
            counts = " and ".join(f"{np.count_nonzero(found.get(name, 0)):,}" for found in marks)
            patches.append(Patch(color=colour, label=f"{counts} {name}"))
    if patches:
        figure.legend(handles=patches, loc="outside lower center", ncols=4, frameon=False)


def _showable(figure: Figure) -> Figure:
    """Let IPython show a figure, which it otherwise can only once pyplot has been used."""
    figure._repr_png_ = _Png(figure)  # type: ignore[attr-defined]
    return figure


class _Png:
    def __init__(self, figure: Figure) -> None:
        self.figure = figure

    def __call__(self) -> tuple[bytes, dict[str, int]]:
        png = io.BytesIO()
        self.figure.savefig(png, format="png")
        return png.getvalue(), {"width": round(96 * self.figure.get_figwidth())}


def _draw_image(
    axes: Axes,
    values: NDArray[Any],
    marks: Mapping[str, Any],
    limits: tuple[float, float],
    aspect: float,
    log: bool = False,
    colormap: str = "gray",
) -> Any:
    from matplotlib.colors import LogNorm, Normalize, to_rgba

    steps = reduction.binning(values.shape, aspect, _MOST_PIXELS)
    small = reduction.binned(values, steps)
    height, width = np.multiply(small.shape, steps) - 0.5
    place: dict[str, Any] = {"extent": (-0.5, width, height, -0.5), "interpolation": "nearest"}
    if log:  # Matplotlib would leave what is not positive transparent
        small = np.maximum(small, limits[0])
    norm = LogNorm(*limits) if log else Normalize(*limits)
    image = axes.imshow(small, colormap, norm, aspect="auto", **place)
    overlay = np.zeros((*small.shape, 4))
    for name, flags in marks.items():
        overlay[reduction.binned(flags, steps) > 0] = to_rgba(reduction.MARKS[name])
    axes.imshow(overlay, aspect="auto", **place)
    axes.set(xlim=(-0.5, values.shape[1] - 0.5), ylim=(values.shape[0] - 0.5, -0.5))
    axes.set_box_aspect(aspect)
    return image


def _draw_line(axes: Axes, values: NDArray[Any], marks: Mapping[str, Any], log: bool) -> Any:
    if log:
        values = np.where(values > 0, values, np.nan)
        axes.set_yscale("log")
    step = reduction.run_length(len(values), _MOST_POINTS)
    least, greatest = reduction.envelope(values, step)
    places = step * np.arange(len(least))
    heights = np.column_stack([least, greatest]).ravel()
    marker = "." if len(values) <= 100 else ""
    (line,) = axes.plot(places.repeat(2), heights, linewidth=1, marker=marker)
    for name, flags in marks.items():
        runs, colour = reduction.marked_runs(flags, step), reduction.MARKS[name]
        axes.vlines(step * runs, 0, 0.06, colour, transform=axes.get_xaxis_transform())
    return line
