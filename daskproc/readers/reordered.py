"""Arrays stored in another order of axes: Fortran's, or one that suits TIFF or OME-Zarr."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.errors import ReadError
from daskproc.readers.metadata import Description
from daskproc.sources import Store


@dataclass(frozen=True)
class ReorderedStore:
    stored: Any
    axes: tuple[int, ...]  # where each of our axes is in `stored`

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.stored.shape[axis] for axis in self.axes)

    @property
    def storage_chunk(self) -> tuple[int, ...]:
        return tuple(self.stored.storage_chunk[axis] for axis in self.axes)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.stored.dtype

    @property
    def files(self) -> tuple[str, ...]:
        return self.stored.files

    def read(self, box: tuple[slice, ...]) -> NDArray[Any]:
        values = self.stored.read(tuple(box[at] for at in np.argsort(self.axes)))
        return np.asarray(values.transpose(self.axes), order="C")


def in_saved_order(
    store: Store, description: Description, order: Any, path: str
) -> tuple[Store, Description]:
    """The array as it was given to `save`, which stored its axes in `order`."""
    natural = list(range(len(store.shape)))
    if order in (None, natural):
        return store, description
    if not isinstance(order, list) or sorted(map(repr, order)) != sorted(map(repr, natural)):
        raise ReadError(f"{path} has damaged daskproc metadata: the axis order is {order!r}")
    reordered = ReorderedStore(store, tuple(map(order.index, natural)))
    dims = tuple(description.dims[axis] for axis in reordered.axes)
    return reordered, replace(description, shape=reordered.shape, dims=dims)
