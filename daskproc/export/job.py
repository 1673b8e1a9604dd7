"""The main job: each frame as a record, with its number, quartiles and coordinates."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from daskproc.frames import Frames
from daskproc.percentiles.api import percentile

QUARTILES = (0, 25, 50, 75, 100)


def frame_fields(frames: Frames, backend: str) -> dict[str, Any]:
    images = frames._rows()
    core = tuple(range(1, images.ndim))
    fields = {
        "image": images,
        "frame": np.arange(len(frames)),
        "quartiles": percentile(images, QUARTILES, core, method="lower", backend=backend).T,
    }
    for name, values in frames._row_coords().items():
        field = re.sub(r"[^A-Za-z0-9_]", "_", name)
        while field in fields:
            field += "_"
        fields[field] = values
    return fields
