"""The main job: each frame as a record, with its number, quartiles and coordinates."""

from __future__ import annotations

import re
from typing import Any

import dask.array as da
import numpy as np

from daskproc.export.fields import Derived
from daskproc.frames import Frames
from daskproc.percentiles.api import percentile

QUARTILES = (0, 25, 50, 75, 100)


def frame_fields(frames: Frames, backend: str) -> dict[str, Any]:
    def quartiles(images: da.Array) -> da.Array:
        core = tuple(range(1, images.ndim))
        return percentile(images, QUARTILES, core, method="lower", backend=backend).T

    fields = {
        "image": frames,
        "frame": np.arange(len(frames)),
        "quartiles": Derived("image", quartiles, f"lower percentiles {QUARTILES}"),
    }
    for name, values in frames._row_coords().items():
        field = re.sub(r"[^A-Za-z0-9_]", "_", name)
        while field in fields:
            field += "_"
        # The format has no dates or durations.
        fields[field] = values.astype(str) if values.dtype.kind in "mM" else values
    return fields
