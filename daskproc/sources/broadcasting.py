"""The source for a step that treats each element on its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from daskproc.sources.base import AxisDependency, Block, Source, always, same
from daskproc.sources.picks import Box


class Elementwise(Source):
    """`function(*blocks)`. The inputs have one rank, and length 1 where they broadcast."""

    def __init__(
        self,
        function: Callable[..., Any],
        inputs: Sequence[Source],
        dtype: DTypeLike,
        spare_bytes: float = 0,
    ) -> None:
        self.function, self.spare_bytes = function, spare_bytes
        shape = np.broadcast_shapes(*(source.shape for source in inputs))
        super().__init__(shape, dtype, [(source, broadcast(source, shape)) for source in inputs])

    def apply(self, box: Box, *blocks: Block) -> Block:
        result = self.function(*blocks)
        return result if isinstance(result, np.ndarray) else np.asarray(result, self.dtype)


class Unpacked(Elementwise):
    """Stored numbers as what they mean. `function` keeps their order, so either can be ranked."""


def broadcast(source: Source, shape: Sequence[int]) -> list[AxisDependency]:
    """How `source` follows an array of `shape`, to which it broadcasts."""
    pairs = enumerate(zip(source.shape, shape, strict=True))
    return [same(axis) if size == full else always(range(1)) for axis, (size, full) in pairs]
