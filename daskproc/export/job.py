"""The main job: each frame as a record, with its number, quartiles and coordinates."""

from __future__ import annotations

import math
import re
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc.backends import BackendChoice
from daskproc.export.columns import Derived
from daskproc.frames import Frames
from daskproc.percentiles.block import reduce_block
from daskproc.percentiles.request import Request, make_request

QUARTILES = (0, 25, 50, 75, 100)


def frame_fields(frames: Frames, backend: str) -> dict[str, Any]:
    request = make_request(frames.data.dtype, QUARTILES, 100, "lower", skip_nan=False)
    choice = BackendChoice(backend, math.prod(frames.data.shape))
    quartiles, row = partial(_of_rows, request, choice), np.dtype((request.dtype, len(QUARTILES)))
    fields = {
        "image": frames,
        "frame": np.arange(len(frames)),
        "quartiles": Derived("image", quartiles, row, f"lower percentiles {QUARTILES}"),
    }
    for name, values in frames._row_coords().items():
        field = re.sub(r"[^A-Za-z0-9_]", "_", name)
        while field in fields:
            field += "_"
        # The format has no dates or durations.
        fields[field] = values.astype(str) if values.dtype.kind in "mM" else values
    return fields


def _of_rows(request: Request, choice: BackendChoice, images: NDArray[Any]) -> NDArray[Any]:
    return reduce_block(images, None, tuple(range(1, images.ndim)), request, choice).T
