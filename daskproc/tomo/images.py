"""What the steps on whole images share, be those projections or sinograms: axes, and holes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.data import Data
from daskproc.errors import ArgumentError, ArgumentTypeError
from daskproc.ops.masks import Masked
from daskproc.sources import AxisDependency, Block, Source, always, arrange, same
from daskproc.sources.picks import Box, lengths, take

Image = NDArray[np.float32]


@dataclass(frozen=True)
class Images:
    """Data, and the order of its axes that puts the rows and the columns of its images last."""

    data: Data
    order: tuple[int, ...]

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(self.data.dims[axis] for axis in self.order)

    @property
    def stack(self) -> Masked:
        return self.data._masked.each(arrange, self.order)

    @property
    def image_shape(self) -> tuple[int, int]:
        return self.data.shape[self.order[-2]], self.data.shape[self.order[-1]]

    def restored(self, stack: Masked, **labels: Any) -> Data:
        """Another stack, with the data's labels and its order of axes."""
        return self.data._with(stack.each(arrange, np.argsort(self.order).tolist()), **labels)

    def filtered(self, function: Callable[[Image], Any], title: str, working_bytes: int) -> Data:
        """`function` of each image, which gets no holes. Those stay as they are in the result."""
        values = _Filtered(self.stack, function, title, working_bytes)
        restored = arrange(values, np.argsort(self.order).tolist())
        return self.data._with(Masked(restored, self.data._mask_source))


def images_of(data: Data, pattern: str = "projection") -> Images:
    """The frames of a pattern with two axes. Data with only two is one image."""
    if data.dtype.kind not in "iuf" or data.ndim < 2 or not data.size:
        raise ArgumentTypeError(
            f"images are real numbers along two axes, not {data.shape} {data.dtype}"
        )
    if data.ndim == 2:
        return Images(data, (0, 1))
    patterns = data.patterns
    core = [str(dim) for dim in patterns[pattern].core] if pattern in patterns else []
    if len(core) != 2:
        raise ArgumentError(f"the data has no pattern {pattern} of two axes; it has {data.dims}")
    # The detector's columns are what projections and sinograms share.
    both = [patterns[name].core for name in ("projection", "sinogram") if name in patterns]
    core.sort(key=lambda dim: (all(dim in axes for axes in both), data.dims.index(dim)))
    last = [data.dims.index(dim) for dim in core]
    return Images(data, (*(axis for axis in range(data.ndim) if axis not in last), *last))


def whole_images(stack: Masked, first: int = 0) -> list[tuple[Source, list[AxisDependency]]]:
    """The inputs of a source whose axes from `first` on begin with the stack's leading ones."""
    *leading, height, width = stack.values.shape
    follows = [same(first + axis) for axis in range(len(leading))]
    follows += [always(range(height)), always(range(width))]
    return [(source, follows) for source in stack if source]


def each_mended(blocks: Sequence[Block]) -> Iterator[tuple[tuple[int, ...], Image, Any]]:
    """The index of each image of (values, mask), a copy without holes, and where those were.

    Holes are masked or not finite. An image that is nothing but holes becomes NaN.
    """
    for index in itertools.product(*map(range, blocks[0].shape[:-2])):
        with np.errstate(over="ignore"):
            image = np.array(blocks[0][index], np.float32, order="C")
        holes = ~np.isfinite(image)
        if blocks[1:]:
            holes |= blocks[1][index]
        if holes.any():
            _bridge(image, holes)
            _bridge(image.T, np.isnan(image.T))
        yield index, image, holes


def _bridge(rows: Image, holes: NDArray[np.bool_]) -> None:
    """Draw a straight line across the holes of each row."""
    for at in np.flatnonzero(holes.any(axis=1)):
        lost, known = np.flatnonzero(holes[at]), np.flatnonzero(~holes[at])
        rows[at, lost] = np.interp(lost, known, rows[at, known]) if known.size else np.nan


class _Filtered(Source):
    is_costly = True

    def __init__(
        self, stack: Masked, function: Callable[[Image], Any], title: str, working_bytes: int
    ) -> None:
        self.function, self.title = function, title
        shape = stack.values.shape
        self.core = (len(shape) - 2, len(shape) - 1)
        self.fixed_bytes = working_bytes + 6 * shape[-2] * shape[-1]  # a mended copy, and flags
        super().__init__(shape, np.float32, whole_images(stack))

    def apply(self, box: Box, *blocks: Block) -> Block:
        result = np.empty(lengths(box), np.float32)
        for index, image, holes in each_mended(blocks):
            if not holes.all():
                image = self.function(image)
            if holes.any():
                np.copyto(image, blocks[0][index], "unsafe", holes)
            result[index] = take(image, box[-2:])
            del image, holes  # before the next are made
        return result
