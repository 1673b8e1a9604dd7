"""How much a file's metadata may hold or declare. Past this, it is refused before it is loaded."""

from __future__ import annotations

import math
from collections.abc import Callable

from daskproc.errors import ReadError, warn

MAX_TEXT_BYTES = 64 << 20
MAX_ARRAY_BYTES = 1 << 50  # the mere list of a larger array's chunks would fill the memory
MAX_AXES = 64  # NumPy's own limit
# Coordinates are loaded on opening. Beyond this size, the file must really hold them.
FREE_BYTES = 32 << 20
BEST_COMPRESSION = 1024
# A coordinate of several axes may be as large as the data. Past this size, it stays in its file.
MAX_GRID_BYTES = 256 << 20


def check_text(size: int, what: str) -> None:
    if size > MAX_TEXT_BYTES:
        raise ReadError(
            f"{what} has {size:,} bytes, and metadata may have {MAX_TEXT_BYTES:,}; "
            "keep large values in arrays"
        )


def check_array(shape: tuple[int, ...], itemsize: int, what: str) -> None:
    if math.prod(filter(None, shape)) * itemsize > MAX_ARRAY_BYTES:
        raise ReadError(f"{what} declares the shape {shape}, and an array may have 1 PiB")


def admits_grid(name: str, size: int) -> bool:
    """Whether a coordinate of several axes is small enough to load. If not, this warns."""
    if size > MAX_GRID_BYTES:
        warn(
            f"the coordinate {name} is left out, since it has over {MAX_GRID_BYTES:,} bytes; "
            f"dataset={name!r} opens it as data"
        )
    return size <= MAX_GRID_BYTES


def check_declared(size: int, stored_size: Callable[[], int], what: str) -> None:
    if size > FREE_BYTES and size > BEST_COMPRESSION * (stored := stored_size()):
        raise ReadError(
            f"{what} declares {size:,} bytes but holds {stored:,}; "
            f"no more than {FREE_BYTES:,} are loaded on trust"
        )
