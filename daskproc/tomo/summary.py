"""What a scan shows of itself in a notebook or a terminal."""

from __future__ import annotations

from collections.abc import Mapping

from dask.utils import format_bytes

from daskproc.data import Data
from daskproc.display import Summary


def scan_summary(stacks: Mapping[str, Data]) -> Summary:
    """The sizes of the projections, flats and darks, and the range of each coordinate."""
    rows = {kind: _size_of(stack) for kind, stack in stacks.items()}
    projections = stacks["projections"]
    for axis in map(projections._ruler, projections.dims):
        for ruler in (axis, *axis.others):
            if ruler.values is not None and len(ruler.values):
                rows[ruler.name] = f"{ruler.text(0)} to {ruler.reading(len(ruler.values) - 1)}"
    return Summary(f"Scan {projections.name or ''}".strip(), rows)


def _size_of(stack: Data) -> str:
    if not stack.size:
        return "none"
    count, *image = stack.shape
    size = format_bytes(stack.size * stack.dtype.itemsize)
    return f"{count} of {' x '.join(map(str, image))} {stack.dtype}, {size}"
