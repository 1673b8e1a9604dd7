"""An MRC file. mrcfile makes the header, and the values follow it as a plain array."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np

from daskproc.data import Data
from daskproc.errors import ArgumentError, ArgumentTypeError, require_extra
from daskproc.saving.axes import SPACE, Axis, axes_of, warn_of_lost_coordinates
from daskproc.saving.converted import in_blocks
from daskproc.saving.registry import writer
from daskproc.units import METRES, metres_in

_MODES = {"int8": 0, "int16": 1, "float32": 2, "complex64": 4, "uint16": 6, "float16": 12}
_WIDENED = {"bool": "int8", "uint8": "uint16"}
_ANGSTROM = METRES["angstrom"]


def _check(data: Data) -> None:
    require_extra("writing MRC", "mrc", "mrcfile")
    if _stored_dtype(data).name not in _MODES:
        raise ArgumentTypeError(
            f"MRC does not hold {data.dtype}; convert it with astype to one of {', '.join(_MODES)}"
        )
    if not 2 <= data.ndim <= 4:
        raise ArgumentError(f"MRC has two to four axes, but the data has shape {data.shape}")
    if data.mask is not None:
        raise ArgumentError("MRC cannot hold a mask; save filled(value) (--fill), or as .nxs")
    kept = [
        axis.coordinate for axis in _sized_axes(data).values() if axis.scale and axis.scale.step > 0
    ]
    warn_of_lost_coordinates(data, kept, "MRC")


@writer(".mrc", ".mrcs", check=_check)
def write_mrc(path: Path, data: Data, *, mark: str) -> None:
    """Three axes make a volume, unless the first is not one of space or the suffix is .mrcs."""
    import mrcfile

    dtype, first = _stored_dtype(data), axes_of(data)[0]
    with mrcfile.new_mmap(path, data.shape, _MODES[dtype.name]) as file:
        is_deep = first.kind == SPACE or (not first.kind and first.is_unnamed)
        if data.ndim == 3 and (path.suffix.lower() == ".mrcs" or not is_deep):
            file.set_image_stack()
        sizes = dict.fromkeys("xyz", 0.0)
        for name, axis in _sized_axes(data).items():
            sizes[name] = axis.step_in_metres() / _ANGSTROM
            if axis.scale and axis.scale.step > 0:
                file.header.origin[name] = (
                    axis.scale.start * metres_in(axis.scale.units) / _ANGSTROM
                )
        file.voxel_size = tuple(sizes.values())
        file.header.nlabl, file.header.label[0] = 1, mark  # mrcfile's own label has the time of day
        header = file.header.copy()
    # Values that went through the memory map would all count towards the process's memory.
    with path.open("r+b") as stream:
        stream.seek(header.nbytes)
        summaries = []
        for block in in_blocks(data):
            stream.write(np.ascontiguousarray(block, dtype).data)
            if dtype.kind != "c":
                summaries.append(_summary(block.astype(float)))
        if summaries and np.isfinite(summaries).all():
            header.dmin, header.dmax, header.dmean, header.rms = _combined(np.array(summaries))
        stream.seek(0)
        stream.write(header.tobytes())


def _stored_dtype(data: Data) -> np.dtype[Any]:
    return np.dtype(_WIDENED.get(data.dtype.name, data.dtype.name))


def _sized_axes(data: Data) -> dict[str, Axis]:
    """Those with a voxel size, by MRC's names for them."""
    named = zip("xyz", reversed(axes_of(data)), strict=False)
    return {name: axis for name, axis in named if axis.step_in_metres()}


def _summary(values: Any) -> tuple[float, ...]:
    with np.errstate(invalid="ignore"):
        return values.size, values.min(), values.max(), values.mean(), values.var()


def _combined(summaries: Any) -> tuple[float, ...]:
    """The least and the greatest value, the mean and the standard deviation of all blocks."""
    counts, least, greatest, means, variances = summaries.T
    mean = np.average(means, weights=counts)
    variance = np.average(variances + (means - mean) ** 2, weights=counts)
    return least.min(), greatest.max(), mean, math.sqrt(variance)
