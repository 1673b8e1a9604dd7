"""The main job: each frame as a record, with its number, quartiles and coordinates."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskproc import samplers
from daskproc.data import Data, Frames, concat, default_dims, from_array
from daskproc.errors import ArgumentError, DaskprocError
from daskproc.patterns import Pattern
from daskproc.readers.nexus.tomography import PIXEL_PLACES
from daskproc.samplers import Sampler
from daskproc.sources import as_rows, elementwise
from daskproc.sources.rows import FrameNumbers
from daskproc.training.patches import Patches, patches

QUARTILES = (0, 25, 50, 75, 100)


def frame_fields(frames: Frames[Data], backend: str = "auto") -> dict[str, Any]:
    """All fields are lazy, so a few records of very many frames take little memory."""
    quartiles = frames.percentile(QUARTILES, method="lower", backend=backend)
    slice_dims = frames._dims(frames._axes.slices)
    numbers = FrameNumbers(len(frames))
    fields = {
        "image": frames,
        "frame": Data(numbers, default_dims(1)),
        "quartiles": quartiles.frames(Pattern(0, slice_dims[::-1])),
    }
    for name, coord in frames.data._coords.within(slice_dims).items():
        # The places of pixels follow from the frame's number.
        if not coord.ndim or name in PIXEL_PLACES:
            continue
        field = re.sub(r"[^A-Za-z0-9_]", "_", name)
        while field in fields:
            field += "_"
        values = coord.set_dims(slice_dims).values
        # The format has no dates or durations.
        values = values.astype(str) if values.dtype.kind in "mMOT" else values
        at_frames = partial(_at_frames, values, frames._slice_lengths)
        fields[field] = Data(elementwise(at_frames, [numbers], values.dtype), default_dims(1))
    return fields


def _at_frames(values: NDArray[Any], lengths: Sequence[int], numbers: NDArray[np.int64]) -> Any:
    """A coordinate's value at some frames. It has an axis for each slice axis, or broadcasts."""
    return np.broadcast_to(values, lengths)[np.unravel_index(numbers, lengths)]


def fields_of_scans(scans: Sequence[Frames[Data]], backend: str) -> dict[str, Any]:
    """Join the `frame_fields` of the scans.

    If there are several, a field holds each scan's number.
    """
    each = [frame_fields(frames, backend) for frames in scans]
    if len(each) == 1:
        return each[0]
    rows = [{name: _as_rows(field) for name, field in scan.items()} for scan in each]
    kinds = [{name: (f.shape[1:], f.dtype.kind) for name, f in scan.items()} for scan in rows]
    for number, scan in enumerate(kinds):
        if odd := scan.items() ^ kinds[0].items():
            raise ArgumentError(
                f"scan {number} differs from scan 0 in its {min(odd)[0]}; cut patches from them, "
                "or export them apart"
            )
    fields: dict[str, Any] = {name: concat([scan[name] for scan in rows], 0) for name in rows[0]}
    fields |= {"scan_": fields["scan"]} if "scan" in fields else {}
    numbers = [np.broadcast_to(number, len(frames)) for number, frames in enumerate(scans)]
    return fields | {"scan": concat(list(map(from_array, numbers)), 0)}


def _as_rows(field: Any) -> Any:
    if not isinstance(field, Frames):
        return field
    values, mask = field.data._masked.each(as_rows, field._axes)
    return Data(values, default_dims(values.ndim), _mask_source=mask, _history=field.data._history)


def patches_of(scans: Sequence[Frames[Data]], size: Sequence[int], stride: Any) -> Patches:
    """Make patches along the frames' axes, or along the last axes if `size` has more lengths."""
    core = scans[0]._axes.core
    size = tuple(size) * (len(core) if len(size) == 1 else 1)
    lengths = dict(zip(core, size, strict=True)) if len(size) == len(core) else size
    steps = stride[0] if stride and len(stride) == 1 else stride
    return patches([{"image": frames.data} for frames in scans], lengths, steps)


def sampler_named(sample: str, num_samples: int | None, seed: int | None) -> Sampler:
    """Make the sampler that is named by "sequential", "random" or the path of a JSON file."""
    if sample.lower() == "random":
        return samplers.Random(num_samples=num_samples, seed=seed or 0)
    if seed is not None:
        raise ArgumentError("seed has no effect without sample random")
    if sample.lower() == "sequential":
        return samplers.Sequential(num_samples=num_samples)
    if not (path := Path(os.path.expanduser(sample))).exists():
        raise ArgumentError(f"sample is sequential, random or a JSON file, not {sample!r}")
    try:
        sampler = samplers.from_json(path)
    except DaskprocError as error:
        raise ArgumentError(f"sample {sample}: {error}") from None
    return samplers.Sequential(num_samples=num_samples, child=sampler) if num_samples else sampler
